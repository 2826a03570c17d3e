//! The JSON form of a window: its confusion matrix, and the measures that are computed from it.

use serde::Serialize;

use super::Timestamp;
use super::measures::{IntervalJson, OrderedMap, UndefinedReasons};
use crate::engine::{ModelView, SegmentKey, TimeBucket, WindowView};
use crate::report::notice::{Notice, describe_reason};
use crate::stats::{AVERAGED_MEASURES, CLASS_MEASURES, ConfusionMatrix, MATRIX_MEASURES, MatrixCell, WeightedSample};
use crate::types::model::ModelSpec;

/// The maximum length of `largest_confusions`.
const MAX_LISTED_CONFUSIONS: usize = 20;

/// One non-empty cell of a confusion matrix.
#[derive(Serialize)]
struct CellJson<'a> {
    actual: &'a str,
    predicted: &'a str,
    weight: f64,
}

fn build_cells<'a>(spec: &'a ModelSpec, cells: &[MatrixCell]) -> Vec<CellJson<'a>> {
    let cells = cells.iter().map(|cell| CellJson {
        actual: spec.class_name(cell.actual),
        predicted: spec.class_name(cell.predicted),
        weight: cell.weight.to_f64(),
    });
    cells.collect()
}

/// The one-vs-rest measures of one class. A flattened field that is `None` adds no key.
#[derive(Serialize)]
struct ClassJson<'a> {
    class: &'a str,
    #[serde(flatten)]
    reasons: UndefinedReasons,
    #[serde(flatten)]
    measures: OrderedMap<Option<f64>>,
    #[serde(flatten)]
    intervals: Option<ClassIntervalsJson>,
    #[serde(flatten)]
    value_measures: Option<ValueMeasuresJson>,
}

#[derive(Serialize)]
struct ClassIntervalsJson {
    recall_interval: IntervalJson,
    specificity_interval: IntervalJson,
    precision_interval: IntervalJson,
}

/// The measures that weight each case by its `value`.
#[derive(Serialize)]
struct ValueMeasuresJson {
    value_recall: Option<f64>,
    value_missed: Option<f64>,
}

/// A confusion matrix and its measures.
#[derive(Serialize)]
struct MatrixJson<'a> {
    pairs: f64,
    /// `None` if the cells are omitted to stay within `max_series`.
    confusion: Option<Vec<CellJson<'a>>>,
    classes: Vec<ClassJson<'a>>,
    #[serde(flatten)]
    reasons: UndefinedReasons,
    #[serde(flatten)]
    measures: OrderedMap<Option<f64>>,
    #[serde(flatten)]
    intervals: Option<MatrixIntervalsJson>,
}

#[derive(Serialize)]
struct MatrixIntervalsJson {
    balanced_accuracy_interval: IntervalJson,
    gmean_interval: IntervalJson,
}

impl<'a> MatrixJson<'a> {
    fn without_intervals(model: &'a ModelView, matrix: &ConfusionMatrix) -> Self {
        let classes = model.spec.classes.iter().zip(matrix.iter_one_vs_rest()).map(|(class, counts)| {
            let mut reasons = UndefinedReasons::default();
            let measures = reasons.record_all(&CLASS_MEASURES, &counts);
            ClassJson { class, reasons, measures, intervals: None, value_measures: None }
        });
        let mut reasons = UndefinedReasons::default();
        Self {
            pairs: matrix.total().to_f64(),
            confusion: model.lists_confusion().then(|| build_cells(&model.spec, matrix.cells())),
            classes: classes.collect(),
            measures: reasons.record_all(&MATRIX_MEASURES, matrix),
            reasons,
            intervals: None,
        }
    }

    fn with_intervals(model: &'a ModelView, sample: &WeightedSample) -> Self {
        let mut matrix = Self::without_intervals(model, &sample.matrix);
        for (class, index) in matrix.classes.iter_mut().zip(model.spec.class_indexes()) {
            class.intervals = Some(ClassIntervalsJson {
                recall_interval: sample.recall_interval(index).ok(),
                specificity_interval: sample.specificity_interval(index).ok(),
                precision_interval: sample.precision_interval(index).ok(),
            });
        }
        matrix.intervals = Some(MatrixIntervalsJson {
            balanced_accuracy_interval: sample.balanced_accuracy_interval().ok(),
            gmean_interval: sample.gmean_interval().ok(),
        });
        matrix
    }

    /// Adds the measures of `value_matrix`, whose cells are sums of `value`, to each class.
    fn add_value_measures(&mut self, value_matrix: &ConfusionMatrix) {
        for (class, counts) in self.classes.iter_mut().zip(value_matrix.iter_one_vs_rest()) {
            class.value_measures = Some(ValueMeasuresJson {
                value_recall: class.reasons.record("value_recall", counts.recall()),
                value_missed: class.reasons.record("value_missed", counts.compute_missed_value()),
            });
        }
    }
}

/// The keys that a window has both for a segment and for a whole model.
#[derive(Serialize)]
pub(super) struct WindowJson<'a> {
    window: &'a str,
    /// Why the measures may be biased; `None` if they are not.
    provisional: Option<String>,
    provisional_code: Option<&'static str>,
    #[serde(flatten)]
    matrix: MatrixJson<'a>,
}

