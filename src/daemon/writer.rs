//! The only component that changes a single daemon's state. Each entry is synced to the write-ahead log before it is
//! applied or acknowledged. One entry is applied while the next is synced.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::Context;
use tracing::{error, info, warn};

use super::admission::{Admission, AdmissionControl};
use super::checkpointer::Checkpointer;
use super::commit_group::CommitGroup;
use super::ingest_loop::IngestBackend;
use super::join_maintainer::JoinMaintainer;
use super::memory_budget::MemoryUsage;
use super::shared::SharedState;
use super::status::WriterStatus;
use crate::config::Config;
use crate::source::write_batch::{IngestError, IngestRequest, WriteBatch};
use crate::storage::data_directory::LockedDirectory;
use crate::storage::spill_files::SpillDirectory;
use crate::storage::state::daemon::{DaemonState, JoinState, apply_entry};
use crate::storage::state::wal_entry::{Command, EntryTime, WalEntry};
use crate::storage::state_storage::StateStorage;
use crate::storage::wal::RecoveryInfo;
use crate::util::clock::Clock;
use crate::util::time::{MIN_TIMESTAMP, Millis, SECOND};

/// While no work is due, a [`Command::Advance`] is logged at this interval.
const HEARTBEAT_INTERVAL: Millis = 10 * SECOND;
/// Applying fewer events takes less time than starting a thread for the next sync.
const MIN_OVERLAP_EVENTS: usize = 1024;
/// A Kafka consumer that has its next batch ready submits it within this time after an answer.
const NEXT_BATCH_TIMEOUT: Duration = Duration::from_millis(1);

/// The [`IngestBackend`] of a single daemon. It owns the join and the data directory.
pub struct StateWriter {
    shared: Arc<SharedState>,
    join: JoinState,
    /// `None` if the state is not persisted.
    storage: Option<StateStorage>,
    /// The last entry of the log, if it has not been applied.
    unapplied_group: Option<CommitGroup>,
    checkpointer: Checkpointer,
    join_maintainer: JoinMaintainer,
    memory: MemoryUsage,
    status: WriterStatus,
    /// The size of the spill and history files at the last heartbeat.
    file_bytes: u64,
    /// Added to the clock's elapsed time, this gives the uptime over all runs.
    uptime_offset: Millis,
    /// `None` if Kafka is not configured.
    kafka_watermark: Option<Millis>,
    last_heartbeat_uptime: Millis,
}

impl StateWriter {
    /// Recovers the state from `directory`, and applies `config`. With `None`, the state is not persisted.
    ///
    /// The stored state of the models in `reset_models` is discarded.
    pub fn open(
        config: Config,
        directory: Option<LockedDirectory>,
        reset_models: &[String],
        clock: Arc<Clock>,
    ) -> anyhow::Result<Self> {
        let create_state = || {
            let time = EntryTime { wall_time: clock.read_time().wall_time, uptime: 0, watermark: MIN_TIMESTAMP };
            DaemonState::new(config.models.clone(), time)
        };
        let (storage, DaemonState(state, join), recovery) = match directory {
            Some(directory) => {
                let (storage, state, recovery) = StateStorage::open(directory, config.memory_limit, create_state)?;
                (Some(storage), state, recovery)
            }
            None => {
                let mut state = create_state();
                state.as_mut().enable_spilling(Arc::new(SpillDirectory::temporary()), config.memory_limit as usize);
                (None, state, RecoveryInfo::default())
            }
        };
        log_recovery(recovery);

        let stored_time = state.aggregator.time;
        let state_bytes = (state.memory_size() + join.memory_size()) as u64;
        let config = Arc::new(config);
        let mut writer = Self {
            uptime_offset: stored_time.uptime - clock.read_time().elapsed,
            shared: Arc::new(SharedState::new(state, config.clone(), clock)),
            join,
            storage,
            unapplied_group: None,
            checkpointer: Checkpointer::new(state_bytes),
            join_maintainer: JoinMaintainer::default(),
            memory: MemoryUsage::new(0, state_bytes),
            status: WriterStatus {
                wal_truncated_bytes: recovery.torn_bytes + recovery.missing_bytes,
                ..WriterStatus::default()
            },
            file_bytes: 0,
            kafka_watermark: config.kafka.as_ref().map(|_| stored_time.watermark),
            last_heartbeat_uptime: stored_time.uptime - HEARTBEAT_INTERVAL,
        };
        writer.apply_config(config, reset_models)?;
        writer.advance_time();
        Ok(writer)
    }

