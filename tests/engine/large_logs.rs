//! `eval` on logs that are large enough for its partitions, its spill files and the bucketed replay.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{START_TIME, join_lines, run_command, run_eval};

const CONFIG: &str = "[model.m]\nsegments = ['country']\nwindows = ['1h']";

fn evaluate_log(memory_limit: &str, events: &[String]) -> Value {
    let config = format!("memory_limit = '{memory_limit}'\n{CONFIG}");
    run_eval(&config, &join_lines(events), &["--format", "json"]).parse_json()
}

/// Returns one prediction a second, each followed by its outcome. The recall of class 0 collapses after three quarters.
fn generate_events(case_count: i64, rng: &mut fastrand::Rng) -> Vec<String> {
    let generate_case = |index: i64| {
        let time = START_TIME + 1000 * index;
        let actual = u8::from(rng.u8(..50) == 0);
        let error_percent = if actual == 0 && index > case_count * 3 / 4 { 40 } else { 1 };
        let predicted = actual ^ u8::from(rng.u8(..100) < error_percent);
        let (country, value) = (rng.u8(..5), index % 3);
        [
            format!(r#"{{"id":{index},"time":{time},"prediction":{predicted},"country":{country},"value":{value}}}"#),
            format!(r#"{{"id":{index},"time":{},"outcome":{actual}}}"#, time + rng.i64(0..60_000)),
        ]
    };
    (0..case_count).flat_map(generate_case).collect()
}

#[test]
fn resends_order_and_spilling_do_not_change_the_report() {
    let mut rng = fastrand::Rng::with_seed(1);
    // With the resends, but not without them, class 0 has enough predictions to be replayed in buckets.
    let events = generate_events(180_000, &mut rng);
    let mut resent = [&events[..], &events[..100_000]].concat();
    rng.shuffle(&mut resent);
    let [expected, actual] = [evaluate_log("1GiB", &events), evaluate_log("2MiB", &resent)];
    assert_eq!(expected["collapses"][0]["class"], "0", "{}", expected["collapses"]);
    assert_eq!(actual["collapses"], expected["collapses"]);
    assert_eq!(actual["models"][0]["join"]["duplicates"], 100_000);
    for key in ["windows", "segments", "alarm", "labels"] {
        assert_eq!(actual["models"][0][key], expected["models"][0][key], "{key}");
    }
}

#[test]
fn an_id_that_overflows_its_partition_is_joined_like_any_other() {
    let mut events = generate_events(20_000, &mut fastrand::Rng::with_seed(2));
    let expected = evaluate_log("1GiB", &events);
    let repeated = events[2].clone();
    events.extend(std::iter::repeat_n(repeated, 40_000));
    let actual = evaluate_log("2MiB", &events);
    assert_eq!(actual["models"][0]["join"]["duplicates"], 40_000);
    assert_eq!(actual["models"][0]["windows"], expected["models"][0]["windows"]);
    assert_eq!(actual["models"][0]["segments"], expected["models"][0]["segments"]);
}

#[test]
fn models_and_segment_values_keep_their_counts_across_blocks_and_files() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut expected: BTreeMap<(String, String), f64> = BTreeMap::new();
    // New values appear all through each file, and new models in its first half. Model `m0` has more values than a decoder keeps.
    let files = [(); 2].map(|_| {
        join_lines((0..60_000).map(|index| {
            let model_index = if rng.bool() { 0 } else { rng.u32(..=(index / 1000).min(29)) };
            let country = rng.u32(..=if model_index == 0 { index } else { index / 5000 });
            *expected.entry((format!("m{model_index}"), format!("c{country}"))).or_default() += 1.0;
            format!(r#"{{"model":"m{model_index}","country":"c{country}","prediction":1,"outcome":1}}"#)
        }))
    });
    let settings = "segments = ['country']\nmax_segment_values = 60000\nwindows = ['1h']";
    let config = join_lines((0..30).map(|index| format!("[model.m{index}]\n{settings}")));
    let report = run_command(
        &["eval", "first", "second", "--config", "config.toml", "--format", "json"],
        &[("config.toml", config.as_bytes()), ("first", files[0].as_bytes()), ("second", files[1].as_bytes())],
    )
    .parse_json();
    let mut actual = BTreeMap::new();
    for model in report["models"].as_array().unwrap() {
        for segment in model["segments"].as_array().unwrap() {
            let all = segment["windows"].as_array().unwrap().iter().find(|window| window["window"] == "all").unwrap();
            let key = (model["model"].as_str().unwrap().to_owned(), segment["segment"].as_str().unwrap().to_owned());
            actual.insert(key, all["pairs"].as_f64().unwrap());
        }
    }
    assert!(expected.len() > 20_000);
    assert!(actual == expected, "{} segments, and {} expected", actual.len(), expected.len());
}
