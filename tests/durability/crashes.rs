//! Graceful shutdowns, crashes, and the client retries that follow them.

use serde_json::json;

use crate::raw_http::RawConnection;
use crate::support::{DaemonProcess, MockKafka, generate_pairs, wait_until};

#[test]
fn a_waiting_prediction_survives_a_kill() {
    let directory = tempfile::tempdir().unwrap();
    DaemonProcess::start_in(directory.path(), "").send_events(json!({ "id": "a", "score": 0.1 }).to_string());
    let daemon = DaemonProcess::start_in(directory.path(), "");
    daemon.send_events(json!({ "id": "a", "outcome": 1 }).to_string());
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=1h"), [0.0, 0.0, 1.0, 0.0]);
}

#[test]
fn a_retry_with_the_same_key_counts_once() {
    let directory = tempfile::tempdir().unwrap();
    let post_with_key =
        |daemon: &DaemonProcess, key, body: &str| daemon.post_to("/v1/events", &[("Idempotency-Key", key)], body);
    let body = generate_pairs(2, 1, 0, 0) + "not JSON\n";
    let daemon = DaemonProcess::start_in(directory.path(), "");
    let replies: Vec<String> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(|| post_with_key(&daemon, "one", &body).body)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    drop(daemon);

    let daemon = DaemonProcess::start_in(directory.path(), "");
    let retry = post_with_key(&daemon, "one", &body);
    assert_eq!((retry.status, &retry.parse_json()["accepted"]), (200, &json!(3)));
    assert_eq!(replies, vec![retry.body; 8]);
    assert_eq!(post_with_key(&daemon, "one", &generate_pairs(0, 0, 9, 0)).status, 422);
    assert_eq!(post_with_key(&daemon, "two", &generate_pairs(0, 0, 0, 4)).status, 200);
    let metrics = daemon.scrape_metrics();
    assert_eq!(
        (metrics.get_confusion_matrix("window=1h"), metrics.sum_values("events_rejected_total")),
        (vec![4.0, 0.0, 1.0, 2.0], 1.0)
    );
}

#[test]
fn sigterm_completes_in_flight_requests_and_exits_0_while_the_broker_is_down() {
    let kafka = MockKafka::new(&[("events", 1)]);
    let directory = tempfile::tempdir().unwrap();
    kafka.send_records("events", 0, [generate_pairs(0, 1, 0, 0)]);
    let mut daemon = DaemonProcess::start_in(directory.path(), &kafka.build_config("['events']"));
    daemon.wait_for_metric("events_accepted_total", 1.0);
    kafka.cluster().broker_down(1).unwrap();
    let body = generate_pairs(3, 0, 0, 0);
    let mut sender = RawConnection::begin_post(&daemon, body.len());
    daemon.send_signal("TERM");
    wait_until("the daemon is stopping", || daemon.read_log().contains("stopping"));
    sender.write(body);
    assert_eq!(sender.read_status(), 200);
    assert_eq!(daemon.process.wait().unwrap().code(), Some(0), "{}", daemon.read_log());

    let metrics = DaemonProcess::start_in(directory.path(), "").scrape_metrics();
    assert_eq!(
        (metrics.get_confusion_matrix("window=1h"), metrics.get_value("journal_cut_bytes")),
        (vec![0.0, 0.0, 1.0, 3.0], 0.0)
    );
}

#[test]
fn a_client_that_disconnects_mid_body_stores_nothing() {
    let daemon = DaemonProcess::start("");
    let body = generate_pairs(10, 0, 0, 0);
    RawConnection::begin_post(&daemon, 2 * body.len()).write(body);
    let metrics = daemon.wait_for_metric("http_requests_refused_total code=400", 1.0);
    assert_eq!(metrics.sum_values("events_accepted_total"), 0.0);
}
