//! The alarm of one class, for the whole model or for one segment: its timeline, and the collapses found in it.

mod group;

use std::ops::Range;

use super::baseline::{BaselineRules, NoBaselineReason, TARGET_BASELINE_CASES};
use super::collapse::{Collapse, Episode};
use super::scan::ScanPass;
use super::scan::checkpoints::CheckpointedScan;
use super::scan::cusum::CusumParams;
use super::scan::dispersion::Correlations;
use super::sufficient_stats::SufficientStats;
use super::timeline::{Resolution, Timeline, TimelineBucket};
use crate::engine::labels::false_negative_weights::FalseNegativeWeights;
use crate::types::model::ClassIndex;
use crate::util::time::{DAY, MINUTE, Millis};

/// Every label consumes this much headroom, because correct predictions also change the baseline.
const HEADROOM_COST_PER_LABEL: f64 = 1.0 / 64.0;
/// The headroom if no test gives a bound.
const DEFAULT_HEADROOM: f64 = 4.0;
/// After buckets have expired, the oldest remaining ones only serve to learn from, for this long.
const WARM_UP_PERIOD: Millis = 60 * DAY;
/// Bounds the wait for the end of a backfill, since some sources only ever have old labels.
const MAX_BACKFILL_WAIT: Millis = 10 * MINUTE;

/// The timeline and the collapses of one class in one segment.
#[derive(Clone)]
pub(crate) struct AlarmState {
    pub timeline: Timeline,
    pub scan: CheckpointedScan,
    /// The collapses from `evaluation_start` on, in order. Only the last can be open.
    pub episodes: Vec<Episode>,
    /// The current dip, as an open episode. `None` outside one, and during a collapse.
    pub dip: Option<Episode>,
    /// Its outages are those before `evaluation_start`.
    pub baseline_rules: BaselineRules,
    /// For the whole model, each change of the learned correlations, with its prediction time. Empty for a segment.
    pub correlation_history: Vec<(Millis, Correlations)>,
    /// No collapse can start before this prediction time; what came earlier is final.
    pub evaluation_start: Millis,
    /// The `min_recall` that was in force when an operator accepted a collapse. It does not fire again.
    pub waived_min_recall: Option<f64>,
    /// The detector's `weights_revision` with which the false negatives are weighted.
    pub weights_revision: u32,
    /// The number of further adverse observations before the next evaluation is due.
    pub headroom: f64,
    /// The alarm is in the detector's evaluation queue.
    pub is_queued: bool,
}

/// The circumstances of one evaluation.
pub(crate) struct EvaluationContext<'a> {
    /// The event time at which alarms fire and clear.
    pub now: Millis,
    /// The time up to which all inputs have been read.
    pub watermark: Millis,
    /// The latest labels are current ones, and not a backfill.
    pub is_live: bool,
    /// A source has stopped, so no collapse may clear.
    pub is_stalled: bool,
    /// For a segment, the whole model's `correlation_history`. Otherwise empty.
    pub model_correlations: &'a [(Millis, Correlations)],
}

/// What an evaluation reports to the detector.
pub(crate) struct EvaluationResult {
    /// Old buckets had changed, so the whole timeline was scanned again.
    pub is_rescanned: bool,
    /// The smallest difference between a threshold and its statistic.
    pub min_margin: f64,
}

impl AlarmState {
    /// Creates a state without observations.
    pub(crate) fn new(resolution: Resolution) -> Self {
        Self {
            timeline: Timeline::new(resolution),
            scan: CheckpointedScan::default(),
            episodes: Vec::new(),
            dip: None,
            baseline_rules: BaselineRules::default(),
            correlation_history: Vec::new(),
            evaluation_start: Millis::MIN,
            waived_min_recall: None,
            weights_revision: 0,
            headroom: 0.0,
            is_queued: false,
        }
    }

