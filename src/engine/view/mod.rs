//! A snapshot of a model's counts. Taking it is cheap; measures are computed lazily by the reader.

pub(crate) mod correction;
pub(crate) mod metrics;
pub(crate) mod omissions;
mod partial_window;
pub(crate) mod timeline;
pub(crate) mod unpredicted;

use std::sync::{Arc, OnceLock};

use self::omissions::Omissions;
use super::change::{Pair, Prediction};
use super::counters::join_counters::JoinCounters;
use super::counters::versions::VersionHistory;
use super::cumulative::CumulativeStats;
use super::detector::attribution::Attributions;
use super::detector::collapse::Collapse;
use super::detector::view::AlarmView;
use super::dictionary::{SegmentDictionary, SegmentKey};
use super::inter_arrival::ArrivalSummary;
use super::labels::LabelDelays;
use super::labels::bias::ProvisionalReason;
use super::labels::index::{CoverageIndex, Stratification};
use super::labels::policy::Correction;
use super::predicted_rate::{PredictedRate, PredictedRates};
use super::root_cause::cause::Explanation;
use super::window::aggregate::{CellKey, SparseMatrix, WindowAggregate};
use super::window::{TimeBucket, WindowSnapshot};
use crate::stats::{ConfusionMatrix, MatrixCell, ScoreDistribution, UndefinedReason, Weight};
use crate::types::event::IdHash;
use crate::types::model::{ClassIndex, ModelSpec, WindowKind, WindowSpec};
use crate::util::time::Millis;

/// A snapshot of one model, from which every report is rendered.
pub struct ModelView {
    /// The model's name.
    pub name: String,
    pub(crate) spec: Arc<ModelSpec>,
    pub(crate) counters: JoinCounters,
    pub(crate) windows: Vec<WindowView>,
    pub(crate) delays: LabelDelays,
    /// The state of the collapse detector.
    pub alarm: AlarmView,
    pub(crate) predicted_rates: PredictedRates,
    /// Empty unless requested.
    pub(crate) attributions: Attributions,
    pub(crate) input_status: InputStatus,
    /// A daemon's latest false negatives, or all misclassified cases of a log. Empty unless requested.
    pub(crate) misclassifications: Vec<Misclassification>,
    pub(crate) omissions: Omissions,
    /// The results of the root-cause searches. The driver sets them, since a search takes longer than a snapshot.
    pub(crate) explanations: Vec<Explanation>,
    totals: Option<[SparseMatrix; 2]>,
    recent_scores: WindowAggregate,
    versions: VersionHistory,
    coverage: CoverageIndex,
    /// Coverage by the champion's predicted class; `None` unless the model is a challenger.
    champion_coverage: Option<CoverageIndex>,
    segment_dictionary: Arc<SegmentDictionary>,
    /// The time at which the windows end.
    pub(crate) now: Millis,
}

/// The inputs of a [`ModelView`] that the daemon and `eval` compute differently.
pub(crate) struct ViewParts {
    pub windows: Vec<WindowSnapshot>,
    pub recent_scores: WindowAggregate,
    pub alarm: AlarmView,
    pub totals: Option<[SparseMatrix; 2]>,
    pub misclassifications: Vec<Misclassification>,
}

/// One pair whose predicted class differs from its actual class.
#[derive(Clone)]
pub(crate) struct Misclassification {
    pub id: Option<IdHash>,
    /// Empty if the engine did not receive the id as text.
    pub id_text: Box<str>,
    pub prediction: Prediction,
    pub pair: Pair,
}

/// The progress of the model's sources.
#[derive(Clone, Copy, Default)]
pub(crate) struct InputStatus {
    pub watermark: Millis,
    /// A source of the model's outcomes has stopped.
    pub outcomes_stalled: bool,
    pub predictions_stalled: bool,
    /// Of the sources of the model's outcomes. `None` in `eval`, and before the first outcome.
    pub outcome_arrivals: Option<ArrivalSummary>,
}

/// A snapshot of one window, with caches of what is derived from it.
pub(crate) struct WindowView {
    pub spec: WindowSpec,
    pub provisional: Option<ProvisionalReason>,
    /// Empty unless requested.
    pub buckets: Vec<TimeBucket>,
    aggregate: WindowAggregate,
    sorted_segments: OnceLock<Vec<(CellKey, Weight)>>,
    correction: OnceLock<Correction>,
    /// The corrected scores, and the reason, if any, why only their ROC AUC is defined.
    score_distribution: OnceLock<Result<(ScoreDistribution, Option<UndefinedReason>), UndefinedReason>>,
}

