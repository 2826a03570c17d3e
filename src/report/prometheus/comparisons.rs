//! The metrics that compare a challenger with its champion, or a model version with an earlier one.

use super::exposition::{ExpositionWriter, MetricSpec, to_sample_value};
use crate::engine::{ComparisonDesign, ModelComparison, ModelView};
use crate::stats::MeasureDifference;

const DIFFERENCE_METRICS: [MetricSpec<MeasureDifference>; 5] = [
    ("comparison_reference_ratio", "The measure for the champion or the earlier version.", |difference| {
        to_sample_value(difference.values[0])
    }),
    ("comparison_candidate_ratio", "The measure for the challenger or the newest version.", |difference| {
        to_sample_value(difference.values[1])
    }),
    ("comparison_difference", "The candidate's measure less the reference's.", |difference| {
        to_sample_value(difference.delta())
    }),
    ("comparison_difference_lower", "The lower limit of the difference's 95% interval.", |difference| {
        to_sample_value(difference.interval.map(|(lower, _)| lower))
    }),
    ("comparison_difference_upper", "The upper limit of the difference's 95% interval.", |difference| {
        to_sample_value(difference.interval.map(|(_, upper)| upper))
    }),
];

/// Writes the `comparison_` families.
pub(super) fn write_comparison_metrics(writer: &mut ExpositionWriter, models: &[ModelView]) {
    let comparisons: Vec<(&ModelView, ModelComparison)> = models
        .iter()
        .flat_map(|model| model.build_comparisons().into_iter().map(move |comparison| (model, comparison)))
        .collect();
    let labelled = || {
        comparisons.iter().map(|(model, comparison)| {
            let [reference, candidate] = &comparison.names;
            (model, comparison, [("model", &*model.name), ("reference", reference), ("candidate", candidate)])
        })
    };
    for (name, help, compute) in DIFFERENCE_METRICS {
        let mut family = writer.begin_family(name, help);
        for (model, ModelComparison { comparison, .. }, labels) in labelled() {
            for (measure, class, difference) in comparison.iter_rows() {
                let class = class.map_or("", |class| model.spec.class_name(class));
                family.add_sample(&labels, &[("measure", measure), ("class", class)], compute(difference));
            }
        }
    }
    let mut family = writer
        .begin_family("comparison_labels_chosen", "1 if the champion's predictions chose which cases got a label.");
    for (_, comparison, labels) in labelled() {
        if let ComparisonDesign::Paired { has_champion_selection_bias, .. } = comparison.design {
            family.add_sample(&labels, &[], f64::from(has_champion_selection_bias));
        }
    }
}
