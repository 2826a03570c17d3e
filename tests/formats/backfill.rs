//! The `backfill` subcommand.

use std::io::{Read, copy};
use std::net::{Shutdown, TcpListener, TcpStream};

use recallmon::testing::{DAY, HOUR, format_time, get_wall_time};
use serde_json::json;

use crate::samples::{FRAUD_CONFIG, TABLE_MATRIX, assert_exit_and_stderr, list_table_samples};
use crate::support::{CommandOutput, DaemonProcess, create_command, generate_pairs, join_lines, run_command};

fn run_backfill(url: &str, content: &str, flags: &[&str]) -> CommandOutput {
    run_command(&[&["backfill", "labels", "--url", url], flags].concat(), &[("labels", content.as_bytes())])
}

#[test]
fn backfill_reads_every_file_format_like_eval() {
    let tables = list_table_samples();
    let build_model_config = |index| {
        format!(
            "[model.m{index}]\nthreshold = 0.7\nwindows = ['30000d']\nsegments = ['country']\n[source.s{index}]\nmodel = 'm{index}'"
        )
    };
    let daemon = DaemonProcess::start(&join_lines((0..tables.len()).map(build_model_config)));
    for (index, table) in tables.iter().enumerate() {
        let output = CommandOutput::from_command(
            create_command().args(["backfill", "--url", &daemon.url, "--source", &format!("s{index}")]).arg(table),
        );
        assert_eq!(output.assert_success(), "12 records were accepted, 0 rejected.\n", "{table:?}");
        let metrics = daemon.scrape_metrics();
        assert_eq!(metrics.get_confusion_matrix(&format!("model=m{index}")), TABLE_MATRIX, "{table:?}");
        assert_eq!(
            metrics.sum_values(&format!("segment_confusion model=m{index} segment=Côte~d'Ivoire")),
            3.0,
            "{table:?}"
        );
        assert_eq!(metrics.get_value(&format!("last_prediction_timestamp_seconds model=m{index}")), 1_709_299_020.25);
    }
}

#[test]
fn old_outcomes_are_reported_and_known_at_brings_them_into_the_windows() {
    let format_time_ago = |duration| format_time(get_wall_time() - duration);
    let generate_export = |first_id: u32| {
        let rows = [
            (first_id, format_time_ago(2 * HOUR), "legit"),
            (first_id, format_time_ago(2 * DAY), "fraud"),
            (first_id + 1, format_time_ago(2 * DAY), "fraud"),
        ];
        "Payment,Time,Label\n".to_owned() + &join_lines(rows.map(|(id, time, label)| format!("{id},{time},{label}")))
    };
    let daemon = DaemonProcess::start(FRAUD_CONFIG);
    daemon.send_events(join_lines((1..=4).map(|id| json!({"id": id, "time": format_time_ago(3 * DAY), "score": 0.9}))));
    let flags = ["--field", "id=payment", "--field", "outcome=label", "--known-at", "now"];
    let without_known_at = run_backfill(&daemon.url, &generate_export(1), &flags[..4]);
    assert!(
        without_known_at.assert_success().contains("3 older than 5m, 3 older than 1h, 2 older than 24h")
            && without_known_at.stdout.contains("--known-at")
    );
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=5m"), [0.0; 4]);

    assert_eq!(
        run_backfill(&daemon.url, &generate_export(3), &flags).assert_success(),
        "3 records were accepted, 0 rejected.\n"
    );
    // The label with the later timestamp wins, although it comes first in the file.
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=5m"), [0.0, 1.0, 0.0, 1.0]);
}

#[test]
fn known_at_leaves_a_rows_prediction_at_its_own_time() {
    let daemon = DaemonProcess::start("[model.m]\nwindows = ['5m', '2d offset 9d']");
    let table = format!("id,time,score,outcome\n1,{},0.9,1\n", format_time(get_wall_time() - 10 * DAY));
    run_backfill(&daemon.url, &table, &["--known-at", "now"]).assert_success();
    assert_eq!(daemon.scrape_metrics().select_values("confusion actual=1 predicted=1"), [1.0, 1.0]);
    assert_exit_and_stderr(&run_backfill(&daemon.url, &table, &["--known-at", "2200-01-01"]), 2, &["in the future"]);
}

/// Starts a proxy that forwards the first response of each connection, and disconnects once the daemon has sent the
/// second. Returns its address.
fn start_lossy_proxy(daemon: &DaemonProcess) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let target = daemon.address().to_owned();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut server = TcpStream::connect(&target).unwrap();
            let mut requests = client.try_clone().unwrap();
            let mut to_server = server.try_clone().unwrap();
            std::thread::spawn(move || (copy(&mut requests, &mut to_server).ok(), to_server.shutdown(Shutdown::Both)));
            let mut response = [0; 4096];
            let length = server.read(&mut response).unwrap_or(0);
            copy(&mut &response[..length], &mut client).ok();
            server.read_exact(&mut response[..1]).ok();
            client.shutdown(Shutdown::Both).ok();
        }
    });
    address
}

#[test]
fn lost_responses_and_a_second_run_count_nothing_twice() {
    let daemon = DaemonProcess::start("");
    let events = generate_pairs(30_000, 0, 0, 0);
    let retried = run_backfill(&start_lossy_proxy(&daemon), &events, &[]);
    assert_exit_and_stderr(&retried, 0, &["trying again"]);
    assert_eq!(daemon.scrape_metrics().sum_values("confusion window=1h"), 30_000.0);
    run_backfill(&daemon.url, &events, &[]).assert_success();
    assert_eq!(daemon.scrape_metrics().sum_values("confusion window=1h"), 30_000.0);
}

#[test]
fn a_rejection_reports_its_line_and_the_record_counts_after_a_config_fix() {
    let daemon = DaemonProcess::start("[model.m]");
    let rows = (1..=40_000).map(|id| format!("{id},0.9,{}", if id == 39_000 { "maybe" } else { "1" }));
    let table = "Nightly export\n\nid,score,outcome\n".to_owned() + &join_lines(rows);
    assert_exit_and_stderr(
        &run_backfill(&daemon.url, &table, &[]),
        1,
        &["labels, line 39003: `outcome`", "(got \"maybe\")"],
    );
    daemon.reload_config("[model.m]\naliases.maybe = 0");
    run_backfill(&daemon.url, &table, &[]).assert_success();
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=1h"), [0.0, 1.0, 0.0, 39_999.0]);
    assert_exit_and_stderr(
        &run_backfill(&daemon.url, "payment,label\n1,1\n", &[]),
        2,
        &["labels: ", "\"payment\", \"label\"", "--field"],
    );
}

#[test]
fn the_write_token_is_sent_and_an_unreachable_daemon_is_reported() {
    let directory = tempfile::tempdir().unwrap();
    let token = directory.path().join("token");
    std::fs::write(&token, "sesame\n").unwrap();
    let daemon = DaemonProcess::start(&format!("access.write_token_file = {token:?}"));
    assert_exit_and_stderr(&run_backfill(&daemon.url, &generate_pairs(1, 0, 0, 0), &[]), 2, &["write token"]);
    run_backfill(&daemon.url, &generate_pairs(1, 0, 0, 0), &["--token-file", token.to_str().unwrap()]).assert_success();
    assert_eq!(daemon.scrape_metrics().sum_values("confusion window=1h"), 1.0);

    let closing_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = closing_listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || closing_listener.incoming().for_each(drop));
    assert_exit_and_stderr(&run_backfill(&address, "", &["--retry-for", "1s"]), 2, &["cannot post to", &address]);
}
