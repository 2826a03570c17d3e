//! Consumes all partitions of the configured topics, starting at the offsets in the WAL.
//!
//! A prediction and its outcome may be on any two partitions, so a single daemon reads all of them and joins no consumer
//! group. A replica of a cluster reads the partitions of its [`assignment::PartitionAssignment`].

mod batch_builder;
pub(crate) mod client;
pub(crate) mod connection_errors;
pub(crate) mod connector;
mod consumer_loop;
mod events;
mod message;
mod metadata;
mod oauth;
pub(crate) mod reader;
mod record;
mod registry;
pub(crate) mod sample;
mod schema_cache;
pub(crate) mod tracker;
