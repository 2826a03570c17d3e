//! Creates the Kafka clients, and starts and stops the consumer thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::client;
use super::connector::{KafkaConnector, KafkaConsumer};
use super::consumer_loop::ConsumerLoop;
pub(crate) use super::consumer_loop::ConsumerOptions;
use super::metadata::MetadataFetcher;
use super::schema_cache::SchemaRegistryClient;
use super::tracker::{KafkaStatus, OffsetTracker};
use crate::config::{ConfigError, KafkaConfig};

/// How long all partitions wait for a new schema. After that, only the partition that needs it is paused.
const REGISTRY_WAIT_TIMEOUT: Duration = Duration::from_secs(1);

/// The clients of one consumer, whose properties librdkafka has validated.
pub(crate) struct KafkaConnection {
    topics: Vec<String>,
    consumer: KafkaConsumer,
    /// Has its own connections, so that its requests do not queue behind a fetch.
    metadata_client: KafkaConsumer,
    /// `None` without `kafka.schema_registry`.
    registry: Option<SchemaRegistryClient>,
}

/// The handle of a running consumer thread. Dropping it requests a stop.
pub(crate) struct ConsumerHandle {
    stop_flag: Arc<AtomicBool>,
    pub status: Arc<Mutex<KafkaStatus>>,
    /// Closes when the thread has ended.
    pub exit_receiver: oneshot::Receiver<()>,
}

impl ConsumerHandle {
    /// Makes the thread stop after its current batch. Does not block.
    pub(crate) fn request_stop(&self) {
        self.stop_flag.store(true, Ordering::Relaxed);
    }
}

impl Drop for ConsumerHandle {
    fn drop(&mut self) {
        self.request_stop();
    }
}

impl KafkaConnection {
    /// Creates the clients. It does not wait for a broker.
    pub(crate) fn new(config: &KafkaConfig) -> Result<Self, ConfigError> {
        let connector = KafkaConnector::new(config)?;
        let create_registry = |registry| SchemaRegistryClient::new(registry, REGISTRY_WAIT_TIMEOUT);
        Ok(Self {
            topics: config.topics.clone(),
            consumer: client::create_source_consumer(&connector)?,
            metadata_client: client::create_metadata_client(&connector)?,
            registry: config.schema_registry.as_ref().map(create_registry).transpose()?,
        })
    }

    /// Starts the consumer thread and its metadata thread.
    pub(crate) fn spawn_consumer(self, options: ConsumerOptions) -> ConsumerHandle {
        let Self { topics, consumer, metadata_client, registry } = self;
        let metadata_fetcher = MetadataFetcher::spawn(metadata_client, topics.clone(), options.assignment.clone());
        let assignment = options.assignment.as_ref();
        let assigned_offsets = options.offsets.iter().filter(|offset| {
            assignment.is_none_or(|assignment| assignment.contains_partition(&offset.topic, offset.partition))
        });
        let tracker = OffsetTracker::new(topics.clone(), assigned_offsets.cloned());
        let stop_flag = Arc::<AtomicBool>::default();
        let status = Arc::new(Mutex::new(tracker.get_status()));
        let (exit_sender, exit_receiver) = oneshot::channel();
        let handle = ConsumerHandle { stop_flag: stop_flag.clone(), status: status.clone(), exit_receiver };
        thread::spawn(move || {
            ConsumerLoop::new(&topics, &consumer, metadata_fetcher, registry, tracker, status, options).run(&stop_flag);
            drop(consumer);
            drop(exit_sender);
        });
        handle
    }
}
