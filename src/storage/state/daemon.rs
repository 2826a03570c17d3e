//! All that a single daemon stores, and how an entry of its write-ahead log changes it.

use super::durable::DurableState;
use super::wal_entry::{Command, EntryTime, WalEntry};
use crate::decode::MAX_REJECTION_SAMPLES;
use crate::engine::{Aggregator, JoinOperator, StreamingEngine, TimeContext};
use crate::source::correlation::results::CorrelationResults;
use crate::source::correlation::{CorrelatedBatches, Correlator};
use crate::source::rejection_sample::RejectionSample;
use crate::source::write_batch::SourceBatch;
use crate::storage::StateMachine;
use crate::types::model::ModelSpecs;

/// A single daemon's snapshot. A running daemon keeps the two parts apart, since only the first is shared with reports.
pub struct DaemonState(pub DurableState, pub JoinState);

/// The join and the request correlator. A single daemon has one, and so has each partition of a cluster.
pub struct JoinState {
    pub operator: JoinOperator,
    /// Messages are tagged with their source's name.
    pub correlator: Correlator<String>,
}

impl DaemonState {
    /// Creates an empty state at `time`, with a new random id key.
    pub fn new(settings: ModelSpecs, time: EntryTime) -> Self {
        let state = DurableState::new(settings.clone(), time);
        let join = JoinState::new(settings, state.aggregator.time);
        Self(state, join)
    }
}

impl AsMut<JoinOperator> for DaemonState {
    fn as_mut(&mut self) -> &mut JoinOperator {
        &mut self.1.operator
    }
}

impl StateMachine for DaemonState {
    type Entry = WalEntry;

    fn on_restore(&mut self) {
        self.1.operator.rebuild_indexes();
    }

    fn apply_entry(&mut self, entry: &WalEntry) {
        // The run that wrote the entry has logged its rejections.
        apply_entry(&mut self.0, &mut self.1, entry);
    }

    fn get_operators(&mut self) -> Option<(&mut Aggregator, &JoinOperator)> {
        Some((&mut self.0.aggregator, &self.1.operator))
    }
}

impl JoinState {
    /// Creates an empty join at `time`.
    pub fn new(settings: ModelSpecs, time: TimeContext) -> Self {
        Self { operator: JoinOperator::new(settings, time), correlator: Correlator::default() }
    }

    /// Whether a [`Command::Advance`] at `time` would change the join's output.
    pub fn has_due_work(&self, state: &DurableState, time: &TimeContext) -> bool {
        self.operator.has_due_cases(time, |name| state.aggregator.source_activity.compute_watermark_hold(name, time))
            || self.correlator.has_timed_out_response(time)
    }

    /// The approximate memory size, in bytes.
    pub fn memory_size(&self) -> usize {
        self.operator.memory_size() + self.correlator.memory_size()
    }
}

/// Applies `entry`, and returns samples of the rows that the correlator rejected in doing so.
pub(crate) fn apply_entry(state: &mut DurableState, join: &mut JoinState, entry: &WalEntry) -> Vec<RejectionSample> {
    let time = state.set_time(entry.time);
    join.operator.set_time(time);
    let mut update = StateUpdate { state, join, rejections: Vec::new() };
    update.apply_command(&entry.command, &time);
    update.rejections
}

/// The application of one entry.
struct StateUpdate<'a> {
    state: &'a mut DurableState,
    join: &'a mut JoinState,
    rejections: Vec<RejectionSample>,
}

