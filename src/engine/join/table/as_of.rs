//! The as-of join: each prediction of an id is a decision, and an outcome joins the latest one at or before its time.
//!
//! A decision is an ordinary case under an id that is derived from the event's id and time, so it defaults, expires and
//! spills like any other. The index here says which decisions and outcomes an id has, and stays in memory.

use std::collections::BTreeSet;
use std::ops::Range;

use smallvec::SmallVec;

use super::Shard;
use crate::engine::change::{Change, DuplicateKind, Multiplicity, NO_TIME, Prediction};
use crate::engine::join::case::{Case, MAX_OUTCOMES};
use crate::engine::join::outcome::{Outcome, TimestampKind};
use crate::engine::join::paged_map::PagedMap;
use crate::engine::join::retraction::copies::{CopyTracking, supersede_outcome};
use crate::engine::join::{ExpiryThresholds, JoinContext};
use crate::types::event::{Event, IdHash, NO_CLASS};
use crate::types::model::{JoinMode, ModelSpec};
use crate::util::time::{MIN_TIMESTAMP, Millis};

/// An id and a time. An undated prediction is before all times, and an undated outcome after them.
pub(crate) type AsOfKey = (IdHash, Millis);

/// After the time of every key.
pub(super) const KEY_TIME_UPPER_BOUND: Millis = NO_TIME + 1;

/// For `join = "as_of"`: the predictions and outcomes of each id, in time order.
#[derive(Clone, Default)]
pub struct AsOfIndex {
    pub decisions: PagedMap<AsOfKey, ()>,
    pub outcomes: PagedMap<AsOfKey, Outcome>,
    /// The outcomes that have no decision within the horizon, each with the uptime by which it had arrived.
    pub pending_outcomes: PagedMap<AsOfKey, Millis>,
    /// `pending_outcomes` is next scanned for expired ones when [`ExpiryThresholds::max_arrival_uptime`] reaches this uptime.
    pub next_scan_uptime: Option<Millis>,
    /// The outcomes that the one in `outcomes` has replaced, oldest first. A retraction restores them.
    pub superseded_outcomes: PagedMap<AsOfKey, Vec<Outcome>>,
}

/// The id of the case that holds the decision of `id` at `time`. Applied to that id, it returns `id` again.
///
/// The third word is unchanged, so all decisions of an id are in one shard and one partition.
pub(crate) fn derive_decision_id(id: IdHash, time: Millis) -> IdHash {
    // The finalizer of SplitMix64, which is a bijection.
    let mut bits = (time as u64).wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^= bits >> 31;
    [id[0] ^ (bits >> 32) as u32, id[1] ^ bits as u32, id[2]]
}

/// The id that the events of the decision with `case_id` and `prediction` named.
pub(crate) fn find_event_id(case_id: IdHash, prediction: &Prediction) -> IdHash {
    derive_decision_id(case_id, prediction.known_time().unwrap_or(MIN_TIMESTAMP))
}

fn get_outcome_key_time(outcome: &Outcome) -> Millis {
    if outcome.timestamp_kind == TimestampKind::Missing {
        NO_TIME
    } else {
        outcome.get_record_time().unwrap_or(outcome.time)
    }
}

pub(super) fn to_key_range(id: IdHash, times: Range<Millis>) -> Range<AsOfKey> {
    (id, times.start)..(id, times.end)
}

impl AsOfIndex {
    /// Whether no id is indexed.
    pub fn is_empty(&self) -> bool {
        self.decisions.is_empty() && self.outcomes.is_empty()
    }

    fn contains_id(&self, id: IdHash) -> bool {
        let keys = to_key_range(id, MIN_TIMESTAMP..KEY_TIME_UPPER_BOUND);
        self.decisions.range(keys.clone()).next().is_some() || self.outcomes.range(keys).next().is_some()
    }

