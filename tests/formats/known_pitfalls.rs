//! Classes of bug that users of other monitors have reported.

use recallmon::testing::{DAY, MINUTE, format_time};
use serde_json::json;

use crate::samples::{assert_exit_and_stderr, eval_file, eval_matrix, eval_metrics};
use crate::support::{TestDaemon, generate_pairs, join_lines, run_eval};

#[test]
fn a_predicted_label_takes_precedence_over_any_probability() {
    for score in [json!(0.1), json!(7.5), json!([0.9, 0.1]), json!({"0": 0.9, "1": 0.1}), json!("n/a"), json!(null)] {
        let event = json!({"prediction": 1, "probability": score, "outcome": 1});
        assert_eq!(eval_matrix("", &event.to_string()), [0.0, 0.0, 0.0, 1.0], "{score}");
    }
    let multiclass_matrix =
        eval_matrix("[model.m]\nclasses = [0, 1, 2]", r#"{"prediction": 0, "score": [0, 0, 1], "outcome": 0}"#);
    assert_eq!(multiclass_matrix[0], 1.0);
}

#[test]
fn the_positive_class_is_independent_of_class_and_column_order() {
    let run_report = |classes: &str, table: &str| {
        let config = format!("[model.m]\nclasses = {classes}\npositive = 'fraud'\n[model.m.fields]\nscore = 'p_fraud'");
        run_eval(&config, table, &["--format", "prometheus"]).assert_success().to_owned()
    };
    let expected = run_report("['legit', 'fraud']", "p_legit,p_fraud,outcome\n0.1,0.9,fraud\n0.7,0.3,legit");
    assert!(expected.contains("recallmon_recall_ratio{model=\"m\",window=\"all\",class=\"fraud\"} 1\n"), "{expected}");
    for table in [
        "p_fraud,p_legit,outcome\n0.9,0.1,fraud\n0.3,0.7,legit",
        "p_fraud,outcome\n\"[0.9, 0.1]\",fraud\n\"[0.3, 0.7]\",legit",
        "p_fraud,outcome\n\"{'fraud': 0.9, 'legit': 0.1}\",fraud\n\"{'legit': 0.7, 'fraud': 0.3}\",legit",
    ] {
        assert_eq!(run_report("['fraud', 'legit']", table), expected, "{table}");
    }
}

#[test]
fn numeric_and_text_labels_can_be_mixed() {
    let events = join_lines(
        [(json!(101), json!("101")), (json!("101.0"), json!("FOO")), (json!("foo"), json!(" Foo "))]
            .map(|(prediction, outcome)| json!({"prediction": prediction, "outcome": outcome})),
    );
    assert_eq!(eval_matrix("[model.m]\nclasses = ['101', 'foo']\npositive = 'foo'", &events), [1.0, 0.0, 1.0, 1.0]);
    assert_eq!(eval_matrix("", "{\"prediction\":1,\"outcome\":\"1\"}\n{\"prediction\":\"1\",\"outcome\":1.0}")[3], 2.0);
}

#[test]
fn a_score_in_the_prediction_field_is_rejected_with_a_hint() {
    for text in [
        r#"{"prediction": 0.9, "outcome": 1}"#,
        r#"{"y_pred": "1e-3", "outcome": 1}"#,
        r#"{"prediction": [0.1, 0.9], "outcome": 1}"#,
        "prediction,outcome\n0.9,1",
        "prediction;outcome\n0,9;1",
    ] {
        let output = eval_file(text.as_bytes(), &[]);
        assert_exit_and_stderr(&output, 1, &["score"]);
        assert_eq!(crate::support::Metrics::parse(&output.stdout).sum_values("confusion window=all"), 0.0, "{text}");
    }
}

#[test]
fn a_class_that_never_occurs_is_undefined_and_the_rest_is_reported() {
    for (config, events, absent) in [
        ("", generate_pairs(0, 0, 1, 3), 1),
        ("", generate_pairs(3, 1, 0, 0), 0),
        ("[model.m]\nclasses = [0, 1, 2]", generate_pairs(2, 1, 0, 1), 2),
    ] {
        let metrics = eval_metrics(config, &events);
        assert!(metrics.get_value(&format!("recall_ratio window=all class={absent}")).is_nan());
        assert!(metrics.get_value("gmean_ratio window=all").is_nan());
        assert_eq!(metrics.select_values("recall_ratio window=all").iter().filter(|recall| recall.is_nan()).count(), 1);
        assert_eq!(metrics.get_value("accuracy_ratio window=all"), 0.75);
    }
}

#[test]
fn a_model_that_predicts_one_class_has_a_recall_of_zero_and_collapses() {
    for (constant_class, missed_class) in [(0, 1), (1, 0)] {
        let mut daemon = TestDaemon::new("[model.m]");
        for minute in 0..600 {
            let time = format_time(daemon.now());
            let predict_class = |actual| if minute < 480 { actual } else { constant_class };
            daemon.send_events(join_lines(
                (0..20).map(|n| json!({"time": time, "prediction": predict_class(n % 2), "outcome": n % 2})),
            ));
            daemon.advance_time(MINUTE);
        }
        let metrics = daemon.scrape_metrics();
        assert_eq!(metrics.get_value(&format!("recall_ratio window=1h class={missed_class}")), 0.0);
        assert_eq!(metrics.get_value(&format!("recall_collapsed class={missed_class}")), 1.0);
    }
}

#[test]
fn rows_with_a_missing_outcome_stay_pending() {
    let generate_rows = |spellings: &[&str], row: fn(usize, &str) -> String| {
        join_lines((0..20_000).map(|id| row(id, spellings[id % spellings.len()])))
    };
    for text in [
        generate_rows(&["NaN", "null", "\"\"", "\"nan\""], |id, missing| {
            format!("{{\"id\":{id},\"score\":0.9,\"outcome\":{missing}}}")
        }),
        "id,score,outcome\n".to_owned()
            + &generate_rows(&["", "NaN", "\\N", "NULL", "NA", "None", "#N/A", "<NA>"], |id, missing| {
                format!("{id},0.9,{missing}")
            }),
    ] {
        let metrics = eval_metrics("", &text);
        assert_eq!(metrics.sum_values("predictions_waiting"), 20_000.0);
        assert_eq!(metrics.get_confusion_matrix("window=all"), [0.0; 4]);
    }
}

#[test]
fn each_correct_pair_is_a_true_positive_of_its_class_only() {
    for classes in [3, 7] {
        let events = join_lines((0..classes * 2).map(|n| json!({"prediction": n % classes, "outcome": n % classes})));
        let metrics = eval_metrics(&format!("[model.m]\nclasses = {:?}", Vec::from_iter(0..classes)), &events);
        for (measure, value) in
            [("support", 2.0), ("recall_ratio", 1.0), ("specificity_ratio", 1.0), ("precision_ratio", 1.0)]
        {
            assert_eq!(metrics.select_values(&format!("{measure} window=all")), vec![value; classes], "{measure}");
        }
    }
}

#[test]
fn reloads_and_versions_leave_no_duplicate_or_stale_series() {
    let build_config = |round: usize| format!("[model.m]\nwindows = ['1h']\nhorizon = '1h'\n[model.extra{round}]");
    let mut daemon = TestDaemon::new(&build_config(0));
    for round in 1..=30 {
        daemon.reload_config(&build_config(round)).unwrap();
        daemon.send_events(json!({"model": "m", "model_version": format!("v{round}"), "prediction": 1, "outcome": 1}));
        let metrics = daemon.scrape_metrics();
        let series: std::collections::HashSet<_> =
            metrics.0.iter().map(|sample| (&sample.name, &sample.labels)).collect();
        assert_eq!(series.len(), metrics.0.len());
        let collect_label_values = |name: &str| {
            let values: std::collections::BTreeSet<_> =
                metrics.0.iter().filter_map(|sample| sample.labels.get(name).cloned()).collect();
            Vec::from_iter(values)
        };
        assert_eq!(collect_label_values("model"), [format!("extra{round}"), "m".into()]);
        assert_eq!(collect_label_values("segment"), [format!("v{round}")]);
        daemon.advance_time(DAY);
    }
}

#[test]
fn features_named_weight_or_value_change_nothing() {
    let plain = eval_file(b"prediction,outcome\n1,1\n0,1\n", &[]);
    for text in [
        "weight,prediction,Value,outcome\n70,1,12.5,1\nheavy,0,-3,1\n",
        r#"[{"weight": 70, "value": {"a": 1}, "prediction": 1, "outcome": 1}, {"weight": 0, "prediction": 0, "outcome": 1}]"#,
    ] {
        assert_eq!(eval_file(text.as_bytes(), &[]).assert_success(), plain.assert_success());
    }
}

#[test]
fn every_ratio_becomes_undefined_when_events_stop() {
    let mut daemon = TestDaemon::new("[model.m]");
    daemon.send_events(generate_pairs(3, 1, 1, 5));
    assert_eq!(daemon.scrape_metrics().select_values("recall_ratio class=1"), [0.75; 3]);
    daemon.advance_time(DAY + MINUTE);
    let metrics = daemon.scrape_metrics();
    let ratios: Vec<_> = metrics
        .0
        .iter()
        .filter(|sample| sample.name.ends_with("_ratio") && sample.labels.contains_key("window"))
        .collect();
    assert!(ratios.len() > 30 && ratios.iter().all(|sample| sample.value.is_nan()), "{ratios:?}");
}
