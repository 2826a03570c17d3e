//! Runs the detector over a complete log, in the order in which its observations became known.

use parking_lot::Mutex;
use strum::VariantArray;

use super::observation::ObservationKind;
use super::replay_log::{ClassLog, ReplayLog};
use super::segment_filter::{SegmentCounts, SegmentFilter};
use super::sorted_observations::SortedObservations;
use super::thresholds::{ClassSize, get_sensitivity_params};
use super::{ClassState, Detector};
use crate::engine::dictionary::SegmentKey;
use crate::engine::labels::false_negative_weights::FalseNegativeWeights;
use crate::types::model::{ClassIndex, ModelSpec, Sensitivity};
use crate::util::sync::{map_in_parallel, run_in_parallel};
use crate::util::time::Millis;

/// What a detector knows only in a replay.
#[derive(Clone, Default)]
pub(crate) struct ReplayState {
    /// By class, at the end of the log.
    pub(super) final_sizes: Vec<ClassSize>,
    /// The smallest difference so far between a threshold and its statistic. `None` before the first test.
    min_margin: Option<f64>,
    /// The pages that each sensitivity raises.
    pub(super) page_counts: Vec<(Sensitivity, usize)>,
}

impl ReplayState {
    #[inline]
    pub(super) fn record_margin(&mut self, margin: f64) {
        self.min_margin = Some(self.min_margin.map_or(margin, |other| other.min(margin)));
    }
}

/// Returns the size of the class of `log`, and that of each of its segments.
fn count_cases(log: &ClassLog, spec: &ModelSpec) -> (ClassSize, SegmentCounts) {
    let mut size = ClassSize { support: 0.0, prediction_count: 0.0 };
    let mut segment_counts = SegmentCounts::new(spec.dimensions.len());
    log.for_each_total(|observation| {
        segment_counts.add_observation(observation);
        match observation.kind {
            ObservationKind::TruePositive | ObservationKind::FalseNegative => {
                size.support += f64::from(observation.count)
            }
            ObservationKind::Prediction => size.prediction_count += f64::from(observation.count),
            ObservationKind::FalsePositive => {}
        }
    });
    (size, segment_counts)
}

impl Detector {
    /// Replays `log`. Each thread replays one class at a time, which keeps that class's timelines in the CPU cache.
    pub(crate) fn from_replay_log(
        ReplayLog { classes: class_logs, now }: ReplayLog,
        spec: &ModelSpec,
        miss_weights: FalseNegativeWeights,
        thread_count: usize,
    ) -> Self {
        let (final_sizes, segment_counts): (_, Vec<_>) =
            map_in_parallel(thread_count, &class_logs, |log| count_cases(log, spec)).into_iter().unzip();
        let initial = Self {
            replay: ReplayState { final_sizes, ..ReplayState::default() },
            miss_weights,
            ..Self::new(spec.classes.len())
        };
        let pending_classes = Mutex::new(class_logs.into_iter().zip(segment_counts).rev());
        let merged = Mutex::new((initial.clone(), [0; Sensitivity::VARIANTS.len()]));
        run_in_parallel(thread_count, || {
            let mut local = initial.clone();
            while let Some((log, segment_counts)) = { pending_classes.lock().next() } {
                let class = log.class;
                let min_false_negatives =
                    initial.build_cusum_params(SegmentKey::OVERALL, class, spec, now).min_false_negatives;
                let filter = SegmentFilter::new(&segment_counts, min_false_negatives);
                let observations = log.sort_observations(&filter);
                local.replay_class(class, &observations, spec);
                if filter.has_omissions && local.classes[usize::from(class)].overall.is_collapsed() {
                    // An open collapse is attributed to all segments.
                    local.replay_class(class, &log.sort_observations(&SegmentFilter::default()), spec);
                }
                let page_counts = local.count_pages_by_sensitivity(class, &observations, spec, &initial);
                let (merged, total_page_counts) = &mut *merged.lock();
                std::mem::swap(&mut merged.classes[usize::from(class)], &mut local.classes[usize::from(class)]);
                merged.collapse_history.append(&mut local.collapse_history);
                merged.unlabelled_count += local.unlabelled_count;
                merged.last_observation_time = merged.last_observation_time.max(local.last_observation_time);
                for (total, page_count) in total_page_counts.iter_mut().zip(page_counts) {
                    *total += page_count;
                }
            }
        });
        let (mut detector, page_counts) = merged.into_inner();
        detector.schedule_evaluation();
        detector.evaluate_alarms(spec, now, false);
        detector.replay.page_counts = Sensitivity::VARIANTS.iter().copied().zip(page_counts).collect();
        detector
    }

    /// Records the `observations` of `class`, and evaluates the alarms whenever the time advances.
    fn replay_class(&mut self, class: ClassIndex, observations: &SortedObservations, spec: &ModelSpec) {
        self.classes[usize::from(class)] = ClassState::default();
        self.collapse_history.clear();
        self.unlabelled_count = 0.0;
        self.last_observation_time = Millis::MIN;
        self.replay.min_margin = None;
        for observation in observations.iter() {
            if observation.known_at > self.last_observation_time {
                self.evaluate_alarms(spec, self.last_observation_time, false);
            }
            self.record_observation(&observation, spec);
        }
        self.evaluate_alarms(spec, self.last_observation_time, false);
    }

    /// Returns the pages of `class`, which has just been replayed, at each sensitivity. `initial` is the detector before
    /// any replay.
    fn count_pages_by_sensitivity(
        &self,
        class: ClassIndex,
        observations: &SortedObservations,
        spec: &ModelSpec,
        initial: &Self,
    ) -> Vec<usize> {
        let count_pages = |&sensitivity: &Sensitivity| {
            // A threshold that no statistic has reached needs no replay.
            let threshold_change = get_sensitivity_params(sensitivity).0 - get_sensitivity_params(spec.sensitivity).0;
            let is_reached = self.replay.min_margin.is_some_and(|margin| margin + threshold_change.min(0.0) <= 0.0);
            if !is_reached || !self.is_paging_class(class, spec) {
                return 0;
            }
            if sensitivity == spec.sensitivity {
                return self.count_incidents();
            }
            let mut other = initial.clone();
            other.replay_class(class, observations, &ModelSpec { sensitivity, ..spec.clone() });
            other.count_incidents()
        };
        Sensitivity::VARIANTS.iter().map(count_pages).collect()
    }

    /// Counts the periods in which at least one alarm was latched.
    fn count_incidents(&self) -> usize {
        let collapses = self.list_collapses();
        let mut periods: Vec<(Millis, Millis)> = collapses
            .iter()
            .map(|(.., collapse)| (collapse.fired_at, collapse.cleared_at.unwrap_or(Millis::MAX)))
            .collect();
        periods.sort_unstable();
        let mut incident_count = 0;
        let mut incident_end = Millis::MIN;
        for (fired_at, cleared_at) in periods {
            incident_count += usize::from(fired_at > incident_end);
            incident_end = incident_end.max(cleared_at);
        }
        incident_count
    }
}
