//! The config, the virtual clock and the decoded inputs of the simulation and of the protocol's unit tests.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use crate::cluster::protocol::aggregate_state::AggregateState;
use crate::cluster::protocol::message::{PartitionMessage, decode_message};
use crate::cluster::protocol::routing::BatchRouter;
use crate::config::{Config, ModelFlags};
use crate::decode::metadata::RecordMetadata;
use crate::decode::{DecodeContext, Decoder, IdKey};
use crate::source::http::EventsRequest;
use crate::source::partition::{PartitionAssignment, PartitionOffset};
use crate::source::write_batch::{RecordSpan, WriteBatch, create_ingest_context};
use crate::storage::state::durable::DurableState;
use crate::storage::state::wal_entry::EntryTime;
use crate::types::retraction::RetractionScope;
use crate::util::clock::{Clock, ClockSample};
use crate::util::time::Millis;

/// The wall time at which the virtual clock starts.
pub(crate) const START_TIME: Millis = 1_800_000_000_000;
/// The partition count of the events topic, and of the source topic.
pub(crate) const PARTITION_COUNT: i32 = 3;
/// A prediction with its outcome. It has no id, so it counts each time that it is applied.
pub(crate) const PAIR: &str = r#"{"model": "plain", "prediction": 1, "outcome": 1}"#;
/// The name of the source topic.
pub(crate) const SOURCE_TOPIC: &str = "records";

const CONFIG_TEXT: &str = "
memory_limit = '1GiB'

[model.champion]
horizon = '4m'
lateness = '10m'
default_outcome = 0
threshold = 0.5
segments = ['country']
windows = ['5m', '1h', '3m offset 8m', 'last 20']

[model.challenger]
outcomes_of = 'champion'
threshold = 0.4

[model.plain]
classes = [0, 1, 2]
horizon = '4m'
lateness = '10m'
windows = ['1h']

[model.served]
horizon = '4m'
lateness = '10m'
threshold = 0.5
windows = ['1h']
fields = { id = '@request.payment' }

[source.records.fields]
id = 'id'
";

/// The config of every replica.
pub(crate) static CONFIG: LazyLock<Arc<Config>> =
    LazyLock::new(|| Arc::new(Config::parse(CONFIG_TEXT, &ModelFlags::default()).unwrap()));

/// It has a fixed hash key, so that an id has the same partition in every run.
static DECODE_CONTEXT: LazyLock<Arc<DecodeContext>> =
    LazyLock::new(|| Arc::new(DecodeContext::new(&CONFIG, IdKey([7; 16]), [])));

/// Creates a clock that is stopped `elapsed` milliseconds after [`START_TIME`].
pub(crate) fn create_clock(elapsed: Millis) -> Clock {
    Clock::new(move || (START_TIME + elapsed, elapsed))
}

/// The time `elapsed` milliseconds after [`START_TIME`].
pub(crate) fn sample_clock(elapsed: Millis) -> ClockSample {
    create_clock(elapsed).read_time()
}

/// The time of a daemon that has run for `elapsed` milliseconds, and has read all its inputs.
pub(crate) fn create_entry_time(elapsed: Millis) -> EntryTime {
    EntryTime { wall_time: START_TIME + elapsed, uptime: elapsed, watermark: START_TIME + elapsed }
}

/// The contents of the bootstrap checkpoint.
pub(crate) fn create_initial_state(partition_count: i32) -> (AggregateState, DurableState) {
    let time = create_entry_time(0);
    (AggregateState::new(partition_count, time), DurableState::new(CONFIG.models.clone(), time))
}

/// The first message of a partition.
pub(crate) fn create_configure() -> PartitionMessage {
    PartitionMessage::new_configure(create_entry_time(0), &CONFIG.models)
}

/// A tick `elapsed` milliseconds after [`START_TIME`].
pub(crate) fn create_tick(elapsed: Millis) -> PartitionMessage {
    PartitionMessage::Tick {
        entry_time: create_entry_time(elapsed),
        watermark_holds: BTreeMap::new(),
        tick_interval: 0,
    }
}

/// Decodes a POST of JSON Lines, all of which must be valid.
pub(crate) fn decode_request(body: &str, idempotency_key: Option<&str>, elapsed: Millis) -> WriteBatch {
    decode_events_request(EventsRequest::from_json("http", body.into()), idempotency_key, elapsed)
}

/// Decodes a POST that withdraws the events of `body`.
pub(crate) fn decode_retraction(body: &str, idempotency_key: Option<&str>, elapsed: Millis) -> WriteBatch {
    let retract = Some(RetractionScope::Delivery);
    decode_events_request(
        EventsRequest { retract, ..EventsRequest::from_json("http", body.into()) },
        idempotency_key,
        elapsed,
    )
}

fn decode_events_request(mut request: EventsRequest, idempotency_key: Option<&str>, elapsed: Millis) -> WriteBatch {
    request.idempotency_key = idempotency_key.map(Vec::from);
    let (write_batch, _) = request.decode_body(DECODE_CONTEXT.clone(), sample_clock(elapsed)).unwrap();
    assert!(write_batch.rejection_samples.is_empty(), "{:?}", write_batch.rejection_samples);
    write_batch
}

/// The message that a POST sends to a cluster of one partition.
pub(crate) fn route_request(body: &str, idempotency_key: Option<&str>) -> PartitionMessage {
    let messages = BatchRouter::new(1).route_write_batch(&decode_request(body, idempotency_key, 0));
    decode_message(&messages[0].payload).unwrap()
}

/// Decodes `records`, which extend from `first_offset` to the end of a source partition, as the Kafka reader does.
pub(crate) fn decode_source_records(
    partition: i32,
    first_offset: i64,
    records: &[String],
    elapsed: Millis,
) -> WriteBatch {
    let now = sample_clock(elapsed);
    let metadata = RecordMetadata { key: None, headers: &[], partition_columns: &[] };
    let mut decoder = Decoder::new(&DECODE_CONTEXT, Some(SOURCE_TOPIC));
    let mut record_spans = Vec::new();
    for (record, offset) in records.iter().zip(first_offset..) {
        decoder.decode_message(record.as_bytes(), false, &metadata, create_ingest_context(now, None)).unwrap();
        record_spans.push(RecordSpan { partition, offset, events_end: decoder.events().len(), exchanges_end: 0 });
    }
    let output = decoder.finish();
    assert_eq!(output.rejections.total_count(), 0, "{:?}", output.rejections);

    let mut write_batch = WriteBatch::new(DECODE_CONTEXT.clone());
    write_batch.add_source_batch(SOURCE_TOPIC, output, now.wall_time);
    if let Some(source_batch) = write_batch.source_batches.last_mut() {
        source_batch.record_spans = record_spans;
    }
    let end_offset = first_offset + records.len() as i64;
    write_batch.offsets.push(PartitionOffset {
        topic: SOURCE_TOPIC.to_owned(),
        partition,
        next_offset: Some(end_offset),
        consumer_position: end_offset,
        fingerprint: None,
        watermark: now.wall_time,
        tombstone_count: 0,
        skipped_offset_count: 0,
        log_epoch: 0,
    });
    write_batch.watermark = Some(now.wall_time);
    write_batch.assignment =
        Some(PartitionAssignment { owned_partitions: vec![partition], partition_count: PARTITION_COUNT });
    write_batch
}
