//! Describes how a record was decoded, for the `check` command.

use crate::config::Field;
use crate::decode::mapping::binding::{FIRST_DIMENSION_SLOT, FieldSlot, get_slot_name};
use crate::decode::mapping::fields::RecordFields;
use crate::decode::mapping::paths::ExtractedValue;
use crate::decode::mapping::source_plan::SourcePlan;
use crate::decode::rejection::quote_value;
use crate::types::event::Event;

/// The description of one accepted record.
#[derive(Debug)]
pub struct RecordTrace {
    /// The line, row or record number, starting at 1.
    pub position: u64,
    pub result: TraceResult,
}

/// The result of decoding an accepted record.
#[derive(Debug)]
pub enum TraceResult {
    Decoded {
        model: String,
        /// The name, the path and the quoted value of each field that the record has.
        fields: Vec<(String, String, String)>,
        /// `None` if the record only says that an outcome is not known yet.
        event: Option<Event>,
    },
    /// The record is valid but is not an event. The text describes its kind.
    Skipped(&'static str),
}

impl RecordTrace {
    /// Describes a record of `model` whose `fields` produced `event`.
    #[cold]
    pub(crate) fn new(
        position: u64,
        model: &str,
        fields: &RecordFields,
        plan: &SourcePlan,
        event: Option<Event>,
    ) -> Self {
        let result = TraceResult::Decoded { model: model.to_owned(), fields: describe_fields(fields, plan), event };
        Self { position, result }
    }
}

/// Lists the name, the path and the quoted value of each of `fields`.
#[cold]
pub(crate) fn describe_fields(fields: &RecordFields, plan: &SourcePlan) -> Vec<(String, String, String)> {
    let spec = &fields.binding.spec;
    let describe_field = |(slot, extracted): (FieldSlot, &ExtractedValue)| {
        let value = extracted.value.to_text().map_or_else(|| "missing".into(), |text| quote_value(&text));
        (get_slot_name(spec, slot).to_owned(), plan.paths.names[usize::from(extracted.path)].clone(), value)
    };
    let slots = 0..FIRST_DIMENSION_SLOT + spec.dimensions.len();
    let slot_values = slots.filter_map(|slot| Some((slot, fields.get_value(slot)?)));
    // The score slot holds only the first of the per-class scores.
    let class_scores = fields.values.iter().filter(|value| fields.binding.class_paths.contains_key(&value.path));
    let other_scores = class_scores.skip(1).map(|value| (Field::Score as FieldSlot, value));
    slot_values.chain(other_scores).map(describe_field).collect()
}
