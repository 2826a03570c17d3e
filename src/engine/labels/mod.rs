//! Label delays, label coverage, and the corrections that follow from them.

pub(crate) mod bias;
pub(crate) mod coverage;
pub(crate) mod coverage_runs;
pub(crate) mod false_negative_weights;
pub(crate) mod history;
pub(crate) mod index;
pub(crate) mod policy;

use super::change::{Change, NO_TIME};
use super::delay_histogram::DelayHistogram;
use crate::types::model::ClassIndex;
use crate::util::time::{DAY, HOUR, MINUTE, Millis};

/// The minimum number of delays from which a tail quantile is estimated.
const MIN_HORIZON_SAMPLE_SIZE: f64 = 20.0;

/// Histograms of the time from a prediction to its outcome.
#[derive(Clone)]
pub(crate) struct LabelDelays {
    pub classes: Vec<ClassDelays>,
    /// The delays of outcomes outside the horizon.
    pub late: DelayHistogram,
}

/// The label delays of one class, by cell of its one-vs-rest matrix.
#[derive(Clone, Default)]
pub(crate) struct ClassDelays {
    pub true_positives: DelayHistogram,
    pub false_negatives: DelayHistogram,
    /// Predicted as this class, and labelled as another.
    pub false_positives: DelayHistogram,
    /// This and the next histogram count the pairs labelled by `default_outcome`, whose delay is the horizon.
    pub defaulted_true_positives: DelayHistogram,
    pub defaulted_false_negatives: DelayHistogram,
}

impl LabelDelays {
    /// Creates empty histograms.
    pub(crate) fn new(class_count: usize) -> Self {
        Self { classes: vec![ClassDelays::default(); class_count], late: DelayHistogram::default() }
    }

    /// Records the delay of a pair or a late outcome, and ignores other changes.
    #[inline(always)]
    pub(crate) fn apply_change(&mut self, change: Change) {
        match change {
            Change::Pair(prediction, pair, delta) if prediction.time != NO_TIME => {
                let delay = pair.outcome_time - prediction.time;
                let count = f64::from(delta.0);
                let actual = &mut self.classes[usize::from(pair.actual)];
                match (pair.actual == prediction.class, pair.defaulted) {
                    (true, false) => actual.true_positives.add(delay, count),
                    (true, true) => actual.defaulted_true_positives.add(delay, count),
                    (false, true) => actual.defaulted_false_negatives.add(delay, count),
                    (false, false) => {
                        actual.false_negatives.add(delay, count);
                        self.classes[usize::from(prediction.class)].false_positives.add(delay, count);
                    }
                }
            }
            Change::Late(_, delay) if delay > 0 => self.late.add(delay, 1.0),
            _ => {}
        }
    }

    fn iter_histograms(&self) -> impl Iterator<Item = &DelayHistogram> {
        let by_class = self.classes.iter().flat_map(|class| {
            [
                &class.true_positives,
                &class.false_negatives,
                &class.false_positives,
                &class.defaulted_true_positives,
                &class.defaulted_false_negatives,
            ]
        });
        by_class.chain([&self.late])
    }

    fn iter_histograms_mut(&mut self) -> impl Iterator<Item = &mut DelayHistogram> {
        let by_class = self.classes.iter_mut().flat_map(|class| {
            [
                &mut class.true_positives,
                &mut class.false_negatives,
                &mut class.false_positives,
                &mut class.defaulted_true_positives,
                &mut class.defaulted_false_negatives,
            ]
        });
        by_class.chain([&mut self.late])
    }

    /// Adds the delays of `other`.
    pub(crate) fn merge(&mut self, other: &Self) {
        for (histogram, other_histogram) in self.iter_histograms_mut().zip(other.iter_histograms()) {
            histogram.merge(other_histogram);
        }
    }

    /// Applies the exponential decay of `elapsed` milliseconds.
    pub(crate) fn decay(&mut self, elapsed: Millis) {
        for histogram in self.iter_histograms_mut() {
            histogram.decay(elapsed);
        }
    }

    /// Returns the heap size in bytes.
    pub(crate) fn memory_size(&self) -> usize {
        self.iter_histograms().map(DelayHistogram::memory_size).sum()
    }

    /// Returns the `share` quantile of the label delays for predictions of class `predicted`; `None` without a label.
    pub(crate) fn compute_quantile(&self, predicted: ClassIndex, share: f64) -> Option<Millis> {
        let class = &self.classes[usize::from(predicted)];
        merge_histograms(&class.true_positives, &class.false_positives).compute_quantile(share)
    }

    /// Returns 1.25 times the longest 99th-percentile delay of any kind of label, rounded up; `None` with too few
    /// labels. Late outcomes count towards every kind, since theirs is unknown.
    pub(crate) fn suggest_horizon(&self) -> Option<Millis> {
        let histograms = self.classes.iter().flat_map(|class| [&class.true_positives, &class.false_negatives]);
        let histograms = histograms
            .map(|delays| merge_histograms(delays, &self.late))
            .filter(|histogram| histogram.total_count() >= MIN_HORIZON_SAMPLE_SIZE);
        let min_horizon = histograms.filter_map(|delays| delays.compute_quantile(0.99)).max()? * 5 / 4;
        let unit = [DAY, HOUR].into_iter().find(|&unit| min_horizon > 2 * unit).unwrap_or(MINUTE);
        Some((min_horizon / unit + 1) * unit)
    }
}

fn merge_histograms(first: &DelayHistogram, second: &DelayHistogram) -> DelayHistogram {
    let mut sum = first.clone();
    sum.merge(second);
    sum
}
