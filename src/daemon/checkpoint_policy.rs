//! Decides when the writer replaces the write-ahead log by a new snapshot.

use crate::util::time::{MINUTE, Millis};

const RETRY_INTERVAL: Millis = MINUTE;

/// The current sizes that the policy compares.
#[derive(Clone, Copy)]
pub(super) struct StorageSizes {
    pub wal_bytes: u64,
    pub snapshot_bytes: u64,
    /// The memory size of the state.
    pub state_bytes: u64,
}

/// A checkpoint is due when the log outgrows the snapshot, or when the state has halved since the snapshot.
pub(super) struct CheckpointPolicy {
    state_bytes_at_checkpoint: u64,
    /// No checkpoint is attempted before this uptime.
    retry_uptime: Millis,
}

impl CheckpointPolicy {
    /// `state_bytes` is the memory size of the recovered state.
    pub(super) fn new(state_bytes: u64) -> Self {
        Self { state_bytes_at_checkpoint: state_bytes, retry_uptime: 0 }
    }

    /// Whether a checkpoint failed less than `RETRY_INTERVAL` before `uptime`.
    pub(super) fn is_backing_off(&self, uptime: Millis) -> bool {
        uptime < self.retry_uptime
    }

    /// Whether `sizes` call for a checkpoint. A log or snapshot of at most `threshold_bytes` never does.
    pub(super) fn is_due(&self, sizes: StorageSizes, threshold_bytes: u64) -> bool {
        let has_wal_grown = sizes.wal_bytes > threshold_bytes.max(sizes.snapshot_bytes);
        let has_state_shrunk =
            sizes.snapshot_bytes > threshold_bytes && sizes.state_bytes < self.state_bytes_at_checkpoint / 2;
        has_wal_grown || has_state_shrunk
    }

    /// Records a checkpoint of a state whose memory size is `state_bytes`.
    pub(super) fn record_success(&mut self, state_bytes: u64) {
        self.state_bytes_at_checkpoint = state_bytes;
    }

    /// Records that a checkpoint failed at `uptime`.
    pub(super) fn record_failure(&mut self, uptime: Millis) {
        self.retry_uptime = uptime + RETRY_INTERVAL;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checkpoint_is_due_when_wal_exceeds_threshold_and_snapshot() {
        let is_due = |wal_bytes, snapshot_bytes| {
            CheckpointPolicy::new(0).is_due(StorageSizes { wal_bytes, snapshot_bytes, state_bytes: 0 }, 100)
        };
        assert_eq!([is_due(100, 10), is_due(101, 10), is_due(500, 500), is_due(501, 500)], [false, true, false, true]);
    }

    #[test]
    fn checkpoint_is_due_once_when_state_halves() {
        let mut policy = CheckpointPolicy::new(1000);
        let sizes = StorageSizes { wal_bytes: 0, snapshot_bytes: 500, state_bytes: 499 };
        assert!(policy.is_due(sizes, 100));
        assert!(!policy.is_due(sizes, 500));
        policy.record_success(sizes.state_bytes);
        assert!(!policy.is_due(sizes, 100));
    }

    #[test]
    fn failure_delays_next_attempt() {
        let mut policy = CheckpointPolicy::new(0);
        policy.record_failure(5);
        assert!(policy.is_backing_off(4 + RETRY_INTERVAL));
        assert!(!policy.is_backing_off(5 + RETRY_INTERVAL));
    }
}
