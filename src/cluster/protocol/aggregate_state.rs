//! Applies the changes topic to the aggregates. Every replica computes the same state from it.

use std::collections::BTreeMap;

use tracing::error;

use super::message::{ChangelogMessage, IngestCommit, RetractionResults};
use super::model_cases::ModelsWithCases;
use crate::daemon::liveness::{LagTracker, Liveness, ReceivedTick};
use crate::engine::{ChangeBatch, ChangeDecodeError};
use crate::storage::state::durable::DurableState;
use crate::storage::state::wal_entry::{Command, EntryTime};
use crate::util::time::{MIN_TIMESTAMP, Millis};

/// The state that a replica needs, in addition to its [`DurableState`], to apply each change exactly once.
pub(crate) struct AggregateState {
    /// The offset of the changes topic to read next.
    pub next_offset: i64,
    /// By partition of the events topic.
    pub partitions: Vec<PartitionProgress>,
    /// How many times Kafka had deleted messages that were still needed.
    pub gap_count: u64,
    /// By partition and replica id, the offset and the parts of a change set whose last part has not arrived.
    pub pending_parts: BTreeMap<(i32, u64), (i64, Vec<ChangeBatch>)>,
    /// The time of the leader's last message.
    pub entry_time: EntryTime,
    pub models_with_cases: ModelsWithCases,
    /// The offset of the last message that shows that the cluster is not idle.
    pub last_activity_offset: i64,
}

/// The reason why a message of the changes topic cannot be applied.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ApplyError {
    /// The state is unchanged.
    #[error("this replica lacks the changes of partition {partition} from offset {next_offset} on; restart it")]
    MissedChanges { partition: i32, next_offset: i64 },
    #[error(transparent)]
    InvalidChange(#[from] ChangeDecodeError),
}

/// The progress of one partition of the events topic, according to the changes topic.
#[derive(Clone, Copy)]
pub(crate) struct PartitionProgress {
    /// The changes of all earlier offsets have been applied.
    pub next_offset: i64,
    /// The wall time of the last tick that its join has applied; [`MIN_TIMESTAMP`] before the first.
    pub last_tick_time: Millis,
    /// The source partitions that are assigned with it have been routed up to this time.
    pub source_watermark: Millis,
}

impl AggregateState {
    /// Creates the state of a cluster that is bootstrapped at `entry_time`.
    pub(crate) fn new(partition_count: i32, entry_time: EntryTime) -> Self {
        let progress =
            PartitionProgress { next_offset: 0, last_tick_time: MIN_TIMESTAMP, source_watermark: MIN_TIMESTAMP };
        Self {
            next_offset: 0,
            partitions: vec![progress; partition_count as usize],
            gap_count: 0,
            pending_parts: BTreeMap::new(),
            entry_time,
            models_with_cases: ModelsWithCases::default(),
            last_activity_offset: 0,
        }
    }

