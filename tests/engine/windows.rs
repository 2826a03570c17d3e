//! The content of each kind of window as time advances.

use recallmon::testing::{HOUR, MINUTE, SECOND};
use serde_json::json;

use crate::support::{START_TIME, TestDaemon, generate_pairs};

#[test]
fn recall_becomes_undefined_when_the_window_empties() {
    let mut daemon = TestDaemon::new("");
    daemon.send_events(generate_pairs(0, 1, 0, 0));
    daemon.advance_time(5 * MINUTE - 1);
    assert_eq!(daemon.scrape_metrics().get_value("recall_ratio window=5m class=1"), 0.0);
    daemon.advance_time(1);
    assert!(daemon.scrape_metrics().get_value("recall_ratio window=5m class=1").is_nan());
    assert_eq!(daemon.scrape_metrics().get_value("recall_ratio window=1h class=1"), 0.0);
}

#[test]
fn a_pair_is_bucketed_by_outcome_time_or_prediction_time_according_to_the_window() {
    let mut daemon = TestDaemon::new("[model.m]\nhorizon = '6h'\nwindows = ['1h', '1h offset 3h']");
    daemon.send_events(json!({ "id": 1, "prediction": 1 }));
    daemon.advance_time(HOUR);
    daemon.send_events(json!({ "id": 1, "outcome": 1 }));
    for (hours, expected) in
        [(1, [1.0, 0.0, 0.0]), (2, [0.0; 3]), (3, [0.0, 1.0, 0.0]), (4, [0.0; 3]), (6, [0.0, 0.0, 1.0]), (7, [0.0; 3])]
    {
        daemon.advance_time_to(START_TIME + hours * HOUR);
        assert_eq!(daemon.scrape_metrics().select_values("support class=1"), expected, "after {hours} hours");
    }
}

#[test]
fn a_pair_slightly_in_the_future_counts_once_its_bucket_starts() {
    let mut daemon = TestDaemon::new("");
    daemon.send_events(json!({ "prediction": 1, "outcome": 1, "time": START_TIME + 30 * SECOND }));
    assert_eq!(daemon.scrape_metrics().get_value("support window=5m class=1"), 0.0);
    daemon.advance_time(30 * SECOND);
    assert_eq!(daemon.scrape_metrics().get_value("support window=5m class=1"), 1.0);
}
