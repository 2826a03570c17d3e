//! Mappings for single files, and files without records.

use crate::samples::{PROMETHEUS_FLAGS, assert_exit_and_stderr, eval_file};
use crate::support::{CommandOutput, DaemonProcess, run_command};

const FILES: [(&str, &[u8]); 2] =
    [("guess.csv", b"Row,Churn\n1,1\n2,0\n3,0\n4,1\n"), ("truth/day=1/a:b.csv", b"Row,Churn\n4,0\n3,1\n2,1\n1,1\n")];
const EXPECTED_MATRIX: [f64; 4] = [0.0, 1.0, 2.0, 1.0];
const FILE_FIELDS: [&str; 4] = ["--file-field", "guess.csv:prediction=Churn", "--file-field", "./truth:outcome=Churn"];

fn run_on_files(command: &[&str], flags: &[&str]) -> CommandOutput {
    run_command(&[command, &["guess.csv", "truth", "--field", "id=Row"], flags].concat(), &FILES)
}

#[test]
fn one_path_for_the_outcome_and_the_prediction_is_refused() {
    let daemon = DaemonProcess::start("");
    for command in [&["eval"][..], &["check"], &["backfill", "--url", &daemon.url]] {
        for field in ["prediction=Churn", "score=churn"] {
            let result = run_on_files(command, &["--field", field, "--field", "outcome=Churn"]);
            assert_exit_and_stderr(&result, 2, &["`Churn` is mapped to both", "--file-field FILE:outcome=Churn"]);
        }
    }
    assert_eq!(daemon.scrape_metrics().sum_values("confusion"), 0.0);
}

#[test]
fn the_daemon_rejects_one_path_for_both_sides_unless_a_source_separates_them() {
    let daemon = DaemonProcess::start(
        "[model.m]\nfields = { prediction = 'y', outcome = 'y' }\n\
         [source.scores]\nfields = { outcome = '' }\n[source.labels]\nfields = { prediction = '' }",
    );
    let reply = daemon.post_to("/v1/events", &[], r#"{"id": 1, "y": 1}"#).parse_json();
    assert_eq!(reply["errors"][0]["code"], "ambiguous_field", "{reply}");
    daemon.post_to("/v1/events?source=scores", &[], r#"{"id": 1, "y": 0}"#);
    daemon.post_to("/v1/events?source=labels", &[], r#"{"id": 1, "y": 1}"#);
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=1h"), [0.0, 0.0, 1.0, 0.0]);
}

#[test]
fn file_fields_map_one_column_name_to_both_sides() {
    let evaluation = run_on_files(&["eval"], &[&FILE_FIELDS[..], &PROMETHEUS_FLAGS].concat());
    assert_eq!(evaluation.parse_metrics().get_confusion_matrix("window=all"), EXPECTED_MATRIX);
    let check = run_on_files(&["check"], &[&FILE_FIELDS[..3], &["truth/day=1/a:b.csv:outcome=Churn"]].concat());
    assert!(check.assert_success().contains("a:b.csv, line 2: model default, outcome 0"), "{check:?}");
    let daemon = DaemonProcess::start("");
    run_on_files(&["backfill", "--url", &daemon.url], &FILE_FIELDS).assert_success();
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=1h"), EXPECTED_MATRIX);
}

#[test]
fn a_mistyped_file_field_is_reported() {
    for (mapping, exit_code, cause) in [
        ("gues.csv:outcome=Churn", 2, "names no input"),
        ("guess.csv:label=Churn", 2, "no such field"),
        ("guess.csv:time=When", 0, "no record has `When`"),
    ] {
        let result = run_on_files(&["eval"], &[&FILE_FIELDS[..], &["--file-field", mapping]].concat());
        assert_exit_and_stderr(&result, exit_code, &[cause]);
    }
}

#[test]
fn input_without_records_fails() {
    for content in [
        "",
        "\n \n",
        "\u{feff}",
        "id,score,outcome",
        "id,score,outcome\r\n,,\r\n",
        "[]",
        r#"{"y_true":[],"y_pred":[]}"#,
    ] {
        assert_exit_and_stderr(&eval_file(content.as_bytes(), &[]), 2, &["file: no record was read"]);
        assert_exit_and_stderr(
            &run_command(&["check", "file"], &[("file", content.as_bytes())]),
            2,
            &["no record was read"],
        );
    }
}

#[test]
fn an_empty_file_among_others_is_named_unless_it_is_in_a_directory() {
    let files: [(&str, &[u8]); 3] =
        [("parts/0.csv", b""), ("parts/1.csv", b"y_true,y_pred\n1,1\n"), ("labels.csv", b"")];
    let result = run_command(&["eval", "parts", "labels.csv"], &files);
    assert_exit_and_stderr(&result, 0, &["labels.csv: no record was read"]);
    assert!(!result.stderr.contains("0.csv"), "{result:?}");
}
