//! The sections with one row of measures per window, time bucket or segment.

use std::collections::BTreeSet;

use super::text_table::{TextTable, write_heading};
use crate::engine::{ModelView, SegmentKey, WindowView};
use crate::report::text::{format_decimal, format_weight};
use crate::stats::{ConfusionMatrix, Measure, Weight};
use crate::types::model::ModelSpec;
use crate::util::time::format_time;

/// With more classes, only the lowest recall is shown.
const MAX_RECALL_COLUMNS: usize = 4;
const MAX_SEGMENT_ROWS: usize = 20;

/// Writes one row per window.
pub(super) fn write_windows(output: &mut String, model: &ModelView) {
    write_heading(output, "Windows");
    let rows = model.windows.iter().map(|window| {
        let suffix = if window.provisional.is_some() { " (provisional)" } else { "" };
        (format!("{}{suffix}", window.spec.name), model.build_matrix(window, SegmentKey::OVERALL))
    });
    write_rows(output, &model.spec, "Window", rows);
    let reasons = model.windows.iter().filter_map(|window| Some(window.provisional?.to_string()));
    write_footnote(output, "provisional", reasons.collect());
}

/// Writes one row per time bucket of `window`; nothing if it has none.
pub(super) fn write_time_buckets(output: &mut String, model: &ModelView, window: &WindowView) {
    if !window.buckets.is_empty() {
        let time_basis = if window.is_by_outcome_time() { "outcome" } else { "prediction" };
        write_heading(output, &format!("Timeline of window {}, by {time_basis} time", window.spec.name));
        let rows = window
            .buckets
            .iter()
            .map(|bucket| (format_time(bucket.time_range.start), model.build_bucket_sample(window, bucket).matrix));
        write_rows(output, &model.spec, "From", rows);
    }
}

/// Writes one row for each of the segments with the most false negatives in `window`.
pub(super) fn write_segments(output: &mut String, model: &ModelView, window: &WindowView) {
    // A matrix takes 48 bytes per class, so each is rebuilt when it is needed instead of being stored.
    let mut segments = model.list_segments();
    segments.retain(|segment| model.build_matrix(window, segment.key).total() != Weight::ZERO);
    if segments.is_empty() {
        return;
    }
    let count_false_negatives = |matrix: &ConfusionMatrix| match model.spec.positive {
        Some(class) => matrix.get_one_vs_rest(class).false_negatives,
        None => matrix.iter_one_vs_rest().fold(Weight::ZERO, |sum, class| sum + class.false_negatives),
    };
    segments.sort_by_cached_key(|segment| -count_false_negatives(&model.build_matrix(window, segment.key)));
    let mut heading = format!("Segments in window {}, most misses first", window.spec.name);
    if segments.len() > MAX_SEGMENT_ROWS {
        heading += &format!(" ({MAX_SEGMENT_ROWS} of {}; --format json has all)", segments.len());
        segments.truncate(MAX_SEGMENT_ROWS);
    }
    write_heading(output, &heading);
    let rows = segments.iter().map(|segment| (segment.to_string(), model.build_matrix(window, segment.key)));
    write_rows(output, &model.spec, "Segment", rows);
}

/// Returns the recall of each class; with more than [`MAX_RECALL_COLUMNS`] classes, only the lowest.
fn compute_recall_columns(matrix: &ConfusionMatrix) -> Vec<Measure> {
    let recalls: Vec<Measure> = matrix.iter_one_vs_rest().map(|class| class.recall()).collect();
    if recalls.len() <= MAX_RECALL_COLUMNS {
        return recalls;
    }
    vec![recalls.into_iter().try_fold(1.0, |lowest, recall| Ok(recall?.min(lowest)))]
}

/// Writes a table of `rows`, each a name and a matrix, with a footnote that lists why measures are undefined.
fn write_rows(
    output: &mut String,
    spec: &ModelSpec,
    name_header: &str,
    rows: impl Iterator<Item = (String, ConfusionMatrix)>,
) {
    let mut table = TextTable::new(1);
    let recall_names: Vec<String> = match spec.classes.len() {
        ..=MAX_RECALL_COLUMNS => spec.classes.iter().map(|name| format!("Recall {name}")).collect(),
        _ => vec!["Lowest recall".into()],
    };
    table.add_row(
        [name_header, "Pairs"]
            .into_iter()
            .chain(recall_names.iter().map(String::as_str))
            .chain(["Accuracy", "Balanced", "G-mean"]),
    );
    let mut reasons = BTreeSet::new();
    for (name, matrix) in rows {
        let measures = compute_recall_columns(&matrix).into_iter().chain([
            matrix.accuracy(),
            matrix.balanced_accuracy(),
            matrix.gmean(),
        ]);
        let mut cells = vec![name, format_weight(matrix.total())];
        for measure in measures {
            match measure {
                Ok(value) => cells.push(format_decimal(value)),
                Err(reason) => {
                    cells.push("undefined".into());
                    reasons.insert(reason.to_string());
                }
            }
        }
        table.add_row(cells);
    }
    table.write_to(output);
    write_footnote(output, "undefined", reasons);
}

/// Inserts "`keyword`: `reasons`" directly below the last table, before its trailing empty line.
fn write_footnote(output: &mut String, keyword: &str, reasons: BTreeSet<String>) {
    if !reasons.is_empty() {
        output.pop();
        output.push_str(&format!("  {keyword}: {}\n\n", Vec::from_iter(reasons).join("; ")));
    }
}
