//! 95% confidence intervals: Clopper-Pearson, generalized to weighted counts.

use std::collections::BTreeMap;

use statrs::distribution::{Beta, ContinuousCDF};

use super::UndefinedReason;
use super::adjustment::{UnknownCells, WeightingMode};
use super::confusion_matrix::{ConfusionMatrix, MatrixCell, OneVsRest, Weight};
use crate::types::model::ClassIndex;

const TAIL_PROBABILITY: f64 = 0.025;
const NORMAL_QUANTILE: f64 = 1.959_964;
/// Above this many successes and failures the log odds are nearly normal, and the exact quantile converges slowly.
const NORMAL_APPROXIMATION_MIN_CASES: f64 = 1000.0;
const MAX_BETA_SHAPE: f64 = 1e6;

/// The lower and the upper limit of a 95% interval.
pub type ConfidenceInterval = Result<(f64, f64), UndefinedReason>;

/// A sum of weights, with the sum of their squares.
#[derive(Clone, Copy, Debug, Default)]
pub struct WeightSums {
    /// The sum of the weights.
    pub weight: f64,
    /// The sum of the squared weights.
    pub squared_weight: f64,
}

impl std::ops::Add for WeightSums {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { weight: self.weight + other.weight, squared_weight: self.squared_weight + other.squared_weight }
    }
}

impl WeightSums {
    /// Returns the mean weight of a case drawn with probability proportional to its weight; 0 if there is no case.
    pub(crate) fn size_biased_mean_weight(self) -> f64 {
        if self.weight > 0.0 { (self.squared_weight / self.weight).clamp(f64::MIN_POSITIVE, self.weight) } else { 0.0 }
    }

    /// Returns the sums with every weight multiplied by `factor`.
    pub(crate) fn scale(self, factor: f64) -> Self {
        Self { weight: self.weight * factor, squared_weight: self.squared_weight * factor * factor }
    }

    /// Returns Kish's effective sample size: the number of equally weighted cases with the same variance.
    pub(crate) fn effective_sample_size(self) -> f64 {
        if self.weight > 0.0 { self.weight / self.size_biased_mean_weight() } else { 0.0 }
    }
}

/// The weight sums of one cell of a confusion matrix.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CellWeights {
    pub actual: ClassIndex,
    pub predicted: ClassIndex,
    pub weight_sums: WeightSums,
}

/// A confusion matrix with the inputs of its intervals: the weights that are not 1, and their squares.
pub struct WeightedSample {
    /// The weights of all pairs.
    pub(crate) matrix: ConfusionMatrix,
    pub(crate) non_unit_weights: ConfusionMatrix,
    pub(crate) non_unit_squared_weights: ConfusionMatrix,
    /// The same pairs weighted by inverse coverage, up to a common factor. `None` if they are taken as they are.
    weighted: Option<(Box<WeightedSample>, WeightingMode)>,
}

impl WeightedSample {
    /// Creates a sample whose pairs are taken as they are.
    pub fn new(
        matrix: ConfusionMatrix,
        non_unit_weights: ConfusionMatrix,
        non_unit_squared_weights: ConfusionMatrix,
    ) -> Self {
        Self { matrix, non_unit_weights, non_unit_squared_weights, weighted: None }
    }

    /// Returns the sample with its matrix replaced by one of the same cells.
    pub(crate) fn map_matrix(self, map: impl FnOnce(ConfusionMatrix) -> ConfusionMatrix) -> Self {
        Self { matrix: map(self.matrix), ..self }
    }

    /// Returns the sample with measures and intervals that allow for `weighted_cells`, which may repeat, and `unknown`.
    pub(crate) fn adjust(
        self,
        weighted_cells: impl Iterator<Item = CellWeights>,
        mode: WeightingMode,
        unknown: Option<UnknownCells>,
    ) -> Self {
        let mut cell_sums: BTreeMap<(ClassIndex, ClassIndex), WeightSums> = BTreeMap::new();
        for cell in weighted_cells {
            let weight_sums = cell_sums.entry((cell.actual, cell.predicted)).or_default();
            *weight_sums = *weight_sums + cell.weight_sums;
        }
        let class_count = self.matrix.class_count();
        let build_matrix = |convert: &dyn Fn(WeightSums) -> Weight| {
            let cells = cell_sums.iter().map(|(&(actual, predicted), &weight_sums)| MatrixCell {
                actual,
                predicted,
                weight: convert(weight_sums),
            });
            ConfusionMatrix::new(class_count, cells)
        };
        // Intervals are scale-invariant. Scaling the largest weight to 1 keeps the squares within the fixed-point range.
        let scale = cell_sums
            .values()
            .map(|weight_sums| weight_sums.size_biased_mean_weight())
            .fold(f64::MIN_POSITIVE, f64::max)
            .recip();
        let weights = build_matrix(&|weight_sums| Weight::from_f64(weight_sums.scale(scale).weight));
        let squares = build_matrix(&|weight_sums| Weight::from_squares(weight_sums.scale(scale).squared_weight));
        Self {
            matrix: self
                .matrix
                .adjust(Some((build_matrix(&|weight_sums| Weight::from_f64(weight_sums.weight)), mode)), unknown),
            weighted: Some((Box::new(Self::new(weights.clone(), weights, squares)), mode)),
            ..self
        }
    }

