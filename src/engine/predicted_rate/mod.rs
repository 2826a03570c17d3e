//! Detects, without labels, that a class is predicted much more or much less often than its history explains.
//!
//! The state is [`PredictionCounts`], which does not depend on the order of arrival. Everything else, including the
//! cycles and the dispersion, is estimated from those counts when a report reads the rates.

pub(crate) mod counter;
pub(crate) mod counts;
mod dispersion;
mod grid;
mod seasonality;
mod shift;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use self::counts::{CountSeries, PredictionCounts};
use self::grid::Grids;
use self::shift::{ShiftOptions, compute_predicted_rate};
use super::dictionary::SegmentKey;
use crate::types::model::ClassIndex;

/// With more classes than this, the whole model's rates are screened as those of segments are.
const MAX_UNSCREENED_CLASSES: usize = 16;

/// A class's share of the predictions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PredictedRate {
    pub recent: f64,
    /// The share that the earlier predictions give for the same times of the day and week.
    pub baseline: f64,
    pub has_warning: bool,
}

/// The predicted rates of one model at one moment. They are computed on first use.
pub(crate) struct PredictedRates {
    counts: PredictionCounts,
    class_count: usize,
    class_rates: OnceLock<Vec<Option<PredictedRate>>>,
    segment_warnings: OnceLock<Vec<(SegmentKey, ClassIndex, PredictedRate)>>,
}

impl PredictedRates {
    /// Creates the rates of a model with `class_count` classes.
    pub(crate) fn new(counts: PredictionCounts, class_count: usize) -> Self {
        Self { counts, class_count, class_rates: OnceLock::new(), segment_warnings: OnceLock::new() }
    }

    /// Returns the whole model's rate of `class`; `None` with too few predictions.
    pub(crate) fn get_class_rate(&self, class: ClassIndex) -> Option<PredictedRate> {
        self.class_rates.get_or_init(|| self.compute_class_rates())[usize::from(class)]
    }

    /// Returns the segments' rates that have a warning, sorted by segment and class.
    pub(crate) fn list_segment_warnings(&self) -> &[(SegmentKey, ClassIndex, PredictedRate)] {
        self.segment_warnings.get_or_init(|| self.find_segment_warnings())
    }

    /// Returns whether the warnings of `class` are reported. With two classes, one rate determines the other.
    fn reports_warnings(&self, class: ClassIndex) -> bool {
        self.class_count > 2 || class == 1
    }

    fn build_grids<'a>(&self, series: impl IntoIterator<Item = &'a CountSeries>) -> Grids {
        Grids::new(series, self.counts.newest_second)
    }

    fn compute_class_rates(&self) -> Vec<Option<PredictedRate>> {
        let get_series = |class: ClassIndex| self.counts.series.get(&(SegmentKey::OVERALL, class));
        let classes = 0..self.class_count as ClassIndex;
        let totals = self.build_grids(classes.clone().filter_map(get_series));
        let options =
            ShiftOptions { test_count: self.class_count - 1, is_screened: self.class_count > MAX_UNSCREENED_CLASSES };
        let compute_rate = |class: ClassIndex| {
            let rate = compute_predicted_rate(&self.build_grids(get_series(class)), &totals, options)?;
            Some(PredictedRate { has_warning: rate.has_warning && self.reports_warnings(class), ..rate })
        };
        classes.map(compute_rate).collect()
    }

    fn find_segment_warnings(&self) -> Vec<(SegmentKey, ClassIndex, PredictedRate)> {
        let mut segments: BTreeMap<SegmentKey, BTreeMap<ClassIndex, &CountSeries>> = BTreeMap::new();
        for (&(segment, class), series) in &self.counts.series {
            if segment != SegmentKey::OVERALL && series.has_predictions(self.counts.newest_second) {
                segments.entry(segment).or_default().insert(class, series);
            }
        }
        let options = ShiftOptions { test_count: segments.len() * (self.class_count - 1), is_screened: true };
        let mut warnings = Vec::new();
        for (segment, classes) in segments {
            let totals = self.build_grids(classes.values().copied());
            for (class, series) in classes.into_iter().filter(|&(class, _)| self.reports_warnings(class)) {
                let rate = compute_predicted_rate(&self.build_grids([series]), &totals, options);
                warnings.extend(rate.filter(|rate| rate.has_warning).map(|rate| (segment, class, rate)));
            }
        }
        warnings
    }
}
