//! The JSON form of a model for the HTML page. It is not part of the API, and may change in any release.

use std::sync::Arc;

use serde::Serialize;

use super::Timestamp;
use super::alarm::{CollapseJson, Scoped, find_lead_collapse};
use super::chart::{ChartPointJson, build_chart_points};
use super::measures::UndefinedReasons;
use super::model::ModelSummaryJson;
use super::root_cause::RootCausesJson;
use super::scores::{ScoresJson, build_scores};
use super::window::ModelWindowJson;
use crate::engine::{Misclassification, ModelView, SegmentView, WindowView};
use crate::report::incident::{Incident, group_incidents};
use crate::report::verdict::{Severity, Verdict};
use crate::stats::{OneVsRest, Weight};
use crate::types::model::ClassIndex;
use crate::util::time::to_seconds;

/// The page lists this many of the latest misclassified cases.
const MAX_LISTED_MISSES: usize = 200;

/// A [`Verdict`] with all that the page needs to display and sort it.
#[derive(Serialize)]
struct VerdictJson {
    title: &'static str,
    severity: Severity,
    /// The sort key; 0 is the most severe status.
    rank: u8,
    /// The sentence is `prefix`, then `time` in the browser's time zone, then `suffix`.
    prefix: String,
    time: Option<Timestamp>,
    suffix: String,
    /// The code of the notice that the sentence already contains.
    notice_code: Option<&'static str>,
}

impl From<Verdict> for VerdictJson {
    fn from(Verdict { code, prefix, time, suffix, notice_code }: Verdict) -> Self {
        Self {
            title: code.get_title(),
            severity: code.get_severity(),
            rank: code.get_rank(),
            prefix,
            time: time.map(Timestamp),
            suffix,
            notice_code,
        }
    }
}

/// One row of the page's list of models.
#[derive(Serialize)]
pub(in crate::report) struct ModelOverviewJson<'a> {
    #[serde(flatten)]
    summary: ModelSummaryJson<'a>,
    verdict: VerdictJson,
    lead_collapse: Option<Scoped<'a, CollapseJson>>,
    /// Only the lead window.
    windows: [ModelWindowJson<'a>; 1],
}

impl<'a> From<&'a ModelView> for ModelOverviewJson<'a> {
    fn from(model: &'a ModelView) -> Self {
        let verdict = Verdict::from(model);
        Self {
            summary: ModelSummaryJson::new(model, &verdict),
            verdict: verdict.into(),
            lead_collapse: find_lead_collapse(model),
            windows: [ModelWindowJson::new(model, model.select_lead_window())],
        }
    }
}

/// The data of one model's page.
#[derive(Serialize)]
pub(in crate::report) struct ModelDetailJson<'a> {
    #[serde(flatten)]
    summary: ModelSummaryJson<'a>,
    verdict: VerdictJson,
    windows: Vec<WindowDetailJson<'a>>,
    lead_collapse: Option<Scoped<'a, CollapseJson>>,
    dimensions: &'a [String],
    /// If true, `horizon_seconds` does not apply.
    has_unbounded_horizon: bool,
    #[serde(flatten)]
    root_causes: RootCausesJson<'a>,
    incidents: Vec<IncidentJson<'a>>,
    /// `None` in `eval`, and before the first outcome.
    label_arrivals: Option<LabelArrivalsJson>,
    /// `None` unless a collapse is active and its cases have scores.
    since_onset: Option<SinceOnsetJson>,
    by_prediction_time: Vec<RecallBucketJson>,
    latest_misses: Vec<MisclassificationJson<'a>>,
}

