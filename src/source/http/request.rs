//! Decodes one buffered request into a [`WriteBatch`] and a response. It does no I/O.

use std::sync::Arc;

use super::HTTP_SOURCE;
use super::error::HttpIngestError;
use crate::decode::{DecodeContext, DecodeOutput, Decoder, RecordMetadata, RowIdGenerator, SourcePlan};
use crate::source::backfill::BackfillOptions;
use crate::source::rejection_sample::RejectionSample;
use crate::source::response::{EventsResponse, LineError, RetractionSummary};
use crate::source::write_batch::{IdempotencyKey, WriteBatch, create_ingest_context, hash_delivery};
use crate::types::event::BatchOrigin;
use crate::types::retraction::{DeliveryId, Retraction, RetractionScope};
use crate::util::clock::ClockSample;

/// A buffered `POST /v1/events` request.
pub struct EventsRequest {
    /// The name of the source whose settings apply.
    pub source: String,
    /// The decompressed body.
    pub body: Vec<u8>,
    /// Whether `Content-Type` declares delimited text.
    pub is_csv: bool,
    /// The `Idempotency-Key` header; `None` if it is absent or empty.
    pub idempotency_key: Option<Vec<u8>>,
    /// The headers that fields may be read from, as names and values.
    pub headers: Vec<(String, String)>,
    /// `None` unless `recallmon backfill` sent the request.
    pub backfill: Option<BackfillOptions>,
    /// With `Some`, the events are withdrawn instead of added.
    pub retract: Option<RetractionScope>,
    /// The `Recallmon-Dropped` header; 0 if it is absent.
    pub dropped_count: u32,
}

impl EventsRequest {
    /// Creates a request with a JSON or JSON Lines `body` and no headers.
    pub fn from_json(source: &str, body: Vec<u8>) -> Self {
        Self {
            source: source.to_owned(),
            body,
            is_csv: false,
            idempotency_key: None,
            headers: Vec::new(),
            backfill: None,
            retract: None,
            dropped_count: 0,
        }
    }

    /// Decodes the body as received at `now`. Returns the batch to store, and the response to send once it is stored.
    pub fn decode_body(
        &self,
        context: Arc<DecodeContext>,
        now: ClockSample,
    ) -> Result<(WriteBatch, EventsResponse), HttpIngestError> {
        let backfill = self.backfill.as_ref();
        let backfill_plan = backfill.map(|options| options.build_plan(&context, &self.source, now)).transpose()?;
        let plan = backfill_plan.as_ref().unwrap_or_else(|| context.get_plan(Some(&self.source)));
        let mut output = self.decode_records(&context, plan, now)?;
        let idempotency_key = self.compute_idempotency_key(&context, &output);
        let named_source = Some(self.source.as_str()).filter(|&source| source != HTTP_SOURCE);
        let backfill_stats = backfill.map(|options| {
            options.apply_to_output(&mut output, named_source);
            options.compute_stats(&output, &context.config().models, plan, now.wall_time)
        });
        if self.retract.is_some() && !output.exchanges.is_empty() {
            return Err(HttpIngestError::ExchangeInRetraction);
        }
        let origin = output.batch.origin.get_or_insert_with(|| BatchOrigin::from_source(&self.source));
        origin.delivery_id = Some(self.compute_delivery_id(&context));
        origin.retraction = self.retract.map(Retraction::new);
        let response = EventsResponse {
            accepted_count: output.accepted_count,
            rejected_count: output.rejections.total_count(),
            errors: output.rejections.samples.iter().map(LineError::from).collect(),
            warnings: output.warnings.samples.iter().map(LineError::from).collect(),
            backfill: backfill_stats,
            retraction: self.retract.map(|_| RetractionSummary::default()),
        };
        let mut batch = WriteBatch::new(context.clone());
        for rejection in &output.rejections.samples {
            let position = format!("line {}", rejection.position);
            batch.rejection_samples.push(RejectionSample::new(&self.source, position, rejection));
        }
        batch.idempotency_key = idempotency_key;
        batch.add_source_batch(&self.source, output, now.wall_time);
        if self.dropped_count > 0 {
            batch.ensure_source_batch(&self.source, now.wall_time).dropped_count = self.dropped_count.into();
        }
        Ok((batch, response))
    }

    fn decode_records(
        &self,
        context: &DecodeContext,
        plan: &SourcePlan,
        now: ClockSample,
    ) -> Result<DecodeOutput, HttpIngestError> {
        let headers: Vec<(&str, &str)> = self.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        let partition_columns = self.backfill.as_ref().map_or(&[][..], |options| &options.partition_columns);
        let metadata = RecordMetadata { key: None, headers: &headers, partition_columns };
        let mut decoder = Decoder::with_plan(context, plan);
        if let Some(part_id) = self.backfill.as_ref().and_then(|options| options.part_id.as_ref()) {
            let seed = format!("{}\n{part_id}", self.source);
            decoder.set_row_ids(RowIdGenerator::new(&context.id_hasher, seed.as_bytes()));
        }
        decoder
            .decode_message(&self.body, self.is_csv, &metadata, create_ingest_context(now, None))
            .map_err(|error| HttpIngestError::Decode(error.into()))?;
        Ok(decoder.finish())
    }

    /// Depends on the source, the content and a backfill's flags, and not on the config or on `--known-at`.
    fn compute_delivery_id(&self, context: &DecodeContext) -> DeliveryId {
        match self.backfill.as_ref().filter(|options| options.part_id.is_some()) {
            Some(options) => options.compute_delivery_id(context, &self.source),
            None => {
                let content_id = [crc32fast::hash(&self.body), self.body.len() as u32].map(u32::to_le_bytes).concat();
                hash_delivery(context, &self.source, &content_id, self.backfill.is_some())
            }
        }
    }

    /// Scopes the client's key to the source. `None` if the request has no key.
    fn compute_idempotency_key(&self, context: &DecodeContext, output: &DecodeOutput) -> Option<IdempotencyKey> {
        let mut scoped_key = [self.source.as_bytes(), b"\n", self.idempotency_key.as_ref()?].concat();
        if let Some(options) = &self.backfill {
            scoped_key.extend(options.compute_key_suffix(output, &context.config().models).bytes());
        }
        if let Some(scope) = self.retract {
            // A retraction repeats neither the request that it withdraws, nor a retraction of an earlier run.
            let run_id = self.backfill.as_ref().map(|options| options.run_id);
            scoped_key.extend(format!("\n{scope:?} {run_id:?}").bytes());
        }
        Some(IdempotencyKey {
            key_hash: context.id_hasher.hash_bytes(&scoped_key),
            body_checksum: crc32fast::hash(&self.body),
        })
    }
}
