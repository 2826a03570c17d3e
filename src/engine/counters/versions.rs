//! Each model version's pairs by prediction time and label delay, so that a new version and an old one can be compared
//! on labels of equal age.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::engine::adaptive_histogram::AdaptiveHistogram;
use crate::engine::change::group::ChangeGroup;
use crate::engine::change::{Change, Multiplicity, Pair, Prediction};
use crate::engine::dictionary::SegmentKey;
use crate::stats::{CaseGroup, Weight, WeightSums};
use crate::types::event::{NO_SEGMENT, OVERFLOW_SEGMENT, SegmentCode};
use crate::util::time::{MIN_TIMESTAMP, Millis, SECOND};

/// Only this many versions are kept: those whose first prediction is latest.
const MAX_VERSIONS: usize = 8;
const CLASS_BITS: u32 = 10;
const SQUARED_WEIGHT_FLAG: u32 = 1 << 27;

/// The statistics of each version, by its segment code.
#[derive(Clone, Default)]
pub(crate) struct VersionHistory(pub BTreeMap<SegmentCode, VersionStats>);

/// The pairs of one version.
#[derive(Clone)]
pub(crate) struct VersionStats {
    pub first_prediction_time: Millis,
    /// By seconds since [`MIN_TIMESTAMP`]. From its high bits down, a tag has [`SQUARED_WEIGHT_FLAG`], the bit length
    /// of the label delay, the actual class and the predicted class.
    pub pairs: AdaptiveHistogram,
}

/// The cases on which an earlier version and the newest are compared, in that order.
pub(crate) struct VersionComparison {
    pub versions: [SegmentKey; 2],
    /// In milliseconds. Only labels with at most this delay count, on predictions at least this old.
    pub label_age: Millis,
    pub case_groups: Vec<CaseGroup>,
    /// The prediction times of each version's cases.
    pub times: [Range<Millis>; 2],
}

impl VersionHistory {
    /// Adds or retracts a pair, if its prediction has a version.
    #[inline(always)]
    pub(crate) fn apply_pair_change(&mut self, prediction: &Prediction, pair: Pair, delta: Multiplicity) {
        if has_version(prediction) {
            self.apply_versioned_pair_change(prediction, pair, delta);
        }
    }

    /// Has the effect of [`Self::apply_pair_change`] with each pair of `group`.
    pub(crate) fn apply_group(&mut self, group: ChangeGroup) {
        if !has_version(group.prediction) {
            return;
        }
        for run in group.split_by_key(|case| (compute_second(case.time), compute_delay_exponent(case.delay))) {
            run.emit_sum(|change| {
                if let Change::Pair(prediction, pair, delta) = change {
                    self.apply_versioned_pair_change(prediction, pair, delta);
                }
            });
        }
    }

    fn apply_versioned_pair_change(&mut self, prediction: &Prediction, pair: Pair, delta: Multiplicity) {
        let time = prediction.known_time().unwrap_or(MIN_TIMESTAMP);
        let delay = prediction.known_time().map_or(0, |time| pair.outcome_time - time);
        let version = self
            .0
            .entry(prediction.segments[0])
            .or_insert_with(|| VersionStats { first_prediction_time: time, pairs: AdaptiveHistogram::default() });
        version.first_prediction_time = version.first_prediction_time.min(time);
        let delay_exponent = compute_delay_exponent(delay);
        let tag = (delay_exponent << CLASS_BITS | u32::from(pair.actual)) << CLASS_BITS | u32::from(prediction.class);
        let second = compute_second(time);
        version.pairs.add(second, tag, delta.scale_weight(Weight::from_f64(prediction.weight)));
        version.pairs.add(
            second,
            tag | SQUARED_WEIGHT_FLAG,
            delta.scale_weight(Weight::from_squared(prediction.weight)),
        );
    }

    /// Adds the pairs of `other`.
    pub(crate) fn merge(&mut self, other: &Self) {
        for (&code, other) in &other.0 {
            let version = self.0.entry(code).or_insert_with(|| VersionStats {
                first_prediction_time: other.first_prediction_time,
                pairs: AdaptiveHistogram::default(),
            });
            version.first_prediction_time = version.first_prediction_time.min(other.first_prediction_time);
            version.pairs.merge(&other.pairs, |weight| weight);
        }
    }

    /// Removes all but the newest [`MAX_VERSIONS`] versions, and returns the keys of those that remain.
    pub(crate) fn expire_versions(&mut self) -> impl Iterator<Item = SegmentKey> {
        *self = self.clone_newest();
        self.0.keys().map(|&code| SegmentKey { dimension: 0, code })
    }

