//! SageMaker's data capture and ground truth.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::samples::{assert_exit_and_stderr, eval_matrix, eval_metrics};
use crate::support::{join_lines, run_eval};

fn create_capture(data: &str, encoding: &str) -> Value {
    json!({
        "captureData": {
            "endpointInput": {"observedContentType": "text/csv", "mode": "INPUT", "data": "69,KR,153.7\n", "encoding": "CSV"},
            "endpointOutput": {"mode": "OUTPUT", "data": data, "encoding": encoding},
        },
        "eventMetadata": {"eventId": "event", "inferenceTime": "2024-03-01T12:00:00Z"},
        "eventVersion": "0",
    })
}

fn create_ground_truth(id: &str, data: &str) -> Value {
    json!({"groundTruthData": {"data": data, "encoding": "CSV"}, "eventMetadata": {"eventId": id}, "eventVersion": "0"})
}

#[test]
fn a_capture_in_any_encoding_joins_its_ground_truth() {
    for (data, encoding) in [
        ("0.93\n", "CSV"),
        ("1", "CSV"),
        ("0.07,0.93", "CSV"),
        ("[0.07, 0.93]", "JSON"),
        (r#"{"predictions": [{"score": 0.2, "predicted_label": 1}]}"#, "JSON"),
        (&BASE64_STANDARD.encode("0.93\n"), "BASE64"),
        (&BASE64_STANDARD.encode(r#"{"score": 0.93}"#), "BASE64"),
    ] {
        let metrics =
            eval_metrics("[model.m]", &join_lines([create_capture(data, encoding), create_ground_truth("event", "0")]));
        assert_eq!(metrics.get_confusion_matrix("window=all"), [0.0, 1.0, 0.0, 0.0], "{data}");
        assert_eq!(metrics.get_value("last_prediction_timestamp_seconds"), 1_709_294_400.0);
    }
}

#[test]
fn the_inference_id_takes_precedence_over_the_event_id_and_batches_join_row_by_row() {
    let mut batch = create_capture("0.9\n0.1\n", "CSV");
    batch["eventMetadata"]["inferenceId"] = "own".into();
    assert_eq!(
        eval_matrix("", &join_lines([batch, create_ground_truth("own", "1\n1"), create_ground_truth("event", "0\n0")])),
        [0.0, 0.0, 1.0, 1.0]
    );
}

#[test]
fn a_label_with_its_confidence_must_be_mapped_and_the_input_gives_segments() {
    let events = join_lines([create_capture("0,0.93", "CSV"), create_ground_truth("event", "1")]);
    assert_exit_and_stderr(&run_eval("", &events, &[]), 1, &["\"0\", \"1\"", "--field"]);
    let metrics = eval_metrics(
        "[model.m]\nsegments = ['country']\nfields = { prediction = '0', country = '@request.1' }",
        &events,
    );
    assert_eq!(metrics.get_value("segment_confusion window=all segment=KR actual=1 predicted=0"), 1.0);
}
