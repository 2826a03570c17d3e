//! Maps other spellings of a label to its class.

use std::collections::BTreeMap;

use super::error::UnknownClassError;
use super::file::Scalar;
use super::model;
use crate::types::model::ModelSpec;

/// Maps a label to a class name.
pub(crate) type Aliases = BTreeMap<String, String>;

/// Checks that at least one of `specs` has the class `name`. The error lists the classes of the first spec.
pub(super) fn check_class(name: &str, specs: &[&ModelSpec]) -> Result<(), UnknownClassError> {
    if !specs.iter().any(|spec| model::find_class(name, &spec.classes).is_ok()) {
        model::find_class(name, &specs[0].classes)?;
    }
    Ok(())
}

/// Converts the alias table of a config file to strings.
pub(super) fn convert_aliases(table: &BTreeMap<String, Scalar>) -> Aliases {
    table.iter().map(|(label, class)| (label.clone(), class.0.clone())).collect()
}
