//! A message that borrows librdkafka's fetch buffer.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use rdkafka::bindings::*;
use rdkafka::message::{Header, Headers};
use rdkafka::{Message, Timestamp};

use super::connector::KafkaConsumer;

/// A record or an error. It is destroyed on drop, which must precede the consumer's.
pub(super) struct NativeMessage<'c>(NonNull<rd_kafka_message_t>, PhantomData<&'c KafkaConsumer>);

/// A record of one of the configured topics.
pub(super) struct FetchedMessage<'c> {
    message: NativeMessage<'c>,
    /// Owned by `message`.
    headers: Option<FetchedHeaders>,
    topic: &'c str,
    topic_index: usize,
}

/// The headers of a [`FetchedMessage`]. A name that is not UTF-8 reads as empty.
pub(super) struct FetchedHeaders(NonNull<rd_kafka_headers_t>);

impl NativeMessage<'_> {
    /// # Safety
    /// The caller owns the valid message at `pointer`, whose consumer outlives the result.
    #[inline]
    pub(super) unsafe fn from_raw(pointer: *mut rd_kafka_message_t) -> Self {
        // SAFETY: guaranteed by the caller.
        Self(unsafe { NonNull::new_unchecked(pointer) }, PhantomData)
    }

    #[inline]
    pub(super) fn get_fields(&self) -> &rd_kafka_message_t {
        // SAFETY: the message lives as long as `self`.
        unsafe { self.0.as_ref() }
    }

    /// Returns the value of a record, or the text of an error.
    #[inline]
    pub(super) fn get_payload(&self) -> Option<&[u8]> {
        // SAFETY: the payload lives as long as `self`.
        unsafe { borrow_bytes(self.get_fields().payload, self.get_fields().len) }
    }
}

impl Drop for NativeMessage<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the message's only owner.
        unsafe { rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

impl<'c> FetchedMessage<'c> {
    /// `message` is a record of `topic`, which is at `topic_index` among the configured topics.
    #[inline]
    pub(super) fn new(message: NativeMessage<'c>, topic: &'c str, topic_index: usize) -> Self {
        let mut headers = ptr::null_mut();
        // SAFETY: the message is valid. `headers` stays null if there are none, or if they are corrupt.
        unsafe { rd_kafka_message_headers(message.0.as_ptr(), &raw mut headers) };
        Self { message, headers: NonNull::new(headers).map(FetchedHeaders), topic, topic_index }
    }

    /// Returns the topic index and the partition.
    #[inline]
    pub(super) fn get_partition_key(&self) -> (usize, i32) {
        (self.topic_index, self.partition())
    }
}

impl Message for FetchedMessage<'_> {
    type Headers = FetchedHeaders;

    #[inline]
    fn key(&self) -> Option<&[u8]> {
        // SAFETY: the key lives as long as `self`.
        unsafe { borrow_bytes(self.message.get_fields().key, self.message.get_fields().key_len) }
    }

    #[inline]
    fn payload(&self) -> Option<&[u8]> {
        self.message.get_payload()
    }

    unsafe fn payload_mut(&mut self) -> Option<&mut [u8]> {
        let &rd_kafka_message_t { payload, len, .. } = self.message.get_fields();
        // SAFETY: as for `payload`; the caller must ensure that the buffer is not shared.
        NonNull::new(payload).map(|payload| unsafe { std::slice::from_raw_parts_mut(payload.as_ptr().cast(), len) })
    }

    #[inline]
    fn topic(&self) -> &str {
        self.topic
    }

    #[inline]
    fn partition(&self) -> i32 {
        self.message.get_fields().partition
    }

    #[inline]
    fn offset(&self) -> i64 {
        self.message.get_fields().offset
    }

    #[inline]
    fn timestamp(&self) -> Timestamp {
        use rd_kafka_timestamp_type_t::*;
        let mut kind = RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the message is valid.
        let time = unsafe { rd_kafka_message_timestamp(self.message.0.as_ptr(), &raw mut kind) };
        match kind {
            RD_KAFKA_TIMESTAMP_CREATE_TIME => Timestamp::CreateTime(time),
            RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME => Timestamp::LogAppendTime(time),
            RD_KAFKA_TIMESTAMP_NOT_AVAILABLE => Timestamp::NotAvailable,
        }
    }

    #[inline]
    fn headers(&self) -> Option<&FetchedHeaders> {
        self.headers.as_ref()
    }
}

impl Headers for FetchedHeaders {
    fn count(&self) -> usize {
        // SAFETY: the headers live as long as their message, from which `self` is borrowed.
        unsafe { rd_kafka_header_cnt(self.0.as_ptr()) }
    }

    fn try_get(&self, index: usize) -> Option<Header<'_, &[u8]>> {
        let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
        // SAFETY: as for `count`. `name` stays null if `index` is out of range.
        unsafe {
            rd_kafka_header_get_all(self.0.as_ptr(), index, &raw mut name, &raw mut value, &raw mut length);
            (!name.is_null()).then(|| Header {
                key: CStr::from_ptr(name).to_str().unwrap_or_default(),
                value: borrow_bytes(value, length),
            })
        }
    }
}

/// # Safety
/// `pointer` is null, or points to `length` bytes that outlive `'a`.
#[inline]
unsafe fn borrow_bytes<'a>(pointer: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: guaranteed by the caller.
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer.cast(), length) })
}
