//! A row counts once, however often it is sent, and counts again once its model was reset.

use std::path::Path;

use recallmon::testing::{BackfillOptions, DAY, EventsRequest, MINUTE, get_wall_time};
use serde_json::json;

use crate::support::{
    CommandOutput, DaemonProcess, TestDaemon, build_cluster_config, create_command, generate_pairs, join_lines,
    run_command, start_cluster_kafka, wait_until_complete,
};

const MODEL: &str = "[model.m]\nwindows = ['24h']\n";
const MODEL_WITH_ALIAS: &str = "[model.m]\nwindows = ['24h']\naliases.maybe = 0\n";
const TWO_MODELS: &str = "[model.a]\nwindows = ['24h']\n[model.b]\nwindows = ['24h']\n";

fn run_backfill(daemon: &DaemonProcess, content: &str, flags: &[&str]) -> CommandOutput {
    run_command(&[&["backfill", "rows", "--url", &daemon.url], flags].concat(), &[("rows", content.as_bytes())])
}

/// 100 identical true positives with no id, and in their middle a row whose label needs an alias.
fn build_table(time: &str) -> String {
    let rows = (0..101).map(|index| format!("{time},1,{}", if index == 50 { "maybe" } else { "1" }));
    "time,prediction,outcome\n".to_owned() + &join_lines(rows)
}

fn start_with_reset(directory: &Path, model: &str) -> DaemonProcess {
    let mut command = DaemonProcess::build_command(directory, TWO_MODELS);
    command.args(["--reset-model", model]);
    DaemonProcess::spawn(directory, command)
}

fn count_pairs(daemon: &DaemonProcess) -> [f64; 2] {
    let metrics = daemon.scrape_metrics();
    ["a", "b"].map(|model| metrics.sum_values(&format!("confusion model={model}")))
}

#[test]
fn rows_without_an_id_count_once_after_the_config_is_corrected() {
    let time = (get_wall_time() - MINUTE).to_string();
    for (time, flags) in [("", &[][..]), (&time, &[]), (&time, &["--known-at", "now"]), ("", &["--known-at", "now"])] {
        let daemon = DaemonProcess::start(MODEL);
        assert_eq!(run_backfill(&daemon, &build_table(time), flags).exit_code, 1);
        assert_eq!(daemon.scrape_metrics().get_confusion_matrix(""), [0.0, 0.0, 0.0, 100.0]);
        daemon.reload_config(MODEL_WITH_ALIAS);
        run_backfill(&daemon, &build_table(time), flags).assert_success();
        let metrics = daemon.scrape_metrics();
        assert_eq!(metrics.get_confusion_matrix(""), [0.0, 1.0, 0.0, 100.0], "{time:?} {flags:?}");
        assert_eq!(metrics.get_value("recall_ratio class=1"), 1.0);
    }
}

#[test]
fn rows_without_an_id_count_once_after_a_flag_is_corrected_and_again_in_a_different_file() {
    let daemon = DaemonProcess::start(MODEL);
    assert_eq!(run_backfill(&daemon, &build_table(""), &[]).exit_code, 1);
    run_backfill(&daemon, &build_table(""), &["--alias", "maybe=0"]).assert_success();
    assert_eq!(daemon.scrape_metrics().sum_values("confusion"), 101.0);
    run_backfill(&daemon, &(build_table("") + ",0,0\n"), &["--alias", "maybe=0"]).assert_success();
    assert_eq!(daemon.scrape_metrics().sum_values("confusion"), 203.0);
}

#[test]
fn a_column_that_the_corrected_config_maps_is_stored_although_no_row_was_rejected() {
    let daemon = DaemonProcess::start(MODEL);
    let table = "id,prediction,verdict\n1,1,1\n2,0,1\n";
    run_backfill(&daemon, table, &[]).assert_success();
    daemon.reload_config(&format!("{MODEL}fields.outcome = 'verdict'"));
    run_backfill(&daemon, table, &[]).assert_success();
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix(""), [0.0, 0.0, 1.0, 1.0]);
}

#[test]
fn parquet_rows_keep_their_ids_when_the_config_reads_another_column() {
    let config = "[model.m]\nwindows = ['30000d']\nfields.id = 'absent'\n";
    let daemon = DaemonProcess::start(config);
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/samples/table/pandas.parquet");
    for segments in ["", "segments = ['country']"] {
        daemon.reload_config(&format!("{config}{segments}"));
        CommandOutput::from_command(create_command().args(["backfill", file, "--url", &daemon.url])).assert_success();
        let metrics = daemon.scrape_metrics();
        assert_eq!(
            [metrics.sum_values("confusion"), metrics.sum_values("predictions_waiting")],
            [10.0, 2.0],
            "{segments}"
        );
    }
}

