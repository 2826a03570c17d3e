//! The metrics of label coverage, label delay and source stalls.

use super::exposition::{ExpositionWriter, MetricSpec, to_sample_value, to_seconds_or_nan};
use crate::engine::{ClassJoinCounters, ModelView, SourceActivityView};
use crate::util::time::to_seconds;

const MODEL_METRICS: [MetricSpec<ModelView>; 7] = [
    ("censored_ratio", "The share of predictions that are censored.", |model| {
        to_sample_value(model.counters.compute_censored_ratio())
    }),
    ("outcomes_late_ratio", "The share of outcomes that came outside the horizon.", |model| {
        to_sample_value(model.counters.compute_outcome_ratio(|class| class.late))
    }),
    ("outcomes_unmatched_ratio", "The share of outcomes that matched no prediction.", |model| {
        to_sample_value(model.counters.compute_outcome_ratio(ClassJoinCounters::count_unjoined_outcomes))
    }),
    ("suggested_horizon_seconds", "A horizon that covers the delays seen. NaN while there are few.", |model| {
        to_seconds_or_nan(model.delays.suggest_horizon())
    }),
    ("predictions_stopped", "1 while predictions have been absent for unusually long.", |model| {
        f64::from(model.input_status.predictions_stalled)
    }),
    ("nothing_joins", "1 while predictions and outcomes both come and none share an id.", |model| {
        f64::from(model.counters.has_id_mismatch())
    }),
    ("defaults_held", "1 while a stalled source holds back default_outcome.", |model| {
        f64::from(model.input_status.outcomes_stalled && model.spec.default_outcome.is_some())
    }),
];

const SOURCE_METRICS: [MetricSpec<SourceActivityView>; 3] = [
    ("source_stalled", "1 while the source has sent no outcome for longer than expected.", |activity| {
        f64::from(activity.is_stalled)
    }),
    ("source_last_outcome_timestamp_seconds", "When the source last sent an outcome.", |activity| {
        to_seconds_or_nan(activity.last_outcome_time)
    }),
    (
        "source_expected_gap_seconds",
        "The longest interval between outcomes that is not a stall. NaN until learned.",
        |activity| to_seconds_or_nan(activity.stall_threshold),
    ),
];

/// Writes the label metrics of each model, class and window.
pub(super) fn write_label_metrics(writer: &mut ExpositionWriter, models: &[ModelView]) {
    for (name, help, compute) in MODEL_METRICS {
        writer.write_per_model(models, name, help, compute);
    }
    writer.write_per_class(
        models,
        "predicted",
        "labelled_ratio",
        "The share of predictions that have an outcome.",
        |model, class| to_sample_value(model.counters.classes[usize::from(class)].compute_label_coverage()),
    );
    for (name, help, quantile) in [
        ("label_delay_median_seconds", "Half of the labels came within this time.", 0.5),
        ("label_delay_p99_seconds", "99% of the labels came within this time.", 0.99),
    ] {
        writer.write_per_class(models, "predicted", name, help, |model, class| {
            to_seconds_or_nan(model.delays.compute_quantile(class, quantile))
        });
    }
    write_window_info(writer, models);
}

fn write_window_info(writer: &mut ExpositionWriter, models: &[ModelView]) {
    let help = "1 while the order in which labels come distorts the window.";
    writer.write_per_window(models, "window_provisional", help, |_, window| {
        Some(f64::from(window.provisional.is_some()))
    });
    writer.write_per_window(models, "window_length_seconds", "The window's length.", |_, window| {
        window.spec.kind.length().map(to_seconds)
    });
    writer.write_per_window(models, "lead_window_info", "1 for the window to read first.", |model, window| {
        (model.select_lead_window().spec == window.spec).then_some(1.0)
    });
}

/// Writes the stall detection state of each source.
pub(super) fn write_source_activity(writer: &mut ExpositionWriter, activities: &[SourceActivityView]) {
    for (name, help, compute) in SOURCE_METRICS {
        let mut family = writer.begin_family(name, help);
        for activity in activities {
            family.add_sample(&[("source", &activity.source)], &[], compute(activity));
        }
    }
}
