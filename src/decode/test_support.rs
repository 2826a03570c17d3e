//! Helpers for the tests that compare a fast path with the general path.

use super::context::DecodeContext;
use super::mapping::fields::{FallbackTimestamp, IngestContext};
use super::sink::RecordSink;
use super::value::id::IdKey;
use crate::config::{Config, ModelFlags};

/// Accepts any event time.
pub(super) const INGEST: IngestContext =
    IngestContext { fallback_timestamp: FallbackTimestamp::IngestionTime(1_700_000_000_000), max_event_time: i64::MAX };

/// Creates a context from the TOML text `config`. It retains the text of ids.
pub(super) fn create_context(config: &str) -> DecodeContext {
    let mut context = DecodeContext::new(&Config::parse(config, &ModelFlags::default()).unwrap(), IdKey([7; 16]), []);
    context.retains_id_text = true;
    context
}

/// Calls `decode` with a sink that traces every record. Returns the number of accepted records, and the whole output.
pub(super) fn capture_output(context: &DecodeContext, decode: impl FnOnce(&mut RecordSink)) -> (u64, String) {
    let mut sink = RecordSink::new(context, context.get_plan(None));
    sink.trace_limit = usize::MAX;
    decode(&mut sink);
    let output = sink.take_output();
    (output.accepted_count, format!("{output:?}"))
}

/// Returns a random element of `choices`.
pub(super) fn choose<T: Copy>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
