//! `--fail-under`: a release gate on the minimum value of a measure.

use std::str::FromStr;

use anyhow::Context;

use crate::decode::Diagnostics;
use crate::engine::ModelView;
use crate::report::{format_amount, format_decimal, format_measure};
use crate::stats::{
    AVERAGED_MEASURES, CLASS_INTERVALS, CLASS_MEASURES, MATRIX_INTERVALS, MATRIX_MEASURES, Measure, ROUNDING_ERROR,
    WeightedSample,
};
use crate::types::label::ClassLookup;
use crate::types::model::ClassIndex;

type ClassMeasureFn = Box<dyn Fn(&WeightedSample, ClassIndex) -> Measure>;
type ModelMeasureFn = Box<dyn Fn(&WeightedSample) -> Measure>;

/// Computes a measure that a gate can test.
enum GateMeasure {
    Class(ClassMeasureFn),
    Model(ModelMeasureFn),
    /// A mean over the positives of a value that is 0 for one without a prediction.
    Ranking(fn(&ModelView) -> Measure),
}

/// The measures for which a higher value is better, with their names.
fn list_gate_measures() -> Vec<(String, GateMeasure)> {
    let mut measures: Vec<(String, GateMeasure)> = Vec::new();
    for definition in CLASS_MEASURES.iter().filter(|definition| definition.json_key() != "false_positive_ratio") {
        let compute: ClassMeasureFn =
            Box::new(|sample, class| (definition.compute)(&sample.matrix.get_one_vs_rest(class)));
        measures.push((definition.json_key().into(), GateMeasure::Class(compute)));
    }
    for definition in MATRIX_MEASURES.iter().chain(&AVERAGED_MEASURES) {
        let compute: ModelMeasureFn = Box::new(|sample| (definition.compute)(&sample.matrix));
        measures.push((definition.json_key().into(), GateMeasure::Model(compute)));
    }
    for (name, compute_interval) in CLASS_INTERVALS {
        let compute: ClassMeasureFn = Box::new(move |sample, class| Ok(compute_interval(sample, class)?.0));
        measures.push((format!("{name}_lower"), GateMeasure::Class(compute)));
    }
    for (name, compute_interval) in MATRIX_INTERVALS {
        let compute: ModelMeasureFn = Box::new(move |sample| Ok(compute_interval(sample)?.0));
        measures.push((format!("{name}_lower"), GateMeasure::Model(compute)));
    }
    let roc_auc = GateMeasure::Ranking(|model| Ok(model.get_score_distribution(model.select_lead_window())?.roc_auc()));
    let average_precision = GateMeasure::Ranking(|model| {
        Ok(model.get_unstratified_score_distribution(model.select_lead_window())?.average_precision())
    });
    measures.extend([("roc_auc".into(), roc_auc), ("average_precision".into(), average_precision)]);
    measures
}

/// One `--fail-under` argument.
#[derive(Clone)]
pub(super) struct QualityGate {
    /// An index into [`list_gate_measures`].
    measure_index: usize,
    /// `None` tests the positive class, or every class if the model has no positive one.
    class: Option<String>,
    min_value: f64,
}

/// The reason why a `--fail-under` argument is invalid.
#[derive(Debug, thiserror::Error)]
pub(super) enum ParseGateError {
    #[error("write MEASURE=NUMBER, such as recall=0.8 or recall:fraud=0.8")]
    Syntax,
    #[error("{measure} is computed over all classes, so name none")]
    UnexpectedClass { measure: String },
    #[error("use one of {}", known_names.join(", "))]
    UnknownMeasure { known_names: Vec<String> },
}

/// The value of a gate's measure for one class, or for a whole model.
struct GateValue {
    /// Such as `recall of fraud`.
    description: String,
    value: Measure,
    /// The weight of the outcomes without a usable prediction that `value` counts as false negatives.
    unpredicted_weight: f64,
}

impl FromStr for QualityGate {
    type Err = ParseGateError;

    fn from_str(text: &str) -> Result<Self, ParseGateError> {
        let (subject, number) = text.rsplit_once('=').ok_or(ParseGateError::Syntax)?;
        let min_value =
            number.trim().parse::<f64>().ok().filter(|value| value.is_finite()).ok_or(ParseGateError::Syntax)?;
        let (name, class) = match subject.split_once(':') {
            Some((name, class)) => (name, Some(class.to_owned())),
            None => (subject, None),
        };
        let name = name.trim().to_lowercase().replace("g-mean", "gmean").replace('-', "_");
        let measures = list_gate_measures();
        let Some(measure_index) = measures.iter().position(|(known, _)| known == name.trim_end_matches("_ratio"))
        else {
            let known_names = measures.into_iter().map(|(name, _)| name).collect();
            return Err(ParseGateError::UnknownMeasure { known_names });
        };
        if class.is_some() && !matches!(measures[measure_index], (_, GateMeasure::Class(_))) {
            return Err(ParseGateError::UnexpectedClass { measure: name });
        }
        Ok(Self { measure_index, class, min_value })
    }
}

