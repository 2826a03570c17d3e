//! Computes the metrics of a slice that has been named.

use super::cause::{Condition, RecallCounts, RootCause, SliceBucket};
use super::search::{BinCondition, SliceSearch};
use super::statistic::{SliceContrast, clamp_probability};
use super::table::SampledCase;
use crate::util::time::Millis;

/// The timeline has about this many buckets.
const TIMELINE_BUCKET_COUNT: Millis = 60;
const MAX_FALSE_NEGATIVE_KEYS: usize = 2000;
/// A slice has ended once the cases after its last one would have included this many of it.
const MAX_ABSENT_CASES: f64 = 50.0;
/// A slice has recovered once its latest cases favor the old recall by this log-likelihood ratio.
const RECOVERY_LOG_LIKELIHOOD_RATIO: f64 = 8.0;

/// Describes the slice that `conditions` select from `cases`, which are sorted by time.
pub(super) fn summarize_slice(
    search: &SliceSearch,
    conditions: &[BinCondition],
    cases: &[SampledCase],
    since: Millis,
) -> RootCause {
    let is_selected: Vec<bool> = (0..cases.len()).map(|index| search.is_selected(index, conditions)).collect();
    let case_indexes: Vec<u32> = (0..cases.len() as u32).filter(|&index| is_selected[index as usize]).collect();
    let slice_cases: Vec<SampledCase> = case_indexes.iter().map(|&index| cases[index as usize]).collect();
    let SliceContrast { slice, rest } =
        search.build_contrast(conditions, search.count_cells(&case_indexes), search.count_all_cases());
    let [before, after] = sum_by_period(&slice_cases, since);
    let excess_count = slice.count_excess_false_negatives().max(f64::MIN_POSITIVE);
    let low_recall = slice.expected_recall * (1.0 - slice.compute_relative_drop());
    let (onset, has_low_recall) = locate_drop(&slice_cases, slice.expected_recall, low_recall);
    let later_cases = &cases[case_indexes.last().map_or(0, |&index| index as usize + 1)..];
    let slice_share = slice.counts.count_after() / (slice.counts + rest.counts).count_after();
    let has_recent_cases = later_cases.len() as f64 * slice_share < MAX_ABSENT_CASES;
    let false_negatives = slice_cases.iter().rev().filter(|case| case.is_false_negative && case.time >= since);
    RootCause {
        conditions: merge_conditions(search, conditions),
        before,
        after,
        relative_drop: slice.compute_relative_drop(),
        excess_false_negatives: excess_count * after.get_support() / slice.counts.count_after(),
        excess_share: excess_count / (excess_count + rest.count_excess_false_negatives().max(0.0)),
        onset: onset.unwrap_or(since),
        is_ongoing: has_low_recall && has_recent_cases,
        timeline: build_timeline(cases, &is_selected, since),
        false_negative_keys: false_negatives.take(MAX_FALSE_NEGATIVE_KEYS).map(|case| case.key).collect(),
        false_negative_ids: Vec::new(),
    }
}

/// The weighted counts of the `cases` before `since`, and of the others.
pub(super) fn sum_by_period(cases: &[SampledCase], since: Millis) -> [RecallCounts; 2] {
    let mut sums = [RecallCounts::default(); 2];
    for case in cases {
        sums[usize::from(case.time >= since)].add_cases(case.is_false_negative, case.weight);
    }
    sums
}

/// One condition for each field, in the order of the fields. Two bounds on one field become one range.
fn merge_conditions(search: &SliceSearch, conditions: &[BinCondition]) -> Vec<Condition> {
    let mut conditions = conditions.to_vec();
    conditions.sort_by_key(|condition| condition.field_index);
    let intersect = |group: &[BinCondition]| {
        let first_bin = group.iter().map(|condition| *condition.bins.start()).fold(u16::MIN, u16::max);
        let last_bin = group.iter().map(|condition| *condition.bins.end()).fold(u16::MAX, u16::min);
        search.fields[group[0].field_index].build_condition(&(first_bin..=last_bin))
    };
    conditions.chunk_by(|left, right| left.field_index == right.field_index).map(intersect).collect()
}

/// Finds the run of `cases` that most favors `low_recall` over `high_recall`, by Page's CUSUM.
///
/// Returns the time of its first case, and false if the cases after it show a recovery.
fn locate_drop(cases: &[SampledCase], high_recall: f64, low_recall: f64) -> (Option<Millis>, bool) {
    let low_recall = clamp_probability(low_recall);
    let true_positive_step = (low_recall / high_recall).ln();
    let false_negative_step = ((1.0 - low_recall) / (1.0 - high_recall)).ln();
    let compute_step = |case: &SampledCase| {
        f64::from(case.count) * if case.is_false_negative { false_negative_step } else { true_positive_step }
    };
    let mut onset = None;
    let mut run_start = 0;
    let mut run_sum = 0.0_f64;
    let mut max_run_sum = 0.0;
    let mut recovery_sum = 0.0_f64;
    // Cases with equal times have no order.
    for simultaneous_cases in cases.chunk_by(|left, right| left.time == right.time) {
        if run_sum == 0.0 {
            run_start = simultaneous_cases[0].time;
        }
        let step: f64 = simultaneous_cases.iter().map(compute_step).sum();
        run_sum = (run_sum + step).max(0.0);
        recovery_sum = (recovery_sum - step).clamp(0.0, 2.0 * RECOVERY_LOG_LIKELIHOOD_RATIO);
        if run_sum > max_run_sum {
            max_run_sum = run_sum;
            onset = Some(run_start);
        }
    }
    (onset, recovery_sum < RECOVERY_LOG_LIKELIHOOD_RATIO)
}

/// Buckets of equal length that cover `cases`, with a boundary at `since`.
fn build_timeline(cases: &[SampledCase], is_selected: &[bool], since: Millis) -> Vec<SliceBucket> {
    let (first_time, last_time) = (cases[0].time, cases[cases.len() - 1].time);
    let length = (last_time - first_time) / TIMELINE_BUCKET_COUNT + 1;
    let first_start = since + (first_time - since).div_euclid(length) * length;
    let create_bucket = |start| SliceBucket {
        start,
        end: start + length,
        slice: RecallCounts::default(),
        rest: RecallCounts::default(),
    };
    let mut buckets: Vec<SliceBucket> = (first_start..=last_time).step_by(length as usize).map(create_bucket).collect();
    for (case, &is_selected) in cases.iter().zip(is_selected) {
        let bucket = &mut buckets[((case.time - first_start) / length) as usize];
        let counts = if is_selected { &mut bucket.slice } else { &mut bucket.rest };
        counts.add_cases(case.is_false_negative, case.weight);
    }
    buckets
}
