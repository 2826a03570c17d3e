//! JSON documents that hold a whole table.

use serde_json::json;

use crate::ingestion::assert_matrix_everywhere;
use crate::samples::{TABLE_MATRIX, assert_exit_and_stderr, eval_file, read_sample};
use crate::support::{DaemonProcess, Metrics, MockKafka, run_command};

const JSON: Option<&str> = Some("application/json");
const COLUMN_ARRAYS: &str = r#"{"y_true": [1, 1, 0, 1], "classes": [0, 1], "y_pred": [0, 1, 0, 0], "accuracy": 0.5}"#;

#[test]
fn every_orient_with_column_names_gives_the_same_matrix() {
    for orient in ["columns", "index", "split", "table", "list"] {
        assert_matrix_everywhere(
            &read_sample(&format!("orients/{orient}.json")),
            JSON,
            "threshold = 0.7",
            TABLE_MATRIX,
        );
    }
    assert_matrix_everywhere(COLUMN_ARRAYS.as_bytes(), JSON, "", [1.0, 0.0, 2.0, 1.0]);
    assert_exit_and_stderr(&eval_file(b"[[1,0],[0,0]]", &[]), 1, &["no field names", "orient=\"records\""]);
}

#[test]
fn a_kafka_record_may_hold_column_arrays() {
    let kafka = MockKafka::new(&[("events", 1)]);
    kafka.send_records("events", 0, [COLUMN_ARRAYS]);
    let daemon = DaemonProcess::start(&kafka.build_config("['events']"));
    assert_eq!(
        daemon.wait_for_metric("confusion window=1h", 4.0).get_confusion_matrix("window=1h"),
        [1.0, 0.0, 2.0, 1.0]
    );
}

#[test]
fn the_index_is_a_column_that_can_be_the_id() {
    for predictions in [
        r#"{"score": {"a1": 0.9, "a2": 0.2}}"#,
        r#"{"a1": {"score": 0.9}, "a2": {"score": 0.2}}"#,
        r#"{"columns": ["score"], "index": ["a1", "a2"], "data": [[0.9], [0.2]]}"#,
    ] {
        let files = [("scores", predictions.as_bytes()), ("labels", b"index,outcome\na2,1\na1,0\n")];
        let result =
            run_command(&["eval", "scores", "labels", "--field", "id=index", "--format", "prometheus"], &files);
        assert_eq!(result.parse_metrics().get_confusion_matrix("window=all"), [0.0, 1.0, 1.0, 0.0], "{predictions}");
    }
}

#[test]
fn a_table_file_may_exceed_the_record_limit() {
    let table = json!({"text": vec!["x".repeat(9000); 2000], "y_true": vec![1; 2000], "y_pred": vec![0; 2000]});
    assert_matrix_everywhere(table.to_string().as_bytes(), None, "", [0.0, 0.0, 2000.0, 0.0]);
}

#[test]
fn a_bad_cell_rejects_only_its_row() {
    let result = eval_file(br#"{"model": "m", "y_true": [1, 7, 1], "y_pred": [1, 1, 0]}"#, &[]);
    assert_exit_and_stderr(&result, 1, &["record 2: `outcome`"]);
    assert_eq!(Metrics::parse(&result.stdout).get_confusion_matrix("model=m window=all"), [0.0, 0.0, 1.0, 1.0]);
}

#[test]
fn records_that_hold_arrays_are_not_tables() {
    for text in [
        "{\"y_true\": [1, 0, 1], \"y_pred\": [1, 1, 0]}\n{\"y_true\": [1, 1, 0], \"y_pred\": [1, 1, 0]}\n",
        r#"{"id": 7, "y_true": [1, 0, 1], "y_pred": [1, 1, 0]}"#,
        r#"{"y_true": [1, 0, 1], "y_pred": [1, 1]}"#,
        r#"{"y_true": {"0": 1, "1": 1}, "y_pred": {"0": 1, "2": 1}}"#,
    ] {
        let result = eval_file(text.as_bytes(), &[]);
        assert_eq!(result.exit_code, 1, "{text}");
        assert_eq!(Metrics::parse(&result.stdout).sum_values("confusion window=all"), 0.0, "{text}");
    }
    let one_hot = eval_file(br#"{"score": [0.1, 0.9], "outcome": [0, 1]}"#, &[]);
    assert_eq!(Metrics::parse(&one_hot.stdout).sum_values("confusion window=all actual=0"), 0.0);
}
