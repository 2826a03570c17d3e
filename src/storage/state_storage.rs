//! All files of a state that has a join: its snapshot, its write-ahead log, its spill files and its history files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::data_directory::{LockedDirectory, PendingSnapshot, StateStore, recover_state};
use super::error::StoreError;
use super::format::v2::state::FrozenDaemonState;
use super::history_files::HistoryDirectory;
use super::spill_files::SpillDirectory;
use super::state::daemon::{DaemonState, JoinState};
use super::state::durable::DurableState;
use super::wal::RecoveryInfo;
use super::{StateMachine, paced_io};
use crate::engine::{Aggregator, JoinOperator};

/// A [`StateStore`], and the files that its snapshot refers to.
pub(crate) struct StateStorage {
    pub store: StateStore,
    pub history_directory: HistoryDirectory,
    spill_directory: Arc<SpillDirectory>,
}

/// A daemon's checkpoint whose log has been started. Any thread can write it while the state continues to change.
pub(crate) struct DaemonCheckpoint {
    pending_snapshot: PendingSnapshot,
    state: FrozenDaemonState,
    spill_directory: Arc<SpillDirectory>,
    obsolete_history_paths: Vec<PathBuf>,
}

impl DaemonCheckpoint {
    /// Writes the snapshot, and deletes the files that it replaces. Returns its size in bytes.
    pub(crate) fn write(self) -> io::Result<u64> {
        let snapshot_bytes = self.pending_snapshot.write(&self.state)?;
        self.spill_directory.remove_unreferenced_files(&self.state.operator.list_spill_files());
        self.obsolete_history_paths.iter().for_each(|path| paced_io::remove_file(path));
        Ok(snapshot_bytes)
    }
}

impl StateStorage {
    /// Recovers the state from `directory`, or calls `create_state` if it has none. The join spills above `memory_limit` bytes.
    pub(crate) fn open<S: StateMachine + AsMut<JoinOperator>>(
        directory: LockedDirectory,
        memory_limit: u64,
        create_state: impl FnOnce() -> S,
    ) -> Result<(Self, S, RecoveryInfo), StoreError> {
        let spill_directory = Arc::new(SpillDirectory::in_data_directory(directory.path()));
        let history_directory = HistoryDirectory::in_data_directory(directory.path());
        let enable_spilling = |mut state: S| {
            state.as_mut().enable_spilling(spill_directory.clone(), memory_limit as usize);
            state
        };
        let prepare = |state: &mut S| {
            let join = state.as_mut();
            join.attach_spill_files(&*spill_directory)?;
            join.enable_spilling(spill_directory.clone(), memory_limit as usize);
            // Later spill files are written again as the log is replayed.
            spill_directory.remove_unreferenced_files(&join.list_spill_files());
            if let Some((aggregator, join)) = state.get_operators() {
                history_directory.attach_files(aggregator);
                history_directory
                    .list_unreferenced_paths(aggregator)
                    .iter()
                    .for_each(|path| paced_io::remove_file(path));
                aggregator.start_histories(Some(join));
            }
            Ok(())
        };
        let (store, state, recovery_info) = StateStore::open(directory, || enable_spilling(create_state()), prepare)?;
        Ok((Self { store, history_directory, spill_directory }, state, recovery_info))
    }

    /// Writes a snapshot of `state`, whose join is `join`, and removes the spill files that it does not refer to.
    pub(crate) fn write_checkpoint(&mut self, state: &impl serde::Serialize, join: &JoinOperator) -> io::Result<()> {
        self.store.write_checkpoint(state)?;
        self.spill_directory.remove_unreferenced_files(&join.list_spill_files());
        Ok(())
    }

    /// Freezes `state` and `join`, to which all logged entries must have been applied, and starts a new log.
    pub(crate) fn begin_daemon_checkpoint(
        &mut self,
        state: &DurableState,
        join: &mut JoinState,
    ) -> io::Result<DaemonCheckpoint> {
        Ok(DaemonCheckpoint {
            state: FrozenDaemonState::new(state, join)?,
            pending_snapshot: self.store.begin_checkpoint()?,
            spill_directory: self.spill_directory.clone(),
            obsolete_history_paths: self.history_directory.list_unreferenced_paths(&state.aggregator),
        })
    }

    /// Whether a checkpoint would free more bytes of spill and history files than the current snapshot has.
    pub(crate) fn is_mostly_expired(&self, join: &JoinOperator, aggregator: &Aggregator) -> bool {
        let history_sizes = self.history_directory.list_unreferenced_files(aggregator);
        let file_sizes = self.spill_directory.list_unreferenced_files(&join.list_spill_files());
        file_sizes.values().chain(history_sizes.values()).sum::<u64>() > self.store.snapshot_bytes()
    }

    /// Returns the total size of the spill files on disk.
    pub(crate) fn sum_spill_file_bytes(&self) -> u64 {
        self.spill_directory.list_file_sizes().values().sum()
    }

    /// Returns the total size of the spill and history files on disk.
    pub(crate) fn sum_file_bytes(&self) -> u64 {
        self.sum_spill_file_bytes() + self.history_directory.list_file_sizes().values().sum::<u64>()
    }
}

/// Reads and verifies every file of a data directory, without changing it. `None` if it holds no state.
pub(crate) fn verify_data_directory(
    directory: &Path,
    memory_limit: u64,
) -> Result<Option<(Aggregator, RecoveryInfo)>, StoreError> {
    let prepare = |state: &mut DaemonState| {
        let join = state.as_mut();
        let spill_directory = SpillDirectory::in_data_directory(directory);
        join.list_spill_files().into_iter().try_for_each(|file_id| spill_directory.verify_file(file_id))?;
        join.enable_spilling(Arc::new(SpillDirectory::temporary()), memory_limit as usize);
        join.attach_spill_files(&spill_directory)?;
        let aggregator = &mut state.0.aggregator;
        HistoryDirectory::in_data_directory(directory).attach_files(aggregator);
        aggregator.start_histories(Some(&state.1.operator));
        aggregator.iter_history_blocks().try_for_each(|block| block.verify_pages())
    };
    let recovered = recover_state(directory, prepare)?;
    Ok(recovered.map(|recovered| (recovered.state.0.aggregator, recovered.recovery_info)))
}
