//! The reasons why a run of a pull source fails.

use std::io;
use std::process::ExitStatus;

use crate::source::file::FileError;
use crate::source::write_batch::IngestError;
use crate::util::time::{Millis, format_duration};

/// Why a run failed. The message is served in the status, so it has no argument of the command and none of its stderr.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PullError {
    #[error("the source was stopped")]
    Stopped,
    #[error("cannot start {program:?}: {error}")]
    Spawn { program: String, error: io::Error },
    #[error("the command failed ({status}), so its output was not stored")]
    CommandFailed { status: ExitStatus, stderr: String },
    #[error(
        "the command was killed after its `timeout` of {}, so its output was not stored",
        format_duration(*timeout)
    )]
    Timeout { timeout: Millis, stderr: String },
    #[error("the command was killed after it wrote more than {0} GiB; send the history with `recallmon backfill`")]
    OutputTooLarge(u64),
    #[error("`path` has more than {0} files; move those that were read, or follow a subdirectory")]
    TooManyFiles(usize),
    /// No record is valid, usually because of a wrong mapping.
    #[error("every record is rejected, so nothing was stored; {location}: {cause}")]
    AllRejected { location: String, cause: String },
    #[error("{name}: {error}")]
    Io { name: String, error: io::Error },
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{failed_count} files cannot be read; the first: {first_error}")]
    SeveralFiles { failed_count: usize, first_error: Box<Self> },
    #[error(transparent)]
    Ingest(#[from] IngestError),
}

impl PullError {
    /// Returns a function that attributes an I/O error to the file `name`.
    pub(super) fn from_io(name: &str) -> impl Fn(io::Error) -> Self {
        move |error| Self::Io { name: name.to_owned(), error }
    }

    /// The message, followed by the end of the command's stderr if it has any.
    pub(crate) fn format_with_stderr(&self) -> String {
        match self {
            Self::CommandFailed { stderr, .. } | Self::Timeout { stderr, .. } if !stderr.is_empty() => {
                format!("{self}: {stderr:?}")
            }
            _ => self.to_string(),
        }
    }
}
