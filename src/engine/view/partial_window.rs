//! Windows that consist of some of another window's buckets, such as those from a collapse's onset on.

use super::{ModelView, WindowView};
use crate::engine::change::Multiplicity;
use crate::engine::labels::policy::Correction;
use crate::engine::window::aggregate::WindowAggregate;
use crate::engine::window::{TimeBucket, WindowSnapshot};
use crate::util::time::Millis;

impl ModelView {
    /// Returns a window of the buckets that end after the onset of the lead collapse, and the start of the first.
    /// `None` if no collapse is active, or if no such bucket has scores.
    ///
    /// It prefers a window that reaches back to the onset, then one by prediction time, then the closest start.
    pub(crate) fn build_window_since_onset(&self) -> Option<(WindowView, Millis)> {
        let onset = self.find_lead_collapse()?.2.onset;
        let candidates = self.windows.iter().filter_map(|window| {
            let buckets = &window.buckets[window.buckets.partition_point(|bucket| bucket.time_range.end <= onset)..];
            buckets.iter().any(|bucket| bucket.aggregate.has_scores()).then_some((window, buckets))
        });
        let (window, buckets) = candidates.min_by_key(|(window, buckets)| {
            let start = buckets[0].time_range.start;
            (start > onset, window.is_by_outcome_time(), (start - onset).abs())
        })?;
        Some((self.build_partial_window(window, buckets), buckets[0].time_range.start))
    }

    /// Returns the sum of consecutive `buckets` of `window`, of which there must be at least one.
    pub(crate) fn build_partial_window(&self, window: &WindowView, buckets: &[TimeBucket]) -> WindowView {
        let (aggregate, correction) = self.sum_buckets(window, buckets, 1);
        let snapshot = WindowSnapshot { aggregate, buckets: Vec::new() };
        WindowView {
            correction: correction.into(),
            ..WindowView::new(window.spec.clone(), window.provisional, snapshot)
        }
    }

    /// Sums consecutive `buckets` of `window`, and returns the correction of that sum as one of `test_count` such sums.
    pub(super) fn sum_buckets(
        &self,
        window: &WindowView,
        buckets: &[TimeBucket],
        test_count: usize,
    ) -> (WindowAggregate, Correction) {
        let mut aggregate = WindowAggregate::default();
        for bucket in buckets {
            aggregate.merge(&bucket.aggregate, Multiplicity::ADD);
        }
        let times = buckets[0].time_range.start..buckets[buckets.len() - 1].time_range.end;
        let pairs = Self::select_pairs(window, times, &aggregate, test_count);
        (aggregate, self.compute_correction(&pairs, self.spec.label_policy))
    }
}