impl StateUpdate<'_> {
    fn engine(&mut self) -> StreamingEngine<'_> {
        StreamingEngine { join: &mut self.join.operator, aggregator: &mut self.state.aggregator }
    }

    fn apply_command(&mut self, command: &Command, time: &TimeContext) {
        match command {
            Command::Ingest { batches, offsets, idempotency_keys } => {
                for batch in batches {
                    self.ingest_batch(batch, time);
                }
                for offset in offsets {
                    self.state.offsets.insert((offset.topic.clone(), offset.partition), offset.clone());
                }
                for &key in idempotency_keys {
                    self.state.idempotency_keys.insert(key);
                }
            }
            Command::Advance => {
                let timed_out = self.join.correlator.expire_messages(time, &self.join.operator.settings);
                self.ingest_correlated(timed_out);
                self.engine().advance_time();
                self.state.expire_sources();
            }
            Command::SetExpectedIntervals(intervals) => {
                self.state.aggregator.source_activity.set_expected_intervals(intervals.clone(), time.now)
            }
            Command::UpdateOutbox(update) => self.state.outbox.apply_update(update.clone()),
            Command::ResetBaseline(reset) => self.state.aggregator.reset_baseline(reset),
            Command::Configure { models, reset_models } => {
                self.engine().configure(models.clone(), reset_models);
                self.join.correlator.discard_models(reset_models);
                self.state.idempotency_keys.reset_models(reset_models, time.uptime);
            }
        }
    }

    fn ingest_batch(&mut self, batch: &SourceBatch, time: &TimeContext) {
        self.state.record_source_activity(&batch.source, batch.summarize_activity(), batch.received_at);
        self.engine().process_batch(&batch.batch);
        self.state.count_records(&batch.source, batch.accepted_count, &batch.rejected_counts);
        self.state.count_dropped(&batch.source, batch.dropped_count);
        self.state.update_position(&batch.source, batch.position_update.as_ref());
        if !batch.exchanges.is_empty() {
            let JoinState { operator, correlator } = &mut *self.join;
            let correlated =
                correlator.insert_batch(&batch.source, batch.exchanges.clone(), (*time).into(), &operator.settings);
            self.ingest_correlated(correlated);
        }
    }

    fn ingest_correlated(&mut self, correlated: CorrelatedBatches<String>) {
        let results = CorrelationResults::new(correlated);
        for batch in &results.batches {
            self.engine().process_batch(batch);
        }
        for (source, rejected) in &results.rejected {
            self.state.count_records(source, 0, rejected);
        }
        self.rejections.extend(results.rejection_samples);
        self.rejections.truncate(MAX_REJECTION_SAMPLES);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::config::Config;
    use crate::config::flags::ModelFlags;
    use crate::decode::DecodeContext;
    use crate::source::http::EventsRequest;
    use crate::source::write_batch::IdempotencyKey;
    use crate::storage::data_directory::{LockedDirectory, StateStore, recover_state};
    use crate::storage::format::v2::state::FrozenDaemonState;
    use crate::storage::test_support::CanonicalValue;
    use crate::util::clock::Clock;
    use crate::util::time::{MINUTE, Millis};

    const START_TIME: Millis = 1_767_225_600_000;

    fn create_entry_time(uptime: Millis) -> EntryTime {
        EntryTime { wall_time: START_TIME + uptime, uptime, watermark: START_TIME + uptime }
    }

    /// Creates random predictions and outcomes among few ids, so that they join, repeat and correct each other.
    fn create_ingest_command(rng: &mut fastrand::Rng, context: &Arc<DecodeContext>, time: EntryTime) -> Command {
        let mut body = String::new();
        for _ in 0..20 {
            let field = if rng.bool() { "prediction" } else { "outcome" };
            body += &format!("{{\"id\": \"{}\", \"{field}\": {}}}\n", rng.u32(..200), rng.u8(..2));
        }
        let now = Clock::new(move || (time.wall_time, time.uptime)).read_time();
        let (batch, _) = EventsRequest::from_json("http", body.into_bytes()).decode_body(context.clone(), now).unwrap();
        let key = IdempotencyKey { key_hash: [rng.u32(..); 3], body_checksum: rng.u32(..) };
        Command::Ingest { batches: batch.source_batches, offsets: Vec::new(), idempotency_keys: vec![key] }
    }

    #[test]
    fn replay_equals_live_state() {
        let config = Config::parse("", &ModelFlags::default()).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let create_state = || DaemonState::new(config.models.clone(), create_entry_time(0));
        let locked = LockedDirectory::lock(directory.path()).unwrap();
        let (mut store, mut live, _) = StateStore::open(locked, create_state, |_| Ok(())).unwrap();
        let context = Arc::new(DecodeContext::new(&config, live.0.id_key, []));
        let mut rng = fastrand::Rng::with_seed(1);
        let mut checkpoint = None;
        for step in 1..=24 {
            let time = create_entry_time(step * 7 * MINUTE);
            let command =
                if step % 3 == 0 { Command::Advance } else { create_ingest_command(&mut rng, &context, time) };
            let entry = WalEntry { time, command };
            store.append_entry(&entry).unwrap();
            live.apply_entry(&entry);
            if step == 12 {
                let frozen = FrozenDaemonState::new(&live.0, &mut live.1).unwrap();
                checkpoint = Some((store.begin_checkpoint().unwrap(), frozen));
            }
            if let Some((pending_snapshot, frozen)) = checkpoint.take_if(|_| step == 18) {
                pending_snapshot.write(&frozen).unwrap();
            }
            let replayed = recover_state::<DaemonState>(directory.path(), |_| Ok(())).unwrap().unwrap().state;
            assert_eq!(CanonicalValue::from_state(&replayed), CanonicalValue::from_state(&live), "after step {step}");
        }
        assert_eq!(live.0.sources["http"].accepted_count, 16 * 20);
    }
}
