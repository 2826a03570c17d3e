//! A sliding time window of 60 sparse buckets.

use std::collections::BTreeMap;
use std::ops::Range;

use super::aggregate::WindowAggregate;
use crate::engine::change::Multiplicity;
use crate::engine::change::group::{ChangeGroup, GroupedCase};
use crate::util::time::Millis;

const BUCKET_COUNT: i64 = 60;

/// The pairs in the `length` milliseconds that ended `offset` milliseconds ago.
pub(crate) struct SlidingWindow {
    pub length: Millis,
    pub offset: Millis,
    /// By bucket index. Includes buckets that have not yet entered the window.
    pub buckets: BTreeMap<i64, WindowAggregate>,
    /// Buckets that start before this time are not stored.
    pub retention_start: Millis,
    /// Buckets before this time have been dropped, although a backward clock step may have recreated them.
    pub dropped_before: Millis,
    /// The indexes of the window's buckets except the newest; `closed_aggregate` is their sum. Most pairs fall in the
    /// newest bucket, and so update only one aggregate.
    pub closed_buckets: Range<i64>,
    pub closed_aggregate: WindowAggregate,
}

impl SlidingWindow {
    /// Creates an empty window at `now`.
    pub(crate) fn new(length: Millis, offset: Millis, now: Millis) -> Self {
        let mut window = Self {
            length,
            offset,
            buckets: BTreeMap::new(),
            retention_start: Millis::MIN,
            dropped_before: Millis::MIN,
            closed_buckets: 0..0,
            closed_aggregate: WindowAggregate::default(),
        };
        window.closed_buckets = window.compute_closed_buckets(now);
        window
    }

    #[inline(always)]
    fn compute_bucket_index(&self, time: Millis) -> i64 {
        (time * BUCKET_COUNT).div_euclid(self.length)
    }

    fn compute_bucket_start(&self, index: i64) -> Millis {
        (index * self.length + BUCKET_COUNT - 1).div_euclid(BUCKET_COUNT)
    }

    fn compute_closed_buckets(&self, now: Millis) -> Range<i64> {
        let newest = self.compute_bucket_index(now - self.offset);
        newest - (BUCKET_COUNT - 1)..newest
    }

    /// Returns the times that the window covers at `now`.
    pub(crate) fn compute_time_range(&self, now: Millis) -> Range<Millis> {
        let closed = self.compute_closed_buckets(now);
        self.compute_bucket_start(closed.start)..self.compute_bucket_start(closed.end + 1)
    }

    /// Returns the times that share a bucket with `time`. All times before `retention_start` count as one bucket.
    #[inline(always)]
    pub(crate) fn compute_bucket_time_range(&self, time: Millis) -> Range<Millis> {
        if time < self.retention_start {
            return Millis::MIN..self.retention_start;
        }
        let index = self.compute_bucket_index(time);
        self.compute_bucket_start(index)..self.compute_bucket_start(index + 1)
    }

    /// Applies `update` to each aggregate that covers `time`. Does nothing before `retention_start`.
    #[inline(always)]
    pub(crate) fn update_bucket(&mut self, time: Millis, update: impl Fn(&mut WindowAggregate)) {
        if time < self.retention_start {
            return;
        }
        let index = self.compute_bucket_index(time);
        let closed = self.closed_buckets.contains(&index).then_some(&mut self.closed_aggregate);
        let aggregate = match self.buckets.last_entry() {
            Some(last) if *last.key() == index => last.into_mut(),
            _ => self.buckets.entry(index).or_default(),
        };
        for aggregate in [aggregate].into_iter().chain(closed) {
            update(aggregate);
        }
    }

    /// Splits `group` into runs whose times, which `get_time` gives, share a bucket. Calls `update` with each run and
    /// each aggregate that covers it.
    #[inline(always)]
    pub(crate) fn add_group(
        &mut self,
        mut group: ChangeGroup,
        get_time: impl Fn(&GroupedCase) -> Millis,
        update: impl Fn(&mut WindowAggregate, ChangeGroup),
    ) {
        while let Some(time) = group.cases.first().map(&get_time) {
            let bucket_times = self.compute_bucket_time_range(time);
            let run = group.take_run(|case| bucket_times.contains(&get_time(case)));
            self.update_bucket(time, |aggregate| update(aggregate, run));
        }
    }

    /// Records that the window lacks the pairs that were counted before `now`.
    pub(crate) fn mark_incomplete_before(&mut self, now: Millis) {
        self.dropped_before = self.dropped_before.max(now);
    }

    /// Returns whether a pair at `time` can be retracted; false if it was in a dropped bucket.
    pub(crate) fn contains_pair(&self, time: Millis, is_in_bucket: impl Fn(&WindowAggregate) -> bool) -> bool {
        time >= self.dropped_before || self.buckets.get(&self.compute_bucket_index(time)).is_some_and(is_in_bucket)
    }

