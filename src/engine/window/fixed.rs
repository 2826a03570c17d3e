//! The windows of a complete log. They never move, so each pair is counted once, under the set of windows that contain
//! it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::aggregate::WindowAggregate;
use super::last_n::LastNWindow;
use super::sliding::SlidingWindow;
use super::{TimeBucket, WindowSnapshot};
use crate::engine::cell_counter::{CellCounter, SegmentIndexer};
use crate::engine::change::{Multiplicity, NO_TIME, Pair, Prediction};
use crate::stats::Weight;
use crate::types::model::{ClassIndex, ModelSpec, WindowKind};
use crate::types::score::Score;
use crate::util::time::{DAY, Millis};

/// With more buckets, none has scores, which would take too much memory.
const MAX_SCORED_BUCKETS: usize = 128;
const MAX_PENDING_SCORES: usize = 8192;

/// Returns the start of bucket 0. Buckets of whole weeks start on Monday, and 1970-01-05 was one.
fn get_bucket_origin(bucket_duration: Millis) -> Millis {
    if bucket_duration % (7 * DAY) == 0 { 4 * DAY } else { 0 }
}

fn compute_bucket_index(time: Millis, bucket_duration: Millis) -> i64 {
    (time - get_bucket_origin(bucket_duration)).div_euclid(bucket_duration)
}

/// The pairs that are in exactly the same windows.
struct WindowIntersection {
    /// Bit `i` is set if window `i` contains the pairs.
    mask: u32,
    aggregate: WindowAggregate,
    /// The pairs of weight 1 that are not in the matrices of `aggregate` yet, by segment, actual and predicted class.
    /// `None` if there are too many such cells.
    unit_pairs: Option<CellCounter>,
    /// The score, the predicted class and the actual class of the pairs of weight 1 that are not in the histogram yet.
    unit_scores: Vec<(Score, ClassIndex, ClassIndex)>,
}

impl WindowIntersection {
    /// Score bins are rarely in the first-level cache. In a loop of their own, the cache misses overlap.
    #[inline(never)]
    fn flush_scores(&mut self) {
        for (score, predicted, actual) in self.unit_scores.drain(..) {
            self.aggregate.add_score(score, predicted, actual, Weight::ONE);
        }
    }
}

/// Times within which all pairs belong to one [`WindowIntersection`].
#[derive(Default)]
struct TimeRegion {
    prediction_times: Range<Millis>,
    outcome_times: Range<Millis>,
    intersection_index: usize,
}

/// All windows of one model, ending at one fixed time.
pub(crate) struct FixedWindows {
    /// In the order of [`ModelSpec::windows`].
    time_ranges: Vec<(WindowKind, Range<Millis>)>,
    intersections: Vec<WindowIntersection>,
    /// That of the last pair. The next one is usually in it too.
    last_region: TimeRegion,
    segment_indexer: SegmentIndexer,
    class_count: usize,
    last_n_windows: Vec<LastNWindow>,
    /// The length in milliseconds of the prediction-time buckets of the window `all`; `None` for no buckets.
    bucket_duration: Option<Millis>,
    buckets: BTreeMap<i64, WindowAggregate>,
    /// The scores of the predictions in the estimate window, labelled or not.
    recent_scores: WindowAggregate,
    /// The prediction times that `recent_scores` covers.
    recent_time_range: Range<Millis>,
}

impl FixedWindows {
    /// Creates empty windows that end at `now`.
    pub(crate) fn new(
        spec: &ModelSpec,
        segment_indexer: SegmentIndexer,
        now: Millis,
        bucket_duration: Option<Millis>,
    ) -> Self {
        let mut last_n_windows = Vec::new();
        let mut register_window = |kind: WindowKind| match kind {
            WindowKind::OutcomeTime { length } => SlidingWindow::new(length, 0, now).compute_time_range(now),
            WindowKind::PredictionTime { length, offset } => {
                SlidingWindow::new(length, offset, now).compute_time_range(now)
            }
            WindowKind::All => Millis::MIN..Millis::MAX,
            WindowKind::LastN { count } => {
                last_n_windows.push(LastNWindow::new(count, spec.classes.len()));
                0..0
            }
        };
        let time_ranges = spec.windows.iter().map(|window| (window.kind, register_window(window.kind))).collect();
        let recent_time_range = spec.find_estimate_window().map_or(0..0, |window| register_window(window.kind));
        Self {
            time_ranges,
            intersections: Vec::new(),
            last_region: TimeRegion::default(),
            segment_indexer,
            class_count: spec.classes.len(),
            last_n_windows,
            bucket_duration,
            buckets: BTreeMap::new(),
            recent_scores: WindowAggregate::default(),
            recent_time_range,
        }
    }

