//! The cluster's Kafka clients, internal topics and checkpoints.

pub(crate) mod checkpoint;
pub(crate) mod client;
pub(crate) mod producer;
pub(crate) mod topics;
