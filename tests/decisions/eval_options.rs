//! The timeline, the list of errors and the release gate.

use recallmon::testing::DAY;
use serde_json::json;

use crate::support::{START_TIME, generate_pairs, join_lines, run_eval};

#[test]
fn a_timeline_has_a_gap_where_a_day_has_no_pair() {
    let events = join_lines(
        [(0, 1), (0, 0), (2, 0)]
            .map(|(day, prediction)| json!({ "time": START_TIME + day * DAY, "prediction": prediction, "outcome": 1 })),
    );
    let report = run_eval("", &events, &["--every", "1d", "--format", "json"]).parse_json();
    let periods = report["models"][0]["timeline"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(periods.iter().map(|period| period["classes"][1]["recall"].as_f64())),
        [Some(0.5), None, Some(0.0)]
    );
    assert_eq!(periods[2]["start"], "2026-01-03T00:00:00Z");
    assert!(
        run_eval("", &events, &["--every", "1d"])
            .assert_success()
            .contains("Timeline of window all, by prediction time")
    );
    assert_eq!(run_eval("", &events, &["--every", "1s"]).exit_code, 2);
}

#[test]
fn misclassifications_are_listed_by_id_with_spreadsheet_formulas_escaped() {
    let events = json!([
        { "id": "=cmd()", "time": START_TIME, "score": 0.3, "country": "@home" },
        { "id": -7, "time": START_TIME + 1000, "score": 0.9, "outcome": 0 },
        { "id": "right", "time": START_TIME, "score": 0.9, "outcome": 1 },
        { "id": "=cmd()", "time": START_TIME + DAY, "outcome": 1 },
    ]);
    let file = tempfile::NamedTempFile::new().unwrap();
    run_eval("", &events.to_string(), &["--segment", "country", "--errors", file.path().to_str().unwrap()])
        .assert_success();
    let expected = "model,id,predicted_at,known_at,actual,predicted,score,defaulted,sample_weight,value,model_version,country\n\
        default,'=cmd(),2026-01-01T00:00:00Z,2026-01-02T00:00:00Z,1,0,0.3,false,1,,,'@home\n\
        default,-7,2026-01-01T00:00:01Z,2026-01-01T00:00:01Z,0,1,0.9,false,1,,,\n";
    assert_eq!(std::fs::read_to_string(file.path()).unwrap(), expected);
}

#[test]
fn a_gate_fails_below_its_minimum_and_on_an_undefined_value() {
    let run_gate = |events: &str, gate: &str| run_eval("", events, &["--fail-under", gate]);
    let gates =
        ["recall=0.75", "recall=0.76", "recall_lower=0.7", "Recall:0=0.8", "G-mean=0.8", "recall:2=0.5", "loss=1"];
    assert_eq!(gates.map(|gate| run_gate(&generate_pairs(15, 5, 10, 70), gate).exit_code), [0, 3, 3, 0, 0, 2, 2]);
    assert_eq!(run_gate(&generate_pairs(8, 2, 20, 80), "gmean=0.8").exit_code, 0, "exactly at the floor");
    let undefined = run_gate(&generate_pairs(0, 0, 3, 97), "recall=0");
    assert!(
        undefined.exit_code == 3 && undefined.stderr.contains("recall of 1 is undefined (no actual member)"),
        "{undefined:?}"
    );
}

#[test]
fn the_page_has_an_unbounded_horizon_unless_one_is_set() {
    for (arguments, expected) in [(&[][..], true), (&["--horizon", "90d"], false)] {
        let output = run_eval("", &generate_pairs(8, 2, 20, 80), &[&["--format", "html"], arguments].concat());
        assert!(output.assert_success().contains(&format!("\"has_unbounded_horizon\":{expected}")), "{arguments:?}");
    }
}
