//! The join's state for one model: its cases, and the rules for when they default and expire.

use std::sync::Arc;

use super::case::Case;
use super::downtime::DowntimeLog;
use super::feature_table::FeatureTable;

use super::spill::expired_ids::ModelExpiredIds;
use super::spill::store::SpillStore;
use super::table::Shard;
use super::{ExpiryThresholds, compute_shard_index};
use crate::engine::change::{Change, EventTimes, Multiplicity, PairChange};
use crate::engine::{CONFIG_GRACE_PERIOD, TimeContext};
use crate::types::event::IdHash;
use crate::types::model::ModelSpec;
use crate::util::time::Millis;

/// The cases of one model, in hash shards.
pub struct ModelJoin {
    pub spec: Arc<ModelSpec>,
    pub shards: Vec<Shard>,
    pub features: FeatureTable,
    /// Cases with an earlier time may have expired, even if the watermark has moved back since.
    pub expired_before: Millis,
    pub downtime: DowntimeLog,
    /// The limits before the latest config change, and the uptime at which its grace period ends.
    pub previous_limits: Option<(RetentionLimits, Millis)>,
    /// Of the events since they were last emitted.
    pub event_times: EventTimes,
}

/// How long state is kept, in milliseconds.
#[derive(Clone, Copy)]
pub struct RetentionLimits {
    pub horizon: Millis,
    pub lateness: Millis,
    pub retention: Millis,
}

/// What the join needs to know of the time at which a batch arrives.
#[derive(Clone, Copy)]
pub struct JoinTimes {
    /// Uptime at ingestion, rounded up to a multiple of `lateness / 16`.
    pub arrival_uptime: Millis,
    /// Cases with an earlier event time may already have expired.
    pub expiry_watermark: Millis,
}

impl ModelJoin {
    /// An empty join with `shard_count` shards.
    pub fn new(spec: Arc<ModelSpec>, shard_count: usize) -> Self {
        Self {
            spec,
            shards: std::iter::repeat_with(Shard::default).take(shard_count).collect(),
            features: FeatureTable::default(),
            expired_before: Millis::MIN,
            downtime: DowntimeLog::default(),
            previous_limits: None,
            event_times: EventTimes::default(),
        }
    }

    /// See [`Shard::share`].
    pub fn share(&mut self) -> Self {
        Self {
            spec: self.spec.clone(),
            shards: self.shards.iter_mut().map(Shard::share).collect(),
            features: self.features.clone(),
            downtime: self.downtime.clone(),
            ..*self
        }
    }

    /// The shard that holds the case of `id`.
    #[inline(always)]
    pub fn get_shard(&self, id: IdHash) -> &Shard {
        &self.shards[compute_shard_index(id, self.shards.len())]
    }

    /// The shard that holds the case of `id`.
    #[inline(always)]
    pub fn get_shard_mut(&mut self, id: IdHash) -> &mut Shard {
        let index = compute_shard_index(id, self.shards.len());
        &mut self.shards[index]
    }

    /// Whether a case is in memory or on disk.
    pub fn has_cases(&self) -> bool {
        !self.shards.iter().all(Shard::is_empty)
    }

    /// The times for a batch that arrives at `time`, or up to `max_arrival_delay` milliseconds later.
    pub fn compute_join_times(&self, time: &TimeContext, max_arrival_delay: Millis) -> JoinTimes {
        // Rounding up keeps a chunk's list of arrival times short, and expires nothing early.
        let step = (self.spec.lateness / 16).max(1);
        JoinTimes {
            arrival_uptime: (time.uptime + max_arrival_delay + step - 1).div_euclid(step) * step,
            expiry_watermark: self.compute_expiry_thresholds(time).expire_before.max(self.expired_before),
        }
    }

    /// Copies the outcomes of `champion_case` to this challenger's case of `id`, if it has one.
    pub fn inherit_outcomes(&mut self, id: IdHash, champion_case: &Case, emit: &mut impl FnMut(Change)) {
        let spec = self.spec.clone();
        self.get_shard_mut(id).update_case(id, |case| case.inherit_champion_outcomes(champion_case, &spec, emit));
    }

    /// The spec's limits or, during the grace period of a config change, the longer of those and the previous ones.
    pub fn get_retention_limits(&self) -> RetentionLimits {
        let ModelSpec { horizon, lateness, retention, .. } = *self.spec;
        let Some((previous, _)) = self.previous_limits else {
            return RetentionLimits { horizon, lateness, retention };
        };
        RetentionLimits {
            horizon: horizon.max(previous.horizon),
            lateness: lateness.max(previous.lateness),
            retention: retention.max(previous.retention),
        }
    }

