//! Retractions in a single daemon, on the virtual clock. `RECALLMON_RETRACTION_SEEDS` lengthens the property test.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use recallmon::testing::{
    BackfillOptions, DAY, EventsRequest, HOUR, IngestBackend, IngestRequest, MINUTE, Millis, RetractionScope,
};
use serde_json::{Value, json};

use crate::support::{START_TIME, TestDaemon, join_lines};

const CONFIG: &str = "[model.m]\nhorizon = '2d'\nwindows = ['30d']\nsegments = ['country']\n";

/// These record what the daemon has received, and when. Prometheus's counters must never decrease.
const CUMULATIVE_SUFFIXES: [&str; 3] = ["_total", "_timestamp_seconds", "_bytes"];

/// A request that can be sent, and then retracted.
#[derive(Clone, Debug)]
struct Export {
    source: &'static str,
    rows: Vec<Value>,
    /// With `Some`, it is a backfill.
    part_id: Option<String>,
    known_at: Option<Millis>,
}

impl Export {
    fn new(rows: impl IntoIterator<Item = Value>) -> Self {
        Self { source: "http", rows: rows.into_iter().collect(), part_id: None, known_at: None }
    }

    /// Returns the `retraction` of the response.
    fn post(&self, daemon: &mut TestDaemon, retract: Option<RetractionScope>) -> Value {
        let create_options = |part_id: &String| BackfillOptions {
            part_id: Some(part_id.clone()),
            known_at: self.known_at,
            ..BackfillOptions::default()
        };
        let request = EventsRequest {
            backfill: self.part_id.as_ref().map(create_options),
            retract,
            ..EventsRequest::from_json(self.source, join_lines(&self.rows).into_bytes())
        };
        let shared = daemon.writer.shared();
        let (batch, response) =
            request.decode_body(shared.decode_context.borrow().clone(), shared.clock.read_time()).unwrap();
        assert_eq!(response.rejected_count, 0, "{:?}", response.errors);
        let retraction = batch.get_retraction().cloned();
        let (request, result_receiver) = IngestRequest::new(batch);
        daemon.writer.ingest_requests(vec![request]);
        result_receiver.blocking_recv().unwrap().0.unwrap();
        json!(response.with_retraction_results(retraction, self.rows.len()))["retraction"].take()
    }

    fn send(&self, daemon: &mut TestDaemon) {
        self.post(daemon, None);
    }

    /// Returns the number of events with each result.
    fn retract(&self, daemon: &mut TestDaemon) -> Value {
        count_results(&self.post(daemon, Some(RetractionScope::Delivery)))
    }
}

fn count_results(summary: &Value) -> Value {
    let mut counts = json!({ "withdrawn": summary["withdrawn"] });
    for events in summary["not_withdrawn"].as_array().unwrap() {
        counts[events["code"].as_str().unwrap()] = events["count"].clone();
    }
    counts
}

/// TN, FP, FN and TP.
fn get_matrix(daemon: &TestDaemon) -> Vec<f64> {
    daemon.scrape_metrics().get_confusion_matrix("window=30d")
}

/// Every series of a model that is not cumulative, rounded to 9 decimals.
fn collect_series(daemon: &TestDaemon) -> BTreeMap<String, String> {
    let samples = daemon.scrape_metrics().0.into_iter().filter(|sample| {
        sample.labels.contains_key("model") && !CUMULATIVE_SUFFIXES.iter().any(|suffix| sample.name.ends_with(suffix))
    });
    samples.map(|sample| (format!("{} {:?}", sample.name, sample.labels), format!("{:.9}", sample.value))).collect()
}

/// Describes each series that differs, `delay` milliseconds after the retracted events were sent.
fn list_differences(
    actual: &BTreeMap<String, String>,
    expected: &BTreeMap<String, String>,
    delay: Millis,
) -> Vec<String> {
    let names = BTreeSet::from_iter(expected.keys().chain(actual.keys()));
    let names = names.into_iter().filter(|name| expected.get(*name) != actual.get(*name));
    // The histograms of label delays decay every hour, and a retraction subtracts an undecayed count.
    let names = names.filter(|name| delay < HOUR || !name.starts_with("label_delay"));
    names.map(|name| format!("{name}: {:?}, not {:?}", actual.get(name), expected.get(name))).collect()
}