    /// The times of the decisions of `id` at or before `time`, latest first.
    pub(super) fn list_decisions_until(&self, id: IdHash, time: Millis) -> impl Iterator<Item = Millis> {
        self.decisions.range((id, MIN_TIMESTAMP)..=(id, time)).rev().map(|(&(_, time), _)| time)
    }

    /// The times from the decision at `time` to the next decision.
    pub(super) fn get_decision_span(&self, id: IdHash, time: Millis) -> Range<Millis> {
        let next = self.decisions.range(to_key_range(id, time + 1..KEY_TIME_UPPER_BOUND)).next();
        time..next.map_or(KEY_TIME_UPPER_BOUND, |(&(_, next_time), _)| next_time)
    }

    fn get_pending_outcome(&self, key: &AsOfKey) -> Outcome {
        *self.outcomes.get(key).expect("each key of pending_outcomes is in outcomes")
    }

    /// The outcomes that join the decision at `time`. Those that were pending are no longer.
    fn attach_outcomes(
        &mut self,
        (id, time): AsOfKey,
        spec: &ModelSpec,
        emit: &mut impl FnMut(Change),
    ) -> SmallVec<Outcome, 2> {
        let mut times = self.get_decision_span(id, time);
        let has_limit = time != MIN_TIMESTAMP && !spec.has_unbounded_horizon;
        if has_limit && !self.outcomes.contains_key(&(id, NO_TIME)) {
            times.end = times.end.min(time + spec.horizon + 1);
        }
        let keys = to_key_range(id, times);
        for (key, _) in self.pending_outcomes.remove_matching(keys.clone(), |_, _| true) {
            emit(Change::PendingOutcome(self.get_pending_outcome(&key).class, Multiplicity::RETRACT));
        }
        // The bound keeps the join linear when many outcomes arrive before their predictions.
        let mut in_span = self.outcomes.range(keys).map(|(_, outcome)| *outcome);
        let first = in_span.next();
        let mut outcomes: SmallVec<Outcome, 2> = in_span.rev().take(MAX_OUTCOMES - 1).chain(first).collect();
        outcomes.sort_by_key(Outcome::get_sort_key);
        outcomes
    }

    /// The id that the events of a case named. `None` if the case is not a decision of this index.
    pub fn find_indexed_id(&self, case_id: IdHash, case: &Case) -> Option<IdHash> {
        let prediction = case.prediction.as_ref()?;
        Some(find_event_id(case_id, prediction)).filter(|&id| self.decisions.contains_key(&(id, prediction.time)))
    }

    /// The id that the events of a case named, in any join mode. It is zero if the case has no id.
    pub fn resolve_event_id(&self, case_id: Option<IdHash>, case: &Case) -> IdHash {
        case_id.map_or_default(|case_id| self.find_indexed_id(case_id, case).unwrap_or(case_id))
    }

    /// Removes the decision whose case has expired, and its outcomes, which are passed to `expire`.
    pub fn remove_decision(&mut self, case_id: IdHash, case: &Case, mut expire: impl FnMut(IdHash, Outcome)) {
        let Some(id) = self.find_indexed_id(case_id, case) else { return };
        let time = case.retention_timestamp();
        let keys = to_key_range(id, self.get_decision_span(id, time));
        self.decisions.remove(&(id, time));
        for (key, outcome) in self.outcomes.remove_matching(keys, |key, _| !self.pending_outcomes.contains_key(key)) {
            self.superseded_outcomes.remove(&key);
            expire(derive_outcome_id(key), outcome);
        }
    }

    /// Removes the pending outcomes that are due, and passes each to `expire` as a case.
    pub fn expire_pending(
        &mut self,
        thresholds: &ExpiryThresholds,
        spec: &ModelSpec,
        mut expire: impl FnMut(IdHash, &Case),
    ) {
        if self.pending_outcomes.is_empty() || self.next_scan_uptime > Some(thresholds.max_arrival_uptime) {
            return;
        }
        self.next_scan_uptime = Some(thresholds.max_arrival_uptime + spec.lateness / 16);
        let is_due = |key: &AsOfKey, arrival: &Millis| {
            key.1 < thresholds.expire_before && *arrival <= thresholds.max_arrival_uptime
        };
        for (key, _) in self.pending_outcomes.remove_matching(.., is_due) {
            self.superseded_outcomes.remove(&key);
            if let Some(outcome) = self.outcomes.remove(&key) {
                expire(derive_outcome_id(key), &Case::from_outcome(outcome));
            }
        }
    }