    /// Iterates over the raw weight sums of the non-empty cells.
    pub(crate) fn iter_cells(&self) -> impl Iterator<Item = CellWeights> {
        self.matrix.cells().iter().map(|&MatrixCell { actual, predicted, .. }| CellWeights {
            actual,
            predicted,
            weight_sums: self.compute_weight_sums(|matrix| matrix.get(actual, predicted)),
        })
    }

    /// Returns the typical weight of an actual member of `class`, including inverse coverage where that is applied.
    pub(crate) fn compute_typical_weight(&self, class: ClassIndex) -> f64 {
        let sum_support = |sample: &Self| sample.compute_weight_sums(|matrix| matrix.get_one_vs_rest(class).support());
        match &self.weighted {
            Some((weighted, WeightingMode::Estimate)) => {
                self.matrix.get_one_vs_rest(class).compute_weighted_support().unwrap_or(0.0)
                    / sum_support(weighted).effective_sample_size()
            }
            _ => sum_support(self).size_biased_mean_weight(),
        }
    }

    /// Applies `compute` to the TP, FN, FP and TN of `class`. While the weights are only verified, the result spans
    /// both the counted and the weighted interval.
    fn compute_limits(&self, class: ClassIndex, compute: fn([WeightSums; 4]) -> (f64, f64)) -> (f64, f64) {
        match &self.weighted {
            None => compute(self.compute_class_cells(class)),
            Some((weighted, WeightingMode::Estimate)) => compute(weighted.compute_class_cells(class)),
            Some((weighted, WeightingMode::Verify)) => {
                let [counted, weighted] = [self, weighted].map(|sample| compute(sample.compute_class_cells(class)));
                (counted.0.min(weighted.0), counted.1.max(weighted.1))
            }
        }
    }

    /// Returns the weight sums of the cell, or sum of cells, that `select_weight` reads from a matrix.
    pub(crate) fn compute_weight_sums(&self, select_weight: impl Fn(&ConfusionMatrix) -> Weight) -> WeightSums {
        let weight = select_weight(&self.matrix);
        WeightSums {
            weight: weight.to_f64(),
            squared_weight: (weight - select_weight(&self.non_unit_weights)).to_f64()
                + select_weight(&self.non_unit_squared_weights).to_square(),
        }
    }

    /// Returns the TP, FN, FP and TN of `class`.
    fn compute_class_cells(&self, class: ClassIndex) -> [WeightSums; 4] {
        let cells: [fn(OneVsRest) -> Weight; 4] = [
            |cells| cells.true_positives,
            |cells| cells.false_negatives,
            |cells| cells.false_positives,
            |cells| cells.true_negatives,
        ];
        cells.map(|cell| self.compute_weight_sums(|matrix| cell(matrix.get_one_vs_rest(class))))
    }

    /// Returns the interval of the recall of `class`.
    pub fn recall_interval(&self, class: ClassIndex) -> ConfidenceInterval {
        self.matrix.get_one_vs_rest(class).recall()?;
        Ok(self.compute_limits(class, |[tp, fn_, fp, tn]| compute_proportion_interval((tp, fp), (fn_, tn))))
    }

    /// Returns the interval of the specificity of `class`.
    pub fn specificity_interval(&self, class: ClassIndex) -> ConfidenceInterval {
        self.matrix.get_one_vs_rest(class).specificity()?;
        Ok(self.compute_limits(class, |[tp, fn_, fp, tn]| compute_proportion_interval((tn, fn_), (fp, tp))))
    }

    /// Returns the interval of the precision of `class`.
    pub fn precision_interval(&self, class: ClassIndex) -> ConfidenceInterval {
        self.matrix.get_one_vs_rest(class).precision()?;
        Ok(self.compute_limits(class, |[tp, _, fp, _]| compute_proportion_interval((tp, fp), (fp, tp))))
    }

    /// Returns the interval of the balanced accuracy.
    pub fn balanced_accuracy_interval(&self) -> ConfidenceInterval {
        self.matrix.balanced_accuracy()?;
        self.compute_mean_recall_interval(|recall| recall)
    }

