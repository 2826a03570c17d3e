//! The consumer thread. It decodes one batch while the previous one is being stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Message, Offset};
use tokio::sync::{mpsc, oneshot};
use tracing::{info, warn};

use super::batch_builder::TopicBatchBuilder;
use super::client::{build_partition_list, to_absolute_offset};
use super::connector::KafkaConsumer;
use super::events::{ConsumerEvent, EventQueue, PartitionEventKind};
use super::message::FetchedMessage;
use super::metadata::MetadataFetcher;
use super::schema_cache::SchemaRegistryClient;
use super::tracker::{KafkaStatus, OffsetTracker, TopicMetadata};
use crate::decode::DecodeContext;
use crate::source::partition::PartitionAssignment;
use crate::source::partition::PartitionOffset;
use crate::source::write_batch::{IngestError, IngestRequest, IngestResult, WriteBatch};
use crate::util::clock::{Clock, ClockSample};

const METADATA_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_POLL_TIMEOUT: Duration = Duration::from_millis(100);
const SEEK_TIMEOUT: Duration = Duration::from_secs(5);
/// A stall is logged once it has lasted this many seconds, since short ones are normal with transactions.
const STALL_WARNING_SECONDS: i64 = 60;
/// The delay before a batch that the daemon could not store is submitted again.
const STORE_RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// How long a batch waits for more records after its first one.
const BATCH_LINGER: Duration = Duration::from_millis(20);
/// A batch ends with the poll that reaches this size, in which each message counts as 1 plus its payload in KiB.
const MAX_BATCH_SIZE: usize = 32 << 10;

/// What a consumer needs from the daemon.
pub(crate) struct ConsumerOptions {
    pub decode_context: Arc<DecodeContext>,
    pub clock: Arc<Clock>,
    /// The daemon's ingest queue.
    pub requests: mpsc::Sender<IngestRequest>,
    /// The stored offsets at which reading resumes.
    pub offsets: Vec<PartitionOffset>,
    /// `None` reads every partition.
    pub assignment: Option<PartitionAssignment>,
}

/// The state of the consumer thread.
pub(super) struct ConsumerLoop<'c> {
    status: Arc<Mutex<KafkaStatus>>,
    topics: &'c [String],
    consumer: &'c KafkaConsumer,
    events: EventQueue<'c>,
    tracker: OffsetTracker,
    options: ConsumerOptions,
    metadata_fetcher: MetadataFetcher,
    /// `None` while a fetch is in progress.
    next_metadata_refresh: Option<Instant>,
    /// Stored in the WAL, but not yet committed to the broker.
    uncommitted_offsets: Vec<PartitionOffset>,
    registry: Option<SchemaRegistryClient>,
    /// By topic index and partition, the messages whose schemas are not available yet. Those partitions are paused.
    blocked_messages: BTreeMap<(usize, i32), FetchedMessage<'c>>,
}

/// A batch that has been submitted to the daemon and is not yet stored.
struct InFlightBatch {
    result_receiver: oneshot::Receiver<IngestResult>,
    offsets: Vec<PartitionOffset>,
}

impl<'c> ConsumerLoop<'c> {
    /// Creates the state. The loop publishes its state in `status`.
    pub(super) fn new(
        topics: &'c [String],
        consumer: &'c KafkaConsumer,
        metadata_fetcher: MetadataFetcher,
        registry: Option<SchemaRegistryClient>,
        tracker: OffsetTracker,
        status: Arc<Mutex<KafkaStatus>>,
        options: ConsumerOptions,
    ) -> Self {
        Self {
            status,
            topics,
            consumer,
            events: EventQueue::new(consumer, topics),
            tracker,
            options,
            metadata_fetcher,
            next_metadata_refresh: Some(Instant::now()),
            uncommitted_offsets: Vec::new(),
            registry,
            blocked_messages: BTreeMap::new(),
        }
    }

    /// Consumes until `stop_flag` is set or a batch is refused permanently.
    pub(super) fn run(mut self, stop_flag: &AtomicBool) {
        let mut in_flight = None;
        let mut submitted_watermark = None;
        while !stop_flag.load(Ordering::Relaxed) {
            self.poll_metadata();
            let batch = self.read_batch();
            if let Some(previous_batch) = in_flight.take()
                && !self.wait_until_stored(previous_batch, stop_flag)
            {
                return;
            }
            if !batch.offsets.is_empty() || !batch.source_batches.is_empty() || batch.watermark != submitted_watermark {
                submitted_watermark = batch.watermark;
                in_flight = Some(self.submit_batch(batch));
            }
        }
        if let Some(last_batch) = in_flight {
            self.wait_until_stored(last_batch, stop_flag);
        }
    }

    fn submit_batch(&self, batch: WriteBatch) -> InFlightBatch {
        let offsets = batch.offsets.clone();
        let (request, result_receiver) = IngestRequest::new(batch);
        // If the daemon has stopped, `result_receiver` is closed.
        self.options.requests.blocking_send(request).ok();
        InFlightBatch { result_receiver, offsets }
    }

