//! The JSON form of a model's join counters, label coverage and label delays.

use serde::Serialize;

use super::Timestamp;
use crate::engine::{ClassJoinCounters, ModelView};
use crate::util::time::to_seconds;

/// The cumulative join counters of one model.
#[derive(Serialize)]
pub(super) struct JoinCountersJson<'a> {
    classes: Vec<ClassJoinCountersJson<'a>>,
    censored: i64,
    duplicates: i64,
    conflicts: i64,
    corrections: i64,
    first_prediction: Option<Timestamp>,
    last_prediction: Option<Timestamp>,
    last_outcome: Option<Timestamp>,
}

/// The `outcomes_*` fields count by the outcome's class, and the others by the predicted class.
#[derive(Serialize)]
struct ClassJoinCountersJson<'a> {
    class: &'a str,
    predictions: i64,
    joined: i64,
    defaulted: i64,
    waiting: i64,
    expired: i64,
    outcomes_waiting: i64,
    outcomes_late: i64,
    outcomes_unmatched: i64,
}

impl<'a> From<&'a ModelView> for JoinCountersJson<'a> {
    fn from(ModelView { spec, counters, .. }: &'a ModelView) -> Self {
        let classes = spec.classes.iter().zip(&counters.classes).map(|(class, counters)| ClassJoinCountersJson {
            class,
            predictions: counters.predictions,
            joined: counters.joined,
            defaulted: counters.defaulted,
            waiting: counters.count_pending_predictions(),
            expired: counters.expired,
            outcomes_waiting: counters.pending_outcomes,
            outcomes_late: counters.late,
            outcomes_unmatched: counters.unmatched,
        });
        Self {
            classes: classes.collect(),
            censored: counters.censored,
            duplicates: counters.duplicates,
            conflicts: counters.conflicts,
            corrections: counters.corrections,
            first_prediction: counters.first_prediction_time.map(Timestamp),
            last_prediction: counters.last_prediction_time.map(Timestamp),
            last_outcome: counters.last_outcome_time.map(Timestamp),
        }
    }
}

/// The label coverage and delay of one model. `censored`, `late` and `unmatched` are ratios.
#[derive(Serialize)]
pub(super) struct LabelHealthJson<'a> {
    classes: Vec<ClassLabelHealthJson<'a>>,
    censored: Option<f64>,
    late: Option<f64>,
    unmatched: Option<f64>,
    suggested_horizon_seconds: Option<f64>,
    nothing_joins: bool,
    source_stalled: bool,
}

/// The label coverage (`labelled`) and delay of one predicted class.
#[derive(Serialize)]
struct ClassLabelHealthJson<'a> {
    predicted: &'a str,
    labelled: Option<f64>,
    delay_median_seconds: Option<f64>,
    delay_p99_seconds: Option<f64>,
}

impl<'a> From<&'a ModelView> for LabelHealthJson<'a> {
    fn from(ModelView { spec, counters, delays, input_status, .. }: &'a ModelView) -> Self {
        let classes = spec.class_indexes().zip(&counters.classes).map(|(class, counters)| ClassLabelHealthJson {
            predicted: spec.class_name(class),
            labelled: counters.compute_label_coverage().ok(),
            delay_median_seconds: delays.compute_quantile(class, 0.5).map(to_seconds),
            delay_p99_seconds: delays.compute_quantile(class, 0.99).map(to_seconds),
        });
        Self {
            classes: classes.collect(),
            censored: counters.compute_censored_ratio().ok(),
            late: counters.compute_outcome_ratio(|class| class.late).ok(),
            unmatched: counters.compute_outcome_ratio(ClassJoinCounters::count_unjoined_outcomes).ok(),
            suggested_horizon_seconds: delays.suggest_horizon().map(to_seconds),
            nothing_joins: counters.has_id_mismatch(),
            source_stalled: input_status.outcomes_stalled,
        }
    }
}
