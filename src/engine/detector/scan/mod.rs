//! The state machine that finds dips, collapses and recoveries in one pass over a timeline, from old to new.
//!
//! Its result depends on the timeline's counts, and not on the order in which they arrived.

pub(crate) mod checkpoints;
pub(crate) mod cusum;
pub(crate) mod dispersion;
mod label_batch;

use self::cusum::{
    BASELINE_HYPOTHESIS_COUNT, CusumParams, Excursion, HYPOTHESES, Hypothesis, LikelihoodRatio, TOTAL_COLLAPSE_INDEX,
    compute_adjusted_counts, compute_label_coverage,
};
use self::dispersion::{Correlations, Dispersion, DispersionEstimator};
use self::label_batch::is_label_batch;
use super::baseline::BaselineRules;
use super::collapse::{Episode, Recovery};
use super::sufficient_stats::SufficientStats;
use super::timeline::{Timeline, TimelineBucket};
use crate::util::time::{DAY, HOUR, Millis, SECOND};

/// The log-likelihood ratio at which a collapse or a dip is over.
const RECOVERY_THRESHOLD: f64 = 10.0;
/// Where recall depends on the time of day, a recovery must include the worst hours.
const MIN_CYCLIC_RECOVERY_DURATION: Millis = 26 * HOUR;
/// A collapse is an outage if it reaches this multiple of the decision threshold, and if no other ended within
/// [`RECURRENCE_INTERVAL`] before it.
const OUTAGE_THRESHOLD_RATIO: f64 = 1.25;
const RECURRENCE_INTERVAL: Millis = 7 * DAY;
/// Whatever the dispersion, a significant streak of false negatives fires once it reaches one of these pairs of count
/// and duration.
const STREAK_LIMITS: [(f64, Millis); 2] = [(1000.0, HOUR), (0.0, 5 * DAY)];
/// The test for a total collapse depends most on the order of cases, which within a second is often that of a sorted batch.
const MIN_TOTAL_COLLAPSE_DURATION: Millis = SECOND;
/// A segment's correlation is at least this multiple of the whole model's, which has more cases to learn from.
const MODEL_CORRELATION_FACTOR: f64 = 4.0;
/// A dip is tested again after its false negatives have grown by this share.
const DIP_HEADROOM_RATIO: f64 = 0.02;

/// The inputs and the results of one pass.
pub(crate) struct ScanPass<'a> {
    pub timeline: &'a Timeline,
    pub params: &'a CusumParams,
    /// Gains the outages that the pass finds.
    pub baseline_rules: BaselineRules,
    /// The buckets before this index are settled.
    pub settled_count: usize,
    /// No collapse can start before this prediction time.
    pub evaluation_start: Millis,
    /// The collapses that the pass must reproduce.
    pub binding_episodes: &'a [Episode],
    /// For a segment, the whole model's correlations, each with the time from which it applies. Otherwise empty.
    pub model_correlations: &'a [(Millis, Correlations)],
    /// The collapses that ended in the pass. Their `fired_at` and `cleared_at` are prediction times.
    pub ended_episodes: Vec<Episode>,
    /// A collapse would need at least this many further false negatives.
    pub headroom: f64,
    /// The smallest difference between a threshold and its statistic.
    pub min_margin: f64,
    /// The support of a baseline, and its ratio for each hypothesis. Logarithms are expensive.
    pub cached_ratios: Option<(f64, [Option<LikelihoodRatio>; HYPOTHESES.len()])>,
}