impl WindowView {
    /// Creates a view whose caches are empty.
    fn new(spec: WindowSpec, provisional: Option<ProvisionalReason>, snapshot: WindowSnapshot) -> Self {
        Self {
            spec,
            provisional,
            buckets: snapshot.buckets,
            aggregate: snapshot.aggregate,
            sorted_segments: OnceLock::new(),
            correction: OnceLock::new(),
            score_distribution: OnceLock::new(),
        }
    }

    /// Returns whether the buckets are by outcome time, as opposed to prediction time.
    pub(crate) fn is_by_outcome_time(&self) -> bool {
        matches!(self.spec.kind, WindowKind::OutcomeTime { .. })
    }

    fn iter_segment_cells(&self, segment: SegmentKey) -> impl Iterator<Item = MatrixCell> {
        let sorted = self.sorted_segments.get_or_init(|| {
            let mut cells: Vec<(CellKey, Weight)> =
                self.aggregate.segments.0.iter().map(|(&key, &weight)| (key, weight)).collect();
            cells.sort_unstable_by_key(|&(key, _)| key);
            cells
        });
        let cells = sorted[sorted.partition_point(|(key, _)| key.segment < segment)..].iter();
        cells.take_while(move |(key, _)| key.segment == segment).map(|&(key, weight)| MatrixCell {
            actual: key.actual,
            predicted: key.predicted,
            weight,
        })
    }
}

/// One value of one dimension.
pub(crate) struct SegmentView<'a> {
    pub dimension: &'a str,
    pub value: Arc<str>,
    pub key: SegmentKey,
}

impl SegmentView<'_> {
    /// Returns the segment's Prometheus labels.
    pub(crate) fn labels(&self) -> [(&str, &str); 2] {
        [("dimension", self.dimension), ("segment", &self.value)]
    }
}

impl std::fmt::Display for SegmentView<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}={}", self.dimension, self.value)
    }
}

impl ModelView {
    /// Creates the view at `now`. `parts.windows` must be in the order of the spec's windows.
    pub(crate) fn new(
        name: &str,
        stats: CumulativeStats,
        segment_dictionary: Arc<SegmentDictionary>,
        parts: ViewParts,
        now: Millis,
        input_status: InputStatus,
    ) -> Self {
        let ViewParts { windows, recent_scores, alarm, totals, misclassifications } = parts;
        let is_stalled = input_status.outcomes_stalled;
        let inputs = stats.create_coverage_inputs(totals.as_ref(), input_status.watermark.min(now), is_stalled);
        let coverage = CoverageIndex::new(inputs, Stratification::Predicted);
        let champion_coverage =
            stats.spec.outcomes_of.is_some().then(|| CoverageIndex::new(inputs, Stratification::Champion));
        let CumulativeStats { spec, counters, delays, versions, prediction_counts, .. } = stats;
        let history_length = counters.first_prediction_time.map_or(0, |first| now - first);
        let build_window = |(window, snapshot): (&WindowSpec, WindowSnapshot)| {
            let provisional = delays.find_provisional_reason(&spec, window.kind, history_length, is_stalled);
            WindowView::new(window.clone(), provisional, snapshot)
        };
        let windows = spec.windows.iter().zip(windows).map(build_window).collect();
        let mut view = Self {
            name: name.to_owned(),
            predicted_rates: PredictedRates::new(prediction_counts, spec.classes.len()),
            spec,
            counters,
            windows,
            delays,
            alarm,
            attributions: Attributions::default(),
            input_status,
            misclassifications,
            omissions: Omissions::default(),
            explanations: Vec::new(),
            totals,
            recent_scores,
            versions,
            coverage,
            champion_coverage,
            segment_dictionary,
            now,
        };
        view.alarm.sort_collapses(&view.segment_dictionary);
        view.correct_alarm();
        view
    }

    /// A challenger has no outcome events, so it reports the time that `get_last_outcome_time` gives for its champion.
    pub(crate) fn inherit_last_outcome_time(&mut self, get_last_outcome_time: impl FnOnce(&str) -> Option<Millis>) {
        if let Some(champion) = &self.spec.outcomes_of {
            self.counters.last_outcome_time = get_last_outcome_time(champion);
        }
    }

