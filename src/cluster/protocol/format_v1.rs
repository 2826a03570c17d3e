//! Migrates partition snapshots and checkpoints from format 1. Its messages are read by the aliases in `format.rs`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::aggregate_state::AggregateState;
use super::message::{MessageDecodeError, SourcePosition, decode_message};
use super::partition_state::PartitionState;
use super::publish_schedule::PublishSchedule;
use crate::storage::Migratable;
use crate::storage::format::v1;
use crate::storage::state::durable::DurableState;
use crate::storage::state::wal_entry::EntryTime;

/// A partition's snapshot in format 1.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PartitionSnapshot {
    #[serde(rename = "ledger")]
    state: v1::DaemonState,
    #[serde(rename = "next")]
    next_offset: i64,
    #[serde(rename = "moment")]
    last_tick: Option<EntryTime>,
    #[serde(rename = "marks")]
    last_positions: BTreeMap<String, BTreeMap<i32, SourcePosition>>,
}

impl Migratable for PartitionState {
    type Format1 = PartitionSnapshot;
}

impl From<PartitionSnapshot> for PartitionState {
    fn from(PartitionSnapshot { state, next_offset, last_tick, last_positions }: PartitionSnapshot) -> Self {
        let (state, join, encoder) = state.migrate();
        Self {
            join,
            encoder,
            idempotency_keys: state.idempotency_keys,
            clock: state.clock,
            next_offset,
            last_tick,
            tick_interval: 0,
            publish_schedule: PublishSchedule::default(),
            buffered_count: 0,
            last_positions,
        }
    }
}

/// Whether `bytes` start with the version number of format 1.
pub(super) fn is_format_1(bytes: &[u8]) -> bool {
    bytes.starts_with(&1_u32.to_le_bytes())
}

/// Decodes the concatenated chunks of a format-1 checkpoint.
pub(super) fn decode_checkpoint(bytes: &[u8]) -> Result<(AggregateState, DurableState), MessageDecodeError> {
    let (aggregate_state, stored_state): (AggregateState, v1::DaemonState) = decode_message(bytes)?;
    let (durable_state, ..) = stored_state.migrate();
    Ok((aggregate_state, durable_state))
}
