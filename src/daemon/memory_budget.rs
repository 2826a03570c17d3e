//! Keeps the state within `memory_limit`, without measuring it for every batch.

use crate::engine::MAX_BYTES_PER_EVENT;

/// The state grows in steps of a few MiB, so one step could exceed an eighth of a small limit.
const MIN_OUTCOME_MARGIN_BYTES: u64 = 8 << 20;

/// The last measurement of the state's memory size, and the events that were applied since.
pub(super) struct MemoryUsage {
    pub limit_bytes: u64,
    pub measured_bytes: u64,
    events_since_measurement: u64,
}

impl MemoryUsage {
    pub(super) fn new(limit_bytes: u64, measured_bytes: u64) -> Self {
        Self { limit_bytes, measured_bytes, events_since_measurement: 0 }
    }

    /// Counts applied events. Returns whether the state may have reached its limit, and must be measured again.
    pub(super) fn record_events(&mut self, event_count: usize) -> bool {
        self.events_since_measurement += event_count as u64;
        let headroom_bytes = self.limit_bytes.saturating_sub(self.measured_bytes).max(self.limit_bytes / 64);
        self.events_since_measurement * MAX_BYTES_PER_EVENT as u64 > headroom_bytes
    }

    /// Whether the state is below its limit.
    pub(super) fn accepts_predictions(&self) -> bool {
        self.measured_bytes < self.limit_bytes
    }

    /// Outcomes mostly complete cases that are stored already, so they are accepted up to a margin above the limit.
    pub(super) fn accepts_outcomes(&self) -> bool {
        self.measured_bytes < self.limit_bytes + (self.limit_bytes / 8).max(MIN_OUTCOME_MARGIN_BYTES)
    }
}
