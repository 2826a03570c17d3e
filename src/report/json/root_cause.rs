//! The JSON form of root causes, and of the searches that found them or found none.

use serde::Serialize;

use super::{Timestamp, formatter};
use crate::engine::ModelView;
use crate::engine::root_cause::cause::{
    Condition, Explanation, Predicate, RecallCounts, RootCause, SearchResult, SearchTrigger, SliceBucket,
};
use crate::report::root_cause::{compute_recall, describe_cause, describe_explanation};

/// Renders the answer of `GET /v1/explain`: the root causes and the explanations of `models`.
pub(crate) fn render_root_causes(models: &[ModelView]) -> String {
    formatter::format_line(&RootCausesJson::from(models))
}

/// The keys `root_causes` and `explanations`.
#[derive(Serialize)]
pub(super) struct RootCausesJson<'a> {
    /// In the order of `explanations`, and best first within each.
    root_causes: Vec<RootCauseJson<'a>>,
    /// One for each search, whether or not it found a cause.
    explanations: Vec<ExplanationJson<'a>>,
}

impl<'a> From<&'a [ModelView]> for RootCausesJson<'a> {
    fn from(models: &'a [ModelView]) -> Self {
        let mut json = Self { root_causes: Vec::new(), explanations: Vec::new() };
        for model in models {
            for explanation in &model.explanations {
                json.explanations.push(ExplanationJson::new(model, explanation));
                json.root_causes
                    .extend(explanation.causes.iter().map(|cause| RootCauseJson::new(model, explanation, cause)));
            }
        }
        json
    }
}

/// The class and the period that were searched.
#[derive(Serialize)]
struct SearchScopeJson<'a> {
    model: &'a str,
    class: &'a str,
    /// `request`, `collapse` or `scan`.
    trigger: &'static str,
    since: Timestamp,
    until: Option<Timestamp>,
}

impl<'a> SearchScopeJson<'a> {
    fn new(model: &'a ModelView, explanation: &Explanation) -> Self {
        Self {
            model: &model.name,
            class: model.spec.class_name(explanation.class),
            trigger: match explanation.trigger {
                SearchTrigger::Request => "request",
                SearchTrigger::Collapse => "collapse",
                SearchTrigger::Scan => "scan",
            },
            since: Timestamp(explanation.since),
            until: explanation.until.map(Timestamp),
        }
    }
}

/// The recall and the number of cases in the baseline and in the explained period.
#[derive(Serialize)]
struct RecallChangeJson {
    recall_before: Option<f64>,
    recall_after: Option<f64>,
    support_before: f64,
    support_after: f64,
}

impl RecallChangeJson {
    fn new(model: &ModelView, explanation: &Explanation, before: RecallCounts, after: RecallCounts) -> Self {
        Self {
            recall_before: compute_recall(model, explanation.class, before),
            recall_after: compute_recall(model, explanation.class, after),
            support_before: before.get_support(),
            support_after: after.get_support(),
        }
    }
}

/// One search. Its metrics are those of the whole class.
#[derive(Serialize)]
struct ExplanationJson<'a> {
    #[serde(flatten)]
    scope: SearchScopeJson<'a>,
    /// `found`, `no_slice`, `too_few_cases` or `no_fields`.
    result: &'static str,
    description: String,
    #[serde(flatten)]
    change: RecallChangeJson,
}

impl<'a> ExplanationJson<'a> {
    fn new(model: &'a ModelView, explanation: &Explanation) -> Self {
        Self {
            scope: SearchScopeJson::new(model, explanation),
            result: match explanation.result {
                SearchResult::Found => "found",
                SearchResult::NoSlice => "no_slice",
                SearchResult::TooFewCases => "too_few_cases",
                SearchResult::NoFields => "no_fields",
            },
            description: describe_explanation(model, explanation),
            change: RecallChangeJson::new(model, explanation, explanation.before, explanation.after),
        }
    }
}

/// One slice that explains a drop.
#[derive(Serialize)]
struct RootCauseJson<'a> {
    #[serde(flatten)]
    scope: SearchScopeJson<'a>,
    conditions: Vec<ConditionJson<'a>>,
    /// The conditions as text.
    slice: String,
    /// The conditions and the main metrics, in one line.
    description: String,
    #[serde(flatten)]
    change: RecallChangeJson,
    extra_false_negatives: f64,
    /// Of the class's extra false negatives, from 0 to 1.
    share: f64,
    onset: Timestamp,
    ongoing: bool,
    timeline: Vec<SliceBucketJson>,
    missed_ids: &'a [Box<str>],
}

impl<'a> RootCauseJson<'a> {
    fn new(model: &'a ModelView, explanation: &Explanation, cause: &'a RootCause) -> Self {
        Self {
            scope: SearchScopeJson::new(model, explanation),
            conditions: cause.conditions.iter().map(ConditionJson::from).collect(),
            slice: cause.format_slice(),
            description: describe_cause(model, explanation.class, cause),
            change: RecallChangeJson::new(model, explanation, cause.before, cause.after),
            extra_false_negatives: cause.excess_false_negatives,
            share: cause.excess_share,
            onset: Timestamp(cause.onset),
            ongoing: cause.is_ongoing,
            timeline: cause.timeline.iter().map(SliceBucketJson::from).collect(),
            missed_ids: &cause.false_negative_ids,
        }
    }
}

/// It has `equals`, `missing`, or one or both of `above` and `at_most`.
#[derive(Default, Serialize)]
struct ConditionJson<'a> {
    field: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    equals: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    missing: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    above: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    at_most: Option<f64>,
}

impl<'a> From<&'a Condition> for ConditionJson<'a> {
    fn from(Condition { field, predicate }: &'a Condition) -> Self {
        let json = Self { field, ..Self::default() };
        match *predicate {
            Predicate::Equals(ref value) => Self { equals: Some(value), ..json },
            Predicate::Missing => Self { missing: Some(true), ..json },
            Predicate::Range { above, at_most } => Self { above, at_most, ..json },
        }
    }
}

/// The class's cases in one period of prediction time: those of the slice, and all others.
#[derive(Serialize)]
struct SliceBucketJson {
    start: Timestamp,
    end: Timestamp,
    true_positives: f64,
    false_negatives: f64,
    other_true_positives: f64,
    other_false_negatives: f64,
}

impl From<&SliceBucket> for SliceBucketJson {
    fn from(&SliceBucket { start, end, slice, rest }: &SliceBucket) -> Self {
        Self {
            start: Timestamp(start),
            end: Timestamp(end),
            true_positives: slice.true_positives,
            false_negatives: slice.false_negatives,
            other_true_positives: rest.true_positives,
            other_false_negatives: rest.false_negatives,
        }
    }
}
