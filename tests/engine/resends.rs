//! Resends and updates of events, also after their cases have expired. All on the virtual clock.

use recallmon::testing::{BackfillOptions, DAY, EventsRequest, HOUR, MINUTE, Millis};
use serde_json::{Value, json};

use crate::support::{START_TIME, TestDaemon, join_lines, run_command, run_eval};

const CONFIG: &str = "[model.m]\nhorizon = '7d'\nwindows = ['24h', '90d']\n";
const ROWS_PER_DAY: i64 = 125;
const DAY_COUNT: i64 = 30;

/// Every fifth row is positive, and 8% of the positives are missed.
fn create_row(id: i64, fields: &[&str]) -> Value {
    let is_positive = id % 5 == 0;
    let mut row = json!({
        "time": START_TIME + id / ROWS_PER_DAY * DAY + id % ROWS_PER_DAY,
        "prediction": is_positive && id % 125 >= 10,
        "outcome": is_positive,
    });
    row.as_object_mut().unwrap().retain(|name, _| fields.contains(&name.as_str()));
    row["id"] = id.into();
    row
}

fn send_backfill(daemon: &mut TestDaemon, source: &str, rows: impl IntoIterator<Item = Value>) {
    let options = BackfillOptions { known_at: Some(daemon.now()), ..BackfillOptions::default() };
    let request =
        EventsRequest { backfill: Some(options), ..EventsRequest::from_json(source, join_lines(rows).into_bytes()) };
    assert_eq!(daemon.post_request(request), Ok(0));
}

#[test]
fn a_nightly_full_export_counts_each_row_once() {
    let exports: [&[&str]; 4] =
        [&["time", "prediction", "outcome"], &["prediction", "outcome"], &["time", "outcome"], &["outcome"]];
    for fields in exports {
        let directory = tempfile::tempdir().unwrap();
        let mut daemon = TestDaemon::open(CONFIG, Some(directory.path()), START_TIME).unwrap();
        for day in 0..DAY_COUNT {
            daemon.advance_time(HOUR);
            let end = (day + 1) * ROWS_PER_DAY;
            if !fields.contains(&"prediction") {
                daemon.send_events(join_lines(
                    (end - ROWS_PER_DAY..end).map(|id| create_row(id, &["time", "prediction"])),
                ));
            }
            daemon.send_events(join_lines((0..end).map(|id| create_row(id, fields))));
            daemon.advance_time(23 * HOUR);
            if day % 10 == 9 {
                drop(daemon);
                daemon = TestDaemon::open(CONFIG, Some(directory.path()), START_TIME + (day + 1) * DAY).unwrap();
            }
        }
        let metrics = daemon.scrape_metrics();
        assert_eq!(metrics.get_confusion_matrix("window=90d"), [3000.0, 0.0, 60.0, 690.0], "{fields:?}");
        assert_eq!(metrics.get_value("pairs_joined"), 3750.0, "{fields:?}");
        assert_eq!(metrics.get_value("recall_ratio window=90d class=1"), 0.92, "{fields:?}");
        for family in ["outcomes_late_total", "outcomes_unmatched_total", "outcomes_waiting", "recall_collapsed"] {
            assert_eq!(metrics.sum_values(family), 0.0, "{family} with {fields:?}");
        }
    }
}

#[test]
fn fingerprints_on_disk_survive_a_restart_and_last_for_the_retention() {
    let config =
        "retention = '10d'\n[model.m]\nhorizon = '1h'\nwindows = ['90d']\n[source.http]\nexpect_every = 'never'";
    let directory = tempfile::tempdir().unwrap();
    let export =
        |step: usize| join_lines((0..130_000).step_by(step).map(|id| create_row(id, &["prediction", "outcome"])));
    let mut daemon = TestDaemon::open(config, Some(directory.path()), START_TIME).unwrap();
    daemon.send_events(export(1));
    daemon.advance_time(DAY);
    assert!(daemon.scrape_metrics().get_value("state_bytes") < 1.5e6);
    drop(daemon);

    let mut daemon = TestDaemon::open(config, Some(directory.path()), START_TIME + DAY).unwrap();
    daemon.advance_time(9 * DAY);
    daemon.send_events(export(100));
    assert_eq!(daemon.scrape_metrics().get_value("pairs_joined"), 130_000.0);

    // Only the ids that were resent have been renewed.
    daemon.advance_time(5 * DAY);
    daemon.send_events(export(50));
    let pair_count = daemon.scrape_metrics().get_value("pairs_joined");
    assert!((131_000.0..=131_300.0).contains(&pair_count), "{pair_count}");
}

