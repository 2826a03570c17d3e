//! Decides after which messages a join publishes its changes. Buffering them makes the groups larger, and lets the replicas
//! evaluate their alarms less often.

use super::message::PartitionMessage;

/// The changes are published after at most about this many events.
const MAX_BUFFERED_EVENTS: usize = 16_384;

/// What a join does with its changes after a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum PublishAction {
    #[default]
    Publish,
    /// Publishes, and asks the leader for a tick, since the changes of the next events wait for one.
    PublishAndRequestTick,
    Buffer,
}

/// It depends only on the messages, and not on the join's cases, so all owners of a partition publish the same offsets.
#[derive(Default)]
pub(crate) struct PublishSchedule {
    /// The events since the last message that is never buffered, such as a tick.
    pub event_count: usize,
}

impl PublishSchedule {
    /// Records the partition's next message. The first events after a tick are published at once, and later ones with the
    /// next tick.
    pub(crate) fn record_message(&mut self, message: &PartitionMessage) -> PublishAction {
        // A batch without an origin is of format 1, whose joins published every offset.
        let event_count = match message {
            PartitionMessage::Events { batch, .. } if batch.origin.is_some() && batch.get_retraction().is_none() => {
                batch.events.len()
            }
            _ => {
                self.event_count = 0;
                return PublishAction::Publish;
            }
        };
        let previous_count = self.event_count;
        self.event_count += event_count;
        if previous_count == 0 {
            PublishAction::PublishAndRequestTick
        } else if previous_count / MAX_BUFFERED_EVENTS < self.event_count / MAX_BUFFERED_EVENTS {
            PublishAction::Publish
        } else {
            PublishAction::Buffer
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PublishAction::{Buffer, Publish, PublishAndRequestTick};
    use super::*;
    use crate::cluster::protocol::message::MessageOrigin;
    use crate::cluster::simulation::inputs::create_tick;
    use crate::engine::test_support::{create_batch, create_prediction_event};
    use crate::types::event::EventBatch;

    fn create_events(count: usize, is_format_1: bool) -> PartitionMessage {
        let batch = create_batch(vec![create_prediction_event(1, 0, 1); count]);
        let batch = EventBatch { origin: batch.origin.clone().filter(|_| !is_format_1), ..batch };
        PartitionMessage::Events { batch, origin: MessageOrigin::Http(None) }
    }

    #[test]
    fn events_are_buffered_from_the_second_message_after_a_tick_up_to_the_limit() {
        let mut schedule = PublishSchedule::default();
        for (message, expected) in [
            (create_events(1, false), PublishAndRequestTick),
            (create_events(MAX_BUFFERED_EVENTS - 2, false), Buffer),
            (create_events(1, false), Publish),
            (create_events(1, false), Buffer),
            (create_tick(1000), Publish),
            (create_events(1, false), PublishAndRequestTick),
            (create_events(1, true), Publish),
        ] {
            assert_eq!(schedule.record_message(&message), expected);
        }
    }
}
