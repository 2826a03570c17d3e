//! Summarizes a model's state as a code, a status and one sentence. Every report format takes them from here.

use std::fmt;

use serde::Serialize;

use super::incident::{Incident, group_incidents};
use super::notice::{Notice, describe_reason, find_inversion_notice};
use super::text::{
    format_amount, format_approximate_duration, format_decimal, format_interval, format_measure, format_segment_suffix,
    format_thousands,
};
use crate::engine::{Collapse, ModelView, SegmentKey};
use crate::stats::{UndefinedReason, WeightedSample};
use crate::types::model::{ClassIndex, WindowKind};
use crate::util::time::{MINUTE, Millis, floor_to_second, format_time};

/// From this accuracy on, the sentence of a collapse says that accuracy is "still" high.
const HIGH_ACCURACY: f64 = 0.9;
/// A class without `min_recall` has a low recall if its whole 95% interval is under this: most of its cases are missed.
const LOW_RECALL: f64 = 0.5;

/// The `status` of a model, ordered from most to least severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ModelStatus {
    Collapsed,
    SegmentCollapsed,
    LabelsStopped,
    Warning,
    #[serde(rename = "unjudged")]
    NoBaseline,
    Healthy,
    Empty,
}

/// Selects the colour and the icon of a status on the page.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Severity {
    Critical,
    Warning,
    Ok,
    Neutral,
}

/// The `summary_code` of a model: the condition that its sentence describes.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum VerdictCode {
    ReusedIds,
    Collapsed,
    SegmentCollapsed,
    NoEvents,
    IdMismatch,
    OutcomesStalled,
    PredictionsStalled,
    InvertedScores,
    LowRecall,
    PredictedRateChanged,
    RecallUndefined,
    Recovered,
    CollapseAccepted,
    NoBaseline,
    Healthy,
}

impl VerdictCode {
    pub(super) fn get_status(self) -> ModelStatus {
        match self {
            Self::Collapsed => ModelStatus::Collapsed,
            Self::SegmentCollapsed => ModelStatus::SegmentCollapsed,
            Self::IdMismatch | Self::OutcomesStalled | Self::PredictionsStalled => ModelStatus::LabelsStopped,
            Self::ReusedIds
            | Self::InvertedScores
            | Self::LowRecall
            | Self::PredictedRateChanged
            | Self::RecallUndefined => ModelStatus::Warning,
            Self::NoBaseline => ModelStatus::NoBaseline,
            Self::Recovered | Self::CollapseAccepted | Self::Healthy => ModelStatus::Healthy,
            Self::NoEvents => ModelStatus::Empty,
        }
    }

    /// Returns the text of the status badge.
    pub(super) fn get_title(self) -> &'static str {
        match self {
            Self::Collapsed => "Recall collapsed",
            Self::SegmentCollapsed => "Segment collapsed",
            Self::IdMismatch | Self::OutcomesStalled | Self::PredictionsStalled => "Input trouble",
            Self::ReusedIds | Self::RecallUndefined => "Recall undefined",
            Self::InvertedScores => "Inverted scores",
            Self::LowRecall => "Low recall",
            Self::PredictedRateChanged => "Early warning",
            Self::Recovered => "Past collapse",
            Self::CollapseAccepted => "Collapse accepted",
            Self::NoBaseline => "No baseline yet",
            Self::Healthy => "Healthy",
            Self::NoEvents => "No events",
        }
    }

    pub(super) fn get_severity(self) -> Severity {
        match self.get_status() {
            ModelStatus::Collapsed | ModelStatus::SegmentCollapsed => Severity::Critical,
            ModelStatus::LabelsStopped | ModelStatus::Warning => Severity::Warning,
            ModelStatus::Healthy if self == Self::Recovered => Severity::Warning,
            ModelStatus::Healthy if self == Self::Healthy => Severity::Ok,
            ModelStatus::Healthy | ModelStatus::NoBaseline | ModelStatus::Empty => Severity::Neutral,
        }
    }

    /// Returns the sort key of models; 0 is the most severe. A past collapse ranks directly after the warnings.
    pub(super) fn get_rank(self) -> u8 {
        if self == Self::Recovered { 2 * ModelStatus::Warning as u8 + 1 } else { 2 * self.get_status() as u8 }
    }
}