    fn compute_expiry_thresholds(&self, time: &TimeContext) -> ExpiryThresholds {
        let RetentionLimits { horizon, lateness, .. } = self.get_retention_limits();
        let arrived_by = time.uptime - lateness;
        // `lateness` is measured in uptime, so the downtime within it does not count.
        let watermark = time.watermark.min(time.filtered_time).min(time.now - self.downtime.sum_since(arrived_by));
        let default_cutoff = self.spec.default_outcome.map(|_| self.spec.compute_default_cutoff(time.watermark));
        ExpiryThresholds {
            default_before: default_cutoff.unwrap_or(Millis::MIN),
            expire_before: watermark - horizon - lateness,
            max_arrival_uptime: arrived_by,
        }
    }

    /// Whether [`Self::advance_time`] would default or expire a case at `time`.
    pub fn has_due_cases(&self, time: &TimeContext) -> bool {
        let thresholds = self.compute_expiry_thresholds(time);
        self.shards.iter().any(|shard| shard.is_due(&thresholds))
    }

    /// Defaults and expires the cases that are due at `time`, and emits the times of the latest events.
    pub fn advance_time(
        &mut self,
        time: &TimeContext,
        expired_ids: &mut ModelExpiredIds,
        emit: &mut impl FnMut(Change),
    ) {
        if self.event_times != EventTimes::default() {
            emit(Change::EventTimes(std::mem::take(&mut self.event_times)));
        }
        self.previous_limits.take_if(|(_, grace_end)| time.uptime >= *grace_end);
        let thresholds = self.compute_expiry_thresholds(time);
        for shard in &mut self.shards {
            if shard.advance_time(&thresholds, &self.spec, expired_ids, emit) {
                self.expired_before = self.expired_before.max(thresholds.expire_before);
            }
        }
    }

    /// Switches to `spec`, which has the same classes unless no case is held. Emits the pairs that change under it.
    pub fn set_spec(
        &mut self,
        spec: Arc<ModelSpec>,
        time: &TimeContext,
        spill_store: Option<&dyn SpillStore>,
        emit: &mut impl FnMut(Change),
    ) {
        if self.spec == spec {
            return;
        }
        self.previous_limits = Some((self.get_retention_limits(), time.uptime + CONFIG_GRACE_PERIOD));
        let old_spec = std::mem::replace(&mut self.spec, spec.clone());
        let changes_pairs = old_spec.horizon != spec.horizon || old_spec.default_outcome != spec.default_outcome;
        let dimension_sources = spec.map_dimensions_from(&old_spec);
        for shard in &mut self.shards {
            if changes_pairs {
                shard.update_all_cases(spill_store, |id, case| {
                    let old_pair = case.compute_pair(&old_spec);
                    case.horizon_elapsed &= case.retention_timestamp() < spec.compute_default_cutoff(time.watermark);
                    case.emit_pair_change(old_pair, &spec, emit);
                    if !old_spec.features.is_empty() {
                        emit(Change::CaseFinished(id));
                    }
                });
                shard.attach_pending_outcomes(&spec, emit);
            }
            if let Some(sources) = &dimension_sources {
                shard.update_all_cases(spill_store, |_, case| {
                    let superseded = case.superseded.iter_mut().flat_map(|superseded| &mut superseded.predictions);
                    for prediction in superseded.map(|copy| &mut copy.prediction).chain(&mut case.prediction) {
                        prediction.remap_dimensions(sources);
                    }
                });
            }
        }
    }

    /// Visits every case, in memory and on disk.
    pub fn for_each_case(&self, mut visit: impl FnMut(&Case)) {
        for shard in &self.shards {
            shard.for_each_case(|_, case| visit(&case));
        }
    }

    /// Visits the addition of each pair whose case is held.
    pub fn for_each_pair(&self, mut visit: impl FnMut(PairChange)) {
        self.for_each_case(|case| {
            if let Some((prediction, weighted)) = case.prediction.zip(case.compute_pair(&self.spec)) {
                visit((weighted.apply_weight(&prediction), weighted.pair, Multiplicity::ADD));
            }
        });
    }

    /// The number of cases on disk.
    pub fn count_spilled_cases(&self) -> usize {
        self.shards.iter().map(Shard::count_spilled_cases).sum()
    }
}
