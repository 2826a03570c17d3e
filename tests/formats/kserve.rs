//! KServe's inference logger.

use serde_json::{Value, json};

use crate::samples::{
    FRAUD_CONFIG, LONG_HORIZON_CONFIG, Message, assert_exit_and_stderr, eval_matrix, eval_metrics, produce_messages,
};
use crate::support::{DaemonProcess, HttpResponse, MockKafka, join_lines, run_eval};

const REQUEST_FIELDS_CONFIG: &str = "[model.m]\nsegments = ['country']\nfields = { id = '@request.payment', country = '@request.country' }\n\
     [source.labels.fields]\nid = 'id'\n";

fn post_log_event(daemon: &DaemonProcess, kind: &str, id: &str, body: impl AsRef<[u8]>) -> HttpResponse {
    let event_type = format!("org.kubeflow.serving.inference.{kind}");
    let headers =
        [("Ce-Id", id), ("Ce-Type", &event_type), ("Ce-Inferenceservicename", "m"), ("Ce-Specversion", "1.0")];
    daemon.post_to("/v1/events", &headers, body)
}

fn create_structured_event(kind: &str, id: &str, data: Value) -> Value {
    json!({"specversion": "1.0", "id": id, "type": format!("org.kubeflow.serving.inference.{kind}"), "data": data})
}

fn create_tensor(name: &str, shape: &[usize], data: Value) -> Value {
    json!({"name": name, "shape": shape, "datatype": "FP32", "data": data})
}

