//! The join rules, tested through the daemon.

use recallmon::testing::{HOUR, MINUTE};
use serde_json::json;

use crate::support::{START_TIME, TestDaemon};

const CONFIG: &str = "[model.m]\nhorizon = '1h'\nwindows = ['5m', '24h']\n";

#[test]
fn a_correction_retracts_the_previous_label_exactly() {
    let mut daemon = TestDaemon::new(CONFIG);
    daemon.send_events(json!([{ "id": 7, "prediction": 0, "sample_weight": 0.1 }, { "id": "7.0", "outcome": 1 }]));
    assert_eq!(daemon.scrape_metrics().get_value("recall_ratio window=5m class=1"), 0.0);
    daemon.advance_time(10 * MINUTE);
    daemon.send_events(json!({ "id": "7", "outcome": 0 }));
    let metrics = daemon.scrape_metrics();
    assert_eq!(
        (metrics.get_confusion_matrix("window=24h"), metrics.get_confusion_matrix("window=5m")),
        (vec![0.1, 0.0, 0.0, 0.0], vec![0.1, 0.0, 0.0, 0.0])
    );
    assert!(metrics.get_value("recall_ratio window=24h class=1").is_nan());
    assert_eq!(metrics.get_value("corrections_total"), 1.0);
}

#[test]
fn a_duplicate_changes_no_window() {
    let mut daemon = TestDaemon::new(CONFIG);
    daemon.send_events(json!({ "id": 1, "prediction": 1, "outcome": 1 }));
    daemon.advance_time(10 * MINUTE);
    daemon.send_events(json!([{ "id": 1, "prediction": 0 }, { "id": 1, "outcome": 1 }]));
    let metrics = daemon.scrape_metrics();
    assert_eq!(
        (metrics.get_confusion_matrix("window=24h"), metrics.get_confusion_matrix("window=5m")),
        (vec![0.0, 0.0, 0.0, 1.0], vec![0.0; 4])
    );
    assert_eq!(metrics.get_value("duplicates_total"), 2.0);
}

#[test]
fn on_equal_timestamps_the_positive_prediction_and_the_last_outcome_win() {
    let mut daemon = TestDaemon::new(CONFIG);
    for label in [1, 0] {
        daemon.send_events(
            json!([{ "id": 1, "time": START_TIME, "prediction": 1 - label }, { "id": 1, "time": START_TIME, "outcome": label }]),
        );
    }
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=5m"), [0.0, 1.0, 0.0, 0.0]);
    assert_eq!(daemon.scrape_metrics().get_value("conflicts_total"), 2.0);
}

#[test]
fn late_and_unmatched_outcomes_are_counted_by_class() {
    let mut daemon = TestDaemon::new(CONFIG);
    daemon.send_events(
        json!([{ "id": "edge", "prediction": 0 }, { "id": "late", "prediction": 0 }, { "id": "alone", "outcome": 0 }]),
    );
    daemon.advance_time(HOUR);
    daemon.send_events(
        json!([{ "id": "edge", "outcome": 1 }, { "id": "late", "outcome": 1, "time": START_TIME + HOUR + 1 }]),
    );
    assert_eq!(daemon.scrape_metrics().select_values("outcomes_waiting"), [1.0, 0.0]);
    daemon.advance_time(HOUR);
    let metrics = daemon.scrape_metrics();
    assert_eq!(metrics.get_confusion_matrix("window=24h"), [0.0, 0.0, 1.0, 0.0]);
    assert_eq!(
        (metrics.select_values("outcomes_late_total"), metrics.select_values("outcomes_unmatched_total")),
        (vec![0.0, 1.0], vec![1.0, 0.0])
    );
    assert_eq!(
        (metrics.sum_values("predictions_expired_total"), metrics.sum_values("predictions_waiting")),
        (1.0, 0.0)
    );
}

#[test]
fn a_missing_outcome_defaults_unless_censored_and_an_outcome_within_the_horizon_replaces_the_default() {
    let mut daemon = TestDaemon::new(&format!("{CONFIG}default_outcome = 0"));
    daemon.send_events(json!([{ "id": 1, "prediction": 0 }, { "id": 2, "prediction": 0 }, { "id": 3, "prediction": 1, "censored": true }]));
    daemon.advance_time(HOUR - 1);
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=24h"), [0.0; 4]);
    daemon.advance_time(2);
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=24h"), [2.0, 0.0, 0.0, 0.0]);
    daemon.send_events(json!({ "id": 2, "outcome": 1, "time": START_TIME + MINUTE }));
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=24h"), [1.0, 0.0, 1.0, 0.0]);
}

#[test]
fn old_files_can_be_backfilled_in_any_order_and_never_default() {
    let mut daemon = TestDaemon::new(&format!("{CONFIG}default_outcome = 0"));
    let backfill_time = START_TIME - 10 * HOUR;
    daemon.send_events(json!({ "id": 1, "outcome": 1, "time": backfill_time + MINUTE }));
    daemon.advance_time(5 * MINUTE);
    daemon.send_events(json!([{ "id": 1, "prediction": 1, "time": backfill_time }, { "id": 2, "prediction": 0, "time": backfill_time }]));
    daemon.advance_time(HOUR);
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=24h"), [0.0, 0.0, 0.0, 1.0]);
}

#[test]
fn segments_and_versions_partition_the_same_pairs() {
    let mut daemon = TestDaemon::new(&format!("{CONFIG}segments = ['country']\nversion_thresholds = {{ v2 = 0.3 }}"));
    let create_event =
        |version, country| json!({ "score": 0.4, "outcome": 1, "model_version": version, "country": country });
    daemon.send_events(json!([create_event("v1", "KR"), create_event("v2", "KR"), create_event("v2", "US")]));
    let metrics = daemon.scrape_metrics();
    let get_recall = |segment| metrics.get_value(&format!("segment_recall_ratio window=5m class=1 segment={segment}"));
    assert_eq!(["v1", "v2", "KR", "US"].map(get_recall), [0.0, 1.0, 0.5, 1.0]);
    assert_eq!(
        metrics.sum_values("segment_confusion window=5m dimension=country"),
        metrics.sum_values("confusion window=5m")
    );
}