impl ScanPass<'_> {
    fn get_likelihood_ratios(&mut self, baseline: &SufficientStats) -> &[Option<LikelihoodRatio>; HYPOTHESES.len()] {
        self.cached_ratios.take_if(|(support, _)| *support != baseline.support());
        let compute_ratio = |hypothesis: Hypothesis| hypothesis.compute_likelihood_ratio(baseline, self.params);
        &self.cached_ratios.get_or_insert_with(|| (baseline.support(), HYPOTHESES.map(compute_ratio))).1
    }

    /// Returns the correlation to assume among `case_count` cases from `onset` to `end_time`.
    fn compute_correlation(&self, dispersion: &Dispersion, onset: Millis, end_time: Millis, case_count: f64) -> f64 {
        let duration = end_time - onset;
        let known_count = self.model_correlations.partition_point(|&(time, _)| time <= onset);
        let model_correlation = self.model_correlations[..known_count]
            .last()
            .map_or(0.0, |(_, correlations)| correlations.scale_to_duration(duration));
        dispersion.compute_effective_correlation(duration, case_count).max(MODEL_CORRELATION_FACTOR * model_correlation)
    }

    /// Returns whether the significant `excursion`, which ends at `time`, is more than the stream's dispersion explains.
    fn exceeds_dispersion(&self, excursion: &Excursion, time: Millis) -> bool {
        let hypothesis = HYPOTHESES[excursion.hypothesis_index];
        let Hypothesis::BelowBaseline { correlation_factor, .. } = hypothesis else { return true };
        let counts = excursion.compute_adjusted_counts();
        let correlation = self.compute_correlation(&excursion.dispersion, excursion.onset, time, counts.0 + counts.1);
        let correlation = correlation * correlation_factor * self.params.correlation_factor;
        excursion.likelihood_ratio.compute_correlated_statistic(counts, correlation)
            >= hypothesis.compute_decision_threshold(self.params)
    }
}

/// A collapse that the scan is in.
#[derive(Clone, Copy)]
pub(crate) struct Latch {
    pub episode: Episode,
    /// What had been learned at the onset.
    pub dispersion: Dispersion,
    /// The prediction time at which `recovery_statistic` was last 0.
    pub recovery_start: Millis,
    pub recovery_statistic: f64,
}

/// Consecutive buckets without a true positive.
#[derive(Clone, Copy, Default)]
pub(crate) struct Streak {
    /// The time of the first false negative.
    pub start_time: Millis,
    pub stats: SufficientStats,
}

/// The state after the buckets before `next_time`. It is small, so it can be copied as a checkpoint.
#[derive(Clone)]
pub(crate) struct Scan {
    pub next_time: Millis,
    /// Of the settled buckets.
    pub baseline: SufficientStats,
    /// The prediction time from which `baseline` must be summed again, because old days have left its period.
    pub baseline_expiry: Millis,
    pub estimator: DispersionEstimator,
    /// At most one for each hypothesis. Empty during a collapse.
    pub excursions: Vec<Excursion>,
    pub streak: Streak,
    pub latch: Option<Box<Latch>>,
    /// The prediction time at which the last collapse ended.
    pub last_recovery_time: Millis,
}

impl Default for Scan {
    fn default() -> Self {
        Self {
            next_time: Millis::MIN,
            baseline: SufficientStats::default(),
            baseline_expiry: Millis::MIN,
            estimator: DispersionEstimator::default(),
            excursions: Vec::new(),
            streak: Streak::default(),
            latch: None,
            last_recovery_time: Millis::MIN,
        }
    }
}

impl Scan {
    /// Advances over the bucket at `index`. Unsettled buckets are tested, but nothing is learned from them.
    #[inline]
    pub(crate) fn process_bucket(&mut self, index: usize, pass: &mut ScanPass) {
        let bucket = &pass.timeline.buckets[index];
        let is_settled = index < pass.settled_count;
        if self.latch.is_none() {
            self.refresh_baseline(index, pass);
        }
        self.next_time = bucket.last_time + 1;
        if pass.baseline_rules.is_in_outage(bucket.first_time) {
            return;
        }
        if is_settled {
            let baseline = self.latch.as_ref().map_or(&self.baseline, |latch| &latch.episode.baseline);
            self.estimator.add_bucket(bucket, baseline, self.latch.is_some());
        }
        if self.latch.is_some() {
            if is_settled {
                self.test_recovery(bucket, pass);
            }
            return;
        }
        if bucket.first_time >= pass.evaluation_start {
            self.test_drop(index, pass);
        }
        if is_settled && !pass.baseline_rules.is_excluded(bucket.first_time) {
            self.baseline += &bucket.stats;
        }
    }

