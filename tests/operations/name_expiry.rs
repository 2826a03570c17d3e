//! One-off model and source names free their slots.

use recallmon::testing::{
    DAY, EventsRequest, HOUR, IngestBackend, IngestError, MAX_MODELS, Millis, SECOND, get_wall_time,
};
use serde_json::json;

use crate::support::{
    DaemonProcess, START_TIME, TestDaemon, build_cluster_config, generate_pairs, join_lines, start_cluster_kafka,
    wait_until, wait_until_complete,
};

fn build_pair(model: &str, time: Millis) -> String {
    json!({ "model": model, "time": time, "prediction": 1, "outcome": 1 }).to_string()
}

fn build_one_off_pairs(model_count: usize, time: Millis) -> String {
    join_lines((0..model_count).map(|index| build_pair(&format!("job-{index}"), time)))
}

fn list_models(daemon: &TestDaemon) -> Vec<String> {
    let report = daemon.writer.shared().build_report();
    report.models.into_iter().map(|model| model.name).collect()
}

/// Sends 10 positives a second for `duration_seconds`, of which `true_positive_count` are predicted.
fn send_positives(daemon: &mut TestDaemon, model: &str, duration_seconds: usize, true_positive_count: usize) {
    for _ in 0..duration_seconds {
        daemon.advance_time(SECOND);
        let build_event =
            |index| json!({ "model": model, "prediction": u8::from(index < true_positive_count), "outcome": 1 });
        daemon.send_events(join_lines((0..10).map(build_event)));
    }
}

/// Advances by `duration` and two more hours, since a clock step expires nothing until it has lasted an hour.
fn advance_time(daemon: &mut TestDaemon, duration: Millis) {
    daemon.advance_time(duration);
    daemon.advance_time(2 * HOUR);
}

#[test]
fn drained_models_free_their_slots_but_a_collapse_a_baseline_and_a_waiting_id_stay() {
    // A stalled source would hold back the windows.
    let mut daemon = TestDaemon::new("[source.http]\nexpect_every = 'never'");
    send_positives(&mut daemon, "collapsed", 100, 9);
    send_positives(&mut daemon, "collapsed", 20, 1);
    send_positives(&mut daemon, "weekly", 100, 9);
    daemon.send_events(json!({ "model": "waiting", "id": 1, "prediction": 1 }));
    daemon.send_events(build_one_off_pairs(MAX_MODELS - 4, daemon.now()));
    let post_new_model = |daemon: &mut TestDaemon| {
        daemon.post_request(EventsRequest::from_json("http", build_pair("new", daemon.now()).into()))
    };
    daemon.advance_time(HOUR);
    assert_eq!(post_new_model(&mut daemon), Ok(1), "the pairs are still in the window 24h");

    advance_time(&mut daemon, DAY);
    assert_eq!(post_new_model(&mut daemon), Ok(0));
    assert_eq!(list_models(&daemon), ["collapsed", "new", "waiting", "weekly"]);

    advance_time(&mut daemon, 7 * DAY);
    assert_eq!(list_models(&daemon), ["collapsed", "new", "waiting", "weekly"]);
    advance_time(&mut daemon, 100 * DAY);
    assert_eq!(list_models(&daemon), ["collapsed", "new", "weekly"], "their history is within `retention`");
    advance_time(&mut daemon, 300 * DAY);
    assert_eq!(list_models(&daemon), ["collapsed"]);
    assert_eq!(daemon.scrape_metrics().get_value("recall_collapsed class=1"), 1.0);
}

#[test]
fn models_with_only_old_ids_free_their_slots_after_lateness() {
    let mut daemon = TestDaemon::new("");
    let build_event =
        |index| json!({ "model": format!("job-{index}"), "id": 1, "time": START_TIME - 200 * DAY, "score": 1 });
    daemon.send_events(join_lines((1..MAX_MODELS).map(build_event)));
    daemon.advance_time(SECOND);
    advance_time(&mut daemon, 10 * DAY);
    daemon.send_events(build_pair("new", daemon.now()));
    assert_eq!(list_models(&daemon), ["new"]);
}

#[test]
fn a_cluster_expires_drained_models_but_not_one_whose_case_a_join_holds() {
    let kafka = start_cluster_kafka();
    let replica = DaemonProcess::start(&build_cluster_config(&kafka, ""));
    wait_until_complete(&[&replica]);
    let time = get_wall_time() - 3 * DAY;
    replica.send_events(json!({ "model": "held", "id": 1, "time": time, "prediction": 1, "outcome": 1 }).to_string());
    replica.send_events(build_one_off_pairs(MAX_MODELS - 2, time));
    let get_status = |model: &str| replica.get(&format!("/metrics?model={model}")).status;
    wait_until("the one-off models are counted", || get_status("job-0") == 200);
    wait_until("the one-off models expire", || get_status("job-0") == 404);
    wait_until("a new model is admitted", || replica.post_to("/v1/events", &[], build_pair("new", time)).status == 200);
    assert_eq!(get_status("held"), 200);
}

#[test]
fn one_off_source_names_expire_and_a_long_running_source_stays() {
    let mut daemon = TestDaemon::new("");
    for _ in 0..3 {
        daemon.send_events_from("nightly", generate_pairs(1, 0, 0, 0));
        daemon.advance_time(DAY);
    }
    for index in 1..1000 {
        daemon.send_events_from(&format!("pod-{index}"), generate_pairs(1, 0, 0, 0));
    }
    assert_eq!(
        daemon.post_request(EventsRequest::from_json("new", generate_pairs(1, 0, 0, 0).into())),
        Err(IngestError::TooManySources)
    );
    daemon.advance_time(HOUR);
    daemon.send_events_from("new", generate_pairs(1, 0, 0, 0));
    let metrics = daemon.scrape_metrics();
    assert_eq!(metrics.get_value("events_accepted_total source=nightly"), 3.0);
    assert_eq!(metrics.sum_values("events_accepted_total"), 4.0);
    assert_eq!(metrics.select_values("source_stalled").len(), 2);
    assert_eq!(metrics.get_value("pairs_joined"), 1003.0);
}
