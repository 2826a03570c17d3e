//! A stalled source is detected, and its missing outcomes are not defaulted.

use recallmon::testing::{DAY, HOUR};
use serde_json::json;

use crate::generator::CONFIG;
use crate::support::{START_TIME, TestDaemon};

/// Sends hourly predictions and reviews and, if `send_chargebacks`, one chargeback at the start of each day.
fn run_days(daemon: &mut TestDaemon, day_count: i64, send_chargebacks: bool) {
    for hour in 0..day_count * 24 {
        let id = daemon.now() - START_TIME;
        daemon.send_events_from(
            "model",
            json!([{ "id": id, "prediction": "legit" }, { "id": id + 1, "prediction": "fraud" }]),
        );
        daemon.send_events_from("reviews", json!({ "id": id + 1, "outcome": "fraud" }));
        if send_chargebacks && hour % 24 == 0 {
            daemon.send_events_from("chargebacks", json!({ "id": id, "outcome": "fraud" }));
        }
        daemon.advance_time(HOUR);
    }
}

#[test]
fn a_stall_defers_default_outcomes_until_the_source_resumes() {
    for (source, detection_days) in [("[source.chargebacks]\nexpect_every = '26h'", 1), ("", 2)] {
        let mut daemon = TestDaemon::new(&format!("{CONFIG}horizon = '2d'\ndefault_outcome = 'legit'\n{source}"));
        run_days(&mut daemon, 8, true);
        assert_eq!(daemon.scrape_metrics().sum_values("source_stalled"), 0.0);
        run_days(&mut daemon, detection_days, false);
        let stalled = daemon.scrape_metrics();
        let unlabelled_time = daemon.now() - HOUR;
        assert_eq!(
            ["chargebacks", "reviews"].map(|name| stalled.get_value(&format!("source_stalled source={name}"))),
            [1.0, 0.0]
        );
        run_days(&mut daemon, 7, false);
        let week_later = daemon.scrape_metrics();
        assert_eq!(week_later.get_value("defaults_total"), stalled.get_value("defaults_total"));
        assert_eq!(
            (week_later.get_value("defaults_held"), week_later.get_value("window_provisional window=settled")),
            (1.0, 1.0)
        );

        daemon.send_events_from("chargebacks", json!({ "id": "other", "outcome": "fraud" }));
        daemon.advance_time(HOUR / 2);
        daemon.send_events_from(
            "chargebacks",
            json!({ "id": unlabelled_time - START_TIME, "time": unlabelled_time + DAY, "outcome": "fraud" }),
        );
        let resumed = daemon.scrape_metrics();
        assert_eq!((resumed.sum_values("source_stalled"), resumed.get_value("defaults_held")), (0.0, 0.0));
        assert!(resumed.get_value("defaults_total") > week_later.get_value("defaults_total") + 100.0);
        assert_eq!(resumed.get_value("pairs_joined"), week_later.get_value("pairs_joined") + 1.0);
    }
}

#[test]
fn an_expected_source_without_events_is_stalled_and_a_one_off_backfill_is_not() {
    let mut daemon = TestDaemon::new(&format!("{CONFIG}[source.chargebacks]\nexpect_every = '26h'"));
    for id in 0..100 {
        daemon.advance_time(1000);
        daemon.send_events_from("backfill", json!({ "id": id, "outcome": "fraud" }));
    }
    daemon.advance_time(25 * HOUR);
    assert_eq!(daemon.scrape_metrics().select_values("source_stalled"), [0.0, 0.0]);
    daemon.advance_time(2 * HOUR);
    assert_eq!(daemon.scrape_metrics().select_values("source_stalled"), [0.0, 1.0]);
}
