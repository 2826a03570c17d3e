//! Seldon Core's logs and feedback.

use serde_json::json;

use crate::samples::{FRAUD_CONFIG, Message, assert_exit_and_stderr, eval_matrix, produce_messages};
use crate::support::{DaemonProcess, MockKafka, run_eval};

#[test]
fn logs_join_on_the_request_id_over_http_and_kafka() {
    let kafka = MockKafka::new(&[("seldon", 1)]);
    let daemon = DaemonProcess::start(&format!("[model.m]{}", kafka.build_config("['seldon']")));
    let create_message = |kind: &str, id, body| {
        let event_type = format!("io.seldon.serving.{kind}");
        Message::new(
            &[("type", &event_type), ("requestid", id), ("inferenceservicename", "m"), ("modelid", "clf")],
            body,
        )
    };
    let headers = [("Ce-Type", "io.seldon.serving.inference.response"), ("Ce-Id", "random"), ("Ce-Requestid", "a")];
    let scored = json!({"data": {"names": ["t:0", "t:1"], "ndarray": [[0.1, 0.9]]}, "meta": {}});
    assert_eq!(daemon.post_to("/v1/events", &headers, scored.to_string()).status, 200);
    let records = [
        create_message("inference.request", "b", json!({"data": {"ndarray": [[5, 5, 5]]}})),
        create_message("inference.response", "b", json!({"data": {"tensor": {"shape": [1, 2], "values": [0.8, 0.2]}}})),
        create_message("feedback", "c", json!({"reward": 1})),
        create_message("feedback", "a", json!({"truth": {"data": {"ndarray": [1]}}})),
        create_message(
            "feedback",
            "d",
            json!({"response": {"meta": {"puid": "b"}}, "truth": {"data": {"ndarray": [[0, 1]]}}}),
        ),
    ];
    produce_messages(&kafka, "seldon", &records);
    let metrics = daemon.wait_for_metric("confusion window=1h", 2.0);
    assert_eq!(
        (metrics.get_confusion_matrix("window=1h"), metrics.sum_values("events_rejected_total")),
        (vec![0.0, 0.0, 1.0, 1.0], 0.0)
    );
}

#[test]
fn feedback_with_its_response_needs_no_join_and_class_names_override_column_order() {
    let response = json!({"data": {"names": ["fraud", "legit"], "ndarray": [[0.9, 0.1], [0.2, 0.8]]}});
    let feedback =
        |truth| json!({"response": response, "truth": {"data": {"ndarray": truth}}, "reward": 0}).to_string();
    assert_eq!(eval_matrix(FRAUD_CONFIG, &feedback(json!(["fraud", "legit"]))), [1.0, 0.0, 0.0, 1.0]);
    assert_exit_and_stderr(
        &run_eval(FRAUD_CONFIG, &feedback(json!(["fraud"])), &[]),
        1,
        &["2 rows, but the truth has 1"],
    );
}
