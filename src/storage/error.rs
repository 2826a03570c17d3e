//! The errors of opening a data directory. Each message says how to recover.

use std::io;
use std::path::{Path, PathBuf};

use super::FORMAT_VERSION;
use crate::util::msgpack;

/// Why a data directory cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{}: {error}; check that --data-dir exists or can be made, is writable and has room", path.display())]
    Io { path: PathBuf, error: io::Error },
    #[error("{} is in use by another recallmon; stop that one, or give this one its own --data-dir", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} has format version {version}, which is newer than this build's {FORMAT_VERSION}; \
         upgrade recallmon, or restore a backup made by this version", path.display()
    )]
    UnsupportedVersion { path: PathBuf, version: u32 },
    #[error(
        "{} is damaged: {reason}; restore the data directory from a backup, or move it away to start empty", path.display()
    )]
    CorruptFile { path: PathBuf, reason: String },
    #[error(
        "{path} is damaged at byte {offset}; restore the data directory from a backup, or give up what follows \
         that byte with `truncate -s {offset} {path}` (Kafka records are then read again, HTTP events are lost)",
        path = path.display()
    )]
    CorruptEntry { path: PathBuf, offset: u64 },
    #[error(
        "{} passes its checksums, but this build cannot decode it: {cause}. The data is intact, so leave the data \
         directory as it is, and run the version of recallmon that wrote it",
        path.display()
    )]
    Undecodable { path: PathBuf, cause: String },
}

impl StoreError {
    /// Returns a function for `map_err` that adds `path` to an I/O error.
    pub(super) fn map_io_error(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Io { path: path.to_owned(), error }
    }

    /// The error for a payload of `path` that has a valid checksum, but does not match the stored types.
    pub(super) fn undecodable(path: &Path, cause: msgpack::DecodeError) -> Self {
        Self::Undecodable { path: path.to_owned(), cause: cause.to_string() }
    }

    /// The error for a file that is missing, fails a checksum, or belongs to another generation.
    pub(super) fn corrupt_file(path: &Path, reason: impl ToString) -> Self {
        Self::CorruptFile { path: path.to_owned(), reason: reason.to_string() }
    }
}
