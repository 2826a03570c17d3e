//! How far a pull source has been read.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use crate::util::time::Millis;

/// The durable read state of one pull source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PullPosition {
    /// The sequence number of the last update that was applied.
    pub sequence: u64,
    /// When the last successful run of the command started. `None` before the first.
    pub last_run_time: Option<Millis>,
    /// By name, relative to the source's `path`.
    pub files: BTreeMap<String, FileProgress>,
}

/// The metadata by which a change of a file is detected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileVersion {
    pub inode: u64,
    pub size_bytes: u64,
    /// The `mtime`, in nanoseconds since the Unix epoch.
    pub modified_nanos: i64,
    /// The `ctime`, which a copy that preserves `mtime` still changes.
    pub changed_nanos: i64,
}

/// The part of one file whose records are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileProgress {
    pub version: FileVersion,
    /// The hash of all bytes of `version`.
    pub content_hash: u64,
    /// The stored length: bytes of decompressed text after the header, or rows of Parquet.
    pub offset: u64,
    /// Whether `offset` is the end of `version`.
    pub is_complete: bool,
}

/// A change of a [`PullPosition`].
#[derive(Clone, Debug)]
pub struct PositionUpdate {
    /// Increases with each update of a source.
    pub sequence: u64,
    pub change: PositionChange,
}

/// What a [`PositionUpdate`] changes.
#[derive(Clone, Debug)]
pub enum PositionChange {
    /// The output of the run that started at this time is stored.
    CompleteRun(Millis),
    /// The file with this name has been read further.
    AdvanceFile(String, FileProgress),
    /// The files with these names no longer exist.
    RemoveFiles(Vec<String>),
}

impl PullPosition {
    /// Applies `update`, unless a later one has been applied, as after a cluster's change of leader.
    pub fn apply_update(&mut self, update: &PositionUpdate) {
        if update.sequence <= self.sequence {
            return;
        }
        self.sequence = update.sequence;
        match &update.change {
            PositionChange::CompleteRun(time) => self.last_run_time = Some(*time),
            PositionChange::AdvanceFile(name, progress) => _ = self.files.insert(name.clone(), *progress),
            PositionChange::RemoveFiles(names) => {
                for name in names {
                    self.files.remove(name);
                }
            }
        }
    }
}

impl From<&Metadata> for FileVersion {
    fn from(metadata: &Metadata) -> Self {
        let to_nanos = |seconds: i64, nanos: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos);
        Self {
            inode: metadata.ino(),
            size_bytes: metadata.len(),
            modified_nanos: to_nanos(metadata.mtime(), metadata.mtime_nsec()),
            changed_nanos: to_nanos(metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl FileVersion {
    /// Whether this may be `earlier` under another name, unchanged or with appended bytes.
    pub fn may_continue(self, earlier: Self) -> bool {
        let is_unmodified = self.size_bytes == earlier.size_bytes && self.modified_nanos == earlier.modified_nanos;
        self.inode == earlier.inode && (is_unmodified || self.size_bytes > earlier.size_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn update_with_an_earlier_sequence_is_ignored() {
        let mut position = PullPosition::default();
        for (sequence, time) in [(2, 20), (1, 10), (2, 30)] {
            position.apply_update(&PositionUpdate { sequence, change: PositionChange::CompleteRun(time) });
        }
        assert_eq!(position.last_run_time, Some(20));
    }
}
