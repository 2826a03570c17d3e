//! Durable storage of a deterministic state machine: a snapshot, and a write-ahead log of the entries since.
//!
//! File names, metrics and messages call the write-ahead log the "journal".

pub(crate) mod data_directory;
pub(crate) mod error;
pub(crate) mod format;
mod frame;
pub(crate) mod history_files;
mod paced_io;
mod snapshot;
pub(crate) mod spill_files;
pub(crate) mod state;
pub(crate) mod state_storage;
#[cfg(test)]
mod test_support;
pub(crate) mod wal;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::{Aggregator, JoinOperator};

/// The version of everything that is stored. Payloads are MessagePack with field names.
pub const FORMAT_VERSION: u32 = 2;

/// A state that is recovered by loading its snapshot and replaying its write-ahead log.
pub trait StateMachine: Serialize + DeserializeOwned + Migratable {
    /// One record of the write-ahead log.
    type Entry: Serialize + DeserializeOwned;

    /// Rebuilds the indexes and caches that a snapshot omits. It is called before the log is replayed.
    fn on_restore(&mut self);

    /// Applies `entry`. It must be deterministic, so that a replay reproduces the live state.
    fn apply_entry(&mut self, entry: &Self::Entry);

    /// Returns the state's aggregates and the join that feeds them. `None` if it does not have both.
    fn get_operators(&mut self) -> Option<(&mut Aggregator, &JoinOperator)> {
        None
    }
}

/// A state whose snapshots of older formats can be read.
pub trait Migratable: Sized {
    /// A snapshot of format 1.
    type Format1: DeserializeOwned + Into<Self>;
}
