//! Operating the daemon: backfills, retractions, history, pull sources, notifications, and the limits on reports and names.

mod backfill_identity;
mod backfill_reruns;
mod dropped_events;
mod history;
mod name_expiry;
mod notifications;
mod output_text;
mod pull_cluster;
mod pull_command;
mod pull_path;
mod queries;
mod series_budget;
mod spill_errors;
#[path = "../support/mod.rs"]
mod support;
mod undo;
