//! Finds the cases of a retracted event in a shard, and stores what remains of them.

use super::Shard;
use super::as_of::{AsOfKey, KEY_TIME_UPPER_BOUND, derive_decision_id, to_key_range};
use super::chunk::MinTimestamps;
use crate::engine::change::{Change, Multiplicity};
use crate::engine::join::JoinContext;
use crate::engine::join::case::Case;
use crate::engine::join::outcome::Outcome;
use crate::engine::join::retraction::case::withdraw_outcome;
use crate::types::event::{Event, IdHash, NO_CLASS};
use crate::types::retraction::{RetractionResult, RetractionScope};
use crate::util::time::{MIN_TIMESTAMP, Millis};

impl Shard {
    /// Withdraws `event`, which must have an id, and emits the changes. Also returns the ids of the changed cases.
    pub fn retract_event(
        &mut self,
        event: &Event,
        context: &JoinContext,
        scope: RetractionScope,
        emit: &mut impl FnMut(Change),
    ) -> (RetractionResult, Vec<IdHash>) {
        if !self.is_joined_as_of(event.id, context.spec) || event.has_flag(Event::ROW_ID) {
            let result = self.modify_case(event.id, context, |case| case.retract_event(event, context, scope, emit));
            return (result, Vec::from_iter((result != RetractionResult::NotFound).then_some(event.id)));
        }
        self.convert_to_as_of(event.id);
        let mut result = RetractionResult::NotFound;
        let mut decision_times = Vec::new();
        if event.actual != NO_CLASS {
            result = self.retract_indexed_outcome(event, context, scope, &mut decision_times, emit);
        }
        if event.predicted != NO_CLASS {
            result = result.max(self.retract_decisions(event, context, scope, &mut decision_times, emit));
        }
        (result, decision_times.into_iter().map(|time| derive_decision_id(event.id, time)).collect())
    }

    /// Applies `modify` to the case of `id`, and removes the case if nothing is left of it.
    fn modify_case(
        &mut self,
        id: IdHash,
        context: &JoinContext,
        modify: impl FnOnce(&mut Case) -> RetractionResult,
    ) -> RetractionResult {
        let Some((chunk_index, offset)) = self.find_or_reload(id) else { return RetractionResult::NotFound };
        let mut case = self.chunks[chunk_index].load_case(offset);
        let had_prediction = case.prediction.is_some();
        let result = modify(&mut case);
        if case.prediction.is_some() || (!had_prediction && !case.outcomes.is_empty()) {
            let min_timestamps = MinTimestamps::from_case(&case, Millis::MAX);
            self.chunks[chunk_index].store_case(offset, Some(id), &case, min_timestamps);
            self.min_timestamps.merge(min_timestamps);
            return result;
        }
        self.remove_case(id);
        // Events are withdrawn from the end of a batch, so the first record is usually the last to be erased.
        if self.chunks[chunk_index].iter_live_offsets().next().is_none() {
            self.release_chunk(chunk_index);
        }
        // The outcomes wait a whole `lateness` for the prediction to be sent again.
        if !case.outcomes.is_empty() {
            self.insert_case_if_absent(Some(id), case, context.arrival_uptime);
        }
        result
    }

    /// Withdraws the outcome of `event` from the as-of index. Adds the decisions that it changes to `decision_times`.
    fn retract_indexed_outcome(
        &mut self,
        event: &Event,
        context: &JoinContext,
        scope: RetractionScope,
        decision_times: &mut Vec<Millis>,
        emit: &mut impl FnMut(Change),
    ) -> RetractionResult {
        let outcome = Outcome::from_event(event, &context.outcome);
        let all_times = MIN_TIMESTAMP..KEY_TIME_UPPER_BOUND;
        let keys = to_key_range(event.id, outcome.get_record_time().map_or(all_times, |time| time..time + 1));
        let list_stack = |(&key, active): (&AsOfKey, &Outcome)| {
            let superseded = self.as_of.superseded_outcomes.get(&key).into_iter().flatten();
            superseded.chain([active]).map(|&outcome| (key, outcome)).collect::<Vec<_>>()
        };
        let (candidate_keys, mut candidates): (Vec<AsOfKey>, Vec<Outcome>) =
            self.as_of.outcomes.range(keys).flat_map(list_stack).unzip();
        let (result, removed_indexes) = withdraw_outcome(&mut candidates, &outcome, context.outcome.source, scope);

        let mut end_index = 0;
        for stack_keys in candidate_keys.chunk_by(AsOfKey::eq) {
            let key = stack_keys[0];
            let indexes = end_index..end_index + stack_keys.len();
            end_index = indexes.end;
            let is_replaced = removed_indexes.contains(&(end_index - 1));
            let remaining_indexes = indexes.filter(|index| !removed_indexes.contains(index));
            let mut stack: Vec<Outcome> = remaining_indexes.map(|index| candidates[index]).collect();
            let active = stack.pop();
            self.as_of.superseded_outcomes.remove(&key);
            self.as_of.superseded_outcomes.extend(Some((key, stack)).filter(|(_, stack)| !stack.is_empty()));
            if is_replaced {
                decision_times.extend(self.replace_indexed_outcome(key, active, context, emit));
            } else {
                self.as_of.outcomes.extend(active.map(|active| (key, active)));
            }
        }
        result
    }