    /// Adds `addition`, which has a single time. Returns whether an evaluation is due.
    #[inline(always)]
    pub(crate) fn add_bucket(&mut self, addition: &TimelineBucket) -> bool {
        while !self.timeline.try_add_bucket(addition) {
            self.compact_timeline();
        }
        self.record_addition(addition)
    }

    /// Records that `addition` has been added to the timeline. Returns whether an evaluation is due.
    #[inline(always)]
    fn record_addition(&mut self, addition: &TimelineBucket) -> bool {
        let stats = &addition.stats;
        if addition.first_time < self.scan.current.next_time {
            self.record_revision(addition);
        }
        let adverse_count = if self.is_collapsed() {
            stats.true_positives.abs() + (-stats.false_negatives).max(0.0)
        } else {
            stats.false_negatives.abs() + (stats.labelled_count - stats.true_positives).abs()
        };
        self.headroom -= adverse_count + stats.labelled_count.abs() * HEADROOM_COST_PER_LABEL;
        self.headroom <= 0.0
    }

    #[inline(never)]
    fn record_revision(&mut self, TimelineBucket { first_time: time, stats, .. }: &TimelineBucket) {
        let is_evidence = |episode: &Episode| (episode.onset..=episode.trigger_time).contains(time);
        let withdraws_evidence = stats.false_negatives < 0.0 && self.episodes.iter().any(is_evidence);
        self.scan.record_revision(*time, if withdraws_evidence { f64::INFINITY } else { stats.support().abs() });
        if stats.false_negatives != 0.0 || stats.true_positives < 0.0 {
            self.headroom = 0.0;
        }
    }

    /// Merges the timeline's buckets, and drops the expired ones.
    #[cold]
    fn compact_timeline(&mut self) {
        let mut boundaries: Vec<Millis> = self.scan.iter_scans().flat_map(|scan| scan.iter_boundaries()).collect();
        for episode in self.episodes.iter().chain(&self.dip) {
            boundaries.extend([episode.onset, episode.trigger_time + 1]);
            boundaries.extend(episode.recovery.iter().flat_map(|end| [end.start_time, end.trigger_time + 1]));
        }
        let BaselineRules { restart_times, outages, .. } = &self.baseline_rules;
        boundaries.extend(outages.iter().flat_map(|outage| [outage.start, outage.end]));
        boundaries.extend(restart_times.iter().chain([&self.evaluation_start]));
        boundaries.sort_unstable();
        if !self.is_collapsed() && self.timeline.expire_buckets(TARGET_BASELINE_CASES) {
            let dropped_until = self.timeline.dropped_until;
            self.evaluation_start = self.evaluation_start.max(dropped_until + WARM_UP_PERIOD);
            self.baseline_rules.inherited = SufficientStats::default();
            self.baseline_rules.outages.retain(|outage| outage.end > dropped_until);
            self.correlation_history.retain(|&(time, _)| time > dropped_until);
        }
        self.timeline.merge_buckets(&boundaries);
    }

