//! The data directory under torn writes, corruption, a full disk, concurrent use and backup.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use tempfile::TempDir;

use crate::support::{CommandOutput, DaemonProcess, MockKafka, START_TIME, TestDaemon, generate_pairs, wait_until};

const CONFIG: &str = "memory_limit = '1GiB'";

/// Returns a directory whose journal ends in three POSTs of 1, 2 and 4 pairs, and the journal's length before the first
/// and after each.
fn write_three_posts() -> (TempDir, Vec<usize>) {
    let directory = tempfile::tempdir().unwrap();
    let mut daemon = TestDaemon::open(CONFIG, Some(directory.path()), START_TIME).unwrap();
    let entry_ends = [0, 1, 2, 4].map(|count| {
        daemon.send_events(generate_pairs(count, 0, 0, 0));
        fs::read(directory.path().join("journal-1")).unwrap().len()
    });
    (directory, entry_ends.into())
}

/// Opens `directory` and returns the pair count and `journal_cut_bytes`.
fn recover_directory(directory: &Path) -> anyhow::Result<(f64, f64)> {
    let metrics = TestDaemon::open(CONFIG, Some(directory), START_TIME)?.scrape_metrics();
    Ok((metrics.sum_values("confusion window=1h"), metrics.get_value("journal_cut_bytes")))
}

#[test]
fn a_journal_truncated_at_any_byte_keeps_complete_entries_and_reports_the_truncation() {
    let (directory, entry_ends) = write_three_posts();
    let path = directory.path().join("journal-1");
    let intact = fs::read(&path).unwrap();
    for length in 0..=intact.len() {
        fs::write(&path, &intact[..length]).unwrap();
        let Ok((pair_count, truncated_bytes)) = recover_directory(directory.path()) else {
            assert!(length < 36, "only a cut inside the header stops the start, not one at {length}");
            continue;
        };
        let complete_entry_count = entry_ends[1..].iter().filter(|&&end| end <= length).count();
        assert_eq!(
            (pair_count, truncated_bytes > 0.0),
            ([0.0, 1.0, 3.0, 7.0][complete_entry_count], length < intact.len()),
            "cut at {length}"
        );
    }
    println!("{} truncations", intact.len());
}

#[test]
fn a_write_torn_at_any_byte_is_truncated_and_appending_continues() {
    let (directory, entry_ends) = write_three_posts();
    let path = directory.path().join("journal-1");
    let intact = fs::read(&path).unwrap();
    let last_entry = &intact[entry_ends[2]..];
    for written in 1..last_entry.len() {
        // After a power cut, the part that was not written may read as zeros.
        let zeros = vec![0; (last_entry.len() - written) * (written % 2)];
        let torn = [&last_entry[..written], &zeros].concat();
        if torn != last_entry {
            fs::write(&path, [&intact[..], &torn].concat()).unwrap();
            let reported = torn.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            assert_eq!(recover_directory(directory.path()).unwrap(), (7.0, reported as f64));
        }
    }
    TestDaemon::open(CONFIG, Some(directory.path()), START_TIME).unwrap().send_events(generate_pairs(8, 0, 0, 0));
    assert_eq!(recover_directory(directory.path()).unwrap(), (15.0, 0.0));
}

#[test]
fn preallocated_zeros_are_not_a_torn_tail() {
    let directory = tempfile::tempdir().unwrap();
    let mut daemon = TestDaemon::open(CONFIG, Some(directory.path()), START_TIME).unwrap();
    for _ in 0..300 {
        daemon.send_events(generate_pairs(1, 0, 0, 0));
    }
    drop(daemon);
    assert!(fs::read(directory.path().join("journal-1")).unwrap().ends_with(&[0; 4096]));
    assert_eq!(recover_directory(directory.path()).unwrap(), (300.0, 0.0));
}

#[test]
fn a_bit_flip_in_any_byte_fails_startup_and_changes_no_file() {
    let (directory, _) = write_three_posts();
    for name in ["journal-1", "snapshot"] {
        let path = directory.path().join(name);
        let intact = fs::read(&path).unwrap();
        for index in 0..intact.len() {
            let mut corrupted = intact.clone();
            corrupted[index] ^= 1 << (index % 8);
            fs::write(&path, &corrupted).unwrap();
            let message =
                recover_directory(directory.path()).expect_err(&format!("byte {index} of {name}")).to_string();
            assert!(message.contains(name) && message.contains("backup"), "{message}");
            assert_eq!(fs::read(&path).unwrap(), corrupted);
        }
        fs::write(&path, &intact).unwrap();
        println!("{} flips in {name}", intact.len());
    }
    assert_eq!(recover_directory(directory.path()).unwrap(), (7.0, 0.0));
}