    #[inline]
    fn refresh_baseline(&mut self, index: usize, pass: &mut ScanPass) {
        let ScanPass { timeline, baseline_rules, settled_count, .. } = pass;
        let time = timeline.buckets[index].first_time;
        let is_restarted = baseline_rules.find_restart_time(time).is_some_and(|restart| restart >= self.next_time);
        let is_expired =
            time >= self.baseline_expiry && (index < *settled_count || self.baseline_expiry == Millis::MIN);
        if is_restarted || is_expired {
            self.baseline = baseline_rules.sum_baseline(&timeline.buckets[..index.min(*settled_count)], time);
            self.baseline_expiry = time - time.rem_euclid(DAY) + DAY;
            pass.cached_ratios = None;
        }
    }

    fn test_drop(&mut self, index: usize, pass: &mut ScanPass) {
        let bucket = &pass.timeline.buckets[index];
        let has_false_negatives = bucket.stats.false_negatives > 0.0;
        self.update_streak(bucket);
        let hypothesis_count =
            if pass.params.min_recall.is_some() { HYPOTHESES.len() } else { BASELINE_HYPOTHESIS_COUNT };
        let mut is_running = [false; HYPOTHESES.len()];
        let can_start = has_false_negatives && self.excursions.len() != hypothesis_count;
        self.excursions.retain_mut(|excursion| {
            is_running[excursion.hypothesis_index] = true;
            excursion.add_stats(&bucket.stats);
            excursion.statistic > 0.0
                && excursion.hypothesis_index < hypothesis_count
                && !excursion.is_outdated(bucket.last_time)
        });
        if can_start {
            self.start_excursions(bucket, is_running, pass);
        }
        let strongest = if has_false_negatives { self.find_collapsed_excursion(bucket.last_time, pass) } else { None };
        if index + 1 >= pass.settled_count {
            self.limit_headroom(pass);
        }
        let is_pending = |episode: &&Episode| {
            (self.last_recovery_time..=bucket.last_time).contains(&episode.onset)
                && episode.trigger_time >= bucket.first_time
        };
        if let Some(episode) = pass.binding_episodes.iter().find(is_pending) {
            if episode.trigger_time <= bucket.last_time {
                self.reproduce_episode(episode, pass);
            }
        } else if let Some(excursion) = strongest {
            if pass.params.is_prejoined && is_label_batch(pass.timeline, &excursion, bucket.last_time) {
                return self.excursions.retain(|other| other.hypothesis_index >= BASELINE_HYPOTHESIS_COUNT);
            }
            let excursion = self.excursions.iter().fold(excursion, |best, other| best.refine_onset(other, pass.params));
            let episode = Episode {
                onset: excursion.onset,
                trigger_time: bucket.last_time,
                trigger_false_negatives: excursion.observed.false_negatives,
                baseline: excursion.baseline,
                recovery: None,
                fired_at: bucket.last_time,
                is_live: false,
                backfill_deadline: None,
            };
            self.latch_episode(episode, excursion.dispersion);
        }
    }

    #[inline]
    fn update_streak(&mut self, bucket: &TimelineBucket) {
        if self.streak.stats.false_negatives == 0.0 {
            self.streak = Streak { start_time: bucket.first_time, stats: SufficientStats::default() };
        }
        self.streak.stats += &bucket.stats;
        if bucket.stats.true_positives > 0.0 {
            self.streak = Streak::default();
        }
    }

    /// Starts an excursion at `bucket` for each hypothesis that had none, and for which the bucket is evidence.
    fn start_excursions(&mut self, bucket: &TimelineBucket, is_running: [bool; HYPOTHESES.len()], pass: &mut ScanPass) {
        let baseline = pass.params.select_baseline(&self.baseline);
        let label_coverage = compute_label_coverage(&self.baseline);
        let (true_positives, false_negatives) = compute_adjusted_counts(&bucket.stats, &baseline, label_coverage);
        for (hypothesis_index, ratio) in pass.get_likelihood_ratios(&baseline).iter().enumerate() {
            let Some(likelihood_ratio) = ratio.filter(|_| !is_running[hypothesis_index]) else { continue };
            let statistic = likelihood_ratio.compute_statistic(true_positives, false_negatives);
            if statistic > 0.0 {
                self.excursions.push(Excursion {
                    hypothesis_index,
                    onset: bucket.first_time,
                    baseline,
                    dispersion: self.estimator.dispersion,
                    label_coverage,
                    likelihood_ratio,
                    observed: bucket.stats,
                    statistic,
                    peak_statistic: 0.0,
                });
            }
        }
    }

