//! The files of the cases that the join spills to disk. Each is an SQLite database that is written once.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};

use super::paced_io::{self, WritePacer};
use crate::engine::{PageWriter, SpillFile, SpillStore};

const SPILL_FILE_PREFIX: &str = "ids-";
/// No snapshot refers to an incomplete file, so SQLite needs no rollback journal.
const WRITE_SETUP_SQL: &str = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN; CREATE TABLE pages (number INTEGER PRIMARY KEY, checksum INTEGER, bytes BLOB)";
/// 256 KiB hold the upper pages of a file's B-tree. The operating system caches the rest.
const READ_SETUP_SQL: &str = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -256; SELECT 1 FROM pages LIMIT 0";

/// The [`SpillStore`] of the spill files in one directory.
pub(crate) struct SpillDirectory {
    directory: PathBuf,
    /// Its files are deleted as soon as they are open, so nothing is left however the process ends.
    is_temporary: bool,
    next_file_id: AtomicU64,
    open_files: Mutex<BTreeMap<u64, Weak<SqliteSpillFile>>>,
    /// The files that are being written.
    incomplete_ids: Mutex<BTreeSet<u64>>,
}

struct SqliteSpillFile {
    id: u64,
    path: PathBuf,
    database: Mutex<Connection>,
}

/// Returns the id in `file_name`, or `None` if it is not the name of a spill file.
pub(crate) fn parse_spill_file_id(file_name: &str) -> Option<u64> {
    file_name.strip_prefix(SPILL_FILE_PREFIX)?.parse().ok()
}

impl SpillDirectory {
    /// Creates a store whose files are synced and kept in `directory`.
    pub(crate) fn in_data_directory(directory: &Path) -> Self {
        // Every spill file stays open.
        rlimit::increase_nofile_limit(1 << 20).ok();
        Self {
            directory: directory.to_owned(),
            is_temporary: false,
            // Ids start at a random value, so that a backup never has two different files under one name.
            next_file_id: AtomicU64::new(fastrand::u64(..u64::MAX / 2)),
            open_files: Mutex::default(),
            incomplete_ids: Mutex::default(),
        }
    }

    /// Creates a store whose files are unlinked files in the system's temporary directory.
    pub(crate) fn temporary() -> Self {
        Self { is_temporary: true, ..Self::in_data_directory(&std::env::temp_dir()) }
    }

    fn build_file_path(&self, file_id: u64) -> PathBuf {
        self.directory.join(format!("{SPILL_FILE_PREFIX}{file_id}"))
    }

    /// Returns the size in bytes of each spill file, by id. Files that cannot be listed are omitted.
    pub(crate) fn list_file_sizes(&self) -> BTreeMap<u64, u64> {
        super::data_directory::list_file_sizes(&self.directory, parse_spill_file_id)
    }

    /// Reads every page of the file `file_id`, and verifies its checksum.
    pub(crate) fn verify_file(&self, file_id: u64) -> io::Result<()> {
        let path = self.build_file_path(file_id);
        let read_all = || {
            let database = open_database(file_id, &path)?.database;
            let database = database.lock();
            let mut select = database.prepare("SELECT checksum, bytes FROM pages")?;
            select.query_map([], |row| row.try_into())?.try_for_each(|page| verify_page_checksum(page).map(drop))
        };
        read_all().map_err(|error| add_path_context(&path, error))
    }

    /// Returns the sizes of the files that are not in `referenced_ids`, open or being written, by id.
    pub(crate) fn list_unreferenced_files(&self, referenced_ids: &BTreeSet<u64>) -> BTreeMap<u64, u64> {
        let mut file_sizes = self.list_file_sizes();
        // A file is opened before it leaves `incomplete_ids`, so this order of the tests misses none.
        file_sizes.retain(|file_id, _| {
            !referenced_ids.contains(file_id)
                && !self.incomplete_ids.lock().contains(file_id)
                && self.open_files.lock().get(file_id).is_none_or(|file| file.strong_count() == 0)
        });
        file_sizes
    }

    /// Deletes the unreferenced files. `referenced_ids` must include all that the stored snapshot refers to.
    pub(crate) fn remove_unreferenced_files(&self, referenced_ids: &BTreeSet<u64>) {
        for file_id in self.list_unreferenced_files(referenced_ids).into_keys() {
            paced_io::remove_file(&self.build_file_path(file_id));
        }
    }

