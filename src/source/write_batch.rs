//! The batches that the sources submit to the daemon for storage, and the results that they receive.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::correlation::ExchangeBatch;
use super::partition::{PartitionAssignment, PartitionOffset};
use super::pull::position::PositionUpdate;
use super::rejection_sample::RejectionSample;
use crate::decode::{
    DecodeContext, DecodeOutput, FallbackTimestamp, IngestContext, MAX_CLOCK_SKEW, RejectionReason, Rejections,
};
use crate::engine::BatchSummary;
use crate::types::event::{BatchOrigin, EventBatch, IdHash};
use crate::types::retraction::{DeliveryId, Retraction};
use crate::util::clock::ClockSample;
use crate::util::time::Millis;

/// Returns the id of the delivery that `source` makes of the content that `content_id` identifies.
pub(crate) fn hash_delivery(context: &DecodeContext, source: &str, content_id: &[u8], is_backfill: bool) -> DeliveryId {
    let [high, low, _] = context.id_hasher.hash_bytes(&[source.as_bytes(), b"\n", content_id].concat());
    DeliveryId::new(u64::from(high) << 32 | u64::from(low), is_backfill)
}

/// Creates the context of a record that arrives at `now`.
///
/// `source_time` is the transport's timestamp. It is the ingestion time unless it is `None`, negative or in the future.
pub(crate) fn create_ingest_context(now: ClockSample, source_time: Option<Millis>) -> IngestContext {
    let max_event_time = now.upper_bound() + MAX_CLOCK_SKEW;
    let ingestion_time = source_time.filter(|time| (0..=max_event_time).contains(time)).unwrap_or(now.wall_time);
    IngestContext { fallback_timestamp: FallbackTimestamp::IngestionTime(ingestion_time), max_event_time }
}

/// Logs the first of `warnings`, unless one was logged within the last minute.
fn log_warnings(source: &str, warnings: &Rejections) {
    const LOG_INTERVAL: Duration = Duration::from_secs(60);
    static LAST_LOG_TIME: Mutex<Option<Instant>> = Mutex::new(None);
    let Some(warning) = warnings.samples.first() else { return };
    let mut last_log_time = LAST_LOG_TIME.lock();
    if last_log_time.is_none_or(|time| time.elapsed() >= LOG_INTERVAL) {
        *last_log_time = Some(Instant::now());
        tracing::warn!("source {source}: {} ({} such records in this batch)", warning.cause, warnings.total_count());
    }
}

/// The decoded records of one source, as they are written to the WAL.
#[derive(Debug, Default)]
pub struct SourceBatch {
    pub source: String,
    pub batch: EventBatch,
    pub exchanges: ExchangeBatch,
    pub accepted_count: u64,
    pub rejected_counts: BTreeMap<RejectionReason, u64>,
    /// The latest ingestion time among the records.
    pub received_at: Millis,
    /// The Kafka records that the events came from, in order; only for a cluster.
    pub record_spans: Vec<RecordSpan>,
    /// The events that the sender reports as lost since its previous batch.
    pub dropped_count: u64,
    /// A pull source's position after these records.
    pub position_update: Option<PositionUpdate>,
}

impl SourceBatch {
    /// Summarizes the batch for source activity tracking. A response counts on arrival, before it becomes an event.
    pub fn summarize_activity(&self) -> BatchSummary {
        if self.batch.get_retraction().is_some() {
            return BatchSummary { labelled_models: Vec::new(), has_events: false };
        }
        BatchSummary::from_batch(&self.batch).with_pending_events(self.exchanges.count_response_rows())
    }
}

/// The end of one Kafka record's events and exchange messages in a [`SourceBatch`].
#[derive(Clone, Copy, Debug)]
pub struct RecordSpan {
    pub partition: i32,
    pub offset: i64,
    /// The exclusive end index in the batch's events.
    pub events_end: usize,
    /// The exclusive end index in the batch's exchange messages.
    pub exchanges_end: usize,
}

/// The cumulative record counts of a source.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceTotals {
    #[serde(rename = "accepted")]
    pub accepted_count: u64,
    #[serde(rename = "rejected")]
    pub rejected_counts: BTreeMap<RejectionReason, u64>,
    /// The events that senders have reported as lost.
    #[serde(rename = "dropped", default, skip_serializing_if = "is_zero")]
    pub dropped_count: u64,
}

/// Whether `count` is omitted when it is serialized.
pub(crate) fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl SourceTotals {
    /// Adds the counts of one batch.
    pub fn add_counts(&mut self, accepted_count: u64, rejected_counts: &BTreeMap<RejectionReason, u64>) {
        self.accepted_count += accepted_count;
        for (&reason, count) in rejected_counts {
            *self.rejected_counts.entry(reason).or_default() += count;
        }
    }

    /// The number of rejected records over all reasons.
    pub fn count_rejected(&self) -> u64 {
        self.rejected_counts.values().sum()
    }
}

/// Hashes of an `Idempotency-Key` and of the body that came with it.
#[derive(Clone, Copy, Debug)]
pub struct IdempotencyKey {
    pub key_hash: IdHash,
    pub body_checksum: u32,
}

/// The unit of ingestion, which is stored atomically.
pub struct WriteBatch {
    /// The context that the events were decoded with. The batch is refused if the config has changed since.
    pub decode_context: Arc<DecodeContext>,
    /// The records, by source.
    pub source_batches: Vec<SourceBatch>,
    /// The first rejections, for the log and the status.
    pub rejection_samples: Vec<RejectionSample>,
    /// `None` if the batch is not deduplicated as a whole.
    pub idempotency_key: Option<IdempotencyKey>,
    /// The state of the Kafka partitions that changed.
    pub offsets: Vec<PartitionOffset>,
    /// Kafka's watermark after these events; `None` for other sources, and until the broker has responded.
    pub watermark: Option<Millis>,
    /// In a cluster, the partitions that `watermark` applies to.
    pub assignment: Option<PartitionAssignment>,
    /// An HTTP request's share of the body memory budget, released when the batch is dropped.
    pub memory_permit: Option<OwnedSemaphorePermit>,
}

