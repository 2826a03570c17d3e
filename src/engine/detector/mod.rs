//! The collapse detector: one latched alarm per class, for the whole model and for each segment.

pub(crate) mod alarm;
pub(crate) mod attribution;
pub(crate) mod baseline;
pub(crate) mod collapse;
pub(crate) mod label_maturity;
pub(crate) mod observation;
pub(crate) mod replay;
pub(crate) mod replay_log;
pub(crate) mod scan;
mod segment_filter;
mod sorted_observations;
mod step_buckets;
pub(crate) mod sufficient_stats;
#[cfg(test)]
mod test_support;
mod thresholds;
pub(crate) mod timeline;
mod versions;
pub(crate) mod view;

use foldhash::HashMap;

use self::alarm::{AlarmState, EvaluationContext};
use self::baseline::BASELINE_PERIOD;
use self::collapse::Collapse;
use self::label_maturity::LabelMaturity;
use self::observation::{Observation, ObservationKind};
use self::replay::ReplayState;
use self::sufficient_stats::SufficientStats;
use self::timeline::{Resolution, TimelineBucket};
use super::change::Change;
use super::dictionary::SegmentKey;
use super::labels::false_negative_weights::FalseNegativeWeights;
use crate::types::model::{ClassIndex, ModelSpec};
use crate::util::time::{DAY, MINUTE, Millis};

const MAX_COLLAPSE_HISTORY: usize = 2000;
/// A label that became known this long before the watermark is part of a backfill.
const MIN_BACKFILL_AGE: Millis = DAY;
/// A backfill is taken to go on for this long after its last label.
const BACKFILL_TIMEOUT: Millis = MINUTE;

/// The alarm state of one model.
#[derive(Clone)]
pub(crate) struct Detector {
    pub classes: Vec<ClassState>,
    /// The alarms that are due for evaluation.
    pub evaluation_queue: Vec<(SegmentKey, ClassIndex)>,
    /// The number of predictions without an explicit label.
    pub unlabelled_count: f64,
    /// The latest `known_at` of any observation.
    pub last_observation_time: Millis,
    /// The earliest `known_at` of the labels since the last evaluation. `None` if there has been none.
    pub oldest_new_label_time: Option<Millis>,
    /// The watermark at which the last backfill is over. `None` if there has been none.
    pub backfill_end_time: Option<Millis>,
    /// The ended collapses that no scan can revise any more.
    pub collapse_history: Vec<(SegmentKey, ClassIndex, Collapse)>,
    /// Empty except in a replay.
    pub replay: ReplayState,
    pub miss_weights: FalseNegativeWeights,
    /// The number of times that `miss_weights` has changed.
    pub weights_revision: u32,
}

/// The alarms and label delays of one class.
#[derive(Clone)]
pub(crate) struct ClassState {
    pub label_maturity: LabelMaturity,
    /// The number of predictions of the class so far.
    pub prediction_count: f64,
    pub overall: AlarmState,
    pub segments: HashMap<SegmentKey, AlarmState>,
}

impl Default for ClassState {
    fn default() -> Self {
        Self {
            label_maturity: LabelMaturity::default(),
            prediction_count: 0.0,
            overall: AlarmState::new(Resolution::Model),
            segments: HashMap::default(),
        }
    }
}

impl Detector {
    /// Creates a detector without observations.
    pub(crate) fn new(class_count: usize) -> Self {
        Self {
            classes: vec![ClassState::default(); class_count],
            evaluation_queue: Vec::new(),
            unlabelled_count: 0.0,
            last_observation_time: Millis::MIN,
            oldest_new_label_time: None,
            backfill_end_time: None,
            collapse_history: Vec::new(),
            replay: ReplayState::default(),
            miss_weights: FalseNegativeWeights::default(),
            weights_revision: 0,
        }
    }

    /// Records `change`, and queues the alarms that it may affect.
    #[inline(always)]
    pub(crate) fn apply_change(&mut self, change: Change, spec: &ModelSpec) {
        Observation::for_each_in_change(change, |observation| self.record_observation(&observation, spec));
    }

