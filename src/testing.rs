//! The parts that the integration tests, benchmarks and fuzz targets drive in process. It is not a stable interface.

pub use crate::config::flags::ModelFlags;
pub use crate::config::{Config, MAX_MODELS};
pub use crate::daemon::ingest_loop::IngestBackend;
pub use crate::daemon::writer::StateWriter;
pub use crate::decode::context::DecodeContext;
pub use crate::decode::decoder::Decoder;
pub use crate::decode::format::confluent::{SchemaId, WriterSchema};
pub use crate::decode::mapping::fields::{FallbackTimestamp, IngestContext};
pub use crate::decode::metadata::RecordMetadata;
pub use crate::decode::rejection::MAX_REJECTION_SAMPLES;
pub use crate::decode::value::id::IdKey;
pub use crate::engine::aggregate::aggregator::{Aggregator, BaselineReset};
pub use crate::engine::join::operator::JoinOperator;
pub use crate::engine::streaming::StreamingEngine;
pub use crate::engine::{TimeContext, ViewScope};
pub use crate::report::ReportFormat;
pub use crate::source::backfill::BackfillOptions;
pub use crate::source::http::EventsRequest;
pub use crate::source::kafka::client::PREFETCH_DEFAULTS;
pub use crate::source::kafka::tracker::{OffsetTracker, RecordContent, TopicMetadata};
pub use crate::source::write_batch::{IngestError, IngestRequest, WriteBatch};
pub use crate::stats::comparison::{BootstrapComparison, CaseGroup};
pub use crate::stats::confidence_interval::{ConfidenceInterval, WeightSums, WeightedSample};
pub use crate::stats::confusion_matrix::{ConfusionMatrix, MatrixCell, Weight};
pub use crate::storage::data_directory::{LockedDirectory, StateStore, recover_state};
pub use crate::storage::state::daemon::DaemonState;
pub use crate::storage::{FORMAT_VERSION, Migratable, StateMachine};
pub use crate::types::event::{BatchModel, Event, EventBatch, NO_CLASS};
pub use crate::types::model::DEFAULT_MODEL;
pub use crate::types::retraction::RetractionScope;
pub use crate::util::clock::{Clock, get_wall_time};
pub use crate::util::time::{
    DAY, HOUR, MIN_TIMESTAMP, MINUTE, Millis, SECOND, format_duration, format_time, parse_duration,
};
