//! Decides what a replica publishes for each message of the partitions that it owns, and in which order.

use super::exchanges::route_merged_events;
use super::message::{ChangelogMessage, OutgoingMessage, PartitionMessage, RejectedCounts};
use super::partition_state::{PartitionOutput, PartitionState};
use super::publish_schedule::PublishAction;
use crate::engine::ChangeBatch;
use crate::source::correlation::results::CorrelationResults;
use crate::source::rejection_sample::RejectionSample;

/// A partition's state, and how much of its output has been published.
pub(crate) struct PartitionJoin {
    pub state: PartitionState,
    partition: i32,
    /// The changes of all earlier offsets are in the changes topic, or are queued for it.
    next_publish_offset: i64,
    /// The join was rebuilt from too little history, and has not published that yet.
    has_lost_history: bool,
}

/// Resuming from this snapshot would skip changes that the aggregator has not applied.
#[derive(Debug, thiserror::Error)]
#[error("it is at offset {snapshot_offset}, but the aggregator is only at offset {aggregated_offset}")]
pub(crate) struct SnapshotAheadError {
    snapshot_offset: i64,
    aggregated_offset: i64,
}

/// The join failed to spill, so it can no longer stay within its memory limit.
#[derive(Debug, thiserror::Error)]
#[error("partition {partition} cannot spill cases to disk; free space on the disk of `data_dir`: {cause}")]
pub(crate) struct SpillError {
    partition: i32,
    cause: String,
}

impl PartitionJoin {
    /// Resumes from `state`, which is a snapshot or empty. Offsets before `aggregated_offset` are replayed silently.
    pub(crate) fn resume(
        partition: i32,
        mut state: PartitionState,
        aggregated_offset: i64,
    ) -> Result<Self, SnapshotAheadError> {
        if state.next_offset <= aggregated_offset {
            state.discard_changes();
        } else if state.next_offset - state.buffered_count as i64 != aggregated_offset {
            return Err(SnapshotAheadError { snapshot_offset: state.next_offset, aggregated_offset });
        }
        Ok(Self { state, partition, next_publish_offset: aggregated_offset, has_lost_history: false })
    }

    /// Makes the next change set count as a gap, since this rebuilt join lacks cases that the aggregates have.
    pub(crate) fn report_lost_history(&mut self) {
        self.has_lost_history = true;
    }
}

/// The output of one message of the events topic.
#[derive(Default)]
pub(crate) struct Publication {
    /// To be produced now, in order.
    pub messages: Vec<OutgoingMessage>,
    /// To be logged.
    pub rejection_samples: Vec<RejectionSample>,
}

/// Turns the output of all of a replica's joins into messages for one producer.
pub(crate) struct ChangePublisher {
    replica_id: u64,
    partition_count: i32,
    /// Changelog messages that wait until Kafka has acknowledged the merged events that were produced before them.
    /// Once an offset is in the changelog, a later owner does not send its merged events again.
    deferred_changes: Vec<OutgoingMessage>,
}

impl ChangePublisher {
    /// `replica_id` must be new at each start, so that the aggregator never combines the parts of two processes.
    pub(crate) fn new(replica_id: u64, partition_count: i32) -> Self {
        Self { replica_id, partition_count, deferred_changes: Vec::new() }
    }

    /// Applies `message`, which was read at `offset`, to `join`. The result is empty if `offset` is already published,
    /// or if its changes are buffered.
    pub(crate) fn process_message(
        &mut self,
        join: &mut PartitionJoin,
        offset: i64,
        message: PartitionMessage,
    ) -> Result<Publication, SpillError> {
        let mut output = join.state.apply_message(message);
        if let Some(cause) = &join.state.join.operator.spill_error {
            return Err(SpillError { partition: join.partition, cause: cause.to_string() });
        }
        join.state.next_offset = offset + 1;
        if offset < join.next_publish_offset {
            join.state.discard_changes();
            return Ok(Publication::default());
        }
        if output.action == PublishAction::Buffer {
            return Ok(Publication::default());
        }
        let first_offset = offset - output.buffered_count as i64;
        let skipped_count = first_offset - std::mem::replace(&mut join.next_publish_offset, offset + 1);
        let skipped_count = (std::mem::take(&mut join.has_lost_history) || skipped_count > 0).then_some(skipped_count);

        let CorrelationResults { batches, rejected, rejection_samples } =
            CorrelationResults::new(std::mem::take(&mut output.correlated));
        let mut messages = route_merged_events(&batches, join.partition, offset, self.partition_count);
        let change_set = self.encode_change_set(join, offset, output, rejected, skipped_count);
        if messages.is_empty() && !self.has_deferred_changes() {
            messages = change_set;
        } else {
            self.deferred_changes.extend(change_set);
        }
        Ok(Publication { messages, rejection_samples })
    }

    /// Whether any changes wait for [`Self::take_deferred_changes`]. No snapshot may be written while they do.
    pub(crate) fn has_deferred_changes(&self) -> bool {
        !self.deferred_changes.is_empty()
    }

    /// Returns the deferred changes. Kafka must have acknowledged every earlier [`Publication`].
    pub(crate) fn take_deferred_changes(&mut self) -> Vec<OutgoingMessage> {
        std::mem::take(&mut self.deferred_changes)
    }

