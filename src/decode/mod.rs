//! Decodes bytes into events.
//!
//! Each of these modules imports only those before it:
//!
//! 1. [`value`] parses single values: numbers, times and ids.
//! 2. [`mapping`] maps the values at a record's paths to the fields of an event.
//! 3. [`sink`] collects the events and rejections of one batch.
//! 4. [`envelope`] unwraps CloudEvents, Debezium change events and the logs of model servers.
//! 5. [`mod@format`] splits JSON, CSV and Parquet into records, and extracts their values.
//! 6. [`decoder`] is the facade that sources and commands call.

pub(crate) mod context;
mod csv_splitter;
pub(crate) mod decoder;
pub(crate) mod diagnostics;
pub(crate) mod envelope;
pub(crate) mod format;
pub(crate) mod mapping;
pub(crate) mod metadata;
pub(crate) mod model_slots;
pub(crate) mod record_key;
pub(crate) mod rejection;
mod sink;
#[cfg(test)]
mod test_support;
pub(crate) mod value;

pub(crate) use self::context::DecodeContext;
pub(crate) use self::decoder::Decoder;
pub(crate) use self::diagnostics::{Diagnostics, ModelDiagnostics};
pub(crate) use self::envelope::cloudevents::{is_inference_type, is_request_type};
pub(crate) use self::format::confluent::{SchemaId, WriterSchema};
pub(crate) use self::format::json::table::JsonTable;
pub(crate) use self::format::parquet::projection::Projection;
pub(crate) use self::format::parquet::{RowBatch, RowGroupCursor};
pub(crate) use self::format::text_format::TextFormat;
pub(crate) use self::mapping::fields::{FallbackTimestamp, IngestContext};
pub(crate) use self::mapping::source_plan::SourcePlan;
pub(crate) use self::metadata::RecordMetadata;
pub(crate) use self::rejection::{MAX_REJECTION_SAMPLES, Rejection, RejectionReason, Rejections};
pub(crate) use self::sink::DecodeOutput;
pub(crate) use self::sink::batch_builder::ResolvedField;
pub(crate) use self::sink::exchange_message::{
    ExchangeMessage, ExchangeRow, ExchangeSide, MAX_ROW_BYTES, PartialEvent,
};
pub(crate) use self::sink::row_ids::RowIdGenerator;
pub(crate) use self::sink::trace::{RecordTrace, TraceResult};
pub(crate) use self::value::id::{IdHasher, IdKey};
pub(crate) use self::value::serial_date::has_serial_date_time;

use crate::util::time::{MINUTE, Millis};

/// The maximum size of a record, and of an HTTP body.
pub(crate) const MAX_RECORD_BYTES: usize = 16 << 20;
/// The maximum time by which a sender's clock may be ahead of the local clock.
pub(crate) const MAX_CLOCK_SKEW: Millis = 5 * MINUTE;
