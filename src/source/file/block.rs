//! A block of complete records from one file, and its conversion to events or to a request body.

use std::sync::Arc;

use super::inputs::InputFile;
use super::text::{FileFormat, TextBuffer};
use crate::decode::{
    Decoder, FallbackTimestamp, IngestContext, MAX_RECORD_BYTES, RejectionReason, RowBatch, SourcePlan, TextFormat,
};
use crate::util::time::Millis;

/// Holds the records of one block. Each thread reuses its own buffer.
#[derive(Default)]
pub(crate) struct BlockBuffer {
    pub(super) text: TextBuffer,
    pub(super) rows: RowBatch,
}

/// The origin and the format of the records in a [`BlockBuffer`].
#[derive(Clone)]
pub(crate) struct FileBlock<'a> {
    /// The index of `input` among all inputs.
    pub file_index: usize,
    pub input: &'a InputFile,
    pub plan: &'a SourcePlan,
    /// The 1-based line or row of the first record in its file.
    pub first_position: u64,
    /// The sum of the end positions of all earlier files.
    pub(super) base_position: u64,
    pub(super) content: BlockContent,
}

/// The kind of records in a block.
#[derive(Clone)]
pub(super) enum BlockContent {
    Text(Arc<FileFormat>),
    /// One line that exceeds [`MAX_RECORD_BYTES`], and was skipped.
    OversizedRecord,
    ParquetRows,
}

/// A block, encoded as the body of `POST /v1/events`.
#[derive(Default)]
pub(crate) struct RequestBody {
    pub bytes: Vec<u8>,
    pub is_csv: bool,
    /// The number of lines before the block's first record.
    pub header_lines: u64,
}

/// The reason why a block is rejected as a single record.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BlockError {
    #[error("longer than the limit of {} MiB for one record", MAX_RECORD_BYTES >> 20)]
    OversizedRecord,
    #[error(transparent)]
    CsvEncoding(#[from] csv::Error),
}

impl FileBlock<'_> {
    /// The position of the block's first record among the records of all inputs.
    pub(crate) fn get_read_position(&self) -> u64 {
        self.base_position + self.first_position
    }

    /// Whether the block holds rows of a Parquet file.
    pub(crate) fn is_parquet(&self) -> bool {
        matches!(self.content, BlockContent::ParquetRows)
    }

    /// Formats `position` in this block's file, as in `labels.csv, line 7`.
    pub(crate) fn format_location(&self, position: u64) -> String {
        let unit = match &self.content {
            BlockContent::Text(format) => format.text_format.get_position_unit(),
            BlockContent::OversizedRecord => "line",
            BlockContent::ParquetRows => "row",
        };
        format!("{}, {unit} {position}", self.input.name)
    }

    /// The length of the block: bytes of text, or rows of Parquet.
    pub(crate) fn measure_length(&self, buffer: &BlockBuffer) -> u64 {
        match self.content {
            BlockContent::Text(_) => buffer.text.data().len() as u64,
            BlockContent::OversizedRecord => 1,
            BlockContent::ParquetRows => buffer.rows.row_count as u64,
        }
    }

    /// The CRC-32 of the block's text, or 0 if it has none.
    pub(crate) fn compute_checksum(&self, buffer: &BlockBuffer) -> u32 {
        if matches!(self.content, BlockContent::Text(_)) { crc32fast::hash(buffer.text.data()) } else { 0 }
    }

    /// Removes the records that end within the first `length` bytes of a text block, which must be longer than that.
    pub(crate) fn skip_text(&mut self, buffer: &mut BlockBuffer, length: usize) {
        let BlockContent::Text(format) = &self.content else { return };
        let data = buffer.text.data();
        let (complete_length, position_count) = format.text_format.measure_complete_records(&data[..length]);
        let is_line_end =
            !matches!(format.text_format, TextFormat::JsonStream) && matches!(data[length], b'\n' | b'\r');
        buffer.text.remove_prefix(if is_line_end { length } else { complete_length });
        self.first_position += position_count;
    }

    /// Passes the records in `buffer` to `decoder`, which rejects those dated after `max_event_time`.
    pub(crate) fn decode_records(&self, buffer: &BlockBuffer, decoder: &mut Decoder, max_event_time: Millis) {
        let fallback_timestamp = FallbackTimestamp::PositionOffset(self.base_position);
        self.decode_with_context(buffer, decoder, IngestContext { fallback_timestamp, max_event_time });
    }

    /// Passes the records in `buffer` to `decoder`. `context` says which time those without one get.
    pub(crate) fn decode_with_context(&self, buffer: &BlockBuffer, decoder: &mut Decoder, context: IngestContext) {
        let position = self.first_position;
        let metadata = self.input.to_record_metadata();
        match &self.content {
            BlockContent::Text(format) => {
                decoder.decode_text(&format.text_format, buffer.text.data(), position, &metadata, context)
            }
            BlockContent::ParquetRows => decoder.decode_rows(&buffer.rows, position, &metadata, context),
            BlockContent::OversizedRecord => {
                decoder.reject_record(position, RejectionReason::Limit, || BlockError::OversizedRecord.to_string())
            }
        }
    }

    /// Encodes the records in `buffer` as a self-contained document. Parquet rows become CSV.
    pub(crate) fn build_request_body(&self, buffer: &BlockBuffer) -> Result<RequestBody, BlockError> {
        match &self.content {
            BlockContent::Text(format) => {
                let bytes = format.text_format.build_document(&format.preamble, buffer.text.data());
                if bytes.len() > MAX_RECORD_BYTES {
                    return Err(BlockError::OversizedRecord);
                }
                Ok(RequestBody { bytes, is_csv: !format.preamble.is_empty(), header_lines: format.preamble_lines })
            }
            BlockContent::ParquetRows => {
                Ok(RequestBody { bytes: buffer.rows.to_csv(self.plan)?, is_csv: true, header_lines: 1 })
            }
            BlockContent::OversizedRecord => Err(BlockError::OversizedRecord),
        }
    }
}
