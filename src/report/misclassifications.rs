//! Writes the misclassified cases as CSV, for `eval --errors`.

use std::io::Write;

use indexmap::IndexSet;

use super::text::escape_csv_cell;
use crate::engine::{Misclassification, ModelView};
use crate::util::time::format_time;

const FIXED_COLUMNS: [&str; 10] =
    ["model", "id", "predicted_at", "known_at", "actual", "predicted", "score", "defaulted", "sample_weight", "value"];

/// Writes one row per misclassified case, ordered by model and prediction time. Each segment dimension of any model
/// has a column after [`FIXED_COLUMNS`].
pub(crate) fn write_misclassifications(models: &[ModelView], output: impl Write) -> csv::Result<()> {
    let dimensions: IndexSet<&str> =
        models.iter().flat_map(|model| &model.spec.dimensions).map(String::as_str).collect();
    let mut writer = csv::Writer::from_writer(output);
    writer.write_record(FIXED_COLUMNS.iter().chain(&dimensions).map(|name| escape_csv_cell(name)))?;
    for model in models {
        let mut cases: Vec<&Misclassification> = model.misclassifications.iter().collect();
        cases.sort_by_key(|case| (case.prediction.time, &case.id_text, case.pair.actual, case.prediction.score));
        for case in cases {
            let segments = model.list_prediction_segments(&case.prediction);
            let segment_cells = dimensions.iter().map(|&dimension| {
                let segment = segments.iter().find(|segment| segment.dimension == dimension)?;
                Some(escape_csv_cell(&segment.value))
            });
            let cells = format_fixed_cells(model, case).into_iter().chain(segment_cells);
            writer.write_record(cells.map(Option::unwrap_or_default))?;
        }
    }
    Ok(writer.flush()?)
}

/// Returns the cells of [`FIXED_COLUMNS`]; `None` for an empty one.
fn format_fixed_cells(model: &ModelView, case: &Misclassification) -> [Option<String>; FIXED_COLUMNS.len()] {
    let Misclassification { id_text, prediction, pair, .. } = case;
    [
        Some(escape_csv_cell(&model.name)),
        Some(escape_csv_cell(id_text)),
        prediction.known_time().map(format_time),
        pair.known_time().map(format_time),
        Some(escape_csv_cell(model.spec.class_name(pair.actual))),
        Some(escape_csv_cell(model.spec.class_name(prediction.class))),
        prediction.score.to_optional_f64().map(|score| score.to_string()),
        Some(pair.defaulted.to_string()),
        Some(prediction.weight.to_string()),
        model.counters.has_values.then(|| prediction.value.to_string()),
    ]
}
