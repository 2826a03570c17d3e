//! The strings of a dictionary or of a batch, in one buffer that is validated as UTF-8 once.

use std::ops::Range;

/// Collects the strings of a [`StringTable`].
#[derive(Default)]
pub(super) struct StringTableBuilder {
    /// There may be other bytes between the strings.
    bytes: Vec<u8>,
    ranges: Vec<Range<usize>>,
}

impl StringTableBuilder {
    /// The number of strings so far.
    pub(super) fn len(&self) -> usize {
        self.ranges.len()
    }

    /// Appends one string, which need not be UTF-8.
    pub(super) fn push_string(&mut self, text: &[u8]) {
        self.ranges.push(self.bytes.len()..self.bytes.len() + text.len());
        self.bytes.extend_from_slice(text);
    }

    /// Appends the first `count` strings of `encoded`, in which a 4-byte length precedes each.
    ///
    /// Returns the number of bytes that they take. `None` if `encoded` has fewer, and the builder must then be dropped.
    pub(super) fn push_plain_strings(&mut self, encoded: &[u8], count: usize) -> Option<usize> {
        let base_offset = self.bytes.len();
        self.ranges.reserve(count.min(encoded.len()));
        let mut end = 0;
        for _ in 0..count {
            let start = end + size_of::<u32>();
            end = start.checked_add(u32::from_le_bytes(*encoded.get(end..)?.first_chunk()?) as usize)?;
            self.ranges.push(base_offset + start..base_offset + end);
        }
        // One copy with the lengths is faster than one for each string.
        self.bytes.extend_from_slice(encoded.get(..end)?);
        Some(end)
    }

    /// Validates the strings.
    pub(super) fn finish(self) -> StringTable {
        let Self { bytes, ranges } = self;
        let is_utf8 = |range: &Range<usize>| bytes.get(range.clone()).is_some_and(|text| str::from_utf8(text).is_ok());
        StringTable { are_all_utf8: bytes.is_ascii() || ranges.iter().all(is_utf8), bytes, ranges }
    }
}

/// Strings by index.
pub(super) struct StringTable {
    bytes: Vec<u8>,
    ranges: Vec<Range<usize>>,
    /// If not, each string is validated when it is read.
    are_all_utf8: bool,
}

impl StringTable {
    /// The number of strings.
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.ranges.len()
    }

    /// Returns the string at `index`. `None` if `index` is out of range, and `Some(None)` if the string is not UTF-8.
    #[inline(always)]
    pub(super) fn get_string(&self, index: usize) -> Option<Option<&str>> {
        let bytes = &self.bytes[self.ranges.get(index)?.clone()];
        // SAFETY: `finish` has validated each range, or has found only ASCII.
        Some(if self.are_all_utf8 {
            Some(unsafe { str::from_utf8_unchecked(bytes) })
        } else {
            str::from_utf8(bytes).ok()
        })
    }
}
