//! What a case keeps so that an event can be withdrawn: the events that lost to others, and how often each was repeated.

use smallvec::SmallVec;

use crate::engine::change::{CHAMPION_DIMENSION, Prediction};
use crate::engine::join::case::Case;
use crate::engine::join::outcome::{ANONYMOUS_SOURCE, Outcome, OutcomeContext, SourceCode, UNKNOWN_SOURCE};
use crate::types::model::ModelSpec;
use crate::types::score::Score;

/// The most superseded predictions, and the most superseded outcomes, that one case keeps. The oldest is dropped first.
const MAX_SUPERSEDED_EVENTS: usize = 16;

/// Whether the join records the copies of a batch's events.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum CopyTracking {
    /// Nothing can be retracted, as in `eval`.
    #[default]
    Disabled,
    /// An event that its case already has counts as one more copy.
    NewDelivery,
    /// The same delivery has arrived before, so its events add no copy.
    RepeatedDelivery,
}

impl CopyTracking {
    /// `repeat_count` after one more duplicate.
    pub fn count_duplicate(self, repeat_count: u8) -> u8 {
        repeat_count.saturating_add(u8::from(self == Self::NewDelivery))
    }
}

/// The events of a case that do not count while the ones that replaced them do. Both lists are oldest first.
#[derive(Clone, Debug, Default)]
pub struct SupersededEvents {
    pub predictions: Vec<PredictionCopy>,
    /// Each ties with one of the case's outcomes.
    pub outcomes: Vec<Outcome>,
}

/// One distinct prediction of an id.
#[derive(Clone, Copy, Debug)]
pub struct PredictionCopy {
    pub prediction: Prediction,
    /// The prediction had no time of its own.
    pub has_ingestion_time: bool,
    /// How many further deliveries have sent it.
    pub repeat_count: u8,
}

impl SupersededEvents {
    /// Whether no event is kept.
    pub fn is_empty(&self) -> bool {
        self.predictions.is_empty() && self.outcomes.is_empty()
    }

    /// The size on the heap, in bytes.
    pub fn memory_size(&self) -> usize {
        size_of_val(&self.predictions[..]) + size_of_val(&self.outcomes[..])
    }
}

impl PredictionCopy {
    /// Whether both may stem from one record. The classes of two scores are not compared, since the threshold may differ.
    pub fn matches_record(&self, other: &Self) -> bool {
        let is_same_time = self.has_ingestion_time || self.prediction.time == other.prediction.time;
        self.has_ingestion_time == other.has_ingestion_time && is_same_time && self.has_same_output(other)
    }

    /// Whether the scores are equal or, if either has none, the classes. An ambiguous score may stand for any number.
    pub fn has_same_output(&self, other: &Self) -> bool {
        let [left, right] = [&self.prediction, &other.prediction];
        if left.score == Score::NONE || right.score == Score::NONE {
            left.class == right.class
        } else {
            left.score == right.score || left.score == Score::AMBIGUOUS || right.score == Score::AMBIGUOUS
        }
    }

    /// Whether the two differ at most in their ingestion times, and in what a challenger inherits from its champion.
    pub fn is_duplicate_of(&self, other: &Self, spec: &ModelSpec) -> bool {
        let mut prediction = Prediction { time: other.prediction.time, ..self.prediction };
        if spec.outcomes_of.is_some() {
            prediction.censored = other.prediction.censored;
            prediction.segments[CHAMPION_DIMENSION] = other.prediction.segments[CHAMPION_DIMENSION];
        }
        self.matches_record(other) && prediction == other.prediction
    }
}

fn push_bounded<T>(list: &mut Vec<T>, item: T) {
    if list.len() == MAX_SUPERSEDED_EVENTS {
        list.remove(0);
    }
    list.reserve_exact(1);
    list.push(item);
}

/// Adds `old`, which the tied outcome `new` replaces, to `superseded`. If `new` is a resend that is current again, its
/// earlier copy leaves the list.
pub(crate) fn supersede_outcome(
    superseded: &mut Vec<Outcome>,
    old: Outcome,
    new: &mut Outcome,
    tracking: CopyTracking,
) {
    let is_earlier_copy = |other: &Outcome| other.ties_with(new) && other.has_same_label(new);
    if tracking == CopyTracking::RepeatedDelivery
        && let Some(index) = superseded.iter().rposition(is_earlier_copy)
    {
        new.repeat_count = superseded.remove(index).repeat_count;
    }
    push_bounded(superseded, old);
}

