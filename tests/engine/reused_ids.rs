//! Ids that name more than one decision: the reason `reused_ids`, and `join = "as_of"`.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use recallmon::testing::{DAY, HOUR, MINUTE};
use serde_json::{Value, json};

use crate::support::{Metrics, START_TIME, TestDaemon, join_lines, run_command, run_eval};

const CONFIG: &str = "[model.m]\nhorizon = '3d'\nwindows = ['90d']\n";
const AS_OF: &str = "join = 'as_of'\n";

/// 500 customers are scored at the start of `day`, and labelled 12 hours later. Recall is 0.9.
fn create_day(day: i64) -> [Vec<Value>; 2] {
    let time = START_TIME + day * DAY;
    let is_positive = |id: i64| (id + day) % 10 == 0;
    let predictions = (0..500).map(|id| json!({ "id": id, "time": time, "prediction": is_positive(id) && id >= 50 }));
    let outcomes = (0..500).map(|id| json!({ "id": id, "time": time + 12 * HOUR, "outcome": is_positive(id) }));
    [predictions.collect(), outcomes.collect()]
}

fn run_days(daemon: &mut TestDaemon, days: std::ops::Range<i64>) {
    for events in days.flat_map(create_day) {
        daemon.send_events(join_lines(events));
        daemon.advance_time(12 * HOUR);
    }
}

#[test]
fn reused_ids_make_the_measures_undefined_and_fail_eval() {
    let events = join_lines((0..10).flat_map(create_day).flatten());
    let result = run_eval(CONFIG, &events, &["--format", "prometheus"]);
    assert!(
        result.exit_code != 0 && result.stderr.contains("as_of") && result.stderr.contains("--field id="),
        "{}",
        result.stderr
    );
    assert!(Metrics::parse(&result.stdout).get_value("recall_ratio window=all class=1").is_nan());

    let mut daemon = TestDaemon::new(CONFIG);
    run_days(&mut daemon, 0..3);
    assert!(daemon.scrape_metrics().get_value("recall_ratio window=90d class=1").is_nan());
    assert!(daemon.get_status().to_string().contains("reused_ids"));
    let refusal = daemon.reload_config(&format!("{CONFIG}{AS_OF}")).unwrap_err().to_string();
    assert!(refusal.contains("--reset-model m"), "{refusal}");
}

#[test]
fn ids_that_are_reused_after_their_cases_expired_are_detected() {
    let mut daemon = TestDaemon::new(CONFIG);
    run_days(&mut daemon, 0..1);
    daemon.advance_time(20 * DAY);
    run_days(&mut daemon, 21..22);
    assert!(daemon.scrape_metrics().get_value("recall_ratio window=90d class=1").is_nan());
}

#[test]
fn retries_under_new_timestamps_are_not_reused_ids() {
    let [predictions, outcomes] = create_day(0);
    let retries = predictions
        .iter()
        .map(|event| json!({ "id": event["id"], "time": START_TIME + HOUR, "prediction": event["prediction"] }));
    let events = join_lines(retries) + &join_lines(&predictions) + &join_lines(outcomes);
    assert_eq!(
        run_eval(CONFIG, &events, &["--format", "prometheus"])
            .parse_metrics()
            .get_value("recall_ratio window=all class=1"),
        0.9
    );
}

#[test]
fn an_id_column_that_is_a_fold_number_is_refused() {
    let table = "id,prediction,outcome\nA,0,0\nA,1,1\nA,0,1\nA,0,0\nB,1,1\nB,1,0\nB,0,1\nB,0,0\n";
    let files = [("folds.csv", table.as_bytes())];
    let result = run_command(&["eval", "folds.csv"], &files);
    assert!(result.exit_code != 0 && result.stderr.contains("--field id="), "{}", result.stderr);
    let metrics =
        run_command(&["eval", "folds.csv", "--field", "id=", "--format", "prometheus"], &files).parse_metrics();
    assert_eq!(metrics.get_confusion_matrix("window=all"), [3.0, 1.0, 2.0, 2.0]);
}

#[test]
fn ids_that_restart_are_detected_and_a_resent_log_is_not() {
    let create_log = |start: i64, shift: i64| {
        join_lines(
            (0..2000)
                .map(|id| json!({ "id": id, "time": start + id, "score": (id + shift) % 10 / 9, "outcome": id % 2 })),
        )
    };
    let exit_code = |second_log: String| run_eval(CONFIG, &(create_log(START_TIME, 0) + &second_log), &[]).exit_code;
    assert_ne!(exit_code(create_log(START_TIME + 2 * DAY, 3)), 0);
    assert_eq!(exit_code(create_log(START_TIME, 0)), 0);
}

