//! Follows a `path`: stores each new or changed file once it is no longer written.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use siphasher::sip::SipHasher13;

use super::content::ContentDecoder;
use super::error::PullError;
use super::listing::{ListedFile, list_files};
use super::position::{FileProgress, FileVersion, PositionChange, PullPosition};
use super::run::PullRun;
use super::write_detection::{has_unterminated_line, is_open_for_writing};
use crate::source::file::inputs::InputFile;
use crate::source::write_batch::WriteBatch;

/// A file whose last line is unterminated must be unchanged for this multiple of `min_age`.
const UNTERMINATED_AGE_FACTOR: u32 = 10;

/// The state of a `path` source between its runs.
#[derive(Default)]
pub(super) struct DirectoryFollower {
    /// By name, the unread version of each file and when it was first seen. File times may come from another clock.
    first_seen: HashMap<String, (FileVersion, Instant)>,
    /// By inode, the last known progress of each unread file. The position loses that of a renamed file once a new file
    /// is stored under its former name.
    unread_progress: HashMap<u64, FileProgress>,
    /// The number of files that the last run left for later.
    pub pending_file_count: usize,
    /// When the first of those may be read. `None` if all of them wait for a writer to close them.
    pub next_ready_time: Option<Instant>,
}

/// What a run did with a new or changed file.
enum FileResult {
    Stored,
    /// It may still be written. It is ready at this time if it does not change; `None` if that time is unknown.
    Pending(Option<Instant>),
}

impl DirectoryFollower {
    /// Stores the files under `root` that `position` lacks, and that have been unchanged for `min_age`.
    ///
    /// A file that cannot be read fails the run, after all others were stored.
    pub(super) fn read_files(
        &mut self,
        run: &mut PullRun,
        position: &PullPosition,
        root: &Path,
        min_age: Duration,
    ) -> Result<(), PullError> {
        self.next_ready_time = None;
        let files = list_files(root)?;
        let names: HashSet<&str> = files.iter().map(|file| file.name.as_str()).collect();
        let is_stored = |file: &ListedFile| {
            position.files.get(&file.name).is_some_and(|stored| stored.is_complete && stored.version == file.version)
        };
        let unread_files: Vec<&ListedFile> = files.iter().filter(|file| !is_stored(file)).collect();
        self.record_versions(&unread_files);
        self.record_progress(&unread_files, position);

        self.pending_file_count = 0;
        let mut pending_inodes = HashSet::default();
        let mut errors = Vec::new();
        for file in unread_files {
            let renamed =
                self.unread_progress.get(&file.version.inode).filter(|old| file.version.may_continue(old.version));
            let earlier_versions: Vec<_> = renamed.into_iter().chain(position.files.get(&file.name)).collect();
            match self.read_file(run, file, &earlier_versions, min_age) {
                Ok(FileResult::Stored) => {}
                Ok(FileResult::Pending(ready_time)) => {
                    self.pending_file_count += 1;
                    pending_inodes.insert(file.version.inode);
                    self.next_ready_time = self.next_ready_time.into_iter().chain(ready_time).min();
                }
                Err(error @ (PullError::Stopped | PullError::Ingest(_))) => return Err(error),
                Err(error) => errors.push(error),
            }
        }

        let is_removed = |name: &str, stored: &FileProgress| {
            !names.contains(name) && !pending_inodes.contains(&stored.version.inode)
        };
        let removed_files = position.files.iter().filter(|(name, stored)| is_removed(name, stored));
        let removed: Vec<String> = removed_files.map(|(name, _)| name.clone()).collect();
        // An empty listing may be a volume that is not mounted, whose files must not be read again when it returns.
        if !removed.is_empty() && !files.is_empty() {
            run.store_batch(
                WriteBatch::new(run.host.get_decode_context()),
                Some(PositionChange::RemoveFiles(removed)),
            )?;
        }
        let failed_count = errors.len();
        match errors.into_iter().next() {
            None => Ok(()),
            Some(error) if failed_count == 1 => Err(error),
            Some(error) => Err(PullError::SeveralFiles { failed_count, first_error: Box::new(error) }),
        }
    }

    fn record_versions(&mut self, unread_files: &[&ListedFile]) {
        let now = Instant::now();
        let find_first_seen = |file: &ListedFile| match self.first_seen.get(&file.name) {
            Some(&(version, time)) if version == file.version => (version, time),
            _ => (file.version, now),
        };
        self.first_seen = unread_files.iter().map(|file| (file.name.clone(), find_first_seen(file))).collect();
    }

