//! Detects windows that are biased by the order in which labels arrive.

use super::{LabelDelays, merge_histograms};
use crate::engine::delay_histogram::DelayHistogram;
use crate::types::model::{ModelSpec, WindowKind};
use crate::util::time::{HOUR, Millis};

/// The minimum difference between the delay CDFs of true positives and false negatives that makes a window provisional.
const MIN_CDF_GAP: f64 = 0.1;
/// The critical value of the two-sample Kolmogorov-Smirnov test at p = 0.001.
const KS_CRITICAL_VALUE: f64 = 1.95;

/// Why a window's measures may be biased although its counts are exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum ProvisionalReason {
    #[error("hits and misses are labelled at different speeds")]
    UnevenDelays,
    #[error("default_outcome has not had a whole horizon")]
    DefaultPending,
    #[error("a stalled source holds back default_outcome")]
    DefaultHeld,
    #[error("incomplete: a partition of the cluster has no owner or is behind")]
    Incomplete,
}

impl ProvisionalReason {
    /// Returns the stable snake_case code that reports publish.
    pub(crate) fn code(self) -> &'static str {
        self.into()
    }
}

impl LabelDelays {
    /// Returns why a window of `kind` is provisional; `None` if it is not. `history_length` is the time since the first
    /// prediction, in milliseconds. `is_stalled` means that a source of outcomes has stopped.
    pub(crate) fn find_provisional_reason(
        &self,
        spec: &ModelSpec,
        kind: WindowKind,
        history_length: Millis,
        is_stalled: bool,
    ) -> Option<ProvisionalReason> {
        // Differences at ages under `min_age`, and lags under `lag_tolerance`, do not affect the window.
        let (min_age, lag_tolerance, elapsed) = match kind {
            WindowKind::OutcomeTime { length } => (0, length / 10, history_length),
            WindowKind::PredictionTime { offset, .. } => (offset, 0, offset),
            WindowKind::LastN { .. } => (0, HOUR / 10, history_length),
            WindowKind::All => (0, history_length / 10, history_length),
        };
        if spec.default_outcome.is_some() && (is_stalled || elapsed < spec.horizon) {
            return Some(if is_stalled { ProvisionalReason::DefaultHeld } else { ProvisionalReason::DefaultPending });
        }
        let has_uneven_delays = min_age < spec.horizon
            && self.classes.iter().any(|class| {
                let true_positives = merge_histograms(&class.true_positives, &class.defaulted_true_positives);
                let false_negatives = merge_histograms(&class.false_negatives, &class.defaulted_false_negatives);
                let critical_gap = KS_CRITICAL_VALUE
                    * (true_positives.total_count().recip() + false_negatives.total_count().recip()).sqrt();
                let gap = compute_max_cdf_gap(&true_positives, &false_negatives, min_age, lag_tolerance)
                    .max(compute_max_cdf_gap(&false_negatives, &true_positives, min_age, lag_tolerance));
                gap > critical_gap.max(MIN_CDF_GAP)
            });
        has_uneven_delays.then_some(ProvisionalReason::UnevenDelays)
    }
}

/// Returns the maximum of `fast(age) - slow(max(age, min_age) + lag_tolerance)` over the two delay CDFs.
fn compute_max_cdf_gap(fast: &DelayHistogram, slow: &DelayHistogram, min_age: Millis, lag_tolerance: Millis) -> f64 {
    let mut slow = slow.iter_cdf().peekable();
    let mut slow_share = 0.0;
    let gaps = fast.iter_cdf().map(|(age, share)| {
        while let Some((_, share)) = slow.next_if(|&(delay, _)| delay <= age.max(min_age) + lag_tolerance) {
            slow_share = share;
        }
        share - slow_share
    });
    gaps.fold(0.0, f64::max)
}