#[test]
fn an_outcome_after_expiry_is_late_once() {
    let mut daemon = TestDaemon::new(CONFIG);
    daemon.send_events(json!({ "id": 1, "time": START_TIME, "prediction": 0 }));
    daemon.advance_time(20 * DAY);
    for _ in 0..3 {
        daemon.send_events(json!({ "id": 1, "outcome": 1 }));
    }
    assert_eq!(daemon.scrape_metrics().select_values("outcomes_late_total"), [0.0, 1.0]);
}

#[test]
fn an_export_that_is_dated_by_its_own_time_counts_once() {
    let mut daemon = TestDaemon::new(CONFIG);
    for _ in 0..3 {
        let export = (0..250).map(|id| {
            let mut row = create_row(id, &["prediction", "outcome"]);
            row["time"] = daemon.now().into();
            row
        });
        daemon.send_events(join_lines(export));
        daemon.advance_time(20 * DAY);
    }
    let metrics = daemon.scrape_metrics();
    assert_eq!(
        [metrics.get_value("pairs_joined"), metrics.get_value("recall_ratio window=90d class=1")],
        [250.0, 0.92]
    );
}

#[test]
fn repeating_undated_outcomes_does_not_grow_the_state() {
    let mut daemon = TestDaemon::new("[model.m]\nhorizon = '90d'");
    daemon.send_events(join_lines((0..3000).map(|id| create_row(id, &["prediction"]))));
    let mut state_bytes = Vec::new();
    for _ in 0..64 {
        daemon.send_events(join_lines((0..3000).map(|id| create_row(id, &["outcome"]))));
        daemon.advance_time(DAY);
        state_bytes.push(daemon.scrape_metrics().get_value("state_bytes"));
    }
    assert!(state_bytes[63] <= state_bytes[1], "{state_bytes:?}");
    assert_eq!(daemon.scrape_metrics().get_value("duplicates_total"), 63.0 * 3000.0);
}

#[test]
fn a_repeated_export_of_reviews_does_not_undo_chargebacks() {
    let review_time = Some(START_TIME + MINUTE);
    let cases: [(Option<Millis>, Option<Millis>); 3] =
        [(None, None), (review_time, review_time), (review_time, Some(START_TIME + DAY))];
    for (review_time, chargeback_time) in cases {
        for [reviews_source, chargebacks_source] in [["http", "http"], ["reviews", "chargebacks"]] {
            let mut daemon = TestDaemon::new(CONFIG);
            daemon.send_events(join_lines((0..100).map(|id| json!({ "id": id, "prediction": id < 50 }))));
            let generate_reviews = || (0..100).map(|id| json!({ "id": id, "time": review_time, "outcome": id < 50 }));
            let chargebacks = (50..100).map(|id| json!({ "id": id, "time": chargeback_time, "outcome": 1 }));
            daemon.advance_time(HOUR);
            send_backfill(&mut daemon, reviews_source, generate_reviews());
            daemon.advance_time(DAY);
            send_backfill(&mut daemon, chargebacks_source, chargebacks);
            daemon.advance_time(DAY);
            send_backfill(&mut daemon, reviews_source, generate_reviews());
            assert_eq!(
                daemon.scrape_metrics().get_confusion_matrix("window=90d"),
                [0.0, 0.0, 50.0, 50.0],
                "{review_time:?} {reviews_source}"
            );
        }
    }
}

#[test]
fn a_source_can_revert_its_own_correction() {
    let mut daemon = TestDaemon::new(CONFIG);
    daemon.send_events(join_lines((0..3).map(|id| json!({ "id": id, "prediction": 1 }))));
    for (index, label) in [1, 0, 1].into_iter().enumerate() {
        daemon.advance_time(DAY);
        daemon.send_events(json!({ "id": 0, "outcome": label }));
        send_backfill(&mut daemon, "labels", [json!({ "id": 1, "outcome": label })]);
        send_backfill(&mut daemon, "http", [json!({ "id": 2, "time": START_TIME + index as i64, "outcome": label })]);
    }
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=90d"), [0.0, 0.0, 0.0, 3.0]);
}

