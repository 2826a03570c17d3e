//! Detects a source that has stalled, and holds back the watermark of the models that it labels.

use std::collections::{BTreeMap, BTreeSet};

use super::TimeContext;
use super::inter_arrival::{ArrivalSummary, InterArrivalStats};
use crate::types::event::{EventBatch, NO_CLASS};
use crate::util::time::{DAY, HOUR, Millis};

/// A source that resumes has this much uptime to send its backlog before any case expires.
const CATCH_UP_PERIOD: Millis = HOUR;
/// A stall holds its models for twice as long as the source was active, within these bounds.
const MIN_HOLD_DURATION: Millis = DAY;
const MAX_HOLD_DURATION: Millis = 14 * DAY;

/// The `expect_every` of each source that sets it, in milliseconds. `Millis::MAX` stands for `"never"`.
pub(crate) type ExpectedIntervals = BTreeMap<String, Millis>;

/// The arrival statistics of all sources.
#[derive(Default)]
pub struct SourceActivityTracker {
    pub expected_intervals: ExpectedIntervals,
    /// By name.
    pub sources: BTreeMap<String, TrackedSource>,
}

/// The arrival statistics of one source.
#[derive(Default)]
pub struct TrackedSource {
    /// Of the batches with outcomes or, until the source has sent one, of the batches with predictions.
    pub inter_arrival_stats: InterArrivalStats,
    /// The models that it has sent outcomes for.
    pub labelled_models: BTreeSet<String>,
    /// The wall time from which its first batch is awaited under `expect_every`. `None` if that was never configured.
    pub expected_since: Option<Millis>,
    /// The start of its last stall, and the uptime at which that ended. `None` if no stall has ended.
    pub last_recovery: Option<(Millis, Millis)>,
}

/// What the detection of stalls needs to know of one batch.
pub struct BatchSummary {
    pub labelled_models: Vec<String>,
    pub has_events: bool,
}

impl BatchSummary {
    /// Includes `event_count` events that the source has sent, but that are not in the batch yet.
    pub fn with_pending_events(self, event_count: usize) -> Self {
        Self { has_events: self.has_events || event_count > 0, ..self }
    }

    /// Finds the models that `batch` has outcomes for.
    pub fn from_batch(batch: &EventBatch) -> Self {
        let mut has_outcomes = vec![false; batch.models.len()];
        for event in &batch.events {
            has_outcomes[usize::from(event.model)] |= event.actual != NO_CLASS;
        }
        let models = batch.models.iter().zip(has_outcomes).filter(|&(_, has_outcome)| has_outcome);
        Self {
            labelled_models: models.map(|(model, _)| model.name.clone()).collect(),
            has_events: !batch.events.is_empty(),
        }
    }
}

/// The status of one source, for reports.
pub struct SourceActivityView {
    pub source: String,
    /// `None` if the source has sent no outcome.
    pub last_outcome_time: Option<Millis>,
    /// The longest gap that is not a stall, in milliseconds. `None` if it is not known, or if `expect_every` is
    /// `"never"`.
    pub stall_threshold: Option<Millis>,
    pub is_stalled: bool,
}

/// Upper bounds on the times by which a model's cases default and expire. `Millis::MAX` is no bound.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WatermarkHold {
    pub max_default_time: Millis,
    pub max_expiry_time: Millis,
}

impl WatermarkHold {
    /// No hold.
    pub const NONE: Self = Self { max_default_time: Millis::MAX, max_expiry_time: Millis::MAX };

    /// Whether a source of the model is stalled now, and not only catching up.
    pub fn is_stalled(self) -> bool {
        self.max_default_time != Millis::MAX
    }

    /// `time` with the bounds applied.
    pub fn clamp_time(self, time: &TimeContext) -> TimeContext {
        TimeContext {
            watermark: time.watermark.min(self.max_default_time),
            filtered_time: time.filtered_time.min(self.max_expiry_time),
            ..*time
        }
    }
}

impl TrackedSource {
    fn compute_stall_threshold(&self, expected_interval: Option<&Millis>) -> Option<Millis> {
        expected_interval
            .copied()
            .or_else(|| self.inter_arrival_stats.compute_stall_threshold())
            .filter(|&threshold| threshold != Millis::MAX)
    }

