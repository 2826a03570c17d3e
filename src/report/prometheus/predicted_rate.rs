//! The metrics of the predicted-rate warning.

use super::alarm::write_segment_results;
use super::exposition::{ExpositionWriter, MetricSpec};
use crate::engine::{ModelView, PredictedRate};

const RATE_METRICS: [MetricSpec<PredictedRate>; 2] = [
    ("predicted_rate_ratio", "The class's share of the latest predictions. NaN while there are few.", |rate| {
        rate.recent
    }),
    (
        "predicted_rate_baseline_ratio",
        "The class's usual share at that time of the day and week. NaN while there are few predictions.",
        |rate| rate.baseline,
    ),
];
const WARNING_METRIC: (&str, &str) =
    ("predicted_rate_warning", "1 while the class is predicted much more or less often than its history explains.");

/// Writes the rates of whole models, and of the segments that have a warning.
pub(super) fn write_predicted_rate_metrics(writer: &mut ExpositionWriter, models: &[ModelView]) {
    writer.write_per_class(models, "class", WARNING_METRIC.0, WARNING_METRIC.1, |model, class| {
        f64::from(model.predicted_rates.get_class_rate(class).is_some_and(|rate| rate.has_warning))
    });
    for (name, help, compute) in RATE_METRICS {
        writer.write_per_class(models, "class", name, help, |model, class| {
            model.predicted_rates.get_class_rate(class).as_ref().map_or(f64::NAN, compute)
        });
    }
    let warnings: Vec<_> = models
        .iter()
        .flat_map(|model| model.list_segment_warnings().into_iter().map(move |entry| (model, entry)))
        .collect();
    write_segment_results(writer, &warnings, WARNING_METRIC, RATE_METRICS.into_iter());
}