#[test]
fn an_update_that_keeps_its_timestamp_is_applied() {
    let generate_export = |positive_count: i64| {
        join_lines(
            (0..300).map(|id| json!({ "id": id, "time": START_TIME, "prediction": 1, "outcome": id < positive_count })),
        )
    };
    let expected = [0.0, 185.0, 0.0, 115.0];
    let mut daemon = TestDaemon::new(CONFIG);
    daemon.send_events(generate_export(215));
    daemon.send_events(generate_export(115));
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=90d"), expected);
    assert_eq!(daemon.scrape_metrics().get_value("conflicts_total"), 100.0);

    let [old, new] = [215, 115].map(generate_export);
    let files = [("old", old.as_bytes()), ("new", new.as_bytes())];
    assert_eq!(
        run_command(&["eval", "old", "new", "--format", "prometheus"], &files)
            .parse_metrics()
            .get_confusion_matrix("window=all"),
        expected
    );
    let reversed = run_command(&["eval", "new", "old", "--format", "prometheus"], &files).parse_metrics();
    assert_eq!(reversed.get_confusion_matrix("window=all"), [0.0, 85.0, 0.0, 215.0]);
}

#[test]
fn the_later_row_stands_when_threads_read_the_rows() {
    let rows = (0..6).flat_map(|round| {
        (0..20_000)
            .map(move |id| json!({ "id": id, "time": START_TIME, "prediction": 1, "outcome": round != 5 || id < 7 }))
    });
    let metrics = run_eval("", &join_lines(rows), &["--format", "prometheus"]).parse_metrics();
    assert_eq!(metrics.get_confusion_matrix("window=all"), [0.0, 19_993.0, 0.0, 7.0]);
}

#[test]
fn the_weight_of_an_outcome_multiplies_the_weight_of_its_prediction() {
    let events = [
        json!({ "id": 1, "time": START_TIME, "prediction": 0, "sample_weight": 2 }),
        json!({ "id": 1, "time": START_TIME, "outcome": 0, "sample_weight": 10 }),
        json!({ "id": 2, "time": START_TIME - 2, "prediction": 0 }),
        json!({ "id": 2, "time": START_TIME - 1, "outcome": 0, "sample_weight": 7 }),
        json!({ "id": 2, "time": START_TIME, "outcome": 1, "sample_weight": 50 }),
        json!({ "id": 3, "time": START_TIME, "prediction": 1, "outcome": 1, "sample_weight": 3 }),
    ];
    let expected = [20.0, 0.0, 50.0, 3.0];
    let mut daemon = TestDaemon::new(CONFIG);
    for event in events.iter() {
        daemon.send_events(event);
    }
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=24h"), expected);
    assert_eq!(
        run_eval(CONFIG, &join_lines(&events), &["--format", "prometheus"])
            .parse_metrics()
            .get_confusion_matrix("window=24h"),
        expected
    );
}

#[test]
fn eval_has_no_horizon_unless_one_is_set() {
    let events = join_lines([
        json!({ "id": 1, "time": START_TIME, "prediction": 0 }),
        json!({ "id": 1, "time": START_TIME + 200 * DAY, "outcome": 1 }),
    ]);
    let count_pairs =
        |config| run_eval(config, &events, &["--format", "prometheus"]).parse_metrics().get_value("pairs_joined");
    assert_eq!(["", "[model.m]\nhorizon = '90d'"].map(count_pairs), [1.0, 0.0]);
}

#[test]
fn eval_and_the_daemon_take_the_default_in_the_same_millisecond() {
    let config = format!("{CONFIG}default_outcome = 0");
    let event = json!({ "id": 1, "time": START_TIME, "prediction": 0 });
    let mut daemon = TestDaemon::new(&config);
    daemon.send_events(&event);
    for (time, expected) in [(START_TIME + 7 * DAY - 1, 0.0), (START_TIME + 7 * DAY, 1.0)] {
        daemon.advance_time_to(time);
        let batch = run_eval(&config, &event.to_string(), &["--at", &time.to_string(), "--format", "prometheus"]);
        assert_eq!(
            [daemon.scrape_metrics(), batch.parse_metrics()].map(|metrics| metrics.get_value("defaults_total")),
            [expected; 2]
        );
    }
}