/// Generates events among few ids and times, so that they repeat, tie with, correct and displace each other.
fn generate_export(rng: &mut Rng, now: Millis, id_count: u32) -> Export {
    let is_backfill = rng.bool();
    let generate_row = |_| {
        let is_challenger = rng.u8(..5) == 0;
        let mut row = json!({ "model": if is_challenger { "challenger" } else { "m" }, "id": rng.u32(..id_count) });
        if rng.u8(..4) > 0 {
            row["time"] = (START_TIME - rng.i64(1..6) * HOUR).into();
        }
        if rng.u8(..4) == 0 {
            row["sample_weight"] = 2.5.into();
        }
        let kind = if is_challenger { 0 } else { rng.u8(..6) };
        if kind <= 2 {
            row["score"] = [0.2, 0.6, 0.9][rng.usize(..3)].into();
            row["country"] = ["BR", "KR"][rng.usize(..2)].into();
        }
        if kind >= 2 {
            row["outcome"] = rng.u8(..2).into();
        }
        if kind == 2 && rng.bool() {
            row.as_object_mut().unwrap().remove("id");
        }
        row
    };
    let rows = (0..60).map(generate_row).collect();
    Export {
        source: ["http", "reviews", "chargebacks"][rng.usize(..3)],
        rows,
        part_id: is_backfill.then(|| rng.u64(..).to_string()),
        known_at: (is_backfill && rng.bool()).then_some(now),
    }
}

#[test]
fn sending_any_events_and_retracting_them_leaves_every_series_unchanged() {
    let settings = ["horizon = '2d'", "horizon = '2d'\njoin = 'as_of'", "horizon = '12h'\ndefault_outcome = 0"];
    let mut failures = Vec::new();
    for seed in 0..std::env::var("RECALLMON_RETRACTION_SEEDS").map_or(60, |count| count.parse().unwrap()) {
        let config = format!(
            "[model.m]\nwindows = ['30d', 'last 200']\nsegments = ['country']\nlabel_policy = 'complete'\n{}\n\
             [model.challenger]\noutcomes_of = 'm'\nthreshold = 0.7\n",
            settings[seed % settings.len()]
        );
        let mut rng = Rng::with_seed(seed as u64);
        let directory = tempfile::tempdir().unwrap();
        let mut daemons =
            [None, Some(directory.path())].map(|path| TestDaemon::open(&config, path, START_TIME).unwrap());
        let id_count = [10, 40, 150][rng.usize(..3)];
        for _ in 0..3 {
            let export = generate_export(&mut rng, daemons[0].now(), id_count);
            for daemon in &mut daemons {
                export.send(daemon);
                daemon.advance_time(MINUTE);
            }
        }

        let [mut reference, mut daemon] = daemons;
        let exports = Vec::from_iter((0..rng.usize(1..=2)).map(|_| generate_export(&mut rng, daemon.now(), id_count)));
        for export in &exports {
            export.send(&mut daemon);
        }
        assert_ne!(collect_series(&daemon), collect_series(&reference));
        // Within the longer delay, defaults become due.
        let delay = [MINUTE, 8 * HOUR][rng.usize(..2)];
        for daemon in [&mut reference, &mut daemon] {
            daemon.advance_time(delay);
        }
        for export in exports.iter().rev() {
            export.retract(&mut daemon);
        }
        if rng.bool() {
            let now = daemon.now();
            drop(daemon);
            daemon = TestDaemon::open(&config, Some(directory.path()), now).unwrap();
        }
        for daemon in [&mut reference, &mut daemon] {
            daemon.advance_time(MINUTE);
        }
        let [expected, actual] = [&reference, &daemon].map(collect_series);
        let differences = list_differences(&actual, &expected, delay).into_iter();
        failures.extend(differences.take(3).map(|difference| format!("seed {seed}: {difference}")));
    }
    assert!(failures.is_empty(), "{}", join_lines(failures));
}

fn create_predictions(scores: &[f64]) -> Export {
    let create_row = |(id, score)| json!({ "id": id, "time": START_TIME - HOUR, "score": score, "country": "BR" });
    Export::new(scores.iter().enumerate().map(create_row))
}

fn create_labels(classes: &[u8], time: Option<Millis>) -> Export {
    Export::new(classes.iter().enumerate().map(|(id, class)| json!({ "id": id, "time": time, "outcome": class })))
}

#[test]
fn a_bad_export_is_withdrawn_once_however_often_it_was_sent_or_retracted() {
    for time in [Some(START_TIME - MINUTE), None] {
        let mut daemon = TestDaemon::new(CONFIG);
        create_predictions(&[0.9, 0.9, 0.1]).send(&mut daemon);
        create_labels(&[1, 1, 0], time).send(&mut daemon);
        let bad_export = create_labels(&[0, 0, 0], time);
        for _ in 0..2 {
            daemon.advance_time(MINUTE);
            bad_export.send(&mut daemon);
        }
        assert_eq!(get_matrix(&daemon), [1.0, 2.0, 0.0, 0.0]);
        assert_eq!(bad_export.retract(&mut daemon), json!({ "withdrawn": 2, "other_copies": 1 }));
        assert_eq!(bad_export.retract(&mut daemon), json!({ "withdrawn": 0, "already_retracted": 3 }));
        assert_eq!(get_matrix(&daemon), [1.0, 0.0, 0.0, 2.0]);

        let summary = bad_export.post(&mut daemon, Some(RetractionScope::AllCopies));
        assert_eq!(count_results(&summary), json!({ "withdrawn": 1, "not_found": 2 }));
        assert_eq!(summary["not_withdrawn"][0]["ids"], json!(["1", "0"]));
        assert_eq!(get_matrix(&daemon), [0.0, 0.0, 0.0, 2.0]);
    }
}

