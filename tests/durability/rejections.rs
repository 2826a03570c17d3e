//! Each invalid record is rejected individually, counted by reason, and reported without its content.

use serde_json::json;

use crate::support::{DaemonProcess, MockKafka, generate_pairs};

fn generate_invalid_records() -> Vec<(Vec<u8>, &'static str)> {
    let texts = [
        (r#"{"id":"a","prediction":"#, "syntax"),
        (r#"{"id":"a","prediction":0.9}"#, "unknown_label"),
        (r#"{"id":"a","outcome":"maybe"}"#, "unknown_label"),
        (r#"{"id":"a","score":NaN}"#, "bad_score"),
        (r#"{"id":"a","score":0.5,"time":"2099-01-01T00:00:00Z"}"#, "future_time"),
        (r#"{"outcome":1}"#, "missing_field"),
        (r#"{"id":"a","score":0.5,"sample_weight":-1}"#, "bad_field"),
        (r#"{"id":"a","score":0.5,"model":"other"}"#, "unknown_model"),
        (&"[".repeat(100_000), "syntax"),
        (&format!(r#"{{"id":"a","score":0.5,"deep":{}"#, "[".repeat(100_000)), "limit"),
    ];
    let mut records: Vec<_> = texts.iter().map(|(text, reason)| (text.as_bytes().to_vec(), *reason)).collect();
    records.push((b"{\"id\":\"\xff\xfe\",\"score\":0.5}".into(), "encoding"));
    records
}

#[test]
fn an_invalid_line_is_rejected_and_adjacent_lines_are_accepted() {
    let daemon = DaemonProcess::start("[model.m]");
    for ((invalid, reason), request_count) in generate_invalid_records().into_iter().zip(1..) {
        let body =
            [generate_pairs(1, 0, 0, 0).as_bytes(), &invalid, b"\n", generate_pairs(0, 1, 0, 0).as_bytes()].concat();
        let response = daemon.post_to(&format!("/v1/events?source=case-{request_count}"), &[], body);
        let reply = response.parse_json();
        assert_eq!((response.status, &reply["accepted"], &reply["rejected"]), (200, &json!(2), &json!(1)), "{reply}");
        assert_eq!(reply["errors"][0]["line"], 2);
        let metrics = daemon.scrape_metrics();
        assert_eq!(
            metrics.get_value(&format!("events_rejected_total source=case-{request_count} reason={reason}")),
            1.0,
            "{reply}"
        );
        assert_eq!(
            metrics.get_confusion_matrix("window=1h"),
            [0.0, 0.0, f64::from(request_count), f64::from(request_count)]
        );
        assert_eq!(metrics.sum_values("predictions_waiting") + metrics.sum_values("outcomes_waiting"), 0.0);
        assert_eq!(daemon.post_to("/v1/events", &[], invalid).status, 400, "{reply}");
    }
}

#[test]
fn an_invalid_kafka_record_is_rejected_and_adjacent_records_are_accepted() {
    let kafka = MockKafka::new(&[("events", 1)]);
    let valid = generate_pairs(1, 0, 0, 0).into_bytes();
    let invalid = generate_invalid_records().into_iter();
    let count = generate_invalid_records().len() as f64;
    kafka.send_records("events", 0, invalid.flat_map(|(invalid, _)| [valid.clone(), invalid, valid.clone()]));
    let daemon = DaemonProcess::start(&("[model.m]".to_owned() + &kafka.build_config("['events']")));
    let metrics = daemon.wait_for_metric("confusion window=1h", 2.0 * count);
    assert_eq!(metrics.sum_values("events_rejected_total source=events"), count);
}

#[test]
fn all_rejections_are_counted_but_only_a_sample_is_logged() {
    let daemon = DaemonProcess::start("");
    for _ in 0..20 {
        assert_eq!(daemon.post_to("/v1/events", &[], "nonsense\n".repeat(1000)).parse_json()["rejected"], 1000);
    }
    assert_eq!(daemon.scrape_metrics().get_value("events_rejected_total source=http reason=syntax"), 20_000.0);
    assert_eq!(daemon.get_status()["recent_rejections"].as_array().unwrap().len(), 20);
    assert_eq!(daemon.read_log().matches("rejected a record").count(), 10);
}

#[test]
fn an_invalid_value_appears_only_in_the_http_response() {
    let daemon = DaemonProcess::start("[model.m]");
    for field in ["score", "time", "sample_weight", "censored", "prediction", "outcome", "model"] {
        let mut record = json!({ "id": "private-id", "score": 0.5, "email": "private@example.org" });
        record[field] = "private-value".into();
        assert!(daemon.post_to("/v1/events", &[], record.to_string()).body.contains("private-value"), "{field}");
    }
    daemon.post_to("/v1/events", &[], r#"{"email": private}"#);
    let journal = String::from_utf8_lossy_owned(std::fs::read(daemon.directory.join("data/journal-1")).unwrap());
    for output in [daemon.read_log(), daemon.get("/v1/status").body, daemon.get("/?format=table").body, journal] {
        assert!(!output.contains("private"), "{output}");
    }
}
