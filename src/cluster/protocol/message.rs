//! The messages of the internal topics, and their encoding.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::decode::RejectionReason;
use crate::engine::{BatchSummary, ChangeBatch, MigratedCase, MigratedFingerprints, WatermarkHold};
use crate::source::correlation::ExchangeBatch;
use crate::source::partition::PartitionOffset;
use crate::source::pull::position::PositionUpdate;
use crate::source::write_batch::IdempotencyKey;
use crate::storage::FORMAT_VERSION;
use crate::storage::state::wal_entry::{Command, EntryTime};
use crate::types::event::{EventBatch, IdHash};
use crate::types::model::{MAX_SEGMENT_VALUES, ModelSpec, ModelSpecs};
use crate::types::retraction::RetractionCounts;
use crate::util::msgpack;
use crate::util::time::Millis;

/// A message of the events topic.
///
/// A partition's join depends only on these, so any replica that replays them emits the same changes at the same offsets.
pub(crate) enum PartitionMessage {
    /// The leader's model settings.
    Configure { entry_time: EntryTime, models: ModelSpecs },
    /// The leader's time, and by model the holds of stalled sources. The next tick is due within `tick_interval`.
    Tick { entry_time: EntryTime, watermark_holds: BTreeMap<String, WatermarkHold>, tick_interval: Millis },
    /// Decoded events.
    Events { batch: EventBatch, origin: MessageOrigin },
    /// Model server requests and responses, for the partition's correlator.
    Exchanges { source: String, batch: ExchangeBatch, origin: MessageOrigin },
    /// Cases that are migrated from a single daemon.
    Cases { cases: Vec<MigratedCase>, idempotency_key: IdempotencyKey },
    /// Fingerprints of expired ids that are migrated from a single daemon.
    Fingerprints(MigratedFingerprints),
}

impl PartitionMessage {
    /// Creates a [`Self::Configure`] with the highest `max_segment_values`.
    ///
    /// Each join sees only some segment values, so only the aggregator can decide which ones exceed the limit.
    pub(crate) fn new_configure(entry_time: EntryTime, models: &ModelSpecs) -> Self {
        let raise_limit = |spec: &Arc<ModelSpec>| {
            Arc::new(ModelSpec { max_segment_values: MAX_SEGMENT_VALUES, ..ModelSpec::clone(spec) })
        };
        let models = match models {
            ModelSpecs::Any(spec) => ModelSpecs::Any(raise_limit(spec)),
            ModelSpecs::Named(specs) => {
                ModelSpecs::Named(specs.iter().map(|(name, spec)| (name.clone(), raise_limit(spec))).collect())
            }
        };
        Self::Configure { entry_time, models }
    }
}

/// Identifies a message's input, so that a join can distinguish a redelivery from an event that was sent twice.
pub(crate) enum MessageOrigin {
    /// A request. With `None`, the message is always applied.
    Http(Option<IdempotencyKey>),
    /// Records of a source topic, with one position for each event or exchange message.
    Kafka { topic: String, positions: Vec<SourcePosition> },
}

/// The position of an event in a source topic. It increases within a source partition.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, PartialOrd, bytemuck::Pod, bytemuck::Zeroable)]
pub(crate) struct SourcePosition {
    pub partition: i32,
    /// How many times the source partition's log had been replaced.
    pub log_epoch: u32,
    pub offset: i64,
    /// The event's index within its record.
    pub index: u64,
}

/// Source names, each with its counts of rejected rows.
pub(crate) type RejectedCounts = Vec<(String, BTreeMap<RejectionReason, u64>)>;

/// The request id of a retraction, and the results of one message's events.
pub(crate) type RetractionResults = (u64, RetractionCounts);

