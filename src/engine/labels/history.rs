//! Counts predictions and their labels by prediction time and predicted class.
//!
//! Buckets are dyadic intervals that widen with their distance from the newest prediction, so memory grows with the
//! logarithm of the time span, and histories merge to the same buckets in any order.

use std::ops::Range;

use foldhash::HashMap;

use crate::engine::change::group::ChangeGroup;
use crate::engine::change::{Change, Multiplicity, NO_TIME, Pair, Prediction};
use crate::stats::Weight;
use crate::types::model::{ClassIndex, ModelSpec};
use crate::util::time::Millis;

/// The narrowest bucket lasts 2 to this power milliseconds.
const MIN_WIDTH_BITS: u32 = 10;
/// With two classes, each bucket width has 2 to this power buckets.
const RESOLUTION_BITS: u32 = 5;
/// The timeline of `eval` needs finer buckets, since its periods reach back to the start of the log.
const TIMELINE_RESOLUTION_BITS: u32 = 10;
const MIN_RESOLUTION_BITS: u32 = 2;
const MIN_COMPACTION_SIZE: usize = 64;

/// A predicted class; or, offset by the number of classes, the class that a challenger's champion predicted.
pub(crate) type Stratum = u16;

/// The number of predictions and of labels in each stratum, by prediction time.
#[derive(Clone, Default)]
pub(crate) struct CoverageHistory {
    /// By the start of the bucket. Undated predictions are under [`NO_TIME`].
    pub buckets: HashMap<(Millis, Stratum), BucketCounts>,
    /// Only later predictions are counted. `None` in state from format 1, until [`Self::start_after`] is called.
    pub started_after: Option<Millis>,
    pub newest: Millis,
    pub resolution_bits: u32,
    /// The number of buckets at which they are next compacted.
    pub compaction_size: usize,
}

/// The counts of one stratum in one bucket.
#[derive(Clone)]
pub(crate) struct BucketCounts {
    /// The earliest prediction time.
    pub first: Millis,
    /// The latest prediction time.
    pub last: Millis,
    pub predicted: i64,
    /// Includes defaulted pairs.
    pub labelled: i64,
    /// Labels that name the positive class.
    pub positive: i64,
    /// `None` while every weight is 1.
    pub excess: Option<Box<ExcessWeights>>,
}

/// The amounts by which sums of sample weights exceed the corresponding counts.
#[derive(Clone, Default)]
pub(crate) struct ExcessWeights {
    pub predicted: Weight,
    pub labelled: Weight,
    /// In the unit of [`Weight::from_squared`].
    pub labelled_squares: Weight,
}

impl BucketCounts {
    pub(super) fn new(time: Millis) -> Self {
        Self { first: time, last: time, predicted: 0, labelled: 0, positive: 0, excess: None }
    }

    /// Counts the label `pair` or, with `None`, the prediction itself. `time` is the prediction's.
    #[inline(always)]
    pub(super) fn count_change(
        &mut self,
        time: Millis,
        pair: Option<Pair>,
        delta: Multiplicity,
        positive: Option<ClassIndex>,
    ) {
        self.first = self.first.min(time);
        self.last = self.last.max(time);
        match pair {
            None => self.predicted += delta.to_i64(),
            Some(pair) => {
                self.labelled += delta.to_i64();
                self.positive += delta.to_i64() * i64::from(Some(pair.actual) == positive);
            }
        }
    }

    #[inline(never)]
    fn add_excess_weight(&mut self, weight: f64, is_label: bool, delta: Multiplicity) {
        let excess = self.excess.get_or_insert_default();
        if is_label {
            excess.labelled += delta.scale_weight(Weight::from_f64(weight) - Weight::ONE);
            excess.labelled_squares += delta.scale_weight(Weight::from_squared(weight) - Weight::from_squared(1.0));
        } else {
            excess.predicted += delta.scale_weight(Weight::from_f64(weight) - Weight::ONE);
        }
    }

    fn merge(&mut self, other: &Self) {
        self.first = self.first.min(other.first);
        self.last = self.last.max(other.last);
        self.predicted += other.predicted;
        self.labelled += other.labelled;
        self.positive += other.positive;
        if let Some(other) = &other.excess {
            let excess = self.excess.get_or_insert_default();
            excess.predicted += other.predicted;
            excess.labelled += other.labelled;
            excess.labelled_squares += other.labelled_squares;
        }
    }
}

impl CoverageHistory {
    /// Creates a history that counts every prediction.
    pub(crate) fn new(spec: &ModelSpec) -> Self {
        let mut history = Self::default();
        history.start_after(None, spec);
        history
    }

