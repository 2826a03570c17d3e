//! Config changes, by SIGHUP and across a restart.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::storage::assert_startup_fails;
use crate::support::{DaemonProcess, generate_pairs, join_lines};

const FRAUD_CONFIG: &str = "[model.fraud]\nclasses = ['legit', 'fraud']\npositive = 'fraud'\n";

fn send_pair_and_pending_prediction(daemon: &DaemonProcess) {
    daemon.send_events(join_lines([
        json!({ "model": "fraud", "id": "joined", "score": 0.9, "outcome": "fraud" }),
        json!({ "model": "fraud", "id": "waiting", "score": 0.1 }),
    ]));
}

#[track_caller]
fn assert_pair_and_prediction_retained(daemon: &DaemonProcess, window: &str) {
    daemon.send_events(json!({ "model": "fraud", "id": "waiting", "outcome": "fraud" }).to_string());
    assert_eq!(
        daemon.scrape_metrics().get_confusion_matrix(&format!("model=fraud window={window}")),
        [0.0, 0.0, 1.0, 1.0]
    );
}

#[test]
fn adding_a_model_a_window_and_a_segment_loses_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let daemon = DaemonProcess::start_in(directory.path(), FRAUD_CONFIG);
    send_pair_and_pending_prediction(&daemon);
    let extended_config = format!("{FRAUD_CONFIG}windows = ['1h', '7d']\nsegments = ['country']\n[model.churn]");
    daemon.reload_config(&extended_config);
    daemon.send_events(json!({ "model": "churn", "prediction": 1, "outcome": 1 }).to_string());
    assert_pair_and_prediction_retained(&daemon, "7d");
    daemon.send_events(json!({ "model": "fraud", "score": 0.1, "outcome": "legit", "country": "KR" }).to_string());
    drop(daemon);

    let metrics = DaemonProcess::start_in(directory.path(), &extended_config).scrape_metrics();
    assert_eq!(metrics.get_confusion_matrix("model=fraud window=1h"), [1.0, 0.0, 1.0, 1.0]);
    assert_eq!(metrics.sum_values("segment_confusion window=7d segment=KR"), 1.0);
    assert_eq!(metrics.sum_values("confusion model=churn window=1h"), 1.0);
}

#[test]
fn an_invalid_config_is_reported_and_the_previous_config_stays_active() {
    let daemon = DaemonProcess::start(FRAUD_CONFIG);
    send_pair_and_pending_prediction(&daemon);
    for (invalid_config, expected_message) in [
        (format!("{FRAUD_CONFIG}horizn = '1d'"), "horizn"),
        (format!("{FRAUD_CONFIG}[access]\nwrite_token_file = 'absent'"), "write_token_file"),
        (FRAUD_CONFIG.replace("positive = 'fraud'", "positive = 'legit'"), "--reset-model fraud"),
    ] {
        daemon.reload_config(&invalid_config);
        daemon.wait_for_metric("config_last_reload_successful", 0.0);
        assert!(daemon.get_status()["health"]["reload_error"].as_str().unwrap().contains(expected_message));
    }
    assert_pair_and_prediction_retained(&daemon, "1h");
    daemon.reload_config(FRAUD_CONFIG);
    assert_eq!(daemon.scrape_metrics().get_value("config_last_reload_successful"), 1.0);
}

#[test]
fn changed_classes_fail_startup_until_the_model_is_reset() {
    let directory = tempfile::tempdir().unwrap();
    let daemon = DaemonProcess::start_in(directory.path(), &format!("{FRAUD_CONFIG}[model.churn]"));
    send_pair_and_pending_prediction(&daemon);
    daemon.send_events(json!({ "model": "churn", "prediction": 1, "outcome": 1 }).to_string());
    drop(daemon);

    let changed_config = FRAUD_CONFIG.replace("'legit'", "'ok', 'review'") + "[model.churn]";
    assert!(assert_startup_fails(directory.path(), &changed_config).contains("--reset-model fraud"));
    let mut command = DaemonProcess::build_command(directory.path(), &changed_config);
    command.args(["--reset-model", "fraud"]);
    drop(DaemonProcess::spawn(directory.path(), command));
    let metrics = DaemonProcess::start_in(directory.path(), &changed_config).scrape_metrics();
    let queries = ["confusion model=fraud", "predictions_waiting", "confusion model=churn window=1h"];
    assert_eq!(queries.map(|query| metrics.select_values(query).iter().sum::<f64>()), [0.0, 0.0, 1.0]);
}

#[test]
fn a_removed_model_keeps_its_state_when_added_again() {
    let daemon = DaemonProcess::start(FRAUD_CONFIG);
    send_pair_and_pending_prediction(&daemon);
    daemon.reload_config("[model.other]");
    assert!(daemon.scrape_metrics().select_values("confusion model=fraud").is_empty());
    daemon.reload_config(FRAUD_CONFIG);
    assert_pair_and_prediction_retained(&daemon, "1h");
}

#[test]
fn posts_that_race_with_reloads_all_count_once() {
    let daemon = DaemonProcess::start("[model.m]");
    let done = AtomicBool::new(false);
    let post_count = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut post_count = 0;
            loop {
                daemon.send_events(generate_pairs(2000, 0, 0, 0));
                post_count += 1;
                if done.load(Ordering::Relaxed) {
                    return post_count;
                }
            }
        });
        for round in 0..10 {
            daemon.reload_config(["[model.m]\nsegments = ['a']", "[model.m]"][round % 2]);
        }
        done.store(true, Ordering::Relaxed);
        sender.join().unwrap()
    });
    assert_eq!(daemon.scrape_metrics().sum_values("confusion window=1h"), 2000.0 * post_count as f64);
}
