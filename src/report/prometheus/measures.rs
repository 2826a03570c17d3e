//! The metrics that only whole models have: confidence intervals, averages, score-based measures, estimates and costs.

use super::exposition::{ExpositionWriter, MetricLabel, MetricSpec, iter_model_windows, to_sample_value};
use super::windows::write_cells;
use crate::engine::{ModelView, SegmentKey, WindowView};
use crate::stats::{
    AVERAGED_MEASURES, CLASS_INTERVALS, ConfidenceInterval, MATRIX_INTERVALS, Measure, OneVsRest, PerformanceEstimate,
    WeightedSample,
};

/// The name of a limit, and the function that selects it from an interval.
type IntervalBound = (&'static str, fn((f64, f64)) -> f64);

const INTERVAL_BOUNDS: [IntervalBound; 2] = [("lower", |(lower, _)| lower), ("upper", |(_, upper)| upper)];

/// Writes all families of this module.
pub(super) fn write_measure_metrics(writer: &mut ExpositionWriter, models: &[ModelView]) {
    write_intervals(writer, models);
    for average in &AVERAGED_MEASURES {
        writer.write_per_window(models, average.metric_name, average.help, |model, window| {
            Some(to_sample_value((average.compute)(&model.build_matrix(window, SegmentKey::OVERALL))))
        });
    }
    write_scores(writer, models);
    write_estimates(writer, models);
    write_costs(writer, models);
    write_pair_totals(writer, models);
    write_model_info(writer, models);
}

fn write_pair_totals(writer: &mut ExpositionWriter, models: &[ModelView]) {
    for (index, name, help) in [
        (0, "pairs_added_total", "Pairs ever added to the cell, by weight."),
        (1, "pairs_retracted_total", "Pairs ever taken out of the cell by a correction, by weight."),
    ] {
        let mut family = writer.begin_family(name, help);
        for (model, totals) in models.iter().filter_map(|model| Some((model, model.build_total_matrices()?))) {
            write_cells(&mut family, &[("model", &model.name)], model, &totals[index]);
        }
    }
}

fn write_model_info(writer: &mut ExpositionWriter, models: &[ModelView]) {
    let mut family =
        writer.begin_family("model_info", "Always 1; the labels say which settings the metrics depend on.");
    for ModelView { name, spec, .. } in models {
        let labels = [
            ("positive", spec.positive.map_or("", |class| spec.class_name(class))),
            ("threshold", &spec.get_default_threshold().map(|threshold| threshold.to_string()).unwrap_or_default()),
            ("threshold_chosen_on", spec.threshold_chosen_on.as_deref().unwrap_or("unstated")),
        ];
        family.add_sample(&[("model", name)], &labels, 1.0);
    }
}

fn write_intervals(writer: &mut ExpositionWriter, models: &[ModelView]) {
    let samples: Vec<(&ModelView, WeightedSample, [MetricLabel; 2])> =
        iter_model_windows(models).map(|(model, window, labels)| (model, model.build_sample(window), labels)).collect();
    for (measure, compute) in CLASS_INTERVALS {
        let mut series = Vec::new();
        for (model, sample, labels) in &samples {
            for class in model.spec.class_indexes() {
                let class_label = Some(("class", model.spec.class_name(class)));
                series.push(IntervalSeries { labels, class_label, interval: compute(sample, class) });
            }
        }
        write_interval_bounds(writer, measure, &series);
    }
    for (measure, compute) in MATRIX_INTERVALS {
        let series: Vec<IntervalSeries> = samples
            .iter()
            .map(|(_, sample, labels)| IntervalSeries { labels, class_label: None, interval: compute(sample) })
            .collect();
        write_interval_bounds(writer, measure, &series);
    }
}

/// A confidence interval with the labels of its series.
struct IntervalSeries<'a> {
    labels: &'a [MetricLabel<'a>],
    /// `None` for a measure of the whole matrix.
    class_label: Option<MetricLabel<'a>>,
    interval: ConfidenceInterval,
}

