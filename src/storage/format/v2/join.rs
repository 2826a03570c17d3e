//! The join's cases, spill runs and fingerprints. A spill page is a `StoredCaseChunk`.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::engine::TimeContext;
use crate::engine::change::{EventTimes, Prediction};
use crate::engine::join::case::Case;
use crate::engine::join::downtime::{DowntimeGap, DowntimeLog};
use crate::engine::join::feature_table::FeatureTable;
use crate::engine::join::maintenance::DeferredMaintenance;
use crate::engine::join::model::{ModelJoin, RetentionLimits};
use crate::engine::join::operator::JoinOperator;
use crate::engine::join::outcome::{Outcome, OutcomeDetails, SourceCode, TimestampKind};
use crate::engine::join::paged_map::PagedMap;
use crate::engine::join::retraction::copies::SupersededEvents;
use crate::engine::join::retraction::delivery_log::DeliveryLog;
use crate::engine::join::spill::bloom_filter::{BloomFilter, FilterBlock};
use crate::engine::join::spill::expired_ids::{ExpiredIds, FingerprintEntry, FingerprintRun};
use crate::engine::join::spill::store::SpillFile;
use crate::engine::join::spill_policy::SpillPolicy;
use crate::engine::join::table::Shard;
use crate::engine::join::table::as_of::{AsOfIndex, AsOfKey};
use crate::engine::join::table::chunk::{CaseChunk, MinTimestamps};
use crate::engine::join::table::chunk_slot::ChunkSlot;
use crate::engine::join::table::index::IdIndex;
use crate::engine::join::table::packed_case::{OptionalFields, PackedCase};
use crate::engine::join::table::spill_run::SpillRun;
use crate::engine::join::transfer::{MigratedCase, MigratedFingerprints};
use crate::storage::format::encoding::plain_bytes;
use crate::storage::format::impl_stored;
use crate::types::event::IdHash;
use crate::types::model::{ClassIndex, ModelSpec, ModelSpecs};
use crate::util::time::Millis;

impl_stored! {
    Case => StoredCase,
    DowntimeLog => StoredDowntimeLog,
    DowntimeGap => StoredDowntimeGap,
    ModelJoin => StoredModelJoin,
    RetentionLimits => StoredRetentionLimits,
    JoinOperator => StoredJoinOperator,
    Outcome => StoredOutcome,
    OutcomeDetails => StoredOutcomeDetails,
    TimestampKind => StoredTimestampKind,
    BloomFilter => StoredBloomFilter,
    ExpiredIds => StoredExpiredIds,
    FingerprintRun => StoredFingerprintRun,
    AsOfIndex => StoredAsOfIndex,
    CaseChunk => StoredCaseChunk,
    MinTimestamps => StoredMinTimestamps,
    Shard => StoredShard,
    SpillRun => StoredSpillRun,
    MigratedCase => StoredMigratedCase,
    MigratedFingerprints => StoredMigratedFingerprints,
}

