//! The expected share of a class in each hour: constant, by hour of the day, or by hour of the week.

use super::counts::LEVELS;
use super::grid::{HOURLY_LEVEL, PrefixSums};

const HOUR_COUNT: usize = LEVELS[HOURLY_LEVEL].bucket_count;
/// The cycles, in hours. Each one's rates are shrunk towards those of the one before.
const PERIODS: [usize; 2] = [24, 7 * 24];
/// The weight of that shrinkage, in predictions of the rarer side.
const PRIOR_CASE_COUNT: f64 = 5.0;
/// A cycle is used only if its leave-one-out error is at most this ratio of that of every simpler model.
const MAX_ERROR_RATIO: f64 = 0.9;

/// Returns the expected share for each hourly bucket, estimated from the buckets before `history_end` other than itself.
/// `overall_share` is the share in the whole history, strictly between 0 and 1.
pub(super) fn fit_hourly_shares(
    class_counts: &PrefixSums,
    totals: &PrefixSums,
    history_end: usize,
    overall_share: f64,
) -> Vec<f64> {
    let get_counts = |hour: usize| {
        if hour < history_end { (class_counts.get_bucket(hour), totals.get_bucket(hour)) } else { (0.0, 0.0) }
    };
    // No prediction needs the share of an earlier hour.
    let first_hour = totals.find_first_index();
    let history: Vec<(f64, f64)> = (first_hour..HOUR_COUNT).map(get_counts).collect();
    let compute_error = |shares: &[f64]| -> f64 {
        let hours = history.iter().zip(shares);
        hours.map(|(&(count, total), share)| (count - total * share).powi(2) / total.max(1.0)).sum()
    };
    let prior_weight = PRIOR_CASE_COUNT / overall_share.min(1.0 - overall_share);
    let mut shares = vec![overall_share; history.len()];
    let mut best_shares = vec![overall_share; HOUR_COUNT];
    let mut best_error = compute_error(&shares);
    for period in PERIODS {
        let mut phase_sums = vec![(0.0, 0.0); period];
        for cycle in history.chunks(period) {
            for (sums, (count, total)) in phase_sums.iter_mut().zip(cycle) {
                *sums = (sums.0 + count, sums.1 + total);
            }
        }
        for ((share, (count, total)), sums) in shares.iter_mut().zip(&history).zip(phase_sums.iter().cycle()) {
            *share = (sums.0 - count + prior_weight * *share) / (sums.1 - total + prior_weight);
        }
        let error = compute_error(&shares);
        if error < MAX_ERROR_RATIO * best_error {
            best_shares[first_hour..].copy_from_slice(&shares);
            best_error = error;
        }
    }
    best_shares
}
