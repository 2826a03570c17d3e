//! Rate-limited logging of rejected records, and the latest of them for the status.

use std::collections::VecDeque;

use tracing::warn;

use crate::report::escape_controls;
use crate::source::rejection_sample::RejectionSample;
use crate::util::time::{MINUTE, Millis};

const MAX_SAMPLES: usize = 20;
const MAX_LOGGED_PER_MINUTE: u64 = 10;

/// The latest `MAX_SAMPLES` rejections, and the state of the rate limit.
#[derive(Default)]
pub(super) struct RejectionLog {
    recent_samples: VecDeque<(Millis, RejectionSample)>,
    /// In whole minutes of uptime.
    current_minute: Millis,
    current_minute_count: u64,
}

impl RejectionLog {
    /// Retains `sample`, and logs it unless `MAX_LOGGED_PER_MINUTE` were logged in this minute of `uptime`.
    pub(super) fn record_rejection(&mut self, sample: RejectionSample, wall_time: Millis, uptime: Millis) {
        if uptime / MINUTE != self.current_minute {
            self.current_minute = uptime / MINUTE;
            self.current_minute_count = 0;
        }
        self.current_minute_count += 1;
        if self.current_minute_count <= MAX_LOGGED_PER_MINUTE {
            warn!("rejected a record from {}, {}: {}", sample.source, sample.position, escape_controls(&sample.cause));
        } else if self.current_minute_count == MAX_LOGGED_PER_MINUTE + 1 {
            warn!("further rejections this minute are counted, but not logged");
        }
        self.recent_samples.push_front((wall_time, sample));
        self.recent_samples.truncate(MAX_SAMPLES);
    }

    /// Returns the retained samples with their wall times, the latest first.
    pub(super) fn list_recent_samples(&self) -> Vec<(Millis, RejectionSample)> {
        self.recent_samples.iter().cloned().collect()
    }
}
