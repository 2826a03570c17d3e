//! A data directory: one snapshot, and the write-ahead log of the entries after it.
//!
//! A checkpoint first starts the log of the next generation, then writes that generation's snapshot, and then deletes the
//! earlier logs. Recovery replays every log from the snapshot's generation on.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::StoreError;
use super::frame::{FileHeader, HEADER_BYTES};
use super::paced_io::RetiredFile;
use super::snapshot::{Snapshot, SnapshotContent};
use super::wal::{RecoveryInfo, Wal};
use super::{StateMachine, frame, history_files, paced_io, snapshot, spill_files, wal};

const SNAPSHOT_FILE: &str = "snapshot";
const NEXT_SNAPSHOT_FILE: &str = "snapshot.next";
const WAL_FILE_PREFIX: &str = "journal-";
const LOCK_FILE: &str = "lock";

/// An exclusive lock on a data directory. It is released on drop.
pub struct LockedDirectory {
    path: PathBuf,
    lock_file: File,
}

impl Drop for LockedDirectory {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being started has a copy of the file.
        self.lock_file.unlock().ok();
    }
}

impl LockedDirectory {
    /// Creates `path` if necessary, and locks it. Fails at once if another process holds the lock.
    pub fn lock(path: &Path) -> Result<Self, StoreError> {
        let to_store_error = StoreError::map_io_error(path);
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(&to_store_error)?;
        let lock_file = frame::create_private_file(&path.join(LOCK_FILE)).map_err(&to_store_error)?;
        match lock_file.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(StoreError::InUse(path.to_owned())),
            Err(TryLockError::Error(error)) => return Err(to_store_error(error)),
            Ok(()) => {}
        }
        // A directory that has other files too, or that another user owns, keeps its mode. Our files are private anyway.
        let is_store_file = |name: &String| {
            [LOCK_FILE, SNAPSHOT_FILE, NEXT_SNAPSHOT_FILE].contains(&name.as_str())
                || parse_wal_generation(name).or(spill_files::parse_spill_file_id(name)).is_some()
                || history_files::parse_history_file_id(name).is_some()
        };
        if list_file_names(path).map_err(&to_store_error)?.iter().all(is_store_file) {
            fs::set_permissions(path, fs::Permissions::from_mode(0o700)).ok();
        }
        Ok(Self { path: path.to_owned(), lock_file })
    }

    /// The path of the directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }

    /// Creates the empty log of `generation`, durably. On an error, the partial file is removed.
    fn create_wal(&self, generation: u64) -> io::Result<Wal> {
        let path = build_wal_path(&self.path, generation);
        let result = Wal::create(&path, generation).and_then(|wal| self.sync().map(|()| wal));
        result.inspect_err(|_| paced_io::remove_file(&path))
    }

    /// Makes `state` the snapshot of `generation`, and deletes the earlier logs. Returns the snapshot's size in bytes.
    fn replace_snapshot(&self, generation: u64, state: &impl SnapshotContent) -> io::Result<u64> {
        let [path, next_path] = [SNAPSHOT_FILE, NEXT_SNAPSHOT_FILE].map(|name| self.path.join(name));
        let previous_snapshot = RetiredFile::open(&path);
        let write_and_rename = || {
            let snapshot_bytes = snapshot::write_snapshot(&next_path, generation, state)?;
            // The snapshot refers to spill and history files, whose names must be durable first.
            self.sync()?;
            fs::rename(&next_path, &path).map(|()| snapshot_bytes)
        };
        let snapshot_bytes = write_and_rename().inspect_err(|_| paced_io::remove_file(&next_path))?;
        // This sync is the commit point.
        self.sync()?;
        previous_snapshot.free_blocks();
        self.remove_wals(|other| other < generation);
        Ok(snapshot_bytes)
    }

    fn remove_wals(&self, is_obsolete: impl Fn(u64) -> bool) {
        for generation in list_file_sizes(&self.path, parse_wal_generation).into_keys() {
            if is_obsolete(generation) {
                paced_io::remove_file(&build_wal_path(&self.path, generation));
            }
        }
    }
}

