//! The label coverage of each predicted class in one period, and the tests of whether it is equal.

use std::iter::Sum;
use std::ops::{Add, Mul, Sub};

use crate::types::model::ClassIndex;

/// The log-likelihood ratio from which two coverages differ beyond chance: p is about 2 in 100,000.
const MIN_LOG_LIKELIHOOD_RATIO: f64 = 9.0;
/// Coverages within this factor of each other cannot move recall or accuracy by 0.02.
const MIN_COVERAGE_RATIO: f64 = 1.05;
/// Predicted negatives count as labelled only when positive from this share of positive labels. The rest allows for
/// reversed chargebacks.
const MIN_POSITIVE_SHARE: f64 = 0.9;
const MIN_POSITIVE_LABELS: f64 = 3.0;
/// Beside positive-only labels, the positive class counts as never labelled from this many predictions without one.
const MIN_UNLABELLED_PREDICTIONS: f64 = 20.0;

/// The predictions of one class in one period, and their labels. Counts are fractional where a bucket is prorated.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ClassCoverage {
    pub predicted: f64,
    pub labelled: f64,
    /// Labels that name the positive class.
    pub positive: f64,
    pub predicted_weight: f64,
    /// Includes the `sample_weight` of outcomes.
    pub labelled_weight: f64,
    pub labelled_squares: f64,
}

impl Add for ClassCoverage {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            predicted: self.predicted + other.predicted,
            labelled: self.labelled + other.labelled,
            positive: self.positive + other.positive,
            predicted_weight: self.predicted_weight + other.predicted_weight,
            labelled_weight: self.labelled_weight + other.labelled_weight,
            labelled_squares: self.labelled_squares + other.labelled_squares,
        }
    }
}

impl Mul<f64> for ClassCoverage {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        Self {
            predicted: self.predicted * factor,
            labelled: self.labelled * factor,
            positive: self.positive * factor,
            predicted_weight: self.predicted_weight * factor,
            labelled_weight: self.labelled_weight * factor,
            labelled_squares: self.labelled_squares * factor,
        }
    }
}

impl Sub for ClassCoverage {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self + other * -1.0
    }
}

impl Sum for ClassCoverage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Self::add)
    }
}

/// Which sums the coverage is the ratio of. All three agree while every `sample_weight` is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CoverageBasis {
    /// Labelled weight over predicted weight. It is 1 if the outcomes' weights compensate for the sampling.
    Weights,
    /// Labelled weight over the number of predictions. It is 1 if the predictions' weights compensate.
    WeightPerPrediction,
    /// Labels over predictions. It is 1 if every prediction has a label, whatever the outcomes weigh.
    Counts,
}

impl ClassCoverage {
    /// Returns the numerator and the denominator of the coverage.
    fn get_fraction(self, basis: CoverageBasis) -> (f64, f64) {
        match basis {
            CoverageBasis::Weights => (self.labelled_weight, self.predicted_weight),
            CoverageBasis::WeightPerPrediction => (self.labelled_weight, self.predicted),
            CoverageBasis::Counts => (self.labelled, self.predicted),
        }
    }

    /// Returns the coverage; `None` without a label.
    pub(crate) fn compute_coverage(self, basis: CoverageBasis) -> Option<f64> {
        let (labelled, predicted) = self.get_fraction(basis);
        Some(labelled / predicted).filter(|coverage| self.labelled > 0.0 && coverage.is_normal() && *coverage > 0.0)
    }

    /// Returns the inverse of the relative variance of `labelled_weight`, with a conservative finite-population correction.
    fn compute_effective_count(self) -> f64 {
        let correction = (4.0 * (1.0 - self.labelled / self.predicted)).clamp(1e-6, 1.0);
        (self.labelled_weight.powi(2) / self.labelled_squares).clamp(1.0, self.labelled.max(1.0)) / correction
    }
}

fn compute_log_term(count: f64, ratio: f64) -> f64 {
    if count > 0.0 { count * ratio.ln() } else { 0.0 }
}

