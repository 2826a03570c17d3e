//! Merges a response row with its request row into one event, under the current models.

use crate::decode::{ExchangeMessage, ExchangeRow, ExchangeSide, PartialEvent, RejectionReason};
use crate::stats::MAX_VALUE;
use crate::types::event::{Event, NO_CLASS};
use crate::types::label::canonicalize_label;
use crate::types::model::{ClassIndex, ModelSpec, ModelSpecs};
use crate::types::score::Score;

/// The reason and the cause for which a row is rejected.
type RowError = (RejectionReason, String);

/// An event whose model and segments are not yet numbered.
pub(crate) struct MergedRow<'a> {
    pub model: &'a str,
    pub spec: &'a ModelSpec,
    pub event: Event,
    /// `None` if the decoder retains no id text, or if the side with the id was read from storage.
    pub id_text: Option<String>,
    pub response: &'a PartialEvent,
    /// `None` without a request.
    pub request: Option<&'a PartialEvent>,
}

/// Merges `row` of `response` with its row of `request`. Returns `Ok(None)` if the source's filter excludes it.
pub(crate) fn merge_row<'a>(
    response: &ExchangeMessage,
    row: &'a ExchangeRow,
    request: Option<&'a ExchangeMessage>,
    models: &'a ModelSpecs,
) -> Result<Option<MergedRow<'a>>, RowError> {
    let ExchangeSide::Response { id_path, filters_on_request } = &response.side else { return Ok(None) };
    let aligned_row = request.filter(|request| request.row_count == response.row_count);
    let aligned_row = aligned_row.and_then(|request| request.rows.get(row.index));
    let request_row = aligned_row.or_else(|| request?.get_request_body());
    if request_row.map_or(*filters_on_request, |row| row.is_filtered_out) {
        return Ok(None);
    }
    let model = request_row.and_then(|row| row.model.as_deref()).or(row.model.as_deref()).unwrap_or_default();
    let request_fields = request_row.and_then(|row| select_variant(row, model, None));
    if let Some(error) = request_fields.and_then(|fields| fields.error.clone()) {
        return Err(error);
    }
    let create_model_error =
        || (RejectionReason::UnknownModel, "the model of a model server's response is not configured".into());
    let spec = models.get(model).ok_or_else(create_model_error)?;
    let version = request_fields.and_then(|fields| find_segment(fields, &spec.dimensions[0])).flatten();
    let response_fields = select_variant(row, model, version).ok_or_else(create_model_error)?;
    if let Some(error) = response_fields.error.clone() {
        return Err(error);
    }

    let mut event = merge_fields(response_fields, request_fields.unwrap_or(&PartialEvent::default()), spec)?;
    let (id, id_text) = match request_fields.filter(|fields| fields.id.is_some()) {
        Some(fields) if aligned_row.is_none() && response.row_count > 1 => (
            fields.numbered_ids.get(row.index).copied(),
            fields.id_text.as_ref().map(|id| format!("{id}#{}", row.index)),
        ),
        Some(fields) => (fields.id, fields.id_text.as_deref().map(String::from)),
        None => (response_fields.id, response_fields.id_text.as_deref().map(String::from)),
    };
    if let Some(id) = id.or(row.fallback_id) {
        event.id = id;
        event.flags |= Event::HAS_ID;
    }
    let hint = if request.is_some() { "" } else { "; no request with the response's id was received" };
    if event.predicted == NO_CLASS && event.actual == NO_CLASS {
        return Err((RejectionReason::MissingField, format!("no field is a `prediction`, `score` or `outcome`{hint}")));
    }
    if id.is_none() && (event.predicted == NO_CLASS || event.actual == NO_CLASS) {
        let path = id_path.as_ref().map(|path| format!(" at `{path}`")).unwrap_or_default();
        return Err((
            RejectionReason::MissingField,
            format!("this prediction has no `id`{path}, so nothing can join it{hint}"),
        ));
    }
    Ok(Some(MergedRow { model, spec, event, id_text, response: response_fields, request: request_fields }))
}

/// Merges all fields but the id, the model and the segments.
fn merge_fields(response: &PartialEvent, request: &PartialEvent, spec: &ModelSpec) -> Result<Event, RowError> {
    let mut event: Event = bytemuck::Zeroable::zeroed();
    event.time = request.time.or(response.time).unwrap_or_default();
    event.flags = response.flags | request.flags;
    if request.time.is_some() {
        event.flags &= !(Event::HAS_INGESTION_TIME | Event::MISSING_TIME);
    }
    let predicted = if response.has_predicted_label { None } else { request.predicted.as_deref() };
    event.predicted = find_class(spec, predicted.or(response.predicted.as_deref()))?;
    event.actual = find_class(spec, request.actual.as_deref().or(response.actual.as_deref()))?;
    event.score = request.score.or(response.score).unwrap_or(Score::NONE);
    event.weight = request.weight.or(response.weight).unwrap_or(1.0);
    event.value = request.value.or(response.value).unwrap_or(0.0);
    if event.value * event.weight.max(1.0) > MAX_VALUE {
        return Err((RejectionReason::BadField, "`value` times `sample_weight` exceeds 1e15".into()));
    }
    Ok(event)
}

/// The first variant that matches `model` and `version`.
fn select_variant<'a>(row: &'a ExchangeRow, model: &str, version: Option<&str>) -> Option<&'a PartialEvent> {
    row.variants.iter().find(|variant| {
        variant.for_model.as_deref().is_none_or(|name| name == model)
            && variant.for_version.as_deref().is_none_or(|name| Some(name) == version)
    })
}

/// The outer `None` is a missing value, and the inner one is a value that exceeded the length limit.
pub(crate) fn find_segment<'a>(fields: &'a PartialEvent, dimension: &str) -> Option<Option<&'a str>> {
    fields.segments.iter().find(|(name, _)| **name == *dimension).map(|(_, value)| value.as_deref())
}

/// Returns [`NO_CLASS`] if `name` is `None`.
fn find_class(spec: &ModelSpec, name: Option<&str>) -> Result<ClassIndex, RowError> {
    let Some(name) = name else { return Ok(NO_CLASS) };
    let index = spec.classes.iter().position(|class| class == name);
    let index =
        index.or_else(|| spec.classes.iter().position(|class| canonicalize_label(class) == canonicalize_label(name)));
    index.map(|index| index as ClassIndex).ok_or_else(|| {
        (
            RejectionReason::UnknownLabel,
            "the class of a stored response is no longer one of the model's `classes`".into(),
        )
    })
}
