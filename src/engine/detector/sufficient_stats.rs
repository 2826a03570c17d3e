//! The sufficient statistics of one class over a range of prediction time.

use std::iter::Sum;
use std::ops::AddAssign;

use super::observation::{Observation, ObservationKind};
use crate::stats::{Measure, UndefinedReason};

/// The minimum support of a baseline.
pub(crate) const MIN_BASELINE_CASES: f64 = 100.0;
/// The minimum number of true positives in a baseline.
pub(crate) const MIN_BASELINE_TRUE_POSITIVES: f64 = 20.0;

/// Unweighted counts of one class, and the sample weights of its true positives and false negatives.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct SufficientStats {
    /// Predictions of the class, and those of them that have a label.
    pub prediction_count: f64,
    pub labelled_count: f64,
    pub true_positives: f64,
    pub false_negatives: f64,
    pub true_positive_weight: f64,
    pub false_negative_weight: f64,
}

impl AddAssign<&Self> for SufficientStats {
    #[inline(always)]
    fn add_assign(&mut self, other: &Self) {
        self.prediction_count += other.prediction_count;
        self.labelled_count += other.labelled_count;
        self.true_positives += other.true_positives;
        self.false_negatives += other.false_negatives;
        self.true_positive_weight += other.true_positive_weight;
        self.false_negative_weight += other.false_negative_weight;
    }
}

impl<'first> Sum<&'first Self> for SufficientStats {
    fn sum<I: Iterator<Item = &'first Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum += part;
        }
        sum
    }
}

impl SufficientStats {
    /// Returns the statistics of fully labelled cases of weight 1, without false positives.
    pub(crate) fn from_counts(true_positives: f64, false_negatives: f64) -> Self {
        Self {
            prediction_count: true_positives,
            labelled_count: true_positives,
            true_positives,
            false_negatives,
            true_positive_weight: true_positives,
            false_negative_weight: false_negatives,
        }
    }

    /// Returns the contribution of one observation.
    #[inline(always)]
    pub(crate) fn from_observation(observation: &Observation) -> Self {
        let count = f64::from(observation.count);
        let weight = f64::from(observation.weight);
        let zero = Self::default();
        match observation.kind {
            ObservationKind::Prediction => Self { prediction_count: count, ..zero },
            ObservationKind::TruePositive => {
                Self { labelled_count: count, true_positives: count, true_positive_weight: weight, ..zero }
            }
            ObservationKind::FalsePositive => Self { labelled_count: count, ..zero },
            ObservationKind::FalseNegative => Self { false_negatives: count, false_negative_weight: weight, ..zero },
        }
    }

    /// Returns the number of actual members of the class.
    pub(crate) fn support(&self) -> f64 {
        self.true_positives + self.false_negatives
    }

    /// Returns the unweighted recall with one true positive and one false negative added, which is never 0 or 1.
    pub(crate) fn compute_smoothed_recall(&self) -> f64 {
        (self.true_positives + 1.0) / (self.support() + 2.0)
    }

    /// Returns the number of labels that are still expected for predictions of the class, if the share `label_coverage`
    /// of them gets one.
    #[inline(always)]
    pub(crate) fn count_pending_labels(&self, label_coverage: f64) -> f64 {
        (label_coverage * self.prediction_count - self.labelled_count).max(0.0)
    }

    /// Returns whether there are enough cases and true positives for a baseline.
    pub(crate) fn is_valid_baseline(&self) -> bool {
        self.support() >= MIN_BASELINE_CASES && self.true_positives >= MIN_BASELINE_TRUE_POSITIVES
    }

    /// Returns the weighted recall. The counts determine 0, 1 and undefined, since a sum of weights may have a rounding
    /// residue.
    pub(crate) fn recall(&self) -> Measure {
        match (self.true_positives > 0.0, self.false_negatives > 0.0) {
            (true, true) => Ok(self.true_positive_weight / (self.true_positive_weight + self.false_negative_weight)),
            (false, false) => Err(UndefinedReason::NoActualPositives),
            (true, false) => Ok(1.0),
            (false, true) => Ok(0.0),
        }
    }

    /// Returns the mean weight of a false negative over that of a true positive; 1 if that is undefined. Without true
    /// positives, their mean weight is taken from `fallback`.
    #[inline(always)]
    pub(crate) fn compute_weight_ratio(&self, fallback: &Self) -> f64 {
        let reference = if self.true_positives > 0.0 { self } else { fallback };
        if (self.false_negative_weight, reference.true_positive_weight)
            == (self.false_negatives, reference.true_positives)
        {
            return 1.0;
        }
        let weight_ratio = self.false_negative_weight * reference.true_positives
            / (self.false_negatives * reference.true_positive_weight);
        if weight_ratio.is_normal() { weight_ratio } else { 1.0 }
    }

    /// Returns the statistics scaled down to a support of at most `max_support`.
    pub(crate) fn cap_support(&self, max_support: f64) -> Self {
        self.scale((max_support / self.support()).min(1.0))
    }

    /// Returns the statistics with each count and weight multiplied by `factor`.
    #[inline(always)]
    pub(crate) fn scale(&self, factor: f64) -> Self {
        Self {
            prediction_count: self.prediction_count * factor,
            labelled_count: self.labelled_count * factor,
            true_positives: self.true_positives * factor,
            false_negatives: self.false_negatives * factor,
            true_positive_weight: self.true_positive_weight * factor,
            false_negative_weight: self.false_negative_weight * factor,
        }
    }
}

/// Returns the probability whose odds are `factor` times those of `recall`.
pub(crate) fn scale_odds(recall: f64, factor: f64) -> f64 {
    recall * factor / (recall * factor + 1.0 - recall)
}

/// The log-likelihood ratio for two samples of (successes, failures) having different rates.
pub(crate) fn compute_two_sample_llr(first: (f64, f64), second: (f64, f64)) -> f64 {
    let compute_term = |part: f64, total: f64| if part > 0.0 { part * (part / total).ln() } else { 0.0 };
    let compute_log_likelihood = |(successes, failures): (f64, f64)| {
        compute_term(successes, successes + failures) + compute_term(failures, successes + failures)
    };
    compute_log_likelihood(first) + compute_log_likelihood(second)
        - compute_log_likelihood((first.0 + second.0, first.1 + second.1))
}
