//! Classification measures, as pure functions of counts.

pub(crate) mod adjustment;
pub(crate) mod attribution;
pub(crate) mod calibration;
pub(crate) mod comparison;
pub(crate) mod confidence_interval;
pub(crate) mod confusion_matrix;
pub(crate) mod curves;
pub(crate) mod named_metrics;
pub(crate) mod score_quality;
mod threshold;

pub(crate) use self::adjustment::{SelectionBias, UnknownCells, WeightingMode};
pub(crate) use self::attribution::DropCounts;
pub(crate) use self::calibration::{CalibrationBin, PerformanceEstimate};
pub(crate) use self::comparison::{BootstrapComparison, CaseGroup, MeasureDifference};
pub(crate) use self::confidence_interval::{CellWeights, ConfidenceInterval, WeightSums, WeightedSample};
pub(crate) use self::confusion_matrix::{ConfusionMatrix, MatrixCell, OneVsRest, Weight};
pub(crate) use self::curves::{OperatingPoint, ScoreDistribution, ScoreGroup};
pub(crate) use self::named_metrics::{
    AVERAGED_MEASURES, CLASS_INTERVALS, CLASS_MEASURES, MATRIX_INTERVALS, MATRIX_MEASURES, MeasureDefinition,
};
pub(crate) use self::score_quality::{check_readable_scores, looks_like_confidence};

use self::adjustment::{CellMask, FN, FP, TN, TP};
use crate::types::model::ClassIndex;

/// Why a measure has no value. Only a renderer converts this to `NaN` or `null`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum UndefinedReason {
    /// The window contains no pair.
    #[error("no pairs")]
    EmptyWindow,
    /// TP + FN is 0.
    #[error("no actual member")]
    NoActualPositives,
    /// TN + FP is 0.
    #[error("no actual non-member")]
    NoActualNegatives,
    /// TP + FP is 0.
    #[error("never predicted")]
    NeverPredicted,
    /// The measure averages recalls, and one of them is undefined.
    #[error("a class's recall is undefined")]
    UndefinedRecall,
    /// The denominator of the Matthews correlation is 0.
    #[error("only one class is actual or predicted")]
    NoVariance,
    /// No event of the kind that the measure counts has been received.
    #[error("no events")]
    NoEvents,
    /// The detector has too few settled cases for a baseline.
    #[error("too few settled cases")]
    NoBaseline,
    /// One of the two classes has no pair with a score.
    #[error("a class has no scored pair")]
    NoScores,
    /// A score is outside 0 to 1, or low scores are positive.
    #[error("the scores are not probabilities")]
    NotProbabilities,
    /// The labelled pairs are too few or too biased to calibrate the scores.
    #[error("the settled labels cannot calibrate these scores")]
    Uncalibrated,
    /// The recent predictions imply too few positives for an estimate.
    #[error("too few recent cases")]
    FewRecentCases,
    /// The measure depends on prevalence, and the window samples each class separately.
    #[error("the window samples each class separately")]
    StratifiedSample,
    #[error(
        "reused_ids: many ids have several different predictions; set join = \"as_of\" (--join as_of), or map a \
         unique id with --field id=NAME"
    )]
    /// An id does not identify one decision.
    ReusedIds,
    #[error(
        "ambiguous_scores: `score` predicts the positive class where an unmapped label names the negative one; set \
         score_type = \"confidence\" if it is the confidence in that label, or else \"positive_class\""
    )]
    /// The predicted class of some records depends on `score_type`, which is not set.
    AmbiguousScores,
    #[error(
        "confidence_scores: `score` looks like the confidence in the predicted class; set score_type = \"confidence\" \
         (--score-type confidence), or \"positive_class\" if it is not"
    )]
    /// The scores appear to be the confidence in the predicted class.
    ConfidenceScores,
    /// Too many scores cannot be parsed. Contains the weight of their pairs, rounded up.
    #[error("unreadable_scores: pairs with an unreadable `score`: {0}; `recallmon check` shows the values")]
    UnreadableScores(u64),
    /// The probability of a label depends on the predicted class.
    #[error("selective_labels: {0}")]
    SelectiveLabels(SelectionBias),
}

impl From<SelectionBias> for UndefinedReason {
    fn from(bias: SelectionBias) -> Self {
        Self::SelectiveLabels(bias)
    }
}

