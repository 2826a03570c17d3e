//! Comparisons of a challenger with its champion, and of two versions of a model.

use recallmon::testing::{BootstrapComparison, CaseGroup, DAY, HOUR, MINUTE, WeightSums};
use serde_json::{Value, json};

use crate::assert_near;
use crate::support::{START_TIME, TestDaemon, join_lines, run_eval};

const CONFIG: &str = "[model.old]\n[model.new]\noutcomes_of = 'old'\n";

fn create_case_events(id: usize, actual: bool, old: bool, new: bool) -> [Value; 3] {
    let create_event =
        |model: &str, field: &str, label: bool| json!({ "id": id, "model": model, "time": START_TIME, field: label });
    [
        create_event("old", "prediction", old),
        create_event("new", "prediction", new),
        create_event("old", "outcome", actual),
    ]
}

#[test]
fn the_worked_example_is_independent_of_event_order() {
    let negatives = (0..900).map(|id| create_case_events(id, false, id < 18, id < 162));
    let mut events: Vec<Value> =
        negatives.chain((0..100).map(|id| create_case_events(1000 + id, true, id < 36, id < 62))).flatten().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut events);
    let mut daemon = TestDaemon::new(CONFIG);
    for batch in events.chunks(100) {
        daemon.send_events(join_lines(batch));
    }
    for report in [run_eval(CONFIG, &join_lines(&events), &["--format", "json"]).parse_json(), daemon.get_status()] {
        let comparison = &report["models"][0]["comparisons"][0];
        assert_eq!(
            (&comparison["extra_flagged"], &comparison["champion_chose_labels"]),
            (&json!(170.0), &json!(false))
        );
        let gmean = &comparison["measures"][2];
        assert_near(&gmean["reference"], 0.594, 0.001);
        assert_near(&gmean["candidate"], 0.713, 0.001);
        assert_eq!(gmean["significant"], true);
    }
    daemon.scrape_metrics().assert_near("comparison_difference measure=recall class=1", 0.26, 1e-9);
    assert!(run_eval(CONFIG, &join_lines(&events), &[]).assert_success().contains("new flags 170 more cases."));
}

#[test]
fn a_challenger_inherits_corrections_and_censoring_and_reports_champion_selected_labels() {
    let mut daemon =
        TestDaemon::new("[model.old]\nhorizon = '1h'\ndefault_outcome = 0\n[model.new]\noutcomes_of = 'old'\n");
    daemon.send_events(join_lines(create_case_events(1, false, false, true)));
    daemon.send_events(json!([{ "id": 2, "model": "new", "prediction": 0 }, { "id": 2, "model": "old", "prediction": 1, "censored": true }]));
    daemon.advance_time(MINUTE);
    daemon.send_events(json!({ "id": 1, "model": "old", "outcome": 1 }));
    daemon.advance_time(2 * HOUR);
    let metrics = daemon.scrape_metrics();
    assert_eq!(metrics.get_confusion_matrix("model=new window=24h"), [0.0, 0.0, 0.0, 1.0]);
    assert_eq!(metrics.get_value("comparison_labels_chosen"), 1.0);
}

#[test]
fn equal_models_differ_significantly_in_about_five_percent_of_runs() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut significant_count = 0;
    for _ in 0..1000 {
        let mut counts = [0.0; 8];
        for _ in 0..2000 {
            let actual = rng.f64() < 0.1;
            let difficulty = rng.f64();
            let [old, new] = [(); 2].map(|()| actual == (rng.f64() > 0.5 * difficulty));
            counts[usize::from(actual) * 4 + usize::from(old) * 2 + usize::from(new)] += 1.0;
        }
        let cases = (0..8).zip(counts).map(|(cell, weight)| CaseGroup {
            actual: cell / 4,
            predicted: [Some(cell / 2 % 2), Some(cell % 2)],
            weight_sums: WeightSums { weight, squared_weight: weight },
        });
        significant_count += u32::from(BootstrapComparison::new(cases, 2, Some(1)).gmean.is_significant());
    }
    println!("{significant_count} in 1000");
    assert!((30..=70).contains(&significant_count), "{significant_count}");
}

#[test]
fn pending_false_negatives_do_not_bias_the_comparison_with_a_new_version() {
    let mut rng = fastrand::Rng::with_seed(3);
    let end = START_TIME + 24 * DAY;
    let events = (0..24_000).flat_map(|id| {
        let time = START_TIME + id * DAY / 1000;
        let is_true_positive = rng.f64() < 0.7;
        let outcome_time = time + if is_true_positive { MINUTE } else { rng.i64(0..6 * DAY) };
        let version = if id < 20_000 { "v1" } else { "v2" };
        let prediction = json!({ "id": id, "time": time, "prediction": is_true_positive, "model_version": version });
        [Some(prediction), (outcome_time < end).then(|| json!({ "id": id, "time": outcome_time, "outcome": true }))]
    });
    let model = &run_eval("", &join_lines(events.flatten()), &["--format", "json"]).parse_json()["models"][0];
    let get_unadjusted_recall =
        |version: usize| model["segments"][version]["windows"][3]["classes"][1]["recall"].as_f64().unwrap();
    assert!(get_unadjusted_recall(1) - get_unadjusted_recall(0) > 0.1);
    let comparison = &model["comparisons"][0];
    assert_eq!(
        (&comparison["candidate"], &comparison["measures"][1]["significant"]),
        (&json!("model_version=v2"), &json!(false))
    );
    assert_near(&comparison["measures"][1]["difference"], 0.0, 0.02);
}
