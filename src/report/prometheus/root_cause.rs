//! The metrics of root causes. Only the best slice of a class has series, and only while it is found.

use super::exposition::ExpositionWriter;
use crate::engine::ModelView;
use crate::engine::root_cause::cause::{Explanation, RootCause, SearchTrigger};
use crate::report::root_cause::compute_recall;

/// A family's name, its help text, and its value. With `None`, a cause has no series in it.
type CauseMetric = (&'static str, &'static str, fn(&ModelView, &Explanation, &RootCause) -> Option<f64>);

const CAUSE_METRICS: [CauseMetric; 6] = [
    (
        "root_cause_info",
        "Always 1; `slice` describes the cases that explain the class's open collapse.",
        |_, explanation, _| (explanation.trigger != SearchTrigger::Scan).then_some(1.0),
    ),
    (
        "slice_recall_dropped",
        "1 while a slice has lost at least half of its recall, though its class has no collapse.",
        |_, explanation, _| (explanation.trigger == SearchTrigger::Scan).then_some(1.0),
    ),
    (
        "slice_recall_baseline_ratio",
        "The slice's recall before the drop. NaN if it had no case.",
        |model, explanation, cause| Some(compute_recall(model, explanation.class, cause.before).unwrap_or(f64::NAN)),
    ),
    ("slice_recall_ratio", "The slice's recall in the period that was searched.", |model, explanation, cause| {
        Some(compute_recall(model, explanation.class, cause.after).unwrap_or(f64::NAN))
    }),
    ("slice_support", "The slice's labelled cases in the period that was searched.", |_, _, cause| {
        Some(cause.after.get_support())
    }),
    ("slice_extra_false_negatives_ratio", "The slice's share of the class's extra false negatives.", |_, _, cause| {
        Some(cause.excess_share)
    }),
];

/// Writes the best cause of each explanation. The label `slice` has no count or ratio, so that new cases create no new series.
pub(super) fn write_root_cause_metrics(writer: &mut ExpositionWriter, models: &[ModelView]) {
    for (name, help, compute) in CAUSE_METRICS {
        let mut family = writer.declare_family(name, help);
        for model in models {
            for explanation in &model.explanations {
                if let Some(cause) = explanation.causes.first()
                    && let Some(value) = compute(model, explanation, cause)
                {
                    let labels = [("model", &*model.name), ("class", model.spec.class_name(explanation.class))];
                    family.add_sample(&labels, &[("slice", &cause.format_slice())], value);
                }
            }
        }
    }
}