    fn create_file(
        &self,
        file_id: u64,
        write_pages: &mut dyn FnMut(&mut PageWriter) -> io::Result<()>,
    ) -> io::Result<Arc<dyn SpillFile>> {
        let path = self.build_file_path(file_id);
        // The file is created here and not by SQLite, so that it has mode 0600.
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)
            .map_err(|error| add_path_context(&path, error))?;
        let durable_file = (!self.is_temporary).then_some(&file);
        let spill_file = write_database(&path, durable_file, write_pages)
            .map_err(|error| add_path_context(&path, error))
            .and_then(|()| durable_file.map_or(Ok(()), File::sync_all))
            .and_then(|()| self.open_file(file_id));
        if spill_file.is_err() || self.is_temporary {
            fs::remove_file(&path).ok();
        }
        spill_file
    }
}

fn add_path_context(path: &Path, error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{}: {error}", path.display()))
}

fn verify_page_checksum(stored: rusqlite::Result<(u32, Vec<u8>)>) -> anyhow::Result<Vec<u8>> {
    let (checksum, bytes) = stored?;
    anyhow::ensure!(crc32fast::hash(&bytes) == checksum, "a checksum does not match");
    Ok(bytes)
}

/// `durable_file` is the open file of `path`, which is synced as it grows; `None` for a temporary file.
fn write_database(
    path: &Path,
    durable_file: Option<&File>,
    write_pages: &mut dyn FnMut(&mut PageWriter) -> io::Result<()>,
) -> anyhow::Result<()> {
    let database =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    database.execute_batch(WRITE_SETUP_SQL)?;
    let mut insert = database.prepare("INSERT INTO pages VALUES (?, ?, ?)")?;
    let mut page_count = 0;
    let mut pacer = WritePacer::default();
    write_pages(&mut |page| {
        let page_number = page_count;
        insert.execute((page_number, crc32fast::hash(page), page)).map_err(io::Error::other)?;
        durable_file.map_or(Ok(()), |file| pacer.record_write(file, page.len()))?;
        page_count += 1;
        Ok(page_number)
    })?;
    Ok(database.execute_batch("COMMIT")?)
}

fn open_database(file_id: u64, path: &Path) -> rusqlite::Result<SqliteSpillFile> {
    let database =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    database.execute_batch(READ_SETUP_SQL)?;
    Ok(SqliteSpillFile { id: file_id, path: path.to_owned(), database: Mutex::new(database) })
}

impl SpillStore for SpillDirectory {
    fn write_file(
        &self,
        write_pages: &mut dyn FnMut(&mut PageWriter) -> io::Result<()>,
    ) -> io::Result<Arc<dyn SpillFile>> {
        let file_id = self.next_file_id.fetch_add(1, Ordering::Relaxed);
        self.incomplete_ids.lock().insert(file_id);
        let spill_file = self.create_file(file_id, write_pages);
        self.incomplete_ids.lock().remove(&file_id);
        spill_file
    }

    fn open_file(&self, file_id: u64) -> io::Result<Arc<dyn SpillFile>> {
        let mut open_files = self.open_files.lock();
        let path = self.build_file_path(file_id);
        if let Some(file) = open_files.get(&file_id).and_then(Weak::upgrade) {
            return Ok(file);
        }
        let file = Arc::new(open_database(file_id, &path).map_err(|error| add_path_context(&path, error))?);
        open_files.retain(|_, file| file.strong_count() > 0);
        open_files.insert(file_id, Arc::downgrade(&file));
        Ok(file)
    }
}

impl SpillFile for SqliteSpillFile {
    fn id(&self) -> u64 {
        self.id
    }

    fn read_page(&self, page: u32) -> Vec<u8> {
        let database = self.database.lock();
        let select = database.prepare_cached("SELECT checksum, bytes FROM pages WHERE number = ?");
        let stored = select.and_then(|mut select| select.query_one([page], |row| <(u32, Vec<u8>)>::try_from(row)));
        verify_page_checksum(stored).unwrap_or_else(|cause| {
            panic!(
                "{} cannot be read ({cause}); restore the data directory from a backup or, in a cluster, empty it",
                self.path.display()
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_is_removed_only_when_it_is_complete_closed_and_unreferenced() {
        let directory = tempfile::tempdir().unwrap();
        let store = SpillDirectory::in_data_directory(directory.path());
        let count_remaining_files = |referenced_ids: &[u64]| {
            store.remove_unreferenced_files(&referenced_ids.iter().copied().collect());
            store.list_file_sizes().len()
        };
        let file = store.write_file(&mut |write_page| {
            assert_eq!(count_remaining_files(&[]), 1);
            write_page(b"page").map(drop)
        });
        assert_eq!(count_remaining_files(&[]), 1);
        let file_id = file.unwrap().id();
        assert_eq!([count_remaining_files(&[file_id]), count_remaining_files(&[])], [1, 0]);
    }
}
