//! Collects the observations of a complete log, and orders them by the time at which they became known.
//!
//! Sorting every case would cost as much as reading the log. So a class with very many cases, unless it is the positive
//! one, is replayed in short time steps, with its uncorrected true positives aggregated into buckets.

use super::observation::{Observation, ObservationKind};
use super::segment_filter::SegmentFilter;
use super::sorted_observations::{ObservationList, SortedObservations};
use super::step_buckets::{BucketSums, CaseKind, StepBuckets};
use crate::engine::change::{Change, Multiplicity, NO_TIME, Prediction};
use crate::engine::join::case::{Case, WeightedPair};
use crate::types::event::{Event, NO_CLASS};
use crate::types::model::{ClassIndex, ModelSpec};
use crate::util::time::{MINUTE, Millis};

const MAX_UNBUCKETED_CASES: u64 = 200_000;
const TARGET_STEP_COUNT: Millis = 128;
const MAX_STEP_DURATION: Millis = 5 * MINUTE;

/// The number of predictions of each class in a log, and the earliest prediction time.
#[derive(Clone)]
pub(crate) struct PredictionStats {
    prediction_counts: Vec<u64>,
    pub min_time: Millis,
}

impl PredictionStats {
    /// Creates statistics without predictions.
    pub(crate) fn new(class_count: usize) -> Self {
        Self { prediction_counts: vec![0; class_count], min_time: NO_TIME }
    }

    /// Counts the prediction of `event`, and returns whether it has one.
    #[inline(always)]
    pub(crate) fn observe_event(&mut self, event: &Event) -> bool {
        if event.predicted == NO_CLASS {
            return false;
        }
        self.prediction_counts[usize::from(event.predicted)] += 1;
        self.min_time = self.min_time.min(Prediction::from_event(event).time);
        true
    }

    /// Adds the predictions of `other`.
    pub(crate) fn merge(&mut self, other: &Self) {
        for (count, other_count) in self.prediction_counts.iter_mut().zip(&other.prediction_counts) {
            *count += other_count;
        }
        self.min_time = self.min_time.min(other.min_time);
    }

    /// Returns a copy in which each class has `count_predictions(class)` predictions.
    pub(crate) fn with_counts(&self, count_predictions: impl Fn(ClassIndex) -> u64) -> Self {
        let classes = 0..self.prediction_counts.len() as ClassIndex;
        Self { prediction_counts: classes.map(count_predictions).collect(), ..*self }
    }

    fn iter_large_classes(&self) -> impl Iterator<Item = bool> {
        self.prediction_counts.iter().map(|&count| count > MAX_UNBUCKETED_CASES)
    }

    /// Returns whether a [`ReplayLog`] is the same with `other`, given that the earliest times are equal.
    pub(crate) fn has_same_large_classes(&self, other: &Self) -> bool {
        self.iter_large_classes().eq(other.iter_large_classes())
    }
}

/// The observations of one class, in no order.
#[derive(Default)]
pub(super) struct ClassLog {
    pub class: ClassIndex,
    /// A step lasts 2 to this power milliseconds.
    step_shift: u32,
    /// The end of the log.
    now: Millis,
    observations: ObservationList,
    buckets: StepBuckets,
    /// Those of other threads.
    appended_buckets: Vec<StepBuckets>,
}

/// The observations that have been collected for a replay.
pub(crate) struct ReplayLog {
    pub(super) classes: Vec<ClassLog>,
    pub(super) now: Millis,
}

impl ReplayLog {
    /// Creates an empty log that ends at `now`. `prediction_stats` determines which classes are bucketed.
    pub(crate) fn new(spec: &ModelSpec, prediction_stats: &PredictionStats, now: Millis) -> Self {
        let step_shift = ((now - prediction_stats.min_time) / TARGET_STEP_COUNT).clamp(1, MAX_STEP_DURATION).ilog2();
        let create_class_log = |(class, is_large): (ClassIndex, bool)| {
            let step_shift = if is_large && spec.positive != Some(class) { step_shift } else { 0 };
            ClassLog { class, step_shift, now, ..ClassLog::default() }
        };
        Self {
            classes: spec.class_indexes().zip(prediction_stats.iter_large_classes()).map(create_class_log).collect(),
            now,
        }
    }

