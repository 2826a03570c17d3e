//! A daemon's snapshot, and the entries of its write-ahead log.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::decode::IdKey;
use crate::engine::{Aggregator, BaselineReset, ExpectedIntervals, JoinOperator};
use crate::source::correlation::Correlator;
use crate::source::partition::PartitionOffset;
use crate::source::pull::position::PullPosition;
use crate::source::write_batch::{IdempotencyKey, SourceBatch, SourceTotals};
use crate::storage::format::impl_stored;
use crate::storage::snapshot::SnapshotContent;
use crate::storage::state::daemon::{DaemonState, JoinState};
use crate::storage::state::durable::DurableState;
use crate::storage::state::idempotency_keys::{IdempotencyKeyStore, KeysBeforeReset};
use crate::storage::state::outbox::{Outbox, OutboxUpdate};
use crate::storage::state::source_expiry::SourceUsage;
use crate::storage::state::wal_entry::{Command, EntryTime, WalEntry};
use crate::types::event::IdHash;
use crate::types::model::ModelSpecs;
use crate::util::clock::StepFilteredClock;
use crate::util::time::Millis;

impl_stored! {
    DaemonState => StoredDaemonState,
    JoinState => StoredJoinState,
    DurableState => StoredDurableState,
    IdempotencyKeyStore => StoredIdempotencyKeyStore,
    KeysBeforeReset => StoredKeysBeforeReset,
    SourceUsage => StoredSourceUsage,
    EntryTime => StoredEntryTime,
    WalEntry => StoredWalEntry,
    Command => StoredCommand,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DaemonState")]
struct StoredDaemonState(DurableState, JoinState);

#[derive(Serialize, Deserialize)]
#[serde(remote = "JoinState", deny_unknown_fields)]
struct StoredJoinState {
    operator: JoinOperator,
    correlator: Correlator<String>,
}

/// A [`DaemonState`] at one instant. It shares the join's cases, and has the other parts already encoded.
pub(crate) struct FrozenDaemonState {
    pub operator: JoinOperator,
    durable_state: Vec<u8>,
    correlator: Vec<u8>,
}

impl FrozenDaemonState {
    pub(crate) fn new(state: &DurableState, join: &mut JoinState) -> io::Result<Self> {
        let mut frozen = Self { operator: join.operator.share(), durable_state: Vec::new(), correlator: Vec::new() };
        state.encode(&mut frozen.durable_state)?;
        join.correlator.encode(&mut frozen.correlator)?;
        Ok(frozen)
    }
}

/// Writes the same bytes as `StoredDaemonState`.
impl SnapshotContent for FrozenDaemonState {
    fn encode(&self, writer: &mut impl Write) -> io::Result<()> {
        const ARRAY_OF_TWO: u8 = 0x92;
        const MAP_OF_TWO: u8 = 0x82;
        writer.write_all(&[ARRAY_OF_TWO])?;
        writer.write_all(&self.durable_state)?;
        writer.write_all(&[MAP_OF_TWO])?;
        "operator".encode(writer)?;
        self.operator.encode(writer)?;
        "correlator".encode(writer)?;
        writer.write_all(&self.correlator)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DurableState", deny_unknown_fields)]
struct StoredDurableState {
    id_key: IdKey,
    aggregator: Aggregator,
    sources: BTreeMap<String, SourceTotals>,
    source_usage: SourceUsage,
    offsets: BTreeMap<(String, i32), PartitionOffset>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pull_positions: BTreeMap<String, PullPosition>,
    idempotency_keys: IdempotencyKeyStore,
    clock: StepFilteredClock,
    #[serde(default)]
    outbox: Outbox,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "IdempotencyKeyStore", deny_unknown_fields)]
struct StoredIdempotencyKeyStore {
    #[serde(alias = "newer")]
    current_generation: HashMap<IdHash, u32>,
    #[serde(alias = "older")]
    previous_generation: HashMap<IdHash, u32>,
    #[serde(alias = "newer_since")]
    generation_start_uptime: Millis,
    #[serde(default)]
    before_resets: Vec<KeysBeforeReset>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "KeysBeforeReset", deny_unknown_fields)]
struct StoredKeysBeforeReset {
    keys: HashMap<IdHash, u32>,
    reset_models: BTreeSet<String>,
    reset_uptime: Millis,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SourceUsage")]
struct StoredSourceUsage(BTreeMap<String, (Millis, Millis)>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "EntryTime", deny_unknown_fields)]
struct StoredEntryTime {
    #[serde(alias = "wall")]
    wall_time: Millis,
    uptime: Millis,
    #[serde(alias = "progress")]
    watermark: Millis,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "WalEntry", deny_unknown_fields)]
struct StoredWalEntry {
    #[serde(alias = "moment")]
    time: EntryTime,
    #[serde(alias = "action")]
    command: Command,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Command", deny_unknown_fields)]
enum StoredCommand {
    Ingest {
        #[serde(alias = "deliveries")]
        batches: Vec<SourceBatch>,
        #[serde(alias = "cursors")]
        offsets: Vec<PartitionOffset>,
        #[serde(alias = "retry_keys")]
        idempotency_keys: Vec<IdempotencyKey>,
    },
    Advance,
    Configure {
        models: ModelSpecs,
        #[serde(alias = "reset")]
        reset_models: Vec<String>,
    },
    #[serde(alias = "Expect")]
    SetExpectedIntervals(ExpectedIntervals),
    #[serde(alias = "Accept")]
    ResetBaseline(BaselineReset),
    UpdateOutbox(OutboxUpdate),
}