    fn read_entry_time(&self) -> EntryTime {
        let now = self.shared.clock.read_time();
        let watermark = self.kafka_watermark.unwrap_or(Millis::MAX).min(now.lower_bound());
        EntryTime { wall_time: now.wall_time, uptime: self.uptime_offset + now.elapsed, watermark }
    }

    /// Appends `entry` to the log and applies it. On an error the state is unchanged.
    fn commit_entry(&mut self, entry: &WalEntry) -> Result<(), IngestError> {
        self.apply_logged_group();
        self.append_entry(entry)?;
        apply_and_log_rejections(&self.shared, &mut self.join, entry);
        Ok(())
    }

    fn commit_command(&mut self, command: Command) -> Result<(), IngestError> {
        self.commit_entry(&WalEntry { time: self.read_entry_time(), command })
    }

    fn append_entry(&mut self, entry: &WalEntry) -> Result<(), IngestError> {
        let result = self.storage.as_mut().map_or(Ok(()), |storage| storage.store.append_entry(entry));
        self.record_append_result(result)
    }

    /// Logs only the first of consecutive failures, and the recovery from them.
    fn record_append_result(&mut self, result: io::Result<()>) -> Result<(), IngestError> {
        if let Err(error) = result {
            if self.status.wal_error.replace(error.to_string()).is_none() {
                error!("the journal cannot be written, so POSTs get 503 and Kafka pauses until it can: {error}");
            }
            self.publish_status();
            return Err(IngestError::Storage(error.to_string()));
        }
        if self.status.wal_error.take().is_some() {
            info!("the journal can be written again");
            self.publish_status();
        }
        Ok(())
    }

    fn apply_config(&mut self, config: Arc<Config>, reset_models: &[String]) -> anyhow::Result<()> {
        self.apply_logged_group();
        let expected_intervals = config.collect_expected_intervals();
        let state = self.shared.read_state();
        let aggregator = &state.aggregator;
        aggregator.check_settings(&config.models, reset_models)?;
        let is_stored = |name: &str| aggregator.list_model_names().any(|stored| stored == name);
        if let Some(unknown) = reset_models.iter().find(|name| !is_stored(name)) {
            warn!("--reset-model: nothing is stored for a model named {unknown:?}");
        }
        let have_intervals_changed = aggregator.source_activity.expected_intervals != expected_intervals;
        let have_models_changed = aggregator.settings != config.models || !reset_models.is_empty();
        let change_descriptions = aggregator.describe_settings_change(&config.models);
        drop(state);

        if have_intervals_changed {
            let command = Command::SetExpectedIntervals(expected_intervals);
            self.commit_command(command).context("the new config cannot be stored")?;
        }
        // Nothing may fail after this commit, or the old decode context would feed the new models.
        if have_models_changed {
            let command = Command::Configure { models: config.models.clone(), reset_models: reset_models.to_vec() };
            self.commit_command(command).context("the new config cannot be stored")?;
            for description in change_descriptions {
                info!("{description}");
            }
        }
        self.kafka_watermark = config.kafka.as_ref().map(|_| self.kafka_watermark.unwrap_or(MIN_TIMESTAMP));
        self.join.operator.set_memory_limit(config.memory_limit as usize);
        self.memory = MemoryUsage::new(config.memory_limit, self.compute_state_bytes());
        self.shared.set_config(config);
        Ok(())
    }

    /// Answers the requests that are refused, and returns the others. Duplicates are returned with an empty batch.
    fn admit_requests(&self, requests: Vec<IngestRequest>) -> Vec<IngestRequest> {
        let spill_error = self.join.operator.spill_error.as_deref();
        let unapplied_keys = self.unapplied_group.as_ref().map_or_default(CommitGroup::get_idempotency_keys);
        let mut control = AdmissionControl::new(&self.shared, &self.memory, spill_error, unapplied_keys);
        let mut admitted = Vec::with_capacity(requests.len());
        for mut request in requests {
            match control.admit_batch(&mut request.batch) {
                Ok(Admission::New) => {}
                Ok(Admission::Duplicate) => request.batch = WriteBatch::new(request.batch.decode_context.clone()),
                Err(error) => {
                    request.result_sender.send((Err(error), request.batch)).ok();
                    continue;
                }
            }
            admitted.push(request);
        }
        admitted
    }

