//! The join of one partition: a function of the partition's messages, with no I/O.

use std::collections::BTreeMap;

use super::message::{MessageOrigin, PartitionMessage, RetractionResults, SourcePosition};
use super::model_cases::REPORT_INTERVAL;
use super::publish_schedule::{PublishAction, PublishSchedule};
use crate::config::MAX_MODELS;
use crate::engine::{ChangeBatch, ChangeEncoder, JoinOperator, WatermarkHold};
use crate::source::correlation::{ArrivalTime, CorrelatedBatches};
use crate::source::write_batch::IdempotencyKey;
use crate::storage::StateMachine;

use crate::storage::state::daemon::JoinState;
use crate::storage::state::idempotency_keys::IdempotencyKeyStore;
use crate::storage::state::wal_entry::EntryTime;
use crate::types::model::ModelSpecs;
use crate::util::clock::StepFilteredClock;
use crate::util::time::{MIN_TIMESTAMP, Millis};

/// The state of one partition of the events topic.
pub(crate) struct PartitionState {
    pub join: JoinState,
    pub encoder: ChangeEncoder,
    pub idempotency_keys: IdempotencyKeyStore,
    pub clock: StepFilteredClock,
    /// The offset to read next.
    pub next_offset: i64,
    pub publish_schedule: PublishSchedule,
    /// How many offsets just before `next_offset` have their changes in `encoder`.
    pub buffered_count: u64,
    /// The time of the last tick. `None` until a message has given the config.
    pub last_tick: Option<EntryTime>,
    /// A message may have arrived this long after the last tick. Its timeouts start at the end of that interval.
    pub tick_interval: Millis,
    /// By source topic and partition, the position of the last event that was applied.
    pub last_positions: BTreeMap<String, BTreeMap<i32, SourcePosition>>,
}

/// The output of one message.
#[derive(Default)]
pub(crate) struct PartitionOutput {
    pub action: PublishAction,
    /// The changes of this message and of the `buffered_count` before it. Empty with [`PublishAction::Buffer`].
    pub changes: Vec<ChangeBatch>,
    pub buffered_count: u64,
    /// Events that the correlator merged. They must be sent to the partitions of their ids.
    pub correlated: CorrelatedBatches<String>,
    /// `None` unless the message was a retraction.
    pub retraction_results: Option<RetractionResults>,
}

impl PartitionState {
    /// Creates the state before offset 0.
    pub(crate) fn new() -> Self {
        let clock = StepFilteredClock::new(0, 0);
        let time = EntryTime { wall_time: 0, uptime: 0, watermark: MIN_TIMESTAMP }.to_time_context(&clock);
        Self {
            join: JoinState::new(ModelSpecs::Named(BTreeMap::new()), time),
            encoder: ChangeEncoder::default(),
            idempotency_keys: IdempotencyKeyStore::default(),
            clock,
            next_offset: 0,
            publish_schedule: PublishSchedule::default(),
            buffered_count: 0,
            last_tick: None,
            tick_interval: 0,
            last_positions: BTreeMap::new(),
        }
    }

    /// The wall time of the last tick; [`MIN_TIMESTAMP`] before the first.
    pub(crate) fn get_last_tick_time(&self) -> Millis {
        self.last_tick.map_or(MIN_TIMESTAMP, |time| time.wall_time)
    }

