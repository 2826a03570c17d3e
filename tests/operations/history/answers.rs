//! What a query counts, and what it refuses.

use recallmon::testing::{DAY, HOUR, MINUTE, SECOND};
use serde_json::{Value, json};

use super::{MODEL, assert_matrices, generate_events, query_column, query_periods, run_query};
use crate::support::{START_TIME, TestDaemon, join_lines, run_eval};

/// Returns 4 days of predictions, of which every positive one and a tenth of the others get a label.
fn generate_audited_events() -> String {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut events = Vec::new();
    for id in 0..8000 {
        let time = START_TIME - 4 * DAY + id * 4 * DAY / 8000;
        let actual = rng.u8(..5) == 0;
        let [champion, challenger] = [9, 8].map(|accuracy| u8::from(actual == (rng.u8(..10) < accuracy)));
        events
            .push(json!({ "model": "m", "id": id, "time": time, "prediction": champion, "sample_weight": 1 + id % 2 }));
        events.push(json!({ "model": "next", "id": id, "time": time, "prediction": challenger }));
        if champion == 1 || rng.u8(..10) == 0 {
            events.push(json!({ "model": "m", "id": id, "time": time + SECOND, "outcome": u8::from(actual) }));
        }
    }
    join_lines(events)
}

#[test]
fn periods_equal_those_of_eval_under_each_label_policy() {
    let events = generate_audited_events();
    for (policy, tolerance) in [("label_policy = 'complete'", 1e-9), ("", 0.02), ("label_policy = 'sampled'", 0.02)] {
        let config = format!("[model.m]\n{policy}\n[model.next]\noutcomes_of = 'm'\n{policy}");
        let report = run_eval(&config, &events, &["--every", "1d", "--format", "json"]).parse_json();
        let mut daemon = TestDaemon::new(&config);
        let (first_events, other_events) = events.split_at(events.match_indices('\n').nth(1).unwrap().0);
        daemon.send_events(first_events);
        daemon.send_events(other_events);
        for model in report["models"].as_array().unwrap() {
            let name = model["model"].as_str().unwrap();
            let periods = query_periods(&daemon, &format!("model={name}&from=2025-12-28&to=2026-01-01&step=1d"));
            let expected_periods = model["timeline"].as_array().unwrap();
            assert_eq!((periods.len(), expected_periods.len()), (4, 4));
            let has_undefined_recall = periods.iter().any(|period| period["classes"][1]["recall"].is_null());
            assert!(name != "m" || has_undefined_recall == policy.is_empty(), "{policy}");
            for (period, expected) in periods.iter().zip(expected_periods) {
                assert_eq!(period["confusion"], expected["confusion"]);
                for (key, value) in expected.as_object().unwrap() {
                    assert!(is_close(&period[key], value, tolerance), "{name} {policy} {key}: {} {value}", period[key]);
                }
            }
        }
    }
}

/// The daemon prorates coverage within coarser buckets than `eval`, so estimates may differ by `tolerance`.
fn is_close(left: &Value, right: &Value, tolerance: f64) -> bool {
    match (left, right) {
        (Value::Number(_), Value::Number(_)) => (left.as_f64().unwrap() - right.as_f64().unwrap()).abs() <= tolerance,
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| is_close(left, right, tolerance))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.keys().eq(right.keys()) && left.iter().all(|(key, left)| is_close(left, &right[key], tolerance))
        }
        _ => left == right,
    }
}

#[test]
fn conditions_combine_fields_list_values_and_select_missing_ones() {
    let mut events = generate_events(1, 3000, START_TIME - 3 * DAY..START_TIME);
    for (index, event) in events.iter_mut().enumerate() {
        event["model_version"] = format!("v:{}", index % 2).into();
        if index % 7 == 0 {
            event["country"] = Value::Null;
        }
    }
    let mut daemon = TestDaemon::new(MODEL);
    daemon.send_events(join_lines(&events));
    let query = |conditions: &str| query_periods(&daemon, &format!("from=2025-12-27&step=7h&{conditions}"));
    assert_matrices(&query(""), &events, |_| true);
    assert_matrices(&query("where=country:BR&where=shop:7"), &events, |event| {
        event["country"] == "BR" && event["shop"] == 7
    });
    assert_matrices(&query("where=country:BR&where=model_version:v:1&where=country=DE"), &events, |event| {
        (event["country"] == "BR" || event["country"] == "DE") && event["model_version"] == "v:1"
    });
    assert_matrices(&query("where=country:"), &events, |event| event["country"].is_null());
    let unseen = query("where=country:FR");
    assert_eq!(unseen.len(), 18);
    assert!(unseen.iter().all(|period| period["pairs"] == 0.0 && period["classes"][1]["recall"].is_null()));
}

