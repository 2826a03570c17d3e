//! The JSON form of a comparison of two models or two versions.

use serde::Serialize;

use super::measures::{IntervalJson, UndefinedReasons};
use crate::engine::{ComparisonDesign, ModelComparison, ModelView};
use crate::util::time::to_seconds;

/// `reference` is the champion or the earlier version, and `candidate` the challenger or the newest version.
#[derive(Serialize)]
pub(super) struct ComparisonJson<'a> {
    reference: String,
    candidate: String,
    /// The total weight of the reference's and of the candidate's cases.
    cases: [f64; 2],
    measures: Vec<DifferenceJson<'a>>,
    paired: bool,
    #[serde(flatten)]
    design: DesignJson,
}

/// The keys that depend on the [`ComparisonDesign`].
#[derive(Serialize)]
#[serde(untagged)]
enum DesignJson {
    Paired { window: String, champion_chose_labels: bool, extra_flagged: Option<f64> },
    Unpaired { label_age_seconds: f64 },
}

/// One measure of both models. `difference` is `candidate - reference`, and `interval` belongs to it.
#[derive(Serialize)]
struct DifferenceJson<'a> {
    measure: &'static str,
    class: Option<&'a str>,
    interval: IntervalJson,
    significant: bool,
    #[serde(flatten)]
    reasons: UndefinedReasons,
    reference: Option<f64>,
    candidate: Option<f64>,
    difference: Option<f64>,
}

impl<'a> ComparisonJson<'a> {
    pub(super) fn new(model: &'a ModelView, ModelComparison { names, design, comparison }: ModelComparison) -> Self {
        let measures = comparison.iter_rows().map(|(measure, class, difference)| {
            let mut reasons = UndefinedReasons::default();
            DifferenceJson {
                measure,
                class: class.map(|class| model.spec.class_name(class)),
                interval: difference.interval.ok(),
                significant: difference.is_significant(),
                reference: reasons.record("reference", difference.values[0]),
                candidate: reasons.record("candidate", difference.values[1]),
                difference: reasons.record("difference", difference.delta()),
                reasons,
            }
        });
        let design = match design {
            ComparisonDesign::Paired { window, has_champion_selection_bias } => DesignJson::Paired {
                window,
                champion_chose_labels: has_champion_selection_bias,
                extra_flagged: comparison.compute_extra_predicted_positives(),
            },
            ComparisonDesign::Unpaired { label_age } => {
                DesignJson::Unpaired { label_age_seconds: to_seconds(label_age) }
            }
        };
        let [reference, candidate] = names;
        Self {
            reference,
            candidate,
            cases: comparison.case_weights,
            measures: measures.collect(),
            paired: matches!(design, DesignJson::Paired { .. }),
            design,
        }
    }
}
