//! Finds the ends of JSON scalars with SIMD. An unusual value, or one near the end of the input, yields `None`.

use wide::u8x16;

/// The number of bytes that a scan may read past the end of a value.
const LOOKAHEAD_BYTES: usize = 32;
const LANES: usize = 16;

/// Copies `text` to `buffer`, and appends the bytes that a scan may read ahead. `padding` must be a control character.
#[inline]
pub(crate) fn pad_text<'b>(text: &[u8], padding: u8, buffer: &'b mut Vec<u8>) -> &'b [u8] {
    buffer.clear();
    buffer.reserve(text.len() + LOOKAHEAD_BYTES);
    buffer.extend_from_slice(text);
    buffer.extend_from_slice(&[padding; LOOKAHEAD_BYTES]);
    buffer
}

/// Returns the `N` bytes at `offset`. `None` if they extend past `bytes`.
#[inline(always)]
pub(crate) fn load_chunk<const N: usize>(bytes: &[u8], offset: usize) -> Option<&[u8; N]> {
    // No input reaches 4 GiB, and the cast eliminates an overflow check.
    let offset = offset as u32 as usize;
    bytes.get(offset..offset + N)?.try_into().ok()
}

/// Returns a mask with a bit set for each byte of `text` that is outside `min..=max`.
#[inline(always)]
fn compute_outside_mask(text: &[u8; LANES], min: u8, max: u8) -> u32 {
    let values = u8x16::from_array(*text) - u8x16::splat(min);
    values.min(u8x16::splat(max - min)).simd_eq(values).to_bitmask() ^ u32::from(u16::MAX)
}

#[inline(always)]
fn compute_non_digit_mask(text: &[u8; LANES]) -> u32 {
    compute_outside_mask(text, b'0', b'9')
}

/// Returns the end offset of the number, keyword or string without escapes at `start`. `None` for anything else.
#[inline(always)]
pub(crate) fn find_value_end(bytes: &[u8], start: usize) -> Option<usize> {
    let text = load_chunk::<LOOKAHEAD_BYTES>(bytes, start)?;
    match text {
        [b'"', ..] => find_string_end(bytes, start + 1),
        [..=b'9', ..] => match measure_short_number(text.first_chunk()?) {
            Some(length) => Some(start + length),
            None => Some(start + measure_number(text)?),
        },
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Some(start + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(start + 5),
        _ => None,
    }
}

/// Whether `text` is a scalar of less than 32 bytes that [`find_value_end`] supports.
#[inline]
pub(super) fn is_short_scalar(text: &[u8]) -> bool {
    let mut padded = [0; 2 * LOOKAHEAD_BYTES];
    text.len() < LOOKAHEAD_BYTES && {
        padded[..text.len()].copy_from_slice(text);
        find_value_end(&padded, 0) == Some(text.len())
    }
}

/// Returns the end offset of the string whose content starts at `offset`. `None` if it has an escape or is invalid.
#[inline(always)]
pub(super) fn find_string_end(bytes: &[u8], mut offset: usize) -> Option<usize> {
    loop {
        let text = load_chunk(bytes, offset)?;
        let lanes = u8x16::from_array(*text);
        // XOR with 2 maps the quote to 0x20, so one comparison finds it and the control characters.
        let flipped = lanes ^ u8x16::splat(2);
        let stop_mask = flipped.min(u8x16::splat(b'"' ^ 2)).simd_eq(flipped) | lanes.simd_eq(u8x16::splat(b'\\'));
        match stop_mask.to_bitmask() {
            0 => offset += LANES,
            stop_mask => {
                let length = stop_mask.trailing_zeros() as usize;
                return (text[length] == b'"').then_some(offset + length + 1);
            }
        }
    }
}

/// Like [`measure_number`], for a number of less than 16 bytes without an exponent.
///
/// The length comes from one comparison, so the scan of the next value need not wait for the validation.
#[inline(always)]
fn measure_short_number(text: &[u8; LANES]) -> Option<usize> {
    // The range has the sign, the decimal point, the slash and the digits.
    let length = compute_outside_mask(text, b'-', b'9').trailing_zeros() as usize;
    (*text.get(length)? | 0x20 != b'e' && is_short_number(text, length)).then_some(length)
}

/// Whether the first `length` bytes of `text`, fewer than 16, are a number without an exponent.
#[inline(always)]
fn is_short_number(text: &[u8; LANES], length: usize) -> bool {
    let match_bytes = |byte: u8| u8x16::from_array(*text).simd_eq(u8x16::splat(byte)).to_bitmask();
    let end_bit = 1 << length;
    let first_digit_bit = 1 + u32::from(text[0] == b'-');
    let non_digit_mask = compute_non_digit_mask(text);
    // Of the bytes after the sign, only one decimal point may be no digit. A digit must precede and follow it.
    let point_mask = non_digit_mask & (end_bit - first_digit_bit.min(end_bit));
    let error_mask = point_mask & (point_mask.wrapping_sub(1) | !match_bytes(b'.') | end_bit >> 1)
        | first_digit_bit & (non_digit_mask | match_bytes(b'0') & !(non_digit_mask >> 1));
    error_mask == 0
}

/// Finds the ends of consecutive values by the commas that follow them, so that no scan waits for the one before it.
pub(crate) struct CommaScanner<'b> {
    bytes: &'b [u8],
    /// The offset of the chunk that `comma_mask` covers.
    chunk_offset: usize,
    /// A bit for each comma of the chunk that has not been taken.
    comma_mask: u64,
}

