//! Caches results that depend only on which paths a record has, since consecutive records nearly always have the same
//! ones.

use super::paths::{ExtractedValue, PathId};
use crate::decode::value::FieldValue;

const MAX_SIGNATURE_VALUES: usize = 14;
/// Set in the byte of a value that is an object or an array. A path id must be less than this to be encoded.
const NESTED_FLAG: PathId = 1 << 7;
const CACHE_CAPACITY: usize = 8;

/// A cache key with one byte per extracted value: its path id and [`NESTED_FLAG`]. The top two bytes hold a binding id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PathSignature(u128);

impl PathSignature {
    /// The signature of a record whose result must not be cached, or whose paths do not fit. It is never inserted.
    pub(crate) const UNCACHEABLE: Self = Self(u128::MAX);

    /// The signature of no values. Its set bit marks the start of the sequence.
    pub(crate) const EMPTY: Self = Self(1);

    /// Appends each of `values`.
    #[inline(always)]
    pub(crate) fn with_values(self, values: &[ExtractedValue]) -> Self {
        values.iter().fold(self, |signature, extracted| {
            signature.with_path(extracted.path, matches!(extracted.value, FieldValue::Nested(_)))
        })
    }

    /// Appends one value. Returns [`Self::UNCACHEABLE`] if `path` is too large or the signature is full.
    #[inline(always)]
    pub(crate) fn with_path(self, path: PathId, is_nested: bool) -> Self {
        if path >= NESTED_FLAG || self.0 >> (8 * (MAX_SIGNATURE_VALUES - 1)) != 0 {
            return Self::UNCACHEABLE;
        }
        Self(self.0 << 8 | u128::from(path | if is_nested { NESTED_FLAG } else { 0 }))
    }

    /// The signature of scalar values at `paths`.
    pub(crate) fn from_paths(paths: impl Iterator<Item = PathId>) -> Self {
        paths.fold(Self::EMPTY, |signature, path| signature.with_path(path, false))
    }

    /// Makes the signature specific to the bindings with `binding_id`.
    #[inline(always)]
    pub(crate) fn with_binding_id(self, binding_id: u16) -> Self {
        Self(self.0 | u128::from(binding_id) << (8 * MAX_SIGNATURE_VALUES))
    }

    #[inline(always)]
    fn compute_cache_index(self) -> usize {
        let folded = self.0 as u64 ^ (self.0 >> 64) as u64;
        (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - CACHE_CAPACITY.ilog2())) as usize
    }
}

/// A small direct-mapped cache, keyed by signature.
pub(crate) struct SignatureCache<V>([(PathSignature, V); CACHE_CAPACITY]);

impl<V: Copy + Default> SignatureCache<V> {
    /// Creates an empty cache.
    pub(crate) fn new() -> Self {
        // No record has the signature 0.
        Self([(PathSignature(0), V::default()); CACHE_CAPACITY])
    }

    /// Returns the value cached for `signature`. `None` on a miss.
    #[inline(always)]
    pub(crate) fn get(&self, signature: PathSignature) -> Option<&V> {
        let (cached_signature, value) = &self.0[signature.compute_cache_index()];
        (*cached_signature == signature).then_some(value)
    }

    /// Caches `value`, evicting the entry at the same index. Does nothing for [`PathSignature::UNCACHEABLE`].
    pub(crate) fn insert(&mut self, signature: PathSignature, value: V) {
        if signature != PathSignature::UNCACHEABLE {
            self.0[signature.compute_cache_index()] = (signature, value);
        }
    }
}
