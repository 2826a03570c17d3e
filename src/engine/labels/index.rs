//! Prefix sums over a [`CoverageHistory`], which give the coverage of any period of prediction time.

use std::collections::BTreeMap;
use std::ops::Range;

use super::LabelDelays;
use super::coverage::{ClassCoverage, CoverageBasis, PeriodCoverage, compute_disparity};
use super::history::{BucketCounts, CoverageHistory};
use crate::engine::change::NO_TIME;
use crate::engine::counters::join_counters::JoinCounters;
use crate::engine::dictionary::SegmentKey;
use crate::engine::window::aggregate::SparseMatrix;
use crate::stats::Weight;
use crate::types::model::ModelSpec;
use crate::util::time::{MIN_TIMESTAMP, Millis};

/// A prediction is mature once it is older than this share of the label delays of every predicted class.
const MATURITY_QUANTILE: f64 = 0.99;
/// If the history is barely longer than the delays, this share of a class's oldest predictions counts as mature
/// regardless, up to [`MAX_FORCED_MATURE_COUNT`].
const FORCED_MATURE_SHARE: f64 = 0.25;
const MAX_FORCED_MATURE_COUNT: f64 = 500.0;
/// A period is extended into the past until each of its classes has this many labels, or all that it has.
const MIN_LABEL_COUNT: f64 = 200.0;

/// An offset into the buckets, oldest first. Its fractional part is a share of one bucket.
pub(crate) type Position = f64;

/// Whose predicted class the coverage is counted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stratification {
    /// The model's own.
    Predicted,
    /// That of a challenger's champion.
    Champion,
}

/// The coverage of one model at one moment.
pub(crate) struct CoverageIndex {
    pub stratification: Stratification,
    pub basis: CoverageBasis,
    /// The age from which a prediction is mature, in milliseconds.
    pub maturity_age: Millis,
    /// The end of the mature buckets.
    pub mature_end: Position,
    /// `default_outcome` has not yet been applied to the mature predictions.
    pub is_default_pending: bool,
    /// The prediction times in each bucket. Undated predictions come first, and are always mature.
    times: Vec<Range<Millis>>,
    /// For each bucket boundary, the sums before it by class.
    prefix_sums: Vec<Vec<ClassCoverage>>,
}

/// What a [`CoverageIndex`] is built from.
#[derive(Clone, Copy)]
pub(crate) struct CoverageInputs<'a> {
    pub spec: &'a ModelSpec,
    pub counters: &'a JoinCounters,
    pub delays: &'a LabelDelays,
    pub coverage: &'a CoverageHistory,
    /// A daemon's added and retracted pairs, which substitute for the history that state from format 1 lacks.
    pub totals: Option<&'a [SparseMatrix; 2]>,
    /// The inputs have been read up to this time.
    pub watermark: Millis,
    /// A source of the model's outcomes has stopped.
    pub is_stalled: bool,
}

type Bucket = (Range<Millis>, Vec<ClassCoverage>);

impl From<&BucketCounts> for ClassCoverage {
    fn from(counts: &BucketCounts) -> Self {
        let excess = counts.excess.as_deref().cloned().unwrap_or_default();
        Self {
            predicted: counts.predicted as f64,
            labelled: counts.labelled as f64,
            positive: counts.positive as f64,
            predicted_weight: add_excess(counts.predicted, excess.predicted),
            labelled_weight: add_excess(counts.labelled, excess.labelled),
            labelled_squares: counts.labelled as f64 + excess.labelled_squares.to_square(),
        }
    }
}

fn add_excess(count: i64, excess: Weight) -> f64 {
    (Weight::from_f64(count as f64) + excess).to_f64()
}

/// Returns the buckets of one stratification, oldest first.
fn collect_buckets(inputs: CoverageInputs, stratification: Stratification) -> Vec<Bucket> {
    let class_count = inputs.spec.classes.len();
    let offset = if stratification == Stratification::Champion { class_count } else { 0 };
    let mut buckets: BTreeMap<Millis, Bucket> = BTreeMap::new();
    for ((start, stratum), counts) in inputs.coverage.compute_compacted_buckets() {
        let Some(class) = usize::from(stratum).checked_sub(offset).filter(|&class| class < class_count) else {
            continue;
        };
        let (start, times) = match start {
            NO_TIME => (Millis::MIN, MIN_TIMESTAMP - 2..MIN_TIMESTAMP - 1),
            _ => (start, counts.first..counts.last + 1),
        };
        let bucket = buckets.entry(start).or_insert_with(|| (times.clone(), vec![Default::default(); class_count]));
        bucket.0 = bucket.0.start.min(times.start)..bucket.0.end.max(times.end);
        bucket.1[class] = ClassCoverage::from(&counts);
    }
    buckets.into_values().collect()
}

