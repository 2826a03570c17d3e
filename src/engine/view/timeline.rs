//! The periods of a history query: their corrected samples, and whether their labels have arrived.

use super::{ModelView, WindowView};
use crate::engine::history::query::HistoryGap;
use crate::engine::window::{TimeBucket, WindowSnapshot};
use crate::types::model::{WindowKind, WindowSpec};
use crate::util::time::Millis;

/// The answer to a history query.
pub(crate) struct Timeline {
    pub model: ModelView,
    /// The periods, as the buckets of a window like `eval`'s `all`, so that `label_policy` applies in the same way.
    pub window: WindowView,
    /// By period.
    pub statuses: Vec<PeriodStatus>,
    /// The bucket width at the start of the first period, in milliseconds.
    pub resolution: Millis,
}

/// How far the counts of one period can be relied on.
#[derive(Clone, Copy)]
pub(crate) struct PeriodStatus {
    /// Nearly all labels that the period will get have arrived.
    pub is_mature: bool,
    /// The horizon of all its predictions has elapsed.
    pub is_settled: bool,
    pub gap: Option<HistoryGap>,
}

impl Timeline {
    /// `periods` are in order of time, and have the pairs of `model`.
    pub(crate) fn new(model: ModelView, periods: Vec<(TimeBucket, Option<HistoryGap>)>, resolution: Millis) -> Self {
        let statuses = periods.iter().map(|(bucket, gap)| model.compute_period_status(bucket.time_range.end, *gap));
        let statuses = statuses.collect();
        let buckets = periods.into_iter().map(|(bucket, _)| bucket).collect();
        let spec = WindowSpec { name: "all".into(), kind: WindowKind::All };
        let window = WindowView::new(spec, None, WindowSnapshot { buckets, ..WindowSnapshot::default() });
        Self { model, window, statuses, resolution }
    }

    /// Iterates over the periods, in order of time.
    pub(crate) fn iter_periods(&self) -> impl Iterator<Item = (&TimeBucket, PeriodStatus)> {
        self.window.buckets.iter().zip(self.statuses.iter().copied())
    }
}

impl ModelView {
    fn compute_period_status(&self, end: Millis, gap: Option<HistoryGap>) -> PeriodStatus {
        let mut labels_until = self.input_status.watermark.min(self.now);
        if self.input_status.outcomes_stalled {
            labels_until = labels_until.min(self.counters.last_outcome_time.unwrap_or(Millis::MIN));
        }
        let is_settled = end + self.spec.horizon <= labels_until;
        let coverage = &self.coverage;
        let is_past_label_delays = self.spec.default_outcome.is_none()
            && end + coverage.maturity_age <= labels_until
            && coverage.find_position(end) <= coverage.mature_end;
        PeriodStatus { is_mature: is_settled || is_past_label_delays, is_settled, gap }
    }
}