    /// Records the observations of `case`. `pair` is its final pair; `None` if it has no label.
    #[inline(always)]
    pub(crate) fn record_case(&mut self, case: &Case, pair: Option<WeightedPair>, spec: &ModelSpec) {
        let Some(prediction) = &case.prediction else { return };
        let step_shift = self.classes[usize::from(prediction.class)].step_shift;
        let is_bucketable = case.outcomes.len() <= 1
            && pair.is_none_or(|weighted| weighted.pair.actual == prediction.class && weighted.outcome_weight == 1.0);
        if step_shift == 0 || !is_bucketable || prediction.time == NO_TIME || prediction.weight == 0.0 {
            return self.record_unbucketed_case(case, prediction, spec);
        }
        // The delay is rounded up coarsely. That has little effect, since a pending prediction counts as a true
        // positive.
        let delay_code = pair.map_or(0, |WeightedPair { pair, .. }| {
            let step_count = ((pair.outcome_time - prediction.time + (1 << step_shift) - 1) >> step_shift) as u64;
            1 + if pair.defaulted || step_count == 0 {
                step_count
            } else {
                1 << step_count.next_power_of_two().ilog2().next_multiple_of(2)
            }
        });
        let kind = CaseKind::new(prediction.segments, delay_code);
        let step_age = (self.now >> step_shift) - (prediction.time >> step_shift);
        self.classes[usize::from(prediction.class)].buckets.add_case(kind, step_age, prediction.weight);
    }

    #[inline(never)]
    fn record_unbucketed_case(&mut self, case: &Case, prediction: &Prediction, spec: &ModelSpec) {
        let mut record = |change: Change, known_at: Millis| {
            Observation::for_each_in_change(change, |observation| {
                let class_log = &mut self.classes[usize::from(observation.class)];
                let step_duration = 1 << class_log.step_shift;
                let predicted_at = observation.predicted_at & -step_duration;
                let known_at = known_at.max(predicted_at + step_duration - 1).min(self.now);
                class_log.observations.push(Observation { predicted_at, known_at, ..observation });
            });
        };
        record(Change::Prediction(prediction, Multiplicity::ADD), prediction.time);
        case.emit_history(spec, record);
    }

    /// Adds the observations of `other`, which must have been created with the same arguments.
    pub(crate) fn append(&mut self, other: Self) {
        for (log, other) in self.classes.iter_mut().zip(other.classes) {
            log.observations.append(other.observations);
            log.appended_buckets.push(other.buckets);
            log.appended_buckets.extend(other.appended_buckets);
        }
    }
}

impl ClassLog {
    fn iter_step_buckets(&self) -> impl Iterator<Item = &StepBuckets> {
        self.appended_buckets.iter().chain([&self.buckets])
    }

    /// Visits the observation of a bucket's predictions, and that of their labels if they have any.
    fn visit_bucket(&self, kind: CaseKind, step_age: i64, sums: BucketSums, visit: &mut dyn FnMut(&Observation)) {
        let step_index = (self.now >> self.step_shift) - step_age;
        let create_observation = |observation_kind: ObservationKind, step_count: u64| Observation {
            predicted_at: step_index << self.step_shift,
            known_at: (((step_index + step_count as Millis) << self.step_shift) - 1).min(self.now),
            segments: kind.get_segments(),
            class: self.class,
            kind: observation_kind,
            count: sums.count as f32,
            weight: sums.weight as f32,
        };
        visit(&create_observation(ObservationKind::Prediction, 1));
        if kind.delay_code > 0 {
            visit(&create_observation(ObservationKind::TruePositive, kind.delay_code));
        }
    }

    /// Visits observations whose counts add up to those of the log, by kind and segment. Their times are not meaningful.
    #[inline(always)]
    pub(super) fn for_each_total(&self, mut visit: impl FnMut(&Observation)) {
        self.observations.for_each_observation(&mut visit);
        for (kind, sums) in self.iter_step_buckets().flat_map(StepBuckets::sum_by_kind) {
            self.visit_bucket(kind, 0, sums, &mut visit);
        }
    }

    /// Sorts the observations, without the segments that `filter` leaves out.
    pub(super) fn sort_observations<'a>(&'a self, filter: &'a SegmentFilter) -> SortedObservations<'a> {
        let filter_kind = |kind: CaseKind| CaseKind::new(filter.remove_segments(kind.get_segments()), kind.delay_code);
        let mut bucketed = ObservationList::default();
        for (kind, step_age, sums) in StepBuckets::merge_buckets(self.iter_step_buckets(), filter_kind) {
            self.visit_bucket(kind, step_age, sums, &mut |observation| bucketed.push(*observation));
        }
        SortedObservations::new(&self.observations, bucketed, filter)
    }
}
