//! Leaves the segments that cannot fire out of a replay. With thousands of segments, their timelines miss the cache at
//! nearly every observation.

use super::observation::{Observation, ObservationKind};
use super::sufficient_stats::MIN_BASELINE_CASES;
use crate::types::event::{NO_SEGMENT, SegmentCodes};

/// For each segment of one class, the labels and the false negatives that were ever added, which bound those at any time.
///
/// By dimension after `model_version`, and by code. A version is never left out, since it inherits a baseline.
pub(super) struct SegmentCounts(Vec<Vec<Option<(f64, f64)>>>);

impl SegmentCounts {
    pub(super) fn new(dimension_count: usize) -> Self {
        Self(vec![Vec::new(); dimension_count - 1])
    }

    #[inline(always)]
    pub(super) fn add_observation(&mut self, observation: &Observation) {
        let count = f64::from(observation.count.max(0.0));
        let is_false_negative = observation.kind == ObservationKind::FalseNegative;
        let is_label = is_false_negative || observation.kind == ObservationKind::TruePositive;
        for (by_code, &code) in self.0.iter_mut().zip(&observation.segments[1..]) {
            if by_code.len() <= usize::from(code) {
                by_code.resize(usize::from(code) + 1, None);
            }
            let (support, false_negatives) = by_code[usize::from(code)].get_or_insert_default();
            *support += count * f64::from(is_label);
            *false_negatives += count * f64::from(is_false_negative);
        }
    }
}

/// The segments of one class that have too few cases in the whole log for any test to pass.
#[derive(Default)]
pub(super) struct SegmentFilter {
    /// Indexed as [`SegmentCounts`] is. Empty unless `has_omissions`.
    is_omitted: Vec<Vec<bool>>,
    /// Whether any observation has a segment that is left out.
    pub has_omissions: bool,
}

impl SegmentFilter {
    /// `counts` covers all observations of the class. An alarm needs at least `min_false_negatives`.
    pub(super) fn new(counts: &SegmentCounts, min_false_negatives: f64) -> Self {
        let is_omitted = |(code, counts): (usize, &Option<(f64, f64)>)| {
            let is_too_small = |(support, false_negatives): (f64, f64)| {
                support < MIN_BASELINE_CASES || false_negatives < min_false_negatives
            };
            code != usize::from(NO_SEGMENT) && counts.is_some_and(is_too_small)
        };
        let is_omitted: Vec<Vec<bool>> =
            counts.0.iter().map(|by_code| by_code.iter().enumerate().map(is_omitted).collect()).collect();
        if is_omitted.iter().flatten().any(|&is_omitted| is_omitted) {
            Self { is_omitted, has_omissions: true }
        } else {
            Self::default()
        }
    }

    /// Returns `segments` without those that are left out.
    #[inline(always)]
    pub(super) fn remove_segments(&self, mut segments: SegmentCodes) -> SegmentCodes {
        for (by_code, code) in self.is_omitted.iter().zip(&mut segments[1..]) {
            *code = if by_code.get(usize::from(*code)) == Some(&true) { NO_SEGMENT } else { *code };
        }
        segments
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_segments(code: u16) -> SegmentCodes {
        let mut segments = SegmentCodes::default();
        segments[..2].fill(code);
        segments
    }

    #[test]
    fn a_segment_needs_a_baseline_and_enough_false_negatives_but_a_version_always_stays() {
        let mut counts = SegmentCounts::new(2);
        for (code, true_positives, false_negatives) in [(1, 95.0, 5.0), (2, 94.0, 5.0), (3, 500.0, 4.0)] {
            for (kind, count) in
                [(ObservationKind::TruePositive, true_positives), (ObservationKind::FalseNegative, false_negatives)]
            {
                let segments = create_segments(code);
                counts.add_observation(&Observation {
                    predicted_at: 0,
                    known_at: 0,
                    segments,
                    class: 1,
                    kind,
                    count,
                    weight: count,
                });
            }
        }
        let filter = SegmentFilter::new(&counts, 5.0);
        let remaining =
            [1, 2, 3].map(|code| filter.remove_segments(create_segments(code))).map(|codes| (codes[0], codes[1]));
        assert_eq!(remaining, [(1, 1), (2, NO_SEGMENT), (3, NO_SEGMENT)]);
        assert!(filter.has_omissions);
    }
}