/// Returns one bucket for the predictions from before the history began: the cumulative counts less `buckets`.
/// Returns `None` if the history is complete.
fn estimate_gap(inputs: CoverageInputs, buckets: &[Bucket]) -> Option<Bucket> {
    let CoverageInputs { spec, counters, coverage, .. } = inputs;
    let times = counters.first_prediction_time?..coverage.get_gap_end()?.min(counters.last_prediction_time?) + 1;
    let mut weights = vec![[0.0; 2]; spec.classes.len()];
    for (cells, sign) in inputs.totals?.iter().zip([1.0, -1.0]) {
        for cell in cells.iter_segment_cells(SegmentKey::OVERALL) {
            let is_positive = Some(cell.actual) == spec.positive;
            weights[usize::from(cell.predicted)][usize::from(is_positive)] += sign * cell.weight.to_f64();
        }
    }
    let estimate_class = |(class, [negative_weight, positive_weight]): (usize, [f64; 2])| {
        let later: ClassCoverage = buckets.iter().map(|(_, classes)| classes[class]).sum();
        let cumulative = &counters.classes[class];
        let predicted = cumulative.predictions as f64 - later.predicted;
        let labelled = (cumulative.joined + cumulative.defaulted) as f64 - later.labelled;
        let total_weight = negative_weight + positive_weight;
        let labelled_weight = total_weight - later.labelled_weight;
        ClassCoverage {
            predicted,
            labelled,
            positive: if total_weight > 0.0 { labelled * positive_weight / total_weight } else { 0.0 },
            predicted_weight: predicted,
            labelled_weight,
            labelled_squares: labelled_weight.powi(2) / labelled.max(1.0),
        }
    };
    Some((times, weights.into_iter().enumerate().map(estimate_class).collect()))
}

/// Returns, for each bucket boundary, the sums by class of the buckets before it.
fn compute_prefix_sums(buckets: &[Bucket], class_count: usize) -> Vec<Vec<ClassCoverage>> {
    let mut prefix_sums = vec![vec![ClassCoverage::default(); class_count]];
    for (index, (_, classes)) in buckets.iter().enumerate() {
        let sums = prefix_sums[index].iter().zip(classes).map(|(&before, &current)| before + current).collect();
        prefix_sums.push(sums);
    }
    prefix_sums
}

/// Returns the number of buckets up to and including the newest one that has a label.
fn count_buckets_to_last_label(prefix_sums: &[Vec<ClassCoverage>]) -> usize {
    let count_labels = |sums: &[ClassCoverage]| sums.iter().map(|class| class.labelled).sum::<f64>();
    let label_count = count_labels(&prefix_sums[prefix_sums.len() - 1]);
    prefix_sums.partition_point(|sums| count_labels(sums) < label_count)
}

impl CoverageIndex {
    /// Builds the index, and determines which buckets are mature at `inputs.watermark`.
    pub(crate) fn new(inputs: CoverageInputs, stratification: Stratification) -> Self {
        let CoverageInputs { spec, delays, .. } = inputs;
        let mut buckets = collect_buckets(inputs, stratification);
        let gap = estimate_gap(inputs, &buckets).filter(|_| stratification == Stratification::Predicted);
        let has_gap = gap.is_some();
        buckets.splice(..0, gap);
        let prefix_sums = compute_prefix_sums(&buckets, spec.classes.len());
        let times = Vec::from_iter(buckets.into_iter().map(|(times, _)| times));
        let count_older = |age: Millis| match age {
            0 => times.len(),
            _ => times.partition_point(|times| times.start < MIN_TIMESTAMP || times.end - 1 <= inputs.watermark - age),
        };
        let has_defaults = spec.default_outcome.is_some() && count_older(spec.horizon) > 0;
        let slowest_delay =
            spec.class_indexes().filter_map(|class| delays.compute_quantile(class, MATURITY_QUANTILE)).max();
        let maturity_age = if has_defaults { spec.horizon } else { slowest_delay.unwrap_or(0).min(spec.horizon) };
        // Predictions after the newest labelled one may await the next batch of labels, whatever the delays were.

        let mut mature_count = count_older(maturity_age).min(count_buckets_to_last_label(&prefix_sums));
        if !has_defaults && !has_gap {
            mature_count = mature_count.max(count_forced_mature_buckets(&prefix_sums));
        }
        let mut index = Self {
            stratification,
            basis: CoverageBasis::Weights,
            maturity_age,
            mature_end: mature_count as Position,
            is_default_pending: spec.default_outcome.is_some() && (!has_defaults || inputs.is_stalled),
            times,
            prefix_sums,
        };
        index.basis = index.sum_period(0.0..index.mature_end).select_basis();
        index
    }