    /// Scans the buckets that are new or have changed, and updates the collapses and the dip.
    pub(crate) fn evaluate_alarm(&mut self, mut params: CusumParams, context: &EvaluationContext) -> EvaluationResult {
        self.apply_min_recall_waiver(&mut params);
        params.reference.take_if(|_| !self.baseline_rules.restart_times.is_empty());
        let settled_count = self.timeline.count_buckets_until(self.limit_settled_time(&params, context));
        let is_rescanned = self.scan.rewind(|| self.timeline.sum_range(Millis::MIN, Millis::MAX).support());
        let resume_time = self.scan.current.next_time;
        let is_final = |episode: &Episode| episode.recovery.is_some_and(|end| end.trigger_time < resume_time);
        let previous_episodes = self.episodes.split_off(self.episodes.partition_point(is_final));
        let binding_episodes: Vec<Episode> =
            previous_episodes.iter().filter(|episode| episode.is_binding(&self.timeline)).copied().collect();
        let mut pass = ScanPass {
            timeline: &self.timeline,
            params: &params,
            baseline_rules: self.collect_baseline_rules(),
            settled_count,
            evaluation_start: self.evaluation_start,
            binding_episodes: &binding_episodes,
            model_correlations: context.model_correlations,
            ended_episodes: Vec::new(),
            headroom: f64::MAX,
            min_margin: f64::MAX,
            cached_ratios: None,
        };

        // The newest bucket can still gain cases of the same time, so the stored scan stops before it.
        let buckets = &self.timeline.buckets;
        let mut index = self.timeline.find_bucket_index(resume_time);
        self.correlation_history.truncate(self.correlation_history.partition_point(|&(time, _)| time < resume_time));
        while index < settled_count && index + 1 < buckets.len() {
            let time = buckets[index].first_time;
            let is_new_day = self.scan.checkpoint_before(time);
            self.scan.current.process_bucket(index, &mut pass);
            if is_new_day && self.timeline.resolution == Resolution::Model {
                let correlations = self.scan.current.estimator.dispersion.compute_correlations();
                if self.correlation_history.last().map(|entry| entry.1).unwrap_or_default() != correlations {
                    self.correlation_history.push((time, correlations));
                }
            }
            index += 1;
        }
        let mut tail = self.scan.current.clone();
        for index in index..buckets.len() {
            tail.process_bucket(index, &mut pass);
        }

        let ScanPass { ended_episodes, headroom, min_margin, .. } = pass;
        self.headroom = if tail.latch.is_some() || headroom == f64::MAX { DEFAULT_HEADROOM } else { headroom };
        for episode in ended_episodes.into_iter().chain(tail.latch.as_ref().map(|latch| latch.episode)) {
            let previous = previous_episodes.iter().find(|previous| previous.overlaps(&episode));
            self.episodes.push(set_event_times(episode, previous, context));
        }
        self.dip = tail.find_dip().map(|excursion| Episode {
            onset: excursion.onset,
            trigger_time: excursion.onset,
            trigger_false_negatives: 0.0,
            baseline: excursion.baseline,
            recovery: None,
            fired_at: self.dip.map_or(context.now, |dip| dip.fired_at),
            is_live: context.is_live,
            backfill_deadline: None,
        });
        EvaluationResult { is_rescanned, min_margin }
    }

    /// Returns the time up to which this evaluation treats buckets as settled. A recovery stays settled, and none is
    /// added during a stall.
    fn limit_settled_time(&self, params: &CusumParams, context: &EvaluationContext) -> Millis {
        let settled_until = match self.get_open_episode() {
            Some(episode) if context.is_stalled => {
                params.settled_until.min(episode.trigger_time.max(self.scan.current.next_time.saturating_sub(1)))
            }
            _ => params.settled_until,
        };
        let last_recovery = self.episodes.iter().rev().find_map(|episode| episode.recovery);
        last_recovery.map_or(settled_until, |recovery| settled_until.max(recovery.trigger_time))
    }

    /// Returns the baseline rules with the outages of `episodes` added.
    fn collect_baseline_rules(&self) -> BaselineRules {
        let mut rules = self.baseline_rules.clone();
        rules.outages.extend(self.episodes.iter().filter_map(Episode::get_outage));
        rules
    }

    /// Removes a waived `min_recall` from `params`. The waiver ends once the baseline exceeds it or the setting changes.
    fn apply_min_recall_waiver(&mut self, params: &mut CusumParams) {
        let Some(waived) = self.waived_min_recall else { return };
        let baseline = self.compute_baseline(params.settled_until);
        let has_recovered = baseline.is_ok_and(|baseline| baseline.recall().is_ok_and(|recall| recall > waived));
        if params.min_recall == Some(waived) && !has_recovered {
            params.min_recall = None;
            return;
        }
        self.waived_min_recall = None;
        // The floor applies from now on, and not to the period in which it was waived.
        if !self.is_collapsed() {
            self.evaluation_start = self.evaluation_start.max(self.scan.current.next_time);
        }
    }

