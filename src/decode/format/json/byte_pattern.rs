//! Checks with SIMD that the values of a JSON line are at the same offsets as in an earlier line.

use std::ops::{BitOr, Range, RangeInclusive};

use wide::u8x16;

const LANES: usize = 16;
const DIGIT_BYTES: RangeInclusive<u8> = b'0'..=b'9';
/// The bytes that need no escape in a string, except space and `!`. The backslash is excluded separately.
const UNESCAPED_STRING_BYTES: RangeInclusive<u8> = b'#'..=u8::MAX;

/// The range of allowed bytes at each offset of a line.
pub(super) struct BytePattern {
    /// For each chunk, the minimum bytes and the maximum differences from them.
    byte_ranges: Vec<[u8x16; 2]>,
    /// The number of leading bytes that are compared.
    pub prefix_len: usize,
}

impl BytePattern {
    /// Builds the pattern of `line`, whose scalar values are at `value_ranges`.
    pub(super) fn new(line: &[u8], value_ranges: impl Iterator<Item = Range<usize>>) -> Self {
        let mut allowed: Vec<RangeInclusive<u8>> = line.iter().map(|&byte| byte..=byte).collect();
        for range in value_ranges {
            let byte_class = if line[range.start] == b'"' { UNESCAPED_STRING_BYTES } else { DIGIT_BYTES };
            for offset in range.clone() {
                if byte_class.contains(&line[offset]) {
                    allowed[offset] = byte_class.clone();
                }
            }
            // JSON forbids a leading zero before another digit.
            let first_digit = range.start + usize::from(line[range.start] == b'-');
            if byte_class == DIGIT_BYTES && line[first_digit].is_ascii_digit() && line[first_digit + 1].is_ascii_digit()
            {
                allowed[first_digit] = b'1'..=b'9';
            }
        }
        allowed.resize(line.len().next_multiple_of(LANES), 0..=0);
        let pack_chunk = |chunk: &[RangeInclusive<u8>; LANES]| {
            let minimums = chunk.each_ref().map(|range| *range.start());
            let max_differences = chunk.each_ref().map(|range| range.end() - range.start());
            [minimums, max_differences].map(u8x16::from_array)
        };
        Self { byte_ranges: allowed.as_chunks().0.iter().map(pack_chunk).collect(), prefix_len: line.len() }
    }

    /// Returns the number of leading `bytes` that match, at most `self.prefix_len`.
    #[inline(always)]
    pub(super) fn match_prefix(&self, bytes: &[u8]) -> usize {
        let byte_ranges = &self.byte_ranges[..self.prefix_len.div_ceil(LANES)];
        // A lane is 0 if it matches.
        let compare_chunk = |(&chunk, &[minimums, max_differences]): (&[u8; LANES], &[u8x16; 2])| {
            let lanes = u8x16::from_array(chunk);
            (lanes - minimums).saturating_sub(max_differences) | lanes.simd_eq(u8x16::splat(b'\\'))
        };
        let count_matching_lanes =
            |errors: u8x16| errors.simd_eq(u8x16::splat(0)).to_bitmask().trailing_ones() as usize;
        let chunks = bytes.as_chunks().0;
        if let Some((last_range, leading_ranges)) = byte_ranges.split_last()
            && let Some(last_chunk) = chunks.get(leading_ranges.len())
        {
            let leading_errors =
                chunks.iter().zip(leading_ranges).map(compare_chunk).fold(u8x16::splat(0), BitOr::bitor);
            if count_matching_lanes(leading_errors) == LANES {
                let last_count = count_matching_lanes(compare_chunk((last_chunk, last_range)));
                return self.prefix_len.min(leading_ranges.len() * LANES + last_count);
            }
        }
        let mut length = 0;
        for lane_count in chunks.iter().zip(byte_ranges).map(compare_chunk).map(count_matching_lanes) {
            length += lane_count;
            if lane_count < LANES {
                break;
            }
        }
        length.min(self.prefix_len)
    }
}