impl QualityGate {
    /// Returns one message for each tested value of `model` that is undefined or below the minimum.
    ///
    /// An outcome of a tested class that has no usable prediction counts as a false negative.
    pub(super) fn list_failures(&self, model: &ModelView, diagnostics: &Diagnostics) -> anyhow::Result<Vec<String>> {
        let spec = &model.spec;
        let selected_class = match &self.class {
            Some(name) => Some(ClassLookup::new(&spec.classes).find_class(name).with_context(|| {
                format!("--fail-under: model {:?} has only the classes {}", model.name, spec.classes.join(", "))
            })?),
            None => spec.positive,
        };
        let unpredicted_weights: Vec<(ClassIndex, f64)> = spec
            .class_indexes()
            .filter(|&class| selected_class.is_none_or(|selected| selected == class))
            .map(|class| (class, count_unpredicted(model, class, diagnostics)))
            .collect();
        let values = self.compute_values(model, &unpredicted_weights);
        Ok(values.into_iter().filter_map(|value| self.format_failure(model, value)).collect())
    }

    /// `unpredicted_weights` has an entry for each tested class.
    fn compute_values(&self, model: &ModelView, unpredicted_weights: &[(ClassIndex, f64)]) -> Vec<GateValue> {
        let (name, measure) = list_gate_measures().swap_remove(self.measure_index);
        let window = model.select_lead_window();
        let unpredicted_weight: f64 = unpredicted_weights.iter().map(|(_, weight)| weight).sum();
        let value = match measure {
            GateMeasure::Model(compute) => {
                compute(&model.build_sample_with_false_negatives(window, unpredicted_weights))
            }
            GateMeasure::Ranking(compute) => {
                let support = model.build_sample(window).matrix.get_one_vs_rest(1).support().to_f64();
                compute(model).map(|value| value * support / (support + unpredicted_weight))
            }
            GateMeasure::Class(compute) => {
                // One class at a time, since its false negatives must not be false positives of another class.
                let sample = model.build_sample(window);
                let compute_value = |&(class, weight): &(ClassIndex, f64)| {
                    let adjusted_sample =
                        (weight > 0.0).then(|| model.build_sample_with_false_negatives(window, &[(class, weight)]));
                    GateValue {
                        description: format!("{name} of {}", model.spec.class_name(class)),
                        value: compute(adjusted_sample.as_ref().unwrap_or(&sample), class),
                        unpredicted_weight: weight,
                    }
                };
                return unpredicted_weights.iter().map(compute_value).collect();
            }
        };
        vec![GateValue { description: name, value, unpredicted_weight }]
    }

    /// `None` if `gate_value` passes.
    fn format_failure(&self, model: &ModelView, gate_value: GateValue) -> Option<String> {
        let GateValue { description, value, unpredicted_weight } = gate_value;
        let shortfall = match value {
            Ok(value) if meets_minimum(value, self.min_value) => return None,
            Ok(value) => format!("{} under {}", format_decimal(self.min_value - value), self.min_value),
            Err(_) => format!("so it cannot be shown to reach {}", self.min_value),
        };
        let mut message = format!(
            "Gate failed: in model {}, window {}, {description} is {}, {shortfall}",
            model.name,
            model.select_lead_window().spec.name,
            format_measure(value)
        );
        if unpredicted_weight > 0.0 {
            message += "; outcomes with no usable prediction, counted as false negatives: ";
            message += &format_amount(unpredicted_weight);
        }
        Some(message)
    }
}

/// The outcomes of `class` that matched no prediction, plus the weight of those in rejected records.
fn count_unpredicted(model: &ModelView, class: ClassIndex, diagnostics: &Diagnostics) -> f64 {
    let rejected_weight = diagnostics.models.get(&model.name).and_then(|entry| entry.unpredicted_weights.get(&class));
    model.counters.classes[usize::from(class)].count_unjoined_outcomes() as f64 + rejected_weight.unwrap_or(&0.0)
}

/// Allows for rounding: the computed G-mean of two recalls of 0.8 is slightly below 0.8.
fn meets_minimum(value: f64, min_value: f64) -> bool {
    value >= min_value - ROUNDING_ERROR * min_value.abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_measure_at_the_minimum_passes_despite_rounding_error() {
        assert!(meets_minimum(0.8_f64.next_down(), 0.8) && meets_minimum(0.0, 0.0));
        assert!(!meets_minimum(0.799_999_999, 0.8) && !meets_minimum(0.0, 1e-15));
    }
}