#[test]
fn responses_join_on_their_ce_id_with_only_a_model_configured() {
    let daemon = DaemonProcess::start("[model.m]");
    let v2 = json!({"model_name": "m", "id": "other", "outputs": [create_tensor("out", &[1, 2], json!([0.1, 0.9]))]});
    for (id, body) in [("a", json!({"predictions": [1]})), ("b", json!({"predictions": [[0.1, 0.9]]})), ("c", v2)] {
        assert_eq!(post_log_event(&daemon, "request", id, r#"{"instances": [[6.8, 2.8]]}"#).status, 200);
        assert_eq!(post_log_event(&daemon, "response", id, body.to_string()).status, 200);
        daemon.send_events(json!({"id": id, "outcome": 1}).to_string());
    }
    let metrics = daemon.scrape_metrics();
    assert_eq!(metrics.get_confusion_matrix("window=1h"), [0.0, 0.0, 0.0, 3.0]);
    assert_eq!(metrics.sum_values("events_rejected_total") + metrics.sum_values("predictions_waiting"), 0.0);
}

#[test]
fn cloudevents_sdk_messages_join_over_http_and_kafka() {
    let kafka = MockKafka::new(&[("logs", 1)]);
    let daemon = DaemonProcess::start(&format!("{LONG_HORIZON_CONFIG}{}", kafka.build_config("['logs']")));
    let messages = Message::load_all("cloudevents.json");
    let (posted, produced): (Vec<_>, Vec<_>) = messages.iter().partition(|message| message.name.starts_with("http"));
    for message in posted {
        let headers: Vec<_> =
            message.headers.iter().map(|(name, value)| (&**name, str::from_utf8(value).unwrap())).collect();
        let response = daemon.post_to("/v1/events", &headers, message.body.as_ref().unwrap());
        assert_eq!(response.status, 200, "{}: {response:?}", message.name);
    }
    produce_messages(&kafka, "logs", produced);
    daemon.send_events(join_lines(messages.iter().map(|message| json!({"id": message.name, "outcome": 1}))));
    let metrics = daemon.wait_for_metric("confusion window=1h actual=1 predicted=1", 16.0);
    assert_eq!(metrics.get_value("last_prediction_timestamp_seconds"), 1_709_294_400.0);
}

#[test]
fn a_request_is_never_an_error() {
    for config in ["[model.other]", REQUEST_FIELDS_CONFIG] {
        let daemon = DaemonProcess::start(config);
        let wrong_shape = json!({"inputs": [create_tensor("x", &[9, 9], json!([1]))]}).to_string();
        for body in [
            &b""[..],
            b"\x89PNG\0\xff",
            b"\x1f\x8b",
            b"{\"instances\": [",
            wrong_shape.as_bytes(),
            &vec![b'7'; 17 << 20],
        ] {
            let response = post_log_event(&daemon, "request", "a", body);
            assert!(response.status == 200 && response.parse_json()["accepted"] == 1, "{response:?}");
        }
    }
}

#[test]
fn a_request_supplies_ids_and_segments_whichever_comes_first() {
    let daemon = DaemonProcess::start(REQUEST_FIELDS_CONFIG);
    let create_instances = |first: u32| json!({"instances": [{"payment": first, "country": "KR"}, {"payment": first + 1, "country": "DE"}]});
    let columns = json!({"inputs": [create_tensor("payment", &[2], json!([5, 6])), create_tensor("country", &[2, 1], json!([["KR"], ["DE"]]))]});
    let create_response = || json!({"predictions": [1, 0]});
    for (kind, id, body) in [
        ("request", "a", create_instances(1)),
        ("request", "a", json!({"instances": [[0.5], [0.5]]})),
        ("response", "b", create_response()),
        ("response", "a", create_response()),
        ("request", "b", create_instances(3)),
        ("request", "c", columns),
        ("response", "c", create_response()),
    ] {
        assert_eq!(post_log_event(&daemon, kind, id, body.to_string()).status, 200);
    }
    daemon.post_to("/v1/events?source=labels", &[], join_lines((1..=6).map(|id| json!({"id": id, "outcome": 1}))));
    let metrics = daemon.scrape_metrics();
    assert_eq!(metrics.get_confusion_matrix("window=1h"), [0.0, 0.0, 3.0, 3.0]);
    assert_eq!(metrics.get_value("segment_confusion window=1h segment=KR actual=1 predicted=1"), 3.0);
    assert_eq!(metrics.get_value("segment_confusion window=1h segment=DE actual=1 predicted=0"), 3.0);
}

#[test]
fn a_response_whose_request_never_comes_counts_unless_it_lacks_its_id() {
    let events = join_lines([
        create_structured_event("response", "a", json!({"predictions": [1]})),
        json!({"id": "a", "outcome": 1}),
    ]);
    assert_eq!(eval_matrix("[model.m]\nsegments = ['country']\nfields.country = '@request.country'", &events)[3], 1.0);
    assert_exit_and_stderr(
        &run_eval(REQUEST_FIELDS_CONFIG, &events, &[]),
        1,
        &["line 1: this prediction has no `id` at `@request.payment`"],
    );
}

#[test]
fn the_rows_of_a_batch_are_numbered_from_zero() {
    for body in [
        json!({"predictions": ["fraud", "legit"]}),
        json!({"predictions": [1.0, 0.25]}),
        json!({"predictions": [[0.9], [0.1]]}),
        json!({"predictions": [{"legit": 0.1, "fraud": 0.9}, {"fraud": 0.2, "legit": 0.8}]}),
        json!({"predictions": [{"label": "fraud", "score": 0.2}, {"label": "legit", "score": 0.9}]}),
        json!({"outputs": [create_tensor("prediction", &[2, 2], json!([0.1, 0.9, 0.8, 0.2]))]}),
        json!({"outputs": [create_tensor("out", &[2, 2], json!([[0.1, 0.9], [0.8, 0.2]]))]}),
        json!({"outputs": [create_tensor("embedding", &[2, 1], json!([0, 9])), create_tensor("probabilities", &[2, 2], json!([0, 1, 1, 0]))]}),
    ] {
        let outcomes = [json!({"id": "a#0", "outcome": "fraud"}), json!({"id": "a#1", "outcome": "legit"})];
        let events = join_lines([create_structured_event("response", "a", body.clone())]) + &join_lines(outcomes);
        assert_eq!(eval_matrix(FRAUD_CONFIG, &events), [1.0, 0.0, 0.0, 1.0], "{body}");
    }
}

#[test]
fn field_mappings_can_reference_the_body_and_the_attributes() {
    let config = "[model.m.fields]\nid = '@event.metadata.X-Payment.0'\nscore = 'risk'\n[source.s]\nfilter.'@event.component' = 'predictor'";
    let body = json!({"model_version": "3", "outputs": [create_tensor("label", &[1], json!([0])), create_tensor("risk", &[1], json!([0.9]))]});
    let create_component_event = |component: &str| {
        let mut event = create_structured_event("response", "a", body.clone());
        event["metadata"] = json!({"X-Payment": [component]}).to_string().into();
        event["component"] = component.into();
        event
    };
    let output = run_eval(
        config,
        &join_lines(["predictor", "transformer"].map(create_component_event)),
        &["--source", "s", "--format", "prometheus"],
    );
    assert_eq!(output.parse_metrics().select_values("predictions_waiting"), [0.0, 1.0]);
    let events = join_lines([
        create_structured_event("response", "a", json!({"model_version": "3", "predictions": [1]})),
        json!({"id": "a", "outcome": 1}),
    ]);
    assert_eq!(eval_metrics("", &events).sum_values("segment_confusion window=all segment=3"), 1.0);
}

#[test]
fn an_undecodable_response_is_reported_with_its_cause() {
    for (body, cause) in [
        (json!({"predictions": [1]}), "--alias"),
        (json!({"predictions": [[0.1, 0.2, 0.7]]}), "3 probabilities"),
        (json!({"predictions": [{"risk": 0.9, "why": "x"}]}), "\"risk\", \"why\""),
        (json!({"outputs": [create_tensor("out", &[2, 2], json!([0.1, 0.9]))]}), "`shape`"),
        (json!({"predictions": vec![0.5; 100_001]}), "limit of 100000 rows"),
    ] {
        assert_exit_and_stderr(
            &run_eval(FRAUD_CONFIG, &create_structured_event("response", "a", body).to_string(), &[]),
            1,
            &[cause],
        );
    }
}

#[test]
fn any_other_cloudevent_holds_a_plain_event() {
    let event = json!({"specversion": "1.0", "id": "e", "type": "shop.label", "time": "2024-03-01T12:00:00Z", "data": {"id": 7, "outcome": 1}});
    let metrics = eval_metrics("", &join_lines([event, json!({"id": 7, "time": "2024-03-01", "score": 0.9})]));
    assert_eq!(
        (metrics.get_confusion_matrix("window=all")[3], metrics.get_value("last_outcome_timestamp_seconds")),
        (1.0, 1_709_294_400.0)
    );
}