impl<'a> WindowJson<'a> {
    fn new(window: &'a WindowView, matrix: MatrixJson<'a>) -> Self {
        Self {
            window: &window.spec.name,
            provisional: window.provisional.map(|reason| reason.to_string()),
            provisional_code: window.provisional.map(|reason| reason.code()),
            matrix,
        }
    }

    pub(super) fn for_segment(model: &'a ModelView, window: &'a WindowView, segment: SegmentKey) -> Self {
        Self::new(window, MatrixJson::without_intervals(model, &model.build_matrix(window, segment)))
    }
}

/// One window of a whole model. The reasons for all its undefined measures are in `base`.
#[derive(Serialize)]
pub(super) struct ModelWindowJson<'a> {
    #[serde(flatten)]
    base: WindowJson<'a>,
    #[serde(flatten)]
    averages: OrderedMap<Option<f64>>,
    notice: Option<Notice>,
    weighted_by_coverage: bool,
    /// `None` if no measure depends on label coverage.
    coverage: Option<Vec<CoverageJson<'a>>>,
    /// The matrix under each `label_policy`; `None` unless setting one would define a measure.
    readings: Option<OrderedMap<MatrixJson<'a>>>,
    /// Absent if no costs are configured, and `null` if the cost is undefined.
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<Option<f64>>,
    #[serde(flatten)]
    task_measures: TaskMeasuresJson<'a>,
}

/// The share of the mature predictions of one class that have a label.
#[derive(Serialize)]
struct CoverageJson<'a> {
    predicted: &'a str,
    coverage: Option<f64>,
}

/// The keys that depend on the number of classes.
#[derive(Serialize)]
#[serde(untagged)]
enum TaskMeasuresJson<'a> {
    Binary { roc_auc: Option<f64>, average_precision: Option<f64> },
    Multiclass { largest_confusions: Vec<CellJson<'a>> },
}

impl<'a> ModelWindowJson<'a> {
    pub(super) fn new(model: &'a ModelView, window: &'a WindowView) -> Self {
        let sample = model.build_sample(window);
        let mut matrix = MatrixJson::with_intervals(model, &sample);
        if let Some(value_matrix) = model.build_value_matrix(window) {
            matrix.add_value_measures(&value_matrix);
        }
        let reasons = &mut matrix.reasons;
        Self {
            averages: reasons.record_all(&AVERAGED_MEASURES, &sample.matrix),
            notice: model.find_actionable_reason(window).and_then(describe_reason),
            weighted_by_coverage: model.is_weighted(window),
            coverage: model.depends_on_coverage(window).then(|| build_coverage(model, window)),
            readings: build_policy_matrices(model, window),
            cost: model.compute_cost(window).map(|cost| reasons.record("cost", cost)),
            task_measures: build_task_measures(model, window, &sample.matrix, reasons),
            base: WindowJson::new(window, matrix),
        }
    }
}

fn build_coverage<'a>(model: &'a ModelView, window: &WindowView) -> Vec<CoverageJson<'a>> {
    let classes = model.spec.classes.iter().zip(model.compute_coverage(window));
    classes.map(|(predicted, coverage)| CoverageJson { predicted, coverage: coverage.ok() }).collect()
}

fn build_policy_matrices<'a>(model: &'a ModelView, window: &WindowView) -> Option<OrderedMap<MatrixJson<'a>>> {
    let samples = model.compute_policy_alternatives(window)?;
    let matrices = samples.map(|(policy, sample)| (policy.get_name(), MatrixJson::with_intervals(model, &sample)));
    Some(OrderedMap(matrices.into()))
}

fn build_task_measures<'a>(
    model: &'a ModelView,
    window: &WindowView,
    matrix: &ConfusionMatrix,
    reasons: &mut UndefinedReasons,
) -> TaskMeasuresJson<'a> {
    if model.spec.classes.len() > 2 {
        let mut cells = matrix.list_largest_confusions();
        cells.truncate(MAX_LISTED_CONFUSIONS);
        return TaskMeasuresJson::Multiclass { largest_confusions: build_cells(&model.spec, &cells) };
    }
    let roc_auc = model.get_score_distribution(window).map(|scores| scores.roc_auc());
    let average_precision = model.get_unstratified_score_distribution(window).map(|scores| scores.average_precision());
    TaskMeasuresJson::Binary {
        roc_auc: reasons.record("roc_auc", roc_auc),
        average_precision: reasons.record("average_precision", average_precision),
    }
}

/// One time bucket of a window.
#[derive(Serialize)]
pub(super) struct TimeBucketJson<'a> {
    start: Timestamp,
    end: Timestamp,
    #[serde(flatten)]
    matrix: MatrixJson<'a>,
}

impl<'a> TimeBucketJson<'a> {
    pub(super) fn new(model: &'a ModelView, window: &WindowView, bucket: &TimeBucket) -> Self {
        Self {
            start: Timestamp(bucket.time_range.start),
            end: Timestamp(bucket.time_range.end),
            matrix: MatrixJson::with_intervals(model, &model.build_bucket_sample(window, bucket)),
        }
    }
}
