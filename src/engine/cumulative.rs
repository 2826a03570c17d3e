//! The order-independent statistics of one model's changes, shared by the daemon and by `eval`.

use std::sync::Arc;

use crate::engine::change::group::ChangeGroup;
use crate::engine::change::{Change, Multiplicity, Prediction};
use crate::engine::counters::join_counters::JoinCounters;
use crate::engine::counters::versions::VersionHistory;
use crate::engine::labels::LabelDelays;
use crate::engine::labels::history::CoverageHistory;
use crate::engine::labels::index::CoverageInputs;
use crate::engine::predicted_rate::counts::PredictionCounts;
use crate::engine::window::aggregate::SparseMatrix;
use crate::types::model::ModelSpec;
use crate::util::time::{Millis, SECOND};

/// The statistics of one model that belong to no window.
pub(crate) struct CumulativeStats {
    pub spec: Arc<ModelSpec>,
    pub counters: JoinCounters,
    pub delays: LabelDelays,
    pub versions: VersionHistory,
    pub coverage: CoverageHistory,
    pub prediction_counts: PredictionCounts,
}

impl CumulativeStats {
    /// The parameters are the fields of [`CoverageInputs`] of the same names.
    pub(crate) fn create_coverage_inputs<'a>(
        &'a self,
        totals: Option<&'a [SparseMatrix; 2]>,
        watermark: Millis,
        is_stalled: bool,
    ) -> CoverageInputs<'a> {
        let Self { spec, counters, delays, coverage, .. } = self;
        CoverageInputs { spec, counters, delays, coverage, totals, watermark, is_stalled }
    }

    /// Creates empty statistics.
    pub(crate) fn new(spec: Arc<ModelSpec>) -> Self {
        let class_count = spec.classes.len();
        Self {
            counters: JoinCounters::new(class_count),
            delays: LabelDelays::new(class_count),
            versions: VersionHistory::default(),
            coverage: CoverageHistory::new(&spec),
            prediction_counts: PredictionCounts::default(),
            spec,
        }
    }

    /// Updates each statistic with `change`.
    #[inline(always)]
    pub(crate) fn apply_change(&mut self, change: Change) {
        self.start_coverage();
        self.coverage.apply_change(change, &self.spec);
        self.apply_change_to_totals(change);
        if let Change::Prediction(prediction, delta) = change {
            self.prediction_counts.apply_prediction(prediction, delta, &self.spec);
        }
    }

    /// Updates each statistic except `coverage` and `prediction_counts`.
    #[inline(always)]
    pub(crate) fn apply_change_to_totals(&mut self, change: Change) {
        self.counters.apply_change(change, &self.spec);
        self.delays.apply_change(change);
        if let Change::Pair(prediction, pair, delta) = change {
            self.versions.apply_pair_change(prediction, pair, delta);
        }
    }

    /// Has the effect of [`Self::apply_change`] with each case of `group`.
    pub(crate) fn apply_group(&mut self, group: ChangeGroup) {
        self.start_coverage();
        self.coverage.apply_group(group, &self.spec);
        group.emit_sum(|change| self.counters.apply_change(change, &self.spec));
        if group.pair.is_some() {
            for run in group.split_by_key(|case| case.delay) {
                run.emit_sum(|change| self.delays.apply_change(change));
            }
            self.versions.apply_group(group);
        } else {
            for run in group.split_by_period(SECOND) {
                let prediction = Prediction { time: run.get_first_time(), ..*group.prediction };
                self.prediction_counts.apply_prediction(&prediction, Multiplicity(run.cases.len() as i32), &self.spec);
            }
        }
    }

    /// Starts the coverage history if the state is from format 1, which has none.
    #[inline(always)]
    fn start_coverage(&mut self) {
        if !self.coverage.is_started() {
            self.coverage.start_after(self.counters.last_prediction_time, &self.spec);
        }
    }

    /// Adds the statistics of `other`, which must have the same spec.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.counters.merge(&other.counters);
        self.delays.merge(&other.delays);
        self.versions.merge(&other.versions);
        self.coverage.merge(&other.coverage);
        self.prediction_counts.merge(&other.prediction_counts);
    }

    /// Returns a copy that has only the newest versions.
    pub(crate) fn clone_for_view(&self) -> Self {
        Self {
            spec: self.spec.clone(),
            counters: self.counters.clone(),
            delays: self.delays.clone(),
            versions: self.versions.clone_newest(),
            coverage: self.coverage.clone(),
            prediction_counts: self.prediction_counts.clone(),
        }
    }
}
