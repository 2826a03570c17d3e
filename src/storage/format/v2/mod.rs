//! Format 2, the current one.
//!
//! An `alias` is the name that a field or variant had in format 1, and a field with a `default` did not exist in it.

mod aggregates;
mod changes;
mod detector;
mod detector_scan;
mod history;
mod join;
mod outbox;
mod paged_map;
mod predicted_rate;
mod pull;
mod retraction;
mod root_cause;
mod sources;
pub(crate) mod state;
mod types;
mod windows;
