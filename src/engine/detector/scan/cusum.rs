//! The hypotheses about recall, and the Bernoulli CUSUM of each. See docs/alarm.md.

use statrs::function::gamma::ln_gamma;

use super::dispersion::Dispersion;
use crate::engine::detector::baseline::BASELINE_PERIOD;
use crate::engine::detector::sufficient_stats::{
    MIN_BASELINE_TRUE_POSITIVES, SufficientStats, compute_two_sample_llr, scale_odds,
};
use crate::util::time::Millis;

/// An alternative hypothesis: one reduced recall to test for.
#[derive(Clone, Copy)]
pub(crate) enum Hypothesis {
    BelowBaseline {
        recall_ratio: f64,
        /// Added to the decision threshold.
        threshold_offset: f64,
        /// Multiplies the learned correlation. Real dips are seldom as deep as the beta distribution's tail implies.
        correlation_factor: f64,
    },
    BelowMinRecall {
        odds_ratio: f64,
    },
}

/// The smallest drop has the largest threshold, because it is closest to ordinary drift. Stored excursions refer to
/// these by index.
pub(crate) const HYPOTHESES: [Hypothesis; 7] = [
    Hypothesis::BelowBaseline { recall_ratio: 0.8, threshold_offset: 4.5, correlation_factor: 1.0 },
    Hypothesis::BelowBaseline { recall_ratio: 0.62, threshold_offset: 0.4, correlation_factor: 1.0 },
    Hypothesis::BelowBaseline { recall_ratio: 0.47, threshold_offset: 0.0, correlation_factor: 0.55 },
    Hypothesis::BelowBaseline { recall_ratio: 0.05, threshold_offset: 2.0, correlation_factor: 0.55 },
    Hypothesis::BelowMinRecall { odds_ratio: 0.8 },
    Hypothesis::BelowMinRecall { odds_ratio: 0.45 },
    Hypothesis::BelowMinRecall { odds_ratio: 0.15 },
];
/// The index in [`HYPOTHESES`] of the total collapse.
pub(crate) const TOTAL_COLLAPSE_INDEX: usize = 3;
/// The number of [`Hypothesis::BelowBaseline`] entries, which come first.
pub(crate) const BASELINE_HYPOTHESIS_COUNT: usize = 4;

/// The number of hypotheses, from the first, whose drops are under 40%.
const SHALLOW_HYPOTHESIS_COUNT: usize = 2;

/// The log-likelihood ratio for a second change point within an excursion.
const SECOND_CHANGE_THRESHOLD: f64 = 8.0;
/// A drop of this factor times the cubed baseline is tolerated. Near a recall of 1, a small drop changes the number of
/// false negatives most.
const DRIFT_MARGIN: f64 = 0.024;
/// Below this correlation the binomial likelihood is used, since the log-gamma terms lose their precision.
const MIN_CORRELATION: f64 = 1e-7;
const MAX_CORRELATION: f64 = 0.9;

/// The parameters of one evaluation.
#[derive(Clone, Copy)]
pub(crate) struct CusumParams {
    /// In units of log-likelihood.
    pub decision_threshold: f64,
    /// Added to the threshold of the tests against the baseline.
    pub sensitivity_offset: f64,
    /// Multiplies the learned correlation.
    pub correlation_factor: f64,
    /// The number of false negatives that a drop must contain.
    pub min_false_negatives: f64,
    pub min_recall: Option<f64>,
    /// Multiplies the odds of `min_recall`, to convert a limit on the counted recall to one on the weighted recall.
    pub min_recall_odds_factor: f64,
    /// Stands in for a baseline that has too few cases. `None` if no reference recall is configured.
    pub reference: Option<SufficientStats>,
    /// The labels of predictions up to this time are considered complete.
    pub settled_until: Millis,
    /// No label is later than its prediction, so a case's time may be when it was labelled or received.
    pub is_prejoined: bool,
}

impl CusumParams {
    /// Returns `learned` if it has enough cases, or else the reference if there is one.
    #[inline]
    pub(crate) fn select_baseline(&self, learned: &SufficientStats) -> SufficientStats {
        self.reference.filter(|_| !learned.is_valid_baseline()).unwrap_or(*learned)
    }
}

/// The log-likelihood ratio of a low recall against a high one, in unweighted cases.
#[derive(Clone, Copy)]
pub(crate) struct LikelihoodRatio {
    pub high_recall: f64,
    pub low_recall: f64,
    pub per_true_positive: f64,
    pub per_false_negative: f64,
}

