//! One run of a pull source, and what it needs from the daemon.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::error::PullError;
use super::position::{PositionChange, PositionUpdate, PullPosition};
use super::status::PullStatus;
use super::stop_signal::StopSignal;
use crate::decode::DecodeContext;
use crate::source::write_batch::{IngestError, WriteBatch};
use crate::util::clock::ClockSample;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// After this many refusals of one batch, the run fails.
const MAX_STORE_ATTEMPTS: usize = 30;
const POSITION_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_POSITION_POLLS: usize = 1200;

/// The daemon, as a pull source uses it.
pub(crate) trait PullHost: Send + Sync {
    /// Reads the daemon's clock.
    fn read_time(&self) -> ClockSample;
    /// The context of the current config.
    fn get_decode_context(&self) -> Arc<DecodeContext>;
    /// Whether this process runs the pull sources: a single daemon, or a cluster's leader.
    fn is_leader(&self) -> bool;
    /// A copy of the stored position of `source`.
    fn get_position(&self, source: &str) -> PullPosition;
    /// The stored [`PullPosition::sequence`] of `source`.
    fn get_sequence(&self, source: &str) -> u64;
    /// Blocks until `batch` is stored. If it is refused, it is returned unless the daemon is stopping.
    fn store_batch(&self, batch: WriteBatch) -> Result<(), (IngestError, Option<Box<WriteBatch>>)>;
    /// Creates a file without a name, for a command's output.
    fn create_spool_file(&self) -> io::Result<File>;
    /// Replaces the status of `source`. `None` removes it.
    fn publish_status(&self, source: &str, status: Option<PullStatus>);
}

/// The state of one run.
pub(super) struct PullRun<'a> {
    pub source: &'a str,
    pub host: &'a dyn PullHost,
    pub stop_signal: &'a StopSignal,
    /// The sequence number of the last stored update.
    pub sequence: u64,
}

impl PullRun<'_> {
    /// Stores `batch` and `change` atomically, and retries while the daemon refuses them.
    pub(super) fn store_batch(
        &mut self,
        mut batch: WriteBatch,
        change: Option<PositionChange>,
    ) -> Result<(), PullError> {
        let next_sequence = self.sequence + u64::from(change.is_some());
        if let Some(change) = change {
            batch.ensure_source_batch(self.source, self.host.read_time().wall_time).position_update =
                Some(PositionUpdate { sequence: next_sequence, change });
        }
        for attempt in 1.. {
            self.stop_signal.sleep(if attempt == 1 { Duration::ZERO } else { RETRY_INTERVAL })?;
            if !self.host.is_leader() {
                return Err(IngestError::NotReady("this replica is no longer the leader").into());
            }
            match self.host.store_batch(batch) {
                Ok(()) => break,
                Err((error, Some(refused))) if error != IngestError::ConfigChanged && attempt < MAX_STORE_ATTEMPTS => {
                    batch = *refused
                }
                Err((error, _)) => return Err(error.into()),
            }
        }
        self.sequence = next_sequence;
        Ok(())
    }

    /// Waits until the stored position has this run's updates. Only a cluster applies them after it acknowledges them.
    pub(super) fn wait_for_position(&self) -> Result<(), PullError> {
        for _ in 0..MAX_POSITION_POLLS {
            if self.host.get_sequence(self.source) >= self.sequence {
                return Ok(());
            }
            self.stop_signal.sleep(POSITION_POLL_INTERVAL)?;
        }
        Err(IngestError::NotReady("this replica has not read the source's position back from Kafka").into())
    }
}