    fn encode_change_set(
        &self,
        join: &PartitionJoin,
        offset: i64,
        output: PartitionOutput,
        mut rejected: RejectedCounts,
        skipped_count: Option<i64>,
    ) -> Vec<OutgoingMessage> {
        let PartitionOutput { action, changes: mut parts, buffered_count, mut retraction_results, .. } = output;
        // An empty change set still advances the partition's offset and tick time in the aggregator.
        if parts.is_empty() {
            parts.push(ChangeBatch::default());
        }
        let remaining_counts = (0..parts.len()).rev();
        let encode_part = |(changes, remaining_parts)| {
            OutgoingMessage::for_changelog(&ChangelogMessage::Changes {
                partition: join.partition,
                offset,
                buffered_count,
                requests_tick: action == PublishAction::PublishAndRequestTick,
                replica_id: self.replica_id,
                remaining_parts,
                changes: Box::new(changes),
                last_tick_time: join.state.get_last_tick_time(),
                rejected: if remaining_parts == 0 { std::mem::take(&mut rejected) } else { Vec::new() },
                retraction_results: retraction_results.take_if(|_| remaining_parts == 0),
                skipped_count,
            })
        };
        parts.into_iter().zip(remaining_counts).map(encode_part).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::protocol::message::{Destination, decode_message, encode_message};
    use crate::cluster::simulation::inputs::{PAIR, create_configure, create_tick, route_request};
    use crate::cluster::simulation::workload::format_exchange;

    fn list_changelog_offsets(messages: &[OutgoingMessage]) -> Vec<i64> {
        let read_offset = |message: &OutgoingMessage| match decode_message(&message.payload) {
            Ok(ChangelogMessage::Changes { offset, .. }) => offset,
            _ => panic!("expected a Changes message"),
        };
        messages.iter().filter(|message| message.destination == Destination::Changes).map(read_offset).collect()
    }

    fn process_messages(
        publisher: &mut ChangePublisher,
        aggregated_offset: i64,
        messages: [PartitionMessage; 3],
    ) -> Vec<OutgoingMessage> {
        let mut join = PartitionJoin::resume(0, PartitionState::new(), aggregated_offset).unwrap();
        let process = |(message, offset)| publisher.process_message(&mut join, offset, message).unwrap().messages;
        messages.into_iter().zip(0..).flat_map(process).collect()
    }

    #[test]
    fn a_replay_publishes_only_the_offsets_that_the_aggregator_lacks() {
        let inputs = [create_configure(), create_tick(1000), create_tick(2000)];
        assert_eq!(list_changelog_offsets(&process_messages(&mut ChangePublisher::new(1, 1), 1, inputs)), [1, 2]);
    }

    #[test]
    fn buffered_changes_survive_a_snapshot_and_are_published_unless_the_aggregator_has_them() {
        let mut publisher = ChangePublisher::new(1, 1);
        let mut join = PartitionJoin::resume(0, PartitionState::new(), 0).unwrap();
        let inputs = std::iter::once(create_configure()).chain([PAIR; 3].map(|body| route_request(body, None)));
        let process = |(message, offset)| publisher.process_message(&mut join, offset, message).unwrap().messages;
        assert_eq!(list_changelog_offsets(&Vec::from_iter(inputs.zip(0..).flat_map(process))), [0, 1]);

        let snapshot = encode_message(&join.state);
        let mut count_published_pairs = |aggregated_offset| {
            let mut join = PartitionJoin::resume(0, decode_message(&snapshot).unwrap(), aggregated_offset).ok()?;
            let messages = publisher.process_message(&mut join, 4, create_tick(1000)).unwrap().messages;
            let Ok(ChangelogMessage::Changes { buffered_count, changes, skipped_count: None, .. }) =
                decode_message(&messages[0].payload)
            else {
                panic!("expected a Changes message without a gap");
            };
            Some((buffered_count, changes.changes.records.iter().filter(|record| record.is_groupable()).count() / 2))
        };
        assert_eq!([1, 2, 3, 4].map(&mut count_published_pairs), [None, Some((2, 2)), None, Some((0, 0))]);
    }

    #[test]
    fn changes_are_deferred_from_the_first_merged_event_on() {
        let mut publisher = ChangePublisher::new(1, 1);
        let inputs = [create_configure(), route_request(&format_exchange(1, 0, 0.9), None), create_tick(1000)];
        let messages = process_messages(&mut publisher, 0, inputs);
        assert_eq!(list_changelog_offsets(&messages), [0]);
        assert_eq!(messages[1].destination, Destination::Events { partition: 0 });
        assert_eq!(list_changelog_offsets(&publisher.take_deferred_changes()), [1, 2]);
        assert!(!publisher.has_deferred_changes());
    }

    #[test]
    fn skipped_offsets_and_lost_history_are_each_published_once() {
        let mut publisher = ChangePublisher::new(1, 1);
        let mut join = PartitionJoin::resume(0, PartitionState::new(), 5).unwrap();
        join.report_lost_history();
        let skipped_counts = [5, 6, 10, 11].map(|offset| {
            let messages = publisher.process_message(&mut join, offset, create_configure()).unwrap().messages;
            match decode_message(&messages[0].payload) {
                Ok(ChangelogMessage::Changes { skipped_count, .. }) => skipped_count,
                _ => panic!("expected a Changes message"),
            }
        });
        assert_eq!(skipped_counts, [Some(0), None, Some(3), None]);
    }

    #[test]
    fn a_snapshot_that_is_ahead_of_the_aggregator_is_refused() {
        let create_snapshot = || PartitionState { next_offset: 5, ..PartitionState::new() };
        assert!(PartitionJoin::resume(0, create_snapshot(), 4).is_err());
        assert!(PartitionJoin::resume(0, create_snapshot(), 5).is_ok());
    }
}
