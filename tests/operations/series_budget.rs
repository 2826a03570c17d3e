//! Reports stay within `max_series`, and say what they omit.

use recallmon::testing::{IngestBackend, ReportFormat, SECOND};
use serde_json::{Value, json};

use crate::support::{
    DaemonProcess, Metrics, TestDaemon, build_cluster_config, join_lines, run_eval, start_cluster_kafka,
    wait_until_complete,
};

fn build_config(class_count: usize) -> String {
    format!("[model.m]\nclasses = {:?}\nsegments = ['user']\n", Vec::from_iter(0..class_count))
}

fn render_report(daemon: &TestDaemon, format: ReportFormat) -> String {
    daemon.writer.shared().build_report().render(format)
}

/// User `n` has `n` pairs.
fn build_users(user_count: usize) -> String {
    let build_events = |user| vec![json!({ "prediction": 1, "outcome": 1, "user": user }); user];
    join_lines((1..=user_count).flat_map(build_events))
}

/// Asserts that the largest of 40 users fill a budget of 1,000 series.
#[track_caller]
fn assert_largest_users_fill_budget(metrics: &Metrics) {
    assert!((1000 - 66..=1000).contains(&metrics.0.len()), "{} series", metrics.0.len());
    let omitted_count = metrics.get_value("segments_omitted") as usize;
    for user in 1..=40 {
        let is_exported = !metrics.select_values(&format!("segment_support segment={user}")).is_empty();
        assert_eq!(is_exported, user > omitted_count, "user {user}");
    }
    assert_eq!(metrics.sum_values("confusion window=1h"), 820.0);
}

#[test]
fn a_user_id_as_segment_of_100_classes_stays_within_the_default_budget() {
    let mut daemon = TestDaemon::new(&build_config(100));
    daemon.send_events(join_lines(
        (0..8000).map(|user| json!({ "prediction": user % 100, "outcome": user % 50, "user": user })),
    ));
    let metrics = daemon.scrape_metrics();
    assert!((97_000..=100_000).contains(&metrics.0.len()), "{} series", metrics.0.len());
    let exported_count = metrics.select_values("segment_accuracy_ratio window=1h").len() as f64;
    assert_eq!(exported_count + metrics.get_value("segments_omitted model=m"), 8000.0);
    assert_eq!(metrics.get_confusion_matrix("window=1h"), [80.0; 100]);
    assert_eq!(metrics.get_value("accuracy_ratio window=1h"), 0.5);

    let status = daemon.get_status();
    let listed_count = status["models"][0]["segments"].as_array().unwrap().len();
    assert!(listed_count > 40 && status["omitted"]["segments"] == 8000 - listed_count, "{}", status["omitted"]);
    assert!(
        render_report(&daemon, ReportFormat::Table)
            .ends_with("`max_series`: 0 models, 4000 segments, 0 confusion cells\n")
    );
}

#[test]
fn the_smallest_segments_are_omitted_by_a_daemon_and_by_eval() {
    let config = format!("max_series = 1000\n{}", build_config(2));
    let mut daemon = TestDaemon::new(&config);
    daemon.send_events(build_users(40));
    assert_largest_users_fill_budget(&daemon.scrape_metrics());
    daemon.reload_config(&build_config(2)).unwrap();
    assert_eq!(daemon.scrape_metrics().get_value("segments_omitted"), 0.0);

    let scrape = run_eval(&config, &build_users(40), &["--format", "prometheus"]).parse_metrics();
    assert!(scrape.0.len() <= 1000 && scrape.get_value("segments_omitted") > 0.0);
    let report = run_eval(&config, &build_users(40), &["--format", "json"]).parse_json();
    assert_eq!(report["models"][0]["segments"].as_array().unwrap().len(), 40);
}

#[test]
fn the_smallest_segments_are_omitted_by_a_cluster() {
    let kafka = start_cluster_kafka();
    let replica =
        DaemonProcess::start(&build_cluster_config(&kafka, &format!("max_series = 1000\n{}", build_config(2))));
    wait_until_complete(&[&replica]);
    replica.send_events(build_users(40));
    assert_largest_users_fill_budget(&replica.wait_for_metric("pairs_joined", 820.0));
}

#[test]
fn a_collapsed_segment_is_exported_although_it_is_the_smallest_and_the_budget_is_spent() {
    let mut daemon = TestDaemon::new(&format!("max_series = 1\n{}", build_config(2)));
    for step in 0..130 {
        let true_positive_count = if step < 100 { 9 } else { 0 };
        let build_event =
            |user, is_true_positive| json!({ "prediction": u8::from(is_true_positive), "outcome": 1, "user": user });
        daemon.advance_time(SECOND);
        daemon.send_events(join_lines((0..10).map(|index| build_event("small", index < true_positive_count))));
        daemon.send_events(join_lines((0..30).map(|index| build_event("large", index % 10 < 9))));
    }
    let metrics = daemon.scrape_metrics();
    assert_eq!(metrics.get_value("segment_recall_collapsed segment=small"), 1.0);
    assert_eq!(metrics.select_values("segment_support window=1h class=1"), [1300.0]);
    assert_eq!(metrics.get_value("segments_omitted"), 1.0);
    let detail: Value = serde_json::from_str(&render_report(&daemon, ReportFormat::Detail)).unwrap();
    assert_eq!(detail["models"][0]["windows"][0]["segments"][0]["segment"], "small");
    assert_eq!(detail["omitted"]["segments"], 1);
}

#[test]
fn empty_cells_are_exported_up_to_10_classes() {
    for (class_count, expected_count) in [(10, 100), (11, 1)] {
        let mut daemon = TestDaemon::new(&build_config(class_count));
        daemon.send_events(json!({ "prediction": 1, "outcome": 2 }));
        assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=1h").len(), expected_count);
    }
}

#[test]
fn the_cells_of_1000_classes_are_omitted_past_the_budget_and_the_measures_stay() {
    let mut daemon = TestDaemon::new(&build_config(1000));
    let build_event = |index: usize| json!({ "outcome": index % 1000, "prediction": (index + index / 1000) % 1000 });
    daemon.send_events(join_lines((0..40_000).map(build_event)));
    let metrics = daemon.scrape_metrics();
    assert!(metrics.0.len() <= 100_000, "{} series", metrics.0.len());
    // Three windows, and `pairs_added_total`.
    assert_eq!(metrics.get_value("confusion_cells_omitted"), 160_000.0);
    assert_eq!(metrics.get_value("recall_ratio window=1h class=7"), 1.0 / 40.0);
    let status = daemon.get_status();
    assert_eq!(status["models"][0]["windows"][0]["confusion"], Value::Null);
    assert_eq!(status["omitted"]["confusion_cells"], 160_000);
}

#[test]
fn the_smallest_models_are_omitted_past_ten_times_the_budget() {
    let classes = Vec::from_iter(0..1000);
    let mut daemon =
        TestDaemon::new(&join_lines((0..20).map(|index| format!("[model.m{index}]\nclasses = {classes:?}"))));
    let build_events =
        |index: usize| vec![json!({ "model": format!("m{index}"), "prediction": 1, "outcome": 1 }); index + 1];
    daemon.send_events(join_lines((0..20).flat_map(build_events)));
    let table = render_report(&daemon, ReportFormat::Table);
    let omitted = Vec::from_iter((0..20).filter(|index| !table.contains(&format!("Model m{index}\n"))));
    assert_eq!(omitted, [0, 1, 2, 3]);
    assert!(table.ends_with("4 models, 0 segments, 0 confusion cells\n"));
}