    /// Applies the message at [`Self::next_offset`] to `state`, and advances that offset.
    pub(crate) fn apply_message(
        &mut self,
        message: ChangelogMessage,
        state: &mut DurableState,
    ) -> Result<(), ApplyError> {
        if is_activity(&message) {
            self.last_activity_offset = self.next_offset;
        }
        match message {
            // A former and a new owner may both publish an offset. Their changes are identical.
            ChangelogMessage::Changes { partition, offset, .. }
                if offset < self.partitions[partition as usize].next_offset => {}
            ChangelogMessage::Changes {
                partition,
                offset,
                buffered_count,
                requests_tick: _,
                replica_id,
                remaining_parts,
                changes,
                last_tick_time,
                rejected,
                skipped_count,
                retraction_results: _,
            } => {
                let next_offset = self.partitions[partition as usize].next_offset;
                let first_offset = offset - buffered_count as i64;
                if first_offset - skipped_count.unwrap_or(0) > next_offset {
                    return Err(ApplyError::MissedChanges { partition, next_offset });
                }
                let (_, parts) = self.pending_parts.entry((partition, replica_id)).or_insert((offset, Vec::new()));
                parts.push(*changes);
                if remaining_parts == 0 {
                    // Two owners' change sets overlap in part only if one was rebuilt from a truncated events topic.
                    let is_overlapping = first_offset < next_offset;
                    let parts = if is_overlapping { Vec::new() } else { std::mem::take(parts) };
                    for changes in &parts {
                        self.models_with_cases.record_changes(partition, changes);
                    }
                    state.aggregator.apply_batches(&parts)?;
                    for (source, rejected_counts) in &rejected {
                        state.count_records(source, 0, rejected_counts);
                    }
                    if skipped_count.is_some() || is_overlapping {
                        error!("Kafka has deleted events that partition {partition} needed, so the metrics lack cases");
                        self.gap_count += 1;
                    }
                    self.advance_partition(partition, offset, last_tick_time);
                }
            }
            ChangelogMessage::IngestCommit(commit) => self.apply_ingest_commit(commit, state),
            // The message is from a former leader.
            ChangelogMessage::Control { entry_time: Some(time), .. } if time.uptime < self.entry_time.uptime => {}
            ChangelogMessage::Control { entry_time, command, .. } => {
                self.entry_time = entry_time.unwrap_or(self.entry_time);
                // While a partition lags, no window may settle and no source may count as stalled.
                let tick_times = self.partitions.iter().map(|progress| progress.last_tick_time);
                self.entry_time.watermark = tick_times.fold(self.entry_time.watermark, Millis::min);
                self.apply_command(command, state);
            }
            ChangelogMessage::Wakeup | ChangelogMessage::CheckpointRequest => {}
        }
        self.next_offset += 1;
        Ok(())
    }

    /// Continues at `start_offset` at the earliest, and counts a gap. The partitions keep their offsets, from which the
    /// joins publish again.
    pub(crate) fn skip_deleted_messages(&mut self, start_offset: i64) {
        self.next_offset = self.next_offset.max(start_offset);
        self.pending_parts.clear();
        self.gap_count += 1;
    }

    /// As [`Self::apply_message`], but skips changes. After [`Self::skip_deleted_messages`], they may follow lost ones.
    pub(crate) fn apply_unless_changes(
        &mut self,
        message: ChangelogMessage,
        state: &mut DurableState,
    ) -> Result<(), ApplyError> {
        if let ChangelogMessage::Changes { .. } = message {
            self.next_offset += 1;
            return Ok(());
        }
        self.apply_message(message, state)
    }

    /// The tick in the next `message`, which reaches the replica `own_id` at `received_at`. `None` if it has no new one.
    pub(crate) fn extract_tick(
        &self,
        message: &ChangelogMessage,
        own_id: u64,
        received_at: Millis,
    ) -> Option<ReceivedTick> {
        match *message {
            ChangelogMessage::Control { entry_time: Some(time), replica_id, tick_interval, .. }
                if time.uptime > self.entry_time.uptime =>
            {
                Some(ReceivedTick { received_at, tick_interval, is_own: replica_id == own_id })
            }
            _ => None,
        }
    }

    /// The results of a retraction in the next `message`. `None` if it has none, or if it repeats an applied offset.
    pub(crate) fn extract_retraction_results(&self, message: &ChangelogMessage) -> Option<RetractionResults> {
        let ChangelogMessage::Changes { partition, offset, retraction_results, .. } = message else { return None };
        retraction_results.clone().filter(|_| *offset >= self.partitions[*partition as usize].next_offset)
    }

    /// Sets the applied offsets of `liveness`.
    pub(crate) fn copy_offsets_to(&self, liveness: &mut Liveness) {
        liveness.changes.next_offset = self.next_offset;
        liveness.partitions.resize_with(self.partitions.len(), LagTracker::default);
        for (tracker, progress) in liveness.partitions.iter_mut().zip(&self.partitions) {
            tracker.next_offset = progress.next_offset;
        }
    }

