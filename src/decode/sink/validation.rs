//! Checks that depend on the model and not on a record's other values.

use super::record::RecordError;
use crate::config::{Field, MAX_NAME_BYTES};
use crate::decode::mapping::binding::FieldBinding;
use crate::decode::rejection::RejectionReason;

/// The outcome is mapped to the same path as the prediction or the score, which would make every pair correct.
#[derive(Debug, thiserror::Error)]
#[error(
    "`{path}` is mapped to both `{field}` and `outcome`, so each record would be compared with itself; \
     in place of --field, map it per file with --file-field FILE:{field}={path} --file-field FILE:outcome={path}, \
     or per source with `fields` in `[source.NAME]`"
)]
pub struct OutcomePathError {
    path: String,
    field: &'static str,
}

/// Fails if `binding` reads the outcome from the path of the prediction or the score.
pub(crate) fn check_outcome_path(binding: &FieldBinding) -> Result<(), OutcomePathError> {
    let get_path = |field: Field| binding.explicit_paths.get(field.name()).filter(|path| !path.is_empty());
    let Some(outcome_path) = get_path(Field::Outcome) else { return Ok(()) };
    for field in [Field::Prediction, Field::Score] {
        if get_path(field).is_some_and(|path| path.eq_ignore_ascii_case(outcome_path)) {
            return Err(OutcomePathError { path: outcome_path.clone(), field: field.name() });
        }
    }
    Ok(())
}

/// Fails if the name `model` is longer than [`MAX_NAME_BYTES`].
pub(crate) fn check_model_name(model: &str) -> Result<(), RecordError> {
    if model.len() > MAX_NAME_BYTES {
        let cause = format!("`model` is longer than the limit of {MAX_NAME_BYTES} bytes");
        return Err(RecordError::new(RejectionReason::Limit, cause));
    }
    Ok(())
}
