//! The aggregates of one model in a running daemon.

use std::sync::Arc;

use foldhash::HashSet;

use super::recent_misses::RecentMisses;
use crate::engine::change::batch::ChangeRecord;
use crate::engine::change::{Change, Multiplicity, Pair, PairChange, Prediction};
use crate::engine::cumulative::CumulativeStats;

use crate::engine::detector::Detector;
use crate::engine::dictionary::{SegmentDictionary, SegmentKey};
use crate::engine::history::History;
use crate::engine::inter_arrival::InterArrivalStats;
use crate::engine::join::model::ModelJoin;
use crate::engine::labels::false_negative_weights::FalseNegativeWeights;
use crate::engine::root_cause::case_row::{CaseHeader, encode_segments};
use crate::engine::root_cause::sample::CaseSample;
use crate::engine::source_activity::WatermarkHold;
use crate::engine::view::{InputStatus, ModelView, ViewParts};
use crate::engine::window::Window;
use crate::engine::window::aggregate::SparseMatrix;
use crate::engine::window::sliding::SlidingWindow;
use crate::engine::{CONFIG_GRACE_PERIOD, TimeContext, ViewScope};
use crate::stats::Weight;
use crate::types::event::{IdHash, SegmentCodes};
use crate::types::model::{ClassIndex, ModelSpec};
use crate::util::time::{HOUR, Millis};

/// Windows take pair changes in groups of this size, so that their cache misses overlap.
const PAIR_GROUP_SIZE: usize = 512;
/// Old statistics are decayed and dropped once in this much uptime.
const MAINTENANCE_INTERVAL: Millis = HOUR;
/// The alarm's false-negative weights are recomputed after this many labels. While coverage is equal, the interval grows
/// with the number of labels, up to the maximum.
const MIN_REWEIGHTING_INTERVAL: i64 = 200;
const MAX_REWEIGHTING_INTERVAL: i64 = 20_000;

/// The windows, counters and alarms of one model.
pub struct ModelAggregator {
    pub(crate) stats: CumulativeStats,
    pub dictionary: Arc<SegmentDictionary>,
    pub(crate) detector: Detector,
    /// The cases that root causes are searched in. Empty unless the model declares a field.
    pub(crate) case_sample: CaseSample,
    /// In the order of the spec's windows. Those that a recent config change removed follow, so that a revert restores them.
    pub(crate) windows: Vec<Window>,
    /// The uptime at which the removed windows are dropped. `None` if there is none.
    pub removed_windows_expiry: Option<Millis>,
    /// The scores of the latest predictions, labelled or not. `None` if the spec has no window for estimates.
    pub(crate) recent_scores: Option<SlidingWindow>,
    /// Every pair ever added, and every pair ever retracted.
    pub(crate) pair_totals: [SparseMatrix; 2],
    pub(crate) history: History,
    pub prediction_arrivals: InterArrivalStats,
    /// The number of labels at which the alarm's false-negative weights are next recomputed.
    pub reweighting_label_count: i64,
    /// The uptime of the last maintenance.
    pub maintenance_uptime: Millis,
    /// The uptime of the model's last batch. `None` before the first.
    pub last_batch_uptime: Option<Millis>,
    /// Submitted changes that wait to be combined. Empty after [`Self::advance_time`].
    pub(crate) pending_changes: Vec<ChangeRecord>,
    /// The number of submitted changes to apply one by one, before combining is tried again.
    pub combiner_backoff: usize,
    /// Changes that the windows have not taken yet. Empty after [`Self::advance_time`].
    pub pending_pairs: Vec<PairChange>,
    /// The times of grouped predictions, which `prediction_arrivals` must take in order. Empty after [`Self::advance_time`].
    pub pending_arrival_times: Vec<Millis>,
    pub(crate) recent_misses: RecentMisses,
    /// The false negatives that the current event has added or retracted.
    pub pending_false_negatives: Vec<PairChange>,
}

fn create_score_window(spec: &ModelSpec, now: Millis) -> Option<SlidingWindow> {
    Some(SlidingWindow::new(spec.find_estimate_window()?.kind.length()?, 0, now))
}

impl ModelAggregator {
    /// Empty aggregates, whose windows end at `time`.
    pub fn new(spec: Arc<ModelSpec>, time: &TimeContext) -> Self {
        Self {
            dictionary: Arc::new(SegmentDictionary::new(&spec)),
            case_sample: CaseSample::new(&spec),
            detector: Detector::new(spec.classes.len()),
            windows: spec.windows.iter().map(|window| Window::new(window.kind, &spec, time.now)).collect(),
            removed_windows_expiry: None,
            recent_scores: create_score_window(&spec, time.now),
            pair_totals: Default::default(),
            history: History::new(&spec, time),
            prediction_arrivals: InterArrivalStats::default(),
            reweighting_label_count: 0,
            maintenance_uptime: time.uptime,
            last_batch_uptime: None,
            pending_changes: Vec::new(),
            combiner_backoff: 0,
            pending_pairs: Vec::new(),
            pending_arrival_times: Vec::new(),
            recent_misses: RecentMisses::default(),
            pending_false_negatives: Vec::new(),
            stats: CumulativeStats::new(spec),
        }
    }

