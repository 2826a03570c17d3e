//! The likelihood ratio of "this slice fell" against "all cases fell by one factor".

use std::iter::Sum;
use std::ops::{Add, Sub};

/// A slice's baseline recall is shrunk toward that of the other cases, with the weight of this many cases.
const PRIOR_CASE_COUNT: f64 = 20.0;
/// A slice whose share of the cases grew by more than this factor holds cases that used to be outside it.
const MAX_NATURAL_GROWTH: f64 = 2.0;
/// Keeps every probability away from 0 and 1.
const MIN_PROBABILITY: f64 = 1e-3;

/// Numbers of cases, indexed by [`compute_cell_index`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct CellCounts(pub [u64; 4]);

/// The index in [`CellCounts`] of a case in the explained period if `is_after`, and otherwise in the baseline.
pub(super) fn compute_cell_index(is_after: bool, is_false_negative: bool) -> u8 {
    2 * u8::from(is_after) + u8::from(is_false_negative)
}

impl CellCounts {
    pub(super) fn count_before(self) -> f64 {
        (self.0[0] + self.0[1]) as f64
    }

    pub(super) fn count_after(self) -> f64 {
        (self.0[2] + self.0[3]) as f64
    }

    /// 0 if the baseline has no case.
    pub(super) fn compute_baseline_recall(self) -> f64 {
        self.0[0] as f64 / self.count_before().max(1.0)
    }

    /// The baseline's recall, shrunk toward `prior_recall`.
    pub(super) fn estimate_baseline_recall(self, prior_recall: f64) -> f64 {
        (self.0[0] as f64 + PRIOR_CASE_COUNT * prior_recall) / (self.count_before() + PRIOR_CASE_COUNT)
    }

    pub(super) fn count_true_positives_after(self) -> f64 {
        self.0[2] as f64
    }

    /// The binomial log-likelihood of the explained period, if its recall is `recall`.
    fn compute_log_likelihood(self, recall: f64) -> f64 {
        let recall = clamp_probability(recall);
        self.0[2] as f64 * recall.ln() + self.0[3] as f64 * (1.0 - recall).ln()
    }

    /// The log-likelihood ratio of the explained period's own recall against `expected_recall`.
    pub(super) fn compute_log_likelihood_ratio(self, expected_recall: f64) -> f64 {
        let recall = self.count_true_positives_after() / self.count_after().max(1.0);
        self.compute_log_likelihood(recall) - self.compute_log_likelihood(expected_recall)
    }
}

impl Add for CellCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|cell| self.0[cell] + other.0[cell]))
    }
}

impl Sub for CellCounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|cell| self.0[cell] - other.0[cell]))
    }
}

impl Sum for CellCounts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), Self::add)
    }
}

pub(super) fn clamp_probability(probability: f64) -> f64 {
    probability.clamp(MIN_PROBABILITY, 1.0 - MIN_PROBABILITY)
}

/// The counts of a slice or of its complement, with the recall that its baseline predicts.
#[derive(Clone, Copy)]
pub(super) struct CaseGroup {
    pub counts: CellCounts,
    pub expected_recall: f64,
}

impl CaseGroup {
    pub(super) fn count_expected_true_positives(self) -> f64 {
        self.counts.count_after() * self.expected_recall
    }

    /// The false negatives beyond those that the baseline predicts. Negative if recall rose.
    pub(super) fn count_excess_false_negatives(self) -> f64 {
        self.count_expected_true_positives() - self.counts.count_true_positives_after()
    }

    /// The fraction of its expected recall that the group lost. 0 if it has no case in the explained period.
    pub(super) fn compute_relative_drop(self) -> f64 {
        self.count_excess_false_negatives() / self.count_expected_true_positives().max(f64::MIN_POSITIVE)
    }
}

/// A slice and its complement.
#[derive(Clone, Copy)]
pub(super) struct SliceContrast {
    pub slice: CaseGroup,
    pub rest: CaseGroup,
}

impl SliceContrast {
    /// `total` includes `slice`. The slice's baseline is shrunk toward that of the rest, but at most `max_prior_recall`.
    pub(super) fn new(slice: CellCounts, total: CellCounts, max_prior_recall: f64) -> Self {
        let rest = total - slice;
        let rest_recall = rest.estimate_baseline_recall(total.compute_baseline_recall());
        let prior_recall = rest_recall.min(max_prior_recall);
        let own_recall = slice.estimate_baseline_recall(prior_recall);
        // Cases that moved into the slice, as when a feature turns null, are expected to keep the recall that they had.
        let natural_count =
            MAX_NATURAL_GROWTH * slice.count_before() * total.count_after() / total.count_before().max(1.0);
        let moved_share = (1.0 - natural_count / slice.count_after().max(1.0)).max(0.0);
        let slice_recall = own_recall + moved_share * (prior_recall - own_recall).max(0.0);
        Self {
            slice: CaseGroup { counts: slice, expected_recall: clamp_probability(slice_recall) },
            rest: CaseGroup { counts: rest, expected_recall: clamp_probability(rest_recall) },
        }
    }

    /// The factor by which both expected recalls are multiplied under the null hypothesis.
    pub(super) fn compute_common_factor(&self) -> f64 {
        let Self { slice, rest } = self;
        let expected_count = slice.count_expected_true_positives() + rest.count_expected_true_positives();
        (slice.counts + rest.counts).count_true_positives_after() / expected_count.max(f64::MIN_POSITIVE)
    }

    /// The log-likelihood ratio. 0 unless the slice fell, and by more than the rest.
    pub(super) fn compute_statistic(&self) -> f64 {
        if self.slice.compute_relative_drop() <= self.rest.compute_relative_drop().max(0.0) {
            return 0.0;
        }
        let factor = self.compute_common_factor();
        let compute_ratio =
            |group: CaseGroup| group.counts.compute_log_likelihood_ratio(factor.min(1.0) * group.expected_recall);
        // A rise in the rest is no evidence against the slice.
        let rest_ratio = if self.rest.compute_relative_drop() > 0.0 {
            compute_ratio(self.rest)
        } else {
            compute_ratio(self.rest) - self.rest.counts.compute_log_likelihood_ratio(self.rest.expected_recall)
        };
        compute_ratio(self.slice) + rest_ratio
    }
}
