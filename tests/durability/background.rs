//! Snapshots and spills that run beside ingestion, and that are interrupted or fail.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use recallmon::testing::{EventsRequest, IngestBackend, IngestError, MINUTE};

use crate::support::{DaemonProcess, Metrics, START_TIME, TestDaemon, join_lines, wait_until};

const SNAPSHOT_CONFIG: &str = "compact_after = '64KiB'";

/// Returns one event for each of `ids`, whose `field` is 1.
fn generate_events(field: &str, ids: Range<u32>) -> String {
    join_lines(ids.map(|id| format!(r#"{{"id":{id},"{field}":1}}"#)))
}

/// Returns the number of pairs, of waiting predictions and of waiting outcomes.
fn count_cases(metrics: &Metrics) -> [u32; 3] {
    ["pairs_joined", "predictions_waiting", "outcomes_waiting"].map(|name| metrics.sum_values(name) as u32)
}

fn list_files(directory: &Path, prefix: &str) -> Vec<String> {
    let entries = fs::read_dir(directory.join("data")).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.retain(|name| name.starts_with(prefix));
    names.sort();
    names
}

/// Ingests 4,000 pairs and 6,000 waiting predictions. A snapshot of the first 5,000 ids is then still blocked on a FIFO.
fn ingest_during_blocked_snapshot(directory: &Path) -> DaemonProcess {
    let daemon = DaemonProcess::start_in(directory, SNAPSHOT_CONFIG);
    assert!(Command::new("mkfifo").arg(directory.join("data/snapshot.next")).status().unwrap().success());
    daemon.send_events(generate_events("prediction", 0..5000));
    daemon.send_events(generate_events("outcome", 0..2000));
    daemon.send_events(generate_events("prediction", 5000..10_000));
    daemon.send_events(generate_events("outcome", 8000..10_000));
    assert_eq!(count_cases(&daemon.scrape_metrics()), [4000, 6000, 0]);
    assert_eq!(list_files(directory, "journal-"), ["journal-1", "journal-2"]);
    daemon
}

/// Asserts that a restart has all of [`ingest_during_blocked_snapshot`], and so has one after the next snapshot.
fn assert_recovers_and_compacts(directory: &Path) {
    let daemon = DaemonProcess::start_in(directory, SNAPSHOT_CONFIG);
    assert_eq!(count_cases(&daemon.scrape_metrics()), [4000, 6000, 0]);
    daemon.send_events(generate_events("outcome", 2000..8000));
    wait_until("the first two journals are deleted", || list_files(directory, "journal-")[0].as_str() > "journal-2");
    drop(daemon);
    assert_eq!(count_cases(&DaemonProcess::start_in(directory, "").scrape_metrics()), [10_000, 0, 0]);
}

#[test]
fn ingestion_continues_during_a_snapshot_and_a_kill_then_loses_nothing() {
    let directory = tempfile::tempdir().unwrap();
    drop(ingest_during_blocked_snapshot(directory.path()));
    assert_recovers_and_compacts(directory.path());
}

#[test]
fn sigterm_does_not_wait_for_a_snapshot() {
    let directory = tempfile::tempdir().unwrap();
    let mut daemon = ingest_during_blocked_snapshot(directory.path());
    daemon.send_signal("TERM");
    assert_eq!(daemon.process.wait().unwrap().code(), Some(0));
    assert_recovers_and_compacts(directory.path());
}

#[test]
fn a_snapshot_that_fails_after_later_events_is_logged_and_loses_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let daemon = ingest_during_blocked_snapshot(directory.path());
    // With a reader, the FIFO opens, and then refuses a write at an offset.
    let _reader = File::open(directory.path().join("data/snapshot.next")).unwrap();
    wait_until("the failure is logged", || daemon.read_log().contains("a snapshot could not be written"));
    assert_eq!(list_files(directory.path(), "snapshot"), ["snapshot"]);
    assert_eq!(daemon.scrape_metrics().get_value("storage_writable"), 1.0);
    drop(daemon);
    assert_recovers_and_compacts(directory.path());
}

#[test]
fn kills_just_after_a_spill_file_appears_lose_nothing() {
    const BATCH_SIZE: u32 = 2000;
    let directory = tempfile::tempdir().unwrap();
    let config = "memory_limit = '4MiB'\ncompact_after = '1MiB'";
    let mut id_count = 0;
    for _ in 0..12 {
        let daemon = DaemonProcess::start_in(directory.path(), config);
        assert_eq!(count_cases(&daemon.scrape_metrics()), [id_count / 10, id_count - id_count / 10, 0]);
        let old_files = list_files(directory.path(), "ids-");
        while list_files(directory.path(), "ids-").iter().all(|name| old_files.contains(name)) {
            let predictions = generate_events("prediction", id_count..id_count + BATCH_SIZE);
            // These outcomes are for old ids, which are on disk or in the running spill.
            daemon.send_events(predictions + &generate_events("outcome", id_count / 10..(id_count + BATCH_SIZE) / 10));
            id_count += BATCH_SIZE;
        }
    }
    let daemon = DaemonProcess::start_in(directory.path(), config);
    assert!(daemon.scrape_metrics().get_value("cases_on_disk") > 0.0);
    daemon.send_events(generate_events("outcome", id_count / 10..id_count));
    assert_eq!(count_cases(&daemon.scrape_metrics()), [id_count, 0, 0]);
}

#[test]
fn a_failed_background_spill_refuses_predictions_at_the_limit_until_one_succeeds() {
    let directory = tempfile::tempdir().unwrap();
    let [data_directory, moved_directory] = ["data", "moved"].map(|name| directory.path().join(name));
    let mut daemon = TestDaemon::open("memory_limit = '2MiB'", Some(&data_directory), START_TIME).unwrap();
    daemon.writer.enable_background_work();
    let create_request = |ids| EventsRequest::from_json("http", generate_events("prediction", ids).into());
    // The open journal stays writable, but no spill file can be created.
    fs::rename(&data_directory, &moved_directory).unwrap();
    assert_eq!(daemon.post_request(create_request(0..100_000)), Ok(0));
    assert!(matches!(daemon.post_request(create_request(100_000..100_001)), Err(IngestError::Spill(_))));
    assert_eq!(daemon.scrape_metrics().get_value("storage_writable"), 0.0);

    fs::rename(&moved_directory, &data_directory).unwrap();
    daemon.advance_time(MINUTE);
    // While spills succeed, exceeding the limit delays a request and refuses none.
    for ids in [100_000..200_000, 200_000..300_000] {
        assert_eq!(daemon.post_request(create_request(ids)), Ok(0));
    }
    let metrics = daemon.scrape_metrics();
    assert_eq!((metrics.get_value("storage_writable"), count_cases(&metrics)), (1.0, [0, 300_000, 0]));
}
