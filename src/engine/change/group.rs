//! Additions that differ only in their times and scores, so that an aggregate is updated once for each of its buckets.

use super::{Change, Multiplicity, Pair, Prediction};
use crate::types::score::Score;
use crate::util::time::Millis;

/// The fields in which the additions of a [`ChangeGroup`] differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupedCase {
    /// The prediction time.
    pub time: Millis,
    /// The outcome time minus `time`. It is 0 in a group of predictions.
    pub delay: Millis,
    pub score: Score,
}

impl GroupedCase {
    /// The outcome time of a pair, or the time of a prediction.
    #[inline(always)]
    pub fn compute_outcome_time(&self) -> Millis {
        self.time + self.delay
    }
}

/// Added predictions, or added pairs, that have the same classes, flags, weight, value and segments.
///
/// An aggregate splits a group into runs, each of which falls in one of its buckets, and counts a run as one [`Change`].
#[derive(Clone, Copy)]
pub(crate) struct ChangeGroup<'a> {
    /// The common fields. Its time and score are ignored.
    pub prediction: &'a Prediction,
    /// `None` in a group of predictions. Its outcome time is ignored.
    pub pair: Option<Pair>,
    /// Sorted by time. Empty only once all runs have been taken.
    pub cases: &'a [GroupedCase],
}

impl<'a> ChangeGroup<'a> {
    /// The group of `cases` that have the other fields of `change`. `None` unless that is a prediction or a pair, and
    /// there is a case.
    #[inline(always)]
    pub(crate) fn new(change: Change<'a>, cases: &'a [GroupedCase]) -> Option<Self> {
        match change {
            _ if cases.is_empty() => None,
            Change::Prediction(prediction, _) => Some(Self { prediction, pair: None, cases }),
            Change::Pair(prediction, pair, _) => Some(Self { prediction, pair: Some(pair), cases }),
            _ => None,
        }
    }

    /// The prediction time of the first case.
    #[inline(always)]
    pub(crate) fn get_first_time(&self) -> Millis {
        self.cases[0].time
    }

    /// Calls `apply` with the change that adds `count` copies of `case`.
    #[inline(always)]
    pub(crate) fn emit_case(&self, case: &GroupedCase, count: usize, apply: impl FnOnce(Change)) {
        let prediction = Prediction { time: case.time, score: case.score, ..*self.prediction };
        let multiplicity = Multiplicity(count as i32);
        apply(match self.pair {
            None => Change::Prediction(&prediction, multiplicity),
            Some(pair) => {
                Change::Pair(&prediction, Pair { outcome_time: case.compute_outcome_time(), ..pair }, multiplicity)
            }
        });
    }

    /// Calls `apply` with one change that adds all cases as copies of the first.
    #[inline(always)]
    pub(crate) fn emit_sum(&self, apply: impl FnOnce(Change)) {
        self.emit_case(&self.cases[0], self.cases.len(), apply);
    }

    /// As [`Self::emit_sum`], but the last case is a change of its own, for an aggregate that keeps the latest time.
    #[inline(always)]
    pub(crate) fn emit_sum_and_last(&self, mut apply: impl FnMut(Change)) {
        let last_index = self.cases.len() - 1;
        for (index, count) in [(0, last_index), (last_index, 1)] {
            if count > 0 {
                self.emit_case(&self.cases[index], count, &mut apply);
            }
        }
    }

    /// Removes and returns the first case, and those after it up to the first for which `is_in_run` is false.
    #[inline(always)]
    pub(crate) fn take_run(&mut self, is_in_run: impl Fn(&GroupedCase) -> bool) -> Self {
        let length = 1 + self.cases[1..].iter().take_while(|case| is_in_run(case)).count();
        let (cases, remaining_cases) = self.cases.split_at(length);
        self.cases = remaining_cases;
        Self { cases, ..*self }
    }

    /// Splits the group into runs of consecutive cases with equal keys.
    #[inline(always)]
    pub(crate) fn split_by_key<K: PartialEq>(
        mut self,
        get_key: impl Fn(&GroupedCase) -> K,
    ) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let key = get_key(self.cases.first()?);
            Some(self.take_run(|case| get_key(case) == key))
        })
    }

    /// Splits the group into one run for each multiple of `period` milliseconds of prediction time.
    #[inline(always)]
    pub(crate) fn split_by_period(mut self, period: Millis) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let end_time = (self.cases.first()?.time.div_euclid(period) + 1) * period;
            Some(self.take_run(|case| case.time < end_time))
        })
    }
}