    /// Returns false for state from format 1 that has had no change since it was loaded.
    #[inline(always)]
    pub(crate) fn is_started(&self) -> bool {
        self.started_after.is_some()
    }

    /// Starts counting the predictions made after `time`; with `None`, all predictions.
    #[cold]
    pub(crate) fn start_after(&mut self, time: Option<Millis>, spec: &ModelSpec) {
        self.resolution_bits = compute_resolution_bits(RESOLUTION_BITS, spec);
        self.started_after = Some(time.unwrap_or(Millis::MIN));
        self.newest = Millis::MIN;
        self.compaction_size = MIN_COMPACTION_SIZE;
    }

    /// Makes the buckets finer. Call it before the first change.
    pub(crate) fn use_timeline_resolution(&mut self, spec: &ModelSpec) {
        self.resolution_bits = compute_resolution_bits(TIMELINE_RESOLUTION_BITS, spec);
    }

    /// Returns the time up to which predictions are missing from this history; `None` if it has them all.
    pub(crate) fn get_gap_end(&self) -> Option<Millis> {
        Some(self.started_after.unwrap_or(Millis::MAX)).filter(|&time| time != Millis::MIN)
    }

    /// Counts a prediction or a pair. Other changes, and cases of weight 0, are ignored.
    #[inline(always)]
    pub(crate) fn apply_change(&mut self, change: Change, spec: &ModelSpec) {
        let (prediction, pair, delta) = match change {
            Change::Prediction(prediction, delta) => (prediction, None, delta),
            Change::Pair(prediction, pair, delta) => (prediction, Some(pair), delta),
            _ => return,
        };
        if prediction.weight == 0.0 || Some(prediction.time) <= self.started_after {
            return;
        }
        self.add_case(prediction.class, prediction, pair, delta, spec.positive);
        if let Some(class) = prediction.get_champion_class(spec) {
            self.add_case(class + spec.classes.len() as Stratum, prediction, pair, delta, spec.positive);
        }
    }

    /// Has the effect of [`Self::apply_change`] with each case of `group`.
    pub(crate) fn apply_group(&mut self, mut group: ChangeGroup, spec: &ModelSpec) {
        while let Some(time) = group.cases.first().map(|case| case.time) {
            let bucket_last_time = time | ((1 << self.compute_width_bits(time.min(self.newest))) - 1);
            let gap_end = self.started_after.filter(|&gap_end| time <= gap_end);
            let last_time = gap_end.unwrap_or(bucket_last_time);
            group.take_run(|case| case.time <= last_time).emit_sum_and_last(|change| self.apply_change(change, spec));
        }
    }

    #[inline(always)]
    fn add_case(
        &mut self,
        stratum: Stratum,
        prediction: &Prediction,
        pair: Option<Pair>,
        delta: Multiplicity,
        positive: Option<ClassIndex>,
    ) {
        let time = prediction.time;
        if time != NO_TIME {
            self.newest = self.newest.max(time);
        }
        let key = (self.find_bucket_start(time), stratum);
        let counts = match self.buckets.get_mut(&key) {
            Some(counts) => counts,
            None => self.get_or_insert_bucket(key, time),
        };
        counts.count_change(time, pair, delta, positive);
        if prediction.weight != 1.0 {
            counts.add_excess_weight(prediction.weight, pair.is_some(), delta);
        }
    }

    /// Takes note of a prediction at `time` that is yet to be counted. Returns the times of its bucket.
    pub(super) fn reserve_bucket(&mut self, time: Millis) -> Range<Millis> {
        self.newest = self.newest.max(time);
        let start = self.find_bucket_start(time);
        start..start + (1 << self.compute_width_bits(time))
    }

    /// Adds `counts`, whose times are within one result of [`Self::reserve_bucket`].
    pub(super) fn add_counts(&mut self, stratum: Stratum, counts: &BucketCounts) {
        self.newest = self.newest.max(counts.last);
        self.get_or_insert_bucket((self.find_bucket_start(counts.first), stratum), counts.first).merge(counts);
    }

    #[inline(never)]
    fn get_or_insert_bucket(&mut self, key: (Millis, Stratum), time: Millis) -> &mut BucketCounts {
        if self.buckets.len() >= self.compaction_size {
            self.buckets = self.compute_compacted_buckets();
            self.compaction_size = self.buckets.len() + MIN_COMPACTION_SIZE.max(self.buckets.len() / 2);
        }
        self.buckets.entry(key).or_insert_with(|| BucketCounts::new(time))
    }

    /// Returns the start of the widest dyadic interval around `time` that lies at least `2^resolution_bits` of its own
    /// widths before the newest prediction. That interval only widens as `newest` advances.
    #[inline(always)]
    fn find_bucket_start(&self, time: Millis) -> Millis {
        if time == NO_TIME {
            return NO_TIME;
        }
        let width_bits = self.compute_width_bits(time);
        time >> width_bits << width_bits
    }

