//! Creates the clients of the source topics, which are configured to skip no record.

use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::connection_errors::ConnectionErrors;
use super::connector::{KafkaConnector, KafkaConsumer};
use crate::config::{ConfigError, KafkaConfig};

/// The defaults that determine the source consumer's throughput and memory.
pub const PREFETCH_DEFAULTS: [(&str, &str); 4] = [
    // A queued message takes about 300 bytes besides its payload, so the default of 100,000 takes over 40 MiB.
    ("queued.min.messages", "30000"),
    // This also limits the size of a fetch response, unless `fetch.max.bytes` is set.
    ("queued.max.messages.kbytes", "16384"),
    // Fetching must resume before the queue is empty. The default is 1 s.
    ("fetch.queue.backoff.ms", "5"),
    // A fetch of only idle partitions delays the broker's other partitions this long. The default is 500 ms.
    ("fetch.wait.max.ms", "100"),
];

/// Checks the properties without connecting.
pub(crate) fn validate_properties(config: &KafkaConfig) -> Result<(), ConfigError> {
    create_source_consumer(&KafkaConnector::new_offline(config)?).map(drop)
}

/// Creates the client that reads records. Poll it with [`super::events::EventQueue`].
pub(super) fn create_source_consumer(connector: &KafkaConnector) -> Result<KafkaConsumer, ConfigError> {
    // The group only shows our offsets to lag monitors. It is never joined.
    let defaults = [&[("group.id", "recallmon")], &PREFETCH_DEFAULTS[..]].concat();
    // A recreated topic is reported only in the metadata log.
    let debug = connector.get_property("debug").map_or("metadata".into(), |contexts| format!("{contexts},metadata"));
    let required = [
        ("debug", debug.as_str()),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        // A commit waits this long for an absent coordinator, and meanwhile no new assignment starts. Only the classic
        // protocol lets a client set it.
        ("session.timeout.ms", "1000"),
        ("group.protocol", "classic"),
        // Any other value would skip records silently.
        ("auto.offset.reset", "error"),
        ("isolation.level", "read_committed"),
        ("enable.partition.eof", "true"),
    ];
    connector.create_client(&defaults, &required, ConnectionErrors::default())
}

/// Creates a client for metadata and offset requests. It belongs to no group.
pub(crate) fn create_metadata_client(connector: &KafkaConnector) -> Result<KafkaConsumer, ConfigError> {
    // With `read_committed`, a partition would appear to end where its oldest open transaction starts.
    connector.create_client(
        &[],
        &[("isolation.level", "read_uncommitted"), ("group.protocol", "classic")],
        ConnectionErrors::default(),
    )
}

/// `None` for a logical offset, such as `Beginning` or `Invalid`.
pub(crate) fn to_absolute_offset(offset: Offset) -> Option<i64> {
    if let Offset::Offset(offset) = offset { Some(offset) } else { None }
}

/// Builds a list from topics, partitions and offsets. An offset of `None` is the beginning of the partition.
pub(crate) fn build_partition_list<'a>(
    partitions: impl IntoIterator<Item = (&'a str, i32, Option<i64>)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partition, offset) in partitions {
        list.add_partition_offset(topic, partition, offset.map_or(Offset::Beginning, Offset::Offset))?;
    }
    Ok(list)
}

/// Formats the position of a record for a rejection or a sample.
pub(super) fn format_position(partition: i32, offset: i64) -> String {
    format!("partition {partition} offset {offset}")
}
