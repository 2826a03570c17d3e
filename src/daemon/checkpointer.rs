//! Starts each checkpoint when it is due, and records its result.

use std::io;

use tracing::warn;

use super::background_task::BackgroundTask;
use super::checkpoint_policy::{CheckpointPolicy, StorageSizes};
use super::memory_budget::MemoryUsage;
use super::shared::SharedState;
use crate::storage::state::daemon::JoinState;
use crate::storage::state_storage::StateStorage;
use crate::util::time::Millis;

/// A state near a smaller limit may still grow by this much during a snapshot.
const MIN_SNAPSHOT_MARGIN_BYTES: u64 = 16 << 20;

/// Writes one snapshot at a time.
pub(super) struct Checkpointer {
    /// With `false`, a snapshot is written before [`Self::start_checkpoint`] returns.
    pub is_concurrent: bool,
    policy: CheckpointPolicy,
    /// Returns the size of the snapshot, in bytes.
    task: BackgroundTask<io::Result<u64>>,
    /// The memory size of the state that the latest snapshot was taken of.
    state_bytes: u64,
}

impl Checkpointer {
    /// `state_bytes` is the memory size of the recovered state.
    pub(super) fn new(state_bytes: u64) -> Self {
        let policy = CheckpointPolicy::new(state_bytes);
        Self { is_concurrent: false, policy, task: BackgroundTask::default(), state_bytes }
    }

    /// Records the result of a snapshot that has ended. Returns whether another may start at `uptime`.
    ///
    /// A snapshot retains the memory that the state replaces meanwhile, which is about as much as the log grows. Once that
    /// exceeds the limit of `memory` by a quarter, this blocks until the snapshot ends.
    pub(super) fn poll_checkpoint(&mut self, storage: &mut StateStorage, memory: &MemoryUsage, uptime: Millis) -> bool {
        let max_bytes = memory.limit_bytes + (memory.limit_bytes / 4).max(MIN_SNAPSHOT_MARGIN_BYTES);
        let should_wait = self.state_bytes + storage.store.get_active_wal_bytes() > max_bytes;
        if let Some(result) = self.task.take_result(should_wait) {
            self.record_result(storage, result, uptime);
        }
        !self.task.is_pending() && !self.policy.is_backing_off(uptime)
    }

    /// See [`CheckpointPolicy::is_due`].
    pub(super) fn is_due(&self, storage: &StateStorage, state_bytes: u64, threshold_bytes: u64) -> bool {
        let StateStorage { store, .. } = storage;
        let sizes = StorageSizes { wal_bytes: store.wal_bytes(), snapshot_bytes: store.snapshot_bytes(), state_bytes };
        self.policy.is_due(sizes, threshold_bytes)
    }

    /// Starts a snapshot of `shared` and `join`, to which all logged entries must have been applied.
    pub(super) fn start_checkpoint(
        &mut self,
        storage: &mut StateStorage,
        shared: &SharedState,
        join: &mut JoinState,
        uptime: Millis,
    ) {
        shared.write_history_files(&mut storage.history_directory);
        let state = shared.read_state();
        self.state_bytes = (state.memory_size() + join.memory_size()) as u64;
        let checkpoint = storage.begin_daemon_checkpoint(&state, join);
        drop(state);
        let result = match checkpoint {
            Ok(checkpoint) if self.is_concurrent => self.task.start("snapshot", || checkpoint.write()).err().map(Err),
            Ok(checkpoint) => Some(checkpoint.write()),
            Err(error) => Some(Err(error)),
        };
        if let Some(result) = result {
            self.record_result(storage, result, uptime);
        }
    }

    fn record_result(&mut self, storage: &mut StateStorage, result: io::Result<u64>, uptime: Millis) {
        match result {
            Ok(snapshot_bytes) => {
                storage.store.finish_checkpoint(snapshot_bytes);
                self.policy.record_success(self.state_bytes);
            }
            Err(error) => {
                warn!("a snapshot could not be written, so the journal goes on growing: {error}");
                self.policy.record_failure(uptime);
            }
        }
    }
}
