//! The facade through which sources and commands decode their input.

use std::sync::atomic::{AtomicU64, Ordering};

use super::context::DecodeContext;
use super::envelope::cloudevents::CloudEventAttributes;
use super::format::confluent::WriterSchema;
use super::format::error::FormatError;
use super::format::json::template::TemplateCache;
use super::format::parquet::{self, RowBatch};
use super::format::text;
use super::format::text_format::TextFormat;
use super::mapping::fields::IngestContext;
use super::mapping::source_plan::SourcePlan;
use super::metadata::RecordMetadata;
use super::rejection::{RejectionReason, Rejections};
use super::sink::batch_builder::ResolvedField;
use super::sink::column_sampler::ColumnSampler;
use super::sink::exchange_message::ExchangeMessage;
use super::sink::record::RecordContext;
use super::sink::row_ids::RowIdGenerator;
use super::sink::{DecodeOutput, RecordSink};
use crate::types::event::{DictionaryVersion, Event};

/// Templates are learned again after this many blocks, since one unusual record can make a template slower.
const TEMPLATE_LIFETIME_BLOCKS: u64 = 16;

static NEXT_DICTIONARY_ID: AtomicU64 = AtomicU64::new(0);

/// Decodes one HTTP body, file block or batch of Kafka records. An invalid record does not affect the others.
pub struct Decoder<'s> {
    sink: RecordSink<'s>,
    templates: TemplateCache,
    /// The mapped values of the current Avro or Protobuf payload.
    payload_buffer: Vec<u8>,
    /// `None` until [`Self::lend_output`] is called.
    dictionary_id: Option<u64>,
    lent_block_count: u64,
}

impl<'s> Decoder<'s> {
    /// Creates a decoder with the plan of `source`. `None` selects the default plan.
    pub fn new(context: &'s DecodeContext, source: Option<&str>) -> Self {
        Self::with_plan(context, context.get_plan(source))
    }

    /// Creates a decoder with a plan that need not belong to `context`.
    pub fn with_plan(context: &'s DecodeContext, plan: &'s SourcePlan) -> Self {
        Self {
            sink: RecordSink::new(context, plan),
            templates: TemplateCache::default(),
            payload_buffer: Vec::new(),
            dictionary_id: None,
            lent_block_count: 0,
        }
    }

