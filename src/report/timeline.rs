//! The output formats of a history query, and its CSV form.

use super::text::escape_csv_cell;
use super::{ReportFormat, json, table};
use crate::engine::Timeline;
use crate::stats::{ConfidenceInterval, Measure};
use crate::util::time::format_time;

const CSV_HEADER: &str = "start,end,class,true_positives,false_negatives,false_positives,true_negatives,\
                          recall,recall_lower,recall_upper,precision,precision_lower,precision_upper,\
                          specificity,specificity_lower,specificity_upper,mature,settled,incomplete";

/// The output format of a history query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum TimelineFormat {
    Table,
    Json,
    Csv,
}

impl TimelineFormat {
    /// Returns the value of the `Content-Type` header for this format.
    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Table => ReportFormat::Table.media_type(),
            Self::Json => ReportFormat::Json.media_type(),
            Self::Csv => "text/csv; charset=utf-8",
        }
    }

    /// Returns the text of `timeline` in this format.
    pub(crate) fn render_timeline(self, timeline: &Timeline) -> String {
        match self {
            Self::Table => table::timeline::render_timeline(timeline),
            Self::Json => json::timeline::render_timeline(timeline),
            Self::Csv => render_csv(timeline).expect("rows of equal length can be written to memory"),
        }
    }
}

/// Returns a measure and the limits of its interval. An undefined one is empty.
fn format_measure_cells((measure, interval): (Measure, ConfidenceInterval)) -> [String; 3] {
    [measure, interval.map(|(lower, _)| lower), interval.map(|(_, upper)| upper)]
        .map(|value| value.map(|value| value.to_string()).unwrap_or_default())
}

/// Renders one row for each period and class.
fn render_csv(timeline: &Timeline) -> csv::Result<String> {
    let Timeline { model, window, .. } = timeline;
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(CSV_HEADER.split(','))?;
    for (bucket, status) in timeline.iter_periods() {
        let sample = model.build_bucket_sample(window, bucket);
        for (class, counts) in model.spec.class_indexes().zip(sample.matrix.iter_one_vs_rest()) {
            let mut row = Vec::from([bucket.time_range.start, bucket.time_range.end].map(format_time));
            row.push(escape_csv_cell(model.spec.class_name(class)));
            let weights =
                [counts.true_positives, counts.false_negatives, counts.false_positives, counts.true_negatives];
            row.extend(weights.map(|weight| weight.to_f64().to_string()));
            let measures = [
                (counts.recall(), sample.recall_interval(class)),
                (counts.precision(), sample.precision_interval(class)),
                (counts.specificity(), sample.specificity_interval(class)),
            ];
            row.extend(measures.into_iter().flat_map(format_measure_cells));
            row.extend([status.is_mature, status.is_settled].map(|flag| flag.to_string()));
            row.push(status.gap.map_or("", Into::into).to_owned());
            writer.write_record(row)?;
        }
    }
    writer.flush()?;
    Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
}
