//! Fills a [`CoverageHistory`] from final cases that are roughly in the order of time, with one lookup for each run.

use std::ops::Range;

use super::history::{BucketCounts, CoverageHistory};
use crate::engine::change::{Multiplicity, NO_TIME, Prediction};
use crate::engine::join::case::WeightedPair;
use crate::types::model::{ClassIndex, ModelSpec};
use crate::util::time::Millis;

/// By predicted class: the times of its latest case's bucket, and the counts that the history does not have yet.
pub(crate) struct CoverageRuns(Vec<(Range<Millis>, BucketCounts)>);

impl CoverageRuns {
    pub(crate) fn new(class_count: usize) -> Self {
        Self(vec![(0..0, BucketCounts::new(0)); class_count])
    }

    /// Counts a prediction and its `pair` for `history`, which must have no gap.
    ///
    /// Returns false, and counts nothing, if the case has a weight, a champion or no time.
    #[inline(always)]
    pub(crate) fn try_add_case(
        &mut self,
        history: &mut CoverageHistory,
        prediction: &Prediction,
        pair: Option<WeightedPair>,
        spec: &ModelSpec,
    ) -> bool {
        let &Prediction { time, class, weight, .. } = prediction;
        if weight != 1.0
            || pair.is_some_and(|pair| pair.outcome_weight != 1.0)
            || time == NO_TIME
            || spec.outcomes_of.is_some()
        {
            return false;
        }
        let run = &mut self.0[usize::from(class)];
        if !run.0.contains(&time) {
            start_run(run, history, class, time);
        }
        run.1.count_change(time, None, Multiplicity::ADD, spec.positive);
        if let Some(weighted) = pair {
            run.1.count_change(time, Some(weighted.pair), Multiplicity::ADD, spec.positive);
        }
        true
    }

    /// Moves all counts to `history`.
    pub(crate) fn flush_runs(&mut self, history: &mut CoverageHistory) {
        for (run, class) in self.0.iter_mut().zip(0..) {
            if !std::mem::take(&mut run.0).is_empty() {
                history.add_counts(class, &run.1);
            }
        }
    }
}

#[inline(never)]
fn start_run(run: &mut (Range<Millis>, BucketCounts), history: &mut CoverageHistory, class: ClassIndex, time: Millis) {
    if !run.0.is_empty() {
        history.add_counts(class, &run.1);
    }
    *run = (history.reserve_bucket(time), BucketCounts::new(time));
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::engine::change::Change;
    use crate::engine::test_support::{START_TIME, create_pair, create_prediction, create_spec};

    #[test]
    fn runs_give_the_same_buckets_as_counting_each_change() {
        let spec = create_spec();
        let mut rng = fastrand::Rng::with_seed(1);
        let [mut expected, mut actual] = [(); 2].map(|_| CoverageHistory::new(&spec));
        let mut runs = CoverageRuns::new(2);
        // Each pass is like one hash partition: it covers the whole log, in the order of time.
        for index in (0..5).flat_map(|_| 0..4000) {
            let prediction = create_prediction(START_TIME + index * 900 + rng.i64(0..2000), rng.u16(..2));
            let pair = rng.bool().then(|| create_pair(prediction.time, rng.u16(..2)));
            expected.apply_change(Change::Prediction(&prediction, Multiplicity::ADD), &spec);
            if let Some(pair) = pair {
                expected.apply_change(Change::Pair(&prediction, pair, Multiplicity::ADD), &spec);
            }
            let weighted = pair.map(|pair| WeightedPair { pair, outcome_weight: 1.0 });
            assert!(runs.try_add_case(&mut actual, &prediction, weighted, &spec));
        }
        runs.flush_runs(&mut actual);
        let [expected, actual] = [expected, actual].map(|history| {
            let buckets = history.compute_compacted_buckets().into_iter();
            BTreeMap::from_iter(buckets.map(|(key, counts)| {
                (key, [counts.first, counts.last, counts.predicted, counts.labelled, counts.positive])
            }))
        });
        assert!(expected.len() > 100);
        assert_eq!(actual, expected);
    }
}