    /// Applies the partition's next message. The caller advances [`Self::next_offset`].
    pub(crate) fn apply_message(&mut self, message: PartitionMessage) -> PartitionOutput {
        let action = self.publish_schedule.record_message(&message);
        let mut output = PartitionOutput { action, ..PartitionOutput::default() };
        let mut models_with_cases = None;
        match (message, self.last_tick) {
            (PartitionMessage::Configure { entry_time, models }, None) => {
                self.clock = StepFilteredClock::new(entry_time.wall_time, entry_time.uptime);
                self.set_time(entry_time);
                self.configure(models);
            }
            // Retention has deleted the config that the message was decoded with.
            (_, None) => {}
            (PartitionMessage::Configure { entry_time, models }, Some(last_tick)) => {
                // An earlier uptime is from a former leader, and equal settings are a periodic repeat.
                if entry_time.uptime >= last_tick.uptime && self.join.operator.settings != models {
                    output.changes = self.encoder.take_batches();
                    self.configure(models);
                }
            }
            (PartitionMessage::Tick { entry_time, watermark_holds, tick_interval }, Some(last_tick)) => {
                if entry_time.uptime > last_tick.uptime {
                    self.tick_interval = tick_interval;
                    output.correlated = self.advance_time(entry_time, watermark_holds);
                }
                if entry_time.uptime / REPORT_INTERVAL > last_tick.uptime / REPORT_INTERVAL {
                    models_with_cases = self.list_models_with_cases();
                }
            }
            (PartitionMessage::Events { mut batch, origin }, _) => {
                let event_count = batch.events.len();
                let mut new_indexes = Vec::from_iter(0..batch.events.len());
                self.drop_redelivered(&mut new_indexes, origin);
                batch.retain_indexes(&new_indexes);
                if let Some(origin) = batch.origin.as_mut().filter(|_| batch.events.is_empty()) {
                    origin.delivery_id = None;
                }
                self.join.operator.max_arrival_delay = self.tick_interval;
                self.join.operator.process_batch(&batch, &mut self.encoder);
                self.spill_if_due(batch.events.len());
                output.retraction_results = batch.get_retraction().map(|retraction| {
                    let mut report = retraction.report.lock();
                    report.fill_repeated_events(event_count as u64);
                    (retraction.request_id, report.counts.clone())
                });
            }
            (PartitionMessage::Exchanges { source, mut batch, origin }, _) => {
                self.drop_redelivered(&mut batch.messages, origin);
                let JoinState { operator, correlator } = &mut self.join;
                let arrival_time = ArrivalTime {
                    wall: operator.time.now + self.tick_interval,
                    uptime: operator.time.uptime + self.tick_interval,
                };
                output.correlated = correlator.insert_batch(&source, batch, arrival_time, &operator.settings);
            }
            (PartitionMessage::Fingerprints(fingerprints), _) => self.join.operator.import_fingerprints(fingerprints),
            (PartitionMessage::Cases { cases, idempotency_key }, _) => {
                if self.insert_idempotency_key(idempotency_key) {
                    let case_count = cases.len();
                    self.join.operator.import_cases(cases, &mut self.encoder);
                    self.spill_if_due(case_count);
                }
            }
        }
        if action == PublishAction::Buffer {
            self.buffered_count += 1;
            return output;
        }
        output.buffered_count = std::mem::take(&mut self.buffered_count);
        output.changes.append(&mut self.encoder.take_batches());
        if models_with_cases.is_some() {
            output.changes.push(ChangeBatch { models_with_cases, ..ChangeBatch::default() });
        }
        if self.encoder.models.len() > self.join.operator.models.len() {
            self.encoder.models.retain(|name, _| self.join.operator.models.contains_key(name));
        }
        output
    }

    /// Discards the buffered changes, which another owner has published.
    pub(crate) fn discard_changes(&mut self) {
        self.buffered_count = 0;
        self.encoder.clear();
    }

    fn set_time(&mut self, time: EntryTime) {
        self.join.operator.set_time(time.advance_clock(&mut self.clock));
        self.idempotency_keys.expire_keys(time.uptime);
        self.last_tick = Some(time);
    }

    fn configure(&mut self, settings: ModelSpecs) {
        self.join.operator.configure(settings, &[], &mut self.encoder);
        self.encoder.configure(&self.join.operator.settings);
    }

    /// Returns the responses that have timed out.
    fn advance_time(
        &mut self,
        time: EntryTime,
        watermark_holds: BTreeMap<String, WatermarkHold>,
    ) -> CorrelatedBatches<String> {
        self.set_time(time);
        self.encoder.watermark_holds = watermark_holds;
        let JoinState { operator, correlator } = &mut self.join;
        operator.advance_time(&mut self.encoder);
        // A partition cannot see which models are still reported, so it only bounds its own memory.
        let has_free_slots = operator.models.len() <= MAX_MODELS;
        let settings = operator.settings.clone();
        operator.remove_empty_models(|name| has_free_slots && settings.get(name).is_some());
        operator.spill_if_over_budget(self.encoder.memory_size());
        correlator.expire_messages(&operator.time, &operator.settings)
    }

