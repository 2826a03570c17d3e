//! Converts the join's changes to per-class observations.

use crate::engine::change::{Change, NO_TIME};
use crate::types::event::SegmentCodes;
use crate::types::model::ClassIndex;
use crate::util::time::Millis;

/// What an observation says about its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ObservationKind {
    Prediction,
    TruePositive,
    /// Predicted as the class, and labelled as another.
    FalsePositive,
    FalseNegative,
}

/// One or more identical predictions or labels, attributed to one class.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Observation {
    pub predicted_at: Millis,
    /// The outcome time of a label, or the prediction time of a prediction.
    pub known_at: Millis,
    pub segments: SegmentCodes,
    pub class: ClassIndex,
    pub kind: ObservationKind,
    /// The number of cases. It and `weight` are negative in a retraction.
    pub count: f32,
    pub weight: f32,
}

impl Observation {
    /// Calls `emit` with each observation in `change`. Predictions without a time or with weight 0 have none.
    #[inline(always)]
    pub(crate) fn for_each_in_change(change: Change, mut emit: impl FnMut(Self)) {
        let (prediction, pair, delta) = match change {
            Change::Prediction(prediction, delta) => (prediction, None, delta),
            Change::Pair(prediction, pair, delta) => (prediction, Some(pair), delta),
            _ => return,
        };
        if prediction.time == NO_TIME || prediction.weight == 0.0 {
            return;
        }
        let count = delta.0 as f32;
        let create_observation = |class: ClassIndex, kind: ObservationKind| Self {
            predicted_at: prediction.time,
            known_at: pair.map_or(prediction.time, |pair| pair.outcome_time),
            segments: prediction.segments,
            class,
            kind,
            count,
            weight: count * (prediction.weight as f32).max(f32::MIN_POSITIVE),
        };
        match pair {
            None => emit(create_observation(prediction.class, ObservationKind::Prediction)),
            Some(pair) if pair.actual == prediction.class => {
                emit(create_observation(pair.actual, ObservationKind::TruePositive))
            }
            Some(pair) => {
                emit(create_observation(pair.actual, ObservationKind::FalseNegative));
                // A defaulted prediction has no explicit label, and may still be a true positive.
                if !pair.defaulted {
                    emit(create_observation(prediction.class, ObservationKind::FalsePositive));
                }
            }
        }
    }
}
