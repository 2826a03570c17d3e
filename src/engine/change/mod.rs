//! The changes that the join emits: additions and retractions of predictions and pairs, and events for the counters.

pub(crate) mod batch;
pub(crate) mod combiner;
pub(crate) mod encoder;
pub(crate) mod group;
pub(crate) mod sink;
pub(crate) mod splitter;

use crate::stats::Weight;
use crate::types::event::{Event, IdHash, NO_CLASS, NO_SEGMENT, SegmentCodes};
use crate::types::model::{ClassIndex, MAX_DIMENSIONS, ModelSpec};
use crate::types::score::Score;
use crate::util::time::{MAX_TIMESTAMP, MINUTE, Millis};

/// The time of an event that has none. It is later than any real time, so a dated prediction wins over an undated one.
pub(crate) const NO_TIME: Millis = MAX_TIMESTAMP + 1;

/// In a challenger's prediction, this segment code holds the class that its champion predicted, plus 1.
pub(crate) const CHAMPION_DIMENSION: usize = MAX_DIMENSIONS - 1;

/// The stored fields of a prediction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prediction {
    /// The event time, or [`NO_TIME`].
    pub time: Millis,
    pub class: ClassIndex,
    /// Acting on the prediction hides its ground truth, so it never takes the default outcome.
    pub censored: bool,
    pub score: Score,
    /// The `sample_weight`. In a [`Change::Pair`], it is multiplied by the outcome's.
    pub weight: f64,
    pub value: f64,
    pub segments: SegmentCodes,
}

impl Prediction {
    /// `None` if the prediction has no time.
    pub fn known_time(&self) -> Option<Millis> {
        Some(self.time).filter(|&time| time != NO_TIME)
    }

    /// The class that the champion predicted for the same id. `None` if there is no champion, or it has no prediction.
    #[inline(always)]
    pub fn get_champion_class(&self, spec: &ModelSpec) -> Option<ClassIndex> {
        self.segments[CHAMPION_DIMENSION]
            .checked_sub(1)
            .filter(|&class| spec.outcomes_of.is_some() && usize::from(class) < spec.classes.len())
    }

    /// Reorders the segment codes after a config change. `sources` gives the old index of each new dimension.
    pub fn remap_dimensions(&mut self, sources: &[Option<usize>]) {
        let old_segments = self.segments;
        self.segments[..CHAMPION_DIMENSION].fill(NO_SEGMENT);
        for (code, source) in self.segments.iter_mut().zip(sources) {
            *code = source.map_or(NO_SEGMENT, |source| old_segments[source]);
        }
    }

    /// `event` must have a predicted class.
    #[inline(always)]
    pub fn from_event(event: &Event) -> Self {
        Self {
            time: if event.has_flag(Event::MISSING_TIME) { NO_TIME } else { event.time },
            class: event.predicted,
            censored: event.has_flag(Event::CENSORED),
            score: event.score,
            weight: event.weight,
            value: event.value,
            segments: event.segments,
        }
    }
}

/// The label that a prediction has been joined with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    pub actual: ClassIndex,
    /// When the label became known, but no earlier than the prediction; or [`NO_TIME`].
    pub outcome_time: Millis,
    /// The label is the `default_outcome`.
    pub defaulted: bool,
}

impl Pair {
    /// `None` if the pair has no outcome time.
    pub fn known_time(&self) -> Option<Millis> {
        Some(self.outcome_time).filter(|&time| time != NO_TIME)
    }
}

/// How many equal items a change adds. It is negative in a retraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multiplicity(pub i32);

impl Multiplicity {
    pub const ADD: Self = Self(1);
    pub const RETRACT: Self = Self(-1);

    /// The multiplicity as a signed count.
    #[inline(always)]
    pub fn to_i64(self) -> i64 {
        self.0.into()
    }

    /// `weight` times the multiplicity.
    #[inline(always)]
    pub fn scale_weight(self, weight: Weight) -> Weight {
        if self == Self::ADD { weight } else { weight.multiply_by(self.0) }
    }
}

/// The fields of a [`Change::Pair`].
pub(crate) type PairChange = (Prediction, Pair, Multiplicity);

/// How an event relates to a side, prediction or outcome, that its id already had.
#[derive(Clone, Copy, Debug)]
pub enum DuplicateKind {
    Duplicate,
    Conflict,
    Correction,
}

/// How a prediction compares with the one that its id already has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PredictionRepeat {
    /// A resend.
    Identical,
    /// The same class or score at another time: a resend under a new timestamp, or another decision.
    Redated,
    /// Another class or score.
    Disagreeing,
}

impl PredictionRepeat {
    /// `interval` is the absolute difference of the two event times, in milliseconds; `None` unless both have their own.
    pub fn classify(is_disagreeing: bool, interval: Option<Millis>) -> Self {
        if is_disagreeing {
            Self::Disagreeing
        } else if interval >= Some(MINUTE) {
            Self::Redated
        } else {
            Self::Identical
        }
    }
}

/// One effect of an event, or of the passing of time, on the join's state.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    Prediction(&'a Prediction, Multiplicity),
    Pair(&'a Prediction, Pair, Multiplicity),
    /// A prediction expired without an outcome.
    Expired(&'a Prediction),
    /// An outcome starts or stops waiting for its prediction.
    PendingOutcome(ClassIndex, Multiplicity),
    /// An outcome expired without a prediction.
    Unmatched(ClassIndex),
    /// An outcome is outside its prediction's horizon. The delay is in milliseconds.
    Late(ClassIndex, Millis),
    Duplicate(DuplicateKind),
    /// Follows the [`Change::Duplicate`] of a prediction, for the detection of reused ids.
    RepeatedPrediction(PredictionRepeat),
    /// A prediction that was counted as a [`Change::RepeatedPrediction`] has been withdrawn.
    RetractedRepeat(PredictionRepeat),
    /// Events up to these times were received, whatever the join made of them.
    EventTimes(EventTimes),
    /// The pair changes since the last event or case, which no event caused, are those of this id. It is emitted only for a
    /// model with features, and never leaves the join.
    CaseFinished(IdHash),
}

/// The times of the latest prediction and the latest outcome among some events. `None` if there was none with a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventTimes {
    pub last_prediction: Option<Millis>,
    pub last_outcome: Option<Millis>,
}

impl EventTimes {
    /// The event times that a prediction or a labelled pair implies.
    pub fn from_change(change: Change) -> Self {
        match change {
            Change::Prediction(prediction, _) => Self { last_prediction: prediction.known_time(), last_outcome: None },
            Change::Pair(_, pair, _) if !pair.defaulted => {
                Self { last_prediction: None, last_outcome: pair.known_time() }
            }
            _ => Self::default(),
        }
    }

    /// `known_at` replaces the time of the event's outcome.
    #[inline(always)]
    pub fn observe_event(&mut self, event: &Event, known_at: Option<Millis>) {
        let time = (!event.has_flag(Event::MISSING_TIME)).then_some(event.time);
        if event.predicted != NO_CLASS
            && let Some(time) = time
        {
            self.last_prediction = Some(self.last_prediction.unwrap_or(time).max(time));
        }
        if event.actual != NO_CLASS
            && let Some(time) = known_at.or(time)
        {
            self.last_outcome = Some(self.last_outcome.unwrap_or(time).max(time));
        }
    }
}
