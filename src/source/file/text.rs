//! Splits a JSON or CSV file into blocks of complete records.

use std::io::{self, Read};
use std::sync::Arc;

use super::json_table::transpose_table;
use crate::decode::{JsonTable, MAX_RECORD_BYTES, RecordMetadata, SourcePlan, TextFormat};
use crate::source::compression::{BoxedReader, transcode_to_utf8};

/// Small enough to stay in a core's cache between reading and decoding.
const BLOCK_BYTES: usize = 256 << 10;

/// A read buffer that stays initialized between blocks, so that it need not be zeroed again.
#[derive(Default)]
pub(crate) struct TextBuffer {
    bytes: Vec<u8>,
    filled_len: usize,
}

impl TextBuffer {
    /// The filled part of the buffer.
    pub(crate) fn data(&self) -> &[u8] {
        &self.bytes[..self.filled_len]
    }

    /// Reads one block or doubles the content, whichever is more, up to `MAX_RECORD_BYTES + 1`. Returns whether EOF was reached.
    fn fill_from(&mut self, reader: &mut dyn Read) -> io::Result<bool> {
        let target_len = (self.filled_len + self.filled_len.max(BLOCK_BYTES)).min(MAX_RECORD_BYTES + 1);
        self.bytes.resize(self.bytes.len().max(target_len), 0);
        while self.filled_len < target_len {
            match reader.read(&mut self.bytes[self.filled_len..target_len]) {
                Ok(0) => return Ok(true),
                Ok(byte_count) => self.filled_len += byte_count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    /// Removes the first `length` bytes.
    pub(super) fn remove_prefix(&mut self, length: usize) {
        self.bytes.copy_within(length..self.filled_len, 0);
        self.filled_len -= length;
    }

    fn set_contents(&mut self, data: &[u8]) {
        self.bytes.resize(self.bytes.len().max(data.len()), 0);
        self.bytes[..data.len()].copy_from_slice(data);
        self.filled_len = data.len();
    }
}

/// The format and the header that all blocks of a file share.
pub(crate) struct FileFormat {
    pub text_format: TextFormat,
    /// The title and header lines of a delimited file; empty for JSON.
    pub preamble: Vec<u8>,
    pub preamble_lines: u64,
}

/// An open JSON or CSV file.
pub(crate) struct TextFile {
    reader: BoxedReader,
    pub format: Arc<FileFormat>,
    /// Read, but not yet part of a block.
    remainder: Vec<u8>,
    /// The 1-based position of the next record.
    pub position: u64,
    pub is_eof: bool,
}

impl TextFile {
    /// Detects the format and reads the header, using `buffer` as scratch space.
    pub(crate) fn new(
        reader: BoxedReader,
        plan: &SourcePlan,
        metadata: &RecordMetadata,
        buffer: &mut TextBuffer,
    ) -> io::Result<Self> {
        let mut reader = transcode_to_utf8(reader);
        buffer.set_contents(&[]);
        let mut is_eof = buffer.fill_from(&mut reader)?;
        if JsonTable::matches_prefix(buffer.data(), plan) {
            reader = transpose_table(buffer.data(), reader, plan)?;
            buffer.set_contents(&[]);
            is_eof = buffer.fill_from(&mut reader)?;
        }
        while !is_eof && TextFormat::may_truncate_header(buffer.data()) && buffer.filled_len <= MAX_RECORD_BYTES {
            is_eof = buffer.fill_from(&mut reader)?;
        }
        let text_format = TextFormat::detect_format(buffer.data(), plan, metadata).map_err(io::Error::other)?;
        let (length, preamble_lines) = text_format.measure_preamble(buffer.data());
        let (preamble, rest) = buffer.data().split_at(length);
        let format =
            Arc::new(FileFormat { preamble: text_format.normalize_preamble(preamble), text_format, preamble_lines });
        Ok(Self { reader, format, remainder: rest.to_vec(), position: preamble_lines + 1, is_eof: false })
    }

    /// Reads the next complete records into `buffer`. Returns false if it skipped a line above [`MAX_RECORD_BYTES`] instead.
    pub(crate) fn read_block(&mut self, buffer: &mut TextBuffer) -> io::Result<bool> {
        let mut is_within_limit = true;
        buffer.set_contents(&self.remainder);
        let (length, position_count) = loop {
            if buffer.filled_len <= MAX_RECORD_BYTES && buffer.fill_from(&mut self.reader)? {
                self.is_eof = true;
                // The length is an upper bound on the number of records.
                break (buffer.filled_len, buffer.filled_len as u64);
            }
            match self.format.text_format.measure_complete_records(buffer.data()) {
                (0, _) if buffer.filled_len > MAX_RECORD_BYTES => {
                    break (self.skip_oversized_line(buffer, &mut is_within_limit)?, 1);
                }
                (0, _) => {}
                extent => break extent,
            }
        };
        self.remainder.clear();
        self.remainder.extend_from_slice(&buffer.data()[length..]);
        self.position += position_count;
        buffer.filled_len = length;
        Ok(is_within_limit)
    }

    /// Called if no record ends within the limit. Returns the length of the first line, which becomes a block to be rejected.
    ///
    /// Clears `is_within_limit` if the line itself exceeds the limit, in which case only its end remains in `buffer`.
    fn skip_oversized_line(&mut self, buffer: &mut TextBuffer, is_within_limit: &mut bool) -> io::Result<usize> {
        loop {
            if let Some(line_end) = memchr::memchr(b'\n', buffer.data()) {
                return Ok(line_end + 1);
            }
            *is_within_limit = false;
            buffer.set_contents(&[]);
            if buffer.fill_from(&mut self.reader)? && !buffer.data().contains(&b'\n') {
                return Ok(buffer.filled_len);
            }
        }
    }
}