    #[inline]
    fn record_observation(&mut self, observation: &Observation, spec: &ModelSpec) {
        let addition = self.create_addition(observation);
        self.update_totals(observation);
        self.update_alarm_states(observation, spec, |state| state.add_bucket(&addition));
    }

    /// Returns whether the weight of `observation` depends on its prediction time.
    #[inline(always)]
    fn is_reweighted(&self, observation: &Observation) -> bool {
        observation.kind == ObservationKind::FalseNegative && self.miss_weights.is_active()
    }

    /// Returns what `observation` adds to a timeline.
    #[inline(always)]
    fn create_addition(&self, observation: &Observation) -> TimelineBucket {
        let &Observation { predicted_at, class, .. } = observation;
        let mut addition = TimelineBucket::new(predicted_at, SufficientStats::from_observation(observation));
        if self.is_reweighted(observation) {
            addition.reweight_misses(self.miss_weights.find_factor(class, predicted_at, predicted_at));
        }
        addition
    }

    /// Records `observation` in all but the timelines.
    #[inline(always)]
    fn update_totals(&mut self, observation: &Observation) {
        let &Observation { known_at, class, kind, .. } = observation;
        let stats = SufficientStats::from_observation(observation);
        self.unlabelled_count += stats.prediction_count - stats.labelled_count;
        self.last_observation_time = self.last_observation_time.max(known_at);
        if kind != ObservationKind::Prediction {
            self.oldest_new_label_time = Some(self.oldest_new_label_time.map_or(known_at, |time| time.min(known_at)));
        }
        let ClassState { label_maturity, prediction_count, .. } = &mut self.classes[usize::from(class)];
        label_maturity.record_observation(observation);
        *prediction_count += stats.prediction_count;
    }

    /// Calls `update` with each alarm that `observation` belongs to, and queues the alarm if it returns true.
    #[inline(always)]
    fn update_alarm_states(
        &mut self,
        observation: &Observation,
        spec: &ModelSpec,
        update: impl Fn(&mut AlarmState) -> bool,
    ) {
        let class = observation.class;
        let ClassState { overall, segments, .. } = &mut self.classes[usize::from(class)];
        SegmentKey::for_each_key(&observation.segments[..spec.dimensions.len()], |segment| {
            let state = match segment {
                SegmentKey::OVERALL => &mut *overall,
                _ => segments.entry(segment).or_insert_with(|| AlarmState::new(Resolution::Segment)),
            };
            if update(state) && !std::mem::replace(&mut state.is_queued, true) {
                self.evaluation_queue.push((segment, class));
            }
        });
    }

    /// Returns the prediction time up to which the labels of `class` are considered complete.
    fn compute_settled_until(&self, class: ClassIndex, spec: &ModelSpec, now: Millis) -> Millis {
        let label_maturity = &self.classes[usize::from(class)].label_maturity;
        if self.unlabelled_count == 0.0 && label_maturity.has_similar_delays() {
            self.last_observation_time
        } else {
            label_maturity.compute_settled_until(class, spec, now)
        }
    }

    /// Evaluates the queued alarms. No alarm clears while `is_stalled`, which means that a source has stopped.
    #[inline]
    pub(crate) fn evaluate_alarms(&mut self, spec: &ModelSpec, now: Millis, is_stalled: bool) {
        if self.oldest_new_label_time.take().is_some_and(|time| time < now.saturating_sub(MIN_BACKFILL_AGE)) {
            self.backfill_end_time = Some(now + BACKFILL_TIMEOUT);
        }
        if !self.evaluation_queue.is_empty() {
            self.drain_evaluation_queue(spec, now, is_stalled);
        }
    }

    fn drain_evaluation_queue(&mut self, spec: &ModelSpec, now: Millis, is_stalled: bool) {
        // The whole model goes first, because its segments use what it has learned.
        self.evaluation_queue.sort_by_key(|&(segment, _)| segment == SegmentKey::OVERALL);
        while let Some((segment, class)) = self.evaluation_queue.pop() {
            self.evaluate_alarm(segment, class, spec, now, is_stalled);
        }
    }