    /// Returns a copy that has only the newest [`MAX_VERSIONS`] versions.
    pub(crate) fn clone_newest(&self) -> Self {
        let mut versions: Vec<_> = self.0.iter().collect();
        versions.sort_by_key(|(_, version)| std::cmp::Reverse(version.first_prediction_time));
        Self(versions.into_iter().take(MAX_VERSIONS).map(|(&code, version)| (code, version.clone())).collect())
    }

    /// Pairs the newest version with each of the three before it. `get_name` orders versions that started at the same
    /// time.
    pub(crate) fn compare_versions<N: Ord>(
        &self,
        now: Millis,
        get_name: impl Fn(SegmentKey) -> N,
    ) -> Vec<VersionComparison> {
        let mut versions: Vec<_> =
            self.0.iter().map(|(&code, version)| (SegmentKey { dimension: 0, code }, version)).collect();
        versions.sort_by_key(|&(key, version)| (version.first_prediction_time, get_name(key)));
        let Some((candidate, newest)) = versions.pop() else { return Vec::new() };
        let compare_with_newest = |(reference, earlier): (SegmentKey, &VersionStats)| {
            let entries = [earlier, newest].into_iter().flat_map(|version| version.pairs.iter_entries());
            let observed_exponent = entries.map(|(_, tag, _)| get_delay_exponent(tag)).max().unwrap_or(0);
            // A label age of at most half the newest version's age leaves the older half of its predictions to compare.
            let max_delay_exponent = observed_exponent.min(((now - newest.first_prediction_time) / 2).max(1).ilog2());
            let label_age = (1 << max_delay_exponent) - 1;
            let case_groups = [earlier, newest]
                .into_iter()
                .enumerate()
                .flat_map(|(side, version)| version.iter_case_groups(side, max_delay_exponent, now));
            let times = [earlier, newest].map(|version| version.find_times(label_age, now));
            VersionComparison { versions: [reference, candidate], label_age, case_groups: case_groups.collect(), times }
        };
        versions.into_iter().rev().take(3).map(compare_with_newest).collect()
    }

    /// Returns the approximate heap size in bytes.
    pub(crate) fn memory_size(&self) -> usize {
        self.0.values().map(|version| version.pairs.memory_size()).sum()
    }
}

#[inline(always)]
fn has_version(prediction: &Prediction) -> bool {
    ![NO_SEGMENT, OVERFLOW_SEGMENT].contains(&prediction.segments[0])
}

/// Returns the position of `time` in [`VersionStats::pairs`].
fn compute_second(time: Millis) -> u64 {
    ((time - MIN_TIMESTAMP) / SECOND) as u64
}

fn compute_delay_exponent(delay: Millis) -> u32 {
    Millis::BITS - delay.leading_zeros()
}

fn get_delay_exponent(tag: u32) -> u32 {
    (tag % SQUARED_WEIGHT_FLAG) >> (2 * CLASS_BITS)
}

impl VersionStats {
    /// Returns the prediction times of the pairs that are at least `label_age` old.
    fn find_times(&self, label_age: Millis, now: Millis) -> Range<Millis> {
        let last_second =
            self.pairs.iter_entries().map(|(second, ..)| second + self.pairs.bin_width()).max().unwrap_or(0);
        let end = (last_second as Millis * SECOND + MIN_TIMESTAMP).min(now - label_age + 1);
        // Undated pairs are stored at `MIN_TIMESTAMP`.
        if self.first_prediction_time == MIN_TIMESTAMP {
            Millis::MIN..end
        } else {
            self.first_prediction_time..end.max(self.first_prediction_time)
        }
    }

    /// Iterates over the mature cases whose delay is under `2^max_delay_exponent` milliseconds, as the reference
    /// (`side` 0) or the candidate (1).
    fn iter_case_groups(&self, side: usize, max_delay_exponent: u32, now: Millis) -> impl Iterator<Item = CaseGroup> {
        let mut cells: BTreeMap<u32, (Weight, Weight)> = BTreeMap::new();
        for (second, tag, weight) in self.pairs.iter_entries() {
            let end = (second + self.pairs.bin_width()) as Millis * SECOND + MIN_TIMESTAMP;
            let is_mature = max_delay_exponent == 0 || end + (1 << max_delay_exponent) <= now;
            if is_mature && get_delay_exponent(tag) <= max_delay_exponent {
                let (sum, squares) = cells.entry(tag % (1 << (2 * CLASS_BITS))).or_default();
                let target = if tag & SQUARED_WEIGHT_FLAG == 0 { sum } else { squares };
                *target += weight;
            }
        }
        cells.into_iter().map(move |(cell, (weight, squares))| CaseGroup {
            actual: (cell >> CLASS_BITS) as u16,
            predicted: [0, 1].map(|other| (other == side).then_some((cell % (1 << CLASS_BITS)) as u16)),
            weight_sums: WeightSums { weight: weight.to_f64(), squared_weight: squares.to_square() },
        })
    }
}