/// Asserts that `serve` exits with code 2, and returns its stderr.
#[track_caller]
pub fn assert_startup_fails(directory: &Path, config: &str) -> String {
    let output = CommandOutput::from_command(&mut DaemonProcess::build_command(directory, config));
    assert_eq!(output.exit_code, 2, "{output:?}");
    output.stderr
}

fn modify_file(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn the_advised_truncation_recovers_a_corrupt_journal_and_kafka_records_are_replayed() {
    let kafka = MockKafka::new(&[("events", 1)]);
    let directory = tempfile::tempdir().unwrap();
    let config = kafka.build_config("['events']");
    let journal = directory.path().join("data/journal-1");
    let daemon = DaemonProcess::start_in(directory.path(), &config);
    daemon.send_events(generate_pairs(1, 0, 0, 0));
    let intact = fs::read(&journal).unwrap().len();
    kafka.send_records("events", 0, generate_pairs(0, 5, 0, 0).lines());
    daemon.wait_for_metric("events_accepted_total", 6.0);
    daemon.send_events(generate_pairs(0, 0, 2, 0));
    drop(daemon);
    modify_file(&journal, |bytes| bytes[intact + 10] ^= 0xff);

    let message = assert_startup_fails(directory.path(), &config);
    let advice = message.split('`').nth(1).unwrap();
    assert!(advice.starts_with("truncate -s "), "{message}");
    CommandOutput::from_command(Command::new("sh").args(["-c", advice]).current_dir(directory.path())).assert_success();
    let daemon = DaemonProcess::start_in(directory.path(), &config);
    assert_eq!(
        daemon.wait_for_metric("events_accepted_total", 6.0).get_confusion_matrix("window=1h"),
        [0.0, 0.0, 5.0, 1.0]
    );
    assert!(daemon.read_log().contains("that had been acknowledged are lost"));
}

#[test]
fn a_torn_tail_is_logged() {
    let directory = tempfile::tempdir().unwrap();
    DaemonProcess::start_in(directory.path(), "").send_events(generate_pairs(1, 0, 0, 0));
    modify_file(&directory.path().join("data/journal-1"), |bytes| bytes.extend(b"torn"));
    let daemon = DaemonProcess::start_in(directory.path(), "");
    assert!(daemon.read_log().contains("torn tail of 4 bytes"));
    assert_eq!(daemon.scrape_metrics().sum_values("confusion window=1h"), 1.0);
}

#[test]
fn a_second_daemon_a_missing_file_and_a_newer_format_each_fail_startup() {
    let directory = tempfile::tempdir().unwrap();
    let first = DaemonProcess::start_in(directory.path(), "");
    assert!(assert_startup_fails(directory.path(), "").contains("in use by another recallmon; stop that one"));
    first.send_events(generate_pairs(1, 0, 0, 0));
    drop(first);

    for name in ["snapshot", "journal-1"] {
        let path = directory.path().join("data").join(name);
        let moved_path = directory.path().join("aside");
        fs::rename(&path, &moved_path).unwrap();
        assert!(
            assert_startup_fails(directory.path(), "").contains(&format!("{name} is damaged: the file is missing"))
        );
        fs::rename(&moved_path, &path).unwrap();
        modify_file(&path, |header| header[12] += 1);
        assert!(assert_startup_fails(directory.path(), "").contains("upgrade recallmon"));
        modify_file(&path, |header| header[12] -= 1);
    }
    assert_eq!(DaemonProcess::start_in(directory.path(), "").scrape_metrics().sum_values("confusion window=1h"), 1.0);
}

/// `RLIMIT_FSIZE` fails writes as a full disk does, and needs no privilege to set or remove.
#[cfg(target_os = "linux")]
#[test]
fn on_a_full_disk_posts_get_503_kafka_pauses_and_both_resume() {
    let kafka = MockKafka::new(&[("events", 1)]);
    let directory = tempfile::tempdir().unwrap();
    let daemon = DaemonProcess::start_in(directory.path(), &kafka.build_config("['events']"));
    let set_file_size_limit = |bytes| {
        let limits = Some((bytes, rlimit::INFINITY));
        rlimit::prlimit(daemon.process.id() as i32, rlimit::Resource::FSIZE, limits, None).unwrap();
    };
    daemon.send_events(generate_pairs(1000, 0, 0, 0));
    set_file_size_limit(fs::metadata(directory.path().join("data/journal-1")).unwrap().len() + 4096);
    let post_with_key = |body: String| daemon.post_to("/v1/events", &[("Idempotency-Key", "retried")], body);
    let response = post_with_key(generate_pairs(0, 1000, 0, 0));
    assert!(response.status == 503 && response.headers.contains_key("retry-after"), "{response:?}");
    // A write that would fit in the remaining bytes must not mark the storage writable again.
    assert_eq!(post_with_key(generate_pairs(0, 1, 0, 0)).status, 503);
    for _ in 0..4 {
        kafka.send_records("events", 0, generate_pairs(0, 0, 100, 0).lines());
    }
    let metrics = daemon.wait_for_metric("kafka_connected", 1.0);
    assert_eq!((metrics.get_value("storage_writable"), metrics.sum_values("events_accepted_total")), (0.0, 1000.0));

    set_file_size_limit(rlimit::INFINITY);
    assert_eq!(daemon.wait_for_metric("events_accepted_total", 1400.0).get_value("storage_writable"), 1.0);
    assert_eq!(post_with_key(generate_pairs(0, 1000, 0, 0)).status, 200);
    assert_eq!(daemon.read_log().matches("the journal cannot be written, so").count(), 1);
    drop(daemon);
    let metrics = DaemonProcess::start_in(directory.path(), "").scrape_metrics();
    assert_eq!(
        (metrics.get_confusion_matrix("window=1h"), metrics.get_value("journal_cut_bytes")),
        (vec![0.0, 400.0, 1e3, 1e3], 0.0)
    );
}

#[test]
fn a_snapshot_that_cannot_be_written_loses_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let config = "compact_after = '1KiB'";
    let daemon = DaemonProcess::start_in(directory.path(), config);
    fs::create_dir(directory.path().join("data/snapshot.next")).unwrap();
    daemon.send_events(generate_pairs(1000, 0, 0, 0));
    wait_until("the failure is logged", || daemon.read_log().contains("a snapshot could not be written"));
    for _ in 0..2 {
        daemon.send_events(generate_pairs(1000, 0, 0, 0));
    }
    assert_eq!(daemon.read_log().matches("a snapshot could not be written").count(), 1);
    drop(daemon);
    assert_eq!(
        DaemonProcess::start_in(directory.path(), config).scrape_metrics().sum_values("confusion window=1h"),
        3000.0
    );
}

