//! The metrics of each model's join counters.

use super::exposition::{ExpositionWriter, MetricSpec, to_seconds_or_nan};
use crate::engine::{ClassJoinCounters, JoinCounters, ModelView};

/// Like `MetricSpec`, for an integer value.
type CountMetricSpec<T> = (&'static str, &'static str, fn(&T) -> i64);

const PREDICTED_CLASS_METRICS: [CountMetricSpec<ClassJoinCounters>; 2] = [
    ("predictions_waiting", "Predictions that have no outcome yet.", ClassJoinCounters::count_pending_predictions),
    ("predictions_expired_total", "Predictions that expired without an outcome.", |class| class.expired),
];

const OUTCOME_CLASS_METRICS: [CountMetricSpec<ClassJoinCounters>; 3] = [
    ("outcomes_waiting", "Outcomes whose prediction has not arrived yet.", |class| class.pending_outcomes),
    ("outcomes_late_total", "Outcomes outside their prediction's horizon, which do not count.", |class| class.late),
    ("outcomes_unmatched_total", "Outcomes whose prediction never arrived, or had expired.", |class| class.unmatched),
];

const MODEL_METRICS: [CountMetricSpec<JoinCounters>; 5] = [
    ("pairs_joined", "Predictions that have a valid outcome, since the state began.", |counters| {
        counters.sum_over_classes(|class| class.joined)
    }),
    ("defaults_total", "Predictions that took the default outcome.", |counters| counters.defaults_applied),
    ("duplicates_total", "Predictions and outcomes that repeated an earlier one.", |counters| counters.duplicates),
    ("conflicts_total", "Predictions and outcomes that disagreed with another of the same id and time.", |counters| {
        counters.conflicts
    }),
    ("corrections_total", "Outcomes that changed a label.", |counters| counters.corrections),
];

const TIMESTAMP_METRICS: [MetricSpec<JoinCounters>; 2] = [
    ("last_prediction_timestamp_seconds", "The latest prediction's time. NaN before the first.", |counters| {
        to_seconds_or_nan(counters.last_prediction_time)
    }),
    ("last_outcome_timestamp_seconds", "The latest outcome's time. NaN before the first.", |counters| {
        to_seconds_or_nan(counters.last_outcome_time)
    }),
];

/// Writes the join counters, and the times of the latest events.
pub(super) fn write_join_metrics(writer: &mut ExpositionWriter, models: &[ModelView]) {
    for (label, specs) in [("predicted", &PREDICTED_CLASS_METRICS[..]), ("class", &OUTCOME_CLASS_METRICS)] {
        for (name, help, compute) in specs {
            writer.write_per_class(models, label, name, help, |model, class| {
                compute(&model.counters.classes[usize::from(class)]) as f64
            });
        }
    }
    for (name, help, compute) in MODEL_METRICS {
        writer.write_per_model(models, name, help, |model| compute(&model.counters) as f64);
    }
    for (name, help, compute) in TIMESTAMP_METRICS {
        writer.write_per_model(models, name, help, |model| compute(&model.counters));
    }
}