    /// Compensates the false negatives for unequal label coverage, unless they already have the weights of `revision`.
    pub(crate) fn reweight_misses(&mut self, weights: &FalseNegativeWeights, revision: u32, class: ClassIndex) {
        if std::mem::replace(&mut self.weights_revision, revision) != revision {
            self.timeline.reweight_misses(|first, last| weights.find_factor(class, first, last));
            self.scan.revise_recent_buckets();
        }
    }

    /// Makes the next evaluation scan the whole timeline.
    pub(crate) fn restart_scan(&mut self) {
        self.scan = CheckpointedScan::default();
    }

    /// Returns whether the next evaluation has scanned buckets to scan again.
    pub(crate) fn has_revisions(&self) -> bool {
        self.scan.revision_time.is_some()
    }

    /// Leaves the outages of `overall`, the whole model's state, out of a segment's baseline. A segment's old buckets are
    /// days, so they are extended to whole days, and shorter ones are ignored.
    pub(crate) fn inherit_outages(&mut self, overall: &Self) {
        let outages = overall.baseline_rules.outages.iter().cloned();
        let outages = outages.chain(overall.episodes.iter().filter_map(Episode::get_outage));
        let extend_to_days = |outage: Range<Millis>| {
            outage.start - outage.start.rem_euclid(DAY)..outage.end + (-outage.end).rem_euclid(DAY)
        };
        self.baseline_rules.model_outages =
            outages.filter(|outage| outage.end - outage.start >= DAY).map(extend_to_days).collect();
    }

    /// Sets a version's inherited baseline from the whole model's state, if its scan is about to start.
    pub(crate) fn inherit_baseline(&mut self, overall: &Self, settled_until: Millis) {
        let Some(first_time) = self.timeline.buckets.first().map(|bucket| bucket.first_time) else { return };
        let is_starting = self.scan.current.next_time == Millis::MIN || self.scan.old_revision_count > 0.0;
        if !is_starting || self.timeline.dropped_until != Millis::MIN {
            return;
        }
        let collapse =
            overall.episodes.iter().find(|episode| (episode.onset..episode.get_end_time()).contains(&first_time));
        let baseline = collapse
            .map_or_else(|| overall.sum_baseline(settled_until.min(first_time - 1)), |episode| episode.baseline);
        if baseline.is_valid_baseline() {
            self.baseline_rules.inherited = baseline.cap_support(TARGET_BASELINE_CASES);
        }
    }

    /// Removes and returns the ended collapses that began before `evaluation_start`.
    pub(crate) fn take_final_collapses(&mut self) -> Vec<Collapse> {
        let mut collapses = Vec::new();
        while let Some(&episode @ Episode { recovery: Some(recovery), .. }) = self.episodes.first()
            && episode.onset < self.evaluation_start
        {
            self.episodes.remove(0);
            self.evaluation_start = self.evaluation_start.max(recovery.trigger_time + 1);
            self.baseline_rules.outages.extend(episode.get_outage());
            collapses.push(episode.to_collapse(&self.timeline));
        }
        collapses
    }

    /// Makes the whole timeline final, and returns its collapses. `open_episode` ends at `now`.
    fn finalize_timeline(&mut self, open_episode: Episode, now: Millis, is_accepted: bool) -> Vec<Collapse> {
        self.evaluation_start = self.timeline.buckets.last().map_or(Millis::MIN, |bucket| bucket.last_time + 1);
        let mut collapses = self.take_final_collapses();
        collapses.push(Collapse { cleared_at: Some(now), is_accepted, ..open_episode.to_collapse(&self.timeline) });
        self.episodes.clear();
        self.dip = None;
        self.restart_scan();
        collapses
    }

    /// Ends the collapse of a version that is no longer served. Returns the collapses that are now final.
    pub(crate) fn retire_collapse(&mut self, now: Millis) -> Vec<Collapse> {
        let Some(&episode) = self.get_open_episode() else { return Vec::new() };
        let collapses = self.finalize_timeline(episode, now, false);
        self.baseline_rules.outages.push(episode.onset..self.evaluation_start);
        collapses
    }