    /// Whether the model has never had an event.
    pub fn is_unused(&self) -> bool {
        self.stats.counters.is_empty()
    }

    /// Whether the passing of time will never change what a window shows.
    pub fn has_drained_windows(&self) -> bool {
        self.windows.iter().all(Window::is_time_invariant)
    }

    /// Applies one change. Windows take it at the latest in [`Self::advance_time`].
    #[inline(always)]
    pub fn apply_change(&mut self, change: Change) {
        match change {
            Change::Prediction(prediction, multiplicity) => self.apply_prediction(prediction, multiplicity),
            Change::Pair(prediction, pair, multiplicity) => self.apply_pair(prediction, pair, multiplicity),
            _ => self.apply_counter_change(change),
        }
    }

    fn apply_prediction(&mut self, prediction: &Prediction, multiplicity: Multiplicity) {
        if self.pending_arrival_times.is_empty() {
            self.prediction_arrivals.record_arrival(prediction.time);
        } else {
            self.pending_arrival_times.push(prediction.time);
        }
        self.stats.apply_change(Change::Prediction(prediction, multiplicity));
        self.detector.apply_change(Change::Prediction(prediction, multiplicity), &self.stats.spec);
        if let Some(window) = &mut self.recent_scores {
            window.update_bucket(prediction.time, |sums| sums.update_score_histogram(prediction, 0, multiplicity));
        }
    }

    fn apply_pair(&mut self, prediction: &Prediction, pair: Pair, multiplicity: Multiplicity) {
        self.stats.apply_change(Change::Pair(prediction, pair, multiplicity));
        self.detector.apply_change(Change::Pair(prediction, pair, multiplicity), &self.stats.spec);
        if self.is_sampling_pairs() {
            self.sample_pair(prediction, pair, multiplicity);
        }
        self.history.record_pair((prediction, pair, multiplicity), &self.stats.spec, &self.dictionary);
        self.update_pair_totals(prediction, pair, multiplicity);

        self.pending_pairs.push((*prediction, pair, multiplicity));
        if self.pending_pairs.len() == PAIR_GROUP_SIZE {
            self.flush_pending_pairs();
        }
    }

    #[inline(never)]
    fn apply_counter_change(&mut self, change: Change) {
        self.stats.apply_change(change);
    }

    #[inline(always)]
    pub(super) fn update_pair_totals(&mut self, prediction: &Prediction, pair: Pair, multiplicity: Multiplicity) {
        let weight = Weight::from_f64(prediction.weight).multiply_by(multiplicity.0.abs());
        let totals = &mut self.pair_totals[usize::from(multiplicity == Multiplicity::RETRACT)];
        totals.add(SegmentKey::OVERALL, pair.actual, prediction.class, weight);
    }

    /// False for a model without segments, and for one with features, whose pairs the join sends again with their values.
    #[inline(always)]
    pub(super) fn is_sampling_pairs(&self) -> bool {
        self.stats.spec.dimensions.len() > 1 && self.stats.spec.features.is_empty()
    }

    #[inline(always)]
    pub(super) fn sample_pair(&mut self, prediction: &Prediction, pair: Pair, multiplicity: Multiplicity) {
        self.sample_case(CaseHeader::new(None, prediction, pair, multiplicity), &prediction.segments, |_| {});
    }

    /// Adds a case to the sample, or retracts it. `write_features` appends the encoded features, if the case is kept.
    #[inline(always)]
    pub fn sample_case(
        &mut self,
        header: CaseHeader,
        segments: &SegmentCodes,
        write_features: impl FnOnce(&mut Vec<u8>),
    ) {
        if self.case_sample.layouts.is_empty() {
            // The model was stored in format 1, which has no sample.
            self.case_sample.set_spec(&self.stats.spec);
        }
        let layout_id = self.case_sample.segment_layout_id;
        self.case_sample.apply_case(header, &self.stats.spec, |row| {
            encode_segments(layout_id, segments, &self.dictionary, row);
            write_features(row);
        });
    }

    pub(super) fn flush_pending_pairs(&mut self) {
        for window in &mut self.windows {
            window.apply_pair_changes(&self.pending_pairs, &self.stats.spec);
        }
        self.pending_pairs.clear();
    }

    /// Applies all that is pending.
    fn flush_buffers(&mut self) {
        if !self.pending_changes.is_empty() {
            self.flush_pending_changes();
        }
        self.flush_pending_pairs();
        self.pending_arrival_times.sort();
        for time in std::mem::take(&mut self.pending_arrival_times) {
            self.prediction_arrivals.record_arrival(time);
        }
    }

