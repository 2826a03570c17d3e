//! Validates a table's columns once, for errors that would otherwise reject every row.

use super::error::FormatError;
use crate::config::Field;
use crate::decode::mapping::binding::get_slot_name;
use crate::decode::mapping::error_message::format_ambiguous_field_error;
use crate::decode::mapping::field_error::FieldError;
use crate::decode::mapping::field_indexes::FieldIndexes;
use crate::decode::mapping::paths::{ExtractedValue, PathId, PathNode};
use crate::decode::mapping::source_plan::SourcePlan;
use crate::decode::sink::validation::check_outcome_path;
use crate::decode::value::FieldValue;

/// Checks that the columns and `metadata_values` supply the fields that `plan` requires, without ambiguity.
///
/// `paths` are the paths that the columns match, each with whether the column has the path's letter case.
pub(super) fn validate_columns(
    plan: &SourcePlan,
    column_names: &[String],
    paths: impl Iterator<Item = (PathId, bool)>,
    metadata_values: &[ExtractedValue],
) -> Result<(), FormatError> {
    if !plan.has_models() {
        return Ok(());
    }
    let mut values: Vec<ExtractedValue> = paths
        .map(|(path, is_exact_case)| ExtractedValue::from_record(path, is_exact_case, FieldValue::Text("")))
        .collect();
    values.extend_from_slice(metadata_values);
    // A column that a path passes through may hold JSON with any of the values below it.
    let containers = values.iter().filter_map(|value| plan.paths.find_container(value.path));
    let mut embedded_paths: Vec<PathId> = containers.flat_map(PathNode::list_paths).collect();
    embedded_paths.sort_unstable();
    embedded_paths.dedup();
    values.extend(embedded_paths.into_iter().map(|path| ExtractedValue::from_record(path, true, FieldValue::Null)));

    let has_field = |field: Field| values.iter().any(|value| plan.is_read_as(value.path, field));
    let has_prediction = has_field(Field::Prediction) || has_field(Field::Score);
    let has_outcome = has_field(Field::Outcome);
    if !has_prediction && !has_outcome {
        return Err(FormatError::MissingJoinColumn { columns: column_names.to_vec() });
    }
    if !has_field(Field::Id) && has_prediction != has_outcome {
        let missing_field = if has_prediction { "outcome" } else { "prediction" };
        return Err(FormatError::MissingIdColumn { missing_field, columns: column_names.to_vec() });
    }
    for &(path, _) in &plan.filter {
        if values.iter().all(|value| value.path != path) {
            let path = plan.paths.names[usize::from(path)].clone();
            return Err(FormatError::MissingFilterColumn { path, columns: column_names.to_vec() });
        }
    }
    let Some(binding) = plan.get_binding(&plan.default_model) else { return Ok(()) };
    if !has_field(Field::Model) {
        check_outcome_path(binding)?;
    }
    if let Err(FieldError::AmbiguousField(slot, first, second)) = FieldIndexes::default().assign_slots(binding, &values)
    {
        let message = format_ambiguous_field_error(get_slot_name(&binding.spec, slot), plan, first, second);
        return Err(FormatError::AmbiguousColumns { message });
    }
    Ok(())
}
