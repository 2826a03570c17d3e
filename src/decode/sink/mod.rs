//! The record sink, to which every format and envelope writes. It converts extracted values into a batch of events.

pub(crate) mod batch_builder;
pub(crate) mod column_sampler;
mod embedded;
pub(crate) mod exchange_message;
pub(crate) mod record;
pub(crate) mod row_ids;
pub(crate) mod tile;
pub(crate) mod trace;
pub(crate) mod validation;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::mem;

use self::batch_builder::EventBatchBuilder;
use self::column_sampler::ColumnSampler;
use self::exchange_message::ExchangeMessage;
use self::record::{ExtractedRecord, RecordError};
use self::row_ids::RowIdGenerator;
use self::trace::{RecordTrace, TraceResult};
use self::validation::{check_model_name, check_outcome_path};
use super::context::DecodeContext;
use super::diagnostics::Diagnostics;
use super::mapping::binding::{FieldBinding, FieldSlot};
use super::mapping::field_indexes::{FieldIndexes, should_replace};
use super::mapping::fields::RecordFields;
use super::mapping::path_signature::{PathSignature, SignatureCache};
use super::mapping::paths::ExtractedValue;
use super::mapping::source_plan::SourcePlan;
use super::rejection::{RejectionReason, Rejections, quote_names, quote_value};
use super::value::FieldValue;
use crate::config::{Field, MAX_MODELS};
use crate::decode::mapping::error_message::format_ambiguous_field_error;
use crate::decode::mapping::field_error::FieldError;
use crate::types::event::{DictionaryVersion, EventBatch, NO_CLASS};
use crate::types::label::parse_boolean;

/// The result of decoding one HTTP body, file block or batch of Kafka records.
#[derive(Debug, Default)]
pub struct DecodeOutput {
    /// The decoded events.
    pub batch: EventBatch,
    /// `None` unless the batch's models continue those of the decoder's earlier batches.
    pub dictionary_version: Option<DictionaryVersion>,
    /// The number of valid records, including those that produced no event.
    pub accepted_count: u64,
    /// The invalid records.
    pub rejections: Rejections,
    /// The accepted records whose unreadable `score` or `value` was omitted.
    pub warnings: Rejections,
    /// Empty unless diagnostics were enabled.
    pub diagnostics: Diagnostics,
    /// The first accepted records, up to the trace limit.
    pub traces: Vec<RecordTrace>,
    /// Model server requests and responses, which become events only in `source::correlation`.
    pub exchanges: Vec<ExchangeMessage>,
    /// The columns of predictions that the plan does not read. Empty unless column sampling was enabled.
    pub unmapped_columns: BTreeSet<String>,
}

/// Accumulates a [`DecodeOutput`], one record at a time.
pub(crate) struct RecordSink<'s> {
    pub context: &'s DecodeContext,
    pub plan: &'s SourcePlan,
    pub builder: EventBatchBuilder<'s>,
    pub rejections: Rejections,
    pub exchanges: Vec<ExchangeMessage>,
    /// `None` if diagnostics are disabled.
    pub diagnostics: Option<Diagnostics>,
    /// The maximum length of `traces`.
    pub trace_limit: usize,
    /// If set, an event without an id carries the id of its row.
    pub row_ids: Option<RowIdGenerator>,
    /// `None` if the names of unmapped columns are not collected.
    pub column_sampler: Option<ColumnSampler>,
    pub accepted_count: u64,
    pub traces: Vec<RecordTrace>,
    warnings: Rejections,
    /// The index of the value that names the model. `None` if no value does.
    model_index_cache: SignatureCache<Option<usize>>,
    field_index_cache: SignatureCache<FieldIndexes>,
}

/// The model that a record belongs to.
pub(crate) struct ResolvedModel<'s, 'a> {
    pub name: Cow<'a, str>,
    /// `None` until the model is added to the batch.
    batch_index: Option<u16>,
    pub binding: &'s FieldBinding,
}

impl<'s> RecordSink<'s> {
    /// Creates an empty sink for records that are read with `plan`.
    pub(crate) fn new(context: &'s DecodeContext, plan: &'s SourcePlan) -> Self {
        Self {
            context,
            plan,
            builder: EventBatchBuilder::new(context.retains_id_text),
            rejections: Rejections::default(),
            exchanges: Vec::new(),
            diagnostics: None,
            trace_limit: 0,
            row_ids: None,
            column_sampler: None,
            accepted_count: 0,
            traces: Vec::new(),
            warnings: Rejections::default(),
            model_index_cache: SignatureCache::new(),
            field_index_cache: SignatureCache::new(),
        }
    }

    /// Whether the next accepted record is traced.
    pub(crate) fn is_tracing(&self) -> bool {
        self.traces.len() < self.trace_limit
    }

    /// Rejects the record at `position`. `cause` is called only if the rejection is sampled.
    pub(crate) fn reject_record(&mut self, position: u64, reason: RejectionReason, cause: impl FnOnce() -> String) {
        self.rejections.add_rejection(position, reason, || (cause(), None));
    }

