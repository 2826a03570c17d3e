//! Resolves `reference_recall` and `reference_report`: the recall on validation data, which serves until a baseline has
//! been learned.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::types::label::ClassLookup;
use crate::types::model::{ALL_WINDOW, ReferenceRecall};

/// A recall that is given as a number counts as this many cases, and one from a report as at most this many.
const MAX_SUPPORT: f64 = 2000.0;
/// The minimum numbers of cases and of true positives, which are those of a learned baseline.
const MIN_SUPPORT: f64 = 100.0;
const MIN_TRUE_POSITIVES: f64 = 20.0;

/// Why a `reference_report` cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum ReportError {
    #[error("cannot read the file: {0}")]
    Io(#[from] std::io::Error),
    #[error("not a JSON report ({0}); write one with `recallmon eval VALIDATION_FILE --format json`")]
    Json(#[from] serde_json::Error),
    #[error("the report has several models, and none is named {0:?}")]
    UnknownModel(String),
    #[error("the report has the class {0:?}, which is not one of the model's `classes`")]
    UnknownClass(String),
    #[error(
        "no class in the report has a defined recall on {MIN_SUPPORT} cases with {MIN_TRUE_POSITIVES} true positives"
    )]
    TooFewCases,
}

#[derive(Deserialize)]
struct Report {
    models: Vec<ModelReport>,
}

#[derive(Deserialize)]
struct ModelReport {
    model: String,
    windows: Vec<WindowReport>,
}

#[derive(Deserialize)]
struct WindowReport {
    window: String,
    classes: Vec<ClassReport>,
}

#[derive(Deserialize)]
struct ClassReport {
    class: String,
    recall: Option<f64>,
    support: f64,
}

/// Returns the recalls over the whole log in the report at `path`, for the model `name` or the report's only model.
pub(super) fn read_report(path: &Path, name: &str, classes: &[String]) -> Result<Vec<ReferenceRecall>, ReportError> {
    let Report { models } = serde_json::from_slice(&std::fs::read(path)?)?;
    let model = models.iter().find(|report| report.model == name || models.len() == 1);
    let windows = &model.ok_or_else(|| ReportError::UnknownModel(name.to_owned()))?.windows;
    let lookup = ClassLookup::new(classes);
    let mut references = Vec::new();
    for report in windows.iter().filter(|report| report.window == ALL_WINDOW).flat_map(|report| &report.classes) {
        let class = lookup.find_class(&report.class).ok_or_else(|| ReportError::UnknownClass(report.class.clone()))?;
        let support = report.support.min(MAX_SUPPORT);
        if let Some(recall) =
            report.recall.filter(|recall| support >= MIN_SUPPORT && recall * support >= MIN_TRUE_POSITIVES)
        {
            references.push(ReferenceRecall { class, recall, support });
        }
    }
    if references.is_empty() { Err(ReportError::TooFewCases) } else { Ok(references) }
}

/// Returns one reference for each class. `recalls`, which is by class index, overrides `reported`.
pub(super) fn merge_references(reported: Vec<ReferenceRecall>, recalls: &[Option<f64>]) -> Vec<ReferenceRecall> {
    let configured = recalls.iter().zip(0..).filter_map(|(&recall, class)| {
        let recall = recall?;
        Some(ReferenceRecall { class, recall, support: MAX_SUPPORT.max((MIN_TRUE_POSITIVES + 1.0) / recall) })
    });
    let by_class: BTreeMap<_, _> = reported.into_iter().chain(configured).map(|entry| (entry.class, entry)).collect();
    by_class.into_values().collect()
}