impl<'a> From<&'a ModelView> for ModelDetailJson<'a> {
    fn from(model: &'a ModelView) -> Self {
        let verdict = Verdict::from(model);
        let segments = model.list_segments();
        let class = model.select_lead_class();
        let alarm = &model.alarm.classes[usize::from(class)];
        let recall_buckets = alarm.recall_buckets.iter().map(|bucket| RecallBucketJson {
            first: Timestamp(bucket.first_time),
            last: Timestamp(bucket.last_time),
            hits: bucket.true_positives,
            misses: bucket.false_negatives,
        });
        let incidents = group_incidents(&model.alarm.collapses);
        Self {
            summary: ModelSummaryJson::new(model, &verdict),
            verdict: verdict.into(),
            windows: model.windows.iter().map(|window| WindowDetailJson::new(model, window, &segments)).collect(),
            lead_collapse: find_lead_collapse(model),
            dimensions: &model.spec.dimensions,
            has_unbounded_horizon: model.spec.has_unbounded_horizon,
            root_causes: std::slice::from_ref(model).into(),
            incidents: incidents.iter().map(|incident| IncidentJson::new(model, incident)).collect(),
            label_arrivals: model.input_status.outcome_arrivals.map(|arrivals| LabelArrivalsJson {
                last: Timestamp(arrivals.last_time),
                is_arriving: model.now <= arrivals.quiet_after,
                mean_gap_seconds: arrivals.mean_gap.map(to_seconds),
            }),
            since_onset: SinceOnsetJson::new(model),
            by_prediction_time: recall_buckets.collect(),
            latest_misses: list_latest_misses(model, &model.misclassifications, class),
        }
    }
}

/// The collapses of one [`Incident`], its lead first.
#[derive(Serialize)]
struct IncidentJson<'a> {
    collapses: Vec<Scoped<'a, CollapseJson>>,
}

impl<'a> IncidentJson<'a> {
    fn new(model: &'a ModelView, incident: &Incident) -> Self {
        let collapses = incident.collapses.iter();
        Self {
            collapses: collapses
                .map(|(key, collapse)| Scoped::new(model, *key, incident.class, collapse.into()))
                .collect(),
        }
    }
}

/// When batches of the model's outcomes reached the daemon. For a challenger, those of its champion.
#[derive(Serialize)]
struct LabelArrivalsJson {
    last: Timestamp,
    is_arriving: bool,
    mean_gap_seconds: Option<f64>,
}

/// The score-based results of the cases from `start` on, which is the start of the bucket with the onset.
#[derive(Serialize)]
struct SinceOnsetJson {
    start: Timestamp,
    by_outcome_time: bool,
    pairs: f64,
    scores: Option<ScoresJson>,
    #[serde(flatten)]
    reasons: UndefinedReasons,
    roc_auc: Option<f64>,
    average_precision: Option<f64>,
}

impl SinceOnsetJson {
    fn new(model: &ModelView) -> Option<Self> {
        let (window, start) = model.build_window_since_onset()?;
        let roc_auc = model.get_score_distribution(&window).map(|scores| scores.roc_auc());
        let average_precision =
            model.get_unstratified_score_distribution(&window).map(|scores| scores.average_precision());
        let mut reasons = UndefinedReasons::default();
        Some(Self {
            start: Timestamp(start),
            by_outcome_time: window.is_by_outcome_time(),
            pairs: model.build_sample(&window).matrix.total().to_f64(),
            scores: build_scores(model, &window),
            roc_auc: reasons.record("roc_auc", roc_auc),
            average_precision: reasons.record("average_precision", average_precision),
            reasons,
        })
    }
}

/// One window with its chart, its threshold sweep and its segments.
#[derive(Serialize)]
pub(super) struct WindowDetailJson<'a> {
    #[serde(flatten)]
    pub window: ModelWindowJson<'a>,
    pub by_outcome_time: bool,
    pub periods: Vec<ChartPointJson<'a>>,
    pub scores: Option<ScoresJson>,
    pub segments: Vec<SegmentRowJson<'a>>,
}