    /// Rejects the record at `position` for `error`.
    pub(crate) fn reject_with_error(&mut self, position: u64, error: RecordError) {
        self.reject_record(position, error.reason, || error.cause);
    }

    /// Accepts a valid record that produces no event. `description` is shown in its trace.
    pub(crate) fn skip_record(&mut self, position: u64, description: &'static str) {
        if self.is_tracing() {
            self.traces.push(RecordTrace { position, result: TraceResult::Skipped(description) });
        }
        self.accepted_count += 1;
    }

    /// Applies the source's filter to `values`. If they fail it, skips the record and returns false.
    #[inline(always)]
    pub(crate) fn apply_filter(&mut self, values: &[ExtractedValue], position: u64) -> bool {
        if !self.plan.filter.is_empty() && !self.plan.passes_filter(values) {
            self.skip_record(position, "a record that the source's filter leaves out");
            return false;
        }
        true
    }

    /// Converts `record` to an event, or skips or rejects it.
    #[inline(always)]
    pub(crate) fn write_record(&mut self, record: &ExtractedRecord) {
        let paths = &self.plan.paths;
        if paths.has_containers() && record.values.iter().any(|value| paths.is_container(value.path)) {
            return embedded::expand_record(self.plan, record, |expanded| self.write_expanded_record(expanded));
        }
        self.write_expanded_record(record);
    }

    /// Like [`Self::write_record`], for a record without further embedded documents.
    fn write_expanded_record(&mut self, record: &ExtractedRecord) {
        if let Some(model) = self.resolve_model(record.values, record.signature, record.context.position) {
            self.add_event(&model, record);
        }
    }

    /// Returns the model that `values` name, or the default model. `None` if the record was rejected or skipped.
    #[inline(always)]
    pub(crate) fn resolve_model<'a>(
        &mut self,
        values: &[ExtractedValue<'a>],
        signature: PathSignature,
        position: u64,
    ) -> Option<ResolvedModel<'s, 'a>>
    where
        's: 'a,
    {
        if !self.apply_filter(values, position) {
            return None;
        }
        let model_index = match self.model_index_cache.get(signature) {
            Some(&index) => index,
            None => self.find_model_index(values, signature, position)?,
        };
        let name = model_index.and_then(|index| values[index].value.to_text());
        let name = name.unwrap_or(self.plan.default_model.as_str().into());
        let (batch_index, binding) = match self.builder.find_model(&name) {
            Some((batch_index, binding)) => (Some(batch_index), binding),
            None => (None, self.resolve_binding(&name, position)?),
        };
        Some(ResolvedModel { name, batch_index, binding })
    }

    /// Converts `record` to an event of `model`, or rejects it.
    #[inline(always)]
    pub(crate) fn add_event(&mut self, model: &ResolvedModel<'s, '_>, record: &ExtractedRecord) {
        let position = record.context.position;
        let ingest = record.context.ingest;
        let plan = self.plan;
        let name = &*model.name;
        let signature = record.signature.with_binding_id(model.binding.binding_id);
        let mut indexes = FieldIndexes::default();
        let mut assignment = Ok(());
        match self.field_index_cache.get(signature) {
            Some(cached) => indexes = *cached,
            None => assignment = self.assign_slots(model.binding, record.values, signature, &mut indexes),
        }
        let fields = RecordFields::new(model.binding, record.values, &indexes, record.decimal_commas);
        // Built in place: copying the event right after writing its fields would stall store forwarding.
        let event = self.builder.events.push_mut(bytemuck::Zeroable::zeroed());
        let has_event = match assignment {
            Ok(()) => fields.populate_event(&self.context.id_hasher, &plan.time_parser, ingest, position, event),
            Err(error) => Err(error),
        };
        if let Some(row_ids) = &mut self.row_ids {
            row_ids.assign_id(&self.context.id_hasher, position, event);
        }
        if let Some(sampler) = &mut self.column_sampler
            && matches!(has_event, Ok(true))
            && event.predicted != NO_CLASS
        {
            sampler.observe_prediction(record, plan, model.binding);
        }
        let batch_index = match (&has_event, model.batch_index) {
            (Ok(true), None) if self.context.admit_model(name) => Some(self.builder.add_model(name, model.binding)),
            (Ok(true), batch_index) => batch_index,
            _ => None,
        };
        match batch_index {
            Some(batch_index) => self.builder.complete_last_event(batch_index, &fields),
            None => _ = self.builder.events.pop(),
        }
        match (has_event, batch_index) {
            (Err(error), _) => {
                if let Some(diagnostics) = &mut self.diagnostics {
                    diagnostics.add_rejection(name, &fields, error);
                }
                let explain = || error.format_cause(&fields, plan, record.list_keys);
                return self.rejections.add_rejection(position, error.to_rejection_reason(), explain);
            }
            (Ok(true), None) => {
                return self.reject_record(position, RejectionReason::Limit, || {
                    format!("model {} is past the limit of {MAX_MODELS} models", quote_value(name))
                });
            }
            _ => {}
        }
        self.add_warning(&fields, position, record.list_keys);
        if self.is_tracing() {
            let event = batch_index.and(self.builder.events.last().copied());
            self.traces.push(RecordTrace::new(position, name, &fields, plan, event));
        }
        self.accepted_count += 1;
    }