    /// Blocks until `in_flight` is stored, resubmitting it after transient errors. Returns false if it never will be.
    fn wait_until_stored(&mut self, in_flight: InFlightBatch, stop_flag: &AtomicBool) -> bool {
        let InFlightBatch { mut result_receiver, offsets } = in_flight;
        loop {
            match result_receiver.blocking_recv() {
                Ok((Ok(()), _)) => break,
                Ok((Err(error), batch)) if is_transient(&error) && !stop_flag.load(Ordering::Relaxed) => {
                    self.tracker.set_store_error(Some(error.to_string()));
                    thread::sleep(STORE_RETRY_INTERVAL);
                    self.poll_metadata();
                    result_receiver = self.submit_batch(batch).result_receiver;
                }
                _ => return false,
            }
        }
        self.tracker.set_store_error(None);
        self.uncommitted_offsets
            .retain(|old| !offsets.iter().any(|new| new.partition == old.partition && new.topic == old.topic));
        self.uncommitted_offsets.extend(offsets);
        true
    }

    /// Applies a completed metadata fetch, and starts the next one if it is due.
    fn poll_metadata(&mut self) {
        if let Some(response) = self.metadata_fetcher.take_response() {
            self.next_metadata_refresh = Some(Instant::now() + METADATA_REFRESH_INTERVAL);
            match response {
                Ok(metadata) => self.apply_metadata(&metadata),
                Err(error) => {
                    if self.tracker.record_broker_error(error.to_string()) {
                        warn!("Kafka is unreachable, so its watermark does not advance: {error}");
                    }
                }
            }
            self.publish_status();
        }
        if self.next_metadata_refresh.take_if(|due_time| *due_time <= Instant::now()).is_some() {
            self.tracker.begin_metadata_request(self.options.clock.read_time().lower_bound());
            self.metadata_fetcher.request_metadata();
        }
    }

    /// Publishes the tracker's status, and logs a new error or a lasting stall.
    fn publish_status(&self) {
        let status = self.tracker.get_status();
        let previous = std::mem::replace(&mut *self.status.lock(), status.clone());
        if !status.connected {
            return;
        }
        if let Some(error) = status.error.filter(|error| previous.error.as_ref() != Some(error)) {
            warn!("Kafka: {error}");
        }
        for (topic, previous) in status.topics.iter().zip(&previous.topics) {
            if topic.stalled_seconds >= STALL_WARNING_SECONDS && previous.stalled_seconds < STALL_WARNING_SECONDS {
                let cause = topic.stall_cause.as_deref().unwrap_or("the broker delivers no records");
                warn!("Kafka topic {} has been stalled for {} s: {cause}", topic.topic, topic.stalled_seconds);
            }
        }
    }

    fn apply_metadata(&mut self, metadata: &TopicMetadata) {
        let Some(partitions) = self.tracker.apply_metadata(metadata) else {
            self.update_consumer_positions();
            self.commit_offsets();
            return;
        };
        info!("reading {} Kafka partitions", partitions.len());
        if let Err(error) = build_partition_list(partitions).and_then(|list| self.consumer.assign(&list)) {
            self.tracker.record_broker_error(error.to_string());
        }
        // Otherwise the consumer would look up a new topic's leaders only at its next refresh, up to a second later.
        for topic in self.topics {
            if self.consumer.fetch_metadata(Some(topic), IDLE_POLL_TIMEOUT).is_err() {
                break;
            }
        }
    }

    fn update_consumer_positions(&mut self) {
        for element in self.consumer.position().unwrap_or_default().elements() {
            if let Some(topic_index) = self.topics.iter().position(|topic| topic == element.topic())
                && let Some(position) = to_absolute_offset(element.offset())
            {
                self.tracker.update_consumer_position((topic_index, element.partition()), position);
            }
        }
    }

    /// Commits the stored offsets for lag monitors. Failures are ignored, because recovery uses the WAL.
    fn commit_offsets(&mut self) {
        let offsets = self
            .uncommitted_offsets
            .iter()
            .filter(|offset| offset.next_offset.is_some())
            .map(|offset| (offset.topic.as_str(), offset.partition, offset.next_offset));
        if let Ok(list) = build_partition_list(offsets)
            && list.count() > 0
        {
            self.consumer.commit(&list, CommitMode::Async).ok();
        }
        self.uncommitted_offsets.clear();
    }

    /// Reads the next batch, which is empty if no message arrives within [`IDLE_POLL_TIMEOUT`].
    fn read_batch(&mut self) -> WriteBatch {
        let context = self.options.decode_context.clone();
        let is_replica = self.options.assignment.is_some();
        let mut builders: Vec<TopicBatchBuilder> =
            self.topics.iter().map(|topic| TopicBatchBuilder::new(&context, topic, is_replica)).collect();
        self.retry_blocked_messages(&builders);
        self.poll_events(&mut builders);
        let mut batch = WriteBatch::new(context.clone());
        for (topic, builder) in self.topics.iter().zip(builders) {
            builder.append_to(&mut batch, topic);
        }
        batch.watermark = self.tracker.compute_watermark();
        batch.assignment = self.options.assignment.clone();
        batch.offsets = self.tracker.take_dirty_offsets();
        batch
    }

