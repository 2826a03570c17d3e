//! Stalls, mistyped settings and downtime lose no data and suppress no alarm. All tests use the virtual clock.

use recallmon::testing::{DAY, HOUR, MINUTE, SECOND};
use serde_json::json;

use crate::support::{START_TIME, TestDaemon, join_lines};

/// Each hour: 20 positives at `recall`, and a prediction that never gets a label.
fn run_days(daemon: &mut TestDaemon, rng: &mut fastrand::Rng, day_count: i64, recall: f64) {
    for _ in 0..day_count * 24 {
        let now = daemon.now();
        let predictions = (0..21).map(|index| json!({ "id": now + index, "prediction": rng.f64() < recall }));
        daemon.send_events_from("model", join_lines(predictions));
        daemon.advance_time(HOUR);
        daemon.send_events_from("reviews", join_lines((0..20).map(|index| json!({ "id": now + index, "outcome": 1 }))));
    }
}

#[test]
fn a_source_that_was_used_for_an_hour_neither_silences_the_alarm_nor_holds_ids_for_ever() {
    let mut daemon = TestDaemon::new("[model.m]\nhorizon = '1d'");
    let mut rng = fastrand::Rng::with_seed(1);
    for id in 0..60 {
        daemon.send_events_from("trial", json!({ "id": id, "prediction": 1, "outcome": 1 }));
        daemon.advance_time(MINUTE);
    }
    run_days(&mut daemon, &mut rng, 10, 0.9);
    let metrics = daemon.scrape_metrics();
    assert_eq!([metrics.get_value("recall_collapsed class=1"), metrics.sum_values("source_stalled")], [0.0, 0.0]);
    assert!(metrics.sum_values("predictions_expired_total") > 200.0);

    run_days(&mut daemon, &mut rng, 1, 0.3);
    assert_eq!(daemon.scrape_metrics().get_value("recall_collapsed class=1"), 1.0);
    run_days(&mut daemon, &mut rng, 3, 0.9);
    assert_eq!(daemon.scrape_metrics().get_value("recall_collapsed class=1"), 0.0);
}

#[test]
fn the_alarm_fires_during_a_stall_and_the_hold_ends_after_14_days() {
    let mut daemon = TestDaemon::new("[model.m]\nhorizon = '1d'\n[source.disputes]\nexpect_every = '1h'");
    let mut rng = fastrand::Rng::with_seed(2);
    run_days(&mut daemon, &mut rng, 5, 0.9);
    run_days(&mut daemon, &mut rng, 1, 0.3);
    assert_eq!(daemon.scrape_metrics().get_value("recall_collapsed class=1"), 1.0);

    run_days(&mut daemon, &mut rng, 8, 0.9);
    assert_eq!(daemon.scrape_metrics().sum_values("predictions_expired_total"), 0.0);
    run_days(&mut daemon, &mut rng, 1, 0.9);
    let metrics = daemon.scrape_metrics();
    assert!(metrics.sum_values("predictions_expired_total") > 300.0);
    assert_eq!(
        [metrics.get_value("recall_collapsed class=1"), metrics.get_value("source_stalled source=disputes")],
        [0.0, 1.0]
    );
}

#[test]
fn a_shorter_horizon_discards_nothing_for_an_hour() {
    let create_config =
        |horizon: &str| format!("[model.m]\nhorizon = '{horizon}'\nwindows = ['30d']\ndefault_outcome = 0");
    for (duration, expected_pairs) in [(2 * SECOND, 100.0), (59 * MINUTE, 100.0), (61 * MINUTE, 0.0)] {
        let mut daemon = TestDaemon::new(&create_config("60d"));
        daemon.send_events(json!({ "id": "settled", "prediction": 0, "outcome": 1 }));
        daemon.advance_time(75 * DAY);
        daemon.send_events(join_lines((0..100).map(|id| json!({ "id": id, "prediction": 1 }))));
        daemon.advance_time(5 * DAY);

        daemon.reload_config(&create_config("60m")).unwrap();
        daemon.advance_time(duration);
        daemon.reload_config(&create_config("60d")).unwrap();
        daemon.send_events(join_lines((0..100).map(|id| json!({ "id": id, "outcome": 1 }))));
        let metrics = daemon.scrape_metrics();
        assert_eq!(metrics.get_value("confusion window=30d actual=1 predicted=1"), expected_pairs);
        if expected_pairs > 0.0 {
            assert_eq!(metrics.sum_values("confusion window=30d"), 100.0);
            assert_eq!(metrics.sum_values("confusion window=settled"), 1.0);
        }
    }
}

#[test]
fn downtime_does_not_use_up_lateness() {
    // The default lateness is 2 hours and 24 minutes.
    let config = "[model.m]\nhorizon = '1d'\nwindows = ['7d']";
    for (uptime_minutes, expected_pairs) in [(120, 100.0), (150, 0.0)] {
        let directory = tempfile::tempdir().unwrap();
        let mut daemon = TestDaemon::open(config, Some(directory.path()), START_TIME).unwrap();
        daemon.send_events(join_lines((0..100).map(|id| json!({ "id": id, "prediction": 1 }))));
        daemon.advance_time(DAY);
        drop(daemon);

        let mut daemon = TestDaemon::open(config, Some(directory.path()), START_TIME + 6 * DAY).unwrap();
        for _ in 0..uptime_minutes {
            daemon.advance_time(MINUTE);
        }
        daemon.send_events(join_lines((0..100).map(|id| json!({ "id": id, "time": START_TIME + HOUR, "outcome": 1 }))));
        assert_eq!(daemon.scrape_metrics().get_value("pairs_joined"), expected_pairs);
    }
}