    /// Appends the entry of `group` to the log, and applies the previous group meanwhile.
    fn append_group(&mut self, group: &CommitGroup) -> Result<(), IngestError> {
        if let Some(StateStorage { store, .. }) = &mut self.storage
            && let Some(previous) = self.unapplied_group.take_if(|previous| previous.event_count >= MIN_OVERLAP_EVENTS)
        {
            let event_count = previous.event_count;
            let result = thread::scope(|scope| {
                let append = thread::Builder::new().spawn_scoped(scope, || store.append_entry(&group.entry));
                apply_group(&self.shared, &mut self.join, previous);
                append?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            self.record_applied_events(event_count);
            return self.record_append_result(result);
        }
        self.apply_logged_group();
        self.append_entry(&group.entry)
    }

    fn apply_logged_group(&mut self) {
        if let Some(group) = self.unapplied_group.take() {
            let event_count = group.event_count;
            apply_group(&self.shared, &mut self.join, group);
            self.record_applied_events(event_count);
        }
    }

    fn record_applied_events(&mut self, event_count: usize) {
        let has_job_ended = self.join_maintainer.poll_jobs(&mut self.join.operator, false);
        if self.memory.record_events(event_count) || has_job_ended {
            self.measure_memory();
        }
    }

    fn compute_state_bytes(&self) -> u64 {
        (self.shared.read_state().memory_size() + self.join.memory_size()) as u64
    }

    /// Measures the state, and logs an error when it has just reached the limit.
    ///
    /// At the limit it waits for the spills that are due, so only a state that cannot spill is refused predictions.
    fn measure_memory(&mut self) {
        let was_accepting = self.memory.accepts_predictions();
        self.memory = MemoryUsage::new(self.memory.limit_bytes, self.compute_state_bytes());
        if !self.memory.accepts_predictions() && self.join.operator.deferred_maintenance.is_some() {
            self.join.operator.spill_if_over_budget(self.shared.read_state().aggregator.memory_size());
            self.join_maintainer.wait_until_idle(&mut self.join.operator);
            self.memory = MemoryUsage::new(self.memory.limit_bytes, self.compute_state_bytes());
        }
        self.publish_status();
        if !was_accepting || self.memory.accepts_predictions() {
            return;
        }
        match &self.join.operator.spill_error {
            Some(error) => error!(
                "cases cannot be spilled to disk ({error}), so new predictions get 503 and Kafka pauses; \
                 free space on the disk of `data_dir`"
            ),
            None => error!(
                "the state that cannot be spilled to disk has reached `memory_limit`, so new predictions get 503 and \
                 Kafka pauses; raise it and send SIGHUP"
            ),
        }
    }

    /// On a heartbeat, obsolete spill and history files also trigger a checkpoint. That check lists the data directory.
    fn checkpoint_if_due(&mut self, uptime: Millis, is_heartbeat: bool) {
        let Some(storage) = &mut self.storage else { return };
        if is_heartbeat {
            self.shared.write_history_files(&mut storage.history_directory);
        }
        if !self.checkpointer.poll_checkpoint(storage, &self.memory, uptime) {
            return;
        }
        let threshold_bytes = self.shared.config().checkpoint_threshold_bytes;
        let is_due = self.checkpointer.is_due(storage, self.memory.measured_bytes, threshold_bytes)
            || (is_heartbeat && storage.is_mostly_expired(&self.join.operator, &self.shared.read_state().aggregator));
        if !is_due {
            return;
        }
        self.apply_logged_group();
        self.measure_memory();
        if let Some(storage) = &mut self.storage {
            self.checkpointer.start_checkpoint(storage, &self.shared, &mut self.join, uptime);
        }
    }

    /// Publishes `self.status`, with the current spill figures.
    fn publish_status(&mut self) {
        self.status.spilled_case_count = self.join.operator.count_spilled_cases() as u64;
        self.status.spill_error.clone_from(&self.join.operator.spill_error);
        self.shared.statuses.writer.publish(Some(self.status.clone()));
    }
}

fn apply_and_log_rejections(shared: &SharedState, join: &mut JoinState, entry: &WalEntry) {
    let rejections = apply_entry(&mut shared.write_state(), join, entry);
    shared.log_rejections(rejections, entry.time.wall_time, entry.time.uptime);
}

/// Applies `group`, which is in the log, and answers its remaining requests.
fn apply_group(shared: &SharedState, join: &mut JoinState, group: CommitGroup) {
    apply_and_log_rejections(shared, join, &group.entry);
    group.answer_requests(&Ok(()));
}

fn log_recovery(RecoveryInfo { torn_bytes, missing_bytes, .. }: RecoveryInfo) {
    if torn_bytes > 0 {
        warn!("cut a torn tail of {torn_bytes} bytes off the journal; it was never acknowledged");
    }
    if missing_bytes > 0 {
        error!(
            "the journal was truncated: a torn tail is cut off, and {missing_bytes} bytes that had been acknowledged \
             are lost"
        );
    }
}

impl IngestBackend for StateWriter {
    fn shared(&self) -> &Arc<SharedState> {
        &self.shared
    }

    fn enable_background_work(&mut self) {
        self.join.operator.defer_maintenance();
        self.checkpointer.is_concurrent = true;
    }

    fn ingest_requests(&mut self, requests: Vec<IngestRequest>) {
        self.submit_requests(requests);
        self.complete_requests();
    }

    /// Logs the admitted requests with one sync. They are applied during the next call.
    fn submit_requests(&mut self, requests: Vec<IngestRequest>) -> Option<Duration> {
        let time = self.read_entry_time();
        let mut group = CommitGroup::new(self.admit_requests(requests), time);
        let unapplied_time = self.unapplied_group.as_ref().map(|previous| previous.entry.time.wall_time);
        if time.wall_time < unapplied_time.unwrap_or_else(|| self.shared.read_state().aggregator.time.now) {
            // The clock has stepped back, and the windows must move back before they can count these events.
            self.commit_entry(&WalEntry { time, command: Command::Advance }).ok();
        }
        if group.is_empty() {
            // A duplicate must not be answered before its original is applied.
            self.apply_logged_group();
        } else if let Err(error) = self.append_group(&group) {
            group.answer_requests(&Err(error));
            return None;
        }
        self.kafka_watermark = group.confirm_durable(&self.shared).or(self.kafka_watermark);
        if group.is_empty() {
            group.answer_requests(&Ok(()));
            return None;
        }
        let expects_batch = group.has_answered_request() && group.event_count >= MIN_OVERLAP_EVENTS;
        self.unapplied_group = Some(group);
        self.checkpoint_if_due(time.uptime, false);
        self.unapplied_group.as_ref().map(|_| if expects_batch { NEXT_BATCH_TIMEOUT } else { Duration::ZERO })
    }

    fn complete_requests(&mut self) {
        self.apply_logged_group();
    }

    fn advance_time(&mut self) {
        self.apply_logged_group();
        let time = self.read_entry_time();
        let has_due_work = {
            let state = self.shared.read_state();
            self.join.has_due_work(&state, &time.to_time_context(&state.clock))
        };
        let is_heartbeat = time.uptime - self.last_heartbeat_uptime >= HEARTBEAT_INTERVAL;
        // While appends fail, every tick retries one, so that recovery is detected without a request.
        let needs_entry = has_due_work || is_heartbeat || self.status.wal_error.is_some();
        if needs_entry && self.commit_entry(&WalEntry { time, command: Command::Advance }).is_ok() {
            if is_heartbeat {
                self.last_heartbeat_uptime = time.uptime;
                self.file_bytes = self.storage.as_ref().map_or(0, StateStorage::sum_file_bytes);
            }
            if is_heartbeat || !self.memory.accepts_predictions() {
                self.measure_memory();
            }
            self.checkpoint_if_due(time.uptime, is_heartbeat);
        } else if let Some(storage) = &mut self.storage {
            self.checkpointer.poll_checkpoint(storage, &self.memory, time.uptime);
        }
        self.record_applied_events(0);
        self.join.operator.apply_patches();
        self.shared.synchronize_model_slots();

        self.status.watermark = (time.watermark > MIN_TIMESTAMP).then_some(time.watermark);
        self.status.state_bytes = self.memory.measured_bytes;
        self.status.memory_limit_bytes = self.memory.limit_bytes;
        if let Some(StateStorage { store, .. }) = &self.storage {
            self.status.disk_bytes = store.wal_bytes() + store.snapshot_bytes() + self.file_bytes;
        }
        self.publish_status();
    }

    fn reload_config(&mut self, config: Arc<Config>) -> anyhow::Result<()> {
        self.apply_config(config, &[])
    }

    fn submit_command(&mut self, command: Command) -> Result<(), IngestError> {
        self.commit_command(command)
    }
}
