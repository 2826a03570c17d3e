//! librdkafka's mock cluster, which speaks real TCP on loopback, and producers for it.
//!
//! The mock keeps only the last 5 MiB of a partition.

use std::ffi::CString;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{
    BaseProducer, BaseRecord, DefaultProducerContext, DeliveryResult, Producer as _, ProducerContext,
};
use rdkafka::types::{RDKafkaMockCluster, RDKafkaRespErr};
use rdkafka::{ClientConfig, ClientContext, bindings};

pub struct MockKafka {
    pub brokers: String,
    /// The client that owns the mock cluster.
    host_client: BaseProducer,
}

impl MockKafka {
    /// Starts one broker with `topics`, given as name and partition count.
    pub fn new(topics: &[(&str, i32)]) -> Self {
        Self::with_brokers(1, topics)
    }

    /// Starts `broker_count` brokers, with ids from 1.
    pub fn with_brokers(broker_count: i32, topics: &[(&str, i32)]) -> Self {
        let host_client: BaseProducer =
            ClientConfig::new().set("test.mock.num.brokers", broker_count.to_string()).create().unwrap();
        let brokers = host_client.client().mock_cluster().unwrap().bootstrap_servers();
        let kafka = Self { brokers, host_client };
        for &(name, partitions) in topics.iter() {
            kafka.create_topic(name, partitions);
        }
        kafka
    }

    /// Returns the control handle for outages, leader changes and injected errors.
    pub fn cluster(&self) -> MockCluster<'_, DefaultProducerContext> {
        self.host_client.client().mock_cluster().unwrap()
    }

    /// Returns the `[kafka]` table, which must come last in a config. `topics` is a TOML array.
    pub fn build_config(&self, topics: &str) -> String {
        // Unlike a real broker, the mock always waits the full `fetch.wait.max.ms`, even if a record arrives.
        format!(
            "\n[kafka]\nbrokers = '{}'\ntopics = {topics}\n[kafka.properties]\n'fetch.wait.max.ms' = 50\n",
            self.brokers
        )
    }

    pub fn create_topic(&self, name: &str, partitions: i32) {
        self.cluster().create_topic(name, partitions, 1).unwrap();
    }

    pub fn delete_topic(&self, name: &str) {
        let name = CString::new(name).unwrap();
        // SAFETY: the cluster and the name outlive the call.
        let result = unsafe { bindings::rd_kafka_mock_topic_delete(self.as_native_ptr(), name.as_ptr()) };
        assert_eq!(result, RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR);
    }

    /// Deletes the records below offset `before`, as retention does.
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        let topic = CString::new(topic).unwrap();
        // SAFETY: the cluster and the name outlive the call.
        let result = unsafe {
            bindings::rd_kafka_mock_partition_delete_records(self.as_native_ptr(), topic.as_ptr(), partition, before)
        };
        assert_eq!(result, RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR);
    }

    fn as_native_ptr(&self) -> *mut RDKafkaMockCluster {
        // SAFETY: the client is alive.
        unsafe { bindings::rd_kafka_handle_mock_cluster(self.host_client.client().native_ptr()) }
    }

    pub fn create_producer(&self, properties: &[(&str, &str)]) -> TestProducer {
        TestProducer::connect(&self.brokers, properties)
    }

    /// Produces `records` and waits for their acknowledgement.
    pub fn send_records<T: AsRef<[u8]>>(&self, topic: &str, partition: i32, records: impl IntoIterator<Item = T>) {
        self.create_producer(&[("enable.idempotence", "false")]).send_all(topic, partition, records);
    }
}

#[derive(Default)]
pub struct TestProducerContext {
    last_error: Mutex<Option<KafkaError>>,
}

impl ClientContext for TestProducerContext {}

impl ProducerContext for TestProducerContext {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            *self.last_error.lock().unwrap() = Some(error.clone());
        }
    }
}

pub struct TestProducer {
    pub client: BaseProducer<TestProducerContext>,
}

impl TestProducer {
    /// Creates a producer for `brokers`, idempotent unless the librdkafka `properties` say otherwise.
    pub fn connect(brokers: &str, properties: &[(&str, &str)]) -> Self {
        let mut client_config = ClientConfig::new();
        client_config.set("bootstrap.servers", brokers).set("enable.idempotence", "true");
        for &(name, value) in properties.iter() {
            client_config.set(name, value);
        }
        Self { client: client_config.create_with_context(TestProducerContext::default()).unwrap() }
    }

    /// Produces `records` and waits for their acknowledgement.
    pub fn send_all<T: AsRef<[u8]>>(&self, topic: &str, partition: i32, records: impl IntoIterator<Item = T>) {
        for record in records {
            self.send_payload(topic, partition, record);
        }
        self.flush();
    }

    pub fn send_payload(&self, topic: &str, partition: i32, payload: impl AsRef<[u8]>) {
        self.send_record(BaseRecord::to(topic).partition(partition).payload(payload.as_ref()));
    }

    /// Produces a record that may have a key, a timestamp, headers or no payload.
    pub fn send_record(&self, mut record: BaseRecord<[u8], [u8]>) {
        while let Err((error, returned)) = self.client.send(record) {
            assert_eq!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::QueueFull));
            self.flush();
            record = returned;
        }
    }

    /// Waits until every produced record is acknowledged.
    pub fn flush(&self) {
        let deadline = Instant::now() + Duration::from_secs(120);
        // The client's own `flush` takes at least 100 ms.
        while self.client.in_flight_count() > 0 {
            assert!(Instant::now() < deadline, "the broker did not acknowledge the records");
            self.client.poll(Duration::from_millis(2));
        }
        assert_eq!(*self.client.context().last_error.lock().unwrap(), None);
    }
}