/// The most important condition of a model.
///
/// Its sentence is `prefix`, `time` and `suffix`, kept apart so that the page can format `time` in the browser's time
/// zone. `Display` formats it in UTC.
pub(super) struct Verdict {
    pub code: VerdictCode,
    pub prefix: String,
    /// The onset of a collapse; `None` if the sentence has no time.
    pub time: Option<Millis>,
    pub suffix: String,
    /// The code of the [`Notice`] that the sentence contains; `None` if it contains none.
    pub notice_code: Option<&'static str>,
}

impl Verdict {
    fn new(code: VerdictCode, sentence: impl Into<String>) -> Self {
        Self { code, prefix: sentence.into(), time: None, suffix: String::new(), notice_code: None }
    }

    fn with_onset(code: VerdictCode, prefix: String, collapse: &Collapse, suffix: String) -> Self {
        Self { time: Some(floor_to_second(collapse.onset)), suffix, ..Self::new(code, prefix) }
    }

    fn from_notice(code: VerdictCode, notice: Notice) -> Self {
        Self { notice_code: Some(notice.code), ..Self::new(code, notice.message) }
    }
}

impl From<&ModelView> for Verdict {
    /// The order of the checks is their precedence.
    fn from(model: &ModelView) -> Self {
        check_reused_ids(model)
            .or_else(|| check_collapse(model))
            .or_else(|| check_inputs(model))
            .or_else(|| Some(Self::from_notice(VerdictCode::InvertedScores, find_inversion_notice(model)?)))
            .or_else(|| check_low_recall(model))
            .or_else(|| check_predicted_rate(model))
            .or_else(|| check_undefined_recall(model))
            .or_else(|| check_past_incidents(model))
            .unwrap_or_else(|| describe_baseline(model))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}{}", self.prefix, self.time.map(format_time).unwrap_or_default(), self.suffix)
    }
}

/// Returns the status of `model` and the sentence that explains it.
pub(crate) fn summarize_status(model: &ModelView) -> (ModelStatus, String) {
    let verdict = Verdict::from(model);
    (verdict.code.get_status(), verdict.to_string())
}

fn check_reused_ids(model: &ModelView) -> Option<Verdict> {
    if !model.counters.has_reused_ids() {
        return None;
    }
    Some(Verdict::from_notice(VerdictCode::ReusedIds, describe_reason(UndefinedReason::ReusedIds)?))
}

fn check_collapse(model: &ModelView) -> Option<Verdict> {
    let (segment, class, collapse) = model.find_lead_collapse()?;
    let prefix = format!(
        "Recall of {}{} {}",
        model.spec.class_name(class),
        format_segment_suffix(model, segment),
        describe_drop_predicate(model, segment, class, &collapse)
    );
    let case_count = format_thousands(collapse.support());
    let (code, suffix) = if segment == SegmentKey::OVERALL {
        let stall_remark =
            if model.input_status.outcomes_stalled { " A source of its outcomes has stopped since." } else { "" };
        let remarks = format!(
            "{}.{}{stall_remark}",
            describe_accuracy(model),
            describe_worst_segment(model, class, collapse.onset)
        );
        (VerdictCode::Collapsed, format!(", on {case_count} cases{remarks}"))
    } else {
        (VerdictCode::SegmentCollapsed, format!(", on {case_count} cases."))
    };
    Some(Verdict::with_onset(code, prefix, &collapse, suffix))
}