    /// Changes `aggregate` from the sum of the buckets in `old` to the sum of those in `new`, in either direction.
    fn shift_aggregate(
        buckets: &BTreeMap<i64, WindowAggregate>,
        aggregate: &mut WindowAggregate,
        old: &Range<i64>,
        new: &Range<i64>,
    ) {
        for (range, other, delta) in [(old, new, Multiplicity::RETRACT), (new, old, Multiplicity::ADD)] {
            for (_, bucket) in buckets.range(range.clone()).filter(|(index, _)| !other.contains(index)) {
                aggregate.merge(bucket, delta);
            }
        }
    }

    /// Moves the window to `now`. Drops only the buckets that are outside it at `filtered_time` too.
    pub(crate) fn advance_time(&mut self, now: Millis, filtered_time: Millis) {
        let closed = self.compute_closed_buckets(now);
        if closed != self.closed_buckets {
            Self::shift_aggregate(&self.buckets, &mut self.closed_aggregate, &self.closed_buckets, &closed);
            self.closed_buckets = closed;
        }
        let first_index = self.compute_closed_buckets(filtered_time.min(now)).start;
        let retention_start = self.compute_bucket_start(first_index);
        // `retention_start` can decrease. Otherwise, after a forward clock step is reverted, events would be ignored
        // for the length of the step.
        let previous_start = std::mem::replace(&mut self.retention_start, retention_start);
        if previous_start < retention_start {
            self.dropped_before = self.dropped_before.max(retention_start);
            self.buckets = self.buckets.split_off(&first_index);
        }
    }

    /// Returns the sum of the window's buckets at `now`.
    pub(crate) fn compute_aggregate(&self, now: Millis) -> WindowAggregate {
        let mut aggregate = self.closed_aggregate.clone();
        let closed = self.compute_closed_buckets(now);
        Self::shift_aggregate(&self.buckets, &mut aggregate, &self.closed_buckets, &(closed.start..closed.end + 1));
        aggregate
    }

    /// Iterates over the 60 buckets at `now`, with their time ranges. A bucket that is not stored is `None`.
    pub(crate) fn iter_buckets_at(
        &self,
        now: Millis,
    ) -> impl Iterator<Item = (Range<Millis>, Option<&WindowAggregate>)> {
        let closed = self.compute_closed_buckets(now);
        (closed.start..=closed.end).map(|index| {
            (self.compute_bucket_start(index)..self.compute_bucket_start(index + 1), self.buckets.get(&index))
        })
    }

    /// Iterates over the stored buckets, inside the window or not.
    pub(crate) fn iter_all_buckets(&self) -> impl Iterator<Item = &WindowAggregate> {
        self.buckets.values()
    }

    /// Moves segments to new dimensions. `sources` has the old index of each new dimension.
    pub(crate) fn remap_dimensions(&mut self, sources: &[Option<usize>]) {
        for aggregate in self.buckets.values_mut().chain([&mut self.closed_aggregate]) {
            aggregate.remap_dimensions(sources);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;
    use rand::distr::{Distribution, Uniform};
    use rand::rngs::SmallRng;

    use crate::engine::test_support::{create_prediction, create_spec};
    use crate::types::model::ModelSpec;

    fn add_pair(window: &mut SlidingWindow, time: Millis, spec: &ModelSpec) {
        let prediction = create_prediction(time, 1);
        window.update_bucket(time, |aggregate| aggregate.apply_pair_change(&prediction, 1, Multiplicity::ADD, spec));
    }

    fn count_pairs(window: &SlidingWindow, now: Millis) -> usize {
        window.compute_aggregate(now).weights.0.values().map(|weight| weight.to_f64() as usize).sum()
    }

    #[test]
    fn the_aggregate_matches_a_recount_of_out_of_order_pairs() {
        let spec = create_spec();
        let mut rng = SmallRng::seed_from_u64(1);
        let ages = Uniform::new(-200, 2000).unwrap();
        for offset in [0, 500] {
            let mut window = SlidingWindow::new(1000, offset, 0);
            let mut times = Vec::new();
            for now in (0..5000).step_by(7) {
                window.advance_time(now, now);
                let time = now - ages.sample(&mut rng);
                add_pair(&mut window, time, &spec);
                times.push(time);
                let range = window.compute_time_range(now);
                assert_eq!(count_pairs(&window, now), times.iter().filter(|time| range.contains(time)).count());
            }
            assert!(window.buckets.keys().all(|&index| index >= window.closed_buckets.start));
        }
    }

    #[test]
    fn only_a_confirmed_clock_step_drops_buckets() {
        for (filtered_time, expected_count) in [(1000, 1), (9000, 0)] {
            let mut window = SlidingWindow::new(600, 0, 1000);
            add_pair(&mut window, 900, &create_spec());
            window.advance_time(9000, filtered_time);
            assert_eq!(count_pairs(&window, 9000), 0);
            window.advance_time(1000, 1000);
            assert_eq!(count_pairs(&window, 1000), expected_count);
            assert_eq!(window.contains_pair(900, |_| true), expected_count == 1);
        }
    }
}