    /// Accepts the open collapse or the dip, and makes the recall since its onset the baseline. Returns the collapses that
    /// are now final, with the accepted one last; none if there is nothing to accept.
    pub(crate) fn reset_baseline(&mut self, min_recall: Option<f64>, now: Millis) -> Vec<Collapse> {
        let Some(&episode) = self.get_open_episode().or(self.dip.as_ref()) else { return Vec::new() };
        self.baseline_rules.restart_times.push(episode.onset);
        self.waived_min_recall = min_recall;
        self.finalize_timeline(episode, now, true)
    }

    /// Returns whether the alarm is latched.
    #[inline(always)]
    pub(crate) fn is_collapsed(&self) -> bool {
        self.get_open_episode().is_some()
    }

    /// Returns the collapse of the latched alarm; `None` if it is not latched.
    #[inline(always)]
    pub(crate) fn get_open_episode(&self) -> Option<&Episode> {
        self.episodes.last().filter(|episode| episode.recovery.is_none())
    }

    /// Returns the baseline after the buckets up to `time`, whether or not it has enough cases.
    pub(crate) fn sum_baseline(&self, time: Millis) -> SufficientStats {
        let buckets = &self.timeline.buckets[..self.timeline.count_buckets_until(time)];
        let last_restart = self.baseline_rules.restart_times.last().copied();
        match buckets.last().map(|bucket| bucket.last_time).max(last_restart) {
            Some(end_time) => self.collect_baseline_rules().sum_baseline(buckets, end_time),
            None => self.baseline_rules.inherited,
        }
    }

    /// Returns the frozen baseline of a latched alarm, or else the baseline of the buckets up to `settled_until`.
    pub(crate) fn compute_baseline(&self, settled_until: Millis) -> Result<SufficientStats, NoBaselineReason> {
        let episode = self.get_open_episode();
        let baseline = episode.map_or_else(|| self.sum_baseline(settled_until), |episode| episode.baseline);
        if baseline.is_valid_baseline() {
            return Ok(baseline);
        }
        Err(NoBaselineReason::from_total(&self.sum_baseline(episode.map_or(Millis::MAX, |episode| episode.onset - 1))))
    }

    /// Returns the approximate size in bytes, with the heap.
    pub(crate) fn memory_size(&self) -> usize {
        size_of::<Self>()
            + self.timeline.memory_size()
            + self.scan.iter_scans().map(|scan| scan.memory_size()).sum::<usize>()
            + size_of_val(&self.episodes[..])
            + size_of_val(&self.correlation_history[..])
    }
}

/// Sets when `episode` fired and cleared. `previous` is the same collapse as the last evaluation found it.
///
/// A collapse that is found and ended in a backfill keeps the prediction times at which its tests passed.
fn set_event_times(mut episode: Episode, previous: Option<&Episode>, context: &EvaluationContext) -> Episode {
    let previous_recovery = previous.and_then(|previous| previous.recovery);
    let is_news = previous_recovery.is_none() || episode.recovery.is_none();
    episode.is_live = previous.is_some_and(|previous| previous.is_live) || (context.is_live && is_news);
    let deadline = previous.map_or(Some(context.watermark + MAX_BACKFILL_WAIT), |previous| previous.backfill_deadline);
    episode.backfill_deadline = deadline.filter(|&deadline| !episode.is_live && context.watermark < deadline);
    match &mut episode.recovery {
        Some(_) if !episode.is_live => episode.fired_at = episode.trigger_time,
        recovery => {
            episode.fired_at = previous.map_or(context.now, |previous| previous.fired_at);
            if let Some(recovery) = recovery {
                recovery.cleared_at = previous_recovery.map_or(context.now, |previous| previous.cleared_at);
            }
        }
    }
    episode
}

#[cfg(test)]
mod tests;