    /// Returns the binary logarithm of the width of the bucket of `time`, which is at most `newest`.
    #[inline(always)]
    fn compute_width_bits(&self, time: Millis) -> u32 {
        let upper_bits = ((self.newest - time) >> self.resolution_bits | 1).ilog2() + 1;
        let is_too_wide = (self.newest >> upper_bits) - (time >> upper_bits) < 1 << self.resolution_bits;
        (upper_bits - u32::from(is_too_wide)).max(MIN_WIDTH_BITS)
    }

    /// Returns the buckets at the widths that the newest prediction implies.
    pub(crate) fn compute_compacted_buckets(&self) -> HashMap<(Millis, Stratum), BucketCounts> {
        let mut compacted = HashMap::default();
        for (&(_, stratum), counts) in &self.buckets {
            merge_bucket(&mut compacted, (self.find_bucket_start(counts.first), stratum), counts);
        }
        compacted
    }

    /// Adds the counts of `other`, which must have started at the same time.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.newest = self.newest.max(other.newest);
        for (&key, counts) in &other.buckets {
            merge_bucket(&mut self.buckets, key, counts);
        }
    }

    /// Returns the approximate heap size in bytes just before the next compaction.
    pub(crate) fn compute_memory_size(&self) -> usize {
        self.compaction_size * (size_of::<((Millis, Stratum), BucketCounts)>() + size_of::<ExcessWeights>())
    }
}

/// Reduces `two_class_bits` for a model with more classes, so that its number of buckets stays about the same.
fn compute_resolution_bits(two_class_bits: u32, spec: &ModelSpec) -> u32 {
    two_class_bits.saturating_sub(spec.classes.len().ilog2() - 1).max(MIN_RESOLUTION_BITS)
}

fn merge_bucket(buckets: &mut HashMap<(Millis, Stratum), BucketCounts>, key: (Millis, Stratum), counts: &BucketCounts) {
    buckets.entry(key).or_insert_with(|| BucketCounts::new(counts.first)).merge(counts);
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;
    use rand::distr::{Distribution, Uniform};
    use rand::rngs::SmallRng;
    use std::collections::BTreeMap;

    use crate::engine::test_support::{create_pair, create_prediction, create_spec};
    use crate::util::time::DAY;

    /// Returns the predicted, labelled and positive counts of each compacted bucket.
    fn summarize_buckets(history: &CoverageHistory) -> BTreeMap<(Millis, Stratum), [i64; 3]> {
        let buckets = history.compute_compacted_buckets().into_iter();
        buckets.map(|(key, counts)| (key, [counts.predicted, counts.labelled, counts.positive])).collect()
    }

    #[test]
    fn merged_histories_equal_one_history_and_stay_small() {
        let spec = create_spec();
        let mut rng = SmallRng::seed_from_u64(1);
        let times = Uniform::new(0, 400 * DAY).unwrap();
        let mut predictions =
            Vec::from_iter((0..5000).map(|index| create_prediction(times.sample(&mut rng), index % 2)));
        let build_history = |predictions: &[Prediction]| {
            let mut history = CoverageHistory::new(&spec);
            for prediction in predictions {
                history.apply_change(Change::Prediction(prediction, Multiplicity::ADD), &spec);
            }
            history
        };
        let mut merged = build_history(&predictions[..1000]);
        merged.merge(&build_history(&predictions[1000..]));
        predictions.sort_by_key(|prediction| prediction.time);
        let expected = summarize_buckets(&build_history(&predictions));
        assert_eq!(summarize_buckets(&merged), expected);
        assert_eq!(expected.values().map(|counts| counts[0]).sum::<i64>(), 5000);
        assert!(expected.len() < 1000, "{} buckets", expected.len());
    }

    #[test]
    fn a_correction_changes_only_the_positive_count_and_the_gap_is_not_counted() {
        let spec = create_spec();
        let mut history = CoverageHistory::default();
        history.start_after(Some(100), &spec);
        for prediction in [create_prediction(100, 0), create_prediction(101, 0)] {
            history.apply_change(Change::Prediction(&prediction, Multiplicity::ADD), &spec);
            for (actual, delta) in [(1, Multiplicity::ADD), (1, Multiplicity::RETRACT), (0, Multiplicity::ADD)] {
                history.apply_change(Change::Pair(&prediction, create_pair(200, actual), delta), &spec);
            }
        }
        assert_eq!(history.get_gap_end(), Some(100));
        assert_eq!(summarize_buckets(&history), BTreeMap::from([((0, 0), [1, 1, 0])]));
    }
}
