//! Reads the event fields that a request or a response supplies without the other.
//!
//! [`RecordFields::populate_event`] reads and validates the values. Placeholders replace the required fields of the
//! other side.

use crate::config::{Field, MAX_MODELS, MAX_NAME_BYTES};
use crate::decode::mapping::binding::{FieldBinding, FieldSlot};
use crate::decode::mapping::field_indexes::FieldIndexes;
use crate::decode::mapping::fields::RecordFields;
use crate::decode::mapping::paths::ExtractedValue;
use crate::decode::rejection::{Rejection, RejectionReason};
use crate::decode::sink::RecordSink;
use crate::decode::sink::exchange_message::PartialEvent;
use crate::decode::sink::record::{RecordContext, RecordError};
use crate::decode::sink::trace::describe_fields;
use crate::decode::sink::validation::check_model_name;
use crate::decode::value::FieldValue;
use crate::types::event::{Event, NO_CLASS};
use crate::types::score::Score;

/// The input of [`read_partial_event`].
pub(super) struct PartialRecord<'r> {
    /// The model that the values are read for.
    pub model: &'r str,
    pub binding: &'r FieldBinding,
    pub values: &'r [ExtractedValue<'r>],
    pub context: &'r RecordContext<'r>,
    pub is_request: bool,
    /// The version whose threshold applies. `None` uses the record's own.
    pub version: Option<&'r str>,
    /// Lists the record's field names, for an error message.
    pub list_keys: &'r dyn Fn() -> Vec<String>,
}

/// Reserves a model slot for `model` if it is configured. Fails if its name or the model count exceeds the limit.
pub(super) fn admit_model(sink: &RecordSink, model: &str) -> Result<(), RecordError> {
    check_model_name(model)?;
    if sink.plan.get_binding(model).is_some() && !sink.context.admit_model(model) {
        let cause = format!("the model is past the limit of {MAX_MODELS} models");
        return Err(RecordError::new(RejectionReason::Limit, cause));
    }
    Ok(())
}

/// Reads the fields of `record`. Adds its warning and its resolved paths to `sink`, but no event or rejection.
pub(super) fn read_partial_event(sink: &mut RecordSink, record: &PartialRecord) -> Result<PartialEvent, Rejection> {
    let &PartialRecord { model, binding, values, context, is_request, version, list_keys } = record;
    let plan = sink.plan;
    let spec = &binding.spec;
    let position = context.position;
    plan.mark_paths_seen(values);
    let mut indexes = FieldIndexes::default();
    let assignment = indexes.assign_slots(binding, values);
    let own_fields = RecordFields::new(binding, values, &indexes, false);
    let has_field = |field| own_fields.get_text(field).is_some();
    let is_from_other_side = |field| is_request || binding.reads_from_request(field);
    let lacks_id = own_fields.get_text(Field::Id).is_none_or(|id| id == "NaN")
        && (is_from_other_side(Field::Id) || is_from_other_side(Field::Outcome));
    let lacks_prediction = !has_field(Field::Prediction)
        && !has_field(Field::Score)
        && (is_from_other_side(Field::Prediction) || is_from_other_side(Field::Score));

    let placeholders = [
        (Field::Id, lacks_id.then_some("0")),
        (Field::Prediction, lacks_prediction.then(|| spec.class_name(0))),
        (Field::Version, version),
    ];
    let mut completed_values = values.to_vec();
    let mut completed_indexes = indexes;
    for (field, text) in placeholders {
        let Some(text) = text else { continue };
        completed_indexes.set_index(field as FieldSlot, completed_values.len());
        completed_values.push(ExtractedValue::from_envelope(Field::Id, FieldValue::Text(text)));
    }
    let fields = RecordFields::new(binding, &completed_values, &completed_indexes, false);
    let mut event: Event = bytemuck::Zeroable::zeroed();
    let id_hasher = &sink.context.id_hasher;
    let result = assignment
        .and_then(|_| fields.populate_event(id_hasher, &plan.time_parser, context.ingest, position, &mut event));
    if let Err(error) = result {
        let (cause, value) = error.format_cause(&fields, plan, list_keys);
        return Err(Rejection { position, reason: error.to_rejection_reason(), cause, value });
    }
    sink.add_warning(&fields, position, list_keys);
    if let Some(binding) = plan.get_binding(model)
        && admit_model(sink, model).is_ok()
    {
        sink.builder.record_paths(model, binding, &own_fields);
    }

    let get_class_name = |class| (class != NO_CLASS).then(|| spec.class_name(class).into());
    let get_segment = |(dimension, name): (usize, &String)| {
        let value = own_fields.get_segment_value(dimension)?;
        Some((name.as_str().into(), (value.len() <= MAX_NAME_BYTES).then(|| value.into())))
    };
    let features = binding.features.iter_texts(values).map(|(index, text)| {
        (spec.features[index].name.as_str().into(), (text.len() <= MAX_NAME_BYTES).then(|| text.into()))
    });
    let has_id = event.has_flag(Event::HAS_ID) && !lacks_id;
    let fallback_time_flags = event.flags & (Event::HAS_INGESTION_TIME | Event::MISSING_TIME);
    let ignored_flags = Event::HAS_ID | if is_request { fallback_time_flags } else { 0 };
    let retains_id_text = has_id && sink.context.retains_id_text;
    Ok(PartialEvent {
        id: has_id.then_some(event.id),
        id_text: if retains_id_text { own_fields.get_text(Field::Id).map(Into::into) } else { None },
        time: (!is_request || fallback_time_flags == 0).then_some(event.time),
        flags: event.flags & !ignored_flags,
        predicted: if lacks_prediction { None } else { get_class_name(event.predicted) },
        has_predicted_label: has_field(Field::Prediction),
        actual: get_class_name(event.actual),
        score: (event.score != Score::NONE).then_some(event.score),
        weight: has_field(Field::Weight).then_some(event.weight),
        value: has_field(Field::Value).then_some(event.value),
        segments: spec.dimensions.iter().enumerate().filter_map(get_segment).chain(features).collect(),
        traced_fields: if sink.is_tracing() { describe_fields(&own_fields, plan) } else { Vec::new() },
        ..PartialEvent::default()
    })
}
