//! The fields of an event, and their paths in an input record.

use std::collections::BTreeMap;

use strum::VariantArray;

use super::ConfigError;
use crate::types::model::VERSION_DIMENSION;

/// A built-in field of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
pub enum Field {
    /// The join key.
    Id,
    /// The model name.
    Model,
    /// The event time.
    Time,
    /// The predicted class.
    Prediction,
    /// The model's score, or one score per class.
    Score,
    /// The actual class (ground truth).
    Outcome,
    /// The sample weight.
    Weight,
    /// The amount at stake, such as that of a payment.
    Value,
    /// Whether acting on the prediction prevented the outcome from being observed.
    Censored,
    /// The model version. It is the first dimension and must be the last variant, since the segment fields follow it.
    Version,
}

impl Field {
    /// All fields, in the order of their discriminants.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The canonical name, followed by its synonyms.
    fn get_accepted_names(self) -> &'static [&'static str] {
        match self {
            Self::Id => &["id"],
            Self::Model => &["model"],
            Self::Time => &["time", "timestamp", "ts"],
            Self::Prediction => &["prediction", "predicted", "y_pred"],
            Self::Score => &["score", "probability", "y_pred_proba"],
            Self::Outcome => &["outcome", "actual", "y_true"],
            Self::Weight => &["sample_weight"],
            Self::Value => &["value"],
            Self::Censored => &["censored"],
            Self::Version => &[VERSION_DIMENSION],
        }
    }

    /// The paths that are searched if the config does not map the field. `value` has none, since a column of that name
    /// is usually a feature.
    pub fn get_default_paths(self) -> &'static [&'static str] {
        if self == Self::Value { &[] } else { self.get_accepted_names() }
    }

    /// The canonical name, as used in `fields` and `--field`.
    pub fn name(self) -> &'static str {
        self.get_accepted_names()[0]
    }
}

/// Maps the name of a field or segment to its path. An empty path disables the field.
pub(crate) type FieldMap = BTreeMap<String, String>;

/// Checks that each name in `fields` is a built-in field or one of `segments`. `key` is the config key, for errors.
pub(crate) fn validate_field_map(key: &str, fields: &FieldMap, segments: &[String]) -> Result<(), ConfigError> {
    let valid_names: Vec<&str> =
        Field::ALL.iter().map(|field| field.name()).chain(segments.iter().map(String::as_str)).collect();
    match fields.keys().find(|name| !valid_names.contains(&name.as_str())) {
        Some(name) => Err(ConfigError::new(
            format!("{key}.{name}"),
            format!("no such field; use one of {}", valid_names.join(", ")),
        )),
        None => Ok(()),
    }
}