impl UndefinedReason {
    /// Returns the stable snake_case code that reports publish.
    pub(crate) fn code(self) -> &'static str {
        self.into()
    }

    /// Returns whether the user must change a setting or the input. The message of such a reason starts with its code.
    pub(crate) fn is_actionable(self) -> bool {
        self.affects_every_ratio()
            || matches!(self, Self::ConfidenceScores | Self::UnreadableScores(_) | Self::SelectiveLabels(_))
    }

    /// Returns whether the pairs themselves may be wrong, so that no ratio of the model is defined.
    pub(crate) fn affects_every_ratio(self) -> bool {
        matches!(self, Self::ReusedIds | Self::AmbiguousScores)
    }
}

/// The largest `value` of a prediction.
pub(crate) const MAX_VALUE: f64 = 1e15;

/// The value of a measure, or the reason why it has none.
pub(crate) type Measure = Result<f64, UndefinedReason>;

/// A relative difference below this is floating-point rounding error.
pub(crate) const ROUNDING_ERROR: f64 = 1e-12;

/// Returns `numerator / denominator`, or `undefined_reason` unless `denominator` is positive.
pub(crate) fn ratio(numerator: f64, denominator: f64, undefined_reason: UndefinedReason) -> Measure {
    if denominator > 0.0 { Ok(numerator / denominator) } else { Err(undefined_reason) }
}

fn weight_ratio(numerator: Weight, denominator: Weight, undefined_reason: UndefinedReason) -> Measure {
    ratio(numerator.to_f64(), denominator.to_f64(), undefined_reason)
}

/// Fails for a stratified sample. Called by the measures that depend on class prevalence.
fn ensure_unstratified(is_stratified: bool) -> Result<(), UndefinedReason> {
    if is_stratified { Err(UndefinedReason::StratifiedSample) } else { Ok(()) }
}

fn geometric_mean(recalls: impl ExactSizeIterator<Item = Measure>) -> Measure {
    // Take the roots first: the product of many recalls would underflow to 0.
    let exponent = 1.0 / recalls.len() as f64;
    recalls.map(|recall| Ok(recall.or(Err(UndefinedReason::UndefinedRecall))?.powf(exponent))).product()
}

impl OneVsRest {
    /// TP + FN
    pub(crate) fn support(&self) -> Weight {
        self.true_positives + self.false_negatives
    }

    /// TP + FP
    pub(crate) fn predicted_positives(&self) -> Weight {
        self.true_positives + self.false_positives
    }

    fn actual_negatives(&self) -> Weight {
        self.true_negatives + self.false_positives
    }

    fn evaluate_ratio(&self, required: CellMask, formula: fn(&Self) -> Measure) -> Measure {
        self.evaluate(required, WeightingMode::resolve_ratio, formula)
    }

    /// Returns TP + FN, weighted by inverse coverage where that is applied.
    fn compute_weighted_support(&self) -> Measure {
        self.evaluate(TP | FN, WeightingMode::resolve_sum, |cells| Ok(cells.support().to_f64()))
    }

    /// Returns the class's total value, in a matrix whose cells are sums of `value`.
    pub(crate) fn compute_total_value(&self) -> Measure {
        self.evaluate(TP | FN, WeightingMode::resolve_sum, |cells| Ok(cells.support().to_value()))
    }

    /// Returns the value of the class's false negatives, in a matrix whose cells are sums of `value`.
    pub(crate) fn compute_missed_value(&self) -> Measure {
        self.evaluate(FN, WeightingMode::resolve_sum, |cells| Ok(cells.false_negatives.to_value()))
    }

    /// TP / (TP + FN)
    pub(crate) fn recall(&self) -> Measure {
        self.evaluate_ratio(TP | FN, |cells| {
            weight_ratio(cells.true_positives, cells.support(), UndefinedReason::NoActualPositives)
        })
    }

    /// TN / (TN + FP)
    pub(crate) fn specificity(&self) -> Measure {
        self.evaluate_ratio(TN | FP, |cells| {
            ensure_unstratified(cells.is_stratified && cells.is_multiclass)?;
            weight_ratio(cells.true_negatives, cells.actual_negatives(), UndefinedReason::NoActualNegatives)
        })
    }

    /// FP / (FP + TN)
    pub(crate) fn false_positive_ratio(&self) -> Measure {
        self.evaluate_ratio(TN | FP, |cells| {
            ensure_unstratified(cells.is_stratified && cells.is_multiclass)?;
            weight_ratio(cells.false_positives, cells.actual_negatives(), UndefinedReason::NoActualNegatives)
        })
    }

    /// TP / (TP + FP)
    pub(crate) fn precision(&self) -> Measure {
        self.evaluate_ratio(TP | FP, |cells| {
            ensure_unstratified(cells.is_stratified)?;
            weight_ratio(cells.true_positives, cells.predicted_positives(), UndefinedReason::NeverPredicted)
        })
    }