impl LikelihoodRatio {
    fn new(high_recall: f64, low_recall: f64) -> Self {
        Self {
            high_recall,
            low_recall,
            per_true_positive: (low_recall / high_recall).ln(),
            per_false_negative: ((1.0 - low_recall) / (1.0 - high_recall)).ln(),
        }
    }

    /// Returns the ratio for a recovery: that of the smallest drop from `baseline` or below `min_recall`, whichever is
    /// stricter. `None` if there is neither.
    pub(crate) fn for_recovery(baseline: &SufficientStats, params: &CusumParams) -> Option<Self> {
        let (relative, absolute) = HYPOTHESES.split_at(BASELINE_HYPOTHESIS_COUNT);
        let find_smallest_drop = |hypotheses: &[Hypothesis]| {
            hypotheses.iter().find_map(|hypothesis| hypothesis.compute_likelihood_ratio(baseline, params))
        };
        let sum_recalls = |ratio: &Self| ratio.high_recall + ratio.low_recall;
        let ratios = [absolute, relative].into_iter().filter_map(find_smallest_drop);
        ratios.max_by(|left, right| sum_recalls(left).total_cmp(&sum_recalls(right)))
    }

    /// Returns the statistic for independent cases.
    #[inline(always)]
    pub(crate) fn compute_statistic(&self, true_positives: f64, false_negatives: f64) -> f64 {
        true_positives * self.per_true_positive + false_negatives * self.per_false_negative
    }

    /// Returns the statistic under a beta-binomial likelihood with the intraclass correlation `correlation`.
    pub(crate) fn compute_correlated_statistic(
        &self,
        (true_positives, false_negatives): (f64, f64),
        correlation: f64,
    ) -> f64 {
        if correlation < MIN_CORRELATION {
            return self.compute_statistic(true_positives, false_negatives);
        }
        let concentration = correlation.min(MAX_CORRELATION).recip() - 1.0;
        let compute_log_likelihood = |recall: f64| {
            let alpha = recall * concentration;
            let beta = (1.0 - recall) * concentration;
            ln_gamma(true_positives + alpha) - ln_gamma(alpha) + ln_gamma(false_negatives + beta) - ln_gamma(beta)
        };
        compute_log_likelihood(self.low_recall) - compute_log_likelihood(self.high_recall)
    }
}

impl Hypothesis {
    /// Returns `None` if `min_recall` is not set, or if `baseline` is too small to separate the two recalls. Weights
    /// shift the odds of both.
    pub(crate) fn compute_likelihood_ratio(
        self,
        baseline: &SufficientStats,
        params: &CusumParams,
    ) -> Option<LikelihoodRatio> {
        let weight_ratio = baseline.compute_weight_ratio(baseline);
        match self {
            Self::BelowBaseline { recall_ratio, .. } => {
                let sample_recall = baseline.compute_smoothed_recall();
                let standard_error = (sample_recall * (1.0 - sample_recall) / baseline.support()).sqrt();
                let recall = scale_odds(sample_recall, weight_ratio.recip());
                let high = scale_odds(recall - DRIFT_MARGIN * recall.powi(3), weight_ratio)
                    .min(sample_recall - standard_error / 2.0);
                let low = scale_odds(recall * recall_ratio, weight_ratio);
                (baseline.is_valid_baseline() && low < high).then(|| LikelihoodRatio::new(high, low))
            }
            Self::BelowMinRecall { odds_ratio } => {
                let high = scale_odds(params.min_recall?, params.min_recall_odds_factor * weight_ratio);
                Some(LikelihoodRatio::new(high, scale_odds(high, odds_ratio)))
            }
        }
    }

    #[inline(always)]
    pub(crate) fn compute_decision_threshold(self, params: &CusumParams) -> f64 {
        match self {
            Self::BelowBaseline { threshold_offset, .. } => {
                params.decision_threshold + params.sensitivity_offset + threshold_offset
            }
            Self::BelowMinRecall { .. } => params.decision_threshold,
        }
    }
}

/// A range of buckets over which the CUSUM statistic of one hypothesis has stayed above zero. The baseline and the
/// dispersion are those at `onset`, so that a collapse cannot raise its own threshold.
#[derive(Clone, Copy)]
pub(crate) struct Excursion {
    /// An index into [`HYPOTHESES`].
    pub hypothesis_index: usize,
    pub onset: Millis,
    pub baseline: SufficientStats,
    pub dispersion: Dispersion,
    /// The share of the baseline's predictions that have a label.
    pub label_coverage: f64,
    pub likelihood_ratio: LikelihoodRatio,
    pub observed: SufficientStats,
    pub statistic: f64,
    /// The largest `statistic` at which the excursion was significant; 0 if it has not been.
    pub peak_statistic: f64,
}

