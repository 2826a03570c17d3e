//! Decides, from `label_policy` and the coverage of a period, how that period's pairs are corrected.

use std::ops::Range;

use super::coverage::PeriodCoverage;
use super::index::{CoverageIndex, Position, Stratification};
use crate::stats::{Measure, SelectionBias, UndefinedReason, WeightingMode, ratio};
use crate::types::model::{ClassIndex, LabelPolicy};
use crate::util::time::Millis;

/// Without a `label_policy`, a class's empty column counts as unknown if its coverage is under this share of the rest's.
const SPARSE_COVERAGE_RATIO: f64 = 0.5;
/// A window with this share of all labelled weight is taken to hold every pair.
const WHOLE_HISTORY_SHARE: f64 = 0.999;

/// How the measures of one set of pairs allow for the way in which its labels were selected.
#[derive(Clone, Debug)]
pub(crate) enum Correction {
    /// The pairs are taken as they are.
    None,
    /// Every measure is undefined.
    Undefined(UndefinedReason),
    /// Predicted negatives have a label only if they are of the `positive` class.
    PositivesOnly { positive: ClassIndex, stratification: Stratification },
    /// Cells are weighted by inverse coverage.
    Weighted(Weighting),
}

/// Inverse-coverage weights (Begg and Greenes 1983).
#[derive(Clone, Debug)]
pub(crate) struct Weighting {
    pub mode: WeightingMode,
    pub stratification: Stratification,
    /// By stratum.
    pub factors: Vec<f64>,
    /// By stratum: its unlabelled predictions for each unit of labelled weight in any stratum.
    unlabelled_rates: Vec<f64>,
}

impl Weighting {
    /// Returns the strata, in ascending order, that have no pair although they are expected to have a prediction.
    /// `labelled_weights` holds each stratum's weight in the set of pairs.
    pub(crate) fn find_unlabelled_strata(&self, labelled_weights: &[f64]) -> Vec<ClassIndex> {
        let total: f64 = labelled_weights.iter().sum();
        let strata = labelled_weights.iter().zip(&self.unlabelled_rates).zip(0..);
        let unlabelled = strata.filter(|&((&weight, &rate), _)| weight <= 0.0 && rate * total >= 0.5);
        unlabelled.map(|(_, stratum)| stratum).collect()
    }
}

/// The set of pairs that a [`Correction`] is for.
#[derive(Clone, Debug)]
pub(crate) struct PairSelection {
    /// Prediction times, or with `is_by_outcome_time` outcome times.
    pub times: Range<Millis>,
    pub is_by_outcome_time: bool,
    /// The total weight of the pairs.
    pub weight: f64,
    /// The number of such sets in one report, which share the probability of a false detection.
    pub test_count: usize,
}

fn compute_unlabelled_rates(period: &PeriodCoverage) -> Vec<f64> {
    period.classes.iter().map(|class| (class.predicted - class.labelled) / period.total.labelled_weight).collect()
}

impl CoverageIndex {
    /// Returns the predictions that gave rise to `pairs`; `None` if that is unknown, since they are selected by the
    /// time of their outcome.
    fn find_exact_period(&self, pairs: &PairSelection) -> Option<Range<Position>> {
        let all = 0.0..self.get_end();
        if !pairs.is_by_outcome_time {
            return Some(self.find_position(pairs.times.start)..self.find_position(pairs.times.end));
        }
        (pairs.weight >= WHOLE_HISTORY_SHARE * self.sum_period(all.clone()).total.labelled_weight).then_some(all)
    }

    /// Returns the mature predictions that represent `pairs`.
    fn find_mature_period(&self, pairs: &PairSelection) -> Range<Position> {
        let period = self.find_exact_period(pairs).unwrap_or_else(|| {
            let [start, end] = [pairs.times.start, pairs.times.end].map(|time| time.saturating_sub(self.maturity_age));
            // If the history is shorter than the delays, only its oldest buckets are usable.
            let end = Some(self.find_position(end)).filter(|&end| end >= 1.0).unwrap_or(self.mature_end);
            self.find_position(start)..end
        });
        self.extend_mature_period(period)
    }