    /// The time at which the source became stalled, or `None` if it is not. It uses the watermark, so that a backlog is
    /// no stall.
    fn find_stall_start(&self, expected_interval: Option<&Millis>, time: &TimeContext) -> Option<Millis> {
        // A source that sends only predictions is covered by `predictions_stopped`.
        let is_watched = expected_interval.is_some() || !self.labelled_models.is_empty();
        let last = self.inter_arrival_stats.last_arrival_time().or(self.expected_since).filter(|_| is_watched)?;
        let stall_start = last + self.compute_stall_threshold(expected_interval)?;
        let is_one_off =
            expected_interval.is_none() && self.inter_arrival_stats.get_active_duration() < MIN_HOLD_DURATION;
        let is_retired = is_one_off && time.watermark > stall_start + self.compute_max_hold(expected_interval);
        Some(stall_start).filter(|&stall_start| stall_start < time.watermark && !is_retired)
    }

    /// In milliseconds. It is at least one more stall threshold, so that a monthly job can miss one run.
    fn compute_max_hold(&self, expected_interval: Option<&Millis>) -> Millis {
        let by_activity =
            (2 * self.inter_arrival_stats.get_active_duration()).clamp(MIN_HOLD_DURATION, MAX_HOLD_DURATION);
        expected_interval
            .map_or(by_activity, |_| MAX_HOLD_DURATION)
            .max(self.compute_stall_threshold(expected_interval).unwrap_or(0))
    }

    /// When the stall began. `None` if there is none, or if it has lasted longer than it may hold its models.
    fn get_hold_start(&self, expected_interval: Option<&Millis>, time: &TimeContext) -> Option<Millis> {
        self.find_stall_start(expected_interval, time)
            .filter(|stall_start| time.watermark <= stall_start + self.compute_max_hold(expected_interval))
    }
}

impl SourceActivityTracker {
    /// Sets the `expect_every` of all sources, at the wall time `now`.
    ///
    /// An unchanged interval keeps its `expected_since`, since a cluster's leader repeats this call periodically.
    pub fn set_expected_intervals(&mut self, intervals: ExpectedIntervals, now: Millis) {
        self.sources.retain(|source, tracked| {
            let is_unchanged =
                intervals.get(source).is_some_and(|new| self.expected_intervals.get(source) == Some(new));
            is_unchanged || tracked.inter_arrival_stats.last_arrival_time().is_some()
        });
        for source in intervals.keys() {
            self.sources.entry(source.clone()).or_default().expected_since.get_or_insert(now);
        }
        self.expected_intervals = intervals;
    }

    /// Records that a batch reached `source` at the wall time `received_time`.
    pub fn record_source_activity(
        &mut self,
        source: &str,
        summary: BatchSummary,
        received_time: Millis,
        time: &TimeContext,
    ) {
        let tracked = self.sources.entry(source.to_owned()).or_default();
        if summary.labelled_models.is_empty() && !(summary.has_events && tracked.labelled_models.is_empty()) {
            return;
        }
        if let Some(stall_start) = tracked.get_hold_start(self.expected_intervals.get(source), time) {
            tracked.last_recovery = Some((stall_start, time.uptime));
        }
        tracked.labelled_models.extend(summary.labelled_models);
        tracked.inter_arrival_stats.record_arrival(received_time);
    }

    /// Discards what is known of `source`.
    pub fn remove_source(&mut self, source: &str) {
        self.sources.remove(source);
    }

    /// Discards which sources have labelled `model`.
    pub fn remove_model(&mut self, model: &str) {
        for tracked in self.sources.values_mut() {
            tracked.labelled_models.remove(model);
        }
    }

    /// The hold that all sources together put on `model`.
    pub fn compute_watermark_hold(&self, model: &str, time: &TimeContext) -> WatermarkHold {
        let mut hold = WatermarkHold::NONE;
        for (source, tracked) in &self.sources {
            // A source that has never sent a batch may label any model.
            if tracked.labelled_models.contains(model) || tracked.inter_arrival_stats.last_arrival_time().is_none() {
                let hold_start =
                    tracked.get_hold_start(self.expected_intervals.get(source), time).unwrap_or(Millis::MAX);
                let recent_recovery =
                    tracked.last_recovery.filter(|&(_, uptime)| time.uptime - uptime < CATCH_UP_PERIOD);
                hold.max_default_time = hold.max_default_time.min(hold_start);
                hold.max_expiry_time =
                    hold.max_expiry_time.min(recent_recovery.map_or(hold_start, |(stall_start, _)| stall_start));
            }
        }
        hold
    }