/// Whether `directory` has a snapshot.
pub(crate) fn has_stored_state(directory: &Path) -> bool {
    directory.join(SNAPSHOT_FILE).exists()
}

fn list_file_names(directory: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

/// Returns the size in bytes of each file whose name `parse_id` accepts, by id. Files that cannot be listed are omitted.
pub(super) fn list_file_sizes(directory: &Path, parse_id: fn(&str) -> Option<u64>) -> BTreeMap<u64, u64> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((parse_id(entry.file_name().to_str()?)?, entry.metadata().ok()?.len()))).collect()
}

fn build_wal_path(directory: &Path, generation: u64) -> PathBuf {
    directory.join(format!("{WAL_FILE_PREFIX}{generation}"))
}

fn parse_wal_generation(file_name: &str) -> Option<u64> {
    file_name.strip_prefix(WAL_FILE_PREFIX)?.parse().ok()
}

/// The result of [`recover_state`].
pub struct RecoveredState<S> {
    /// The snapshot's state, with the log's entries applied.
    pub state: S,
    /// What was found at the end of the log.
    pub recovery_info: RecoveryInfo,
    snapshot_generation: u64,
    snapshot_bytes: u64,
    /// Of the last log that was replayed.
    wal_generation: u64,
    /// The total size of the replayed logs before that one.
    sealed_wal_bytes: u64,
}

/// Loads the snapshot and replays the log, without changing `directory`. `None` if it holds no state yet.
///
/// `prepare` is called with the snapshot's state before the log is replayed.
pub fn recover_state<S: StateMachine>(
    directory: &Path,
    prepare: impl FnOnce(&mut S) -> io::Result<()>,
) -> Result<Option<RecoveredState<S>>, StoreError> {
    let file_names = list_file_names(directory).map_err(StoreError::map_io_error(directory))?;
    let wal_generations: Vec<u64> = file_names.iter().filter_map(|name| parse_wal_generation(name)).collect();
    let has_entries = |&generation: &u64| {
        build_wal_path(directory, generation).metadata().is_ok_and(|file| file.len() > HEADER_BYTES)
    };
    let newest_used_generation = wal_generations.iter().copied().filter(has_entries).max();
    let snapshot_path = directory.join(SNAPSHOT_FILE);
    if !file_names.iter().any(|name| name == SNAPSHOT_FILE) {
        // An empty log of generation 1 is left by a first start that was interrupted.
        let had_snapshot = newest_used_generation.is_some() || wal_generations.iter().any(|&generation| generation > 1);
        return if had_snapshot {
            Err(StoreError::corrupt_file(&snapshot_path, "the file is missing"))
        } else {
            Ok(None)
        };
    }
    let Snapshot { mut state, generation, file_bytes } = snapshot::read_snapshot::<S>(&snapshot_path)?;
    if newest_used_generation > Some(generation) && !wal_generations.contains(&generation) {
        let reason = format!("it is older than the journal beside it, and {WAL_FILE_PREFIX}{generation} is missing");
        return Err(StoreError::corrupt_file(&snapshot_path, reason));
    }
    state.on_restore();
    prepare(&mut state).map_err(|error| StoreError::corrupt_file(directory, error))?;

    // A log whose creation was interrupted has no entry and no valid header.
    let has_header = |&generation: &u64| {
        let path = build_wal_path(directory, generation);
        File::open(&path).is_ok_and(|mut file| FileHeader::read(&mut file, &path).is_ok())
    };
    let last_generation = wal_generations.iter().copied().filter(has_header).max().max(newest_used_generation);
    let mut wal_generation = generation;
    let mut sealed_wal_bytes = 0;
    let mut recovery_info = loop {
        let wal_path = build_wal_path(directory, wal_generation);
        let recovery_info = wal::replay_wal(&wal_path, wal_generation, |entry| state.apply_entry(&entry))?;
        // After a gap, later entries would move the Kafka offsets past the records that were lost.
        if Some(wal_generation) >= last_generation || recovery_info.missing_bytes > 0 {
            break recovery_info;
        }
        wal_generation += 1;
        sealed_wal_bytes += recovery_info.valid_bytes;
    };
    let later_sizes = list_file_sizes(directory, parse_wal_generation).split_off(&(wal_generation + 1));
    recovery_info.missing_bytes += later_sizes.values().map(|bytes| bytes.saturating_sub(HEADER_BYTES)).sum::<u64>();
    Ok(Some(RecoveredState {
        state,
        recovery_info,
        snapshot_generation: generation,
        snapshot_bytes: file_bytes,
        wal_generation,
        sealed_wal_bytes,
    }))
}

