//! Polls a consumer's messages in batches, and its errors and log lines one at a time.
//!
//! `BaseConsumer::poll` does not suffice: it reads the clock three times per message, it drops the topic and offset of an
//! error or an end-of-partition event, and its messages panic on a header name that is not UTF-8.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::bindings::*;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::connector::{KafkaConsumer, NativeClient};
use super::message::{FetchedMessage, NativeMessage};

/// The topic id that librdkafka logs as the previous id of a topic that is new to it.
const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";
/// The most messages that one poll returns. Their descriptors, of about 300 bytes each, fit the L2 cache.
const MAX_POLL_MESSAGE_COUNT: usize = 256;

/// An event that affects reading. Other events are passed to the consumer's context.
pub(super) enum ConsumerEvent<'c> {
    Message(FetchedMessage<'c>),
    /// An offset was out of range, or a topic was recreated.
    OffsetsInvalidated,
    Partition {
        /// The topic index and the partition.
        key: (usize, i32),
        offset: i64,
        kind: PartitionEventKind,
    },
}

impl ConsumerEvent<'_> {
    /// Returns the topic index and the partition; `None` if the event concerns all partitions.
    pub(super) fn get_partition_key(&self) -> Option<(usize, i32)> {
        match self {
            Self::Message(message) => Some(message.get_partition_key()),
            Self::OffsetsInvalidated => None,
            Self::Partition { key, .. } => Some(*key),
        }
    }
}

/// What happened at an offset of a partition.
pub(super) enum PartitionEventKind {
    /// Every committed record before the offset has been delivered, and there is none after it.
    End,
    /// The record batch at the offset is corrupt, or too large when decompressed. librdkafka retries it indefinitely.
    UndecodableBatch(String),
    /// The broker refused the fetch. librdkafka retries it.
    FetchError(String),
}

/// The queues of a consumer that has a `group.id`, but does not subscribe.
pub(super) struct EventQueue<'c> {
    consumer: &'c KafkaConsumer,
    topics: &'c [String],
    /// Holds the messages and errors of the partitions, in order.
    consumer_queue: NonNull<rd_kafka_queue_t>,
    /// Holds log lines and connection errors. The batch API would discard them, so it is not forwarded to `consumer_queue`.
    main_queue: NonNull<rd_kafka_queue_t>,
}

impl<'c> EventQueue<'c> {
    /// Call it before any partition is assigned. Only the events of `topics` are returned.
    pub(super) fn new(consumer: &'c KafkaConsumer, topics: &'c [String]) -> Self {
        let handle = consumer.get_handle();
        // SAFETY: the handle is valid, and the queues are released before the borrow of `consumer` ends.
        let queues = unsafe { [rd_kafka_queue_get_consumer(handle), rd_kafka_queue_get_main(handle)] };
        let [consumer_queue, main_queue] =
            queues.map(|queue| NonNull::new(queue).expect("a source consumer has a group.id"));
        // SAFETY: the queue is valid.
        unsafe { rd_kafka_queue_forward(main_queue.as_ptr(), ptr::null_mut()) };
        let queue = Self { consumer, topics, consumer_queue, main_queue };
        queue.drain_client_events(consumer_queue);
        queue
    }

