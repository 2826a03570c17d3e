//! The message that a webhook receives. `docs/notifications.md` describes its keys.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use super::root_cause::describe_cause;
use super::text::{escape_controls, format_amount, format_decimal, format_whole_seconds};
use crate::engine::{Collapse, ModelView, SegmentKey, select_worst_segment};
use crate::storage::state::outbox::{Incident, IncidentKey};
use crate::types::model::ClassIndex;
use crate::util::time::{Millis, SECOND};

/// All but the unreserved characters of RFC 3986.
const URL_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What a notification announces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NotificationEvent {
    Collapse,
    Recovery,
    /// An operator made the lower recall the baseline.
    Accepted,
    /// The collapse no longer exists: its labels were corrected or retracted, or its model or segment is gone.
    Removed,
}

/// The incident that a notification is about.
#[derive(Clone, Copy)]
pub(crate) struct NotificationScope<'a> {
    pub key: &'a IncidentKey,
    pub incident: &'a Incident,
    pub now: Millis,
    /// The address of the page, without a trailing slash.
    pub page_url: &'a str,
}

/// The metrics of one collapse. `recall` and `support` cover the cases from `onset` to the recovery or the present.
#[derive(Serialize)]
struct CollapseMetrics {
    onset: String,
    baseline: Option<f64>,
    recall: Option<f64>,
    support: f64,
}

#[derive(Serialize)]
struct SegmentMetrics {
    dimension: String,
    segment: String,
    #[serde(flatten)]
    metrics: CollapseMetrics,
}

/// One message. Every key is always present, and is null where it does not apply.
#[derive(Serialize)]
pub(crate) struct Notification {
    event: NotificationEvent,
    incident: String,
    time: String,
    model: String,
    class: String,
    /// `None` if only segments have collapsed.
    overall: Option<CollapseMetrics>,
    worst_segment: Option<SegmentMetrics>,
    segment_count: usize,
    root_cause: Option<String>,
    url: String,
    text: String,
}

fn quote_name(name: &str) -> String {
    format!("\"{}\"", escape_controls(name))
}

impl From<&Collapse> for CollapseMetrics {
    fn from(collapse: &Collapse) -> Self {
        Self {
            onset: format_whole_seconds(collapse.onset),
            baseline: collapse.baseline_recall().ok(),
            recall: collapse.recall().ok(),
            support: collapse.support(),
        }
    }
}

impl CollapseMetrics {
    /// Returns a phrase such as `fell from 0.900 to 0.300 on 60 cases since 2026-03-01T09:30:00Z`.
    fn describe_drop(&self, is_open: bool) -> String {
        let format_part = |word: &str, value: Option<f64>| {
            value.map(|value| format!(" {word} {}", format_decimal(value))).unwrap_or_default()
        };
        format!(
            "{}{}{} on {} cases since {}",
            if is_open { "fell" } else { "had fallen" },
            format_part("from", self.baseline),
            format_part("to", self.recall),
            format_amount(self.support),
            self.onset
        )
    }
}

impl Notification {
    /// Creates the message of `event`. `subject` has the metrics, and is `None` if the model or the class is gone.
    pub(crate) fn new(
        event: NotificationEvent,
        NotificationScope { key: (model, class), incident, now, page_url }: NotificationScope,
        subject: Option<(&ModelView, ClassIndex)>,
    ) -> Self {
        let mut notification = Self {
            event,
            incident: incident.id.clone(),
            time: format_whole_seconds(now),
            model: model.clone(),
            class: class.clone(),
            overall: None,
            worst_segment: None,
            segment_count: 0,
            root_cause: None,
            url: format!(
                "{page_url}/#model={}&from={}&to={}",
                utf8_percent_encode(model, URL_ESCAPES),
                format_whole_seconds(incident.onset),
                format_whole_seconds(now.max(incident.onset) + SECOND)
            ),
            text: String::new(),
        };
        if let Some((view, class)) = subject {
            notification.add_metrics(view, class, incident);
        }
        notification.text = notification.build_text();
        notification
    }

    /// Returns the body of the format `json`.
    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a notification has only string keys")
    }

    fn add_metrics(&mut self, model: &ModelView, class: ClassIndex, incident: &Incident) {
        let is_in_incident = |collapse: &Collapse| match collapse.cleared_at {
            None => self.event == NotificationEvent::Collapse,
            Some(end) => self.event != NotificationEvent::Collapse && end > incident.onset,
        };
        let collapses =
            model.alarm.collapses.iter().filter(|(_, other, collapse)| *other == class && is_in_incident(collapse));
        let (overall, segments) = collapses
            .partition::<Vec<&(SegmentKey, ClassIndex, Collapse)>, _>(|(segment, ..)| *segment == SegmentKey::OVERALL);
        self.overall = overall.last().map(|(.., collapse)| collapse.into());
        self.segment_count = segments.len();
        let explanation = model.explanations.iter().find(|explanation| explanation.class == class);
        let cause = explanation
            .and_then(|explanation| explanation.causes.first())
            .filter(|_| self.event == NotificationEvent::Collapse);
        self.root_cause = cause.map(|cause| describe_cause(model, class, cause));
        let worst = select_worst_segment(segments, overall.last().map(|(.., collapse)| collapse));
        self.worst_segment = worst.map(|(key, _, collapse)| {
            let segment = model.resolve_segment(*key);
            SegmentMetrics {
                dimension: segment.dimension.into(),
                segment: segment.value.to_string(),
                metrics: collapse.into(),
            }
        });
    }

    fn build_text(&self) -> String {
        let is_open = self.event == NotificationEvent::Collapse;
        let predicate = match self.event {
            NotificationEvent::Collapse if self.overall.is_none() => "has collapsed in a part of the traffic",
            NotificationEvent::Collapse => "has collapsed",
            NotificationEvent::Recovery => "has recovered",
            NotificationEvent::Accepted => "was accepted at its lower level",
            NotificationEvent::Removed => {
                "no longer counts as collapsed: its labels were corrected or retracted, or the model or segment was \
                 removed or reset"
            }
        };
        let mut lines =
            vec![format!("Recall of {} in model {} {predicate}.", quote_name(&self.class), quote_name(&self.model))];
        lines.extend(self.overall.as_ref().map(|metrics| format!("It {}.", metrics.describe_drop(is_open))));
        if let Some(SegmentMetrics { dimension, segment, metrics }) = &self.worst_segment {
            let rank = if self.segment_count > 1 {
                format!(", the worst of {} segments,", self.segment_count)
            } else {
                ",".into()
            };
            let (dimension, segment) = (quote_name(dimension), quote_name(segment));
            lines.push(format!("Where {dimension} is {segment}{rank} it {}.", metrics.describe_drop(is_open)));
        }
        lines.extend(self.root_cause.as_ref().map(|cause| format!("Root cause: {}.", escape_controls(cause))));
        lines.join("\n")
    }
}
