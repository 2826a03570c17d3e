//! The join by id: turns events into additions and retractions of predictions and pairs.

pub(crate) mod case;
pub(crate) mod downtime;
mod feature_join;
pub(crate) mod feature_table;
pub(crate) mod fingerprint;
pub(crate) mod maintenance;
pub(crate) mod model;
pub(crate) mod operator;
pub(crate) mod outcome;
pub(crate) mod paged_map;
mod resend_filter;
pub(crate) mod retraction;
pub(crate) mod spill;
pub(crate) mod spill_policy;
pub(crate) mod streaming;
pub(crate) mod table;
pub(crate) mod transfer;

use std::cmp::Ordering;

use self::outcome::OutcomeContext;
use crate::types::event::{IdHash, SegmentCodes};
use crate::types::model::ModelSpec;
use crate::util::time::Millis;

/// Records are prefetched in groups of this many events, one group ahead, and their index buckets two groups ahead.
const PREFETCH_BATCH_SIZE: usize = 16;

/// What the join needs to apply one event.
pub struct JoinContext<'a> {
    pub spec: &'a ModelSpec,
    /// An uptime by which the event had arrived.
    pub arrival_uptime: Millis,
    /// A case with an earlier time may already have expired.
    pub expiry_watermark: Millis,
    /// Whether to keep a case that has both sides and no id, which no later event can change.
    pub retain_all_cases: bool,
    pub outcome: OutcomeContext,
    /// Orders segments by their values, since their codes depend on the order of arrival.
    pub compare_segments: &'a dyn Fn(&SegmentCodes, &SegmentCodes) -> Ordering,
}

/// The times before which cases default and expire.
pub struct ExpiryThresholds {
    /// Predictions made before this take the default outcome.
    pub default_before: Millis,
    /// Cases with an earlier time expire, if they had arrived by `max_arrival_uptime`.
    pub expire_before: Millis,
    pub max_arrival_uptime: Millis,
}

/// The index of the shard of `id`, from the high bits of its third word.
#[inline(always)]
pub(crate) fn compute_shard_index(id: IdHash, shard_count: usize) -> usize {
    ((u64::from(id[2]) * shard_count as u64) >> 32) as usize
}