/// The index of the outcome that most likely stands for the copy of `event` that was sent under `source`.
///
/// The candidates are the superseded outcomes and then the others. With `is_counted`, an outcome of another event
/// qualifies only if it has counted a repeat.
pub(super) fn find_outcome_copy<'a>(
    candidates: impl Iterator<Item = &'a Outcome>,
    event: &Outcome,
    source: SourceCode,
    is_counted: bool,
) -> Option<usize> {
    let record_time = event.get_record_time();
    let compute_rank = |other: &Outcome| {
        let has_record_time = other.get_record_time() == record_time;
        let is_own = has_record_time && [event.source, source, UNKNOWN_SOURCE].contains(&other.source);
        // The join drops a resend under a new timestamp, and counts it on the outcome that it repeats.
        let may_absorb_resend = (has_record_time || record_time.is_none()) && (!is_counted || other.repeat_count > 0);
        // A retraction has a later timestamp than the event had, so the latest candidate must win without a match too.
        let rank = (is_own, other.source == event.source, other.time == event.time, other.source == source, other.time);
        (other.has_same_label(event) && (is_own || may_absorb_resend)).then_some(rank)
    };
    let ranks = candidates.enumerate().filter_map(|(index, other)| Some((compute_rank(other)?, index)));
    ranks.max().map(|(_, index)| index)
}

/// Whether `other` is any copy of the outcome `event`. Without a time, those of two named sources are distinct events.
pub(crate) fn is_outcome_copy(other: &Outcome, event: &Outcome) -> bool {
    let is_unnamed = |source| [UNKNOWN_SOURCE, ANONYMOUS_SOURCE].contains(&source);
    let is_same_source = other.source == event.source || is_unnamed(other.source) || is_unnamed(event.source);
    let record_time = event.get_record_time();
    other.has_same_label(event) && other.get_record_time() == record_time && (record_time.is_some() || is_same_source)
}

impl Case {
    /// Whether the packed record and the list of earlier outcomes lack a part of the case.
    #[inline(always)]
    pub fn has_copies(&self) -> bool {
        self.prediction_repeat_count > 0
            || self.superseded.is_some()
            || self.outcomes.last().is_some_and(|outcome| outcome.repeat_count > 0)
    }

    /// Counts `resend`, which is not stored, as a copy of the outcome from which its retraction will subtract one. That may
    /// be a superseded one.
    pub(in crate::engine::join) fn count_outcome_resend(&mut self, resend: &Outcome, context: &OutcomeContext) {
        let superseded = self.superseded.iter_mut().flat_map(|superseded| &mut superseded.outcomes);
        let mut candidates: SmallVec<&mut Outcome, 4> = superseded.chain(&mut self.outcomes).collect();
        if let Some(index) = find_outcome_copy(candidates.iter().map(|other| &**other), resend, context.source, false) {
            candidates[index].repeat_count = context.copy_tracking.count_duplicate(candidates[index].repeat_count);
        }
    }

    /// The prediction that counts. `None` if there is none.
    pub fn get_prediction_copy(&self) -> Option<PredictionCopy> {
        Some(PredictionCopy {
            prediction: self.prediction?,
            has_ingestion_time: self.prediction_has_ingestion_time,
            repeat_count: self.prediction_repeat_count,
        })
    }

    /// Makes `copy` the prediction that counts. It emits no change.
    pub fn set_prediction_copy(&mut self, copy: Option<PredictionCopy>) {
        self.prediction = copy.map(|copy| copy.prediction);
        self.prediction_has_ingestion_time = copy.is_some_and(|copy| copy.has_ingestion_time);
        self.prediction_repeat_count = copy.map_or(0, |copy| copy.repeat_count);
    }

    /// The superseded predictions, and then the one that counts.
    pub fn list_prediction_copies(&self) -> SmallVec<PredictionCopy, 2> {
        let superseded = self.superseded.iter().flat_map(|superseded| &superseded.predictions);
        superseded.copied().chain(self.get_prediction_copy()).collect()
    }

    /// Stores `winner` as the prediction that counts, and records `loser` as a duplicate or as superseded.
    #[cold]
    pub fn resolve_predictions(
        &mut self,
        mut winner: PredictionCopy,
        loser: PredictionCopy,
        spec: &ModelSpec,
        tracking: CopyTracking,
    ) {
        let is_decoded_again = tracking == CopyTracking::RepeatedDelivery && loser.matches_record(&winner);
        let mut superseded = self.superseded.iter_mut().flat_map(|superseded| &mut superseded.predictions);
        if tracking == CopyTracking::Disabled {
            // `eval` keeps only the winner.
        } else if let Some(earlier) = superseded.find(|earlier| earlier.is_duplicate_of(&loser, spec)) {
            earlier.repeat_count = tracking.count_duplicate(earlier.repeat_count);
        } else if is_decoded_again || loser.is_duplicate_of(&winner, spec) {
            winner.repeat_count = tracking.count_duplicate(winner.repeat_count.max(loser.repeat_count));
        } else {
            push_bounded(&mut self.superseded.get_or_insert_default().predictions, loser);
        }
        self.set_prediction_copy(Some(winner));
    }
}
