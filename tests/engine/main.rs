//! The join, the windows and the measures, through `eval` and through the daemon.

mod ambiguous_scores;
mod commands;
mod examples;
mod join;
mod large_logs;
mod order;
mod resends;
mod retraction;
mod reused_ids;
#[path = "../support/mod.rs"]
mod support;
mod windows;