    /// Returns the interval of the G-mean.
    pub fn gmean_interval(&self) -> ConfidenceInterval {
        if self.matrix.gmean()? > 0.0 {
            return self
                .compute_mean_recall_interval(f64::ln)
                .map(|(lower, upper)| (lower.exp(), upper.exp().min(1.0)));
        }
        let class_count = self.matrix.class_count();
        let upper_limits = (0..class_count as ClassIndex)
            .map(|class| Ok(self.recall_interval(class)?.1.powf(1.0 / class_count as f64)));
        Ok((0.0, upper_limits.product::<Result<f64, UndefinedReason>>()?))
    }

    /// Returns the interval of the mean of `transform(recall)`. The recalls are independent, so their distances to each
    /// limit add in quadrature.
    fn compute_mean_recall_interval(&self, transform: fn(f64) -> f64) -> ConfidenceInterval {
        let class_count = self.matrix.class_count();
        let mut sum = 0.0;
        let mut lower_squares = 0.0;
        let mut upper_squares = 0.0;
        for class in 0..class_count as ClassIndex {
            let recall = transform(self.matrix.get_one_vs_rest(class).recall()?);
            let (lower, upper) = self.recall_interval(class)?;
            sum += recall;
            lower_squares += (recall - transform(lower)).powi(2);
            upper_squares += (transform(upper) - recall).powi(2);
        }
        Ok((
            (sum - f64::sqrt(lower_squares)) / class_count as f64,
            (sum + f64::sqrt(upper_squares)) / class_count as f64,
        ))
    }
}

/// Returns the interval of the proportion of successes. Each argument is a cell and the other cell of the same
/// predicted class, which gives the probable weight of a case if the first cell has too few.
pub(super) fn compute_proportion_interval(
    successes: (WeightSums, WeightSums),
    failures: (WeightSums, WeightSums),
) -> (f64, f64) {
    let typical_weight = (successes.0 + failures.0).size_biased_mean_weight();
    let add_one_case = |(observed, same_column): (WeightSums, WeightSums)| {
        let weight = if observed.effective_sample_size() >= 3.0 {
            observed.size_biased_mean_weight()
        } else {
            typical_weight.max((observed + same_column).size_biased_mean_weight())
        };
        observed + WeightSums { weight, squared_weight: weight * weight }
    };
    let min_success_odds = compute_odds_lower_bound(successes.0, add_one_case(failures));
    let min_failure_odds = compute_odds_lower_bound(failures.0, add_one_case(successes));
    (min_success_odds / (1.0 + min_success_odds), 1.0 / (1.0 + min_failure_odds))
}

/// Returns the lower limit of `numerator / denominator`, each modelled as a gamma variable with its mean and variance.
fn compute_odds_lower_bound(numerator: WeightSums, denominator: WeightSums) -> f64 {
    if numerator.weight <= 0.0 {
        return 0.0;
    }
    let odds = numerator.weight / denominator.weight;
    let [alpha, beta] = [numerator, denominator].map(|sums| sums.effective_sample_size().max(1.0));
    if alpha.min(beta) > NORMAL_APPROXIMATION_MIN_CASES {
        return odds * (0.5 / beta - 0.5 / alpha - NORMAL_QUANTILE * (1.0 / alpha + 1.0 / beta).sqrt()).exp();
    }
    let [alpha, beta] = [alpha, beta].map(|shape| shape.min(MAX_BETA_SHAPE));
    let quantile = Beta::new(alpha, beta).map_or(0.0, |distribution| distribution.inverse_cdf(TAIL_PROBABILITY));
    odds * beta / alpha * quantile / (1.0 - quantile)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_of_a_sparse_audit_without_false_negatives_covers_the_true_recall() {
        // A 2% audit of the predicted negatives found no positive, although the true recall is 0.765.
        let counts = [(0, 0, 432.0), (0, 1, 189.0), (1, 1, 90.0)];
        let cells =
            counts.map(|(actual, predicted, count)| MatrixCell { actual, predicted, weight: Weight::from_f64(count) });
        let adjust_sample = |mode: WeightingMode| {
            let sample = WeightedSample::new(
                ConfusionMatrix::new(2, cells),
                ConfusionMatrix::new(2, []),
                ConfusionMatrix::new(2, []),
            );
            let scale_cell = |cell: CellWeights| CellWeights {
                weight_sums: cell.weight_sums.scale([50.0, 1.0][usize::from(cell.predicted)]),
                ..cell
            };
            let weighted_cells = Vec::from_iter(sample.iter_cells().map(scale_cell));
            sample.adjust(weighted_cells.into_iter(), mode, None)
        };
        let (lower, upper) = adjust_sample(WeightingMode::Estimate).recall_interval(1).unwrap();
        assert!((lower..=upper).contains(&0.765), "{lower} to {upper}");
        assert_eq!(adjust_sample(WeightingMode::Verify).recall_interval(1).unwrap_err().code(), "selective_labels");
    }
}
