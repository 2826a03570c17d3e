//! Specs, times and events for the engine's unit tests. Every model is named `m`.

use std::sync::Arc;

use bytemuck::Zeroable;

use super::TimeContext;
use super::change::{Pair, Prediction};
use crate::config::{Config, ModelFlags};
use crate::types::event::{BatchModel, BatchOrigin, Event, EventBatch, NO_CLASS};
use crate::types::model::{ClassIndex, ModelSpec, ModelSpecs};
use crate::types::score::Score;
use crate::util::time::{DAY, Millis};

pub(crate) const START_TIME: Millis = 20_000 * DAY;

/// `settings` is the body of the model's TOML table.
pub(crate) fn parse_specs(settings: &str) -> ModelSpecs {
    Config::parse(&format!("[model.m]\n{settings}"), &ModelFlags::default()).unwrap().models
}

pub(crate) fn parse_spec(settings: &str) -> Arc<ModelSpec> {
    parse_specs(settings).get("m").unwrap().clone()
}

/// The time of a daemon that started at [`START_TIME`], and has read all its inputs.
pub(crate) fn create_time(uptime: Millis) -> TimeContext {
    let now = START_TIME + uptime;
    TimeContext { now, uptime, watermark: now, filtered_time: now }
}

/// `offset` is the event time, from [`START_TIME`].
pub(crate) fn create_prediction_event(id: u32, offset: Millis, predicted: ClassIndex) -> Event {
    let hash = id.wrapping_mul(0x9E37_79B9);
    Event {
        id: [hash, hash.rotate_left(11), hash.rotate_left(22)],
        flags: Event::HAS_ID,
        time: START_TIME + offset,
        predicted,
        actual: NO_CLASS,
        score: Score::NONE,
        weight: 1.0,
        ..Event::zeroed()
    }
}

pub(crate) fn create_outcome_event(id: u32, offset: Millis, actual: ClassIndex) -> Event {
    Event { actual, ..create_prediction_event(id, offset, NO_CLASS) }
}

pub(crate) fn create_batch(events: impl IntoIterator<Item = Event>) -> EventBatch {
    EventBatch {
        models: vec![BatchModel { name: "m".into(), segments: Vec::new() }],
        events: events.into_iter().collect(),
        origin: Some(BatchOrigin::default()),
        ..EventBatch::default()
    }
}

/// Returns the spec of a two-class model with default settings.
pub(crate) fn create_spec() -> ModelSpec {
    ModelSpec::clone(&parse_spec(""))
}

/// Returns a prediction of weight 1, without a score or segments.
pub(crate) fn create_prediction(time: Millis, class: ClassIndex) -> Prediction {
    Prediction {
        time,
        class,
        censored: false,
        score: Score::NONE,
        weight: 1.0,
        value: 0.0,
        segments: Default::default(),
    }
}

/// Returns a pair with an explicit outcome.
pub(crate) fn create_pair(outcome_time: Millis, actual: ClassIndex) -> Pair {
    Pair { actual, outcome_time, defaulted: false }
}