    /// Records that the change set of `offset` has been applied, and discards other replicas' parts of it.
    fn advance_partition(&mut self, partition: i32, offset: i64, last_tick_time: Millis) {
        self.pending_parts.retain(|&(pending_partition, _), &mut (pending_offset, _)| {
            pending_partition != partition || pending_offset > offset
        });
        let progress = &mut self.partitions[partition as usize];
        progress.next_offset = offset + 1;
        progress.last_tick_time = last_tick_time;
    }

    fn apply_command(&self, command: Command, state: &mut DurableState) {
        let time = state.set_time(self.entry_time);
        let aggregator = &mut state.aggregator;
        match command {
            Command::Advance => {
                aggregator.advance_time();
                aggregator.expire_models(|model| self.models_with_cases.may_contain(model, self.partitions.len()));
                state.expire_sources();
            }
            Command::Configure { models, .. } => {
                if models != aggregator.settings && aggregator.check_cluster_settings(&models).is_ok() {
                    aggregator.configure(models, &[], None);
                }
            }
            Command::SetExpectedIntervals(intervals) => {
                aggregator.source_activity.set_expected_intervals(intervals, time.now)
            }
            Command::UpdateOutbox(update) => state.outbox.apply_update(update),
            Command::ResetBaseline(reset) => aggregator.reset_baseline(&reset),
            // In a cluster, events go to the events topic.
            Command::Ingest { .. } => {}
        }
    }

    fn apply_ingest_commit(&mut self, commit: IngestCommit, state: &mut DurableState) {
        // A batch of source records is a redelivery if it advances no offset.
        let mut is_new = commit.offsets.is_empty();
        for offset in commit.offsets {
            is_new |= state.advance_offset(offset);
        }
        if let Some(key) = commit.idempotency_key {
            is_new &= state.idempotency_keys.get(&key.key_hash) != Some(key.body_checksum);
            state.idempotency_keys.insert(key);
        }
        for stats in &commit.source_batches {
            state.update_position(&stats.source, stats.position_update.as_ref());
        }
        if is_new {
            for stats in commit.source_batches {
                state.record_source_activity(&stats.source, stats.summary, stats.received_at);
                state.count_records(&stats.source, stats.accepted_count, &stats.rejected_counts);
                state.count_dropped(&stats.source, stats.dropped_count);
            }
        }
        if let Some((partitions, watermark)) = commit.source_watermark {
            for partition in partitions {
                self.partitions[partition as usize].source_watermark = watermark;
            }
        }
    }
}