    /// Returns the next events; none if there is none within `timeout`.
    ///
    /// The consumer's position is already past them, and neither a seek nor an assignment discards them. So process all
    /// of them before the next call to `position` or `assign`.
    pub(super) fn poll_events(&self, timeout: Duration) -> Vec<ConsumerEvent<'c>> {
        let deadline = Instant::now() + timeout;
        let mut events = self.poll_batch(timeout);
        while events.is_empty()
            && let Some(remaining) = deadline.checked_duration_since(Instant::now())
        {
            events = self.poll_batch(remaining);
        }
        events
    }

    /// Like [`Self::poll_events`], but also returns early after an error that is only passed to the consumer's context.
    fn poll_batch(&self, timeout: Duration) -> Vec<ConsumerEvent<'c>> {
        let mut buffer = [ptr::null_mut(); MAX_POLL_MESSAGE_COUNT];
        // With a timeout, librdkafka waits until the buffer is full.
        let mut message_count = self.consume_batch(&mut buffer, Duration::ZERO);
        if message_count == 0 {
            message_count = self.consume_batch(&mut buffer[..1], timeout);
        }
        let mut events = Vec::with_capacity(message_count);
        // A recreated topic is logged before its records are queued, so this must follow `consume_batch`.
        if self.drain_client_events(self.main_queue) {
            events.push(ConsumerEvent::OffsetsInvalidated);
        }
        let mut cached_topic = (ptr::null_mut(), None);
        for &pointer in &buffer[..message_count] {
            // SAFETY: the caller of `rd_kafka_consume_batch_queue` owns each message, which belongs to `self.consumer`.
            let message = unsafe { NativeMessage::from_raw(pointer) };
            let topic_handle = message.get_fields().rkt;
            // Each message holds a reference to its topic, so within one batch, equal handles are the same topic.
            if topic_handle != cached_topic.0 {
                cached_topic = (topic_handle, self.find_topic_index(&message));
            }
            if message.get_fields().err != rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
                events.extend(self.convert_error(&message, cached_topic.1));
            } else if let Some(topic_index) = cached_topic.1 {
                let topic = &self.topics[topic_index];
                events.push(ConsumerEvent::Message(FetchedMessage::new(message, topic, topic_index)));
            }
        }
        events
    }

    /// Moves messages to the start of `buffer` until it is full or `timeout` has elapsed, and returns their count.
    fn consume_batch(&self, buffer: &mut [*mut rd_kafka_message_t], timeout: Duration) -> usize {
        let timeout_ms = timeout.as_micros().div_ceil(1000) as i32;
        // SAFETY: the queue is valid, and `buffer` has the given length.
        let count = unsafe {
            rd_kafka_consume_batch_queue(self.consumer_queue.as_ptr(), timeout_ms, buffer.as_mut_ptr(), buffer.len())
        };
        usize::try_from(count).unwrap_or(0)
    }

    fn find_topic_index(&self, message: &NativeMessage) -> Option<usize> {
        let topic_handle = NonNull::new(message.get_fields().rkt)?;
        // SAFETY: the message holds a reference to its topic, which owns the name.
        let name = unsafe { borrow_text(rd_kafka_topic_name(topic_handle.as_ptr())) };
        self.topics.iter().position(|topic| *topic == name)
    }

    /// Passes the log lines and errors in `queue` to the consumer's context. Returns whether a topic was recreated.
    fn drain_client_events(&self, queue: NonNull<rd_kafka_queue_t>) -> bool {
        let context = self.consumer.context();
        let mut is_topic_recreated = false;
        // SAFETY: the queue is valid.
        while let Some(event) = NonNull::new(unsafe { rd_kafka_queue_poll(queue.as_ptr(), 0) }) {
            let event = event.as_ptr();
            // SAFETY: this is the event's only owner. The event owns the strings, which are not used after it is destroyed.
            unsafe {
                match rd_kafka_event_type(event) {
                    RD_KAFKA_EVENT_ERROR => {
                        let error = KafkaError::Global(rd_kafka_event_error(event).into());
                        context.error(error, &borrow_text(rd_kafka_event_error_string(event)));
                    }
                    RD_KAFKA_EVENT_LOG => {
                        let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
                        rd_kafka_event_log(event, &raw mut facility, &raw mut line, &raw mut level);
                        let line = borrow_text(line);
                        context.log(RDKafkaLogLevel::Debug, &borrow_text(facility), &line);
                        is_topic_recreated |= reports_recreated_topic(&line);
                    }
                    _ => {}
                }
                rd_kafka_event_destroy(event);
            }
        }
        is_topic_recreated
    }

    /// Converts a `message` that holds an error. `topic_index` is `None` if the error concerns no partition.
    #[cold]
    fn convert_error(&self, message: &NativeMessage, topic_index: Option<usize>) -> Option<ConsumerEvent<'c>> {
        use RDKafkaErrorCode::*;
        let &rd_kafka_message_t { err, partition, offset, .. } = message.get_fields();
        let code = RDKafkaErrorCode::from(err);
        let reason = String::from_utf8_lossy(message.get_payload().unwrap_or_default());
        if matches!(code, AutoOffsetReset | LogTruncation) {
            return Some(ConsumerEvent::OffsetsInvalidated);
        }
        let Some(topic_index) = topic_index else {
            self.consumer.context().error(KafkaError::Global(code), &reason);
            return None;
        };
        let kind = match code {
            PartitionEOF => PartitionEventKind::End,
            BadCompression | BadMessage | NotImplemented => PartitionEventKind::UndecodableBatch(reason.into_owned()),
            TopicAuthorizationFailed => PartitionEventKind::FetchError(format!("{reason}; grant Read on the topic")),
            _ => PartitionEventKind::FetchError(reason.into_owned()),
        };
        Some(ConsumerEvent::Partition { key: (topic_index, partition), offset, kind })
    }
}

impl Drop for EventQueue<'_> {
    fn drop(&mut self) {
        // SAFETY: this restores the forwarding that `BaseConsumer` expects, and releases the references that `new` acquired.
        unsafe {
            rd_kafka_queue_forward(self.main_queue.as_ptr(), self.consumer_queue.as_ptr());
            rd_kafka_queue_destroy(self.main_queue.as_ptr());
            rd_kafka_queue_destroy(self.consumer_queue.as_ptr());
        }
    }
}

/// librdkafka continues at the old offset in a recreated topic. This log line is the only signal.
fn reports_recreated_topic(log_line: &str) -> bool {
    log_line.split_once(" changed id from ").is_some_and(|(_, topic_ids)| !topic_ids.starts_with(NO_TOPIC_ID))
}

/// # Safety
/// `pointer` points to a C string that outlives `'a`.
unsafe fn borrow_text<'a>(pointer: *const c_char) -> Cow<'a, str> {
    // SAFETY: guaranteed by the caller.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy()
}