    fn record_progress(&mut self, unread_files: &[&ListedFile], position: &PullPosition) {
        let unread_inodes: HashSet<u64> = unread_files.iter().map(|file| file.version.inode).collect();
        self.unread_progress.retain(|inode, _| unread_inodes.contains(inode));
        let stored = position.files.values().filter(|stored| unread_inodes.contains(&stored.version.inode));
        self.unread_progress.extend(stored.map(|stored| (stored.version.inode, *stored)));
    }

    /// `earlier_versions` has the progress under the name of `listed`, and under the name that it may have had before.
    fn read_file(
        &self,
        run: &mut PullRun,
        listed: &ListedFile,
        earlier_versions: &[&FileProgress],
        min_age: Duration,
    ) -> Result<FileResult, PullError> {
        let (version, first_seen_time) = self.first_seen[&listed.name];
        if first_seen_time.elapsed() < min_age {
            return Ok(FileResult::Pending(Some(first_seen_time + min_age)));
        }
        let to_pull_error = PullError::from_io(&listed.name);
        let file = match File::open(&listed.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(FileResult::Pending(None)),
            result => result.map_err(&to_pull_error)?,
        };
        let has_changed = || file.metadata().map_or(true, |metadata| FileVersion::from(&metadata) != version);
        if has_changed() || is_open_for_writing(&file) {
            return Ok(FileResult::Pending(None));
        }
        let unterminated_age = min_age * UNTERMINATED_AGE_FACTOR;
        if first_seen_time.elapsed() < unterminated_age
            && has_unterminated_line(&file, version.size_bytes).map_err(&to_pull_error)?
        {
            return Ok(FileResult::Pending(Some(first_seen_time + unterminated_age)));
        }
        match store_file(run, listed, &file, earlier_versions, has_changed) {
            Err(PullError::Io { .. } | PullError::File(_) | PullError::AllRejected { .. }) if has_changed() => {
                Ok(FileResult::Pending(None))
            }
            result => result.map(|()| FileResult::Stored),
        }
    }
}

/// Stores the records of `file` that `earlier_versions` lack: those that were appended, or all if it was rewritten.
fn store_file(
    run: &mut PullRun,
    listed: &ListedFile,
    file: &File,
    earlier_versions: &[&FileProgress],
    has_changed: impl Fn() -> bool,
) -> Result<(), PullError> {
    let ListedFile { path, name, version } = listed;
    let to_pull_error = PullError::from_io(name);
    let hash_prefix = |length| hash_prefix(file, length).map_err(&to_pull_error);
    let content_hash = hash_prefix(version.size_bytes)?;
    let mut start_offset = 0;
    for earlier in earlier_versions.iter().filter(|earlier| earlier.version.size_bytes <= version.size_bytes) {
        let length = earlier.version.size_bytes;
        let prefix_hash = if length == version.size_bytes { content_hash } else { hash_prefix(length)? };
        if prefix_hash == earlier.content_hash {
            start_offset = start_offset.max(earlier.offset);
        }
    }
    let input = InputFile::from_handle(file, path, name).map_err(&to_pull_error)?;
    let decoder = ContentDecoder::new(run.source, &input, run.host).with_delivery_ids();
    decoder.validate_content()?;
    decoder.decode_blocks(start_offset, |mut block| {
        if has_changed() {
            return Err(to_pull_error(io::Error::other("it changed while it was read")));
        }
        // A cluster stores the position after the events, so a new leader may send them again.
        if block.batch.decode_context.config().cluster.is_some() {
            block.set_idempotency_key(&format!("{}\n{name}\n{content_hash}\n{}", run.source, version.modified_nanos));
        }
        let progress =
            FileProgress { version: *version, content_hash, offset: block.end_offset, is_complete: block.is_last };
        run.store_batch(block.batch, Some(PositionChange::AdvanceFile(name.clone(), progress)))
    })
}

/// Hashes the first `length` bytes of `file`.
fn hash_prefix(file: &File, length: u64) -> io::Result<u64> {
    const CHUNK_BYTES: u64 = 256 << 10;
    let mut hasher = SipHasher13::new();
    let mut buffer = vec![0; length.min(CHUNK_BYTES) as usize];
    for offset in (0..length).step_by(CHUNK_BYTES as usize) {
        let chunk = &mut buffer[..(length - offset).min(CHUNK_BYTES) as usize];
        file.read_exact_at(chunk, offset)?;
        hasher.write(chunk);
    }
    Ok(hasher.finish())
}
