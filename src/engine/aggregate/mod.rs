//! Aggregates the join's changes into windows, counters and alarms.

pub(crate) mod aggregator;
mod group;
pub(crate) mod history;
pub(crate) mod model;
pub(crate) mod model_expiry;
pub(crate) mod recent_misses;
pub(crate) mod settings;
