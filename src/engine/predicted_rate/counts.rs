//! The number of predictions by segment, class and prediction time, in buckets that widen with age.

use foldhash::HashMap;

use crate::engine::change::{Multiplicity, Prediction};
use crate::engine::dictionary::SegmentKey;
use crate::types::model::{ClassIndex, ModelSpec};
use crate::util::time::{Millis, SECOND};

/// Seconds since the Unix epoch, or a duration in seconds.
pub(crate) type Seconds = u32;

/// One resolution of the counts.
#[derive(Clone, Copy)]
pub(super) struct Level {
    pub bucket_width: Seconds,
    /// The number of buckets, up to and including that of the newest prediction, that have at least this resolution.
    pub bucket_count: usize,
}

/// From finest to coarsest. Each width divides the next.
pub(super) const LEVELS: [Level; 5] = [
    Level { bucket_width: 1, bucket_count: 60 },
    Level { bucket_width: 10, bucket_count: 60 },
    Level { bucket_width: 60, bucket_count: 60 },
    Level { bucket_width: 600, bucket_count: 60 },
    Level { bucket_width: 3600, bucket_count: 35 * 24 },
];

/// Returns the earliest time that has at least the resolution of `LEVELS[index]`.
///
/// A time stays on a level for as long as the next level's bucket that contains it overlaps the level's range.
#[inline(always)]
pub(super) fn compute_level_start(index: usize, newest_second: Seconds) -> Seconds {
    let Level { bucket_width: width, bucket_count } = LEVELS[index];
    let range_start = (newest_second / width).saturating_sub(bucket_count as Seconds - 1) * width;
    let next_width = LEVELS.get(index + 1).map_or(width, |next| next.bucket_width);
    range_start / next_width * next_width
}

/// Returns the start of the bucket that contains `time`; `None` if `time` is too long before `newest_second`.
#[inline(always)]
fn find_bucket_start(time: Seconds, newest_second: Seconds) -> Option<Seconds> {
    for (index, level) in LEVELS.iter().enumerate() {
        if time >= compute_level_start(index, newest_second) {
            return Some(time / level.bucket_width * level.bucket_width);
        }
    }
    None
}

/// Returns the second of `time`; `None` unless it is from 1970 to 2105.
#[inline(always)]
pub(super) fn convert_to_seconds(time: Millis) -> Option<Seconds> {
    Seconds::try_from(u64::try_from(time).ok()? / SECOND as u64).ok()
}

/// The non-empty buckets of one class in one segment.
#[derive(Clone, Default)]
pub(crate) struct CountSeries {
    /// Each bucket's start and count, sorted by start. Buckets that have aged are merged only at `max_length`.
    pub buckets: Vec<(Seconds, i32)>,
    /// The number of buckets at which they are next merged. Unlike the vector's capacity, it survives a restart.
    pub max_length: usize,
    /// The index of the bucket that was last updated.
    pub cursor: usize,
}

impl CountSeries {
    #[inline(always)]
    fn add_count(&mut self, start: Seconds, count: i32, newest_second: Seconds) {
        if self.buckets.get(self.cursor).is_none_or(|bucket| bucket.0 != start) {
            self.seek_bucket(start, newest_second);
        }
        let bucket = &mut self.buckets[self.cursor];
        bucket.1 = bucket.1.saturating_add(count);
    }

    /// Moves the cursor to the bucket that begins at `start`, and inserts that bucket if it is missing.
    fn seek_bucket(&mut self, start: Seconds, newest_second: Seconds) {
        if self.buckets.get(self.cursor + 1).is_some_and(|bucket| bucket.0 == start) {
            self.cursor += 1;
            return;
        }
        let find_index = |buckets: &[(Seconds, i32)]| buckets.binary_search_by_key(&start, |bucket| bucket.0);
        let mut position = find_index(&self.buckets);
        if position.is_err() && self.buckets.len() >= self.max_length {
            self.compact_buckets(newest_second);
            self.max_length = self.buckets.len() + self.buckets.len() / 8 + 4;
            self.buckets.reserve_exact(self.max_length - self.buckets.len());
            position = find_index(&self.buckets);
        }
        self.cursor = position.unwrap_or_else(|index| {
            self.buckets.insert(index, (start, 0));
            index
        });
    }

