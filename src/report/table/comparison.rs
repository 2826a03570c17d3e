//! The section that compares a challenger with its champion, or a model version with an earlier one.

use super::text_table::{TextTable, write_heading};
use crate::engine::{ComparisonDesign, ModelComparison, ModelView};
use crate::report::text::{format_amount, format_approximate_duration, format_cell, format_signed};

/// Writes each measure of both models, with their difference and its confidence interval.
pub(super) fn write_comparison(output: &mut String, model: &ModelView, model_comparison: &ModelComparison) {
    let ModelComparison { names: [reference, candidate], design, comparison } = model_comparison;
    let [reference_cases, candidate_cases] = comparison.case_weights.map(format_amount);
    let sample_description = match design {
        ComparisonDesign::Paired { window, .. } => format!("on the same {reference_cases} cases of window {window}"),
        ComparisonDesign::Unpaired { label_age } => format!(
            "on {candidate_cases} and {reference_cases} different cases, with labels up to {} old",
            format_approximate_duration(*label_age)
        ),
    };
    write_heading(output, &format!("{candidate} against {reference}, {sample_description}"));
    let mut table = TextTable::new(1).with_comment_column();
    table.add_row(["", reference, candidate, "Change", "95% interval", ""]);
    for (measure, class, difference) in comparison.iter_rows() {
        let title = match (measure, class) {
            ("recall", Some(class)) => format!("Recall {}", model.spec.class_name(class)),
            ("gmean", _) => "G-mean".into(),
            _ => "Share flagged".into(),
        };
        let [reference_value, candidate_value] = difference.values.map(format_cell);
        let delta = difference.delta().map_or("undefined".into(), format_signed);
        let interval = difference.interval.map_or("undefined".into(), |(lower, upper)| {
            format!("{} to {}", format_signed(lower), format_signed(upper))
        });
        let comment = if difference.is_significant() { "differs" } else { "" };
        table.add_row([&title, &reference_value, &candidate_value, &delta, &interval, comment]);
    }
    table.write_to(output);
    write_paired_notes(output, model_comparison);
}

fn write_paired_notes(output: &mut String, ModelComparison { names, design, comparison }: &ModelComparison) {
    let ComparisonDesign::Paired { has_champion_selection_bias, .. } = *design else { return };
    let [reference, candidate] = names;
    let mut notes = TextTable::new(1);
    if let Some(extra_count) = comparison.compute_extra_predicted_positives() {
        let direction = if extra_count < 0.0 { "fewer" } else { "more" };
        notes.add_row([format!("{candidate} flags {} {direction} cases.", format_amount(extra_count.abs()))]);
    }
    if has_champion_selection_bias {
        notes.add_row([format!(
            "{reference} chose which cases got a label, so what only {candidate} flags is undercounted."
        )]);
    }
    notes.write_to(output);
}
