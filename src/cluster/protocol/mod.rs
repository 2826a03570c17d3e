//! The cluster's messages and state machines. Nothing here does I/O or reads a clock.
//!
//! Each function returns the messages to publish, so the Kafka threads and the simulation run the same code.

pub(crate) mod aggregate_state;
pub(crate) mod checkpoint;
pub(crate) mod checkpoint_schedule;
pub(crate) mod exchanges;
mod format;
mod format_v1;
pub(crate) mod history_blocks;
pub(crate) mod leader;
pub(crate) mod message;
pub(crate) mod model_cases;
pub(crate) mod partition_state;
pub(crate) mod publish_schedule;
pub(crate) mod publisher;
pub(crate) mod routing;
pub(crate) mod tick_schedule;
pub(crate) mod watermark_throttle;