#[test]
fn a_correction_and_a_default_change_the_period_of_their_prediction() {
    let mut daemon = TestDaemon::new(&format!("{MODEL}horizon = '60d'\ndefault_outcome = 0"));
    daemon.send_events(join_lines([
        json!({ "id": "corrected", "prediction": 1, "outcome": 0, "country": "BR" }),
        json!({ "id": "defaulted", "prediction": 0, "country": "BR" }),
    ]));
    // The first pair is stored by the second, and its retraction by the hour.
    daemon.advance_time(50 * DAY);
    daemon.advance_time(2 * HOUR);
    daemon.send_events(json!({ "id": "corrected", "outcome": 1 }));
    let query = "from=2026-01-01&to=2026-01-02&where=country:BR";
    let true_positive = json!({ "actual": "1", "predicted": "1", "weight": 1.0 });
    assert_eq!(query_column(&daemon, query, "confusion"), json!([[true_positive]]));
    assert_eq!(query_column(&daemon, query, "mature"), json!([false]));
    daemon.advance_time(11 * DAY);
    let true_negative = json!({ "actual": "0", "predicted": "0", "weight": 1.0 });
    assert_eq!(query_column(&daemon, query, "confusion"), json!([[true_negative, true_positive]]));
    assert_eq!(query_column(&daemon, query, "mature"), json!([true]));
}

#[test]
fn periods_younger_than_the_label_delay_are_immature() {
    let mut daemon = TestDaemon::new(&format!("{MODEL}horizon = '5d'"));
    let mut events = Vec::new();
    for id in 0..7 * 24 {
        let time = START_TIME - 7 * DAY + id * HOUR;
        events.push(json!({ "id": id, "time": time, "prediction": 1 }));
        events.extend(
            (time + 36 * HOUR < START_TIME).then(|| json!({ "id": id, "time": time + 36 * HOUR, "outcome": 1 })),
        );
    }
    daemon.send_events(join_lines(events));
    daemon.advance_time(MINUTE);
    let query = "from=2025-12-25&to=2026-01-01&step=1d";
    assert_eq!(query_column(&daemon, query, "mature"), json!([true, true, true, true, true, false, false]));
    assert_eq!(query_column(&daemon, query, "settled"), json!([true, true, false, false, false, false, false]));
}

#[test]
fn a_boundary_inside_a_bucket_with_pairs_is_refused_or_rounded() {
    let mut daemon = TestDaemon::new(MODEL);
    let times = [50 * DAY, 10 * DAY, DAY].map(|age| START_TIME - age + 10 * MINUTE + 20 * SECOND + 300);
    daemon.send_events(join_lines(times.map(|time| json!({ "time": time, "prediction": 1, "outcome": 1 }))));
    for (time, resolution, name) in [(times[0], HOUR, "1h"), (times[1], MINUTE, "1m"), (times[2], SECOND, "1s")] {
        let start = time - time % resolution;
        let range = format!("from={}&to={}", start - resolution, start + resolution);
        assert_eq!(query_column(&daemon, &format!("{range}&step={name}"), "pairs"), json!([0.0, 1.0]));
        for query in [format!("{range}&step={}ms", resolution / 2), format!("from={time}&to={}", time + DAY / 2)] {
            let message = run_query(&daemon, &query).unwrap_err();
            assert!(message.contains(&format!("has a resolution of {name};")), "{message}");
        }
        let rounded = query_periods(&daemon, &format!("from={time}&to={}&step=1ms&round=true", time + 2));
        assert_eq!((rounded.len(), &rounded[0]["pairs"]), (1, &json!(1.0)));
        assert_eq!(rounded[0]["start"], recallmon::testing::format_time(start));
        // No pair is in the buckets that these boundaries divide.
        assert_eq!(
            query_column(&daemon, &format!("from={}&to={}", start - 1, start + resolution + 1), "pairs"),
            json!([1.0])
        );
    }
    daemon.advance_time(12_345);
    assert_eq!(query_column(&daemon, "from=now-60d&step=20d", "pairs"), json!([1.0, 0.0, 2.0]));
}