#[test]
fn the_directory_is_private_and_holds_no_id_or_payload() {
    let directory = tempfile::tempdir().unwrap();
    let data = directory.path().join("data");
    fs::create_dir(&data).unwrap();
    let daemon = DaemonProcess::start_in(directory.path(), "compact_after = '1KiB'");
    for batch in [200, 1] {
        let event =
            |n| json!({ "id": format!("private-{n}"), "score": 0.1, "outcome": 1, "email": "private@example.org" });
        daemon.send_events(crate::support::join_lines((0..batch).map(event)));
    }
    let get_mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(get_mode(&data), 0o700);
    for file in fs::read_dir(&data).unwrap().map(|entry| entry.unwrap().path()) {
        assert_eq!(get_mode(&file), 0o600);
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("private"), "{file:?}");
    }
}

#[test]
fn the_documented_backup_under_load_restores_all_earlier_events() {
    let documentation = include_str!("../../docs/guarantees.md");
    let script =
        documentation.split("```sh\n").find(|block| block.contains("until cp")).unwrap().split("```").next().unwrap();
    let daemon = DaemonProcess::start("compact_after = '64KiB'");
    let done = AtomicBool::new(false);
    let count_pairs = |daemon: &DaemonProcess| daemon.scrape_metrics().sum_values("confusion window=1h");
    let restored = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                daemon.send_events(generate_pairs(50, 0, 0, 0));
            }
        });
        let backups = scope.spawn(|| {
            [(); 10].map(|()| {
                let before = count_pairs(&daemon);
                let backup_directory = tempfile::tempdir().unwrap();
                let mut shell = Command::new("sh");
                shell.args(["-c", script]).env("DATA", daemon.directory.join("data"));
                CommandOutput::from_command(shell.env("BACKUP", backup_directory.path().join("data"))).assert_success();
                (before, count_pairs(&DaemonProcess::start_in(backup_directory.path(), "")))
            })
        });
        let restored = backups.join();
        done.store(true, Ordering::Relaxed);
        restored.unwrap()
    });
    assert!(restored.iter().all(|(before, after)| after >= before && after % 50.0 == 0.0), "{restored:?}");
    assert!(restored[9].1 > 0.0);
}
