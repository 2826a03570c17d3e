//! The weight of a false negative relative to a true positive, by prediction time. The detector uses it to compensate
//! for unequal label coverage.
//!
//! Unweighted, a 2% audit shows a drop in recall from 0.9 to 0.36 as one from 0.998 to 0.966, which is too small for
//! any CUSUM hypothesis.

use std::ops::Range;

use super::coverage::PeriodCoverage;
use super::index::{CoverageIndex, CoverageInputs, Position, Stratification};
use crate::types::model::{ClassIndex, LabelPolicy};
use crate::util::time::Millis;

/// The log-likelihood ratio from which a change of coverage starts a new step.
const MIN_CHANGE_STATISTIC: f64 = 12.0;
/// Bounds the work, and the number of steps to 2 to this power.
const MAX_SPLIT_DEPTH: u32 = 6;

/// A step function of prediction time for each class: its coverage over that of the other predicted classes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FalseNegativeWeights {
    /// In ascending order. Empty if every factor is 1.
    pub steps: Vec<Step>,
}

/// The factors for predictions from the time `start` until the next step.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Step {
    pub start: Millis,
    /// By class.
    pub factors: Vec<f64>,
}

impl FalseNegativeWeights {
    /// Computes the weights. Challengers, `label_policy = "complete"` and positive-only labels have none.
    pub(crate) fn new(inputs: CoverageInputs) -> Self {
        let spec = inputs.spec;
        if spec.label_policy == Some(LabelPolicy::Complete) || spec.outcomes_of.is_some() {
            return Self::default();
        }
        let index = CoverageIndex::new(inputs, Stratification::Predicted);
        if index.is_default_pending {
            return Self::default();
        }
        let steps = index.compute_steps(spec.positive);
        let is_uniform = steps.iter().flat_map(|step| &step.factors).all(|&factor| factor == 1.0);
        Self { steps: if is_uniform { Vec::new() } else { steps } }
    }

    /// Returns whether any factor differs from 1.
    #[inline(always)]
    pub(crate) fn is_active(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Returns the smallest factor of `class` for the predictions from `first` to `last`, which errs towards no alarm.
    pub(crate) fn find_factor(&self, class: ClassIndex, first: Millis, last: Millis) -> f64 {
        let start = self.steps.partition_point(|step| step.start <= first).saturating_sub(1);
        let later = self.steps.iter().skip(start + 1).take_while(|step| step.start <= last);
        let overlapping = self.steps.get(start).into_iter().chain(later);
        overlapping.map(|step| step.factors[usize::from(class)]).reduce(f64::min).unwrap_or(1.0)
    }
}

impl CoverageIndex {
    /// Returns one step for each period of constant coverage, and one for the immature predictions.
    fn compute_steps(&self, positive: Option<ClassIndex>) -> Vec<Step> {
        let mature = self.sum_period(0.0..self.mature_end);
        let is_history_unequal = mature.is_unequal(self.basis, 1);
        let is_positives_only =
            |sums: &PeriodCoverage| positive.is_some_and(|class| sums.has_only_positive_labels(class));
        let mut steps = Vec::new();
        for period in self.split_at_change_points(0..self.mature_end as usize, MAX_SPLIT_DEPTH) {
            let start = period.start as Position;
            let end = period.end as Position;
            let sums = self.sum_period(start..end);
            let is_weighted = (is_history_unequal || sums.is_unequal(self.basis, 1))
                && ![&sums, &mature, &self.sum_period(start..self.get_end())].into_iter().any(is_positives_only);
            let compute_factors = |immature: Option<&PeriodCoverage>| {
                if !is_weighted {
                    return vec![1.0; sums.classes.len()];
                }
                (0..sums.classes.len())
                    .map(|class| self.compute_factor(class, &sums, immature).unwrap_or(1.0))
                    .collect()
            };
            steps.push(Step { start: self.get_start_time(start), factors: compute_factors(None) });
            if end == self.mature_end && end < self.get_end() {
                let immature = self.sum_period(end..self.get_end());
                steps.push(Step { start: self.get_start_time(end), factors: compute_factors(Some(&immature)) });
            }
        }
        steps
    }

    /// Splits `buckets` into consecutive non-empty ranges of constant coverage, by binary segmentation.
    fn split_at_change_points(&self, buckets: Range<usize>, max_depth: u32) -> Vec<Range<usize>> {
        let candidates = if max_depth > 0 { buckets.start + 1..buckets.end } else { 0..0 };
        let scored =
            candidates.map(|split| (split, self.compute_change_statistic(buckets.start..split, split..buckets.end)));
        match scored.max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((split, statistic)) if statistic >= MIN_CHANGE_STATISTIC => {
                let halves = [buckets.start..split, split..buckets.end];
                halves.map(|half| self.split_at_change_points(half, max_depth - 1)).concat()
            }
            _ if buckets.is_empty() => Vec::new(),
            _ => vec![buckets],
        }
    }

    /// Returns the coverage of `class` over that of the rest; `None` if either has no label. If the rest already has a
    /// higher coverage in `immature`, its sampling rate has risen, and that coverage counts.
    fn compute_factor(&self, class: usize, mature: &PeriodCoverage, immature: Option<&PeriodCoverage>) -> Option<f64> {
        let (own, rest) = mature.split_by_class(class);
        let latest = immature.and_then(|sums| sums.split_by_class(class).1.compute_coverage(self.basis));
        Some(own.compute_coverage(self.basis)? / rest.compute_coverage(self.basis)?.max(latest.unwrap_or(0.0)))
    }
}
