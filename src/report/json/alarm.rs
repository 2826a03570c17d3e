//! The JSON form of the detector's state: collapses, baselines and predicted rates.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;

use super::Timestamp;
use super::measures::UndefinedReasons;
use crate::engine::{Collapse, ModelView, PredictedRate, SegmentKey};
use crate::types::model::{ClassIndex, Sensitivity};

/// A detector result, preceded by the model, class and segment that it applies to.
#[derive(Serialize)]
pub(super) struct Scoped<'a, T> {
    model: &'a str,
    class: &'a str,
    /// `None`, like `segment`, for the whole model.
    #[serde(skip_serializing_if = "Option::is_none")]
    dimension: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    segment: Option<Arc<str>>,
    #[serde(flatten)]
    result: T,
}

impl<'a, T> Scoped<'a, T> {
    pub(super) fn new(model: &'a ModelView, key: SegmentKey, class: ClassIndex, result: T) -> Self {
        let segment = (key != SegmentKey::OVERALL).then(|| model.resolve_segment(key));
        Self {
            model: &model.name,
            class: model.spec.class_name(class),
            dimension: segment.as_ref().map(|segment| segment.dimension),
            segment: segment.map(|segment| segment.value),
            result,
        }
    }
}

/// Returns the active and past collapses of `models` whose segment satisfies `filter`.
pub(super) fn list_collapses(models: &[ModelView], filter: fn(SegmentKey) -> bool) -> Vec<Scoped<'_, CollapseJson>> {
    let mut collapses = Vec::new();
    for model in models {
        for (segment, class, collapse) in &model.alarm.collapses {
            if filter(*segment) {
                collapses.push(Scoped::new(model, *segment, *class, collapse.into()));
            }
        }
    }
    collapses
}

/// Returns one entry of the collapses of `model`, as reports list it.
pub(crate) fn serialize_collapse(
    model: &ModelView,
    (segment, class, collapse): &(SegmentKey, ClassIndex, Collapse),
) -> serde_json::Value {
    serde_json::json!(Scoped::new(model, *segment, *class, CollapseJson::from(collapse)))
}

/// Returns the collapse that the verdict of `model` describes; `None` if no collapse determines its status.
pub(super) fn find_lead_collapse(model: &ModelView) -> Option<Scoped<'_, CollapseJson>> {
    let (segment, class, collapse) = model.find_lead_collapse()?;
    Some(Scoped::new(model, segment, class, CollapseJson::from(&collapse)))
}

/// One collapse of recall. `support` and `recall` cover the cases since `onset`.
#[derive(Serialize)]
pub(super) struct CollapseJson {
    onset: Timestamp,
    fired_at: Timestamp,
    cleared_at: Option<Timestamp>,
    accepted: bool,
    support: f64,
    #[serde(flatten)]
    reasons: UndefinedReasons,
    baseline: Option<f64>,
    recall: Option<f64>,
}

impl From<&Collapse> for CollapseJson {
    fn from(collapse: &Collapse) -> Self {
        let mut reasons = UndefinedReasons::default();
        Self {
            onset: Timestamp(collapse.onset),
            fired_at: Timestamp(collapse.fired_at),
            cleared_at: collapse.cleared_at.map(Timestamp),
            accepted: collapse.is_accepted,
            support: collapse.support(),
            baseline: reasons.record("baseline", collapse.baseline_recall()),
            recall: reasons.record("recall", collapse.recall()),
            reasons,
        }
    }
}

/// A class's share of recent and of earlier predictions.
#[derive(Serialize)]
struct PredictedRateJson {
    recent: f64,
    baseline: f64,
    warning: bool,
}

impl From<PredictedRate> for PredictedRateJson {
    fn from(rate: PredictedRate) -> Self {
        Self { recent: rate.recent, baseline: rate.baseline, warning: rate.has_warning }
    }
}

/// The detector's state for one class of a whole model.
#[derive(Serialize)]
struct ClassAlarmJson<'a> {
    class: &'a str,
    collapse: Option<CollapseJson>,
    /// A current drop that the stream's dispersion explains. Its `fired_at` is when it became significant.
    dip: Option<CollapseJson>,
    /// A collapse of the class pages. Otherwise it opens a ticket.
    pages: bool,
    /// `learned` or `reference`; `None` without a baseline.
    baseline_source: Option<&'static str>,
    baseline_cases: Option<f64>,
    /// Why the class has no baseline; `None` if it has one.
    unjudged: Option<String>,
    unjudged_code: Option<&'static str>,
    min_recall: Option<f64>,
    predicted_rate: Option<PredictedRateJson>,
    #[serde(flatten)]
    reasons: UndefinedReasons,
    baseline: Option<f64>,
}

impl<'a> ClassAlarmJson<'a> {
    fn new(model: &'a ModelView, class: ClassIndex) -> Self {
        let alarm = &model.alarm.classes[usize::from(class)];
        let mut reasons = UndefinedReasons::default();
        Self {
            class: model.spec.class_name(class),
            collapse: alarm.collapse.as_ref().map(CollapseJson::from),
            dip: alarm.dip.as_ref().map(CollapseJson::from),
            pages: alarm.is_paging,
            baseline_source: alarm.baseline.ok().map(|_| if alarm.uses_reference { "reference" } else { "learned" }),
            baseline_cases: alarm.baseline.ok().map(|(_, case_count)| case_count),
            unjudged: alarm.baseline.err().map(|reason| reason.to_string()),
            unjudged_code: alarm.baseline.err().map(|reason| reason.code()),
            min_recall: model.spec.min_recall[usize::from(class)],
            predicted_rate: model.predicted_rates.get_class_rate(class).map(PredictedRateJson::from),
            baseline: reasons.record("baseline", alarm.baseline_recall()),
            reasons,
        }
    }
}

/// The detector's state for one model.
#[derive(Serialize)]
pub(super) struct AlarmJson<'a> {
    classes: Vec<ClassAlarmJson<'a>>,
    segment_warnings: Vec<Scoped<'a, PredictedRateJson>>,
    predictions_stopped: bool,
    sensitivity: Sensitivity,
    /// The pages that each sensitivity raises on the log. `None` in a daemon.
    pages_by_sensitivity: Option<IndexMap<&'static str, usize>>,
}

impl<'a> From<&'a ModelView> for AlarmJson<'a> {
    fn from(model: &'a ModelView) -> Self {
        let warnings = model.list_segment_warnings().into_iter();
        Self {
            classes: model.spec.class_indexes().map(|class| ClassAlarmJson::new(model, class)).collect(),
            segment_warnings: warnings
                .map(|&(segment, class, rate)| Scoped::new(model, segment, class, rate.into()))
                .collect(),
            sensitivity: model.spec.sensitivity,
            pages_by_sensitivity: (!model.alarm.page_counts.is_empty())
                .then(|| model.alarm.page_counts.iter().map(|&(level, count)| (level.into(), count)).collect()),
            predictions_stopped: model.input_status.predictions_stalled,
        }
    }
}