    /// The arrivals of the sources that have labelled `model`. `None` if there is none.
    pub fn summarize_outcome_arrivals(&self, model: &str) -> Option<ArrivalSummary> {
        let sources = self.sources.values().filter(|tracked| tracked.labelled_models.contains(model));
        sources.filter_map(|tracked| tracked.inter_arrival_stats.summarize_arrivals()).reduce(ArrivalSummary::merge)
    }

    /// The status of each source that has sent outcomes or has `expect_every`.
    pub fn build_views(&self, time: &TimeContext) -> Vec<SourceActivityView> {
        let watched_sources = self.sources.iter().filter(|(source, tracked)| {
            self.expected_intervals.contains_key(*source) || !tracked.labelled_models.is_empty()
        });
        let view = |(source, tracked): (&String, &TrackedSource)| SourceActivityView {
            source: source.clone(),
            last_outcome_time: tracked
                .inter_arrival_stats
                .last_arrival_time()
                .filter(|_| !tracked.labelled_models.is_empty()),
            stall_threshold: tracked.compute_stall_threshold(self.expected_intervals.get(source)),
            is_stalled: tracked.find_stall_start(self.expected_intervals.get(source), time).is_some(),
        };
        watched_sources.map(view).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::test_support::{START_TIME, create_time};

    fn record_labels(tracker: &mut SourceActivityTracker, uptime: Millis) {
        let summary = BatchSummary { labelled_models: vec!["m".into()], has_events: true };
        tracker.record_source_activity("labels", summary, START_TIME + uptime, &create_time(uptime));
    }

    /// The source sends on days 0 to 9, so its stall starts on day 11.
    fn create_daily_tracker() -> SourceActivityTracker {
        let mut tracker = SourceActivityTracker::default();
        (0..10).for_each(|day| record_labels(&mut tracker, day * DAY));
        tracker
    }

    #[test]
    fn a_stall_holds_only_its_own_models_for_at_most_fourteen_days() {
        let tracker = create_daily_tracker();
        let get_hold = |model, uptime| tracker.compute_watermark_hold(model, &create_time(uptime));
        let stall_start = START_TIME + 11 * DAY;
        assert_eq!(get_hold("m", 11 * DAY), WatermarkHold::NONE);
        assert_eq!(
            get_hold("m", 25 * DAY),
            WatermarkHold { max_default_time: stall_start, max_expiry_time: stall_start }
        );
        assert_eq!(get_hold("other", 25 * DAY), WatermarkHold::NONE);
        assert_eq!(get_hold("m", 25 * DAY + 1), WatermarkHold::NONE);
    }

    #[test]
    fn a_source_that_resumes_holds_expiry_while_it_catches_up() {
        let mut tracker = create_daily_tracker();
        record_labels(&mut tracker, 15 * DAY);
        let hold = tracker.compute_watermark_hold("m", &create_time(15 * DAY + CATCH_UP_PERIOD - 1));
        assert_eq!(hold, WatermarkHold { max_expiry_time: START_TIME + 11 * DAY, ..WatermarkHold::NONE });
        assert_eq!(tracker.compute_watermark_hold("m", &create_time(15 * DAY + CATCH_UP_PERIOD)), WatermarkHold::NONE);
    }

    #[test]
    fn only_a_changed_interval_restarts_the_timeout_of_a_source_without_batches() {
        let mut tracker = SourceActivityTracker::default();
        let mut set_interval = |interval: Millis, uptime: Millis| {
            tracker.set_expected_intervals([("labels".into(), interval)].into(), START_TIME + uptime);
            tracker.compute_watermark_hold("m", &create_time(uptime)).max_default_time
        };
        assert_eq!(set_interval(DAY, 0), Millis::MAX);
        assert_eq!(set_interval(DAY, DAY + HOUR), START_TIME + DAY);
        assert_eq!(set_interval(HOUR, 2 * DAY), Millis::MAX);
    }

    #[test]
    fn a_source_that_is_expected_never_does_not_stall() {
        let mut tracker = create_daily_tracker();
        tracker.set_expected_intervals([("labels".into(), Millis::MAX)].into(), START_TIME);
        assert_eq!(tracker.compute_watermark_hold("m", &create_time(15 * DAY)), WatermarkHold::NONE);
    }
}