    /// `None` if the config lists the models, so that none can expire.
    fn list_models_with_cases(&self) -> Option<Vec<String>> {
        let operator = &self.join.operator;
        let names = operator.models.iter().filter(|(_, model)| model.has_cases()).map(|(name, _)| name.clone());
        matches!(operator.settings, ModelSpecs::Any(_)).then(|| names.collect())
    }

    fn spill_if_due(&mut self, event_count: usize) {
        if self.join.operator.is_spill_check_due(event_count) {
            self.join.operator.spill_if_over_budget(self.encoder.memory_size());
        }
    }

    /// Returns whether the key was new.
    fn insert_idempotency_key(&mut self, key: IdempotencyKey) -> bool {
        let is_new = self.idempotency_keys.get(&key.key_hash).is_none();
        self.idempotency_keys.insert(key);
        is_new
    }

    /// Removes the `items` that an earlier message has delivered already.
    fn drop_redelivered<T>(&mut self, items: &mut Vec<T>, origin: MessageOrigin) {
        match origin {
            MessageOrigin::Http(Some(key)) if !self.insert_idempotency_key(key) => items.clear(),
            MessageOrigin::Http(_) => {}
            MessageOrigin::Kafka { topic, positions } => {
                let last_positions = self.last_positions.entry(topic).or_default();
                let mut positions = positions.into_iter();
                items.retain(|_| {
                    // A format-1 message may have fewer positions than events.
                    let Some(position) = positions.next() else { return true };
                    let last_position =
                        last_positions.entry(position.partition).or_insert(SourcePosition { offset: -1, ..position });
                    let is_new = position > *last_position;
                    if is_new {
                        *last_position = position;
                    }
                    is_new
                });
            }
        }
    }

    /// An estimate, in bytes.
    pub(crate) fn memory_size(&self) -> usize {
        self.join.memory_size() + self.encoder.memory_size() + self.idempotency_keys.memory_size()
    }
}

impl AsMut<JoinOperator> for PartitionState {
    fn as_mut(&mut self) -> &mut JoinOperator {
        &mut self.join.operator
    }
}

/// Its log is the events topic, so only snapshots of it are stored.
impl StateMachine for PartitionState {
    type Entry = ();

    fn on_restore(&mut self) {
        self.join.operator.rebuild_indexes();
    }

    fn apply_entry(&mut self, (): &()) {}
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::simulation::inputs::{PAIR, START_TIME, create_configure, create_tick, route_request};

    fn create_configured_state() -> PartitionState {
        let mut state = PartitionState::new();
        state.apply_message(create_configure());
        state
    }

    #[test]
    fn messages_before_the_first_config_are_skipped() {
        let mut state = PartitionState::new();
        state.apply_message(create_tick(1000));
        assert!(state.apply_message(route_request(PAIR, None)).changes.is_empty());
        assert_eq!(state.get_last_tick_time(), MIN_TIMESTAMP);
    }

    #[test]
    fn a_tick_of_a_former_leader_is_ignored() {
        let mut state = create_configured_state();
        state.apply_message(create_tick(2000));
        state.apply_message(create_tick(1000));
        assert_eq!(state.get_last_tick_time(), START_TIME + 2000);
    }

    #[test]
    fn a_request_is_applied_once_for_each_key() {
        let mut state = create_configured_state();
        let keys = [Some("a"), Some("a"), Some("b"), None, None];
        let is_applied = keys.map(|key| {
            state.apply_message(create_tick(0));
            !state.apply_message(route_request(PAIR, key)).changes.is_empty()
        });
        assert_eq!(is_applied, [true, false, true, true, true]);
    }

    #[test]
    fn source_records_are_applied_once_for_each_log_epoch() {
        let mut state = create_configured_state();
        let mut deliver_offsets = |log_epoch, mut offsets: Vec<i64>| {
            let positions = offsets.iter().map(|&offset| SourcePosition { partition: 0, log_epoch, offset, index: 0 });
            let origin = MessageOrigin::Kafka { topic: "source".into(), positions: positions.collect() };
            state.drop_redelivered(&mut offsets, origin);
            offsets
        };
        assert_eq!(deliver_offsets(0, vec![0, 1]), [0, 1]);
        assert_eq!(deliver_offsets(0, vec![1, 2]), [2]);
        assert_eq!(deliver_offsets(1, vec![0]), [0]);
    }
}
