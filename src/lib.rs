//! Joins a classifier's predictions with their delayed labels, and alerts when a class's recall collapses.
//!
//! The library exists for the `recallmon` binary. Its modules are layers, each of which imports only those before it:
//! `util`, `types`, `config`, `stats`, `decode`, `engine`, `batch`, `source`, `storage`, `report`, `daemon`, `cluster`, `cli`.
//! `docs/architecture.md` follows an event through them.

#![warn(missing_docs, unreachable_pub)]

mod batch;
mod cli;
mod cluster;
mod config;
mod daemon;
mod decode;
mod engine;
mod report;
mod source;
mod stats;
mod storage;
pub mod testing;
mod types;
mod util;

pub use cli::main;
