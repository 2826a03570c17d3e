//! Confusion matrices with known measures.

use serde_json::json;

use crate::support::{Metrics, TestDaemon, generate_pairs, join_lines, run_eval};

/// Asserts the `expected` series in both `eval` and the daemon. NaN means undefined.
#[track_caller]
fn assert_measures(events: &str, expected: &[(&str, f64)]) {
    let mut daemon = TestDaemon::new("");
    daemon.send_events(events);
    for (metrics, window) in
        [(run_eval("", events, &["--format", "prometheus"]).parse_metrics(), "all"), (daemon.scrape_metrics(), "5m")]
    {
        for &(series, value) in expected {
            let query = format!("{series} window={window}");
            if value.is_nan() {
                assert!(metrics.get_value(&query).is_nan(), "{query}");
            } else {
                metrics.assert_near(&query, value, if value == 0.0 { 0.0 } else { 0.0005 });
            }
        }
    }
}

#[test]
fn measures_of_a_typical_matrix_have_their_known_values() {
    let expected = [
        ("accuracy_ratio", 0.85),
        ("precision_ratio class=1", 0.6),
        ("recall_ratio class=1", 0.75),
        ("specificity_ratio class=1", 0.875),
        ("false_positive_ratio class=1", 0.125),
        ("f1_ratio class=1", 0.667),
        ("prevalence_ratio class=1", 0.2),
        ("support class=1", 20.0),
        ("mcc", 0.5774),
    ];
    assert_measures(&generate_pairs(15, 5, 10, 70), &expected);
}

#[test]
fn a_model_without_positive_predictions_has_zero_recall() {
    let zeros = [("recall_ratio class=1", 0.0), ("f1_ratio class=1", 0.0), ("gmean_ratio", 0.0)];
    assert_measures(
        &generate_pairs(0, 10, 0, 990),
        &[&zeros[..], &[("accuracy_ratio", 0.99), ("precision_ratio class=1", f64::NAN)]].concat(),
    );
}

#[test]
fn gmean_penalizes_unequal_recalls() {
    assert_measures(&generate_pairs(36, 64, 2, 98), &[("balanced_accuracy_ratio", 0.670), ("gmean_ratio", 0.594)]);
    assert_measures(&generate_pairs(62, 38, 18, 82), &[("balanced_accuracy_ratio", 0.720), ("gmean_ratio", 0.713)]);
}

#[test]
fn with_no_positives_recall_is_undefined() {
    let undefined = ["recall_ratio class=1", "f1_ratio class=1", "gmean_ratio", "balanced_accuracy_ratio"]
        .map(|name| (name, f64::NAN));
    assert_measures(
        &generate_pairs(0, 0, 3, 97),
        &[&undefined[..], &[("specificity_ratio class=1", 0.97), ("precision_ratio class=1", 0.0)]].concat(),
    );
}

#[test]
fn a_lower_threshold_predicts_more_positives() {
    let events = join_lines((0..100).map(|n| json!({ "score": f64::from(n) / 100.0, "outcome": n % 2 })));
    let get_matrix_at = |threshold| {
        run_eval("", &events, &["--threshold", threshold, "--format", "prometheus"])
            .parse_metrics()
            .get_confusion_matrix("window=all")
    };
    assert_eq!(
        (get_matrix_at("0.5"), get_matrix_at("0.3")),
        (vec![25.0, 25.0, 25.0, 25.0], vec![15.0, 35.0, 15.0, 35.0])
    );
}

#[test]
fn each_correct_prediction_is_a_true_negative_of_the_other_classes() {
    let events = join_lines(["a", "b", "b", "c"].map(|class| json!({ "prediction": class, "outcome": class })));
    let metrics: Metrics = run_eval("", &events, &["--classes", "a,b,c", "--format", "prometheus"]).parse_metrics();
    assert_eq!(metrics.get_confusion_matrix("window=all"), [1.0, 0.0, 0.0, 0.0, 2.0, 0.0, 0.0, 0.0, 1.0]);
    assert_eq!(metrics.select_values("specificity_ratio window=all"), [1.0; 3]);
}

#[test]
fn a_fresh_daemon_has_every_ratio_and_all_are_undefined() {
    let metrics = TestDaemon::new("[model.m]\nhorizon = '1d'").scrape_metrics();
    let ratios: Vec<_> =
        metrics.0.iter().filter(|sample| sample.name.ends_with("_ratio") || sample.name == "mcc").collect();
    assert!(ratios.len() >= 4 * 16 && ratios.iter().all(|sample| sample.value.is_nan()), "{ratios:?}");
    assert_eq!(metrics.get_confusion_matrix("window=settled"), [0.0; 4]);
}
