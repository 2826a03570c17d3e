//! Decodes a request or a response into an [`ExchangeMessage`], which `source::correlation` merges with the other.

use super::inference_row::{RowId, RowPosition, RowValues, format_row_id, write_row};
use super::partial_event::{PartialRecord, admit_model, read_partial_event};
use super::request::read_request;
use super::row::{InferenceRow, RowObject};
use super::rows::InferenceRows;
use crate::config::Field;
use crate::decode::mapping::binding::{FieldBinding, REQUEST_PATH_PREFIX};
use crate::decode::mapping::path_signature::PathSignature;
use crate::decode::mapping::paths::{ExtractedValue, PathId};
use crate::decode::mapping::source_plan::SourcePlan;
use crate::decode::rejection::Rejection;
use crate::decode::sink::RecordSink;
use crate::decode::sink::exchange_message::{ExchangeMessage, ExchangeRow, ExchangeSide, PartialEvent};
use crate::decode::sink::record::RecordContext;
use crate::decode::value::FieldValue;
use crate::decode::value::raw_json::RawJson;
use crate::types::event::IdHash;
use crate::types::model::DEFAULT_MODEL;

/// The number of response rows that can take `ID#n` from a request that follows no known protocol.
const MAX_NUMBERED_IDS: usize = 100;

/// A model's name and its binding.
type NamedBinding<'a> = (&'a str, &'a FieldBinding);

/// Adds the request `json` to the exchange messages of `sink`. `model` is named by the CloudEvent or the source.
pub(super) fn add_request(
    sink: &mut RecordSink,
    key: IdHash,
    model: Option<&str>,
    json: RawJson,
    context: &RecordContext,
) {
    let rows = InferenceRows::from_json(json).ok();
    // In a request that follows no known protocol, the only row is the body itself.
    let is_body = |row: InferenceRow| matches!(row.object, RowObject::Json(object) if object.0 == json.0);
    let has_row_list = rows.as_ref().and_then(|rows| rows.get(0)).is_some_and(|row| !is_body(row));
    let request = read_request(sink.plan, json, rows);
    let body_values: Vec<ExtractedValue> = request.body_values.iter().collect();
    let bindings = list_request_bindings(sink.plan, model);
    let body = (!body_values.is_empty()).then(|| {
        let numbered_id_count = if has_row_list { 0 } else { MAX_NUMBERED_IDS };
        let position = RowPosition { index: 0, row_count: 1 };
        read_request_row(sink, &bindings, &body_values, position, numbered_id_count, context)
    });
    let mut rows = Vec::new();
    let row_count = request.rows.len();
    if request.rows.iter().any(|row| !row.is_empty()) || (body.is_some() && row_count > 1) {
        for (index, row) in request.rows.iter().enumerate() {
            let values: Vec<ExtractedValue> = row.iter().chain(body_values.iter().copied()).collect();
            rows.push(read_request_row(sink, &bindings, &values, RowPosition { index, row_count }, 0, context));
        }
    }
    let side = ExchangeSide::Request { body };
    let position = context.position;
    sink.exchanges.push(ExchangeMessage { key, side, position, known_at: None, row_count: rows.len(), rows });
}

/// Reads `values` once for each of `bindings`, and hashes the first `numbered_id_count` ids of the form `ID#n`.
fn read_request_row(
    sink: &mut RecordSink,
    bindings: &[NamedBinding],
    values: &[ExtractedValue],
    position: RowPosition,
    numbered_id_count: usize,
    context: &RecordContext,
) -> ExchangeRow {
    let plan = sink.plan;
    let model_values = values.iter().filter(|value| plan.get_path_usage(value).is_model_field);
    let model = model_values.min_by_key(|value| value.precedence).and_then(|model| model.value.to_text());
    if let Some(model) = &model
        && let Err(error) = admit_model(sink, model)
    {
        return ExchangeRow::new(position.index, None, vec![PartialEvent::from_error(error.reason, error.cause)]);
    }
    let has_several_bindings = bindings.len() > 1;
    let mut variants = Vec::new();
    for &(name, binding) in bindings {
        let row_id = RowId::derive(binding, values, position);
        let mut values = values.to_vec();
        values.extend(row_id.as_ref().map(RowId::to_value));
        let record = PartialRecord {
            model: if has_several_bindings { name } else { model.as_deref().unwrap_or(name) },
            binding,
            values: &values,
            context,
            is_request: true,
            version: None,
            list_keys: &Vec::new,
        };
        let mut variant = read_partial_event(sink, &record)
            .unwrap_or_else(|rejection| PartialEvent::from_error(rejection.reason, rejection.cause));
        variant.for_model = has_several_bindings.then(|| name.into());
        let id = values.iter().find(|value| binding.maps_path_to_field(value.path, Field::Id));
        if let Some(id) = id.and_then(|id| id.value.to_text()) {
            let hash_row_id = |index| sink.context.id_hasher.hash_id(&format_row_id(&id, index), false).ok();
            variant.numbered_ids = (0..numbered_id_count).map_while(hash_row_id).collect();
        }
        variants.push(variant);
    }
    let mut row = ExchangeRow::new(position.index, model.map(Into::into), variants);
    row.is_filtered_out =
        !plan.passes_filter(&add_filter_placeholders(plan, values, |path| !is_request_path(plan, path)));
    row
}

/// Starts the exchange message that [`add_response_row`] fills.
pub(super) fn begin_response(sink: &mut RecordSink, key: IdHash, row_count: usize, position: u64) {
    let side = ExchangeSide::Response { id_path: None, filters_on_request: filters_on_request(sink.plan) };
    let rows = Vec::with_capacity(row_count);
    sink.exchanges.push(ExchangeMessage { key, side, position, known_at: None, row_count, rows });
}

