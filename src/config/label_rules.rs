//! Label settings that apply to one field only: per-field aliases, ignored outcomes and abstentions.

use super::ConfigError;
use super::file::{ModelTable, Scalar, SourceTable};
use crate::config::aliases::Aliases;
use crate::config::aliases::check_class;
use crate::config::aliases::convert_aliases;
use crate::types::label::ClassLookup;
use crate::types::model::ModelSpec;

/// How the `prediction` and `outcome` fields each read a label. These rules take precedence over class names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LabelRules {
    /// The aliases that apply only to predictions.
    pub prediction_aliases: Aliases,
    /// The aliases that apply only to outcomes.
    pub outcome_aliases: Aliases,
    /// Outcomes that are read as missing.
    pub ignore_labels: Vec<String>,
    /// Predictions that are read as the class `abstain_as`. The empty string matches a missing prediction.
    pub abstain_labels: Vec<String>,
}

fn convert_labels(labels: &[Scalar]) -> Vec<String> {
    labels.iter().map(|label| label.0.clone()).collect()
}

impl From<&ModelTable> for LabelRules {
    fn from(table: &ModelTable) -> Self {
        Self {
            prediction_aliases: convert_aliases(&table.prediction_aliases),
            outcome_aliases: convert_aliases(&table.outcome_aliases),
            ignore_labels: convert_labels(&table.ignore_labels),
            abstain_labels: convert_labels(&table.abstain_labels),
        }
    }
}

impl From<&SourceTable> for LabelRules {
    fn from(table: &SourceTable) -> Self {
        Self {
            prediction_aliases: convert_aliases(&table.prediction_aliases),
            outcome_aliases: convert_aliases(&table.outcome_aliases),
            ignore_labels: convert_labels(&table.ignore_labels),
            abstain_labels: convert_labels(&table.abstain_labels),
        }
    }
}

impl LabelRules {
    /// Adds the rules of `overrides`, whose aliases replace those of the same label.
    pub fn merge(mut self, overrides: Self) -> Self {
        self.prediction_aliases.extend(overrides.prediction_aliases);
        self.outcome_aliases.extend(overrides.outcome_aliases);
        self.ignore_labels.extend(overrides.ignore_labels);
        self.abstain_labels.extend(overrides.abstain_labels);
        self
    }

    /// Validates the rules against `specs`, the models that they may apply to. `key_prefix` is prepended to the key in
    /// an error.
    pub fn validate(self, key_prefix: &str, specs: &[&ModelSpec]) -> Result<Self, ConfigError> {
        for (key, aliases) in
            [("prediction_aliases", &self.prediction_aliases), ("outcome_aliases", &self.outcome_aliases)]
        {
            for (label, class) in aliases {
                check_class(class, specs)
                    .map_err(|error| ConfigError::new(format!("{key_prefix}{key}.{label}"), error))?;
            }
        }
        let is_class =
            |label: &&String| specs.iter().all(|spec| ClassLookup::new(&spec.classes).find_class(label).is_some());
        if let Some(label) = self.ignore_labels.iter().find(is_class) {
            let message = format!("{label:?} is a class; remove it from `classes` or from this list");
            return Err(ConfigError::new(format!("{key_prefix}ignore_labels"), message));
        }
        Ok(self)
    }
}