/// Returns the series of the alarm and of the windows, and the history by hour.
fn collect_alarm_and_history(daemon: &TestDaemon) -> (BTreeMap<String, String>, String) {
    let parameters = vec![("step".to_owned(), "1h".to_owned())];
    (collect_series(daemon), daemon.writer.shared().query_history(parameters).unwrap().1)
}

#[test]
fn retracting_an_export_that_fired_the_alarm_restores_the_alarm_the_baseline_and_the_history() {
    const CASE_COUNT: i64 = 6000;
    let compute_time = |id: i64| START_TIME - (CASE_COUNT - id) * 20_000;
    // Every fourth case is a positive, and recall is 0.9.
    let create_case = |id: i64| {
        let is_positive = id % 4 == 0;
        let (prediction, country) = (is_positive && id % 40 != 0, ["BR", "KR", "DE"][id as usize % 3]);
        json!({ "id": id, "time": compute_time(id), "prediction": prediction, "outcome": is_positive, "country": country })
    };
    let cases = Export::new((0..CASE_COUNT).map(create_case));
    // The export labels the cases of some hours as positive: the latest ones, or ones that healthy hours follow.
    for (bad_ids, is_ongoing) in [(5000..CASE_COUNT, true), (3000..4000, false)] {
        for (delay, known_at) in [(MINUTE, None), (MINUTE, Some(START_TIME)), (5 * HOUR, None)] {
            let directory = tempfile::tempdir().unwrap();
            let mut reference = TestDaemon::new(CONFIG);
            let mut daemon = TestDaemon::open(CONFIG, Some(directory.path()), START_TIME).unwrap();
            let create_label = |id| json!({ "id": id, "time": compute_time(id), "outcome": 1 });
            let part_id = known_at.map(|_| "bad".to_owned());
            let bad_export = Export { part_id, known_at, ..Export::new(bad_ids.clone().map(create_label)) };
            for daemon in [&mut reference, &mut daemon] {
                cases.send(daemon);
                daemon.advance_time(MINUTE);
            }
            bad_export.send(&mut daemon);
            for daemon in [&mut reference, &mut daemon] {
                daemon.advance_time(delay);
            }
            let context = format!("{bad_ids:?}, {delay} ms, known at {known_at:?}");
            let get_collapses = |daemon: &TestDaemon| daemon.get_status()["collapses"].take();
            assert_ne!(get_collapses(&daemon), json!([]), "{context}");
            assert!(!is_ongoing || daemon.scrape_metrics().get_value("recall_collapsed class=1") == 1.0, "{context}");

            bad_export.retract(&mut daemon);
            for daemon in [&mut reference, &mut daemon] {
                daemon.advance_time(MINUTE);
            }
            daemon.scrape_metrics().assert_near("recall_baseline_ratio class=1", 0.9, 0.001);
            let (expected_series, expected_history) = collect_alarm_and_history(&reference);
            let (series, history) = collect_alarm_and_history(&daemon);
            assert_eq!(list_differences(&series, &expected_series, delay), [""; 0], "{context}");
            assert_eq!(history, expected_history, "{context}");
            assert_eq!(get_collapses(&daemon), json!([]), "{context}");

            let now = daemon.now();
            drop(daemon);
            let daemon = TestDaemon::open(CONFIG, Some(directory.path()), now).unwrap();
            assert!(collect_alarm_and_history(&daemon) == (series, history), "after a restart: {context}");
        }
    }
}

#[test]
fn a_dropped_resend_is_withdrawn_from_the_outcome_that_counted_it() {
    let create_label = |class: u8, time: Option<Millis>| json!({ "id": 0, "time": time, "outcome": class });
    let mut daemon = TestDaemon::new(CONFIG);
    create_predictions(&[0.9]).send(&mut daemon);
    // The second row supersedes the first.
    let labels = Export { source: "reviews", ..Export::new([create_label(1, None), create_label(0, None)]) };
    labels.send(&mut daemon);
    daemon.advance_time(MINUTE);
    // The second row repeats the first, and equals the superseded one.
    let rows = vec![create_label(1, Some(START_TIME - MINUTE)), create_label(1, None)];
    let bad_export = Export { rows, part_id: Some("bad".into()), known_at: Some(daemon.now()), ..labels };
    bad_export.send(&mut daemon);
    assert_eq!(get_matrix(&daemon), [0.0, 0.0, 0.0, 1.0]);
    bad_export.retract(&mut daemon);
    assert_eq!(get_matrix(&daemon), [0.0, 1.0, 0.0, 0.0]);
}

