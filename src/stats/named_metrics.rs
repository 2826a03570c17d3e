//! The tables of named measures that all report formats share.

use super::Measure;
use super::confidence_interval::{ConfidenceInterval, WeightedSample};
use super::confusion_matrix::{ConfusionMatrix, OneVsRest};
use crate::types::model::ClassIndex;

/// A measure of `T`, with its name in Prometheus (after `recallmon_`) and in JSON.
pub(crate) struct MeasureDefinition<T> {
    pub metric_name: &'static str,
    pub help: &'static str,
    pub compute: fn(&T) -> Measure,
}

impl<T> MeasureDefinition<T> {
    const fn new(metric_name: &'static str, help: &'static str, compute: fn(&T) -> Measure) -> Self {
        Self { metric_name, help, compute }
    }

    /// Returns the measure's key in JSON reports.
    pub(crate) fn json_key(&self) -> &'static str {
        match self.metric_name {
            "false_positive_ratio" => self.metric_name,
            metric_name => metric_name.trim_end_matches("_ratio"),
        }
    }
}

/// The measures of one class against the rest.
pub(crate) const CLASS_MEASURES: [MeasureDefinition<OneVsRest>; 7] = [
    MeasureDefinition::new("support", "Actual members of the class, by weight: TP + FN.", |class| {
        Ok(class.support().to_f64())
    }),
    MeasureDefinition::new("recall_ratio", "TP / (TP + FN). NaN with no actual member.", OneVsRest::recall),
    MeasureDefinition::new(
        "specificity_ratio",
        "TN / (TN + FP). NaN with no actual non-member.",
        OneVsRest::specificity,
    ),
    MeasureDefinition::new(
        "false_positive_ratio",
        "FP / (FP + TN). NaN with no actual non-member.",
        OneVsRest::false_positive_ratio,
    ),
    MeasureDefinition::new(
        "precision_ratio",
        "TP / (TP + FP). NaN if the class was never predicted.",
        OneVsRest::precision,
    ),
    MeasureDefinition::new("f1_ratio", "2TP / (2TP + FP + FN). NaN with no actual member.", OneVsRest::f1),
    MeasureDefinition::new(
        "prevalence_ratio",
        "The class's share of all pairs. NaN in an empty window.",
        OneVsRest::prevalence,
    ),
];

/// The measures of a whole confusion matrix.
pub(crate) const MATRIX_MEASURES: [MeasureDefinition<ConfusionMatrix>; 4] = [
    MeasureDefinition::new(
        "accuracy_ratio",
        "The share of pairs predicted correctly. NaN in an empty window.",
        ConfusionMatrix::accuracy,
    ),
    MeasureDefinition::new(
        "balanced_accuracy_ratio",
        "The mean of the classes' recalls. NaN if any is.",
        ConfusionMatrix::balanced_accuracy,
    ),
    MeasureDefinition::new(
        "gmean_ratio",
        "The geometric mean of the classes' recalls. NaN if any is.",
        ConfusionMatrix::gmean,
    ),
    MeasureDefinition::new(
        "mcc",
        "Matthews correlation. NaN if only one class is actual or predicted.",
        ConfusionMatrix::mcc,
    ),
];

/// Averages over the classes. Recall is omitted: its averages are the balanced accuracy and the accuracy.
pub(crate) const AVERAGED_MEASURES: [MeasureDefinition<ConfusionMatrix>; 4] = [
    MeasureDefinition::new("macro_precision_ratio", "The mean of the classes' precisions. NaN if any is.", |matrix| {
        matrix.macro_average(OneVsRest::precision)
    }),
    MeasureDefinition::new("macro_f1_ratio", "The mean of the classes' F1. NaN if any is.", |matrix| {
        matrix.macro_average(OneVsRest::f1)
    }),
    MeasureDefinition::new("weighted_precision_ratio", "The classes' precisions, weighted by support.", |matrix| {
        matrix.weighted_average(OneVsRest::precision)
    }),
    MeasureDefinition::new("weighted_f1_ratio", "The classes' F1, weighted by support.", |matrix| {
        matrix.weighted_average(OneVsRest::f1)
    }),
];

type ClassIntervalFn = fn(&WeightedSample, ClassIndex) -> ConfidenceInterval;
type MatrixIntervalFn = fn(&WeightedSample) -> ConfidenceInterval;

/// The per-class measures that have a confidence interval, by JSON key.
pub(crate) const CLASS_INTERVALS: [(&str, ClassIntervalFn); 3] = [
    ("recall", WeightedSample::recall_interval),
    ("specificity", WeightedSample::specificity_interval),
    ("precision", WeightedSample::precision_interval),
];
/// The whole-matrix measures that have a confidence interval, by JSON key.
pub(crate) const MATRIX_INTERVALS: [(&str, MatrixIntervalFn); 2] =
    [("balanced_accuracy", WeightedSample::balanced_accuracy_interval), ("gmean", WeightedSample::gmean_interval)];
