//! The `path` source: each record of a followed directory is stored once, and never from a half-written file.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use flate2::write::GzEncoder;
use serde_json::Value;

use crate::support::{DaemonProcess, generate_pairs, run_command, wait_until};

const CONFIG: &str = "[model.m]\nsegments = ['country']\n[source.files]\npath = 'exports'\nevery = '100ms'\n";

/// Starts a daemon in `directory`, and returns it with the followed directory.
fn start_daemon(directory: &Path) -> (DaemonProcess, PathBuf) {
    fs::create_dir_all(directory.join("exports")).unwrap();
    (DaemonProcess::start_in(directory, CONFIG), directory.join("exports"))
}

fn append_text(path: &Path, text: &str) {
    File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

fn get_pull_status(daemon: &DaemonProcess) -> Value {
    daemon.get_status()["health"]["pull_sources"]["files"].clone()
}

/// Waits until a run that starts after this call has succeeded, and left `pending_count` files for later.
#[track_caller]
fn wait_for_run(daemon: &DaemonProcess, pending_count: u64) {
    let now = jiff::Timestamp::now();
    wait_until("a run has succeeded", || {
        let status = get_pull_status(daemon);
        let start_time = status["last_success"].as_str().map(|time| time.parse::<jiff::Timestamp>().unwrap());
        start_time > Some(now) && status["pending_files"] == pending_count
    });
}

/// Asserts the matrix, as TN, FP, FN, TP, once every file is read.
#[track_caller]
fn assert_matrix(daemon: &DaemonProcess, expected: [u32; 4]) {
    wait_for_run(daemon, 0);
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=24h"), expected.map(f64::from));
}

#[test]
fn new_appended_renamed_and_rewritten_files_count_once_across_restarts() {
    let directory = tempfile::tempdir().unwrap();
    let (daemon, exports) = start_daemon(directory.path());
    // The rows have no id, so the join would count a repeat.
    let log = exports.join("log.csv");
    fs::write(&log, "prediction,outcome\n1,1\n0,1\n").unwrap();
    assert_matrix(&daemon, [0, 0, 1, 1]);

    append_text(&log, "0,0\n");
    assert_matrix(&daemon, [1, 0, 1, 1]);

    File::options().append(true).open(&log).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_matrix(&daemon, [1, 0, 1, 1]);

    drop(daemon);
    append_text(&log, "0,0\n");
    fs::rename(&log, exports.join("log.csv.1")).unwrap();
    fs::write(&log, "prediction,outcome\n1,0\n").unwrap();
    let (daemon, _) = start_daemon(directory.path());
    assert_matrix(&daemon, [2, 1, 1, 1]);

    fs::write(&log, "prediction,outcome\n1,1\n").unwrap();
    assert_matrix(&daemon, [2, 1, 1, 2]);
    assert_eq!(daemon.scrape_metrics().get_value("events_accepted_total source=files"), 6.0);
}

#[test]
#[cfg(target_os = "linux")]
fn rotated_file_that_is_closed_after_its_successor_was_read_counts_once() {
    let directory = tempfile::tempdir().unwrap();
    let (daemon, exports) = start_daemon(directory.path());
    let log = exports.join("log.jsonl");
    fs::write(&log, generate_pairs(3, 0, 0, 0)).unwrap();
    assert_matrix(&daemon, [0, 0, 0, 3]);

    let mut writer = File::options().append(true).open(&log).unwrap();
    fs::rename(&log, exports.join("log.jsonl.1")).unwrap();
    fs::write(&log, generate_pairs(0, 0, 0, 1)).unwrap();
    daemon.wait_for_metric("events_accepted_total source=files", 4.0);
    writer.write_all(generate_pairs(0, 1, 0, 0).as_bytes()).unwrap();
    drop(writer);
    assert_matrix(&daemon, [1, 0, 1, 3]);
}

#[test]
fn replaced_export_corrects_its_labels() {
    let directory = tempfile::tempdir().unwrap();
    let (daemon, exports) = start_daemon(directory.path());
    daemon.send_events(r#"[{"id": "a", "prediction": 1}, {"id": "b", "prediction": 0}]"#);
    for (label, expected) in [(1, [1, 0, 0, 1]), (0, [1, 1, 0, 0]), (1, [1, 0, 0, 1])] {
        fs::write(exports.join("labels.csv.tmp"), format!("id,outcome\na,{label}\nb,0\n")).unwrap();
        fs::rename(exports.join("labels.csv.tmp"), exports.join("labels.csv")).unwrap();
        assert_matrix(&daemon, expected);
    }
}

#[test]
fn kill_within_a_file_resumes_after_the_last_stored_block() {
    const PAIR_COUNT: u32 = 100_000;
    let directory = tempfile::tempdir().unwrap();
    let (mut daemon, exports) = start_daemon(directory.path());
    fs::write(exports.join("pairs.jsonl"), generate_pairs(PAIR_COUNT as usize, 0, 0, 0)).unwrap();
    let count_accepted = |daemon: &DaemonProcess| daemon.get_status()["sources"]["files"]["accepted"].as_u64().unwrap();
    for _ in 0..3 {
        let initial_count = count_accepted(&daemon);
        wait_until("a block is stored", || count_accepted(&daemon) > initial_count.min(u64::from(PAIR_COUNT) - 1));
        drop(daemon);
        daemon = start_daemon(directory.path()).0;
    }
    assert_matrix(&daemon, [0, 0, 0, PAIR_COUNT]);
}

#[test]
#[cfg(target_os = "linux")]
fn file_that_is_open_for_writing_or_has_a_temporary_name_is_not_read() {
    let directory = tempfile::tempdir().unwrap();
    let (daemon, exports) = start_daemon(directory.path());
    for name in ["a.jsonl.tmp", ".b.jsonl", "_c.jsonl", "d.jsonl.part"] {
        fs::write(exports.join(name), generate_pairs(0, 1, 0, 0)).unwrap();
    }
    let mut writer = File::create(exports.join("open.jsonl")).unwrap();
    writer.write_all(generate_pairs(1, 0, 0, 0).as_bytes()).unwrap();
    for _ in 0..4 {
        wait_for_run(&daemon, 1);
    }
    assert_eq!(daemon.scrape_metrics().get_value("events_accepted_total source=files"), 0.0);
    drop(writer);
    assert_matrix(&daemon, [0, 0, 0, 1]);
}

#[test]
fn last_line_without_a_line_break_is_read_once_and_again_if_it_was_incomplete() {
    let directory = tempfile::tempdir().unwrap();
    let (daemon, exports) = start_daemon(directory.path());
    let path = exports.join("pairs.csv");
    append_text(&path, "prediction,outcome\n1,1");
    assert_matrix(&daemon, [0, 0, 0, 1]);
    append_text(&path, "\n0,");
    assert_matrix(&daemon, [0, 0, 0, 1]);
    append_text(&path, "1\n");
    assert_matrix(&daemon, [0, 0, 1, 1]);
}

#[test]
fn unreadable_file_stores_nothing_and_does_not_block_the_others() {
    let directory = tempfile::tempdir().unwrap();
    let (daemon, exports) = start_daemon(directory.path());
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(generate_pairs(30_000, 0, 0, 0).as_bytes()).unwrap();
    let compressed = encoder.finish().unwrap();
    fs::write(exports.join("a.jsonl.gz"), &compressed[..compressed.len() - 20]).unwrap();
    fs::create_dir(exports.join("country=KR")).unwrap();
    fs::write(exports.join("country=KR/b.jsonl"), generate_pairs(0, 2, 0, 0)).unwrap();

    daemon.wait_for_metric("pull_failing source=files", 1.0);
    let metrics = daemon.wait_for_metric("events_accepted_total source=files", 2.0);
    assert_eq!(metrics.get_value("segment_support window=24h class=1 segment=KR"), 2.0);
    let error = get_pull_status(&daemon)["error"].to_string();
    assert!(error.contains("a.jsonl.gz") && error.contains("gzip"), "{error}");

    fs::write(exports.join("a.jsonl.gz"), compressed).unwrap();
    assert_matrix(&daemon, [0, 0, 2, 30_000]);
    assert_eq!(daemon.scrape_metrics().get_value("pull_failing source=files"), 0.0);
}

#[test]
fn file_without_a_valid_record_is_read_after_the_config_is_corrected() {
    let directory = tempfile::tempdir().unwrap();
    let (daemon, exports) = start_daemon(directory.path());
    fs::write(exports.join("pairs.csv"), "prediction,outcome\n1,chargeback\n").unwrap();
    daemon.wait_for_metric("pull_failing source=files", 1.0);
    assert!(get_pull_status(&daemon)["error"].as_str().unwrap().contains("pairs.csv, line 2"));
    daemon.reload_config(&format!("{CONFIG}aliases = {{ chargeback = 1 }}\n"));
    assert_matrix(&daemon, [0, 0, 0, 1]);
}

#[test]
fn missing_directory_fails_and_its_files_are_not_read_again_when_it_returns() {
    let directory = tempfile::tempdir().unwrap();
    let (daemon, exports) = start_daemon(directory.path());
    fs::write(exports.join("pairs.jsonl"), generate_pairs(1, 0, 0, 0)).unwrap();
    assert_matrix(&daemon, [0, 0, 0, 1]);
    let unmounted = directory.path().join("unmounted");
    fs::rename(&exports, &unmounted).unwrap();
    daemon.wait_for_metric("pull_failing source=files", 1.0);
    fs::create_dir(&exports).unwrap();
    wait_for_run(&daemon, 0);
    fs::rename(&unmounted, &exports).unwrap();
    assert_matrix(&daemon, [0, 0, 0, 1]);
}

#[test]
fn check_reads_the_followed_files() {
    let files: [(&str, &[u8]); 3] =
        [("c.toml", CONFIG.as_bytes()), ("exports/a.csv", b"id,outcome\n7,1\n"), ("exports/b.tmp", b"partial")];
    let output = run_command(&["check", "--config", "c.toml", "--pull", "files"], &files);
    let text = output.assert_success();
    assert!(text.contains("source files: reads exports, every 100ms"), "{text}");
    assert!(text.contains("1 records would be accepted, 0 rejected"), "{text}");
}