fn write_interval_bounds(writer: &mut ExpositionWriter, measure: &str, series: &[IntervalSeries]) {
    for (side, select_bound) in INTERVAL_BOUNDS {
        let help = format!("The {side} limit of the 95% interval. NaN if the measure is.");
        let mut family = writer.begin_family(&format!("{measure}_{side}_ratio"), &help);
        for IntervalSeries { labels, class_label, interval } in series {
            family.add_sample(labels, class_label.as_slice(), to_sample_value(interval.map(select_bound)));
        }
    }
}

/// Writes the score-based measures of the models that have a threshold.
fn write_scores(writer: &mut ExpositionWriter, models: &[ModelView]) {
    let mut write_score_metric =
        |name: &str, help: &str, compute: &dyn Fn(&ModelView, &WindowView) -> Option<Measure>| {
            writer.write_per_window(models, name, help, |model, window| {
                model.spec.get_default_threshold().and_then(|_| compute(model, window)).map(to_sample_value)
            });
        };
    write_score_metric(
        "roc_auc_ratio",
        "The area under the ROC curve. NaN if a class has no scored pair.",
        &|model, window| Some(model.get_score_distribution(window).map(|scores| scores.roc_auc())),
    );
    write_score_metric(
        "average_precision_ratio",
        "Average precision. NaN if a class has no scored pair.",
        &|model, window| {
            Some(model.get_unstratified_score_distribution(window).map(|scores| scores.average_precision()))
        },
    );
    write_score_metric(
        "suggested_threshold",
        "The best threshold on these same pairs, so its measures are optimistic.",
        &|model, window| {
            (model.select_lead_window().spec == window.spec)
                .then(|| model.suggest_operating_point(window).map(|point| point.threshold))
        },
    );
}

const ESTIMATE_METRICS: [MetricSpec<PerformanceEstimate>; 2] = [
    ("estimated_recall_ratio", "Recall as the scores of recent predictions imply it; not measured.", |estimate| {
        to_sample_value(estimate.recall)
    }),
    (
        "estimated_precision_ratio",
        "Precision as the scores of recent predictions imply it; not measured.",
        |estimate| to_sample_value(estimate.precision),
    ),
];

fn write_estimates(writer: &mut ExpositionWriter, models: &[ModelView]) {
    let estimated =
        iter_model_windows(models).filter(|(model, window, _)| model.spec.find_estimate_window() == Some(&window.spec));
    let estimates: Vec<_> = estimated.map(|(model, _, labels)| (labels, model.estimate_from_scores())).collect();
    for (name, help, compute) in ESTIMATE_METRICS {
        let mut family = writer.begin_family(name, help);
        for (labels, estimate) in &estimates {
            family.add_sample(labels, &[], compute(estimate));
        }
    }
    let series = estimates.iter().map(|(labels, estimate)| IntervalSeries {
        labels,
        class_label: None,
        interval: estimate.recall_interval,
    });
    write_interval_bounds(writer, "estimated_recall", &Vec::from_iter(series));
}

fn write_costs(writer: &mut ExpositionWriter, models: &[ModelView]) {
    writer.write_per_window(models, "cost", "The pairs' total cost under the configured matrix.", |model, window| {
        model.compute_cost(window).map(to_sample_value)
    });
    let value_metrics: [MetricSpec<OneVsRest>; 2] = [
        ("value_recall_ratio", "The share of the class's value that is in true positives. NaN without any.", |class| {
            to_sample_value(class.recall())
        }),
        ("value_missed", "The value of the class's false negatives.", |class| {
            to_sample_value(class.compute_missed_value())
        }),
    ];
    for (name, help, compute) in value_metrics {
        let mut family = writer.begin_family(name, help);
        for (model, window, labels) in iter_model_windows(models) {
            let Some(value_matrix) = model.build_value_matrix(window) else { continue };
            for (class_name, counts) in model.spec.classes.iter().zip(value_matrix.iter_one_vs_rest()) {
                family.add_sample(&labels, &[("class", class_name)], compute(&counts));
            }
        }
    }
}