    /// Records the warning about the accepted record `fields`, if it has one.
    #[inline(always)]
    pub(crate) fn add_warning(&mut self, fields: &RecordFields, position: u64, list_keys: &dyn Fn() -> Vec<String>) {
        if let Some(error) = fields.warning.get() {
            self.warnings.add_rejection(position, error.to_rejection_reason(), || {
                error.format_warning(fields, self.plan, list_keys)
            });
        }
    }

    /// Fills `indexes` after a cache miss, and caches them if they depend only on `signature`.
    #[inline(never)]
    fn assign_slots(
        &mut self,
        binding: &FieldBinding,
        values: &[ExtractedValue],
        signature: PathSignature,
        indexes: &mut FieldIndexes,
    ) -> Result<(), FieldError> {
        self.plan.mark_paths_seen(values);
        if indexes.assign_slots(binding, values)? {
            self.field_index_cache.insert(signature, *indexes);
        }
        Ok(())
    }

    /// Finds the index of the value that names the model, after a cache miss.
    ///
    /// Returns `None` if the record was rejected or is a deleted row, and `Some(None)` if no value names a model.
    #[inline(never)]
    fn find_model_index(
        &mut self,
        values: &[ExtractedValue],
        mut signature: PathSignature,
        position: u64,
    ) -> Option<Option<usize>> {
        let plan = self.plan;
        match read_delete_marker(plan, values) {
            Some(true) => {
                self.skip_record(position, "a deleted row");
                return None;
            }
            // Without a cache entry, each record that has the marker goes through this check.
            Some(false) => signature = PathSignature::UNCACHEABLE,
            None => {}
        }
        let mut model_index = None;
        for (index, value) in values.iter().enumerate().filter(|(_, value)| plan.get_path_usage(value).is_model_field) {
            let Some(current_index) = model_index else {
                model_index = Some(index);
                continue;
            };
            // The choice between two candidates depends on their values.
            signature = PathSignature::UNCACHEABLE;
            match should_replace(value, &values[current_index], Field::Model as FieldSlot) {
                Err(FieldError::AmbiguousField(_, first, second)) => {
                    self.reject_record(position, RejectionReason::AmbiguousField, || {
                        format_ambiguous_field_error("model", plan, first, second)
                    });
                    return None;
                }
                Ok(true) => model_index = Some(index),
                _ => {}
            }
        }
        // The text of an object must not be quoted as a model name. Slot assignment rejects such a record.
        let model_index = model_index.filter(|&index| !matches!(values[index].value, FieldValue::Nested(_)));
        self.model_index_cache.insert(signature, model_index);
        Some(model_index)
    }

    /// Returns the binding of a `model` that is not in the batch yet. `None` if the record was rejected.
    #[cold]
    fn resolve_binding(&mut self, model: &str, position: u64) -> Option<&'s FieldBinding> {
        let plan = self.plan;
        if let Err(error) = check_model_name(model) {
            self.reject_with_error(position, error);
            return None;
        }
        let Some(binding) = plan.get_binding(model) else {
            self.rejections.add_rejection(position, RejectionReason::UnknownModel, || {
                let names = quote_names(&plan.list_model_names());
                (format!("the model is not configured; `model` must be one of {names}"), Some(quote_value(model)))
            });
            return None;
        };
        if let Err(error) = check_outcome_path(binding) {
            self.reject_record(position, RejectionReason::AmbiguousField, || error.to_string());
            return None;
        }
        Some(binding)
    }

    /// Returns everything that was written since the last call. See [`EventBatchBuilder::take_batch`].
    pub(crate) fn take_output(&mut self) -> DecodeOutput {
        DecodeOutput {
            batch: self.builder.take_batch(),
            dictionary_version: None,
            accepted_count: mem::take(&mut self.accepted_count),
            rejections: mem::take(&mut self.rejections),
            warnings: mem::take(&mut self.warnings),
            diagnostics: self.diagnostics.as_mut().map(mem::take).unwrap_or_default(),
            traces: mem::take(&mut self.traces),
            exchanges: mem::take(&mut self.exchanges),
            unmapped_columns: self.column_sampler.as_mut().map(ColumnSampler::take_names).unwrap_or_default(),
        }
    }
}

/// Whether a flattened Debezium row is a delete. `None` if it has no `__deleted` column, or a field is mapped to it.
fn read_delete_marker(plan: &SourcePlan, values: &[ExtractedValue]) -> Option<bool> {
    let is_marker =
        |value: &&ExtractedValue| value.path == plan.delete_marker && !plan.get_path_usage(value).is_explicit;
    let marker = values.iter().find(is_marker)?;
    Some(marker.value.to_text().is_some_and(|text| parse_boolean(&text) == Some(true)))
}