/// False for ticks, and for the messages that ticks cause in an idle cluster.
fn is_activity(message: &ChangelogMessage) -> bool {
    match message {
        ChangelogMessage::IngestCommit(commit) => !commit.source_batches.is_empty(),
        ChangelogMessage::Control { entry_time, .. } => entry_time.is_none(),
        ChangelogMessage::Wakeup => true,
        ChangelogMessage::Changes { requests_tick, .. } => *requests_tick,
        ChangelogMessage::CheckpointRequest => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::protocol::message::decode_message;
    use crate::cluster::protocol::partition_state::PartitionState;
    use crate::cluster::protocol::routing::build_ingest_commit;
    use crate::cluster::simulation::inputs::{
        PAIR, START_TIME, create_configure, create_entry_time, create_initial_state, decode_request,
        decode_source_records, route_request,
    };
    use crate::engine::ViewScope;

    /// A part with one pair, from the join of partition 0, whose last tick was at `START_TIME`.
    fn create_part(offset: i64, replica_id: u64, remaining_parts: usize) -> ChangelogMessage {
        let mut join = PartitionState::new();
        join.apply_message(create_configure());
        let changes = Box::new(join.apply_message(route_request(PAIR, None)).changes.remove(0));
        let rejected = Vec::new();
        ChangelogMessage::Changes {
            partition: 0,
            offset,
            buffered_count: 0,
            requests_tick: true,
            replica_id,
            remaining_parts,
            changes,
            last_tick_time: START_TIME,
            rejected,
            skipped_count: None,
            retraction_results: None,
        }
    }

    fn apply_messages(messages: impl IntoIterator<Item = ChangelogMessage>) -> (AggregateState, DurableState) {
        let (mut aggregate_state, mut durable_state) = create_initial_state(1);
        for message in messages {
            aggregate_state.apply_message(message, &mut durable_state).unwrap();
        }
        (aggregate_state, durable_state)
    }

    fn count_pairs(state: &DurableState) -> i64 {
        let views = state.aggregator.create_views(&state.aggregator.time, ViewScope::All);
        views.iter().map(|view| view.counters.sum_over_classes(|class| class.joined)).sum()
    }

    #[test]
    fn an_offset_that_two_owners_publish_is_applied_once() {
        let (aggregate_state, state) =
            apply_messages([create_part(0, 1, 0), create_part(0, 2, 0), create_part(1, 2, 0)]);
        assert_eq!(count_pairs(&state), 2);
        assert_eq!(aggregate_state.gap_count, 0);
    }

    #[test]
    fn a_change_set_of_several_offsets_is_applied_only_if_all_are_new() {
        for (count, expected_pairs, expected_gaps) in [(2, 2, 0), (3, 1, 1)] {
            let mut part = create_part(3, 2, 0);
            if let ChangelogMessage::Changes { buffered_count, .. } = &mut part {
                *buffered_count = count;
            }
            let (aggregate_state, state) = apply_messages([create_part(0, 1, 0), part]);
            assert_eq!((count_pairs(&state), aggregate_state.gap_count), (expected_pairs, expected_gaps));
            assert_eq!((aggregate_state.partitions[0].next_offset, aggregate_state.last_activity_offset), (4, 1));
        }
    }

    #[test]
    fn an_incomplete_change_set_is_never_applied() {
        assert_eq!(count_pairs(&apply_messages([create_part(0, 1, 1)]).1), 0);
        let (aggregate_state, state) =
            apply_messages([create_part(0, 1, 1), create_part(0, 2, 1), create_part(0, 2, 0)]);
        assert_eq!(count_pairs(&state), 2);
        assert!(aggregate_state.pending_parts.is_empty());
    }

    #[test]
    fn offsets_that_the_join_skipped_count_as_one_gap_and_any_others_are_refused() {
        let create_part_after_gap = |count| {
            let mut part = create_part(5, 1, 0);
            if let ChangelogMessage::Changes { skipped_count, .. } = &mut part {
                *skipped_count = Some(count);
            }
            part
        };
        assert_eq!(apply_messages([create_part_after_gap(5), create_part(6, 1, 0)]).0.gap_count, 1);

        let (mut aggregate_state, mut state) = create_initial_state(1);
        for part in [create_part(1, 1, 0), create_part_after_gap(4)] {
            let result = aggregate_state.apply_message(part, &mut state);
            assert!(matches!(result, Err(ApplyError::MissedChanges { partition: 0, next_offset: 0 })));
        }
        assert_eq!((count_pairs(&state), aggregate_state.next_offset), (0, 0));
    }

    #[test]
    fn time_ignores_a_former_leader_and_the_watermark_waits_for_a_lagging_partition() {
        let create_advance = |elapsed| ChangelogMessage::Control {
            entry_time: Some(create_entry_time(elapsed)),
            replica_id: 1,
            command: Command::Advance,
            tick_interval: 1000,
        };
        let (_, state) = apply_messages([create_part(0, 1, 0), create_advance(2000), create_advance(1000)]);
        assert_eq!(state.aggregator.time.now, START_TIME + 2000);
        assert_eq!(state.aggregator.time.watermark, START_TIME);
    }

    #[test]
    fn a_repeated_ingest_commit_is_counted_once() {
        for write_batch in [decode_request(PAIR, Some("key"), 0), decode_source_records(0, 0, &[PAIR.to_owned()], 0)] {
            let payload = build_ingest_commit(&write_batch).payload;
            let (_, state) = apply_messages([decode_message(&payload).unwrap(), decode_message(&payload).unwrap()]);
            assert_eq!(state.sources.values().map(|totals| totals.accepted_count).sum::<u64>(), 1);
        }
    }
}
