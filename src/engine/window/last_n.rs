//! A window of the latest pairs of each class.

use std::collections::BTreeMap;

use super::aggregate::WindowAggregate;
use crate::engine::change::{Multiplicity, NO_TIME, Pair, Prediction};
use crate::types::model::ModelSpec;
use crate::util::time::Millis;

/// The `capacity` pairs of each actual class that have the latest outcome times.
pub(crate) struct LastNWindow {
    pub capacity: usize,
    pub classes: Vec<ClassPairs>,
}

/// The pairs of one class, by outcome time and then prediction time. Pairs that tie in both are kept or evicted
/// together, since any order among them would bias the sample.
#[derive(Clone, Default)]
pub(crate) struct ClassPairs {
    pub by_time: BTreeMap<(Millis, Millis), Vec<Prediction>>,
    pub pair_count: usize,
}

impl LastNWindow {
    /// Creates an empty window.
    pub(crate) fn new(capacity: usize, class_count: usize) -> Self {
        Self { capacity, classes: vec![ClassPairs::default(); class_count] }
    }

    /// Adds or retracts one pair. Pairs without an outcome time are ignored.
    pub(crate) fn apply_pair_change(&mut self, prediction: &Prediction, pair: Pair, delta: Multiplicity) {
        let ClassPairs { by_time, pair_count } = &mut self.classes[usize::from(pair.actual)];
        let time = (pair.outcome_time, prediction.time);
        // Twice the capacity is retained, so that older pairs can replace retracted ones.
        let retained_count = 2 * self.capacity;
        if pair.outcome_time == NO_TIME || (*pair_count >= retained_count && by_time.keys().next() > Some(&time)) {
            return;
        }
        let tied = by_time.entry(time).or_default();
        if delta == Multiplicity::ADD {
            tied.push(*prediction);
            *pair_count += 1;
        } else if let Some(index) = tied.iter().rposition(|other| other == prediction) {
            tied.swap_remove(index);
            *pair_count -= 1;
        }
        if tied.is_empty() {
            by_time.remove(&time);
        }
        while let Some(oldest) =
            by_time.first_entry().filter(|oldest| *pair_count - oldest.get().len() >= retained_count)
        {
            *pair_count -= oldest.remove().len();
        }
    }

    /// Iterates over the retained pairs, including those beyond `capacity`.
    pub(crate) fn iter_pairs(&self) -> impl Iterator<Item = (&Prediction, Pair)> {
        self.classes.iter().zip(0..).flat_map(|(pairs, actual)| {
            let pair = move |outcome_time: Millis| Pair { actual, outcome_time, defaulted: false };
            pairs
                .by_time
                .iter()
                .flat_map(move |(&(outcome_time, _), tied)| tied.iter().map(move |tied| (tied, pair(outcome_time))))
        })
    }

    /// Returns the sum of the latest `capacity` pairs of each class, and any that tie with the oldest of them.
    pub(crate) fn compute_aggregate(&self, spec: &ModelSpec) -> WindowAggregate {
        let mut aggregate = WindowAggregate::default();
        for (pairs, actual) in self.classes.iter().zip(0..) {
            let mut included_count = 0;
            for tied in pairs.by_time.values().rev() {
                if included_count >= self.capacity {
                    break;
                }
                included_count += tied.len();
                for prediction in tied {
                    aggregate.apply_pair_change(prediction, actual, Multiplicity::ADD, spec);
                }
            }
        }
        aggregate
    }

    /// Moves segments to new dimensions. `sources` has the old index of each new dimension.
    pub(crate) fn remap_dimensions(&mut self, sources: &[Option<usize>]) {
        let predictions = self.classes.iter_mut().flat_map(|pairs| pairs.by_time.values_mut().flatten());
        for prediction in predictions {
            prediction.remap_dimensions(sources);
        }
    }

    /// Returns the approximate heap size in bytes.
    pub(crate) fn memory_size(&self) -> usize {
        self.classes.iter().map(|pairs| pairs.pair_count * (4 * size_of::<Prediction>() + 64)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::dictionary::SegmentKey;
    use crate::engine::test_support::{create_pair, create_prediction, create_spec};
    use crate::stats::ConfusionMatrix;
    use crate::types::model::ClassIndex;

    fn apply_positive(window: &mut LastNWindow, time: Millis, predicted: ClassIndex, delta: Multiplicity) {
        window.apply_pair_change(&create_prediction(time, predicted), create_pair(time, 1), delta);
    }

    /// Returns the false negatives and the true positives of class 1.
    fn count_positives(window: &LastNWindow) -> [f64; 2] {
        let aggregate = window.compute_aggregate(&create_spec());
        let matrix = ConfusionMatrix::new(2, aggregate.weights.iter_segment_cells(SegmentKey::OVERALL));
        [0, 1].map(|predicted| matrix.get(1, predicted).to_f64())
    }

    #[test]
    fn an_older_pair_replaces_a_retracted_one() {
        let mut window = LastNWindow::new(2, 2);
        for time in [9, 0, 8, 1, 7, 2, 6] {
            apply_positive(&mut window, time, ClassIndex::from(time >= 8), Multiplicity::ADD);
        }
        assert_eq!(count_positives(&window), [0.0, 2.0]);
        assert_eq!(window.iter_pairs().count(), 4);
        apply_positive(&mut window, 9, 1, Multiplicity::RETRACT);
        assert_eq!(count_positives(&window), [1.0, 1.0]);
    }

    #[test]
    fn tied_pairs_are_kept_together_and_undated_ones_are_ignored() {
        let mut window = LastNWindow::new(1, 2);
        for (time, predicted) in [(5, 0), (5, 1), (5, 1), (4, 0), (NO_TIME, 0)] {
            apply_positive(&mut window, time, predicted, Multiplicity::ADD);
        }
        assert_eq!(count_positives(&window), [1.0, 2.0]);
    }
}