    /// 2TP / (2TP + FP + FN), and undefined wherever recall is.
    pub(crate) fn f1(&self) -> Measure {
        self.evaluate_ratio(TP | FN | FP, |cells| {
            ensure_unstratified(cells.is_stratified)?;
            cells.recall()?;
            weight_ratio(
                cells.true_positives + cells.true_positives,
                cells.support() + cells.predicted_positives(),
                UndefinedReason::NoActualPositives,
            )
        })
    }

    /// support / all
    pub(crate) fn prevalence(&self) -> Measure {
        self.evaluate_ratio(TP | FN | FP | TN, |cells| {
            ensure_unstratified(cells.is_stratified)?;
            weight_ratio(cells.support(), cells.support() + cells.actual_negatives(), UndefinedReason::EmptyWindow)
        })
    }
}

impl ConfusionMatrix {
    /// correct / all
    pub(crate) fn accuracy(&self) -> Measure {
        self.evaluate_ratio(|matrix| {
            ensure_unstratified(matrix.is_stratified)?;
            let correct = matrix.iter_one_vs_rest().fold(Weight::ZERO, |sum, class| sum + class.true_positives);
            weight_ratio(correct, matrix.total(), UndefinedReason::EmptyWindow)
        })
    }

    /// The mean of the classes' recalls.
    pub(crate) fn balanced_accuracy(&self) -> Measure {
        self.evaluate_ratio(|matrix| matrix.macro_average(OneVsRest::recall).or(Err(UndefinedReason::UndefinedRecall)))
    }

    /// The geometric mean of the classes' recalls.
    pub fn gmean(&self) -> Measure {
        self.evaluate_ratio(|matrix| geometric_mean(matrix.iter_one_vs_rest().map(|class| class.recall())))
    }

    /// The mean of a measure over the classes.
    pub(crate) fn macro_average(&self, compute_measure: fn(&OneVsRest) -> Measure) -> Measure {
        self.evaluate_ratio(|matrix| {
            Ok(matrix.iter_one_vs_rest().map(|class| compute_measure(&class)).sum::<Measure>()?
                / matrix.class_count() as f64)
        })
    }

    /// The mean of a measure, with each class weighted by its support.
    pub(crate) fn weighted_average(&self, compute_measure: fn(&OneVsRest) -> Measure) -> Measure {
        self.evaluate_ratio(|matrix| {
            matrix.accuracy()?;
            let supported_classes = matrix.iter_one_vs_rest().filter(|class| class.support() != Weight::ZERO);
            // Dividing last gives a perfect model exactly 1; the rounded class shares need not sum to 1.
            let sum = supported_classes
                .map(|class| Ok(compute_measure(&class)? * class.support().to_f64()))
                .sum::<Measure>()?;
            Ok((sum / matrix.total().to_f64()).min(1.0))
        })
    }

    /// The total cost. Each entry of `costs` is an actual class, a predicted class and the cost of one such pair.
    pub(crate) fn cost(&self, costs: &[(ClassIndex, ClassIndex, f64)]) -> Measure {
        let required = costs.iter().map(|&(actual, predicted, _)| (actual, predicted));
        self.evaluate_sum(required, |matrix| {
            ensure_unstratified(matrix.is_stratified)?;
            Ok(costs
                .iter()
                .fold(0.0, |sum, &(actual, predicted, cost)| sum + cost * matrix.get(actual, predicted).to_f64()))
        })
    }

    /// Matthews correlation, computed from per-class sums to minimize floating-point cancellation.
    pub(crate) fn mcc(&self) -> Measure {
        self.evaluate_ratio(|matrix| {
            matrix.accuracy()?;
            let sum_products = |get_factors: &dyn Fn(OneVsRest) -> (Weight, Weight)| -> f64 {
                matrix.iter_one_vs_rest().map(get_factors).map(|(left, right)| left.to_f64() * right.to_f64()).sum()
            };
            let actual_variance = sum_products(&|class| (class.support(), class.actual_negatives()));
            let predicted_variance =
                sum_products(&|class| (class.predicted_positives(), matrix.total() - class.predicted_positives()));
            let variance_product = actual_variance * predicted_variance;
            if variance_product == 0.0 {
                return Err(UndefinedReason::NoVariance);
            }
            let concordant = sum_products(&|class| (class.true_positives, class.true_negatives));
            let discordant = sum_products(&|class| (class.false_positives, class.false_negatives));
            Ok((concordant - discordant) / variance_product.sqrt())
        })
    }
}
