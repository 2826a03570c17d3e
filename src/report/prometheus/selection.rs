//! Why measures are undefined, and the effect of `label_policy`. Each family is always declared, but has series only
//! where it applies.

use super::exposition::{ExpositionWriter, iter_model_windows, to_sample_value};
use crate::engine::ModelView;
use crate::report::label_policy::compare_policies;
use crate::stats::UndefinedReason;

/// Writes the reasons for undefined measures, the label coverage, and the measures under each `label_policy`.
pub(super) fn write_selection_metrics(writer: &mut ExpositionWriter, models: &[ModelView]) {
    write_undefined_reasons(writer, models);
    write_coverage(writer, models);
    write_policy_comparison(writer, models);
    let mut family = writer
        .declare_family("inverted_scores_info", "Always 1; the lead window's ROC AUC is under 0.5 beyond chance.");
    for model in models.iter().filter(|model| model.find_inverted_roc_auc().is_some()) {
        family.add_sample(&[("model", &model.name)], &[], 1.0);
    }
}

fn write_undefined_reasons(writer: &mut ExpositionWriter, models: &[ModelView]) {
    let mut family =
        writer.declare_family("undefined_info", "Always 1; the labels say why measures of the window are NaN.");
    for (model, window, labels) in iter_model_windows(models) {
        let Some(reason) = model.find_actionable_reason(window) else { continue };
        let code = reason.code();
        let cause = if let UndefinedReason::SelectiveLabels(bias) = reason { bias.get_code() } else { code };
        family.add_sample(&labels, &[("reason", code), ("cause", cause)], 1.0);
    }
}

fn write_coverage(writer: &mut ExpositionWriter, models: &[ModelView]) {
    let mut family =
        writer.declare_family("label_coverage_ratio", "The share of the class's mature predictions that have a label.");
    for (model, window, labels) in
        iter_model_windows(models).filter(|(model, window, _)| model.depends_on_coverage(window))
    {
        for (name, coverage) in model.spec.classes.iter().zip(model.compute_coverage(window)) {
            family.add_sample(&labels, &[("predicted", name)], to_sample_value(coverage));
        }
    }
}

fn write_policy_comparison(writer: &mut ExpositionWriter, models: &[ModelView]) {
    let mut family = writer.declare_family("reading_ratio", "The measure under this label_policy, while none is set.");
    for (model, window, labels) in iter_model_windows(models) {
        let Some(samples) = model.compute_policy_alternatives(window) else { continue };
        for row in compare_policies(samples.each_ref().map(|(_, sample)| &sample.matrix)) {
            let class = row.class.map_or("", |class| model.spec.class_name(class));
            for ((policy, _), value) in samples.iter().zip(row.values) {
                let row_labels = [("label_policy", policy.get_name()), ("measure", row.measure), ("class", class)];
                family.add_sample(&labels, &row_labels, to_sample_value(value));
            }
        }
    }
}
