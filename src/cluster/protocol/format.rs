//! The stored form of the cluster's messages, checkpoints and partition snapshots; see [`crate::storage::format`].

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::cluster::protocol::aggregate_state::{AggregateState, PartitionProgress};
use crate::cluster::protocol::checkpoint::CheckpointChunk;
use crate::cluster::protocol::message::{
    ChangelogMessage, IngestCommit, MessageOrigin, PartitionMessage, SourceBatchStats, SourcePosition,
};
use crate::cluster::protocol::model_cases::ModelsWithCases;
use crate::cluster::protocol::partition_state::PartitionState;
use crate::cluster::protocol::publish_schedule::PublishSchedule;
use crate::decode::RejectionReason;
use crate::engine::{BatchSummary, ChangeBatch, ChangeEncoder, MigratedCase, MigratedFingerprints, WatermarkHold};
use crate::source::correlation::ExchangeBatch;
use crate::source::partition::PartitionOffset;
use crate::source::pull::position::PositionUpdate;
use crate::source::write_batch::{IdempotencyKey, is_zero};
use crate::storage::format::encoding::plain_bytes;
use crate::storage::format::impl_stored;
use crate::storage::state::daemon::JoinState;
use crate::storage::state::idempotency_keys::IdempotencyKeyStore;
use crate::storage::state::wal_entry::{Command, EntryTime};
use crate::types::event::EventBatch;
use crate::types::model::ModelSpecs;
use crate::types::retraction::RetractionCounts;
use crate::util::clock::StepFilteredClock;
use crate::util::time::Millis;

impl_stored! {
    CheckpointChunk => StoredCheckpointChunk,
    AggregateState => StoredAggregateState,
    PartitionProgress => StoredPartitionProgress,
    PartitionMessage => StoredPartitionMessage,
    MessageOrigin => StoredMessageOrigin,
    SourcePosition => StoredSourcePosition,
    ChangelogMessage => StoredChangelogMessage,
    IngestCommit => StoredIngestCommit,
    SourceBatchStats => StoredSourceBatchStats,
    ModelsWithCases => StoredModelsWithCases,
    PartitionState => StoredPartitionState,
    PublishSchedule => StoredPublishSchedule,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CheckpointChunk", deny_unknown_fields)]
struct StoredCheckpointChunk {
    #[serde(alias = "checkpoint")]
    checkpoint_id: u64,
    #[serde(alias = "next")]
    next_offset: i64,
    index: usize,
    #[serde(alias = "of")]
    chunk_count: usize,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "AggregateState", deny_unknown_fields)]
struct StoredAggregateState {
    #[serde(alias = "next")]
    next_offset: i64,
    partitions: Vec<PartitionProgress>,
    #[serde(alias = "gaps")]
    gap_count: u64,
    #[serde(alias = "parts")]
    pending_parts: BTreeMap<(i32, u64), (i64, Vec<ChangeBatch>)>,
    #[serde(alias = "moment")]
    entry_time: EntryTime,
    #[serde(default)]
    models_with_cases: ModelsWithCases,
    #[serde(default)]
    last_activity_offset: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "PartitionProgress", deny_unknown_fields)]
struct StoredPartitionProgress {
    #[serde(alias = "counted")]
    next_offset: i64,
    #[serde(alias = "heard")]
    last_tick_time: Millis,
    #[serde(alias = "forwarded")]
    source_watermark: Millis,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "PartitionMessage", deny_unknown_fields)]
enum StoredPartitionMessage {
    Configure {
        #[serde(alias = "moment")]
        entry_time: EntryTime,
        models: ModelSpecs,
    },
    Tick {
        #[serde(alias = "moment")]
        entry_time: EntryTime,
        #[serde(alias = "holds")]
        watermark_holds: BTreeMap<String, WatermarkHold>,
        #[serde(default)]
        tick_interval: Millis,
    },
    Events {
        batch: EventBatch,
        origin: MessageOrigin,
    },
    Exchanges {
        source: String,
        batch: ExchangeBatch,
        origin: MessageOrigin,
    },
    Cases {
        cases: Vec<MigratedCase>,
        #[serde(alias = "key")]
        idempotency_key: IdempotencyKey,
    },
    Fingerprints(MigratedFingerprints),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "MessageOrigin", deny_unknown_fields)]
enum StoredMessageOrigin {
    Http(Option<IdempotencyKey>),
    Kafka {
        topic: String,
        #[serde(with = "plain_bytes")]
        positions: Vec<SourcePosition>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SourcePosition", deny_unknown_fields)]
struct StoredSourcePosition {
    partition: i32,
    #[serde(alias = "restarts")]
    log_epoch: u32,
    offset: i64,
    index: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ChangelogMessage", deny_unknown_fields)]
enum StoredChangelogMessage {
    Changes {
        partition: i32,
        offset: i64,
        #[serde(default, skip_serializing_if = "is_zero")]
        buffered_count: u64,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        requests_tick: bool,
        #[serde(alias = "sender")]
        replica_id: u64,
        #[serde(alias = "parts_left")]
        remaining_parts: usize,
        changes: Box<ChangeBatch>,
        #[serde(alias = "time")]
        last_tick_time: Millis,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        rejected: Vec<(String, BTreeMap<RejectionReason, u64>)>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        skipped_count: Option<i64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retraction_results: Option<(u64, RetractionCounts)>,
    },
    #[serde(alias = "Receipt")]
    IngestCommit(IngestCommit),
    #[serde(alias = "Act")]
    Control {
        #[serde(alias = "moment")]
        entry_time: Option<EntryTime>,
        #[serde(alias = "sender")]
        replica_id: u64,
        #[serde(alias = "action")]
        command: Command,
        #[serde(default)]
        tick_interval: Millis,
    },
    Wakeup,
    CheckpointRequest,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "IngestCommit", deny_unknown_fields)]
struct StoredIngestCommit {
    #[serde(alias = "deliveries")]
    source_batches: Vec<SourceBatchStats>,
    #[serde(alias = "retry_key")]
    idempotency_key: Option<IdempotencyKey>,
    #[serde(alias = "cursors")]
    offsets: Vec<PartitionOffset>,
    #[serde(alias = "progress")]
    source_watermark: Option<(Vec<i32>, Millis)>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SourceBatchStats", deny_unknown_fields)]
struct StoredSourceBatchStats {
    source: String,
    #[serde(alias = "accepted")]
    accepted_count: u64,
    #[serde(alias = "rejected")]
    rejected_counts: BTreeMap<RejectionReason, u64>,
    #[serde(alias = "received")]
    received_at: Millis,
    #[serde(alias = "heard")]
    summary: BatchSummary,
    #[serde(default, skip_serializing_if = "is_zero")]
    dropped_count: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    position_update: Option<PositionUpdate>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "PublishSchedule", deny_unknown_fields)]
struct StoredPublishSchedule {
    event_count: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ModelsWithCases")]
struct StoredModelsWithCases(BTreeMap<i32, BTreeSet<String>>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "PartitionState", deny_unknown_fields)]
struct StoredPartitionState {
    join: JoinState,
    encoder: ChangeEncoder,
    idempotency_keys: IdempotencyKeyStore,
    clock: StepFilteredClock,
    next_offset: i64,
    #[serde(default)]
    publish_schedule: PublishSchedule,
    #[serde(default)]
    buffered_count: u64,
    last_tick: Option<EntryTime>,
    #[serde(default)]
    tick_interval: Millis,
    last_positions: BTreeMap<String, BTreeMap<i32, SourcePosition>>,
}