impl WriteBatch {
    /// Creates an empty batch.
    pub fn new(decode_context: Arc<DecodeContext>) -> Self {
        Self {
            decode_context,
            source_batches: Vec::new(),
            rejection_samples: Vec::new(),
            idempotency_key: None,
            offsets: Vec::new(),
            watermark: None,
            assignment: None,
            memory_permit: None,
        }
    }

    /// Adds the records in `output`, unless it has none, and logs their warnings.
    pub fn add_source_batch(&mut self, source: &str, output: DecodeOutput, received_at: Millis) {
        let DecodeOutput { mut batch, accepted_count, rejections, warnings, exchanges, .. } = output;
        log_warnings(source, &warnings);
        batch.origin.get_or_insert_with(|| BatchOrigin::from_source(source));
        if accepted_count + rejections.total_count() > 0 {
            let accepted_count = if batch.get_retraction().is_some() { 0 } else { accepted_count };
            self.source_batches.push(SourceBatch {
                source: source.to_owned(),
                batch,
                exchanges: ExchangeBatch::new(exchanges, self.decode_context.config().memory_limit),
                accepted_count,
                rejected_counts: rejections.counts,
                received_at,
                ..SourceBatch::default()
            });
        }
    }

    /// Returns the last source batch. If there is none, it adds one for `source` that has no records.
    pub fn ensure_source_batch(&mut self, source: &str, received_at: Millis) -> &mut SourceBatch {
        if self.source_batches.is_empty() {
            self.source_batches.push(SourceBatch { source: source.to_owned(), received_at, ..SourceBatch::default() });
        }
        self.source_batches.last_mut().expect("the list is not empty")
    }

    /// `None` unless the events are to be withdrawn.
    pub fn get_retraction(&self) -> Option<&Retraction> {
        self.source_batches.first()?.batch.get_retraction()
    }

    /// Keeps only the events of `models`, and returns whether there are any.
    pub fn retain_models(&mut self, models: &BTreeSet<String>) -> bool {
        for SourceBatch { batch, exchanges, .. } in &mut self.source_batches {
            let is_retained: Vec<bool> = batch.models.iter().map(|model| models.contains(&model.name)).collect();
            batch.retain(|event| is_retained[usize::from(event.model)]);
            for message in &mut exchanges.messages {
                message.retain_models(|model| models.contains(model));
            }
        }
        self.count_events() > 0 || self.has_exchanges()
    }

    /// Whether any source batch has a model server's request or response for the correlator.
    pub fn has_exchanges(&self) -> bool {
        self.source_batches.iter().any(|source_batch| !source_batch.exchanges.is_empty())
    }

    /// The number of events, including response rows that await correlation.
    pub fn count_events(&self) -> usize {
        self.source_batches
            .iter()
            .map(|source_batch| source_batch.batch.events.len() + source_batch.exchanges.count_response_rows())
            .sum()
    }
}

/// The reason why a [`WriteBatch`] was not acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IngestError {
    /// Writing the WAL failed with this message.
    #[error("the journal cannot be written ({0}); nothing was stored, so send it again")]
    Storage(String),
    /// The state that cannot be spilled has reached `memory_limit`.
    #[error("the state has reached `memory_limit`; nothing was stored, so send it again")]
    MemoryLimit,
    /// Writing a spill file failed with this message.
    #[error(
        "cases cannot be spilled to disk ({0}); free space on the disk of `data_dir`; nothing was stored, so send it again"
    )]
    Spill(String),
    /// The batch was decoded with a previous config.
    #[error("the config changed while this was read; nothing was stored, so send it again")]
    ConfigChanged,
    /// The ingest queue is closed.
    #[error("the daemon is stopping; nothing was stored, so send it again")]
    ShuttingDown,
    /// The idempotency key is stored with a different body checksum.
    #[error("this Idempotency-Key was used for another body; nothing was stored")]
    IdempotencyKeyReused,
    /// The limit on undeclared source names has been reached.
    #[error("there are too many source names; reuse one, or declare this one as `[source.NAME]`")]
    TooManySources,
    /// A replica cannot accept events yet, for this reason.
    #[error("{0}; nothing was stored, so send it again")]
    NotReady(&'static str),
    /// A replica produced the batch to Kafka, and the acknowledgement timed out.
    #[error(
        "Kafka has not confirmed it, but may still store it; send it again, with an Idempotency-Key if its events have no id or no time"
    )]
    Unacknowledged,
    /// A replica produced a retraction to Kafka, and a partition's join has not reported its results in time.
    #[error("the retraction is stored, but a partition lags and has not applied it yet; sending it again is safe")]
    RetractionUnconfirmed,
}

/// The result and the batch, which is returned for a retry, or to be freed on the thread that allocated it, which is faster.
pub(crate) type IngestResult = (Result<(), IngestError>, WriteBatch);

/// An entry of the daemon's ingest queue.
pub struct IngestRequest {
    /// The batch to store.
    pub batch: WriteBatch,
    /// Receives the result once the batch is durable or refused.
    pub result_sender: oneshot::Sender<IngestResult>,
}

impl IngestRequest {
    /// Returns the request and the receiver of its result.
    pub fn new(batch: WriteBatch) -> (Self, oneshot::Receiver<IngestResult>) {
        let (result_sender, result_receiver) = oneshot::channel();
        (Self { batch, result_sender }, result_receiver)
    }
}