    /// Records the score of `prediction`, if it is in the estimate window.
    #[inline(always)]
    pub(crate) fn add_prediction(&mut self, prediction: &Prediction) {
        if self.recent_time_range.contains(&prediction.time) {
            self.recent_scores.update_score_histogram(prediction, 0, Multiplicity::ADD);
        }
    }

    /// Adds a pair to each window that contains it.
    #[inline(always)]
    pub(crate) fn add_pair(&mut self, prediction: &Prediction, pair: Pair, spec: &ModelSpec) {
        let TimeRegion { prediction_times, outcome_times, .. } = &self.last_region;
        if !prediction_times.contains(&prediction.time) || !outcome_times.contains(&pair.outcome_time) {
            self.select_region(prediction.time, pair.outcome_time);
        }
        let index = self.last_region.intersection_index;
        let WindowIntersection { aggregate, unit_pairs, unit_scores, .. } = &mut self.intersections[index];
        match unit_pairs {
            Some(counter) if prediction.weight == 1.0 => {
                let cell = usize::from(pair.actual) * self.class_count + usize::from(prediction.class);
                self.segment_indexer.count_case(counter, prediction, spec, cell, self.class_count * self.class_count);
                aggregate.update_optional_cells_if_needed(prediction, pair.actual, Multiplicity::ADD, spec);
                if prediction.score != Score::NONE {
                    unit_scores.push((prediction.score, prediction.class, pair.actual));
                    if unit_scores.len() == MAX_PENDING_SCORES {
                        self.intersections[index].flush_scores();
                    }
                }
            }
            _ => aggregate.apply_pair_change(prediction, pair.actual, Multiplicity::ADD, spec),
        }
        for window in &mut self.last_n_windows {
            window.apply_pair_change(prediction, pair, Multiplicity::ADD);
        }
        if let Some(bucket_duration) = self.bucket_duration
            && prediction.time != NO_TIME
        {
            let keeps_scores = self.buckets.len() <= MAX_SCORED_BUCKETS;
            let bucket = self.buckets.entry(compute_bucket_index(prediction.time, bucket_duration)).or_default();
            if keeps_scores {
                bucket.update_score_histogram(prediction, pair.actual, Multiplicity::ADD);
            }
            bucket.add_to_overall_matrix(prediction, pair.actual, spec);
        }
    }

    /// Sets `last_region` to the largest one around the two times.
    #[inline(never)]
    fn select_region(&mut self, prediction_time: Millis, outcome_time: Millis) {
        let (mut prediction_times, mut outcome_times) = (Millis::MIN..Millis::MAX, Millis::MIN..Millis::MAX);
        let mut mask = 0;
        for (index, (kind, time_range)) in self.time_ranges.iter().enumerate() {
            let (time, region) = match kind {
                WindowKind::OutcomeTime { .. } => (outcome_time, &mut outcome_times),
                _ => (prediction_time, &mut prediction_times),
            };
            mask |= u32::from(time_range.contains(&time)) << index;
            for boundary in [time_range.start, time_range.end] {
                if boundary <= time {
                    region.start = region.start.max(boundary);
                } else {
                    region.end = region.end.min(boundary);
                }
            }
        }
        let intersection_index = self.find_or_insert_intersection(mask);
        self.last_region = TimeRegion { prediction_times, outcome_times, intersection_index };
    }

    fn find_or_insert_intersection(&mut self, mask: u32) -> usize {
        self.intersections.iter().position(|other| other.mask == mask).unwrap_or_else(|| self.insert_intersection(mask))
    }

