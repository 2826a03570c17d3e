//! Validates UTF-8 once per block where possible, and not once per value.

use std::ops::Range;

/// Bytes that are validated as UTF-8 as a whole. If that fails, only the ranges that are read must be valid.
#[derive(Clone, Copy)]
pub(super) struct Utf8Slice<'a> {
    pub bytes: &'a [u8],
    /// `None` if `bytes` contain invalid UTF-8.
    pub validated: Option<&'a str>,
}

impl<'a> Utf8Slice<'a> {
    /// Validates `bytes`.
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, validated: simdutf8::basic::from_utf8(bytes).ok() }
    }

    /// Returns the text in `range`. `None` if it is not UTF-8.
    #[inline(always)]
    pub(super) fn get_str(self, range: Range<usize>) -> Option<&'a str> {
        match self.validated {
            Some(text) => text.get(range),
            None => Self::new(&self.bytes[range]).validated,
        }
    }

    /// Returns the bytes in `range`, validated.
    #[inline(always)]
    pub(super) fn slice_range(self, range: Range<usize>) -> Self {
        Self { bytes: &self.bytes[range.clone()], validated: self.get_str(range) }
    }
}
