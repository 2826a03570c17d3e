//! The verdict, and the sections on collapses.

use std::cmp::Reverse;

use super::text_table::{TextTable, write_heading};
use crate::engine::{Collapse, ModelView, SegmentKey};
use crate::report::incident::group_incidents;
use crate::report::notice::collect_notices;
use crate::report::text::{format_cell, format_segment_suffix, format_thousands, format_whole_seconds};
use crate::report::verdict::Verdict;
use crate::types::model::ClassIndex;

const MAX_SEGMENT_COLLAPSE_ROWS: usize = 20;
const COLLAPSE_COLUMNS: [&str; 7] = ["Of", "Onset", "Fired", "Cleared", "Baseline", "Recall", "Cases"];

/// Writes the name of `model`, its verdict, and the notices that the verdict does not contain.
pub(super) fn write_verdict(output: &mut String, model: &ModelView, verdict: &Verdict) {
    write_heading(output, &format!("Model {}", model.name));
    let mut table = TextTable::new(1);
    table.add_row([format!("{}. {verdict}", verdict.code.get_title())]);
    for notice in collect_notices(model).into_iter().filter(|notice| Some(notice.code) != verdict.notice_code) {
        table.add_row([notice.message]);
    }
    if model.alarm.page_counts.iter().any(|&(_, count)| count > 0) {
        let counts = model.alarm.page_counts.iter().map(|&(level, count)| {
            format!("{} {count}{}", <&str>::from(level), if level == model.spec.sensitivity { " (in use)" } else { "" })
        });
        table.add_row([format!("Pages on this log, by sensitivity: {}.", Vec::from_iter(counts).join(", "))]);
    }
    table.write_to(output);
}

/// Writes one row for each of the first `max_rows` incidents, the open ones first; nothing if there is none.
pub(super) fn write_incidents(output: &mut String, model: &ModelView, max_rows: usize) {
    let incidents = group_incidents(&model.alarm.collapses);
    let open_count = incidents.iter().filter(|incident| incident.is_open()).count();
    let heading = format!("Collapses: {open_count} open, {} ended", incidents.len() - open_count);
    let rows = incidents.iter().map(|incident| {
        // The whole model can recover before a segment does.
        let active = incident.collapses.iter().find(|(_, collapse)| collapse.cleared_at.is_none());
        let (segment, collapse) = active.unwrap_or(&incident.collapses[0]);
        let mut cells = format_collapse_cells(model, *segment, incident.class, collapse);
        if incident.collapses.len() > 1 {
            cells[0] += &format!(" (+{} related)", incident.collapses.len() - 1);
        }
        cells
    });
    write_collapse_rows(output, &heading, rows, max_rows);
}

/// Writes the collapses of segments, the open ones first; nothing if there is none.
pub(super) fn write_segment_collapses(output: &mut String, model: &ModelView) {
    let mut collapses = Vec::from_iter(model.alarm.collapses.iter().filter(|(key, ..)| *key != SegmentKey::OVERALL));
    collapses.sort_by_key(|(.., collapse)| (collapse.cleared_at.is_some(), Reverse(collapse.onset)));
    let rows = collapses.iter().map(|(key, class, collapse)| format_collapse_cells(model, *key, *class, collapse));
    write_collapse_rows(output, "Collapses by segment", rows, MAX_SEGMENT_COLLAPSE_ROWS);
}

fn write_collapse_rows(
    output: &mut String,
    heading: &str,
    rows: impl ExactSizeIterator<Item = [String; COLLAPSE_COLUMNS.len()]>,
    max_rows: usize,
) {
    match rows.len() {
        0 => return,
        count if count > max_rows => write_heading(output, &format!("{heading} ({max_rows} of {count} shown)")),
        _ => write_heading(output, heading),
    }
    let mut table = TextTable::new(4);
    table.add_row(COLLAPSE_COLUMNS);
    for row in rows.take(max_rows) {
        table.add_row(row);
    }
    table.write_to(output);
}

fn format_collapse_cells(
    model: &ModelView,
    segment: SegmentKey,
    class: ClassIndex,
    collapse: &Collapse,
) -> [String; COLLAPSE_COLUMNS.len()] {
    [
        format!("{}{}", model.spec.class_name(class), format_segment_suffix(model, segment)),
        format_whole_seconds(collapse.onset),
        format_whole_seconds(collapse.fired_at),
        collapse.cleared_at.map_or("not yet".into(), format_whole_seconds),
        format_cell(collapse.baseline_recall()),
        format_cell(collapse.recall()),
        format_thousands(collapse.support()),
    ]
}