impl<'b> CommaScanner<'b> {
    const CHUNK_BYTES: usize = u64::BITS as usize;

    /// Creates a scanner whose first comma is the next one after the byte at `offset`.
    #[inline(always)]
    pub(crate) fn new(bytes: &'b [u8], offset: usize) -> Self {
        Self { bytes, chunk_offset: (offset + 1).wrapping_sub(Self::CHUNK_BYTES), comma_mask: 0 }
    }

    /// Returns the offset of the next comma. `None` near the end of the input.
    #[inline(always)]
    fn take_comma(&mut self) -> Option<usize> {
        while self.comma_mask == 0 {
            self.chunk_offset = self.chunk_offset.wrapping_add(Self::CHUNK_BYTES);
            let chunks = load_chunk::<{ u64::BITS as usize }>(self.bytes, self.chunk_offset)?.as_chunks().0;
            let match_commas = |chunk: &[u8; LANES]| u8x16::from_array(*chunk).simd_eq(u8x16::splat(b',')).to_bitmask();
            self.comma_mask = chunks.iter().rfold(0, |mask, chunk| mask << LANES | u64::from(match_commas(chunk)));
        }
        let offset = self.chunk_offset + self.comma_mask.trailing_zeros() as usize;
        self.comma_mask &= self.comma_mask - 1;
        Some(offset)
    }

    /// Like [`find_value_end`]. It is fastest if no comma lies between the previous value's and `start`.
    #[inline(always)]
    pub(crate) fn find_value_end(&mut self, start: usize) -> Option<usize> {
        let comma_offset = self.take_comma();
        if let Some(end) = comma_offset
            && let length @ ..LANES = end.wrapping_sub(start)
            && is_short_number(load_chunk(self.bytes, start)?, length)
        {
            return Some(end);
        }
        let end = find_value_end(self.bytes, start)?;
        if comma_offset != Some(end) {
            *self = Self::new(self.bytes, end);
        }
        Some(end)
    }
}

/// Returns the length of the JSON number at the start of `text`. `None` if it is invalid or may continue past `text`.
#[inline(always)]
fn measure_number(text: &[u8; LOOKAHEAD_BYTES]) -> Option<usize> {
    const LAST_INDEX: usize = LOOKAHEAD_BYTES - 1;
    let non_digit_mask = compute_non_digit_mask(text.first_chunk()?)
        | compute_non_digit_mask(text.last_chunk()?) << LANES
        | 1 << LAST_INDEX;
    let sign_len = usize::from(text[0] == b'-');
    let mut end_mask = non_digit_mask & !(sign_len as u32);
    let mut end = end_mask.trailing_zeros() as usize;
    // Signs and leading zeros are unpredictable, so these checks are branchless.
    let mut is_invalid = (end == sign_len) | (text[sign_len] == b'0') & (end > sign_len + 1);
    // Skips a decimal point or an exponent marker of `length` bytes, and the digits after it.
    let mut skip_digits = |end: usize, length: usize| {
        end_mask = (0..length).fold(end_mask, |end_mask, _| end_mask & end_mask.wrapping_sub(1)) | 1 << LAST_INDEX;
        let next = end_mask.trailing_zeros() as usize;
        is_invalid |= next <= end + length;
        next
    };
    if text[end] == b'.' {
        end = skip_digits(end, 1);
    }
    if text[end] | 0x20 == b'e' {
        end = skip_digits(end, if matches!(text.get(end + 1), Some(b'+' | b'-')) { 2 } else { 1 });
    }
    (!is_invalid && end < LAST_INDEX).then_some(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_numbers_are_measured_as_any_number_is() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut match_count = 0;
        for _ in 0..100_000 {
            let mut text = [b','; LOOKAHEAD_BYTES];
            let alphabet: &[u8] = if rng.bool() { b"0019-./eE+" } else { b"00123456789." };
            text[..rng.usize(..20)].fill_with(|| alphabet[rng.usize(..alphabet.len())]);
            if let Some(length) = measure_short_number(text.first_chunk().unwrap()) {
                assert_eq!(Some(length), measure_number(&text), "{}", text.escape_ascii());
                assert!(is_short_scalar(&text[..length]) && !is_short_scalar(&text[..=length]));
                assert!(serde_json::from_slice::<f64>(&text[..length]).is_ok());
                match_count += 1;
            }
        }
        assert!(match_count > 10_000, "{match_count}");
    }
}