    /// The plan that records are decoded with.
    pub fn plan(&self) -> &'s SourcePlan {
        self.sink.plan
    }

    /// Describes the first `record_count` accepted records in [`DecodeOutput::traces`].
    pub fn set_trace_limit(&mut self, record_count: usize) {
        self.sink.trace_limit = record_count;
    }

    /// Enables [`DecodeOutput::diagnostics`].
    pub fn collect_diagnostics(&mut self) {
        self.sink.diagnostics.get_or_insert_default();
    }

    /// Enables [`DecodeOutput::unmapped_columns`], from one in every `interval` predictions.
    pub fn sample_columns(&mut self, interval: u32) {
        self.sink.column_sampler = Some(ColumnSampler::new(interval));
    }

    /// Stores an id from `row_ids` in each event that lacks [`Event::HAS_ID`].
    pub fn set_row_ids(&mut self, row_ids: RowIdGenerator) {
        self.sink.row_ids = Some(row_ids);
    }

    /// Decodes a complete HTTP body or Kafka record. Fails for CSV whose header lacks a required column.
    pub fn decode_message(
        &mut self,
        body: &[u8],
        is_csv: bool,
        metadata: &RecordMetadata,
        ingest: IngestContext,
    ) -> Result<(), FormatError> {
        let metadata_values = metadata.extract_values(self.sink.plan);
        let context = RecordContext::new(1, ingest, &metadata_values);
        text::decode_message(&mut self.sink, &mut self.templates, body, is_csv, metadata.headers, context)
    }

    /// Decodes `payload` as [`Self::decode_message`] decodes its JSON form, but converts only the mapped fields.
    ///
    /// Returns false and decodes nothing if `payload` needs [`WriterSchema::to_json`], as an envelope does.
    pub fn try_decode_payload(
        &mut self,
        schema: &WriterSchema,
        payload: &[u8],
        metadata: &RecordMetadata,
        ingest: IngestContext,
    ) -> bool {
        let plan = self.sink.plan;
        if plan.source.is_csv || CloudEventAttributes::from_headers(metadata.headers).is_some() {
            return false;
        }
        let metadata_values = metadata.extract_values(plan);
        let context = RecordContext::new(1, ingest, &metadata_values);
        schema.write_mapped_fields(&mut self.sink, payload, &context, &mut self.payload_buffer)
    }

    /// Decodes the complete records in `bytes`, of which the first is at `position` in its file.
    pub fn decode_text(
        &mut self,
        format: &TextFormat,
        bytes: &[u8],
        position: u64,
        metadata: &RecordMetadata,
        ingest: IngestContext,
    ) {
        let metadata_values = metadata.extract_values(self.sink.plan);
        let context = RecordContext::new(position, ingest, &metadata_values);
        text::decode_records(&mut self.sink, &mut self.templates, format, bytes, context);
    }

    /// Decodes Parquet `rows`, of which the first is at `position` in its file.
    pub fn decode_rows(&mut self, rows: &RowBatch, position: u64, metadata: &RecordMetadata, ingest: IngestContext) {
        let metadata_values = metadata.extract_values(self.sink.plan);
        parquet::decode_rows(&mut self.sink, rows, RecordContext::new(position, ingest, &metadata_values));
    }

    /// Rejects a record that the caller could not read. `cause` is called only if the rejection is sampled.
    pub fn reject_record(&mut self, position: u64, reason: RejectionReason, cause: impl FnOnce() -> String) {
        self.sink.reject_record(position, reason, cause);
    }

    /// Like [`Self::reject_record`]; `explain` returns the cause and the invalid value, which is never logged.
    pub fn add_rejection(
        &mut self,
        position: u64,
        reason: RejectionReason,
        explain: impl FnOnce() -> (String, Option<String>),
    ) {
        self.sink.rejections.add_rejection(position, reason, explain);
    }

    /// The events decoded so far.
    pub fn events(&self) -> &[Event] {
        &self.sink.builder.events
    }

    /// The model server requests and responses decoded so far.
    pub fn get_exchanges(&self) -> &[ExchangeMessage] {
        &self.sink.exchanges
    }

    /// The records rejected so far.
    pub fn get_rejections(&self) -> &Rejections {
        &self.sink.rejections
    }

    /// The number of models that have had a record.
    pub fn count_models(&self) -> usize {
        self.sink.builder.count_models()
    }

    /// Returns the paths that a sample of the records since the last call had their fields at.
    pub fn take_resolved_fields(&mut self) -> Vec<ResolvedField> {
        self.sink.builder.take_resolved_fields(self.sink.plan)
    }

    /// Returns everything that was decoded.
    pub fn finish(mut self) -> DecodeOutput {
        self.sink.take_output()
    }

    /// Passes everything that was decoded to `consume`, which must leave the batch's models as they are.
    ///
    /// Returns a decoder for the next block of the same input, which keeps those models and the JSON templates. `None` if
    /// they have grown too large.
    pub fn lend_output(mut self, consume: impl FnOnce(&mut DecodeOutput)) -> Option<Self> {
        let dictionary_id =
            *self.dictionary_id.get_or_insert_with(|| NEXT_DICTIONARY_ID.fetch_add(1, Ordering::Relaxed));
        let version = DictionaryVersion { dictionary_id, entry_count: self.sink.builder.count_dictionary_entries() };
        let mut output = DecodeOutput { dictionary_version: Some(version), ..self.sink.take_output() };
        consume(&mut output);
        self.lent_block_count += 1;
        if self.lent_block_count.is_multiple_of(TEMPLATE_LIFETIME_BLOCKS) {
            self.templates = TemplateCache::default();
        }
        self.sink.builder.restore_models(output.batch).then_some(self)
    }
}