/// Returns a sentence on the collapsed segment of `class` that has fallen furthest, with its onset relative to the whole
/// model's `onset`; empty if no segment is worse than the model.
fn describe_worst_segment(model: &ModelView, class: ClassIndex, onset: Millis) -> String {
    let Some((segment, collapse)) = model.alarm.find_worst_segment(class) else { return String::new() };
    let timing = match collapse.onset - onset {
        offset if offset <= -MINUTE => format!(", starting {} earlier", format_approximate_duration(-offset)),
        offset if offset >= MINUTE => format!(", starting {} later", format_approximate_duration(offset)),
        _ => String::new(),
    };
    let drop = describe_recall_drop(model, segment, class, &collapse);
    format!(" In {} it fell{drop}{timing}.", model.resolve_segment(segment))
}

/// Returns the words between the subject of a collapse's sentence and its onset.
fn describe_drop_predicate(model: &ModelView, segment: SegmentKey, class: ClassIndex, collapse: &Collapse) -> String {
    format!("fell{} at about ", describe_recall_drop(model, segment, class, collapse))
}

/// Returns a clause such as " from 0.900 to 0.200"; empty if recall is undefined for a reason that has a notice.
fn describe_recall_drop(model: &ModelView, segment: SegmentKey, class: ClassIndex, collapse: &Collapse) -> String {
    let recall = collapse.recall();
    if recall.is_err_and(|reason| reason.is_actionable()) {
        return String::new();
    }
    let alarm = &model.alarm.classes[usize::from(class)];
    let baseline = collapse.baseline_recall();
    let recall = format_measure(recall);
    match model.spec.min_recall[usize::from(class)] {
        Some(min_recall) if segment == SegmentKey::OVERALL && !baseline.is_ok_and(|value| value > min_recall) => {
            format!(" under its floor of {min_recall} to {recall}")
        }
        _ if segment == SegmentKey::OVERALL && collapse.cleared_at.is_none() && alarm.uses_reference => {
            format!(" from its reference of {} to {recall}", format_measure(baseline))
        }
        _ => format!(" from {} to {recall}", format_measure(baseline)),
    }
}

/// Returns a clause with the accuracy of the lead window; empty if that is undefined.
fn describe_accuracy(model: &ModelView) -> String {
    let window = model.select_lead_window();
    let Ok(accuracy) = model.build_matrix(window, SegmentKey::OVERALL).accuracy() else { return String::new() };
    let adverb = if accuracy >= HIGH_ACCURACY { "still " } else { "" };
    format!("; accuracy is {adverb}{} in window {}", format_decimal(accuracy), window.spec.name)
}

fn check_inputs(model: &ModelView) -> Option<Verdict> {
    let (code, sentence) = if model.counters.is_empty() {
        (VerdictCode::NoEvents, "No event has come yet.")
    } else if model.counters.has_id_mismatch() {
        (VerdictCode::IdMismatch, "Predictions and outcomes both come, but none join: their ids differ.")
    } else if model.input_status.outcomes_stalled {
        (VerdictCode::OutcomesStalled, "A source of its outcomes has stopped, so a collapse could go unseen.")
    } else if model.input_status.predictions_stalled {
        (VerdictCode::PredictionsStalled, "Its predictions have stopped.")
    } else {
        return None;
    };
    Some(Verdict::new(code, sentence))
}

/// Describes the last class that has a predicted rate warning, which in a binary model is the positive class.
fn check_predicted_rate(model: &ModelView) -> Option<Verdict> {
    model.spec.class_indexes().zip(&model.alarm.classes).rev().find_map(|(class, alarm)| {
        let rate = model.predicted_rates.get_class_rate(class).filter(|rate| rate.has_warning)?;
        let class_name = model.spec.class_name(class);
        let recall_remark = match alarm.baseline {
            Ok(_) => match list_recent_incidents(model).len() {
                0 => "the labels show no collapse so far".to_owned(),
                1 => "the labels show 1 collapse, which has ended".to_owned(),
                count => format!("the labels show {count} collapses, which have ended"),
            },
            Err(reason) => format!("its recall cannot be judged yet: {reason}"),
        };
        let sentence = format!(
            "The share predicted as {class_name} moved from {} to {}; {recall_remark}.",
            format_decimal(rate.baseline),
            format_decimal(rate.recent)
        );
        Some(Verdict::new(VerdictCode::PredictedRateChanged, sentence))
    })
}