    #[cold]
    fn insert_intersection(&mut self, mask: u32) -> usize {
        let unit_pairs =
            self.segment_indexer.fits_counter(self.class_count * self.class_count).then(CellCounter::default);
        self.intersections.push(WindowIntersection {
            mask,
            aggregate: WindowAggregate::default(),
            unit_pairs,
            unit_scores: Vec::new(),
        });
        self.intersections.len() - 1
    }

    /// Completes the aggregates. Call it after the last pair, and before [`Self::merge`] or [`Self::into_snapshots`].
    pub(crate) fn flush_counters(&mut self) {
        let class_count = self.class_count;
        self.intersections.iter_mut().for_each(WindowIntersection::flush_scores);
        for WindowIntersection { aggregate, unit_pairs, .. } in &mut self.intersections {
            let Some(counter) = unit_pairs.take() else { continue };
            counter.for_each_count(|cell, count| {
                let segment = self.segment_indexer.get_key(cell / (class_count * class_count));
                let [actual, predicted] = [cell / class_count, cell].map(|index| (index % class_count) as ClassIndex);
                aggregate.add_to_cell(segment, actual, predicted, Weight::from_f64(count as f64));
            });
        }
    }

    /// Adds the contents of `other`, which must have been created with the same arguments.
    pub(crate) fn merge(&mut self, other: &Self) {
        for WindowIntersection { mask, aggregate, .. } in &other.intersections {
            let index = self.find_or_insert_intersection(*mask);
            self.intersections[index].aggregate.merge(aggregate, Multiplicity::ADD);
        }
        for (window, other_window) in self.last_n_windows.iter_mut().zip(&other.last_n_windows) {
            for (prediction, pair) in other_window.iter_pairs() {
                window.apply_pair_change(prediction, pair, Multiplicity::ADD);
            }
        }
        for (&index, aggregate) in &other.buckets {
            self.buckets.entry(index).or_default().merge(aggregate, Multiplicity::ADD);
        }
        self.recent_scores.merge(&other.recent_scores, Multiplicity::ADD);
    }

    /// Returns each window's snapshot, and the scores of the recent predictions. The buckets cover `history`, which is
    /// the first and the last prediction time.
    pub(crate) fn into_snapshots(
        mut self,
        spec: &ModelSpec,
        history: Option<(Millis, Millis)>,
    ) -> (Vec<WindowSnapshot>, WindowAggregate) {
        if self.buckets.len() > MAX_SCORED_BUCKETS {
            for bucket in self.buckets.values_mut() {
                *bucket = bucket.clone_overall_matrix();
            }
        }
        self.intersections.sort_by_key(|part| std::cmp::Reverse(part.aggregate.memory_size()));
        let mut last_n_windows = self.last_n_windows.iter();
        let snapshots = self.time_ranges.iter().enumerate().map(|(index, (kind, _))| {
            let mut snapshot = WindowSnapshot::default();
            if let WindowKind::LastN { .. } = kind {
                snapshot.aggregate =
                    last_n_windows.next().map(|window| window.compute_aggregate(spec)).unwrap_or_default();
            }
            let mut parts = self.intersections.iter().filter(|part| part.mask >> index & 1 != 0);
            if let Some(largest) = parts.next() {
                snapshot.aggregate = largest.aggregate.clone();
            }
            parts.for_each(|part| snapshot.aggregate.merge(&part.aggregate, Multiplicity::ADD));
            if let (WindowKind::All, Some(bucket_duration), Some((first, last))) = (kind, self.bucket_duration, history)
            {
                let indexes =
                    compute_bucket_index(first, bucket_duration)..=compute_bucket_index(last, bucket_duration);
                snapshot.buckets.extend(indexes.map(|bucket_index| {
                    let start = get_bucket_origin(bucket_duration) + bucket_index * bucket_duration;
                    TimeBucket {
                        time_range: start..start + bucket_duration,
                        aggregate: self.buckets.remove(&bucket_index).unwrap_or_default(),
                    }
                }));
            }
            snapshot
        });
        (snapshots.collect(), self.recent_scores)
    }
}
