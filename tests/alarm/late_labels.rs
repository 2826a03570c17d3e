//! Late and biased labels may delay the alarm, and never cause it.

use serde_json::{Value, json};

use crate::generator::{
    CONFIG, Conditions, LabelDelay, create_conditions, evaluate_batch, generate_events, parse_day_offset,
    send_in_real_time,
};
use crate::support::TestDaemon;

fn build_config(label_delay: LabelDelay) -> String {
    let default = if label_delay == LabelDelay::LateFalseNegatives { "default_outcome = 'legit'" } else { "" };
    format!("{CONFIG}horizon = '7d'\n{default}\n")
}

/// Returns the JSON reports of `eval` and of the daemon.
fn run_eval_and_daemon(config: &str, events: &[Value]) -> [Value; 2] {
    let mut daemon = TestDaemon::new(config);
    send_in_real_time(&mut daemon, events);
    [evaluate_batch(config, events), daemon.get_status()]
}

#[test]
fn a_collapse_fires_exactly_one_alarm_after_its_onset() {
    for (label_delay, max_delay_days) in [
        (LabelDelay::LateFalseNegatives, 5.0),
        (LabelDelay::Nightly, 2.0),
        (LabelDelay::LateTruePositives, 1.0),
        (LabelDelay::Prompt(1.0), 0.6),
    ] {
        let events =
            generate_events(label_delay, 36, 2000, 1, |day, _| create_conditions(if day < 24.5 { 0.9 } else { 0.36 }));
        for report in run_eval_and_daemon(&build_config(label_delay), &events) {
            let [collapse] = &report["collapses"].as_array().unwrap()[..] else {
                panic!("{label_delay:?}: {}", report["collapses"])
            };
            assert_eq!((&collapse["class"], &collapse["cleared_at"]), (&json!("fraud"), &json!(null)));
            assert!(
                (24.5..24.5 + max_delay_days).contains(&parse_day_offset(&collapse["fired_at"])),
                "{label_delay:?}: {collapse}"
            );
            assert!((parse_day_offset(&collapse["onset"]) - 24.5).abs() < 1.0, "{label_delay:?}: {collapse}");
            assert!((collapse["baseline"].as_f64().unwrap() - 0.9).abs() < 0.03, "{label_delay:?}: {collapse}");
        }
    }
}

#[test]
fn lower_prevalence_and_a_cutover_between_equal_versions_fire_no_alarm() {
    for label_delay in [LabelDelay::LateFalseNegatives, LabelDelay::Nightly] {
        let events = generate_events(label_delay, 40, 2000, 2, |day, _| Conditions {
            prevalence: if day < 30.0 { 0.05 } else { 0.015 },
            fields: json!({ "model_version": if day < 18.0 { "v1" } else { "v2" } }),
            ..create_conditions(0.9)
        });
        for report in run_eval_and_daemon(&build_config(label_delay), &events) {
            assert_eq!((&report["collapses"], &report["segment_collapses"]), (&json!([]), &json!([])));
            let classes = report["models"][0]["alarm"]["classes"].as_array().unwrap();
            assert!(classes.iter().all(|class| class["unjudged"].is_null()), "{classes:?}");
        }
    }
}

#[test]
fn a_ten_percent_label_sample_detects_a_collapse_on_the_second_day() {
    let events = generate_events(LabelDelay::Prompt(0.1), 2, 40_000, 3, |day, _| {
        create_conditions(if day < 1.25 { 0.9 } else { 0.36 })
    });
    for report in run_eval_and_daemon(CONFIG, &events) {
        assert_eq!(report["collapses"].as_array().unwrap().len(), 1);
        assert!(
            (1.25..1.6).contains(&parse_day_offset(&report["collapses"][0]["fired_at"])),
            "{}",
            report["collapses"]
        );
    }
}

#[test]
fn stopped_reviews_with_continuing_false_negatives_fire_no_alarm() {
    let mut events = generate_events(LabelDelay::LateFalseNegatives, 30, 2000, 4, |_, _| create_conditions(0.9));
    let is_review = |event: &Value| event["outcome"].is_string() && event["time"].as_i64().unwrap() % 3_600_000 != 0;
    events.retain(|event| !is_review(event) || event["id"].as_i64().unwrap() < 15 * 2000);
    let collapses = &evaluate_batch(&build_config(LabelDelay::LateFalseNegatives), &events)["collapses"];
    assert!(collapses.as_array().unwrap().iter().all(|collapse| collapse["class"] != "fraud"), "{collapses}");
}

#[test]
fn a_class_with_unlabelled_true_positives_is_not_evaluated_even_with_min_recall() {
    let mut events = generate_events(LabelDelay::LateFalseNegatives, 20, 2000, 5, |_, _| create_conditions(0.9));
    events.retain(|event| event["outcome"].is_null() || event["time"].as_i64().unwrap() % 3_600_000 == 0);
    let report = evaluate_batch(&format!("{CONFIG}min_recall = 0.7"), &events);
    assert_eq!(report["collapses"], json!([]));
    assert_eq!(report["models"][0]["alarm"]["classes"][1]["unjudged"], "its predictions get no label");
}

#[test]
fn eval_detects_a_collapse_of_a_majority_class() {
    let create_event = |index: i64| {
        let is_misclassified = index % if index < 230_000 { 100 } else { 2 } == 0;
        json!({ "time": crate::support::START_TIME + index * 1000, "prediction": if is_misclassified { "fraud" } else { "legit" }, "outcome": "legit" })
    };
    let report = evaluate_batch(CONFIG, &(0..235_000).map(create_event).collect::<Vec<_>>());
    assert_eq!(report["collapses"].as_array().unwrap().len(), 1);
    assert!(
        (230_000.0..230_600.0).contains(&(parse_day_offset(&report["collapses"][0]["fired_at"]) * 86_400.0)),
        "{}",
        report["collapses"]
    );
}
