//! The conditions that fire and clear a latched alarm.

use recallmon::testing::{DAY, MINUTE};
use serde_json::json;

use crate::generator::{CONFIG, send_positives};
use crate::support::{DaemonProcess, START_TIME, TestDaemon, join_lines};

const COLLAPSED: &str = "recall_collapsed class=fraud";

#[test]
fn only_recovery_clears_the_alarm_not_inactivity_restart_or_duration() {
    let directory = tempfile::tempdir().unwrap();
    let mut daemon = TestDaemon::open(CONFIG, Some(directory.path()), START_TIME).unwrap();
    assert_eq!(daemon.scrape_metrics().get_value("recall_unjudged_info class=fraud reason=few_cases"), 1.0);
    send_positives(&mut daemon, 500, 9, json!({}));
    assert_eq!(daemon.scrape_metrics().select_values("recall_judgeable"), [0.0, 1.0]);
    assert!(daemon.scrape_metrics().get_value("recall_since_onset_ratio class=fraud").is_nan());
    let onset = daemon.now() + 1000;
    send_positives(&mut daemon, 3000, 3, json!({}));
    daemon.advance_time(60 * DAY);
    let now = daemon.now();
    drop(daemon);
    let mut daemon = TestDaemon::open(CONFIG, Some(directory.path()), now).unwrap();
    send_positives(&mut daemon, 500, 3, json!({}));
    let metrics = daemon.scrape_metrics();
    assert_eq!(metrics.select_values("recall_collapsed"), [0.0, 1.0]);
    assert_eq!(metrics.get_value("collapse_onset_timestamp_seconds class=fraud"), onset as f64 / 1000.0);
    assert_eq!(metrics.get_value("support_since_onset class=fraud"), 3500.0);
    metrics.assert_near("recall_baseline_ratio class=fraud", 0.9, 1e-9);
    metrics.assert_near("recall_since_onset_ratio class=fraud", 0.3, 1e-9);

    send_positives(&mut daemon, 300, 9, json!({}));
    assert_eq!(daemon.scrape_metrics().get_value(COLLAPSED), 0.0);
    daemon.scrape_metrics().assert_near("recall_baseline_ratio class=fraud", 0.9, 1e-9);
    send_positives(&mut daemon, 50, 3, json!({}));
    let status = daemon.get_status();
    let cleared: Vec<bool> =
        status["collapses"].as_array().unwrap().iter().map(|collapse| collapse["cleared_at"].is_string()).collect();
    assert_eq!(cleared, [true, false]);
}

#[test]
fn min_recall_fires_without_a_baseline_only_when_recall_is_below_it() {
    for (true_positives_per_ten, collapsed) in [(5, 1.0), (7, 0.0)] {
        let mut daemon = TestDaemon::new(&format!("{CONFIG}min_recall = 0.7"));
        send_positives(&mut daemon, 1000, true_positives_per_ten, json!({}));
        assert_eq!(daemon.scrape_metrics().get_value(COLLAPSED), collapsed);
    }
}

#[test]
fn a_small_segment_and_a_canary_version_have_alarms_of_their_own() {
    let mut daemon = TestDaemon::new(&format!("{CONFIG}segments = ['country']"));
    for round in 0..40 {
        let true_positives_per_ten = if round < 30 { 9 } else { 5 };
        send_positives(&mut daemon, 100, 9, json!({ "country": "US", "model_version": "v1" }));
        send_positives(&mut daemon, 10, true_positives_per_ten, json!({ "country": "BR" }));
        send_positives(&mut daemon, 100, 9, json!({ "country": "US", "model_version": "v1" }));
        send_positives(&mut daemon, if round < 30 { 0 } else { 10 }, 4, json!({ "model_version": "v2" }));
    }
    let metrics = daemon.scrape_metrics();
    assert_eq!(metrics.get_value(COLLAPSED), 0.0);
    assert_eq!(metrics.sum_values("segment_recall_collapsed"), 2.0);
    metrics.assert_near("segment_recall_since_onset_ratio segment=BR", 0.5, 1e-9);
    metrics.assert_near("segment_recall_baseline_ratio segment=v2", 0.9, 0.01);

    send_positives(&mut daemon, 5000, 9, json!({ "model_version": "v1" }));
    assert_eq!(daemon.scrape_metrics().sum_values("segment_recall_collapsed"), 2.0);
    send_positives(&mut daemon, 20_000, 9, json!({ "model_version": "v1" }));
    assert_eq!(
        daemon.scrape_metrics().sum_values("segment_recall_collapsed"),
        daemon.scrape_metrics().get_value("segment_recall_collapsed segment=BR")
    );
}

