//! Fills [`PredictionCounts`] from a finite input, in buckets whose boundaries are fixed in advance.

use super::counts::{LEVELS, PredictionCounts, Seconds, compute_level_start, convert_to_seconds};
use crate::engine::cell_counter::{CellCounter, SegmentIndexer};
use crate::engine::change::Prediction;
use crate::types::model::{ClassIndex, ModelSpec};
use crate::util::time::Millis;

/// Counts the predictions up to one time, by bucket, segment and class.
pub(crate) struct PredictionCounter {
    /// For each of [`LEVELS`], the start of its first bucket and that bucket's index.
    levels: [(Seconds, usize); LEVELS.len()],
    newest_second: Seconds,
    /// Each bucket's start and counts, in the order of time.
    buckets: Vec<(Seconds, CellCounter)>,
    segment_indexer: SegmentIndexer,
    class_count: usize,
}

impl PredictionCounter {
    /// Creates the buckets that `counts` has now, from `min_time` on. `None` if `counts` has no prediction yet, or if there
    /// are too many segments and classes.
    pub(crate) fn new(
        counts: &PredictionCounts,
        min_time: Millis,
        segment_indexer: SegmentIndexer,
        class_count: usize,
    ) -> Option<Self> {
        let newest_second = counts.newest_second;
        if newest_second == 0 || !segment_indexer.fits_counter(class_count) {
            return None;
        }
        let min_second = convert_to_seconds(min_time).unwrap_or(0);
        let mut levels = [(0, 0); LEVELS.len()];
        let mut buckets = Vec::new();
        for (index, level) in LEVELS.iter().enumerate().rev() {
            let width = level.bucket_width;
            let start = compute_level_start(index, newest_second).max(min_second / width * width);
            let end = index
                .checked_sub(1)
                .map_or(u64::from(newest_second) + 1, |finer| compute_level_start(finer, newest_second).into());
            levels[index] = (start, buckets.len());
            let starts = (u64::from(start)..end).step_by(width as usize);
            buckets.extend(starts.map(|start| (start as Seconds, CellCounter::default())));
        }
        Some(Self { levels, newest_second, buckets, segment_indexer, class_count })
    }

    /// Counts `prediction`, unless its weight is 0 or no bucket has its time. Returns whether it did.
    #[inline(always)]
    pub(crate) fn try_add_prediction(&mut self, prediction: &Prediction, spec: &ModelSpec) -> bool {
        let time =
            convert_to_seconds(prediction.time).filter(|&time| time <= self.newest_second && prediction.weight != 0.0);
        let Some(bucket_index) = time.and_then(|time| self.find_bucket_index(time)) else { return false };
        let counter = &mut self.buckets[bucket_index].1;
        self.segment_indexer.count_case(counter, prediction, spec, prediction.class.into(), self.class_count);
        true
    }

    #[inline(always)]
    fn find_bucket_index(&self, time: Seconds) -> Option<usize> {
        for (level, &(start, first_index)) in LEVELS.iter().zip(&self.levels) {
            if time >= start {
                return Some(first_index + ((time - start) / level.bucket_width) as usize);
            }
        }
        None
    }

    /// Adds all counts to `counts`.
    pub(crate) fn add_to_counts(self, counts: &mut PredictionCounts) {
        let mut series: Vec<Vec<(Seconds, i32)>> = Vec::new();
        for (start, counter) in self.buckets {
            counter.for_each_count(|cell, count| {
                if series.len() <= cell {
                    series.resize_with(cell + 1, Vec::new);
                }
                let count = count.try_into().unwrap_or(i32::MAX);
                match series[cell].last_mut() {
                    Some((last_start, sum)) if *last_start == start => *sum = sum.saturating_add(count),
                    _ => series[cell].push((start, count)),
                }
            });
        }
        for (cell, buckets) in series.into_iter().enumerate().filter(|(_, buckets)| !buckets.is_empty()) {
            let segment = self.segment_indexer.get_key(cell / self.class_count);
            counts.add_buckets((segment, (cell % self.class_count) as ClassIndex), &buckets);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::engine::change::Multiplicity;
    use crate::engine::dictionary::SegmentDictionary;
    use crate::engine::test_support::{START_TIME, create_prediction, parse_spec};
    use crate::types::event::{BatchModel, OVERFLOW_SEGMENT};
    use crate::util::time::{DAY, HOUR, SECOND};

    #[test]
    fn the_counter_gives_the_same_buckets_as_counting_each_prediction() {
        let spec = parse_spec("classes = [0, 1, 2]\nsegments = ['country']");
        let mut dictionary = SegmentDictionary::new(&spec);
        let countries = (0..200).map(|index| index.to_string().into()).collect();
        dictionary.intern_segments(&BatchModel { name: "m".into(), segments: vec![Vec::new(), countries] }, &spec);
        let mut rng = fastrand::Rng::with_seed(1);
        for time_span in [30 * SECOND, 3 * HOUR, 50 * DAY] {
            let [mut expected, mut actual] = [(); 2].map(|_| PredictionCounts::default());
            actual.advance_to(START_TIME + time_span * 9 / 10);
            let mut counter = PredictionCounter::new(&actual, START_TIME, SegmentIndexer::new(&dictionary), 3).unwrap();
            for _ in 0..20_000 {
                let mut prediction = create_prediction(START_TIME + rng.i64(0..time_span), rng.u16(..3));
                prediction.segments[0] = if rng.u8(..10) == 0 { OVERFLOW_SEGMENT } else { 0 };
                prediction.segments[1] = if rng.u8(..10) == 0 { OVERFLOW_SEGMENT } else { rng.u16(..=200) };
                prediction.weight = f64::from(rng.u8(..10));
                expected.apply_prediction(&prediction, Multiplicity::ADD, &spec);
                if !counter.try_add_prediction(&prediction, &spec) {
                    actual.apply_prediction(&prediction, Multiplicity::ADD, &spec);
                }
            }
            counter.add_to_counts(&mut actual);
            let [expected, actual] = [expected, actual].map(|counts| {
                let mut compacted = PredictionCounts::default();
                compacted.merge(&counts);
                let series = compacted.series.into_iter().map(|(key, series)| (key, series.buckets));
                BTreeMap::from_iter(series.filter(|(_, buckets)| !buckets.is_empty()))
            });
            assert!(expected.len() > 500);
            assert_eq!(actual, expected, "{time_span}");
        }
    }
}
