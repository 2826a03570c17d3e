//! The JSON form of a model in `/v1/status` and `eval --format json`.

use std::sync::Arc;

use serde::Serialize;

use super::LazyList;
use super::alarm::AlarmJson;
use super::comparison::ComparisonJson;
use super::counters::{JoinCountersJson, LabelHealthJson};
use super::measures::UndefinedReasons;
use super::scores::{ScoresJson, build_scores};
use super::window::{ModelWindowJson, TimeBucketJson, WindowJson};
use crate::engine::{ModelView, SegmentView};
use crate::report::notice::{Notice, collect_notices};
use crate::report::verdict::{ModelStatus, Verdict, VerdictCode};
use crate::types::model::{ALL_WINDOW, LabelPolicy, PositiveScore};
use crate::util::time::to_seconds;

/// The keys that a model has at every level of detail.
#[derive(Serialize)]
pub(super) struct ModelSummaryJson<'a> {
    model: &'a str,
    status: ModelStatus,
    summary: String,
    summary_code: VerdictCode,
    notices: Vec<Notice>,
    label_policy: Option<LabelPolicy>,
    classes: &'a [String],
    positive: Option<&'a str>,
    watched_class: &'a str,
    threshold: Option<f64>,
    positive_score: PositiveScore,
    threshold_chosen_on: Option<&'a str>,
    horizon_seconds: f64,
    outcomes_of: Option<&'a str>,
    join: JoinCountersJson<'a>,
    alarm: AlarmJson<'a>,
    labels: LabelHealthJson<'a>,
    estimate: Option<EstimateJson<'a>>,
    comparisons: Vec<ComparisonJson<'a>>,
    lead_window: &'a str,
}

impl<'a> ModelSummaryJson<'a> {
    pub(super) fn new(model: &'a ModelView, verdict: &Verdict) -> Self {
        let spec = &*model.spec;
        let comparisons = model.build_comparisons().into_iter();
        Self {
            model: &model.name,
            status: verdict.code.get_status(),
            summary: verdict.to_string(),
            summary_code: verdict.code,
            notices: collect_notices(model),
            label_policy: spec.label_policy,
            classes: &spec.classes,
            positive: spec.positive.map(|class| spec.class_name(class)),
            watched_class: spec.class_name(model.select_lead_class()),
            threshold: spec.get_default_threshold(),
            positive_score: spec.positive_score,
            threshold_chosen_on: spec.threshold_chosen_on.as_deref(),
            horizon_seconds: to_seconds(spec.horizon),
            outcomes_of: spec.outcomes_of.as_deref(),
            join: model.into(),
            alarm: model.into(),
            labels: model.into(),
            estimate: build_estimate(model),
            comparisons: comparisons.map(|comparison| ComparisonJson::new(model, comparison)).collect(),
            lead_window: &model.select_lead_window().spec.name,
        }
    }
}

/// Recall and precision estimated from the scores in `window`, with the calibration of the window `calibrated_on`.
#[derive(Serialize)]
struct EstimateJson<'a> {
    window: &'a str,
    calibrated_on: &'a str,
    #[serde(flatten)]
    reasons: UndefinedReasons,
    estimated_recall: Option<f64>,
    estimated_recall_interval: Option<(f64, f64)>,
    estimated_precision: Option<f64>,
}

fn build_estimate(model: &ModelView) -> Option<EstimateJson<'_>> {
    let window = model.spec.find_estimate_window()?;
    let estimate = model.estimate_from_scores();
    let mut reasons = UndefinedReasons::default();
    Some(EstimateJson {
        window: &window.name,
        calibrated_on: &model.select_lead_window().spec.name,
        estimated_recall: reasons.record("estimated_recall", estimate.recall),
        estimated_recall_interval: estimate.recall_interval.ok(),
        estimated_precision: reasons.record("estimated_precision", estimate.precision),
        reasons,
    })
}

#[derive(Serialize)]
struct FullModelJson<'a, Segments> {
    #[serde(flatten)]
    summary: ModelSummaryJson<'a>,
    windows: Vec<ModelWindowJson<'a>>,
    /// Computed from the lead window.
    scores: Option<ScoresJson>,
    /// The time buckets of the window `all`; `None` if there are none.
    timeline: Option<Vec<TimeBucketJson<'a>>>,
    segments: Segments,
}

/// Returns `model` with all its windows and segments.
pub(in crate::report) fn build_full_model(model: &ModelView) -> impl Serialize {
    let timeline = model
        .find_window(ALL_WINDOW)
        .filter(|window| !window.buckets.is_empty())
        .map(|window| window.buckets.iter().map(|bucket| TimeBucketJson::new(model, window, bucket)).collect());
    FullModelJson {
        summary: ModelSummaryJson::new(model, &Verdict::from(model)),
        windows: model.windows.iter().map(|window| ModelWindowJson::new(model, window)).collect(),
        scores: build_scores(model, model.select_lead_window()),
        timeline,
        segments: LazyList(move || {
            model.list_segments().into_iter().map(move |segment| SegmentJson::new(model, segment))
        }),
    }
}

/// All windows of one segment.
#[derive(Serialize)]
struct SegmentJson<'a> {
    dimension: &'a str,
    segment: Arc<str>,
    windows: Vec<WindowJson<'a>>,
}

impl<'a> SegmentJson<'a> {
    fn new(model: &'a ModelView, segment: SegmentView<'a>) -> Self {
        Self {
            dimension: segment.dimension,
            windows: model.windows.iter().map(|window| WindowJson::for_segment(model, window, segment.key)).collect(),
            segment: segment.value,
        }
    }
}