/// Returns the share of the predictions in `baseline` that have a label; 1 if it has too few to tell.
pub(crate) fn compute_label_coverage(baseline: &SufficientStats) -> f64 {
    if baseline.true_positives >= MIN_BASELINE_TRUE_POSITIVES {
        baseline.labelled_count / baseline.prediction_count
    } else {
        1.0
    }
}

/// Returns the true positives and false negatives to test among `observed`. Each label that is still expected for a
/// prediction of the class counts as a true positive, so a late label can only delay an alarm.
#[inline(always)]
pub(crate) fn compute_adjusted_counts(
    observed: &SufficientStats,
    baseline: &SufficientStats,
    label_coverage: f64,
) -> (f64, f64) {
    // A higher sampling rate yields more false negatives, each with a lower weight.
    let weight_change = observed.compute_weight_ratio(baseline) / baseline.compute_weight_ratio(baseline);
    let true_positives = observed.true_positives + observed.count_pending_labels(label_coverage);
    (true_positives, observed.false_negatives * weight_change.min(1.0))
}

impl Excursion {
    /// See [`compute_adjusted_counts`].
    #[inline(always)]
    pub(crate) fn compute_adjusted_counts(&self) -> (f64, f64) {
        compute_adjusted_counts(&self.observed, &self.baseline, self.label_coverage)
    }

    /// Adds the cases of one bucket.
    #[inline(always)]
    pub(crate) fn add_stats(&mut self, stats: &SufficientStats) {
        self.observed += stats;
        let (true_positives, false_negatives) = self.compute_adjusted_counts();
        self.statistic = self.likelihood_ratio.compute_statistic(true_positives, false_negatives);
    }

    /// Returns whether this is a shallow dip that has lasted for the baseline's period at `time`, and so is the new normal.
    #[inline(always)]
    pub(crate) fn is_outdated(&self, time: Millis) -> bool {
        self.peak_statistic > 0.0
            && self.hypothesis_index < SHALLOW_HYPOTHESIS_COUNT
            && time - self.onset > BASELINE_PERIOD
    }

    /// Returns `other` if it is a later and significantly deeper part of this drop, or else this excursion. A collapse that
    /// follows a dip then has its own onset, and a baseline that includes the dip.
    pub(crate) fn refine_onset(self, other: &Self, params: &CusumParams) -> Self {
        let whole = self.compute_adjusted_counts();
        let later = other.compute_adjusted_counts();
        let earlier = (whole.0 - later.0, whole.1 - later.1);
        let is_better = other.onset > self.onset
            && self.hypothesis_index.max(other.hypothesis_index) < BASELINE_HYPOTHESIS_COUNT
            && other.is_significant(params)
            && later.1 * earlier.0 > earlier.1 * later.0
            && compute_two_sample_llr(earlier, later) >= SECOND_CHANGE_THRESHOLD;
        if is_better { *other } else { self }
    }

    /// Returns whether the drop would be significant among independent cases. A small baseline may be high by chance,
    /// so a drop from the baseline must also pass a two-sample test.
    #[inline]
    pub(crate) fn is_significant(&self, params: &CusumParams) -> bool {
        let hypothesis = HYPOTHESES[self.hypothesis_index];
        let passes_two_sample_test = || {
            let baseline_counts = (self.baseline.true_positives, self.baseline.false_negatives);
            compute_two_sample_llr(baseline_counts, self.compute_adjusted_counts())
                >= params.decision_threshold + params.sensitivity_offset
        };
        self.statistic >= hypothesis.compute_decision_threshold(params)
            && self.observed.false_negatives >= params.min_false_negatives
            && (matches!(hypothesis, Hypothesis::BelowMinRecall { .. }) || passes_two_sample_test())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn correlation_lowers_the_statistic_continuously_from_the_binomial_one() {
        let ratio = LikelihoodRatio::new(0.9, 0.4);
        let binomial = 10.0 * (0.4_f64 / 0.9).ln() + 30.0 * 6.0_f64.ln();
        let statistics = [0.0, 1e-6, 0.01, 0.2].map(|rho| ratio.compute_correlated_statistic((10.0, 30.0), rho));
        assert!((statistics[0] - binomial).abs() < 1e-9 && (statistics[1] - binomial).abs() < 0.01, "{statistics:?}");
        assert!(statistics.is_sorted_by(|left, right| left > right) && statistics[3] < binomial / 5.0);
    }
}