    /// Returns the end of the newest bucket.
    pub(crate) fn get_end(&self) -> Position {
        self.times.len() as Position
    }

    /// Returns the earliest prediction time in the bucket at `position`.
    pub(crate) fn get_start_time(&self, position: Position) -> Millis {
        self.times[position as usize].start
    }

    /// Returns the position of `time`. Predictions are taken as evenly spread within a bucket.
    pub(crate) fn find_position(&self, time: Millis) -> Position {
        let index = self.times.partition_point(|times| times.end <= time);
        let containing = self.times.get(index).filter(|times| times.start < time);
        index as Position
            + containing.map_or(0.0, |times| (time - times.start) as f64 / (times.end - times.start) as f64)
    }

    fn sum_before(&self, position: Position, class: usize) -> ClassCoverage {
        let [lower, upper] = [position.floor(), position.ceil()].map(|index| self.prefix_sums[index as usize][class]);
        lower + (upper - lower) * position.fract()
    }

    /// Returns the coverage of the predictions between two positions.
    pub(crate) fn sum_period(&self, period: Range<Position>) -> PeriodCoverage {
        let classes = 0..self.prefix_sums[0].len();
        classes.map(|class| self.sum_before(period.end, class) - self.sum_before(period.start, class)).collect()
    }

    /// Returns the largest log-likelihood ratio, over the classes, of two ranges of buckets having different coverages.
    pub(crate) fn compute_change_statistic(&self, before: Range<usize>, after: Range<usize>) -> f64 {
        let compute_for_class = |class: usize| {
            let sum =
                |buckets: &Range<usize>| self.prefix_sums[buckets.end][class] - self.prefix_sums[buckets.start][class];
            compute_disparity(sum(&before), sum(&after), CoverageBasis::Counts)
        };
        (0..self.prefix_sums[0].len()).map(compute_for_class).fold(0.0, f64::max)
    }

    /// Returns the mature part of `period`, extended into the past to [`MIN_LABEL_COUNT`] labels of each class.
    ///
    /// A class that has no prediction from `period.start` on does not extend it.
    pub(crate) fn extend_mature_period(&self, period: Range<Position>) -> Range<Position> {
        let end = period.end.min(self.mature_end);
        let mut start = period.start.min((end - 1.0).max(0.0));
        let current = self.sum_period(start..self.get_end());
        for class in (0..current.classes.len()).filter(|&class| current.classes[class].predicted > 0.0) {
            let label_count = self.sum_before(end, class).labelled;
            if label_count > 0.0 {
                let boundary_count =
                    self.prefix_sums.partition_point(|sums| sums[class].labelled <= label_count - MIN_LABEL_COUNT);
                start = start.min(boundary_count.saturating_sub(1) as Position);
            }
        }
        start..end
    }
}

/// Returns the number of oldest buckets that count as mature at any age, based on the two most predicted classes.
fn count_forced_mature_buckets(prefix_sums: &[Vec<ClassCoverage>]) -> usize {
    let mut totals = Vec::from_iter(prefix_sums[prefix_sums.len() - 1].iter().map(|sums| sums.predicted).enumerate());
    totals.sort_by(|a, b| b.1.total_cmp(&a.1));
    let count_buckets = |&(class, total): &(usize, f64)| {
        let required = (total * FORCED_MATURE_SHARE).min(MAX_FORCED_MATURE_COUNT);
        prefix_sums.partition_point(|sums| sums[class].predicted < required).min(prefix_sums.len() - 1)
    };
    totals.iter().take(2).map(count_buckets).max().unwrap_or(0)
}
