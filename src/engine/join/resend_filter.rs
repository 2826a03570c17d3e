//! Recognises the resent events of a case that has expired, by its fingerprint.

use super::JoinContext;
use super::fingerprint::Fingerprint;
use super::outcome::Outcome;
use super::spill::expired_ids::ModelExpiredIds;
use super::table::Shard;
use super::table::as_of::derive_decision_id;
use crate::engine::change::{Change, DuplicateKind, Prediction};
use crate::types::event::{Event, NO_CLASS};
use crate::types::model::JoinMode;

/// Whether `event` belongs to a case that has expired. If so, it has been counted and must not be applied to `shard`.
#[inline]
pub(crate) fn filter_expired(
    event: &Event,
    shard: &Shard,
    context: &JoinContext,
    expired_ids: &mut ModelExpiredIds,
    emit: &mut impl FnMut(Change),
) -> bool {
    let is_as_of = context.spec.join == JoinMode::AsOf && !event.has_flag(Event::ROW_ID);
    let has_prediction = event.predicted != NO_CLASS;
    let may_be_expired =
        if is_as_of { has_prediction && event.time < context.expiry_watermark } else { !shard.is_in_memory(event.id) };
    if !may_be_expired || !event.has_flag(Event::HAS_ID) || context.outcome.is_format_1 {
        return false;
    }
    let id = if is_as_of { derive_decision_id(event.id, event.time) } else { event.id };
    let Some(fingerprint) = expired_ids.get(id) else { return false };
    let Some(prediction_time) = fingerprint.get_prediction_time() else { return false };

    // Format 1 had no fingerprints, so a case may have been created after its id had expired.
    if shard.get_case(id).is_some() {
        return false;
    }

    if has_prediction {
        emit(Change::Duplicate(DuplicateKind::Duplicate));
    }
    if has_prediction && !event.has_flag(Event::ROW_ID) {
        let has_own_time = !event.has_flag(Event::HAS_INGESTION_TIME);
        let new = Fingerprint::from_prediction(&Prediction::from_event(event), has_own_time);
        emit(Change::RepeatedPrediction(fingerprint.classify_repeat(new)));
    }
    let outcome = (event.actual != NO_CLASS).then(|| Outcome::from_event(event, &context.outcome));
    match outcome {
        Some(outcome) if fingerprint.has_outcome(outcome.class) => emit(Change::Duplicate(DuplicateKind::Duplicate)),
        Some(outcome) => {
            emit(Change::Late(outcome.class, outcome.time - prediction_time));
            expired_ids.insert(id, fingerprint.with_outcome(outcome.class));
        }
        None => {}
    }
    true
}