    /// Merges the buckets that have aged into a coarser level, and removes those that are empty or have expired.
    fn compact_buckets(&mut self, newest_second: Seconds) {
        self.buckets
            .retain_mut(|bucket| find_bucket_start(bucket.0, newest_second).map(|start| bucket.0 = start).is_some());
        self.buckets.dedup_by(|later, earlier| {
            let is_same_bucket = later.0 == earlier.0;
            if is_same_bucket {
                earlier.1 = earlier.1.saturating_add(later.1);
            }
            is_same_bucket
        });
        self.buckets.retain(|bucket| bucket.1 != 0);
    }

    /// Returns whether the buckets that have not expired at `newest_second` contain a prediction.
    pub(super) fn has_predictions(&self, newest_second: Seconds) -> bool {
        let expired_count = self.buckets.partition_point(|bucket| find_bucket_start(bucket.0, newest_second).is_none());
        self.buckets[expired_count..].iter().map(|bucket| i64::from(bucket.1)).sum::<i64>() > 0
    }
}

/// The unweighted prediction counts of one model, for the 35 days up to its newest prediction.
#[derive(Clone, Default)]
pub(crate) struct PredictionCounts {
    pub series: HashMap<(SegmentKey, ClassIndex), CountSeries>,
    /// The latest prediction time.
    pub newest_second: Seconds,
}

impl PredictionCounts {
    /// Counts or retracts `prediction`. It is ignored if its weight is 0, or it has no time from 1970 to 2105.
    #[inline(always)]
    pub(crate) fn apply_prediction(&mut self, prediction: &Prediction, multiplicity: Multiplicity, spec: &ModelSpec) {
        if let Some(time) = convert_to_seconds(prediction.time)
            && prediction.weight != 0.0
        {
            self.add_count(time, &prediction.segments[..spec.dimensions.len()], prediction.class, multiplicity.0);
        }
    }

    /// Adds `count` predictions of `class` at `time`, to the whole model and to the segments with the codes `segments`.
    #[inline(always)]
    pub(super) fn add_count(&mut self, time: Seconds, segments: &[u16], class: ClassIndex, count: i32) {
        self.newest_second = self.newest_second.max(time);
        let Some(start) = find_bucket_start(time, self.newest_second) else { return };
        SegmentKey::for_each_key(segments, |segment| {
            self.series.entry((segment, class)).or_default().add_count(start, count, self.newest_second);
        });
    }

    /// Takes note of a prediction at `time` that is yet to be counted.
    pub(crate) fn advance_to(&mut self, time: Millis) {
        self.newest_second = self.newest_second.max(convert_to_seconds(time).unwrap_or(0));
    }

    /// Adds `buckets`, each with its start and its count, to the series `key`.
    pub(super) fn add_buckets(&mut self, key: (SegmentKey, ClassIndex), buckets: &[(Seconds, i32)]) {
        let series = self.series.entry(key).or_default();
        series.buckets.extend(buckets);
        series.buckets.sort_by_key(|bucket| bucket.0);
        series.compact_buckets(self.newest_second);
    }

    /// Adds the counts of `other`.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.newest_second = self.newest_second.max(other.newest_second);
        for (&key, other_series) in &other.series {
            self.add_buckets(key, &other_series.buckets);
        }
    }

    /// Removes the series whose predictions have all expired.
    pub(crate) fn expire_series(&mut self) {
        self.series.retain(|_, series| series.has_predictions(self.newest_second));
    }

    /// Replaces each segment's key by the result of `map_key`, and removes the segment if that is `None`.
    pub(crate) fn map_segments(&mut self, map_key: impl Fn(SegmentKey) -> Option<SegmentKey>) {
        let map_entry = |((segment, class), series)| {
            Some(((if segment == SegmentKey::OVERALL { segment } else { map_key(segment)? }, class), series))
        };
        self.series = self.series.drain().filter_map(map_entry).collect();
    }

    /// Returns the approximate heap size in bytes.
    pub(crate) fn memory_size(&self) -> usize {
        let bucket_count: usize = self.series.values().map(|series| series.buckets.capacity()).sum();
        bucket_count * size_of::<(Seconds, i32)>()
            + self.series.capacity() * size_of::<((SegmentKey, ClassIndex), CountSeries)>()
    }
}