#[test]
fn the_as_of_join_gives_each_decision_its_outcome() {
    let expected = [4500.0, 0.0, 50.0, 450.0];
    let events = join_lines((0..10).rev().flat_map(create_day).flatten());
    assert_eq!(
        run_eval(CONFIG, &events, &["--join", "as_of", "--format", "prometheus"])
            .parse_metrics()
            .get_confusion_matrix("window=all"),
        expected
    );

    let directory = tempfile::tempdir().unwrap();
    let config = format!(
        "memory_limit = '1MiB'\ncompact_after = '64KiB'\n{CONFIG}{AS_OF}[model.shadow]\noutcomes_of = 'm'\n[source.http]\nmodel = 'm'"
    );
    for day in 0..10 {
        let mut daemon = TestDaemon::open(&config, Some(directory.path()), START_TIME + day * DAY).unwrap();
        daemon.send_events(json!({ "model": "shadow", "id": 10 - day, "time": daemon.now(), "prediction": 1 }));
        run_days(&mut daemon, day..day + 1);
    }
    let mut daemon = TestDaemon::open(&config, Some(directory.path()), START_TIME + 10 * DAY).unwrap();
    for _ in 0..2 {
        daemon.send_events(&events);
        daemon.advance_time(30 * DAY);
        let metrics = daemon.scrape_metrics();
        assert_eq!(metrics.get_confusion_matrix("model=m window=90d"), expected);
        assert_eq!(metrics.get_confusion_matrix("model=shadow window=90d"), [0.0, 0.0, 0.0, 10.0]);
        assert_eq!(metrics.sum_values("outcomes_waiting") + metrics.sum_values("outcomes_unmatched_total"), 0.0);
    }
}

#[test]
fn held_cases_join_after_the_join_is_changed() {
    let mut daemon = TestDaemon::new(CONFIG);
    daemon.send_events(join_lines(&create_day(0)[0]));
    daemon.advance_time(12 * HOUR);
    daemon.reload_config(&format!("{CONFIG}{AS_OF}")).unwrap();
    daemon.send_events(join_lines(&create_day(0)[1]));
    daemon.advance_time(12 * HOUR);
    daemon.send_events(join_lines(&create_day(1)[0]));
    daemon.advance_time(12 * HOUR);
    daemon.reload_config(CONFIG).unwrap();
    daemon.send_events(join_lines(&create_day(1)[1]));
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=90d"), [900.0, 0.0, 10.0, 90.0]);
}

/// Classes by id and minute.
type Timeline = BTreeMap<(i64, i64), usize>;

fn compute_expected_matrix(predictions: &Timeline, outcomes: &Timeline, horizon_minutes: i64) -> Vec<f64> {
    let mut labels = BTreeMap::new();
    for (&(id, minute), &actual) in outcomes {
        if let Some((&key, _)) = predictions.range((id, minute - horizon_minutes)..=(id, minute)).next_back() {
            labels.insert(key, actual);
        }
    }
    let mut matrix = vec![0.0; 4];
    for (key, actual) in labels.iter() {
        matrix[2 * actual + predictions[key]] += 1.0;
    }
    matrix
}

fn generate_timeline() -> impl Strategy<Value = Timeline> {
    prop::collection::btree_map((0..3_i64, 0..60_i64), 0..2_usize, 1..30)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_as_of_join_does_not_depend_on_order_or_resends(predictions in generate_timeline(), outcomes in generate_timeline(), seed: u64) {
        let config = format!("[model.m]\nhorizon = '10m'\nlateness = '1d'\nwindows = ['24h']\n{AS_OF}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut events = Vec::new();
        for (field, timeline) in [("prediction", &predictions), ("outcome", &outcomes)] {
            for (&(id, minute), class) in timeline {
                let event = json!({ "id": id, "time": START_TIME - HOUR + minute * MINUTE, field: class });
                events.extend(vec![event; rng.usize(1..3)]);
            }
        }
        rng.shuffle(&mut events);
        let mut daemon = TestDaemon::new(&config);
        for batch in events.chunks(5) { daemon.send_events(join_lines(batch)); }
        let batch = run_eval(&config, &join_lines(&events), &["--format", "prometheus"]).parse_metrics();

        let expected = compute_expected_matrix(&predictions, &outcomes, 10);
        prop_assert_eq!(&daemon.scrape_metrics().get_confusion_matrix("window=24h"), &expected);
        prop_assert_eq!(&batch.get_confusion_matrix("window=all"), &expected);
        prop_assert_eq!(daemon.scrape_metrics().sum_values("outcomes_waiting"), batch.sum_values("outcomes_unmatched_total"));
    }
}