    /// Returns the share of each class's mature predictions that have a label, in the period that represents `pairs`.
    pub(crate) fn compute_shares(&self, pairs: &PairSelection) -> Vec<Measure> {
        let period = self.sum_period(self.find_mature_period(pairs));
        period.classes.iter().map(|class| ratio(class.labelled, class.predicted, UndefinedReason::NoEvents)).collect()
    }

    /// Returns the correction that applies without a `label_policy`.
    pub(crate) fn detect_selection(&self, pairs: &PairSelection, positive: Option<ClassIndex>) -> Correction {
        let period = self.find_mature_period(pairs);
        let mature = self.sum_period(period.clone());
        let recent = self.sum_period(period.start..self.get_end());
        if let Some(positive) = positive.filter(|&positive| recent.has_only_positive_labels(positive)) {
            if recent.has_unlabelled_positives(positive) {
                return Correction::Undefined(SelectionBias::UnlabelledClass.into());
            }
            if mature.has_sparser_negatives(positive, pairs.test_count) {
                return Correction::PositivesOnly { positive, stratification: self.stratification };
            }
        }
        if self.is_default_pending || !mature.is_unequal(self.basis, pairs.test_count) {
            return Correction::None;
        }
        Correction::Weighted(self.compute_verification_weights(&mature, pairs.test_count))
    }

    /// Returns factors relative to the best-covered class, so that they change a sum only by the inequality.
    fn compute_verification_weights(&self, mature: &PeriodCoverage, test_count: usize) -> Weighting {
        let pooled = mature.total.compute_coverage(self.basis).unwrap_or(1.0);
        let mut coverages = Vec::new();
        let mut unlabelled_rates = compute_unlabelled_rates(mature);
        for (class, rate) in unlabelled_rates.iter_mut().enumerate() {
            let (own, rest) = mature.split_by_class(class);
            let own = own.compute_coverage(self.basis);
            let is_unequal = mature.is_class_unequal(class, self.basis, test_count);
            let sparse_limit = SPARSE_COVERAGE_RATIO * rest.compute_coverage(self.basis).unwrap_or(0.0);
            if !is_unequal || own.unwrap_or(0.0) >= sparse_limit {
                *rate = 0.0;
            }
            let count_coverage = 1.0 / mature.classes[class].predicted.max(1.0);
            coverages.push(if is_unequal { own.unwrap_or(count_coverage.min(pooled)) } else { pooled });
        }
        let best = coverages.iter().copied().fold(0.0, f64::max);
        Weighting {
            mode: WeightingMode::Verify,
            stratification: self.stratification,
            factors: coverages.into_iter().map(|coverage| best / coverage).collect(),
            unlabelled_rates,
        }
    }

    /// Returns the weights of `label_policy = "sampled"`.
    ///
    /// Pairs selected by prediction time are weighted by the labelled share of exactly their predictions, mature or
    /// not, so that a class whose labels are slower is not under-represented.
    fn compute_estimation_weights(&self, pairs: &PairSelection) -> Weighting {
        let period = self.sum_period(self.find_exact_period(pairs).unwrap_or_else(|| self.find_mature_period(pairs)));
        let history = self.sum_period(0.0..self.get_end());
        let compute_factor = |class: usize| {
            let coverage = [&period, &history].iter().find_map(|sums| sums.classes[class].compute_coverage(self.basis));
            coverage.map_or(1.0, f64::recip)
        };
        Weighting {
            mode: WeightingMode::Estimate,
            stratification: self.stratification,
            factors: (0..period.classes.len()).map(compute_factor).collect(),
            unlabelled_rates: compute_unlabelled_rates(if period.total.labelled > 0.0 { &period } else { &history }),
        }
    }

    /// Returns the correction of `pairs` under `policy`.
    pub(crate) fn compute_correction(
        &self,
        pairs: &PairSelection,
        policy: Option<LabelPolicy>,
        positive: Option<ClassIndex>,
    ) -> Correction {
        if policy == Some(LabelPolicy::Complete) {
            return Correction::None;
        }
        match self.detect_selection(pairs, positive) {
            Correction::None | Correction::Weighted(_) if policy == Some(LabelPolicy::Sampled) => {
                Correction::Weighted(self.compute_estimation_weights(pairs))
            }
            detected => detected,
        }
    }
}