/// The permission to write the snapshot of one generation, in any thread. It keeps the directory locked.
pub(crate) struct PendingSnapshot {
    directory: Arc<LockedDirectory>,
    generation: u64,
}

impl PendingSnapshot {
    /// Writes `state`, which must be the state as of [`StateStore::begin_checkpoint`]. Returns the file's size in bytes.
    ///
    /// After an error or a crash, the previous snapshot and its logs still hold every entry.
    pub(crate) fn write(self, state: &impl SnapshotContent) -> io::Result<u64> {
        self.directory.replace_snapshot(self.generation, state)
    }
}

/// A data directory that is open for appends and checkpoints.
pub struct StateStore {
    directory: Arc<LockedDirectory>,
    /// The generation of `wal`.
    generation: u64,
    wal: Wal,
    /// The total size of the earlier logs that the snapshot does not cover.
    sealed_wal_bytes: u64,
    snapshot_bytes: u64,
}

impl StateStore {
    /// Recovers the state, or stores the result of `create_state` if `directory` has none.
    ///
    /// Truncates a torn tail, which the returned [`RecoveryInfo`] describes. `prepare` is as for [`recover_state`].
    pub fn open<S: StateMachine>(
        directory: LockedDirectory,
        create_state: impl FnOnce() -> S,
        prepare: impl FnOnce(&mut S) -> io::Result<()>,
    ) -> Result<(Self, S, RecoveryInfo), StoreError> {
        let path = directory.path.clone();
        let Some(recovered) = recover_state(&path, prepare)? else {
            let state = create_state();
            let store = Self::create(directory, &state).map_err(StoreError::map_io_error(&path))?;
            return Ok((store, state, RecoveryInfo::default()));
        };
        let store = Self::reopen(directory, &recovered).map_err(StoreError::map_io_error(&path))?;
        Ok((store, recovered.state, recovered.recovery_info))
    }

    fn create(directory: LockedDirectory, state: &impl SnapshotContent) -> io::Result<Self> {
        let wal = directory.create_wal(1)?;
        let snapshot_bytes = directory.replace_snapshot(1, state)?;
        Ok(Self { directory: Arc::new(directory), generation: 1, wal, sealed_wal_bytes: 0, snapshot_bytes })
    }

    fn reopen<S>(directory: LockedDirectory, recovered: &RecoveredState<S>) -> io::Result<Self> {
        let &RecoveredState { wal_generation: generation, sealed_wal_bytes, snapshot_bytes, .. } = recovered;
        // Reopening erases the evidence of a gap, so the logs after it are removed first.
        directory.remove_wals(|other| other > generation);
        // A killed process may not have synced the snapshot's rename.
        directory.sync()?;
        directory.remove_wals(|other| other < recovered.snapshot_generation);
        paced_io::remove_file(&directory.path.join(NEXT_SNAPSHOT_FILE));
        let wal = Wal::reopen(&build_wal_path(&directory.path, generation), generation, recovered.recovery_info)?;
        Ok(Self { directory: Arc::new(directory), generation, wal, sealed_wal_bytes, snapshot_bytes })
    }

    /// Appends `entry` to the log, and syncs it. On an error, the log is unchanged.
    pub fn append_entry(&mut self, entry: &impl serde::Serialize) -> io::Result<()> {
        self.wal.append_entry(entry)
    }

