//! A positive that has an outcome but no usable prediction is a false negative in `--fail-under`.

use crate::samples::assert_exit_and_stderr;
use crate::support::{CommandOutput, run_eval};

/// Asserts that the gate on `measure` passes at `expected_value` and fails just above it.
#[track_caller]
fn assert_gate_value(config: &str, records: &str, measure: &str, expected_value: f64) {
    let run_gate =
        |floor: f64| -> CommandOutput { run_eval(config, records, &["--fail-under", &format!("{measure}={floor}")]) };
    let passed = run_gate(expected_value);
    assert!(passed.exit_code <= 1, "{records}: {}", passed.stderr);
    assert_exit_and_stderr(&run_gate(expected_value + 0.001), 3, &["Gate failed", "no usable prediction"]);
}

#[test]
fn every_kind_of_unusable_prediction_is_a_false_negative() {
    for cell in ["", "NA", "timeout"] {
        let with_ids = format!("id,actual,predicted\na,1,1\nb,1,{cell}\nc,0,0\nd,0,{cell}\n");
        let without_ids = format!("actual,predicted\n1,1\n1,{cell}\n0,0\n0,{cell}\n");
        let scores = format!("id,actual,score\na,1,0.9\nb,1,{cell}\nc,0,0.1\n");
        for records in [with_ids, without_ids, scores] {
            assert_gate_value("", &records, "recall", 0.5);
        }
    }
    let joined = "{\"id\": 1, \"prediction\": 1}\n{\"id\": 1, \"outcome\": 1}\n{\"id\": 2, \"outcome\": 1}\n";
    assert_gate_value("", joined, "recall", 0.5);
    assert_gate_value("", &format!("{joined}{{\"id\": 2, \"prediction\": \"error\"}}"), "recall", 0.5);
}

#[test]
fn every_measure_that_reads_false_negatives_counts_them() {
    let rows = "id,actual,score\na,1,0.9\nb,1,\nc,1,\nd,1,\ne,0,0.1\n";
    for (measure, expected_value) in [("gmean", 0.5), ("accuracy", 0.4), ("f1", 0.4), ("roc_auc", 0.25)] {
        assert_gate_value("", rows, measure, expected_value);
    }
    run_eval("", rows, &["--fail-under", "precision=1", "--fail-under", "specificity=1"]).assert_success();
    assert_gate_value("", "actual,predicted,sample_weight\n1,1,1\n1,,9\n", "recall", 0.1);
}

#[test]
fn without_a_positive_class_each_class_counts_its_own() {
    let config = "[model.m]\nclasses = ['a', 'b', 'c']";
    let rows = "id,actual,predicted\n1,a,a\n2,b,b\n3,c,c\n4,c,\n";
    assert_gate_value(config, rows, "recall", 0.5);
    assert_gate_value(config, rows, "accuracy", 0.75);
    run_eval(config, rows, &["--fail-under", "recall:a=1", "--fail-under", "precision=1"]).assert_success();
}