/// Returns the incidents that had not ended before the longest window began, newest first. In `eval`, that is all.
fn list_recent_incidents(model: &ModelView) -> Vec<Incident> {
    let window_starts = model.spec.windows.iter().map(|window| match window.kind {
        WindowKind::OutcomeTime { length } => model.input_status.watermark - length,
        WindowKind::PredictionTime { length, offset } => model.input_status.watermark - offset - length,
        WindowKind::LastN { .. } | WindowKind::All => Millis::MIN,
    });
    let start = window_starts.min().unwrap_or(Millis::MIN);
    let mut incidents = group_incidents(&model.alarm.collapses);
    incidents.retain(|incident| incident.get_lead().1.cleared_at.is_none_or(|end| end >= start));
    incidents
}

/// Returns a clause such as "0.802 (0.790 to 0.813) on 4,000 cases in window all"; `None` if that recall is undefined.
/// `sample` is that of the lead window.
fn describe_window_recall(model: &ModelView, sample: &WeightedSample, class: ClassIndex) -> Option<String> {
    let window = model.select_lead_window();
    let counts = sample.matrix.get_one_vs_rest(class);
    let case_count = counts.support().to_f64();
    Some(format!(
        "{} ({}) on {} case{} in {}window {}",
        format_decimal(counts.recall().ok()?),
        format_interval(sample.recall_interval(class)),
        format_amount(case_count),
        if case_count == 1.0 { "" } else { "s" },
        if window.provisional.is_some() { "the provisional " } else { "" },
        window.spec.name
    ))
}

/// Returns a sentence with the recall of `class` that the report shows.
fn describe_recall(model: &ModelView, class: ClassIndex) -> String {
    let window = model.select_lead_window();
    let sample = model.build_sample(window);
    let recall = describe_window_recall(model, &sample, class).unwrap_or_else(|| {
        format!("{} in window {}", format_measure(sample.matrix.get_one_vs_rest(class).recall()), window.spec.name)
    });
    format!("Recall of {} is {recall}.", model.spec.class_name(class))
}

/// Finds a class whose recall in the lead window is, beyond chance, under its `min_recall` or else under
/// [`LOW_RECALL`]. The alarm needs a drop, so it does not see a model that is bad from the start.
///
/// A class is skipped if a past collapse accounts for that recall, or if an operator has accepted one.
fn check_low_recall(model: &ModelView) -> Option<Verdict> {
    let sample = model.build_sample(model.select_lead_window());
    let get_limit = |class: ClassIndex| model.spec.min_recall[usize::from(class)].unwrap_or(LOW_RECALL);
    let find_upper_limit = |class: ClassIndex| {
        sample.matrix.get_one_vs_rest(class).recall().ok().filter(|&recall| recall < get_limit(class))?;
        let (_, upper) = sample.recall_interval(class).ok()?;
        (upper < get_limit(class) && !has_collapse_explanation(model, class, get_limit(class)))
            .then_some((class, upper))
    };
    let is_other = |class: ClassIndex| Some(class) != model.spec.positive;
    let low_classes = model.spec.class_indexes().filter_map(find_upper_limit);
    let (class, _) = low_classes.min_by(|a, b| is_other(a.0).cmp(&is_other(b.0)).then(a.1.total_cmp(&b.1)))?;
    let consequence = match model.spec.min_recall[usize::from(class)] {
        Some(min_recall) => format!("That is under its floor of {min_recall}."),
        None => "The model misses most of them; if that is intended, set a lower min_recall.".to_owned(),
    };
    let recall = describe_window_recall(model, &sample, class)?;
    let sentence = format!("Recall of {} is only {recall}. {consequence}", model.spec.class_name(class));
    Some(Verdict::new(VerdictCode::LowRecall, sentence))
}

