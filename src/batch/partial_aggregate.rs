//! One thread's aggregate of one model's final cases.

use std::sync::Arc;

use super::labelled_sample::LabelledSample;
use super::model_group::LoadedModel;
use crate::engine::{
    Case, Change, CoverageRuns, CumulativeStats, Detector, FalseNegativeWeights, FixedWindows, InputStatus,
    JoinCounters, JoinOperator, Misclassification, ModelView, Multiplicity, Prediction, PredictionCounter,
    PredictionStats, ReplayLog, SegmentIndexer, ViewParts, WeightedPair, find_event_id,
};
use crate::types::event::IdHash;
use crate::types::model::{ClassIndex, JoinMode, ModelSpec};
use crate::util::time::Millis;

/// What the report on a finite input covers.
#[derive(Clone, Copy, Default)]
pub(crate) struct ReportOptions {
    /// The time at which the windows end.
    pub now: Millis,
    /// The length of the timeline's periods, in milliseconds. `None` for no timeline.
    pub bucket_duration: Option<Millis>,
    /// Whether to list every misclassified case.
    pub collect_misclassifications: bool,
    /// Whether root causes are searched for even without a collapse.
    pub has_search_request: bool,
}

/// The counters, windows and detector input of some of a model's cases.
pub(super) struct PartialAggregate {
    options: ReportOptions,
    stats: CumulativeStats,
    duplicate_counters: JoinCounters,
    segment_indexer: SegmentIndexer,
    /// Stands in for `stats.prediction_counts` until [`Self::flush_counters`]. `None` until a prediction has a time.
    prediction_counter: Option<PredictionCounter>,
    /// Stands in for `stats.coverage` likewise.
    coverage_runs: CoverageRuns,
    min_prediction_time: Millis,
    windows: FixedWindows,
    replay_log: ReplayLog,
    misclassifications: Vec<Misclassification>,
    labelled_sample: LabelledSample,
}

impl PartialAggregate {
    /// `prediction_stats` covers all of the model's predictions.
    pub(super) fn new(model: &LoadedModel, prediction_stats: &PredictionStats, options: ReportOptions) -> Self {
        let spec = &model.spec;
        let mut stats = CumulativeStats::new(spec.clone());
        if options.bucket_duration.is_some() {
            stats.coverage.use_timeline_resolution(spec);
        }
        stats.apply_change(Change::EventTimes(model.event_times));
        let segment_indexer = SegmentIndexer::new(&model.dictionary);
        Self {
            options,
            stats,
            duplicate_counters: JoinCounters::new(spec.classes.len()),
            segment_indexer,
            prediction_counter: None,
            coverage_runs: CoverageRuns::new(spec.classes.len()),
            min_prediction_time: prediction_stats.min_time,
            windows: FixedWindows::new(spec, segment_indexer, options.now, options.bucket_duration),
            replay_log: ReplayLog::new(spec, prediction_stats, options.now),
            misclassifications: Vec::new(),
            labelled_sample: LabelledSample::new(spec, options.has_search_request),
        }
    }

    pub(super) fn get_spec(&self) -> &Arc<ModelSpec> {
        &self.stats.spec
    }

    pub(super) fn get_report_time(&self) -> Millis {
        self.options.now
    }

    /// The number of cases so far whose predicted class is `class`.
    pub(super) fn count_predictions(&self, class: ClassIndex) -> u64 {
        self.stats.counters.classes[usize::from(class)].predictions as u64
    }

    pub(super) fn has_prediction_counter(&self) -> bool {
        self.prediction_counter.is_some()
    }

    /// Fixes the time buckets, by the latest of the predictions so far and of `upcoming`, all of which must be added later.
    ///
    /// Otherwise a run of increasing times would move the bucket boundaries with each case.
    pub(super) fn start_prediction_counter(&mut self, upcoming: impl Iterator<Item = Prediction>) {
        let CumulativeStats { spec, coverage, prediction_counts, .. } = &mut self.stats;
        if let Some(time) = upcoming
            .filter(|prediction| prediction.weight != 0.0)
            .filter_map(|prediction| prediction.known_time())
            .max()
        {
            coverage.newest = coverage.newest.max(time);
            prediction_counts.advance_to(time);
        }
        let class_count = spec.classes.len();
        self.prediction_counter =
            PredictionCounter::new(prediction_counts, self.min_prediction_time, self.segment_indexer, class_count);
    }

    /// Counts a [`Change::Duplicate`] or a [`Change::RepeatedPrediction`].
    pub(super) fn count_duplicate(&mut self, change: Change) {
        self.duplicate_counters.apply_change(change, &self.stats.spec);
    }

