//! Invalid event timestamps and wall-clock steps, on a virtual clock.

use recallmon::testing::{DAY, EventsRequest, HOUR, MINUTE};
use serde_json::json;

use crate::support::{START_TIME, TestDaemon, generate_pairs, join_lines};

const CONFIG: &str = "[model.m]\nhorizon = '1d'\nwindows = ['1h', '24h']";
const YEAR: i64 = 365 * DAY;

fn send_pair_and_pending_prediction(daemon: &mut TestDaemon) {
    daemon.send_events(join_lines([
        json!({ "id": "joined", "score": 1, "outcome": 1 }),
        json!({ "id": "waiting", "score": 0 }),
    ]));
}

#[track_caller]
fn assert_pair_and_prediction_retained(daemon: &mut TestDaemon) {
    daemon.send_events(json!({ "id": "waiting", "outcome": 1 }));
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=24h"), [0.0, 0.0, 1.0, 1.0]);
}

#[test]
fn an_event_from_the_far_future_or_past_does_not_move_the_watermark() {
    let mut daemon = TestDaemon::new(CONFIG);
    send_pair_and_pending_prediction(&mut daemon);
    daemon.advance_time(3 * HOUR);
    let future = json!({ "id": "waiting", "outcome": 0, "time": "2099-01-01T00:00:00Z" });
    assert_eq!(daemon.post_request(EventsRequest::from_json("http", future.to_string().into())), Ok(1));
    daemon.send_events(json!({ "id": "old", "score": 1, "outcome": 0, "time": "1971-01-01T00:00:00Z" }));
    daemon.advance_time(MINUTE);
    assert_pair_and_prediction_retained(&mut daemon);
}

#[test]
fn a_clock_step_reverted_within_an_hour_expires_nothing() {
    for step in [YEAR, -YEAR] {
        let mut daemon = TestDaemon::new(CONFIG);
        send_pair_and_pending_prediction(&mut daemon);
        daemon.advance_time(3 * HOUR);
        daemon.step_wall_clock(step);
        for _ in 0..59 {
            daemon.advance_time(MINUTE);
        }
        daemon.step_wall_clock(-step);
        assert_pair_and_prediction_retained(&mut daemon);
    }
}

#[test]
fn a_small_step_does_not_confirm_a_later_large_step() {
    let mut daemon = TestDaemon::new(CONFIG);
    send_pair_and_pending_prediction(&mut daemon);
    daemon.advance_time(3 * HOUR);
    daemon.step_wall_clock(10 * MINUTE);
    for _ in 0..59 {
        daemon.advance_time(MINUTE);
    }
    daemon.step_wall_clock(YEAR);
    for _ in 0..30 {
        daemon.advance_time(MINUTE);
    }
    daemon.step_wall_clock(-YEAR);
    assert_pair_and_prediction_retained(&mut daemon);
}

#[test]
fn starting_with_a_wrong_clock_expires_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let open_daemon = |now| TestDaemon::open(CONFIG, Some(directory.path()), now).unwrap();
    let mut daemon = open_daemon(START_TIME);
    send_pair_and_pending_prediction(&mut daemon);
    daemon.advance_time(3 * HOUR);
    drop(daemon);
    open_daemon(START_TIME + YEAR).advance_time(30 * MINUTE);
    assert_pair_and_prediction_retained(&mut open_daemon(START_TIME + 4 * HOUR));
}

#[test]
fn a_step_that_persists_for_an_hour_plus_lateness_is_confirmed() {
    let mut daemon = TestDaemon::new(CONFIG);
    send_pair_and_pending_prediction(&mut daemon);
    daemon.advance_time(3 * HOUR);
    daemon.step_wall_clock(YEAR);
    for _ in 0..146 {
        daemon.advance_time(MINUTE);
    }
    assert_eq!(daemon.scrape_metrics().sum_values("predictions_expired_total"), 1.0);
}

#[test]
fn events_after_a_step_in_either_direction_count_immediately() {
    for step in [YEAR, -YEAR, -2 * HOUR] {
        let mut daemon = TestDaemon::new(CONFIG);
        daemon.advance_time(MINUTE);
        daemon.step_wall_clock(step);
        daemon.send_events(generate_pairs(3, 0, 0, 0));
        assert_eq!(
            daemon.scrape_metrics().get_confusion_matrix("window=1h"),
            [0.0, 0.0, 0.0, 3.0],
            "after a step of {step} ms"
        );
        for _ in 0..3 {
            daemon.advance_time(HOUR);
        }
        daemon.send_events(generate_pairs(0, 2, 0, 0));
        assert_eq!(
            daemon.scrape_metrics().get_confusion_matrix("window=1h"),
            [0.0, 0.0, 2.0, 0.0],
            "hours after a step of {step} ms"
        );
    }
}

#[test]
fn a_correction_after_a_step_back_leaves_no_negative_count() {
    let mut daemon = TestDaemon::new(CONFIG);
    daemon.send_events(json!({ "id": "a", "score": 1, "outcome": 1 }));
    daemon.advance_time(3 * HOUR);
    daemon.step_wall_clock(-3 * HOUR + MINUTE);
    daemon.send_events(json!({ "id": "a", "outcome": 0 }));
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=1h"), [0.0, 1.0, 0.0, 0.0]);
}