/// Returns whether a collapse of the whole model's `class` was accepted, or was a recent drop from at least `limit`.
fn has_collapse_explanation(model: &ModelView, class: ClassIndex, limit: f64) -> bool {
    let is_accepted = model.alarm.collapses.iter().any(|&(segment, collapsed_class, collapse)| {
        segment == SegmentKey::OVERALL && collapsed_class == class && collapse.is_accepted
    });
    is_accepted
        || list_recent_incidents(model).iter().any(|incident| {
            let (segment, collapse) = incident.get_lead();
            let fell_from_limit = collapse.baseline_recall().is_ok_and(|baseline| baseline >= limit);
            segment == SegmentKey::OVERALL && incident.class == class && fell_from_limit
        })
}

fn check_undefined_recall(model: &ModelView) -> Option<Verdict> {
    let class = model.select_lead_class();
    let reason =
        model.alarm.classes[usize::from(class)].baseline_recall().err().filter(|reason| reason.is_actionable())?;
    let message = format!("Recall of {} is undefined ({reason}).", model.spec.class_name(class));
    Some(Verdict::from_notice(VerdictCode::RecallUndefined, Notice { code: reason.code(), message }))
}

/// Describes the worst of the recent incidents: the whole model's before a segment's, then that with the most misses.
fn check_past_incidents(model: &ModelView) -> Option<Verdict> {
    let incidents = list_recent_incidents(model);
    let worst = incidents.iter().max_by_key(|incident| {
        let (segment, collapse) = incident.get_lead();
        (segment == SegmentKey::OVERALL, (collapse.support() * (1.0 - collapse.recall().unwrap_or(0.0))) as u64)
    })?;
    let (segment, collapse) = worst.get_lead();
    let (code, ending) = if collapse.is_accepted {
        (VerdictCode::CollapseAccepted, "that was accepted")
    } else {
        (VerdictCode::Recovered, "the alarm cleared")
    };
    let duration = format_approximate_duration((collapse.cleared_at? - collapse.onset).max(0));
    let count_remark = match incidents.len() {
        1 => String::new(),
        count => format!(" That is the worst of {count} collapses."),
    };
    let subject = match segment {
        SegmentKey::OVERALL => "It".to_owned(),
        _ => format!("In {} it", model.resolve_segment(segment)),
    };
    let prefix = format!(
        "{} {subject} {}",
        describe_recall(model, worst.class),
        describe_drop_predicate(model, segment, worst.class, collapse)
    );
    Some(Verdict::with_onset(code, prefix, collapse, format!(", and {ending} {duration} later.{count_remark}")))
}

fn describe_baseline(model: &ModelView) -> Verdict {
    let class = model.select_lead_class();
    let recall = describe_recall(model, class);
    let alarm = &model.alarm.classes[usize::from(class)];
    if let Some(dip) = &alarm.dip {
        let predicate = describe_drop_predicate(model, SegmentKey::OVERALL, class, dip);
        let suffix = ", which is a dip that this stream's history explains.".to_owned();
        return Verdict::with_onset(VerdictCode::Healthy, format!("No collapse. {recall} It {predicate}"), dip, suffix);
    }
    match alarm.baseline {
        Ok(_) if model.alarm.collapses.is_empty() => {
            Verdict::new(VerdictCode::Healthy, format!("No collapse. {recall}"))
        }
        Ok(_) => Verdict::new(VerdictCode::Healthy, format!("No recent collapse. {recall}")),
        Err(reason) => {
            Verdict::new(VerdictCode::NoBaseline, format!("{recall} The alarm has no baseline yet: {reason}."))
        }
    }
}