/// Returns the log-likelihood ratio of `first` and `second` having different coverages. It is 0 if they are within
/// [`MIN_COVERAGE_RATIO`], or if either has no prediction.
pub(crate) fn compute_disparity(first: ClassCoverage, second: ClassCoverage, basis: CoverageBasis) -> f64 {
    let sides = [first, second];
    let coverages = sides.map(|side| side.compute_coverage(basis).unwrap_or(0.0));
    let is_close = coverages[0].max(coverages[1]) <= MIN_COVERAGE_RATIO * coverages[0].min(coverages[1]);
    if is_close || sides.iter().any(|side| side.predicted <= 0.0) {
        return 0.0;
    }
    let has_unit_weights = |side: &ClassCoverage| side.get_fraction(basis) == (side.labelled, side.predicted);
    if sides.iter().all(has_unit_weights) || coverages.contains(&0.0) {
        // The G-test of two binomial proportions.
        let compute_fit = |side: ClassCoverage| {
            let share = side.labelled / side.predicted;
            compute_log_term(side.labelled, share) + compute_log_term(side.predicted - side.labelled, 1.0 - share)
        };
        return compute_fit(first) + compute_fit(second) - compute_fit(first + second);
    }
    // The likelihood-ratio test of two Poisson rates, on effective counts.
    let counts = sides.map(ClassCoverage::compute_effective_count);
    let pooled = (counts[0] + counts[1]) / (counts[0] / coverages[0] + counts[1] / coverages[1]);
    compute_log_term(counts[0], coverages[0] / pooled) + compute_log_term(counts[1], coverages[1] / pooled)
}

/// The coverage of every predicted class in one period.
#[derive(Clone, Debug)]
pub(crate) struct PeriodCoverage {
    /// By class.
    pub classes: Vec<ClassCoverage>,
    pub total: ClassCoverage,
}

impl FromIterator<ClassCoverage> for PeriodCoverage {
    fn from_iter<I: IntoIterator<Item = ClassCoverage>>(classes: I) -> Self {
        let classes = Vec::from_iter(classes);
        Self { total: classes.iter().copied().sum(), classes }
    }
}

impl PeriodCoverage {
    /// Returns the sums of `class`, and those of all other classes.
    pub(crate) fn split_by_class(&self, class: usize) -> (ClassCoverage, ClassCoverage) {
        (self.classes[class], self.total - self.classes[class])
    }

    /// Returns whether the coverage of `class` differs from that of the rest, as one of `test_count` such periods.
    pub(crate) fn is_class_unequal(&self, class: usize, basis: CoverageBasis, test_count: usize) -> bool {
        let (own, rest) = self.split_by_class(class);
        let threshold = MIN_LOG_LIKELIHOOD_RATIO + ((self.classes.len() - 1) as f64 * test_count as f64).ln();
        [CoverageBasis::Counts, basis].into_iter().all(|basis| compute_disparity(own, rest, basis) >= threshold)
    }

    /// Returns whether the coverage of any class differs from that of the rest.
    pub(crate) fn is_unequal(&self, basis: CoverageBasis, test_count: usize) -> bool {
        (0..self.classes.len()).any(|class| self.is_class_unequal(class, basis, test_count))
    }

    /// Returns the basis on which coverage is most nearly equal, so that compensating weights are not applied twice.
    /// If it is unequal on every basis, returns [`CoverageBasis::Weights`].
    pub(crate) fn select_basis(&self) -> CoverageBasis {
        let compute_max_disparity = |basis: CoverageBasis| {
            let splits = (0..self.classes.len()).map(|class| self.split_by_class(class));
            splits.map(|(own, rest)| compute_disparity(own, rest, basis)).fold(0.0, f64::max)
        };
        let bases = [CoverageBasis::Weights, CoverageBasis::WeightPerPrediction, CoverageBasis::Counts];
        let disparities = bases.map(|basis| (basis, compute_max_disparity(basis)));
        let best = disparities.into_iter().min_by(|a, b| a.1.total_cmp(&b.1));
        best.filter(|&(_, disparity)| disparity < MIN_LOG_LIKELIHOOD_RATIO).map_or(bases[0], |(basis, _)| basis)
    }

    /// Returns whether the predicted negatives' labels nearly all name the `positive` class.
    pub(crate) fn has_only_positive_labels(&self, positive: ClassIndex) -> bool {
        let (_, negatives) = self.split_by_class(positive.into());
        negatives.positive >= MIN_POSITIVE_LABELS.max(MIN_POSITIVE_SHARE * negatives.labelled)
    }

    /// Returns whether the predicted negatives have a lower coverage than the `positive` class, beyond chance.
    pub(crate) fn has_sparser_negatives(&self, positive: ClassIndex, test_count: usize) -> bool {
        let (positives, negatives) = self.split_by_class(positive.into());
        positives.labelled * negatives.predicted > negatives.labelled * positives.predicted
            && self.is_class_unequal(positive.into(), CoverageBasis::Counts, test_count)
    }

    /// Returns whether the `positive` class has many predictions and no label, and most other predictions have none.
    pub(crate) fn has_unlabelled_positives(&self, positive: ClassIndex) -> bool {
        let (positives, negatives) = self.split_by_class(positive.into());
        positives.labelled <= 0.0
            && positives.predicted >= MIN_UNLABELLED_PREDICTIONS
            && 2.0 * negatives.labelled < negatives.predicted
    }
}