    /// Marks the significant excursions as dips, and returns the strongest of those that are collapses.
    fn find_collapsed_excursion(&mut self, time: Millis, pass: &mut ScanPass) -> Option<Excursion> {
        let mut strongest: Option<Excursion> = None;
        for excursion in &mut self.excursions {
            let threshold = HYPOTHESES[excursion.hypothesis_index].compute_decision_threshold(pass.params);
            pass.min_margin = pass.min_margin.min(threshold - excursion.statistic);
            let is_too_short = excursion.hypothesis_index == TOTAL_COLLAPSE_INDEX
                && time - excursion.onset < MIN_TOTAL_COLLAPSE_DURATION;
            if is_too_short || !excursion.is_significant(pass.params) {
                continue;
            }
            excursion.peak_statistic = excursion.peak_statistic.max(excursion.statistic);
            if strongest.is_none_or(|other| excursion.statistic > other.statistic)
                && (self.streak.exceeds_limit(excursion, time, threshold) || pass.exceeds_dispersion(excursion, time))
            {
                strongest = Some(*excursion);
            }
        }
        strongest
    }

    /// Lowers the pass's headroom to the false negatives that a collapse in the current bucket would need.
    fn limit_headroom(&self, pass: &mut ScanPass) {
        let params = pass.params;
        let count_required = |hypothesis: Hypothesis, ratio: &LikelihoodRatio, statistic: f64, count: f64| {
            let margin = hypothesis.compute_decision_threshold(params) - statistic;
            (margin / ratio.per_false_negative).max(params.min_false_negatives - count).max(DIP_HEADROOM_RATIO * count)
        };
        for Excursion { hypothesis_index, likelihood_ratio, statistic, observed, .. } in &self.excursions {
            let count =
                count_required(HYPOTHESES[*hypothesis_index], likelihood_ratio, *statistic, observed.false_negatives);
            pass.headroom = pass.headroom.min(count);
        }
        if self.next_time > pass.timeline.buckets[pass.timeline.buckets.len() - 1].last_time {
            let ratios = *pass.get_likelihood_ratios(&params.select_baseline(&self.baseline));
            for (hypothesis, ratio) in HYPOTHESES.into_iter().zip(ratios) {
                let count = ratio.map_or(f64::MAX, |ratio| count_required(hypothesis, &ratio, 0.0, 0.0));
                pass.headroom = pass.headroom.min(count);
            }
        }
    }

    /// Latches a collapse that has fired before, with its baseline summed from the current counts.
    fn reproduce_episode(&mut self, episode: &Episode, pass: &ScanPass) {
        let earlier_count = pass.timeline.find_bucket_index(episode.onset).min(pass.settled_count);
        let earlier_buckets = &pass.timeline.buckets[..earlier_count];
        let time = pass.timeline.buckets[earlier_count].first_time;
        let learned = pass.baseline_rules.sum_baseline(earlier_buckets, time);
        let baseline = if learned.is_valid_baseline() { learned } else { episode.baseline };
        let excursion = self.excursions.iter().min_by_key(|excursion| excursion.onset.abs_diff(episode.onset));
        let dispersion = excursion.map_or(self.estimator.dispersion, |excursion| excursion.dispersion);
        self.latch_episode(Episode { baseline, recovery: None, ..*episode }, dispersion);
    }

    fn latch_episode(&mut self, episode: Episode, dispersion: Dispersion) {
        self.excursions.clear();
        self.streak = Streak::default();
        self.latch =
            Some(Box::new(Latch { episode, dispersion, recovery_start: self.next_time, recovery_statistic: 0.0 }));
    }

