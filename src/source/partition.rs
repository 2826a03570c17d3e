//! Which Kafka partitions a daemon reads, and how far it has read each.

use crate::util::time::Millis;

/// The cluster partitions that a replica owns. Each source partition maps to one of them, so one consumer group assigns both.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionAssignment {
    pub owned_partitions: Vec<i32>,
    /// The total number of cluster partitions.
    pub partition_count: i32,
}

impl PartitionAssignment {
    /// Whether this replica reads `partition` of the source topic `topic`.
    pub fn contains_partition(&self, topic: &str, partition: i32) -> bool {
        let topic_offset = crc32fast::hash(topic.as_bytes()) % self.partition_count as u32;
        self.owned_partitions.contains(&((topic_offset as i32 + partition) % self.partition_count))
    }
}

/// The durable read state of one partition.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionOffset {
    pub topic: String,
    pub partition: i32,
    /// The offset to read next; `None` until the broker has reported the start offset.
    pub next_offset: Option<i64>,
    /// The consumer has passed all earlier offsets, including transaction markers and aborted records.
    pub consumer_position: i64,
    /// Derived from the record before `next_offset`, to detect a replaced log. `None` if that record was not read.
    pub fingerprint: Option<u64>,
    /// The partition has been read up to this time.
    pub watermark: Millis,
    pub tombstone_count: u64,
    /// Offsets that the broker deleted before they were read.
    pub skipped_offset_count: u64,
    /// How often the log was found replaced, and read again from its start.
    pub log_epoch: u64,
}