/// A slot is stored as its chunk, with the patch applied.
impl Serialize for ChunkSlot {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_chunk().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ChunkSlot {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        CaseChunk::deserialize(deserializer).map(Self::Owned)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Case", deny_unknown_fields)]
struct StoredCase {
    prediction: Option<Prediction>,
    outcomes: SmallVec<Outcome, 2>,
    #[serde(alias = "overdue")]
    horizon_elapsed: bool,
    #[serde(alias = "maybe_resent")]
    possibly_redelivered: bool,
    #[serde(alias = "disputed")]
    has_conflict: bool,
    #[serde(default)]
    prediction_has_ingestion_time: bool,
    #[serde(default)]
    prediction_repeat_count: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    superseded: Option<Box<SupersededEvents>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DowntimeLog")]
struct StoredDowntimeLog(Vec<DowntimeGap>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "DowntimeGap", deny_unknown_fields)]
struct StoredDowntimeGap {
    uptime: Millis,
    duration: Millis,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ModelJoin", deny_unknown_fields)]
struct StoredModelJoin {
    spec: Arc<ModelSpec>,
    shards: Vec<Shard>,
    #[serde(default)]
    features: FeatureTable,
    expired_before: Millis,
    downtime: DowntimeLog,
    previous_limits: Option<(RetentionLimits, Millis)>,
    #[serde(skip)]
    event_times: EventTimes,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RetentionLimits", deny_unknown_fields)]
struct StoredRetentionLimits {
    horizon: Millis,
    lateness: Millis,
    retention: Millis,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "JoinOperator", deny_unknown_fields)]
struct StoredJoinOperator {
    settings: ModelSpecs,
    time: TimeContext,
    models: IndexMap<String, ModelJoin>,
    expired_ids: ExpiredIds,
    outcome_sources: IndexSet<String>,
    #[serde(default)]
    deliveries: DeliveryLog,
    #[serde(skip)]
    spill_policy: Option<SpillPolicy>,
    #[serde(skip)]
    deferred_maintenance: Option<DeferredMaintenance>,
    #[serde(skip)]
    spill_error: Option<String>,
    #[serde(skip)]
    max_arrival_delay: Millis,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Outcome", deny_unknown_fields)]
struct StoredOutcome {
    time: Millis,
    class: ClassIndex,
    #[serde(alias = "dating")]
    timestamp_kind: TimestampKind,
    #[serde(default)]
    source: SourceCode,
    #[serde(default)]
    read_position: u32,
    #[serde(default)]
    details: OutcomeDetails,
    #[serde(default)]
    repeat_count: u8,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "OutcomeDetails", deny_unknown_fields)]
struct StoredOutcomeDetails {
    weight: f64,
    record_time: Millis,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TimestampKind")]
enum StoredTimestampKind {
    #[serde(alias = "Own")]
    EventTime,
    #[serde(alias = "Stamped")]
    IngestionTime,
    #[serde(alias = "Undated")]
    Missing,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "BloomFilter")]
struct StoredBloomFilter(#[serde(with = "plain_bytes")] Vec<FilterBlock>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "ExpiredIds", deny_unknown_fields)]
struct StoredExpiredIds {
    buffer: HashMap<u64, u64>,
    buffer_updated_at: Millis,
    runs: Vec<FingerprintRun>,
    reset_counts: BTreeMap<String, u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FingerprintRun", deny_unknown_fields)]
struct StoredFingerprintRun {
    spill_file_id: u64,
    #[serde(skip)]
    spill_file: Option<Arc<dyn SpillFile>>,
    #[serde(with = "plain_bytes")]
    page_keys: Arc<[u64]>,
    filter: Option<Arc<BloomFilter>>,
    entry_count: usize,
    level: u8,
    updated_at: Millis,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "AsOfIndex", deny_unknown_fields)]
struct StoredAsOfIndex {
    #[serde(with = "super::paged_map::keys")]
    decisions: PagedMap<AsOfKey, ()>,
    outcomes: PagedMap<AsOfKey, Outcome>,
    pending_outcomes: PagedMap<AsOfKey, Millis>,
    next_scan_uptime: Option<Millis>,
    #[serde(default)]
    superseded_outcomes: PagedMap<AsOfKey, Vec<Outcome>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CaseChunk", deny_unknown_fields)]
struct StoredCaseChunk {
    #[serde(with = "plain_bytes")]
    records: Vec<PackedCase>,
    #[serde(with = "plain_bytes")]
    #[serde(alias = "extras")]
    optional_fields: Vec<OptionalFields>,
    #[serde(default, with = "plain_bytes")]
    outcome_details: Vec<OutcomeDetails>,
    #[serde(default, with = "plain_bytes")]
    read_positions: Vec<u32>,
    earlier_outcomes: HashMap<u16, Box<[Outcome]>>,
    #[serde(default, with = "plain_bytes", skip_serializing_if = "Vec::is_empty")]
    repeat_counts: Vec<[u8; 2]>,
    #[serde(default, skip_serializing_if = "HashMap::is_empty")]
    superseded_events: HashMap<u16, SupersededEvents>,
    #[serde(alias = "arrivals")]
    arrival_uptimes: Vec<(u16, Millis)>,
    #[serde(alias = "oldest")]
    min_timestamps: MinTimestamps,
    #[serde(default, with = "plain_bytes", skip_serializing_if = "Vec::is_empty")]
    group_min_timestamps: Vec<MinTimestamps>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "MinTimestamps", deny_unknown_fields)]
struct StoredMinTimestamps {
    #[serde(alias = "not_overdue")]
    pending_prediction_time: Millis,
    #[serde(alias = "anchor")]
    retention_timestamp: Millis,
    #[serde(alias = "arrival")]
    arrival_uptime: Millis,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Shard", deny_unknown_fields)]
struct StoredShard {
    chunks: Vec<ChunkSlot>,
    #[serde(alias = "open")]
    open_chunks: [Option<usize>; 2],
    #[serde(alias = "free")]
    free_chunks: Vec<usize>,
    #[serde(alias = "runs")]
    spill_runs: Vec<SpillRun>,
    #[serde(default)]
    as_of: AsOfIndex,
    #[serde(alias = "oldest")]
    min_timestamps: MinTimestamps,
    #[serde(skip)]
    index: IdIndex,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SpillRun", deny_unknown_fields)]
struct StoredSpillRun {
    #[serde(alias = "volume_number")]
    spill_file_id: u64,
    #[serde(skip)]
    spill_file: Option<Arc<dyn SpillFile>>,
    first_page: u32,
    #[serde(with = "plain_bytes")]
    #[serde(alias = "blocks")]
    block_min_timestamps: Arc<[MinTimestamps]>,
    #[serde(with = "plain_bytes")]
    index_keys: Arc<[u32]>,
    filter: Arc<BloomFilter>,
    #[serde(with = "plain_bytes")]
    #[serde(alias = "gone")]
    tombstones: Arc<[u64]>,
    #[serde(alias = "written")]
    written_count: usize,
    #[serde(alias = "remaining")]
    live_count: usize,
    #[serde(alias = "oldest")]
    min_timestamps: MinTimestamps,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "MigratedCase", deny_unknown_fields)]
struct StoredMigratedCase {
    id: Option<IdHash>,
    model: String,
    segments: Vec<Arc<str>>,
    case: Case,
    #[serde(default)]
    is_as_of: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "MigratedFingerprints", deny_unknown_fields)]
struct StoredMigratedFingerprints {
    #[serde(with = "plain_bytes")]
    entries: Vec<FingerprintEntry>,
    reset_counts: BTreeMap<String, u32>,
}
