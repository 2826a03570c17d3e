//! The interface of a running daemon for its sources and its HTTP server.

use std::sync::Arc;

use super::ingest_loop::IngestQueue;
use super::shared::SharedState;
use crate::source::http::HttpIngestor;
use crate::source::kafka::reader::{ConsumerHandle, ConsumerOptions, KafkaConnection};
use crate::source::partition::PartitionAssignment;

/// A cloneable handle to a daemon whose state is loaded.
#[derive(Clone)]
pub(crate) struct DaemonHandle {
    pub shared: Arc<SharedState>,
    pub http_ingestor: Arc<HttpIngestor>,
    pub ingest_queue: IngestQueue,
}

impl DaemonHandle {
    pub(crate) fn new(shared: Arc<SharedState>, ingest_queue: IngestQueue) -> Self {
        let http_ingestor = HttpIngestor::new(
            shared.decode_context.subscribe(),
            shared.clock.clone(),
            ingest_queue.http_sender.clone(),
            shared.config().memory_limit,
        );
        Self { shared, http_ingestor: Arc::new(http_ingestor), ingest_queue }
    }

    /// Starts a consumer at the stored offsets, or returns `None` if there is no `connection`.
    ///
    /// An earlier consumer can no longer advance the offsets, since its decode context is out of date.
    /// `assignment` is `None` outside a cluster.
    pub(crate) fn start_kafka_consumer(
        &self,
        connection: Option<KafkaConnection>,
        assignment: Option<PartitionAssignment>,
    ) -> Option<ConsumerHandle> {
        let consumer = connection.map(|connection| {
            let decode_context = self.shared.decode_context.borrow().clone();
            let offsets = self.shared.read_state().list_offsets();
            connection.spawn_consumer(ConsumerOptions {
                decode_context,
                clock: self.shared.clock.clone(),
                requests: self.ingest_queue.kafka_sender.clone(),
                offsets,
                assignment,
            })
        });
        self.shared.statuses.kafka.publish(consumer.as_ref().map(|consumer| consumer.status.clone()));
        consumer
    }
}