    /// Runs a reverse CUSUM over a settled bucket. Unsettled ones do not count, because true positives may be labelled
    /// sooner than false negatives.
    fn test_recovery(&mut self, bucket: &TimelineBucket, pass: &mut ScanPass) {
        let Some(latch) = &mut self.latch else { return };
        let baseline = &latch.episode.baseline;
        // Without any ratio, the `min_recall` that fired has been removed from the config.
        if let Some(ratio) = LikelihoodRatio::for_recovery(baseline, pass.params) {
            let weight_change = bucket.stats.compute_weight_ratio(baseline) / baseline.compute_weight_ratio(baseline);
            let false_negatives = bucket.stats.false_negatives * weight_change.max(1.0);
            latch.recovery_statistic -= ratio.compute_statistic(bucket.stats.true_positives, false_negatives);
            if latch.recovery_statistic <= 0.0 {
                latch.recovery_start = self.next_time;
                latch.recovery_statistic = 0.0;
            }
            let is_too_short = self.next_time - latch.recovery_start < MIN_CYCLIC_RECOVERY_DURATION;
            if latch.recovery_statistic < RECOVERY_THRESHOLD || (is_too_short && latch.dispersion.has_daily_cycle()) {
                return;
            }
        }
        let is_isolated = latch.episode.onset.saturating_sub(self.last_recovery_time) > RECURRENCE_INTERVAL;
        let recovery = Recovery {
            start_time: latch.recovery_start,
            trigger_time: bucket.last_time,
            cleared_at: bucket.last_time,
            is_outage: is_isolated && latch.is_severe(pass),
        };
        let episode = Episode { recovery: Some(recovery), ..latch.episode };
        if let Some(outage) = episode.get_outage() {
            pass.baseline_rules.outages.push(outage);
            self.estimator.restore(latch.dispersion);
        }
        pass.ended_episodes.push(episode);
        self.last_recovery_time = recovery.start_time;
        self.baseline_expiry = Millis::MIN;
        self.latch = None;
    }

    /// Returns the excursion of the current dip: a significant drop that the dispersion explains. `None` if there is none.
    pub(crate) fn find_dip(&self) -> Option<&Excursion> {
        let is_dip = |excursion: &&Excursion| {
            excursion.peak_statistic > 0.0 && excursion.peak_statistic - excursion.statistic < RECOVERY_THRESHOLD
        };
        self.excursions.iter().filter(is_dip).max_by(|left, right| left.statistic.total_cmp(&right.statistic))
    }

    /// Iterates over the prediction times at which the scan needs a bucket to start.
    pub(crate) fn iter_boundaries(&self) -> impl Iterator<Item = Millis> {
        let onsets = self.excursions.iter().map(|excursion| excursion.onset);
        onsets.chain(self.latch.as_ref().map(|latch| latch.recovery_start)).chain([self.next_time])
    }

    /// Returns the size in bytes, with the heap.
    pub(crate) fn memory_size(&self) -> usize {
        size_of::<Self>() + self.excursions.capacity() * size_of::<Excursion>()
    }
}

impl Streak {
    /// Returns whether the streak, which ends at `time`, is significant for `excursion` and has reached a limit.
    fn exceeds_limit(&self, excursion: &Excursion, time: Millis, threshold: f64) -> bool {
        let count = self.stats.false_negatives;
        let pending_count = self.stats.count_pending_labels(excursion.label_coverage);
        excursion.hypothesis_index == TOTAL_COLLAPSE_INDEX
            && STREAK_LIMITS
                .iter()
                .any(|&(min_count, duration)| count >= min_count && time - self.start_time >= duration)
            && excursion.likelihood_ratio.compute_statistic(pending_count, count) >= threshold
    }
}

impl Latch {
    /// Returns whether the whole collapse is well beyond the decision threshold.
    fn is_severe(&self, pass: &ScanPass) -> bool {
        let Episode { onset, baseline, .. } = &self.episode;
        let stats = pass.timeline.sum_range(*onset, self.recovery_start);
        let correlation = pass.compute_correlation(&self.dispersion, *onset, self.recovery_start, stats.support());
        let counts = (stats.true_positives, stats.false_negatives);
        let mut ratios =
            HYPOTHESES.iter().filter_map(|hypothesis| hypothesis.compute_likelihood_ratio(baseline, pass.params));
        let threshold = OUTAGE_THRESHOLD_RATIO * pass.params.decision_threshold;
        ratios.any(|ratio| ratio.compute_correlated_statistic(counts, correlation) >= threshold)
    }
}