    /// Resumes each paused partition whose blocked message can now be decoded.
    fn retry_blocked_messages(&mut self, builders: &[TopicBatchBuilder]) {
        self.blocked_messages.retain(|&key, message| {
            match builders[key.0].check_schemas(message, self.registry.as_mut()) {
                Ok(()) => {
                    self.tracker.unblock_partition(key);
                    let partitions = build_partition_list([(message.topic(), message.partition(), None)]);
                    partitions.and_then(|list| self.consumer.resume(&list)).ok();
                    false
                }
                Err(error) => {
                    self.tracker.block_partition(key, error.to_string());
                    true
                }
            }
        });
    }

    /// Decodes messages into `builders`, by topic index, until [`MAX_BATCH_SIZE`] or [`BATCH_LINGER`] is reached.
    fn poll_events(&mut self, builders: &mut [TopicBatchBuilder]) {
        let mut events = self.events.poll_events(IDLE_POLL_TIMEOUT);
        let now = self.options.clock.read_time();
        let deadline = Instant::now() + BATCH_LINGER;
        let mut batch_size = 0;
        while !events.is_empty() {
            batch_size += self.process_events(events, builders, now);
            match deadline.checked_duration_since(Instant::now()) {
                Some(timeout) if batch_size < MAX_BATCH_SIZE => events = self.events.poll_events(timeout),
                _ => break,
            }
        }
    }

    /// Processes the events of one poll, and returns their size as [`MAX_BATCH_SIZE`] counts it.
    fn process_events(
        &mut self,
        events: Vec<ConsumerEvent<'c>>,
        builders: &mut [TopicBatchBuilder],
        now: ClockSample,
    ) -> usize {
        let mut size = 0;
        let mut events = events.into_iter();
        while let Some(event) = events.next() {
            match event {
                ConsumerEvent::Message(message) => {
                    size += 1 + message.payload().map_or(0, <[u8]>::len) / 1024;
                    self.process_message(message, builders, now);
                }
                ConsumerEvent::OffsetsInvalidated => self.tracker.invalidate_offsets(),
                ConsumerEvent::Partition { key, offset, kind: PartitionEventKind::End } => {
                    self.tracker.record_partition_end(key, offset);
                }
                ConsumerEvent::Partition { key, kind: PartitionEventKind::FetchError(error), .. } => {
                    let topic = &self.topics[key.0];
                    if self.tracker.record_fetch_error(key, &format!("topic {topic}: {error}")) {
                        warn!("Kafka {topic}/{}: {error}", key.1);
                    }
                }
                ConsumerEvent::Partition { key, offset, kind: PartitionEventKind::UndecodableBatch(reason) } => {
                    self.skip_undecodable_record(key, offset, &reason, &mut builders[key.0]);
                    // The seek discards the partition's queued events, among them any repetition of this error.
                    // Those that have been polled are as outdated.
                    events = Vec::from_iter(events.filter(|event| event.get_partition_key() != Some(key))).into_iter();
                }
            }
        }
        size
    }

    /// Decodes `message`, or pauses its partition if the Schema Registry has not answered.
    #[inline]
    fn process_message(&mut self, message: FetchedMessage<'c>, builders: &mut [TopicBatchBuilder], now: ClockSample) {
        let key @ (topic_index, _) = message.get_partition_key();
        if self.blocked_messages.contains_key(&key) {
            return;
        }
        let registry = self.registry.as_mut();
        if let Err(error) =
            builders[topic_index].process_message(&message, topic_index, &mut self.tracker, registry, now)
        {
            self.tracker.block_partition(key, error.to_string());
            // Pausing only saves fetches, since the tracker drops the records of a blocked partition.
            let partitions = build_partition_list([(message.topic(), message.partition(), None)]);
            partitions.and_then(|list| self.consumer.pause(&list)).ok();
            self.blocked_messages.insert(key, message);
        }
    }

    /// Rejects one record of the undecodable batch at `base_offset`, and seeks to the next.
    fn skip_undecodable_record(
        &mut self,
        key @ (topic_index, partition): (usize, i32),
        base_offset: i64,
        reason: &str,
        builder: &mut TopicBatchBuilder,
    ) {
        let topic = &self.topics[topic_index];
        let reject_record = |offset| builder.reject_undecodable_record(topic, partition, offset, reason);
        if let Some(next_offset) = self.tracker.skip_undecodable_record(key, base_offset, reject_record)
            && self.consumer.seek(topic, partition, Offset::Offset(next_offset), SEEK_TIMEOUT).is_err()
        {
            self.tracker.invalidate_offsets();
        }
    }
}

/// Whether the same batch may be stored by a later attempt.
fn is_transient(error: &IngestError) -> bool {
    matches!(
        error,
        IngestError::Storage(_)
            | IngestError::Spill(_)
            | IngestError::MemoryLimit
            | IngestError::NotReady(_)
            | IngestError::Unacknowledged
    )
}
