//! Reads and decompresses request bodies within a memory budget that all requests share.

use std::io::{Cursor, Read};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::error::HttpIngestError;
use crate::decode::MAX_RECORD_BYTES;
use crate::source::compression::{Compression, transcode_to_utf8};
use crate::source::write_batch::IngestError;

/// The timeout for reading a whole body.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);
/// The timeout between two frames of a body.
const FRAME_TIMEOUT: Duration = Duration::from_secs(10);
/// `Content-Length` is trusted for preallocation up to this multiple of the bytes received.
const MAX_PREALLOCATION_FACTOR: usize = 16;

/// A body in memory, with its share of the memory budget.
pub(super) struct BufferedBody {
    pub bytes: Vec<u8>,
    pub memory_permit: OwnedSemaphorePermit,
}

/// Buffers request bodies, and limits their total size.
pub(super) struct BodyReader {
    /// One permit per byte.
    memory_budget: Arc<Semaphore>,
}

impl BodyReader {
    /// The budget is 1/16 of `memory_limit` (in bytes), clamped to between 2 and 16 bodies of the maximum size.
    pub(super) fn new(memory_limit: u64) -> Self {
        let budget_bytes = (memory_limit as usize / 16).clamp(2 * MAX_RECORD_BYTES, 16 * MAX_RECORD_BYTES);
        Self { memory_budget: Arc::new(Semaphore::new(budget_bytes)) }
    }

    /// Reads `body`, decompresses it, and transcodes it from UTF-16 if it has that byte-order mark.
    pub(super) async fn read_text(&self, body: &mut Body) -> Result<BufferedBody, HttpIngestError> {
        let read = async { self.decompress_body(self.read_bytes(body).await?).await };
        timeout(BODY_TIMEOUT, read).await.or(Err(HttpIngestError::BodyTimeout))?
    }

    /// Discards the rest of `body` for up to [`FRAME_TIMEOUT`], and returns an empty body.
    pub(super) async fn discard_body(&self, body: &mut Body) -> Result<BufferedBody, HttpIngestError> {
        let drain = async { while let Some(Ok(_)) = body.frame().await {} };
        timeout(FRAME_TIMEOUT, drain).await.ok();
        Ok(BufferedBody { bytes: Vec::new(), memory_permit: self.acquire_memory(0)? })
    }

    fn acquire_memory(&self, byte_count: usize) -> Result<OwnedSemaphorePermit, HttpIngestError> {
        self.memory_budget.clone().try_acquire_many_owned(byte_count as u32).or(Err(HttpIngestError::Overloaded))
    }

    /// Acquires budget only for bytes that have been received, so that a slow client cannot hold much of it.
    async fn read_bytes(&self, body: &mut Body) -> Result<BufferedBody, HttpIngestError> {
        let mut bytes = Vec::new();
        let mut memory_permit = self.acquire_memory(0)?;
        loop {
            if bytes.len() as u64 + body.size_hint().lower() > MAX_RECORD_BYTES as u64 {
                return Err(HttpIngestError::PayloadTooLarge);
            }
            let Some(frame) = timeout(FRAME_TIMEOUT, body.frame()).await.or(Err(HttpIngestError::BodyTimeout))? else {
                return Ok(BufferedBody { bytes, memory_permit });
            };
            let frame = frame.or(Err(HttpIngestError::TruncatedBody))?;
            let Some(data) = frame.data_ref() else { continue };
            memory_permit.merge(self.acquire_memory(data.len())?);
            let received_len = bytes.len() + data.len();
            if bytes.capacity() < received_len {
                // Doubling the capacity would copy a large body several times.
                let remaining_len = (body.size_hint().lower() as usize).min(MAX_PREALLOCATION_FACTOR * received_len);
                bytes.reserve(data.len() + remaining_len);
            }
            bytes.extend_from_slice(data);
        }
    }

    async fn decompress_body(&self, body: BufferedBody) -> Result<BufferedBody, HttpIngestError> {
        // The magic bytes decide, since `curl --data-binary @labels.csv.gz` sends no `Content-Encoding`.
        let compression = Compression::from_magic_bytes(&body.bytes);
        let is_utf16 = matches!(body.bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        if compression == Compression::None && !is_utf16 {
            return Ok(body);
        }
        let BufferedBody { bytes, mut memory_permit } = body;
        let decompress = move || {
            let mut text = Vec::new();
            let reader = transcode_to_utf8(compression.wrap_reader(Cursor::new(bytes))?);
            reader.take(MAX_RECORD_BYTES as u64 + 1).read_to_end(&mut text).map(|_| text)
        };
        let text = tokio::task::spawn_blocking(decompress).await.or(Err(IngestError::ShuttingDown))?;
        let text = text.map_err(HttpIngestError::Decompression)?;
        if text.len() > MAX_RECORD_BYTES {
            return Err(HttpIngestError::PayloadTooLarge);
        }
        memory_permit.merge(self.acquire_memory(text.len().saturating_sub(memory_permit.num_permits()))?);
        Ok(BufferedBody { bytes: text, memory_permit })
    }
}