#[test]
fn an_outcome_and_its_dropped_resend_are_withdrawn_in_either_order() {
    let mut daemon = TestDaemon::new(CONFIG);
    create_predictions(&[0.9]).send(&mut daemon);
    for order in [[0, 1], [1, 0]] {
        let part_id = Some(format!("{order:?}"));
        let backfill = Export { part_id, known_at: Some(daemon.now()), ..create_labels(&[0], Some(START_TIME)) };
        let exports = [backfill, Export { source: "reviews", ..create_labels(&[0], None) }];
        for export in &exports {
            export.send(&mut daemon);
            daemon.advance_time(MINUTE);
        }
        let false_positives = order.map(|index| {
            exports[index].retract(&mut daemon);
            get_matrix(&daemon)[1]
        });
        assert_eq!(false_positives, [1.0, 0.0], "{order:?}");
    }
}

#[test]
fn retracting_and_resending_predictions_corrects_a_wrong_threshold_in_either_direction() {
    for wrong_threshold in [0.1, 0.95] {
        for is_same_body in [true, false] {
            let mut daemon = TestDaemon::new(&format!("{CONFIG}threshold = {wrong_threshold}"));
            let mut predictions = create_predictions(&[0.9, 0.7, 0.2]);
            predictions.send(&mut daemon);
            create_labels(&[1, 1, 0], Some(START_TIME)).send(&mut daemon);
            daemon.reload_config(&format!("{CONFIG}threshold = 0.5")).unwrap();
            if !is_same_body {
                predictions.rows.reverse();
            }
            assert_eq!(predictions.retract(&mut daemon), json!({ "withdrawn": 3 }));
            assert_eq!(daemon.scrape_metrics().sum_values("outcomes_waiting"), 3.0);
            predictions.send(&mut daemon);
            assert_eq!(get_matrix(&daemon), [1.0, 0.0, 0.0, 2.0], "threshold {wrong_threshold}");
        }
    }
}

#[test]
fn of_expired_cases_only_those_that_one_unchanged_row_made_are_withdrawn() {
    let create_row = |id| json!({ "id": id, "time": START_TIME - HOUR, "score": 0.6, "outcome": 1, "country": "KR" });
    let [rows, redecoded_rows] = [10..13, 20..24].map(|ids| Export::new(ids.map(create_row)));
    let labels = create_labels(&[0], Some(START_TIME));
    let mut daemon = TestDaemon::new(&format!("{CONFIG}lateness = '1h'"));
    for export in [&create_predictions(&[0.9]), &labels, &rows, &redecoded_rows] {
        export.send(&mut daemon);
    }
    daemon.advance_time(3 * DAY);

    assert_eq!(labels.retract(&mut daemon), json!({ "withdrawn": 0, "expired": 1 }));
    assert_eq!(rows.retract(&mut daemon), json!({ "withdrawn": 3 }));
    assert_eq!(get_matrix(&daemon), [0.0, 1.0, 0.0, 4.0]);
    daemon.reload_config(&format!("{CONFIG}lateness = '1h'\nthreshold = 0.7")).unwrap();
    assert_eq!(redecoded_rows.retract(&mut daemon), json!({ "withdrawn": 0, "expired": 4 }));
    rows.send(&mut daemon);
    assert_eq!(get_matrix(&daemon), [0.0, 1.0, 3.0, 4.0]);
}

#[test]
fn a_pair_without_an_id_is_withdrawn_only_by_the_body_that_sent_it() {
    let mut daemon = TestDaemon::new(CONFIG);
    let pair = json!({ "prediction": 1, "outcome": 1 });
    let export = Export::new([pair.clone(), pair.clone()]);
    export.send(&mut daemon);
    daemon.advance_time(DAY);
    assert_eq!(Export::new([pair]).retract(&mut daemon), json!({ "withdrawn": 0, "missing_id": 1 }));
    assert_eq!(export.retract(&mut daemon), json!({ "withdrawn": 2 }));
    assert_eq!(get_matrix(&daemon), [0.0; 4]);
}

#[test]
fn retracting_different_predictions_of_known_ids_ends_the_warning_of_reused_ids() {
    let mut daemon = TestDaemon::new(CONFIG);
    create_predictions(&[0.9; 50]).send(&mut daemon);
    let wrong_predictions = create_predictions(&[0.1; 50]);
    wrong_predictions.send(&mut daemon);
    let has_warning =
        |daemon: &TestDaemon| daemon.scrape_metrics().select_values("undefined_info reason=reused_ids").contains(&1.0);
    assert!(has_warning(&daemon));
    wrong_predictions.retract(&mut daemon);
    assert!(!has_warning(&daemon));
}
