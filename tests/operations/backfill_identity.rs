//! Which backfilled rows repeat earlier ones: across runs, paths, partitions and files.

use std::path::Path;

use recallmon::testing::{MINUTE, get_wall_time};

use crate::support::{CommandOutput, DaemonProcess, create_command};

const MODEL: &str = "[model.m]\nwindows = ['24h']\n";
const ROWS_WITHOUT_IDS: &str = "prediction,outcome\n1,1\n1,1\n0,1\n";

fn write_file(directory: &Path, relative_path: &str, content: &str) {
    let path = directory.join(relative_path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

/// Runs `backfill` with `arguments` in `directory`, and returns the daemon's confusion matrix afterwards.
fn run_backfill(daemon: &DaemonProcess, directory: &Path, arguments: &[&str]) -> Vec<f64> {
    let mut command = create_command();
    command.current_dir(directory).args(["backfill", "--url", &daemon.url]).args(arguments);
    CommandOutput::from_command(&mut command).assert_success();
    daemon.scrape_metrics().get_confusion_matrix("").to_vec()
}

#[test]
fn a_later_run_restores_the_labels_of_an_earlier_run() {
    let time = (get_wall_time() - MINUTE).to_string();
    for (time, flags) in [(time.as_str(), &[][..]), ("", &["--source", "labels"])] {
        let directory = tempfile::tempdir().unwrap();
        write_file(directory.path(), "positive.csv", &format!("id,time,prediction,outcome\n7,{time},1,1\n"));
        write_file(directory.path(), "negative.csv", &format!("id,time,prediction,outcome\n7,{time},1,0\n"));
        let daemon = DaemonProcess::start(MODEL);
        let send_file = |name| run_backfill(&daemon, directory.path(), &[&[name], flags].concat());
        assert_eq!(send_file("positive.csv"), [0.0, 0.0, 0.0, 1.0]);
        assert_eq!(send_file("negative.csv"), [0.0, 1.0, 0.0, 0.0]);
        assert_eq!(send_file("positive.csv"), [0.0, 0.0, 0.0, 1.0], "{time:?}");
    }
}

#[test]
fn a_rerun_leaves_the_confusion_matrix_unchanged() {
    let directory = tempfile::tempdir().unwrap();
    let flag_sets = [&[][..], &["--known-at", "now"], &["--source", "labels"]];
    for join in ["", "join = 'as_of'"] {
        for time in [String::new(), (get_wall_time() - MINUTE).to_string()] {
            // The label of id 2 is corrected within the file, and the last row has no id.
            let rows = format!("1,{time},1,1\n2,{time},0,0\n2,{time},,1\n,{time},0,0\n");
            write_file(directory.path(), "rows.csv", &format!("id,time,prediction,outcome\n{rows}"));
            for flags in flag_sets {
                let daemon = DaemonProcess::start(&format!("{MODEL}{join}"));
                let arguments = [&["rows.csv"], flags].concat();
                let first_matrix = run_backfill(&daemon, directory.path(), &arguments);
                // Undated predictions arrive after `--known-at now`, so the as-of join does not match those outcomes.
                if join.is_empty() || !time.is_empty() || !flags.contains(&"--known-at") {
                    assert_eq!(first_matrix, [1.0, 0.0, 1.0, 1.0], "{join:?} {time:?} {flags:?}");
                }
                let second_matrix = run_backfill(&daemon, directory.path(), &arguments);
                assert_eq!(second_matrix, first_matrix, "{join:?} {time:?} {flags:?}");
            }
        }
    }
}

#[test]
fn rows_without_ids_count_once_under_any_path() {
    let directory = tempfile::tempdir().unwrap();
    write_file(directory.path(), "rows.csv", ROWS_WITHOUT_IDS);
    write_file(directory.path(), "archive/renamed.csv", ROWS_WITHOUT_IDS);
    let absolute_path = directory.path().join("rows.csv");
    let daemon = DaemonProcess::start(MODEL);
    for path in ["rows.csv", "./rows.csv", absolute_path.to_str().unwrap(), "archive/renamed.csv", "archive"] {
        assert_eq!(run_backfill(&daemon, directory.path(), &[path]), [0.0, 0.0, 1.0, 2.0], "{path}");
    }
    assert_eq!(run_backfill(&daemon, directory.path(), &["rows.csv", "./rows.csv"]), [0.0, 0.0, 1.0, 2.0]);
}

#[test]
fn identical_partitions_count_separately() {
    let directory = tempfile::tempdir().unwrap();
    write_file(directory.path(), "day=1/rows.csv", ROWS_WITHOUT_IDS);
    write_file(directory.path(), "day=2/rows.csv", ROWS_WITHOUT_IDS);
    let daemon = DaemonProcess::start(MODEL);
    assert_eq!(run_backfill(&daemon, directory.path(), &["day=1"]), [0.0, 0.0, 1.0, 2.0]);
    assert_eq!(run_backfill(&daemon, &directory.path().join("day=2"), &["rows.csv"]), [0.0, 0.0, 2.0, 4.0]);
    assert_eq!(run_backfill(&daemon, directory.path(), &["."]), [0.0, 0.0, 2.0, 4.0]);
}

#[test]
fn identical_files_of_one_run_count_separately() {
    let directory = tempfile::tempdir().unwrap();
    write_file(directory.path(), "a.csv", ROWS_WITHOUT_IDS);
    write_file(directory.path(), "b.csv", ROWS_WITHOUT_IDS);
    let daemon = DaemonProcess::start(MODEL);
    for files in [["a.csv", "b.csv"], ["b.csv", "a.csv"]] {
        assert_eq!(run_backfill(&daemon, directory.path(), &files), [0.0, 0.0, 2.0, 4.0], "{files:?}");
    }
}

#[test]
fn a_file_with_only_a_header_fails_as_in_eval() {
    let directory = tempfile::tempdir().unwrap();
    write_file(directory.path(), "header.csv", "id,prediction,outcome\n");
    let daemon = DaemonProcess::start(MODEL);
    for arguments in [&["eval"][..], &["backfill", "--url", &daemon.url]] {
        let output = CommandOutput::from_command(
            create_command().current_dir(directory.path()).args(arguments).arg("header.csv"),
        );
        assert_eq!(output.exit_code, 2, "{output:?}");
        assert!(output.stderr.contains("header.csv: no record was read"), "{output:?}");
    }
}
