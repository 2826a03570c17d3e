//! The wall time that passed while the daemon was not running, which must not use up `lateness`.

use crate::engine::TimeContext;
use crate::util::time::{MINUTE, Millis};

/// A smaller difference between wall time and uptime is clock noise.
const MIN_GAP: Millis = MINUTE;
/// Past this many gaps, the two oldest are merged, which can only delay expiry.
const MAX_GAPS: usize = 256;

/// The recent gaps between wall time and uptime, oldest first. A step of the wall clock is one too.
#[derive(Clone, Default)]
pub struct DowntimeLog(pub Vec<DowntimeGap>);

/// Wall time that passed between two ticks, and was not uptime.
#[derive(Clone, Copy)]
pub struct DowntimeGap {
    /// The uptime at which the gap was observed.
    pub uptime: Millis,
    /// In milliseconds; negative if the wall clock stepped back.
    pub duration: Millis,
}

impl DowntimeLog {
    /// The wall time between two consecutive ticks that was not uptime. `None` if it is negligible.
    pub fn find_gap(previous: &TimeContext, next: &TimeContext) -> Option<Millis> {
        let duration = (next.now - previous.now) - (next.uptime - previous.uptime);
        (duration.abs() >= MIN_GAP).then_some(duration)
    }

    /// Records a gap of `duration` milliseconds that was observed at `uptime`.
    pub fn record_gap(&mut self, uptime: Millis, duration: Millis) {
        self.0.push(DowntimeGap { uptime, duration });
        if self.0.len() > MAX_GAPS {
            self.0[1].duration += self.0[0].duration;
            self.0.remove(0);
        }
    }

    /// The downtime since the uptime was `uptime`, in milliseconds.
    pub fn sum_since(&self, uptime: Millis) -> Millis {
        self.0.iter().rev().take_while(|gap| gap.uptime > uptime).map(|gap| gap.duration).sum::<Millis>().max(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::test_support::create_time;
    use crate::util::time::HOUR;

    #[test]
    fn a_gap_is_wall_time_that_was_not_uptime() {
        assert_eq!(DowntimeLog::find_gap(&create_time(0), &create_time(HOUR)), None);
        let after_restart = TimeContext { uptime: HOUR, ..create_time(5 * HOUR) };
        assert_eq!(DowntimeLog::find_gap(&create_time(0), &after_restart), Some(4 * HOUR));
    }

    #[test]
    fn merging_the_oldest_gaps_keeps_their_sum() {
        let mut log = DowntimeLog::default();
        (1..=1000).for_each(|uptime| log.record_gap(uptime, MINUTE));
        assert_eq!((log.0.len(), log.sum_since(0), log.sum_since(990)), (MAX_GAPS, 1000 * MINUTE, 10 * MINUTE));
    }
}
