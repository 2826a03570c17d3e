//! Hash-based sampling of cases. Whether a case is kept depends only on its key, so a retraction follows its addition.

use crate::types::event::IdHash;
use crate::util::time::Millis;

/// Combines `state` and `word` into a uniform hash, with the finalizer of SplitMix64. It is part of the stored format.
#[inline(always)]
pub(crate) fn mix_hash(state: u64, word: u64) -> u64 {
    let mut hash = state.rotate_left(23).wrapping_add(0x9e37_79b9_7f4a_7c15) ^ word;
    hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ (hash >> 31)
}

/// Identifies the prediction that the event with `id` made at `prediction_time`, in every join mode.
#[inline(always)]
pub(crate) fn compute_case_key(id: IdHash, prediction_time: Millis) -> u64 {
    mix_hash(u64::from(id[0]) << 32 | u64::from(id[1]), prediction_time as u64)
}

/// A sampling rate of 1 in 2 to this power. A sample at a higher level is a subset of one at a lower level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SamplingLevel(pub u8);

impl SamplingLevel {
    /// The lowest level at which about `capacity` or fewer of `case_count` cases are kept.
    pub(crate) fn for_capacity(case_count: u64, capacity: usize) -> Self {
        Self(case_count.div_ceil(capacity as u64).next_power_of_two().ilog2() as u8)
    }

    /// Whether the case with `key` is in the sample.
    #[inline(always)]
    pub(crate) fn includes_key(self, key: u64) -> bool {
        key <= u64::MAX.unbounded_shr(self.0.into())
    }

    /// The number of cases that one sampled case stands for.
    pub(crate) fn get_weight(self) -> f64 {
        2_f64.powi(self.0.into())
    }
}