    /// Each pending outcome as a case, with the id that its event named.
    pub fn list_pending(&self) -> impl Iterator<Item = (IdHash, Case)> {
        self.pending_outcomes.iter().map(|(key, _)| (key.0, Case::from_outcome(self.get_pending_outcome(key))))
    }

    /// In bytes, with B-tree nodes taken as two thirds full.
    pub fn memory_size(&self) -> usize {
        let entry_bytes = self.decisions.len() * size_of::<AsOfKey>()
            + self.outcomes.len() * size_of::<(AsOfKey, Outcome)>()
            + self.superseded_outcomes.len() * size_of::<(AsOfKey, Vec<Outcome>, Outcome)>()
            + self.pending_outcomes.len() * size_of::<(AsOfKey, Millis)>();
        entry_bytes * 3 / 2
    }
}

/// Identifies an outcome among the fingerprints. It differs from the id of a decision at the same time.
fn derive_outcome_id((id, time): AsOfKey) -> IdHash {
    derive_decision_id(id, !time)
}

impl Shard {
    /// Whether the events of `id` are joined by time. After `join` has been changed back, the ids in the index still are.
    #[inline(always)]
    pub fn is_joined_as_of(&self, id: IdHash, spec: &ModelSpec) -> bool {
        spec.join == JoinMode::AsOf || (!self.as_of.is_empty() && self.as_of.contains_id(id))
    }

    /// The ids of the cases that `event` may have changed.
    pub fn list_affected_cases(&self, event: &Event, spec: &ModelSpec) -> SmallVec<IdHash, 2> {
        if !self.is_joined_as_of(event.id, spec) {
            return [event.id].into_iter().collect();
        }
        let times = self.as_of.list_decisions_until(event.id, event.time).take(2);
        times.map(|time| derive_decision_id(event.id, time)).collect()
    }

    /// Joins `event` under `join = "as_of"`, in which an outcome labels the latest earlier prediction of its id.
    #[inline(never)]
    pub fn apply_as_of(&mut self, event: &Event, context: &JoinContext, emit: &mut impl FnMut(Change)) {
        self.convert_to_as_of(event.id);
        if event.predicted != NO_CLASS {
            self.add_decision(event, context, emit);
        }
        if event.actual != NO_CLASS {
            let mut outcome = Outcome::from_event(event, &context.outcome);
            if event.predicted != NO_CLASS {
                // `--known-at` may precede the record's own prediction, which is still the one that it labels.
                outcome.time = outcome.time.max(event.time);
            }
            self.add_indexed_outcome(event.id, outcome, context, emit);
        }
    }

    /// Moves the case of `id` into the index, if it was stored before `join` was changed.
    pub(super) fn convert_to_as_of(&mut self, id: IdHash) {
        if let Some((case, arrival)) = self.remove_case(id) {
            self.import_as_of(id, case, arrival);
        }
    }

    /// Stores a case of `id` whose changes have been counted already.
    pub fn import_as_of(&mut self, id: IdHash, case: Case, arrival: Millis) {
        let decision_time = case.prediction.map(|prediction| prediction.time);
        for outcome in &case.outcomes {
            // Under the default join, an outcome may be dated before its prediction.
            let key = (id, get_outcome_key_time(outcome).max(decision_time.unwrap_or(MIN_TIMESTAMP)));
            self.as_of.outcomes.insert(key, *outcome);
            if decision_time.is_none() {
                self.as_of.pending_outcomes.insert(key, arrival);
            }
        }
        if let Some(time) = decision_time {
            self.as_of.decisions.insert((id, time), ());
            self.insert_case_if_absent(Some(derive_decision_id(id, time)), case, arrival);
        }
    }