/// A message of the changes topic, which has one partition. Every replica applies all of them, in order.
pub(crate) enum ChangelogMessage {
    /// One part of the change set that the join of `partition` emitted for its messages up to `offset`.
    Changes {
        partition: i32,
        offset: i64,
        /// The change set also has the changes of this many messages just before `offset`.
        buffered_count: u64,
        /// The join may buffer its next changes until a tick, so the cluster is not idle.
        requests_tick: bool,
        replica_id: u64,
        /// 0 in the last part.
        remaining_parts: usize,
        changes: Box<ChangeBatch>,
        /// The wall time of the last tick that the join has applied.
        last_tick_time: Millis,
        /// The response rows that the correlator rejected. Empty except in the last part.
        rejected: RejectedCounts,
        /// `Some` if Kafka had deleted events that the join needed, with the number of offsets that it skipped before
        /// these. That number is 0 if they had been joined before, and only a rebuild lacked them.
        skipped_count: Option<i64>,
        /// `None` except in the last part of a retraction's changes.
        retraction_results: Option<RetractionResults>,
    },
    IngestCommit(IngestCommit),
    /// The leader's time or config, or any replica's baseline reset, for which `entry_time` is `None`.
    Control {
        entry_time: Option<EntryTime>,
        replica_id: u64,
        command: Command,
        /// The leader's next tick is due within this many milliseconds. 0 in a baseline reset.
        tick_interval: Millis,
    },
    /// Makes an idle leader tick at once.
    Wakeup,
    /// Makes the leader write a checkpoint, for a replica that cannot catch up from the last one.
    CheckpointRequest,
}

/// The record counts and source offsets of a write batch. It is published after Kafka has acknowledged the events.
pub(crate) struct IngestCommit {
    pub source_batches: Vec<SourceBatchStats>,
    pub idempotency_key: Option<IdempotencyKey>,
    pub offsets: Vec<PartitionOffset>,
    /// Cluster partitions, and the time up to which their source partitions have been routed. `None` for a request.
    pub source_watermark: Option<(Vec<i32>, Millis)>,
}

/// The record counts and the activity of one source in a write batch.
pub(crate) struct SourceBatchStats {
    pub source: String,
    pub accepted_count: u64,
    pub rejected_counts: BTreeMap<RejectionReason, u64>,
    pub received_at: Millis,
    pub summary: BatchSummary,
    pub dropped_count: u64,
    pub position_update: Option<PositionUpdate>,
}

/// The internal topic that a message is written to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    Events {
        partition: i32,
    },
    Changes,
    /// Compaction keeps the latest message of each `key`.
    State {
        key: String,
    },
}

/// An encoded message that is ready to be produced.
pub(crate) struct OutgoingMessage {
    pub destination: Destination,
    pub payload: Vec<u8>,
}

impl OutgoingMessage {
    /// Encodes `message` for `partition` of the events topic.
    pub(crate) fn for_partition(partition: i32, message: &PartitionMessage) -> Self {
        Self { destination: Destination::Events { partition }, payload: encode_message(message) }
    }

    /// Encodes `message` for every partition of the events topic.
    pub(crate) fn for_all_partitions(partition_count: i32, message: &PartitionMessage) -> Vec<Self> {
        let payload = encode_message(message);
        (0..partition_count)
            .map(|partition| Self { destination: Destination::Events { partition }, payload: payload.clone() })
            .collect()
    }

    /// Encodes `message` for the changes topic.
    pub(crate) fn for_changelog(message: &ChangelogMessage) -> Self {
        Self { destination: Destination::Changes, payload: encode_message(message) }
    }
}

/// A payload that this build cannot read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MessageDecodeError {
    #[error("it was written by a newer version of recallmon, or by another program")]
    UnknownVersion,
    #[error(transparent)]
    InvalidBody(#[from] msgpack::DecodeError),
}

/// The partition of `id`. It uses hash bits that the join's shards, indexes and Bloom filters do not use.
pub(crate) fn compute_partition(id: IdHash, partition_count: i32) -> usize {
    (((id[2] >> 8) % (1 << 20) * partition_count as u32) >> 20) as usize
}

/// Encodes `message` as the format version (4 bytes, little-endian), followed by MessagePack with field names.
pub(crate) fn encode_message(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = FORMAT_VERSION.to_le_bytes().to_vec();
    rmp_serde::encode::write_named(&mut bytes, message).expect("writing to a Vec cannot fail");
    bytes
}

/// Decodes the output of [`encode_message`], of this format version or an older one.
pub(crate) fn decode_message<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, MessageDecodeError> {
    match bytes.split_first_chunk() {
        Some((version, body)) if u32::from_le_bytes(*version) <= FORMAT_VERSION => Ok(msgpack::from_slice(body)?),
        _ => Err(MessageDecodeError::UnknownVersion),
    }
}