/// Removes the last exchange message if it is a response to which no row was added.
pub(super) fn discard_empty_response(sink: &mut RecordSink) {
    sink.exchanges.pop_if(|message| !message.is_request() && message.rows.is_empty());
}

/// Adds `row` to the response that [`begin_response`] started, or to the batch if it needs no request.
pub(super) fn add_response_row(sink: &mut RecordSink, row: &RowValues, context: &RecordContext) {
    let plan = sink.plan;
    let values = add_filter_placeholders(plan, row.values, |path| is_request_path(plan, path));
    let (model, bindings) = if reads_model_from_request(plan) {
        if !sink.apply_filter(&values, context.position) {
            return;
        }
        (plan.default_model.as_str().into(), list_bindings(plan))
    } else {
        let Some(model) = sink.resolve_model(&values, PathSignature::UNCACHEABLE, context.position) else { return };
        if !model.binding.reads_requests() && !filters_on_request(plan) {
            return write_row(sink, &model, row, context);
        }
        (model.name, vec![(DEFAULT_MODEL, model.binding)])
    };
    if let Err(error) = admit_model(sink, &model) {
        return sink.reject_with_error(context.position, error);
    }
    let fallback_id = sink.row_ids.as_mut().map(|ids| ids.next_id(&sink.context.id_hasher, context.position));
    let variants = match read_response_variants(sink, &model, &bindings, row, context) {
        Ok(variants) => variants,
        Err(Rejection { position, reason, cause, value }) => {
            return sink.rejections.add_rejection(position, reason, || (cause, value));
        }
    };
    let response = sink.exchanges.last_mut().expect("`begin_response` precedes the rows");
    if let ExchangeSide::Response { id_path: id_path @ None, .. } = &mut response.side
        && let Some((_, binding)) = bindings.iter().find(|(_, binding)| binding.reads_from_request(Field::Id))
    {
        *id_path = Some(binding.explicit_paths[Field::Id.name()].clone());
    }
    let exchange_row = ExchangeRow::new(row.position.index, Some(model.into()), variants);
    response.rows.push(ExchangeRow { fallback_id, ..exchange_row });
    sink.accepted_count += 1;
}

/// Reads `row` once for each model and version that the request may select. Fails if the only variant is invalid.
fn read_response_variants(
    sink: &mut RecordSink,
    model: &str,
    bindings: &[NamedBinding],
    row: &RowValues,
    context: &RecordContext,
) -> Result<Vec<PartialEvent>, Rejection> {
    let has_several_bindings = bindings.len() > 1;
    let mut variants = Vec::new();
    for &(name, binding) in bindings {
        let model = if has_several_bindings { name } else { model };
        // The request's version selects the threshold.
        let versions = binding.reads_from_request(Field::Version).then(|| binding.spec.version_thresholds.keys());
        for version in versions.into_iter().flatten().map(|version| Some(version.as_str())).chain([None]) {
            let result = row.visit_values(binding, |values| {
                let list_keys = row.list_keys;
                let record = PartialRecord { model, binding, values, context, is_request: false, version, list_keys };
                read_partial_event(sink, &record)
            });
            let is_only_variant = !has_several_bindings && version.is_none() && variants.is_empty();
            let mut variant = match result {
                Ok(variant) => variant,
                Err(rejection) if is_only_variant => return Err(rejection),
                Err(rejection) => PartialEvent::from_error(rejection.reason, rejection.cause),
            };
            variant.for_model = has_several_bindings.then(|| name.into());
            variant.for_version = version.map(Into::into);
            variants.push(variant);
        }
    }
    Ok(variants)
}

/// Lists the bindings of all models, sorted by name.
fn list_bindings(plan: &SourcePlan) -> Vec<NamedBinding<'_>> {
    plan.list_model_names().into_iter().filter_map(|name| Some((name, plan.get_binding(name)?))).collect()
}

/// Lists the bindings with which a request is read: that of `model`, or all that the response may select.
fn list_request_bindings<'a>(plan: &'a SourcePlan, model: Option<&'a str>) -> Vec<NamedBinding<'a>> {
    if let Some(model) = model
        && let Some(binding) = plan.get_binding(model)
        && !binding.explicit_paths.contains_key(Field::Model.name())
    {
        return vec![(model, binding)];
    }
    list_bindings(plan).into_iter().filter(|(_, binding)| binding.reads_requests()).collect()
}

fn is_request_path(plan: &SourcePlan, path: PathId) -> bool {
    plan.paths.names[usize::from(path)].starts_with(REQUEST_PATH_PREFIX)
}

fn reads_model_from_request(plan: &SourcePlan) -> bool {
    let mut paths = plan.paths.names.iter().zip(&plan.path_usages);
    paths.any(|(path, usage)| usage.is_model_field && path.starts_with(REQUEST_PATH_PREFIX))
}

fn filters_on_request(plan: &SourcePlan) -> bool {
    plan.filter.iter().any(|&(path, _)| is_request_path(plan, path))
}

/// Returns `values` plus a passing value for each filter path for which `is_on_other_side` is true.
fn add_filter_placeholders<'a>(
    plan: &'a SourcePlan,
    values: &[ExtractedValue<'a>],
    is_on_other_side: impl Fn(PathId) -> bool,
) -> Vec<ExtractedValue<'a>> {
    let mut values = values.to_vec();
    for (path, passing_values) in &plan.filter {
        if is_on_other_side(*path)
            && let Some(text) = passing_values.first()
        {
            values.push(ExtractedValue::from_record(*path, true, FieldValue::Text(text)));
        }
    }
    values
}
