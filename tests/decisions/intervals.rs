//! The 95% confidence intervals have their nominal coverage.

use recallmon::testing::{ConfidenceInterval, ConfusionMatrix, MatrixCell, Weight, WeightedSample};

use crate::support::{generate_pairs, run_eval};

const RUN_COUNT: usize = 6000;

/// Builds a sample from cases given as actual class, predicted class and weight.
fn build_sample(cases: &[(u16, u16, f64)]) -> WeightedSample {
    let build_matrix = |to_weight: &dyn Fn(f64) -> Weight| {
        let mut cells = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(actual, predicted)| MatrixCell {
            actual,
            predicted,
            weight: Weight::ZERO,
        });
        for &(actual, predicted, weight) in cases.iter() {
            cells[usize::from(2 * actual + predicted)].weight += to_weight(weight);
        }
        ConfusionMatrix::new(2, cells)
    };
    WeightedSample::new(
        build_matrix(&Weight::from_f64),
        build_matrix(&Weight::from_f64),
        build_matrix(&Weight::from_squared),
    )
}

#[test]
fn intervals_reach_their_coverage_at_any_support_with_and_without_weights() {
    let mut rng = fastrand::Rng::with_seed(5);
    for weighting in ["none", "a tenth of the unflagged", "at random"] {
        for (support, recall) in
            [5, 12, 50, 500, 5000].into_iter().flat_map(|support| [0.36, 0.8, 0.97].map(|recall| (support, recall)))
        {
            let specificity = 0.9;
            let precision = recall / (recall + 2.0 * (1.0 - specificity));
            let true_values =
                [recall, specificity, precision, (recall + specificity) / 2.0, f64::sqrt(recall * specificity)];
            let mut covered = [0; 5];
            let mut defined = [0; 5];
            for _ in 0..RUN_COUNT / (1 + support / 2500) {
                let cases: Vec<_> = (0..3 * support)
                    .filter_map(|_| {
                        let actual = rng.u8(..3) == 0;
                        let predicted = actual == (rng.f64() < if actual { recall } else { specificity });
                        let weight = match weighting {
                            "at random" => (0.7 * crate::sample_standard_normal(&mut rng)).exp(),
                            "a tenth of the unflagged" if !predicted => (rng.u8(..10) == 0).then_some(10.0)?,
                            _ => 1.0,
                        };
                        Some((u16::from(actual), u16::from(predicted), weight))
                    })
                    .collect();
                let sample = build_sample(&cases);
                let intervals: [ConfidenceInterval; 5] = [
                    sample.recall_interval(1),
                    sample.specificity_interval(1),
                    sample.precision_interval(1),
                    sample.balanced_accuracy_interval(),
                    sample.gmean_interval(),
                ];
                // Skip samples without a predicted negative: nothing in them shows that those are subsampled.
                for (measure, (lower, upper)) in
                    intervals.into_iter().enumerate().filter_map(|(index, interval)| Some((index, interval.ok()?)))
                {
                    if cases.iter().any(|&(_, predicted, _)| predicted == 0) {
                        defined[measure] += 1;
                        covered[measure] += usize::from((lower..=upper).contains(&true_values[measure]));
                    }
                }
            }
            let coverage: Vec<f64> =
                covered.iter().zip(defined).map(|(&covered, defined)| covered as f64 / f64::from(defined)).collect();
            println!("{weighting}, support {support}, recall {recall}: {coverage:.3?}");
            assert!(
                coverage.iter().all(|&share| share >= 0.93),
                "{weighting}, support {support}, recall {recall}: {coverage:?}"
            );
        }
    }
}

#[test]
fn unweighted_intervals_equal_clopper_pearson() {
    let metrics = run_eval("", &generate_pairs(5, 0, 10, 70), &["--format", "prometheus"]).parse_metrics();
    for (name, expected) in [
        ("recall_lower_ratio class=1", 0.478_176),
        ("recall_upper_ratio class=1", 1.0),
        ("precision_lower_ratio class=1", 0.118_241),
        ("precision_upper_ratio class=1", 0.616_196),
    ] {
        metrics.assert_near(&format!("{name} window=all"), expected, 1e-5);
    }
    assert!(metrics.get_value("gmean_lower_ratio window=1h").is_nan());
}