    fn add_decision(&mut self, event: &Event, context: &JoinContext, emit: &mut impl FnMut(Change)) {
        let id = event.id;
        let time = if event.has_flag(Event::MISSING_TIME) { MIN_TIMESTAMP } else { event.time };
        self.apply_by_id(&Event { id: derive_decision_id(id, time), actual: NO_CLASS, ..*event }, context, emit);
        if self.as_of.decisions.insert((id, time), ()).is_some() {
            return;
        }
        let keys = to_key_range(id, self.as_of.get_decision_span(id, time));
        if self.as_of.outcomes.range(keys).next().is_some() {
            let previous_time = self.as_of.list_decisions_until(id, time).nth(1);
            for time in previous_time.into_iter().chain([time]) {
                self.refresh_decision((id, time), context.spec, emit);
            }
        }
    }

    fn add_indexed_outcome(
        &mut self,
        id: IdHash,
        mut outcome: Outcome,
        context: &JoinContext,
        emit: &mut impl FnMut(Change),
    ) {
        let key = (id, get_outcome_key_time(&outcome));
        if let Some(existing) = self.as_of.outcomes.get_mut(&key) {
            let is_duplicate = existing.has_same_label(&outcome);
            emit(Change::Duplicate(if is_duplicate { DuplicateKind::Duplicate } else { DuplicateKind::Conflict }));
            let tracking = context.outcome.copy_tracking;
            if !outcome.supersedes(existing, &context.outcome) {
                return;
            }
            // A duplicate under a later `--known-at` must keep its first time.
            if is_duplicate && outcome.timestamp_kind == TimestampKind::IngestionTime && outcome.time != existing.time {
                existing.repeat_count = tracking.count_duplicate(existing.repeat_count);
                return;
            }
            if is_duplicate && (outcome.time, outcome.source) == (existing.time, existing.source) {
                outcome.repeat_count = tracking.count_duplicate(existing.repeat_count);
            } else if tracking != CopyTracking::Disabled {
                let mut superseded = self.as_of.superseded_outcomes.remove(&key).unwrap_or_default();
                supersede_outcome(&mut superseded, *existing, &mut outcome, tracking);
                self.as_of.superseded_outcomes.insert(key, superseded);
            }
            if self.as_of.pending_outcomes.contains_key(&key) {
                emit(Change::PendingOutcome(existing.class, Multiplicity::RETRACT));
                emit(Change::PendingOutcome(outcome.class, Multiplicity::ADD));
            }
            *existing = outcome;
        } else {
            self.as_of.outcomes.insert(key, outcome);
            self.as_of.pending_outcomes.insert(key, context.arrival_uptime);
            emit(Change::PendingOutcome(outcome.class, Multiplicity::ADD));
        }
        let decision_time = self.as_of.list_decisions_until(id, key.1).next();
        if let Some(time) = decision_time {
            self.refresh_decision((id, time), context.spec, emit);
        }
    }

    /// Gives a decision the outcomes that the index now assigns to it.
    pub(super) fn refresh_decision(&mut self, key: AsOfKey, spec: &ModelSpec, emit: &mut impl FnMut(Change)) {
        let outcomes = self.as_of.attach_outcomes(key, spec, emit);
        self.update_case(derive_decision_id(key.0, key.1), |case| case.replace_outcomes(outcomes, spec, emit));
    }

    /// Joins the pending outcomes that a longer horizon has made valid.
    pub fn attach_pending_outcomes(&mut self, spec: &ModelSpec, emit: &mut impl FnMut(Change)) {
        let find_decision = |(&(id, time), _)| Some((id, self.as_of.list_decisions_until(id, time).next()?));
        let decisions: BTreeSet<AsOfKey> = self.as_of.pending_outcomes.iter().filter_map(find_decision).collect();
        for key in decisions {
            self.refresh_decision(key, spec, emit);
        }
    }
}