    /// Starts the log of a new generation, whose snapshot is the state after all entries so far.
    ///
    /// The previous [`PendingSnapshot`] must have been written or dropped.
    pub(crate) fn begin_checkpoint(&mut self) -> io::Result<PendingSnapshot> {
        self.wal.sync_header()?;
        let wal = self.directory.create_wal(self.generation + 1)?;
        self.sealed_wal_bytes += std::mem::replace(&mut self.wal, wal).length();
        self.generation += 1;
        Ok(PendingSnapshot { directory: self.directory.clone(), generation: self.generation })
    }

    /// Records that the last [`PendingSnapshot`] has been written, with a size of `snapshot_bytes`.
    pub(crate) fn finish_checkpoint(&mut self, snapshot_bytes: u64) {
        self.sealed_wal_bytes = 0;
        self.snapshot_bytes = snapshot_bytes;
    }

    /// Starts a new generation from `state`, which must be the current snapshot with all logged entries applied.
    pub fn write_checkpoint(&mut self, state: &impl serde::Serialize) -> io::Result<()> {
        let snapshot_bytes = self.begin_checkpoint()?.write(state)?;
        self.finish_checkpoint(snapshot_bytes);
        Ok(())
    }

    /// Closes the log, and keeps the lock. Panics while a snapshot is pending.
    pub fn into_directory(self) -> LockedDirectory {
        Arc::into_inner(self.directory).expect("no snapshot is pending")
    }

    /// The size of all logs since the snapshot, without preallocated space.
    pub fn wal_bytes(&self) -> u64 {
        self.sealed_wal_bytes + self.wal.length()
    }

    /// The size of the log that the last checkpoint started.
    pub(crate) fn get_active_wal_bytes(&self) -> u64 {
        self.wal.length()
    }

    /// The size of the current snapshot file.
    pub fn snapshot_bytes(&self) -> u64 {
        self.snapshot_bytes
    }
}

#[cfg(test)]
mod tests {
    use tempfile::{TempDir, tempdir};

    use super::*;
    use crate::storage::test_support::EntryList;

    fn open_store(directory: &TempDir) -> Result<(StateStore, Vec<u32>), StoreError> {
        let locked = LockedDirectory::lock(directory.path())?;
        let (store, state, _) = StateStore::open(locked, EntryList::default, |_| Ok(()))?;
        Ok((store, state.0))
    }

    fn list_sorted_file_names(directory: &TempDir) -> Vec<String> {
        let mut names = list_file_names(directory.path()).unwrap();
        names.sort();
        names
    }

    /// Stores entry 1 in the snapshot of generation 2, and entry 2 in its log.
    fn create_second_generation() -> TempDir {
        let directory = tempdir().unwrap();
        let (mut store, _) = open_store(&directory).unwrap();
        store.append_entry(&1).unwrap();
        store.write_checkpoint(&EntryList(vec![1])).unwrap();
        store.append_entry(&2).unwrap();
        directory
    }

    #[test]
    fn checkpoint_replaces_previous_generation() {
        let directory = create_second_generation();
        assert_eq!(list_sorted_file_names(&directory), ["journal-2", "lock", "snapshot"]);
        assert_eq!(open_store(&directory).unwrap().1, [1, 2]);
    }

    /// Adds entry 3 in the log of generation 3, and entry 4 in that of generation 4. Neither has a snapshot.
    fn create_unfinished_checkpoints() -> TempDir {
        let directory = create_second_generation();
        let (mut store, _) = open_store(&directory).unwrap();
        for entry in [3, 4] {
            drop(store.begin_checkpoint().unwrap());
            store.append_entry(&entry).unwrap();
        }
        directory
    }

    #[test]
    fn entries_that_are_appended_during_a_checkpoint_follow_its_snapshot() {
        let directory = create_second_generation();
        let (mut store, _) = open_store(&directory).unwrap();
        let pending_snapshot = store.begin_checkpoint().unwrap();
        store.append_entry(&3).unwrap();
        let old_wal = fs::read(build_wal_path(directory.path(), 2)).unwrap();
        pending_snapshot.write(&EntryList(vec![1, 2])).unwrap();
        store.append_entry(&4).unwrap();
        drop(store);
        assert_eq!(list_sorted_file_names(&directory), ["journal-3", "lock", "snapshot"]);
        // A kill just after the rename leaves the old log.
        fs::write(build_wal_path(directory.path(), 2), old_wal).unwrap();
        assert_eq!(open_store(&directory).unwrap().1, [1, 2, 3, 4]);
        assert_eq!(list_sorted_file_names(&directory), ["journal-3", "lock", "snapshot"]);
    }