    fn evaluate_alarm(
        &mut self,
        segment: SegmentKey,
        class: ClassIndex,
        spec: &ModelSpec,
        now: Millis,
        is_stalled: bool,
    ) {
        self.classes[usize::from(class)].label_maturity.refresh_quantiles();
        let params = self.build_cusum_params(segment, class, spec, now);
        let mut context = EvaluationContext {
            now: self.last_observation_time,
            watermark: now,
            is_live: self.backfill_end_time.is_none_or(|time| now >= time),
            is_stalled,
            model_correlations: &[],
        };
        let ClassState { overall, segments, .. } = &mut self.classes[usize::from(class)];
        let state = if segment == SegmentKey::OVERALL {
            overall
        } else {
            let Some(state) = segments.get_mut(&segment) else { return };
            state.inherit_outages(overall);
            if segment.is_version() {
                state.inherit_baseline(overall, params.settled_until);
            }
            context.model_correlations = &overall.correlation_history;
            state
        };
        state.is_queued = false;
        state.reweight_misses(&self.miss_weights, self.weights_revision, class);
        let final_collapses = state.take_final_collapses();
        let result = state.evaluate_alarm(params, &context);
        self.replay.record_margin(result.min_margin);
        if result.is_rescanned && segment == SegmentKey::OVERALL {
            for (&segment, state) in segments {
                state.restart_scan();
                if !std::mem::replace(&mut state.is_queued, true) {
                    self.evaluation_queue.insert(0, (segment, class));
                }
            }
        }
        self.record_final_collapses(segment, class, final_collapses);
    }

    /// Adds `collapses` to the history. If it is full, those of segments are dropped first.
    fn record_final_collapses(&mut self, segment: SegmentKey, class: ClassIndex, collapses: Vec<Collapse>) {
        self.collapse_history.extend(collapses.into_iter().map(|collapse| (segment, class, collapse)));
        while self.collapse_history.len() > MAX_COLLAPSE_HISTORY {
            let oldest_in_segment =
                self.collapse_history.iter().position(|&(segment, ..)| segment != SegmentKey::OVERALL);
            self.collapse_history.remove(oldest_in_segment.unwrap_or(0));
        }
    }

    /// Replaces the weights of false negatives. A segment is reweighted at its next evaluation. If the weights become
    /// active or inactive, all that has been learned is learned again.
    pub(crate) fn set_false_negative_weights(&mut self, weights: FalseNegativeWeights) {
        if weights == self.miss_weights {
            return;
        }
        self.weights_revision = self.weights_revision.wrapping_add(1);
        let is_toggled = weights.is_active() != self.miss_weights.is_active();
        for (ClassState { overall, segments, .. }, class) in self.classes.iter_mut().zip(0..) {
            overall.reweight_misses(&weights, self.weights_revision, class);
            if is_toggled {
                for state in segments.values_mut().chain([overall]) {
                    state.restart_scan();
                }
            }
        }
        self.miss_weights = weights;
    }

    /// Queues the alarms that can change without an adverse observation: a new `min_recall` can fire one, and labels that
    /// settle over time can clear one.
    pub(crate) fn schedule_evaluation(&mut self) {
        self.retire_versions();
        let is_due = |segment: SegmentKey, state: &AlarmState| {
            segment == SegmentKey::OVERALL || state.is_collapsed() || state.dip.is_some() || state.has_revisions()
        };
        let due = self.iter_alarm_states().filter(|&(segment, _, state)| is_due(segment, state));
        self.evaluation_queue.extend(due.map(|(segment, class, _)| (segment, class)).collect::<Vec<_>>());
    }