    /// Returns the matrix of all pairs that a daemon has added, then of all that it has retracted; `None` in `eval`.
    pub(crate) fn build_total_matrices(&self) -> Option<[ConfusionMatrix; 2]> {
        let build_matrix = |cells: &SparseMatrix| {
            ConfusionMatrix::new(self.spec.classes.len(), cells.iter_segment_cells(SegmentKey::OVERALL))
        };
        Some(self.totals.as_ref()?.each_ref().map(build_matrix))
    }

    /// Returns the segments that contain `prediction`, without the whole model.
    pub(crate) fn list_prediction_segments(&self, prediction: &Prediction) -> Vec<SegmentView<'_>> {
        let mut segments = Vec::new();
        SegmentKey::for_each_key(&prediction.segments[..self.spec.dimensions.len()], |segment| {
            segments.push(self.resolve_segment(segment))
        });
        segments.split_off(1)
    }

    /// Returns the active collapse to report first: the whole model's earliest, with one that pages before one that does
    /// not, else a segment's; `None` if there is none.
    pub(crate) fn find_lead_collapse(&self) -> Option<(SegmentKey, ClassIndex, Collapse)> {
        let classes = self.spec.class_indexes().zip(&self.alarm.classes).rev();
        let overall_collapses =
            classes.filter_map(|(class, alarm)| Some((SegmentKey::OVERALL, class, alarm.collapse?)));
        let find_segment_collapse = || self.alarm.iter_active_segment_collapses().next().copied();
        overall_collapses
            .min_by_key(|&(_, class, collapse)| (!self.alarm.classes[usize::from(class)].is_paging, collapse.fired_at))
            .or_else(find_segment_collapse)
    }

    /// Returns the class to report first: a collapsed one, else the positive one, else the one with the lowest recall.
    pub(crate) fn select_lead_class(&self) -> ClassIndex {
        let get_alarm = |class: ClassIndex| &self.alarm.classes[usize::from(class)];
        let collapsed = self.find_lead_collapse().map(|(_, class, _)| class);
        let get_recall = |class: ClassIndex| get_alarm(class).baseline_recall().unwrap_or(f64::MAX);
        let find_lowest_recall = || self.spec.class_indexes().min_by(|&a, &b| get_recall(a).total_cmp(&get_recall(b)));
        collapsed.or(self.spec.positive).or_else(find_lowest_recall).unwrap_or(0)
    }

    /// Returns the window called `name`; `None` if the model has none.
    pub(crate) fn find_window(&self, name: &str) -> Option<&WindowView> {
        self.windows.iter().find(|window| window.spec.name == name)
    }

    /// Returns the window to report first. It prefers a non-empty window, then one that is not provisional, then the
    /// longest.
    pub(crate) fn select_lead_window(&self) -> &WindowView {
        let compute_priority = |window: &&WindowView| {
            let length =
                window.spec.kind.length().unwrap_or(if window.spec.kind == WindowKind::All { Millis::MAX } else { 0 });
            (!window.aggregate.weights.0.is_empty(), window.provisional.is_none(), length)
        };
        self.windows.iter().rev().max_by_key(compute_priority).expect("a model has a window")
    }

    /// Returns the dimension name and the value of `segment`.
    pub(crate) fn resolve_segment(&self, segment: SegmentKey) -> SegmentView<'_> {
        SegmentView {
            dimension: &self.spec.dimensions[usize::from(segment.dimension)],
            value: self.segment_dictionary.get_value(segment),
            key: segment,
        }
    }

    /// Returns the segments that occur in any window and are not omitted, sorted by dimension and value.
    pub(crate) fn list_segments(&self) -> Vec<SegmentView<'_>> {
        let cells = self.windows.iter().flat_map(|window| window.aggregate.segments.0.keys());
        let distinct: foldhash::HashSet<SegmentKey> =
            cells.map(|key| key.segment).filter(|segment| !self.omissions.segments.contains(segment)).collect();
        let mut segments: Vec<SegmentView> =
            distinct.into_iter().map(|segment| self.resolve_segment(segment)).collect();
        segments.sort_unstable_by(|a, b| (a.key.dimension, &a.value).cmp(&(b.key.dimension, &b.value)));
        segments
    }

    /// Returns the segments' predicted rates that have a warning, sorted by dimension, value and class.
    pub(crate) fn list_segment_warnings(&self) -> Vec<&(SegmentKey, ClassIndex, PredictedRate)> {
        let mut warnings = Vec::from_iter(self.predicted_rates.list_segment_warnings());
        warnings
            .sort_by_key(|&&(segment, class, _)| (segment.dimension, self.segment_dictionary.get_text(segment), class));
        warnings
    }
}