    /// Sets or removes the outcome at `key`. Returns the time of the decision that it belongs to, if there is one.
    fn replace_indexed_outcome(
        &mut self,
        key @ (id, time): AsOfKey,
        outcome: Option<Outcome>,
        context: &JoinContext,
        emit: &mut impl FnMut(Change),
    ) -> Option<Millis> {
        let old_outcome = self.as_of.outcomes.remove(&key)?;
        self.as_of.outcomes.extend(outcome.map(|outcome| (key, outcome)));
        if let Some(arrival_uptime) = self.as_of.pending_outcomes.remove(&key) {
            emit(Change::PendingOutcome(old_outcome.class, Multiplicity::RETRACT));
            if let Some(outcome) = outcome {
                self.as_of.pending_outcomes.insert(key, arrival_uptime);
                emit(Change::PendingOutcome(outcome.class, Multiplicity::ADD));
            }
        }
        let decision_time = self.as_of.list_decisions_until(id, time).next()?;
        self.refresh_decision((id, decision_time), context.spec, emit);
        Some(decision_time)
    }

    /// Withdraws the prediction of `event`. Without a time of its own, it may be any decision of its id.
    fn retract_decisions(
        &mut self,
        event: &Event,
        context: &JoinContext,
        scope: RetractionScope,
        decision_times: &mut Vec<Millis>,
        emit: &mut impl FnMut(Change),
    ) -> RetractionResult {
        let id = event.id;
        let candidate_times: Vec<Millis> = if event.has_flag(Event::HAS_INGESTION_TIME) {
            self.as_of.list_decisions_until(id, KEY_TIME_UPPER_BOUND).collect()
        } else {
            vec![event.time]
        };
        let mut result = RetractionResult::NotFound;
        for time in candidate_times {
            let mut is_removed = false;
            let decision_result = self.modify_case(derive_decision_id(id, time), context, |case| {
                let old_case = case.clone();
                // Another decision with the same output is no copy of one that has a time of its own.
                if event.has_flag(Event::HAS_INGESTION_TIME) && !case.prediction_has_ingestion_time {
                    return RetractionResult::NotFound;
                }
                let result = case.remove_prediction_copies(event, context, scope, emit);
                is_removed = case.prediction.is_none();
                if is_removed {
                    case.outcomes.clear();
                }
                case.emit_transition(&old_case, context.spec, emit);
                result
            });
            if decision_result == RetractionResult::NotFound {
                continue;
            }
            result = result.max(decision_result);
            decision_times.push(time);
            if is_removed {
                decision_times.extend(self.remove_retracted_decision((id, time), context, emit));
            }
            if scope == RetractionScope::Delivery {
                break;
            }
        }
        result
    }

    /// Passes a decision's outcomes to the previous decision, whose time it returns, or leaves them pending.
    fn remove_retracted_decision(
        &mut self,
        (id, time): AsOfKey,
        context: &JoinContext,
        emit: &mut impl FnMut(Change),
    ) -> Option<Millis> {
        let keys = to_key_range(id, self.as_of.get_decision_span(id, time));
        self.as_of.decisions.remove(&(id, time));
        for (&key, outcome) in self.as_of.outcomes.range(keys) {
            if !self.as_of.pending_outcomes.contains_key(&key) {
                emit(Change::PendingOutcome(outcome.class, Multiplicity::ADD));
                self.as_of.pending_outcomes.insert(key, context.arrival_uptime);
            }
        }
        let previous_time = self.as_of.list_decisions_until(id, time).next()?;
        self.refresh_decision((id, previous_time), context.spec, emit);
        Some(previous_time)
    }
}