    /// Drains and aggregates the cases of the model `model_index` of `operator`.
    pub(super) fn aggregate_operator(&mut self, operator: &mut JoinOperator, model_index: usize) {
        if !self.has_prediction_counter() {
            self.start_prediction_counter(std::iter::empty());
        }
        let spec = self.stats.spec.clone();
        operator.drain_cases(model_index, self.options.now, |id, case, pair| self.add_case(id, case, pair, &spec));
    }

    /// Adds the final `case` of `id`, whose pair is `pair`. `spec` is the model's.
    #[inline(always)]
    pub(super) fn add_case(&mut self, id: Option<IdHash>, case: &Case, pair: Option<WeightedPair>, spec: &ModelSpec) {
        case.emit_final_state(
            pair,
            spec,
            #[inline(always)]
            |change| self.stats.apply_change_to_totals(change),
        );
        let Some(prediction) = &case.prediction else { return };
        if !self.coverage_runs.try_add_case(&mut self.stats.coverage, prediction, pair, spec) {
            self.add_to_coverage(case, pair, spec);
        }
        let is_counted = match &mut self.prediction_counter {
            Some(counter) => counter.try_add_prediction(prediction, spec),
            None => false,
        };
        if !is_counted {
            self.count_unbucketed_prediction(prediction, spec);
        }
        self.replay_log.record_case(case, pair, spec);
        self.windows.add_prediction(prediction);
        let Some(weighted) = pair else { return };
        let prediction = weighted.apply_weight(prediction);
        self.windows.add_pair(&prediction, weighted.pair, spec);
        let id = id.map(|id| if spec.join == JoinMode::AsOf { find_event_id(id, &prediction) } else { id });
        self.labelled_sample.add_case(id, &prediction, weighted.pair);
        if self.options.collect_misclassifications && weighted.pair.actual != prediction.class {
            self.misclassifications.push(Misclassification {
                id,
                id_text: Box::default(),
                prediction,
                pair: weighted.pair,
            });
        }
    }

    #[inline(never)]
    fn add_to_coverage(&mut self, case: &Case, pair: Option<WeightedPair>, spec: &ModelSpec) {
        case.emit_final_state(pair, spec, |change| self.stats.coverage.apply_change(change, spec));
    }

    #[inline(never)]
    fn count_unbucketed_prediction(&mut self, prediction: &Prediction, spec: &ModelSpec) {
        self.stats.prediction_counts.apply_prediction(prediction, Multiplicity::ADD, spec);
    }

    /// Moves the counts that are kept apart into the statistics. Call it after the last case.
    pub(super) fn flush_counters(&mut self) {
        self.stats.counters.merge(&self.duplicate_counters);
        if let Some(counter) = self.prediction_counter.take() {
            counter.add_to_counts(&mut self.stats.prediction_counts);
        }
        self.coverage_runs.flush_runs(&mut self.stats.coverage);
        self.windows.flush_counters();
    }

    /// Merges the flushed aggregates of all threads, and replays the detector. `None` if `parts` is empty.
    pub(super) fn merge_into_view(
        mut parts: Vec<Self>,
        model: &LoadedModel,
        thread_count: usize,
    ) -> Option<(ModelView, LabelledSample)> {
        let Self { options, mut stats, mut windows, mut replay_log, mut misclassifications, labelled_sample, .. } =
            parts.pop()?;
        let mut samples = vec![labelled_sample];
        for part in parts {
            stats.merge(&part.stats);
            windows.merge(&part.windows);
            replay_log.append(part.replay_log);
            misclassifications.extend(part.misclassifications);
            samples.push(part.labelled_sample);
        }
        let (spec, now) = (&model.spec, options.now);
        let miss_weights = FalseNegativeWeights::new(stats.create_coverage_inputs(None, now, false));
        let detector = Detector::from_replay_log(replay_log, spec, miss_weights, thread_count);
        let alarm = detector.build_view(spec, now);
        let (windows, recent_scores) =
            windows.into_snapshots(spec, stats.counters.first_prediction_time.zip(stats.counters.last_prediction_time));
        let view_parts = ViewParts { windows, recent_scores, alarm, totals: None, misclassifications };
        let input_status = InputStatus { watermark: now, ..InputStatus::default() };
        let mut view = ModelView::new(&model.name, stats, model.dictionary.clone(), view_parts, now, input_status);
        view.attributions = detector.attribute_collapses(&view.alarm);
        Some((view, LabelledSample::merge(samples.into_iter())))
    }
}