impl<'a> WindowDetailJson<'a> {
    fn new(model: &'a ModelView, window: &'a WindowView, segments: &[SegmentView<'a>]) -> Self {
        Self {
            window: ModelWindowJson::new(model, window),
            by_outcome_time: window.is_by_outcome_time(),
            periods: build_chart_points(model, window, model.select_lead_class(), 0, window),
            scores: build_scores(model, window),
            segments: build_segment_rows(model, window, segments),
        }
    }
}

/// The recall of the lead class in one segment.
#[derive(Serialize)]
pub(super) struct SegmentRowJson<'a> {
    dimension: &'a str,
    segment: Arc<str>,
    support: f64,
    pub misses: f64,
    /// `None` unless a collapse of the whole model is active.
    attribution: Option<AttributionJson>,
    #[serde(flatten)]
    reasons: UndefinedReasons,
    recall: Option<f64>,
}

impl<'a> SegmentRowJson<'a> {
    /// Creates a row without an attribution.
    pub(super) fn new(dimension: &'a str, segment: Arc<str>, counts: OneVsRest) -> Self {
        let mut reasons = UndefinedReasons::default();
        Self {
            dimension,
            segment,
            support: counts.support().to_f64(),
            misses: counts.false_negatives.to_f64(),
            attribution: None,
            recall: reasons.record("recall", counts.recall()),
            reasons,
        }
    }
}

/// A segment's part in a collapse, from its onset on.
#[derive(Serialize)]
struct AttributionJson {
    share_of_drop: f64,
    share_of_cases: f64,
    stands_out: bool,
    is_new_version: bool,
}

/// Skips the segments that are empty in `window`, unless a collapse is being attributed to segments.
fn build_segment_rows<'a>(
    model: &ModelView,
    window: &WindowView,
    segments: &[SegmentView<'a>],
) -> Vec<SegmentRowJson<'a>> {
    let class = model.select_lead_class();
    let mut rows = Vec::new();
    for segment in segments {
        let matrix = model.build_matrix(window, segment.key);
        let attribution = model.attributions.get(&(class, segment.key));
        if matrix.total() == Weight::ZERO && attribution.is_none() {
            continue;
        }
        rows.push(SegmentRowJson {
            attribution: attribution.map(|part| AttributionJson {
                share_of_drop: part.drop_share,
                share_of_cases: part.case_share,
                stands_out: part.stands_out,
                is_new_version: part.is_new_version,
            }),
            ..SegmentRowJson::new(segment.dimension, Arc::clone(&segment.value), matrix.get_one_vs_rest(class))
        });
    }
    rows
}

/// The true positives (`hits`) and false negatives (`misses`) with prediction times from `first` to `last`.
#[derive(Serialize)]
struct RecallBucketJson {
    first: Timestamp,
    last: Timestamp,
    hits: f64,
    misses: f64,
}

/// Lists those of `cases` that have an id and the actual class `class`; of any class if the model has no positive one.
pub(super) fn list_latest_misses<'a>(
    model: &'a ModelView,
    cases: &'a [Misclassification],
    class: ClassIndex,
) -> Vec<MisclassificationJson<'a>> {
    let is_listed = |case: &&Misclassification| {
        !case.id_text.is_empty() && (case.pair.actual == class || model.spec.positive.is_none())
    };
    cases.iter().filter(is_listed).take(MAX_LISTED_MISSES).map(|case| MisclassificationJson::new(model, case)).collect()
}

/// One misclassified case.
#[derive(Serialize)]
pub(super) struct MisclassificationJson<'a> {
    id: &'a str,
    actual: &'a str,
    predicted: &'a str,
    score: Option<f64>,
    predicted_at: Option<Timestamp>,
}

impl<'a> MisclassificationJson<'a> {
    fn new(model: &'a ModelView, Misclassification { id_text, prediction, pair, .. }: &'a Misclassification) -> Self {
        Self {
            id: id_text,
            actual: model.spec.class_name(pair.actual),
            predicted: model.spec.class_name(prediction.class),
            score: prediction.score.to_optional_f64(),
            predicted_at: prediction.known_time().map(Timestamp),
        }
    }
}