#[test]
fn the_detector_uses_weighted_recall_not_the_sampled_counts() {
    let send_cases = |daemon: &mut TestDaemon,
                      rounds: usize,
                      true_positive_count: usize,
                      false_negative_count: usize,
                      false_negative_weight: usize| {
        for _ in 0..rounds {
            daemon.advance_time(MINUTE);
            let true_positive = json!({ "prediction": "fraud", "outcome": "fraud" });
            let false_negative =
                json!({ "prediction": "legit", "outcome": "fraud", "sample_weight": false_negative_weight });
            daemon.send_events(join_lines(
                [vec![true_positive; true_positive_count], vec![false_negative; false_negative_count]].concat(),
            ));
        }
    };
    let mut resampled = TestDaemon::new(CONFIG);
    let mut collapsed = TestDaemon::new(CONFIG);
    send_cases(&mut resampled, 30, 80, 1, 20);
    send_cases(&mut resampled, 30, 80, 20, 1);
    assert_eq!(resampled.scrape_metrics().get_value(COLLAPSED), 0.0);
    send_cases(&mut collapsed, 30, 80, 1, 20);
    send_cases(&mut collapsed, 20, 20, 2, 20);
    assert_eq!(collapsed.scrape_metrics().get_value(COLLAPSED), 1.0);
    collapsed.scrape_metrics().assert_near("recall_baseline_ratio class=fraud", 0.8, 1e-9);
}

#[test]
fn accepted_recall_becomes_the_baseline_even_below_min_recall_and_after_a_kill() {
    let directory = tempfile::tempdir().unwrap();
    let config = format!("{CONFIG}min_recall = 0.7");
    let mut case_indexes = 0..;
    let mut send_cases = |daemon: &DaemonProcess, count: usize, true_positives_per_ten: i64| {
        daemon.send_events(join_lines(case_indexes.by_ref().take(count).map(|case: i64| {
            json!({ "time": START_TIME + case * 1000, "prediction": if case % 10 < true_positives_per_ten { "fraud" } else { "legit" }, "outcome": "fraud" })
        })));
    };
    let daemon = DaemonProcess::start_in(directory.path(), &config);
    let post_accept = |body: &str| daemon.post_to("/v1/accept", &[], body).status;
    send_cases(&daemon, 1000, 9);
    assert_eq!(post_accept(r#"{"model": "m", "class": "fraud"}"#), 409);
    send_cases(&daemon, 300, 5);
    let invalid_requests =
        [r#"{"model": "x", "class": "fraud"}"#, r#"{"model": "m", "class": 1}"#, r#"{"model": "m"}"#];
    assert_eq!(
        (invalid_requests.map(post_accept), daemon.scrape_metrics().get_value(COLLAPSED)),
        ([404, 404, 400], 1.0)
    );
    assert_eq!(post_accept(r#"{"model": "m", "class": "fraud"}"#), 200);
    drop(daemon);

    let daemon = DaemonProcess::start_in(directory.path(), &config);
    send_cases(&daemon, 1000, 5);
    assert_eq!(daemon.scrape_metrics().get_value(COLLAPSED), 0.0);
    daemon.scrape_metrics().assert_near("recall_baseline_ratio class=fraud", 0.5, 0.02);
    send_cases(&daemon, 200, 1);
    assert_eq!(daemon.scrape_metrics().get_value(COLLAPSED), 1.0);
}

#[test]
fn only_a_majority_class_without_min_recall_does_not_page() {
    for (setting, expected) in [("", [0.0, 1.0]), ("min_recall = { legit = 0.9 }", [1.0, 1.0])] {
        let mut daemon = TestDaemon::new(&format!("{CONFIG}{setting}"));
        send_positives(&mut daemon, 100, 9, json!({}));
        daemon.send_events(join_lines((0..1000).map(|id| json!({ "id": id, "prediction": "legit" }))));
        assert_eq!(daemon.scrape_metrics().select_values("class_pages"), expected);
    }
}

#[test]
fn the_summary_names_the_worst_segment_and_an_acceptance_lists_every_collapse() {
    let directory = tempfile::tempdir().unwrap();
    let daemon = DaemonProcess::start_in(directory.path(), &format!("{CONFIG}segments = ['country']"));
    daemon.send_events(join_lines((0..3000).map(|case: i64| {
        let country = ["US", "BR"][case as usize % 2];
        let prediction = if case % 20 < 2 || (case >= 2000 && (country == "BR" || case % 20 < 12)) { "legit" } else { "fraud" };
        json!({ "time": START_TIME + case * 1000, "prediction": prediction, "outcome": "fraud", "country": country, "model_version": "v1" })
    })));
    let summary = daemon.get_status()["models"][0]["summary"].to_string();
    let (_, remark) = summary.split_once("In country=BR it fell from").expect(&summary);
    assert!(remark.contains("to 0.000."), "{summary}");
    let response = daemon.post_to("/v1/accept", &[], r#"{"model": "m", "class": "fraud"}"#).parse_json();
    let collapses = response["collapses"].as_array().unwrap();
    let mut segments: Vec<&str> = collapses.iter().map(|item| item["segment"].as_str().unwrap_or_default()).collect();
    segments.sort_unstable();
    assert_eq!((&response["accepted"], segments), (&json!(4), vec!["", "BR", "US", "v1"]));
}
