//! The engine as a service. Sources feed one writer, which logs and applies their events; the HTTP server reads the state.

mod admission;
mod background_task;
mod checkpoint_policy;
mod checkpointer;
mod commit_group;
pub(crate) mod handle;
mod history_query;
pub(crate) mod ingest_loop;
mod join_maintainer;
pub(crate) mod liveness;
mod memory_budget;
pub(crate) mod notifier;
pub(crate) mod pull_host;
mod rejection_log;
pub(crate) mod root_cause;
pub(crate) mod server;
pub(crate) mod shared;
pub(crate) mod status;
pub(crate) mod writer;