    /// Accepts the collapse of `class` in `only_segment`, or with `None` everywhere, and makes the current recall the
    /// baseline. A segment that shares the model's collapse, and is only in a dip so far, gets a new baseline too.
    pub(crate) fn reset_baseline(
        &mut self,
        class: ClassIndex,
        only_segment: Option<SegmentKey>,
        spec: &ModelSpec,
        now: Millis,
    ) {
        let state = &self.classes[usize::from(class)];
        let reported_dip = state.find_leading_dip().map(|(segment, _)| segment);
        let includes_dips = state.overall.is_collapsed();
        let segments: Vec<SegmentKey> = state.segments.keys().copied().chain([SegmentKey::OVERALL]).collect();
        for segment in segments.into_iter().filter(|&segment| only_segment.is_none_or(|selected| selected == segment)) {
            let Some(state) = self.classes[usize::from(class)].get_alarm_state_mut(segment) else { continue };
            let is_reported = state.is_collapsed() || reported_dip == Some(segment);
            if is_reported || includes_dips {
                let mut collapses = state.reset_baseline(spec.min_recall[usize::from(class)], now);
                collapses.retain(|collapse| is_reported || !collapse.is_accepted);
                self.record_final_collapses(segment, class, collapses);
            }
        }
    }

    /// Returns whether any alarm is latched, for the whole model or for a segment.
    pub(crate) fn has_latched_collapse(&self) -> bool {
        self.iter_alarm_states().any(|(.., state)| state.is_collapsed())
    }

    /// Returns whether any class has enough cases for a baseline, settled or not.
    pub(crate) fn has_baseline(&self) -> bool {
        self.classes.iter().any(|class| class.overall.compute_baseline(Millis::MAX).is_ok())
    }

    fn iter_alarm_states(&self) -> impl Iterator<Item = (SegmentKey, ClassIndex, &AlarmState)> {
        self.classes.iter().zip(0..).flat_map(|(state, class)| {
            let segments = state.segments.iter().map(|(&segment, state)| (segment, state));
            segments.chain([(SegmentKey::OVERALL, &state.overall)]).map(move |(segment, state)| (segment, class, state))
        })
    }

    /// Removes the segments that can no longer receive a label, and returns the keys that are still referenced.
    pub(crate) fn expire_segments(&mut self, spec: &ModelSpec, now: Millis) -> impl Iterator<Item = SegmentKey> {
        let expiry_time =
            now.min(self.last_observation_time).saturating_sub(BASELINE_PERIOD.max(spec.horizon + spec.lateness));
        for class in &mut self.classes {
            let is_recent = |state: &AlarmState| {
                state.timeline.buckets.last().is_some_and(|bucket| bucket.last_time >= expiry_time)
            };
            class.segments.retain(|_, state| is_recent(state) || state.is_collapsed());
        }
        self.collapse_history.retain(|(segment, _, collapse)| {
            *segment == SegmentKey::OVERALL || collapse.cleared_at >= Some(expiry_time)
        });
        self.iter_alarm_states()
            .map(|(segment, ..)| segment)
            .chain(self.collapse_history.iter().map(|&(segment, ..)| segment))
    }

    /// Moves segments to new dimensions. `sources` has the old index of each new dimension.
    pub(crate) fn remap_dimensions(&mut self, sources: &[Option<usize>]) {
        for class in &mut self.classes {
            class.segments = class
                .segments
                .drain()
                .filter_map(|(segment, state)| Some((segment.remap_dimension(sources)?, state)))
                .collect();
        }
        self.collapse_history
            .retain_mut(|(segment, ..)| segment.remap_dimension(sources).map(|moved| *segment = moved).is_some());
    }

    /// Returns the approximate heap size in bytes.
    pub(crate) fn memory_size(&self) -> usize {
        let alarm_sizes = self.iter_alarm_states().map(|(.., state)| state.memory_size());
        alarm_sizes.chain(self.classes.iter().map(|class| class.label_maturity.memory_size())).sum()
    }
}

impl ClassState {
    fn get_alarm_state_mut(&mut self, segment: SegmentKey) -> Option<&mut AlarmState> {
        if segment == SegmentKey::OVERALL { Some(&mut self.overall) } else { self.segments.get_mut(&segment) }
    }
}