    /// Gives the id of the event that was just joined to the false negatives that it added or retracted.
    #[inline(always)]
    pub fn record_false_negative_ids<'a>(&mut self, id: IdHash, get_id_text: impl Fn() -> Option<&'a str>) {
        if !self.pending_false_negatives.is_empty() {
            self.update_false_negatives(id, get_id_text());
        }
    }

    #[cold]
    fn update_false_negatives(&mut self, id: IdHash, id_text: Option<&str>) {
        for change in self.pending_false_negatives.drain(..) {
            if let Some(id_text) = id_text.filter(|text| !text.is_empty()) {
                self.recent_misses.record_change(id, id_text, change, &self.stats.spec);
            }
        }
    }

    /// Moves the windows to `time` and evaluates the alarms. `hold` keeps old buckets, and keeps alarms from clearing.
    pub fn advance_time(&mut self, time: &TimeContext, hold: WatermarkHold) {
        self.flush_buffers();
        // No event, and so no id, is known for these.
        self.pending_false_negatives.clear();
        if self.removed_windows_expiry.take_if(|expiry| time.uptime >= *expiry).is_some() {
            self.windows.truncate(self.stats.spec.windows.len());
        }
        self.history.advance_time(time, self.stats.counters.last_prediction_time, &self.stats.spec, &self.dictionary);
        let retention_time = hold.clamp_time(time).filtered_time;
        for window in &mut self.windows {
            window.advance_time(time.now, retention_time);
        }
        if let Some(window) = &mut self.recent_scores {
            window.advance_time(time.now, retention_time);
        }
        self.refresh_miss_weights(time.watermark, hold.is_stalled());
        self.detector.evaluate_alarms(&self.stats.spec, time.watermark, hold.is_stalled());
        let elapsed = time.uptime - self.maintenance_uptime;
        if elapsed >= MAINTENANCE_INTERVAL {
            self.maintenance_uptime = time.uptime;
            self.stats.delays.decay(elapsed);
            self.stats.prediction_counts.expire_series();
            self.stats.counters.id_reuse.decay(elapsed);
            drop(self.sweep_segments(retention_time));
        }
    }

    /// Recomputes the alarm's false-negative weights from the coverage at `watermark`, if enough labels have arrived.
    fn refresh_miss_weights(&mut self, watermark: Millis, is_stalled: bool) {
        let label_count = self.stats.counters.sum_over_classes(|class| class.joined + class.defaulted);
        if label_count < self.reweighting_label_count {
            return;
        }
        let weights = FalseNegativeWeights::new(self.stats.create_coverage_inputs(
            Some(&self.pair_totals),
            watermark,
            is_stalled,
        ));
        let interval = if weights.is_active() { 0 } else { label_count / 8 };
        self.reweighting_label_count = label_count + interval.clamp(MIN_REWEIGHTING_INTERVAL, MAX_REWEIGHTING_INTERVAL);
        self.detector.set_false_negative_weights(weights);
    }

    /// Drops the alarm state of segments that no label can reach at `now`, and old versions. Returns the segments that remain.
    fn sweep_segments(&mut self, now: Millis) -> impl Iterator<Item = SegmentKey> {
        self.detector.expire_segments(&self.stats.spec, now).chain(self.stats.versions.expire_versions())
    }

    /// Frees the codes that nothing refers to, if the dictionary is half full. `join` is `None` if the model has no cases.
    pub fn release_unused_segments(&mut self, join: Option<&ModelJoin>, now: Millis) {
        // Finding the codes of spilled cases would read all spill files.
        if !self.dictionary.is_half_full(&self.stats.spec) || join.is_some_and(|join| join.count_spilled_cases() > 0) {
            return;
        }
        let mut used_segments: HashSet<SegmentKey> = self.sweep_segments(now).collect();
        let mut mark_used = |segment: SegmentKey| used_segments.extend([segment]);
        for window in &self.windows {
            window.for_each_segment_key(&self.stats.spec, &mut mark_used);
        }
        self.recent_misses.for_each_segment_key(&self.stats.spec, &mut mark_used);
        if let Some(join) = join {
            join.for_each_case(|case| {
                for copy in case.list_prediction_copies() {
                    SegmentKey::for_each_key(&copy.prediction.segments[..join.spec.dimensions.len()], &mut mark_used);
                }
            });
        }
        self.stats.prediction_counts.map_segments(|segment| used_segments.get(&segment).copied());
        self.history.seal_buffer(&self.dictionary);
        Arc::make_mut(&mut self.dictionary).retain(&used_segments);
    }

    /// Accepts the collapse of `class` in `segment`, a dimension and a value, or with `None` everywhere.
    pub fn reset_baseline(&mut self, class: ClassIndex, segment: Option<&(String, String)>, now: Millis) {
        let spec = &self.stats.spec;
        let mut segment_key = None;
        if let Some((dimension, value)) = segment {
            let dimension_index = spec.dimensions.iter().position(|name| name == dimension);
            segment_key = dimension_index.and_then(|index| self.dictionary.find_key(index, value));
            if segment_key.is_none() {
                return;
            }
        }
        self.detector.reset_baseline(class, segment_key, spec, now);
    }

    /// Switches to `spec`, which has the same classes. A new window is filled from `join`, or starts empty with `None`.
    pub fn set_spec(&mut self, spec: Arc<ModelSpec>, time: &TimeContext, join: Option<&ModelJoin>) {
        self.flush_buffers();
        let old_spec = std::mem::replace(&mut self.stats.spec, spec.clone());
        if let Some(sources) = spec.map_dimensions_from(&old_spec) {
            self.history.remap_dimensions(&sources, self.stats.counters.last_prediction_time, &self.dictionary);
            Arc::make_mut(&mut self.dictionary).remap_dimensions(&sources);
            self.detector.remap_dimensions(&sources);
            self.recent_misses.remap_dimensions(&sources);
            self.stats.prediction_counts.map_segments(|segment| segment.remap_dimension(&sources));
            for window in &mut self.windows {
                window.remap_dimensions(&sources);
            }
        }
        self.case_sample.set_spec(&spec);
        self.replace_windows(&spec, time, join);
        if spec.find_estimate_window() != old_spec.find_estimate_window() {
            self.recent_scores = create_score_window(&spec, time.now);
        }

        self.reweighting_label_count = 0;
        self.pending_false_negatives.clear();
    }

    fn replace_windows(&mut self, spec: &ModelSpec, time: &TimeContext, join: Option<&ModelJoin>) {
        let mut old_windows = std::mem::take(&mut self.windows);
        for window_spec in &spec.windows {
            if let Some(index) = old_windows.iter().position(|window| window.kind() == window_spec.kind) {
                self.windows.push(old_windows.swap_remove(index));
                continue;
            }
            let mut window = Window::new(window_spec.kind, spec, time.now);
            window.advance_time(time.now, time.filtered_time);
            match join {
                Some(join) => join.for_each_pair(|pair_change| window.apply_pair_changes(&[pair_change], spec)),
                None => window.mark_incomplete_before(time.now + HOUR),
            }
            self.windows.push(window);
        }
        self.removed_windows_expiry = (!old_windows.is_empty()).then_some(time.uptime + CONFIG_GRACE_PERIOD);
        self.windows.append(&mut old_windows);
    }

    /// An estimate, in bytes.
    pub fn memory_size(&self) -> usize {
        let score_buckets =
            self.recent_scores.iter().flat_map(SlidingWindow::iter_all_buckets).map(|sums| sums.memory_size());
        let window_bytes: usize = self.windows.iter().map(Window::memory_size).chain(score_buckets).sum();
        let stats_bytes = self.stats.coverage.compute_memory_size()
            + self.case_sample.memory_size()
            + self.stats.delays.memory_size()
            + self.stats.prediction_counts.memory_size()
            + self.stats.versions.memory_size();
        window_bytes + stats_bytes + self.detector.memory_size() + self.dictionary.memory_size()
    }

    /// Copies the aggregates as of `time`.
    pub fn create_view(&self, name: &str, time: &TimeContext, hold: WatermarkHold, scope: ViewScope) -> ModelView {
        let spec = &self.stats.spec;
        let is_detailed = matches!(scope, ViewScope::Model(_));
        let windows = &self.windows[..spec.windows.len()];
        let alarm = self.detector.build_view(spec, time.watermark);
        let active_collapses = alarm.collapses.iter().filter(|(.., collapse)| collapse.cleared_at.is_none());
        let first_onset = active_collapses.map(|(.., collapse)| collapse.onset).min();
        let parts = ViewParts {
            windows: windows
                .iter()
                .map(|window| window.take_snapshot(time.now, is_detailed, first_onset, spec))
                .collect(),
            recent_scores: self
                .recent_scores
                .as_ref()
                .map(|window| window.compute_aggregate(time.now))
                .unwrap_or_default(),
            alarm,
            totals: Some(self.pair_totals.clone()),
            misclassifications: if is_detailed { self.recent_misses.list_cases() } else { Vec::new() },
        };
        let input_status = InputStatus {
            watermark: time.watermark,
            outcomes_stalled: hold.is_stalled(),
            predictions_stalled: self.prediction_arrivals.is_stalled(time.watermark),
            outcome_arrivals: None,
        };
        ModelView::new(name, self.stats.clone_for_view(), self.dictionary.clone(), parts, time.now, input_status)
    }
}
