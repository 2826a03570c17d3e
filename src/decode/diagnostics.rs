//! Aggregates rejected records, for the hints and the gate of `eval` and `check`.

use std::collections::{BTreeMap, BTreeSet};

use super::mapping::binding::FieldSlot;
use super::mapping::fields::RecordFields;
use super::value::{is_fractional_number, strip_zero_fraction};
use crate::config::{Field, MAX_MODELS, MAX_NAME_BYTES};
use crate::decode::mapping::field_error::FieldError;
use crate::types::event::{EventBatch, NO_CLASS};
use crate::types::label::canonicalize_label;
use crate::types::model::{ClassIndex, MAX_CLASSES, ModelSpecs};

/// What the rejected records contained.
#[derive(Debug, Default)]
pub struct Diagnostics {
    /// By model name. Only models with a rejected record have an entry.
    pub models: BTreeMap<String, ModelDiagnostics>,
    /// Whether the score of an accepted record could be the confidence in an unmapped label.
    pub has_ambiguous_score: bool,
}

/// What the rejected records of one model contained.
#[derive(Debug, Default)]
pub struct ModelDiagnostics {
    /// By actual class, the total weight of the rejected records that had a valid outcome and should have had its
    /// prediction.
    pub unpredicted_weights: BTreeMap<ClassIndex, f64>,
    /// The labels that match no class, keyed by canonical spelling. No more are added once there are over
    /// [`MAX_CLASSES`].
    pub unknown_labels: BTreeMap<String, String>,
    /// The configured classes that also occur in the input.
    pub known_labels: BTreeSet<String>,
}

impl Diagnostics {
    /// Adds the valid fields of a record of `model` that was rejected with `error`.
    #[cold]
    pub fn add_rejection(&mut self, model: &str, fields: &RecordFields, error: FieldError) {
        if self.models.len() >= MAX_MODELS && !self.models.contains_key(model) {
            return;
        }
        let diagnostics = self.models.entry(model.to_owned()).or_default();
        // An outcome with an id and no prediction field has its prediction in another record.
        let is_outcome_only = fields.get_text(Field::Id).is_some()
            && [Field::Prediction, Field::Score].iter().all(|&field| fields.get_value(field as FieldSlot).is_none());
        if let Ok(actual) = fields.read_label(Field::Outcome)
            && actual != NO_CLASS
            && !is_outcome_only
        {
            *diagnostics.unpredicted_weights.entry(actual).or_default() += fields.read_weight().unwrap_or(1.0);
        }
        if matches!(error, FieldError::UnknownLabel(_)) {
            diagnostics.add_label(fields, Field::Prediction);
            diagnostics.add_label(fields, Field::Outcome);
        }
    }

    /// Adds the classes of the accepted events in `batch`, for the models that have unknown labels.
    pub fn add_accepted_labels(&mut self, batch: &EventBatch, models: &ModelSpecs) {
        if self.models.is_empty() {
            return;
        }
        for (model, model_index) in batch.models.iter().zip(0..) {
            let diagnostics =
                self.models.get_mut(&model.name).filter(|diagnostics| !diagnostics.unknown_labels.is_empty());
            let Some((diagnostics, spec)) = diagnostics.zip(models.get(&model.name)) else { continue };
            let events = batch.events.iter().filter(|event| event.model == model_index);
            let mut classes: BTreeSet<ClassIndex> = events.flat_map(|event| [event.predicted, event.actual]).collect();
            classes.remove(&NO_CLASS);
            diagnostics.known_labels.extend(classes.into_iter().map(|class| spec.class_name(class).to_owned()));
        }
    }

    /// Adds the diagnostics of another decoder.
    pub fn merge(&mut self, other: Self) {
        self.has_ambiguous_score |= other.has_ambiguous_score;
        for (model, other) in other.models {
            let diagnostics = self.models.entry(model).or_default();
            for (class, weight) in other.unpredicted_weights {
                *diagnostics.unpredicted_weights.entry(class).or_default() += weight;
            }
            for label in other.unknown_labels.values() {
                diagnostics.add_unknown_label(label);
            }
            diagnostics.known_labels.extend(other.known_labels);
        }
    }
}

impl ModelDiagnostics {
    fn add_label(&mut self, fields: &RecordFields, field: Field) {
        let text = fields.get_text(field).unwrap_or_default();
        let is_score = is_fractional_number(text);
        match fields.read_label(field) {
            Ok(class) if class != NO_CLASS => {
                self.known_labels.insert(fields.binding.spec.class_name(class).to_owned());
            }
            Err(FieldError::UnknownLabel(_)) if !is_score && text.len() <= MAX_NAME_BYTES => {
                self.add_unknown_label(strip_zero_fraction(text));
            }
            _ => {}
        }
    }

    fn add_unknown_label(&mut self, label: &str) {
        if self.unknown_labels.len() <= MAX_CLASSES {
            self.unknown_labels.entry(canonicalize_label(label)).or_insert_with(|| label.to_owned());
        }
    }
}
