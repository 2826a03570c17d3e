//! Reads a topic's latest records for `check`. No offset is committed.

use std::collections::BTreeMap;
use std::iter;
use std::time::Duration;

use super::client::{build_partition_list, create_metadata_client, create_source_consumer, format_position};
use super::connector::{ConnectionError, KafkaConnector, KafkaConsumer};
use super::events::{ConsumerEvent, EventQueue, PartitionEventKind};
use super::message::FetchedMessage;
use super::metadata::fetch_topic_metadata;
use super::record::KafkaRecord;
use super::registry::RegistryUnavailableError;
use super::schema_cache::SchemaRegistryClient;
use crate::config::{Config, ConfigError, KafkaConfig};
use crate::decode::{DecodeContext, DecodeOutput, Decoder, FallbackTimestamp, IngestContext};
use crate::source::correlation::{ArrivalTime, Correlator, ExchangeBatch};
use crate::util::clock::get_wall_time;
use crate::util::time::Millis;
use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;

/// Sampling ends after this long without an event, even if a partition has not been read to its end.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

const REGISTRY_WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// The reason why a topic cannot be sampled.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SampleError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Registry(#[from] RegistryUnavailableError),
    #[error("Kafka is unreachable")]
    Metadata(#[from] ConnectionError),
    /// The broker refused to list or to fetch the topic.
    #[error("{0}")]
    Refused(String),
    #[error("there is no topic {topic:?} at {brokers}")]
    UnknownTopic { topic: String, brokers: String },
    #[error("{0}")]
    Assignment(KafkaError),
}

/// Decodes up to `max_count` of the latest records of `topic`. Each result is paired with its partition and offset as text.
pub(crate) fn sample_topic(
    config: &KafkaConfig,
    topic: &str,
    max_count: usize,
    context: &DecodeContext,
    max_event_time: Millis,
) -> Result<Vec<(String, DecodeOutput)>, SampleError> {
    let mut registry = config
        .schema_registry
        .as_ref()
        .map(|registry| SchemaRegistryClient::new(registry, REGISTRY_WAIT_TIMEOUT))
        .transpose()?;
    let mut samples = Vec::new();
    let mut correlator = Correlator::default();
    let Config { models, memory_limit, .. } = context.config();
    let connector = KafkaConnector::new(config)?;
    let start_offsets = fetch_start_offsets(&connector, config, topic, max_count)?;
    let consumer = create_source_consumer(&connector)?;
    let topics = [topic.to_owned()];
    for message in fetch_latest_messages(&consumer, &topics, &start_offsets, max_count)? {
        let mut decoder = Decoder::new(context, Some(topic));
        decoder.set_trace_limit(max_count);
        let Some(record) = KafkaRecord::from_message(&message, decoder.plan(), registry.as_mut())? else { continue };
        let fallback_timestamp =
            FallbackTimestamp::IngestionTime(message.timestamp().to_millis().unwrap_or_else(get_wall_time));
        record.decode_into(&mut decoder, IngestContext { fallback_timestamp, max_event_time });
        let position = format_position(message.partition(), message.offset());
        let mut output = decoder.finish();
        let exchanges = ExchangeBatch::new(std::mem::take(&mut output.exchanges), *memory_limit);
        samples.push((position.clone(), output));
        samples.extend(correlator.insert_batch(&position, exchanges, ArrivalTime::default(), models));
    }
    samples.extend(correlator.flush_responses(models));
    Ok(samples)
}

/// Returns each partition that has records, with the offset that is at most `max_count` before its end.
fn fetch_start_offsets(
    connector: &KafkaConnector,
    config: &KafkaConfig,
    topic: &str,
    max_count: usize,
) -> Result<Vec<(i32, i64)>, SampleError> {
    let mut metadata = fetch_topic_metadata(&create_metadata_client(connector)?, &[topic.to_owned()], None)?;
    if let Some((_, error)) = metadata.topic_errors.pop_first() {
        return Err(SampleError::Refused(error));
    }
    if metadata.offset_ranges.is_empty() {
        return Err(SampleError::UnknownTopic { topic: topic.to_owned(), brokers: config.brokers.clone() });
    }
    let start_offsets = metadata.offset_ranges.into_iter().filter_map(|((_, partition), range)| {
        let (start, end) = range.filter(|(start, end)| start < end)?;
        Some((partition, start.max(end - max_count as i64)))
    });
    Ok(start_offsets.collect())
}

/// Reads up to `max_count` offsets from each of `start_offsets`, and returns the `max_count` latest messages in time order.
fn fetch_latest_messages<'c>(
    consumer: &'c KafkaConsumer,
    topics @ [topic]: &'c [String; 1],
    start_offsets: &[(i32, i64)],
    max_count: usize,
) -> Result<Vec<FetchedMessage<'c>>, SampleError> {
    let queue = EventQueue::new(consumer, topics);
    let partitions = start_offsets.iter().map(|&(partition, offset)| (topic.as_str(), partition, Some(offset)));
    build_partition_list(partitions).and_then(|list| consumer.assign(&list)).map_err(SampleError::Assignment)?;
    let mut last_offsets: BTreeMap<i32, i64> =
        start_offsets.iter().map(|&(partition, offset)| (partition, offset + max_count as i64 - 1)).collect();
    let polls = iter::repeat_with(|| queue.poll_events(IDLE_TIMEOUT));
    let mut events = polls.take_while(|events| !events.is_empty()).flatten();
    let mut messages = Vec::new();
    while !last_offsets.is_empty()
        && let Some(event) = events.next()
    {
        match event {
            ConsumerEvent::Message(message) => {
                let Some(&last_offset) = last_offsets.get(&message.partition()) else { continue };
                if message.offset() >= last_offset {
                    last_offsets.remove(&message.partition());
                }
                messages.push(message);
            }
            ConsumerEvent::Partition { key: (_, partition), kind: PartitionEventKind::End, .. } => {
                last_offsets.remove(&partition);
            }
            ConsumerEvent::Partition {
                key: (_, partition),
                kind: PartitionEventKind::FetchError(error) | PartitionEventKind::UndecodableBatch(error),
                ..
            } => return Err(SampleError::Refused(format!("topic {topic}, partition {partition}: {error}"))),
            ConsumerEvent::OffsetsInvalidated => {}
        }
    }
    messages.sort_by_key(|message| (message.timestamp().to_millis(), message.partition(), message.offset()));
    Ok(messages.split_off(messages.len().saturating_sub(max_count)))
}