#[test]
fn rows_without_an_id_or_a_time_count_once_after_the_key_and_the_case_have_expired() {
    for settings in ["", "horizon = '1h'", "join = 'as_of'", "join = 'as_of'\nhorizon = '1h'"] {
        let mut daemon = TestDaemon::new(&format!("[model.m]\nwindows = ['30d']\n{settings}"));
        for _ in 0..3 {
            let options = BackfillOptions { part_id: Some("part".into()), ..BackfillOptions::default() };
            let body = generate_pairs(200, 100, 0, 0).into();
            let post = EventsRequest {
                backfill: Some(options),
                idempotency_key: Some(b"key".into()),
                ..EventsRequest::from_json("http", body)
            };
            assert_eq!(daemon.post_request(post), Ok(0));
            let metrics = daemon.scrape_metrics();
            assert_eq!(metrics.get_confusion_matrix("window=30d"), [0.0, 0.0, 100.0, 200.0], "{settings}");
            assert_eq!(metrics.get_value("recall_ratio window=30d class=1"), 2.0 / 3.0, "{settings}");
            assert_eq!(metrics.sum_values("outcomes_late_total"), 0.0, "{settings}");
            daemon.advance_time(2 * DAY);
            daemon.advance_time(2 * DAY);
        }
    }
}

#[test]
fn known_at_brings_rows_without_an_id_into_the_windows_from_beyond_the_horizon() {
    let daemon = DaemonProcess::start(MODEL_WITH_ALIAS);
    run_backfill(&daemon, &build_table(&(get_wall_time() - 200 * DAY).to_string()), &["--known-at", "now"])
        .assert_success();
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix(""), [0.0, 1.0, 0.0, 100.0]);
}

#[test]
fn a_rerun_that_reads_another_score_is_no_reuse_of_ids() {
    for time in [String::new(), (get_wall_time() - MINUTE).to_string()] {
        let daemon = DaemonProcess::start(MODEL);
        let table = "time,score,raw,outcome\n".to_owned() + &format!("{time},0.6,0.9,1\n").repeat(500);
        run_backfill(&daemon, &table, &[]).assert_success();
        daemon.reload_config(&format!("{MODEL}fields.score = 'raw'"));
        run_backfill(&daemon, &table, &[]).assert_success();
        let metrics = daemon.scrape_metrics();
        assert_eq!(metrics.get_confusion_matrix(""), [0.0, 0.0, 0.0, 500.0], "{time:?}");
        assert_eq!(metrics.get_value("recall_ratio class=1"), 1.0, "{time:?}");
    }
}

#[test]
fn a_cluster_counts_rows_without_an_id_once() {
    let kafka = start_cluster_kafka();
    let replica = DaemonProcess::start(&build_cluster_config(&kafka, MODEL));
    wait_until_complete(&[&replica]);
    assert_eq!(run_backfill(&replica, &build_table(""), &[]).exit_code, 1);
    replica.wait_for_metric("confusion", 100.0);
    run_backfill(&replica, &build_table(""), &["--alias", "maybe=0"]).assert_success();
    replica.wait_for_metric("events_accepted_total", 201.0);
    // Each of the 100 repeated rows has a prediction and an outcome.
    replica.wait_for_metric("duplicates_total", 200.0);
    assert_eq!(replica.wait_for_metric("confusion actual=0", 1.0).get_confusion_matrix(""), [0.0, 1.0, 0.0, 100.0]);
}

#[test]
fn after_a_reset_the_same_backfill_and_the_same_key_store_only_the_reset_model() {
    let directory = tempfile::tempdir().unwrap();
    let rows = join_lines(["a", "a", "b"].map(|model| json!({ "model": model, "prediction": 1, "outcome": 1 })));
    let send_both = |daemon: &DaemonProcess| {
        run_backfill(daemon, &rows, &[]).assert_success();
        assert_eq!(daemon.post_to("/v1/events", &[("Idempotency-Key", "key")], &rows).status, 200);
    };
    let mut daemon = DaemonProcess::start_in(directory.path(), TWO_MODELS);
    send_both(&daemon);
    assert_eq!(count_pairs(&daemon), [4.0, 2.0]);
    for (model, after_reset) in [("a", [0.0, 2.0]), ("b", [4.0, 0.0]), ("a", [0.0, 2.0])] {
        drop(daemon);
        daemon = start_with_reset(directory.path(), model);
        assert_eq!(count_pairs(&daemon), after_reset);
        send_both(&daemon);
        send_both(&daemon);
        assert_eq!(count_pairs(&daemon), [4.0, 2.0], "after the reset of {model}");
    }
    drop(daemon);
    let daemon = DaemonProcess::start_in(directory.path(), TWO_MODELS);
    send_both(&daemon);
    assert_eq!(count_pairs(&daemon), [4.0, 2.0]);
}

#[test]
fn empty_input_is_an_error() {
    let daemon = DaemonProcess::start(MODEL);
    let from_stdin = CommandOutput::from_command(create_command().args(["backfill", "-", "--url", &daemon.url]));
    for result in [from_stdin, run_backfill(&daemon, "\n\n", &[])] {
        assert!(result.exit_code == 2 && result.stderr.contains("the input is empty"), "{result:?}");
    }
}