    #[test]
    fn interrupted_checkpoints_keep_all_logs_until_one_succeeds() {
        let directory = create_unfinished_checkpoints();
        snapshot::write_snapshot(&directory.path().join(NEXT_SNAPSHOT_FILE), 4, &EntryList(vec![9])).unwrap();
        fs::write(build_wal_path(directory.path(), 5), [0; HEADER_BYTES as usize]).unwrap();
        let (mut store, entries) = open_store(&directory).unwrap();
        assert_eq!(entries, [1, 2, 3, 4]);
        assert_eq!(list_sorted_file_names(&directory), ["journal-2", "journal-3", "journal-4", "lock", "snapshot"]);
        assert_eq!(store.wal_bytes(), list_file_sizes(directory.path(), parse_wal_generation).values().sum::<u64>());
        store.write_checkpoint(&EntryList(entries)).unwrap();
        assert_eq!(list_sorted_file_names(&directory), ["journal-5", "lock", "snapshot"]);
        assert_eq!(store.wal_bytes(), HEADER_BYTES);
    }

    #[test]
    fn truncated_log_discards_later_logs_and_missing_log_is_refused() {
        let directory = create_unfinished_checkpoints();
        let wal_path = build_wal_path(directory.path(), 3);
        let wal_bytes = fs::read(&wal_path).unwrap();
        fs::remove_file(&wal_path).unwrap();
        let message = open_store(&directory).map(drop).unwrap_err().to_string();
        assert!(message.contains("journal-3 is damaged: the file is missing"), "{message}");

        fs::write(&wal_path, &wal_bytes[..HEADER_BYTES as usize]).unwrap();
        let recovered = recover_state::<EntryList>(directory.path(), |_| Ok(())).unwrap().unwrap();
        assert_eq!(recovered.recovery_info.missing_bytes, 2 * (wal_bytes.len() as u64 - HEADER_BYTES));
        open_store(&directory).unwrap().0.append_entry(&5).unwrap();
        assert_eq!(open_store(&directory).unwrap().1, [1, 2, 5]);
    }

    #[test]
    fn failed_checkpoint_keeps_current_generation() {
        let directory = create_second_generation();
        let (mut store, _) = open_store(&directory).unwrap();
        // A directory in place of the next log makes its creation fail.
        fs::create_dir(build_wal_path(directory.path(), 3)).unwrap();
        store.write_checkpoint(&EntryList(vec![1, 2])).unwrap_err();
        fs::remove_dir(build_wal_path(directory.path(), 3)).unwrap();
        assert_eq!(list_sorted_file_names(&directory), ["journal-2", "lock", "snapshot"]);
        store.append_entry(&3).unwrap();
        drop(store);
        assert_eq!(open_store(&directory).unwrap().1, [1, 2, 3]);
    }

    #[test]
    fn outdated_or_missing_snapshot_is_refused() {
        let directory = create_second_generation();
        let snapshot_path = directory.path().join(SNAPSHOT_FILE);
        let read_error_message = || open_store(&directory).map(drop).unwrap_err().to_string();
        snapshot::write_snapshot(&snapshot_path, 1, &EntryList::default()).unwrap();
        assert!(read_error_message().contains("it is older than the journal"));
        fs::remove_file(&snapshot_path).unwrap();
        assert!(read_error_message().contains("snapshot is damaged: the file is missing"));
    }

    #[test]
    fn lock_is_exclusive_until_dropped() {
        let directory = tempdir().unwrap();
        let lock = LockedDirectory::lock(directory.path()).unwrap();
        assert!(matches!(LockedDirectory::lock(directory.path()), Err(StoreError::InUse(_))));
        drop(lock);
        assert!(LockedDirectory::lock(directory.path()).is_ok());
    }
}
