//! Decodes a file, or a command's output, into one batch per block.

use std::sync::Arc;

use super::error::PullError;
use super::run::PullHost;
use crate::decode::{DecodeContext, DecodeOutput, Decoder};
use crate::source::backfill::BackfillOptions;
use crate::source::backfill::part_id::PartIdGenerator;
use crate::source::file::inputs::InputFile;
use crate::source::file::{BlockBuffer, BlockReader, FileBlock, RequestBody};
use crate::source::rejection_sample::RejectionSample;
use crate::source::write_batch::{IdempotencyKey, WriteBatch, create_ingest_context};
use crate::types::event::BatchOrigin;
use crate::types::retraction::DeliveryId;
use crate::util::clock::ClockSample;

/// The events of one block.
pub(super) struct DecodedBlock {
    pub batch: WriteBatch,
    /// The offset after the block; see [`super::position::FileProgress::offset`].
    pub end_offset: u64,
    /// The CRC-32 of the block's text. It is 0 for Parquet.
    pub checksum: u32,
    pub is_last: bool,
}

impl DecodedBlock {
    /// Makes the daemon ignore a later block with the same `scope`, offset and text.
    pub(super) fn set_idempotency_key(&mut self, scope: &str) {
        // No header value has a line break, so no client's key is the same.
        let key = format!("pull\n{scope}\n{}\n{}", self.end_offset, self.checksum);
        let key_hash = self.batch.decode_context.id_hasher.hash_bytes(key.as_bytes());
        self.batch.idempotency_key = Some(IdempotencyKey { key_hash, body_checksum: self.checksum });
    }
}

/// An input, and the settings to decode it with.
pub(super) struct ContentDecoder<'a> {
    source: &'a str,
    input: &'a InputFile,
    context: Arc<DecodeContext>,
    now: ClockSample,
    /// The input is a file that `backfill --retract` can be given later.
    is_retractable: bool,
}

impl<'a> ContentDecoder<'a> {
    /// Uses the current config and time of `host`.
    pub(super) fn new(source: &'a str, input: &'a InputFile, host: &dyn PullHost) -> Self {
        Self { source, input, context: host.get_decode_context(), now: host.read_time(), is_retractable: false }
    }

    /// Gives each block the delivery id that a backfill of the file would, so that a retraction of the file withdraws
    /// only its own copies of events.
    pub(super) fn with_delivery_ids(self) -> Self {
        Self { is_retractable: true, ..self }
    }

    /// Reads the whole input. Fails if it is truncated or damaged, or if it has records and none is valid.
    pub(super) fn validate_content(&self) -> Result<(), PullError> {
        let reader = self.create_reader();
        let mut buffer = BlockBuffer::default();
        let mut has_valid_record = false;
        let mut first_rejection = None;
        while let Some(block) = reader.next_block(&mut buffer)? {
            if has_valid_record {
                continue;
            }
            let output = self.decode_block(&block, &buffer);
            has_valid_record = output.accepted_count > 0;
            if let Some(rejection) = output.rejections.samples.first() {
                let location = block.format_location(rejection.position);
                first_rejection.get_or_insert(PullError::AllRejected { location, cause: rejection.cause.clone() });
            }
        }
        first_rejection.filter(|_| !has_valid_record).map_or(Ok(()), Err)
    }

    /// Passes the blocks after `start_offset` to `consume_block`, in order. If there are none, it passes an empty one.
    pub(super) fn decode_blocks(
        &self,
        start_offset: u64,
        mut consume_block: impl FnMut(DecodedBlock) -> Result<(), PullError>,
    ) -> Result<(), PullError> {
        let reader = self.create_reader();
        let mut buffer = BlockBuffer::default();
        let mut end_offset = 0;
        let mut part_ids = PartIdGenerator::default();
        // A block is held back until it is known whether it is the last.
        let mut previous: Option<DecodedBlock> = None;
        while let Some(mut block) = reader.next_block(&mut buffer)? {
            let skipped_length = start_offset.saturating_sub(end_offset);
            let block_length = block.measure_length(&buffer);
            end_offset += block_length;
            if block_length <= skipped_length {
                continue;
            }
            // The id covers the whole block, which is what a retraction of the grown file sends.
            let delivery_id = self.compute_delivery_id(&mut part_ids, &block, &buffer);
            block.skip_text(&mut buffer, skipped_length as usize);
            let batch = self.build_batch(&block, &buffer, delivery_id);
            let decoded = DecodedBlock { batch, end_offset, checksum: block.compute_checksum(&buffer), is_last: false };
            previous.replace(decoded).map_or(Ok(()), &mut consume_block)?;
        }
        let (batch, checksum) = match previous {
            Some(block) => (block.batch, block.checksum),
            None => (WriteBatch::new(self.context.clone()), 0),
        };
        consume_block(DecodedBlock { batch, end_offset, checksum, is_last: true })
    }

    fn create_reader(&self) -> BlockReader<'_> {
        BlockReader::new([(self.input, self.context.get_plan(Some(self.source)))])
    }

    fn decode_block(&self, block: &FileBlock, buffer: &BlockBuffer) -> DecodeOutput {
        let mut decoder = Decoder::with_plan(&self.context, block.plan);
        block.decode_with_context(buffer, &mut decoder, create_ingest_context(self.now, None));
        decoder.finish()
    }

    /// `None` unless the input is retractable, or if a backfill could not send `block`.
    fn compute_delivery_id(
        &self,
        part_ids: &mut PartIdGenerator,
        block: &FileBlock,
        buffer: &BlockBuffer,
    ) -> Option<DeliveryId> {
        if !self.is_retractable {
            return None;
        }
        // The part id of a Parquet block depends on the file's bytes, and not on the body.
        let body = if block.is_parquet() { RequestBody::default() } else { block.build_request_body(buffer).ok()? };
        let part_id = Some(part_ids.compute_id(block, &body).ok()?);
        Some(BackfillOptions { part_id, ..BackfillOptions::default() }.compute_delivery_id(&self.context, self.source))
    }

    fn build_batch(&self, block: &FileBlock, buffer: &BlockBuffer, delivery_id: Option<DeliveryId>) -> WriteBatch {
        let mut output = self.decode_block(block, buffer);
        output.batch.origin = Some(BatchOrigin { delivery_id, ..BatchOrigin::from_source(self.source) });
        let mut batch = WriteBatch::new(self.context.clone());
        for rejection in &output.rejections.samples {
            let location = block.format_location(rejection.position);
            batch.rejection_samples.push(RejectionSample::new(self.source, location, rejection));
        }
        batch.add_source_batch(self.source, output, self.now.wall_time);
        batch
    }
}
