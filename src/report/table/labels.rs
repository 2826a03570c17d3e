//! The sections on labels: their coverage, the effect of `label_policy`, and their delays.

use super::text_table::{TextTable, write_heading};
use crate::engine::{ModelView, WindowView};
use crate::report::label_policy::compare_policies;
use crate::report::text::{format_approximate_duration, format_cell};
use crate::util::time::format_duration;

const MAX_CLASS_ROWS: usize = 20;

/// Writes the coverage of `window` if it affects a measure, and the measures under each `label_policy` if one is needed.
pub(super) fn write_coverage(output: &mut String, model: &ModelView, window: &WindowView) {
    if !model.depends_on_coverage(window) {
        return;
    }
    let remark = if model.is_weighted(window) { "; ratios are weighted by its inverse, counts are raw" } else { "" };
    write_heading(output, &format!("Label coverage in window {}{remark}", window.spec.name));
    let mut table = TextTable::new(1);
    table.add_row(["Predicted", "Mature predictions with a label"]);
    for (name, coverage) in model.spec.classes.iter().zip(model.compute_coverage(window)).take(MAX_CLASS_ROWS) {
        table.add_row([name, &format_cell(coverage)]);
    }
    table.write_to(output);
    let Some(samples) = model.compute_policy_alternatives(window) else { return };
    let mut table = TextTable::new(1);
    let policies = samples.iter().map(|(policy, _)| format!("--label-policy {}", policy.get_name()));
    table.add_row(["Reading".to_owned()].into_iter().chain(policies));
    let rows = compare_policies(samples.each_ref().map(|(_, sample)| &sample.matrix));
    for row in rows.iter().filter(|row| row.class.is_none_or(|class| usize::from(class) < MAX_CLASS_ROWS)) {
        let class = row.class.map(|class| format!(" of {}", model.spec.class_name(class))).unwrap_or_default();
        table.add_row([format!("{}{class}", row.measure)].into_iter().chain(row.values.map(format_cell)));
    }
    table.write_to(output);
}

/// Writes the label coverage and delay of each predicted class; nothing if no label was delayed.
pub(super) fn write_label_delays(output: &mut String, model: &ModelView) {
    let ModelView { spec, delays, .. } = model;
    if !spec.class_indexes().any(|class| delays.compute_quantile(class, 1.0) > Some(0)) {
        return;
    }
    let suggestion =
        delays.suggest_horizon().map(|horizon| format!("; they suggest a horizon of {}", format_duration(horizon)));
    write_heading(output, &format!("Label delays{}", suggestion.unwrap_or_default()));
    let mut table = TextTable::new(1);
    table.add_row(["Predicted", "Share labelled", "Median", "99% within"]);
    for (class, counters) in spec.class_indexes().zip(&model.counters.classes).take(MAX_CLASS_ROWS) {
        let format_delay =
            |quantile| delays.compute_quantile(class, quantile).map_or("undefined".into(), format_approximate_duration);
        let coverage = format_cell(counters.compute_label_coverage());
        table.add_row([spec.class_name(class), &coverage, &format_delay(0.5), &format_delay(0.99)]);
    }
    table.write_to(output);
}
