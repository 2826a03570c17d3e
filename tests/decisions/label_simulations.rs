//! Error rates of `label_policy`, over many simulated logs. Each log is one model of a single run of `eval`.

use std::fmt::Write;

use recallmon::testing::{DAY, HOUR};
use serde_json::Value;

use crate::label_generator::find_window;
use crate::support::{START_TIME, run_command};

const LOGS_PER_RUN: usize = 400;

/// Returns the JSON of each model in the CSV `rows`.
fn evaluate_logs(rows: &str, arguments: &[&str]) -> Vec<Value> {
    let arguments = [&["eval", "log.csv", "--format", "json", "--window", "6h"], arguments].concat();
    let Value::Array(models) = run_command(&arguments, &[("log.csv", rows.as_bytes())]).parse_json()["models"].take()
    else {
        panic!("`models` is not a list");
    };
    assert_eq!(models.len(), LOGS_PER_RUN);
    models
}

#[test]
fn the_sampled_interval_of_recall_covers_the_truth() {
    let mut rng = fastrand::Rng::with_seed(21);
    for (audit_share, case_count) in [(0.01, 3000), (0.02, 2000), (0.1, 1000), (0.5, 500)] {
        for (prevalence, recall) in [(0.05, 0.765), (0.3, 0.5)] {
            let mut rows = String::from("model,id,prediction,outcome\n");
            for (log, id) in (0..LOGS_PER_RUN).flat_map(|log| (0..case_count).map(move |id| (log, id))) {
                let is_positive = rng.f64() < prevalence;
                let is_flagged = rng.f64() < if is_positive { recall } else { 0.02 };
                let is_labelled = is_flagged || rng.f64() < audit_share;
                let outcome = if is_labelled { ["0", "1"][usize::from(is_positive)] } else { "" };
                writeln!(rows, "m{log},{id},{},{outcome}", u8::from(is_flagged)).unwrap();
            }
            let is_covering = |model: &&Value| {
                let interval = &find_window(model, "all")["classes"][1]["recall_interval"];
                let limits = interval[0].as_f64().zip(interval[1].as_f64());
                limits.is_some_and(|(lower, upper)| (lower..=upper).contains(&recall))
            };
            let covering_count =
                evaluate_logs(&rows, &["--label-policy", "sampled"]).iter().filter(is_covering).count();
            let coverage = covering_count as f64 / LOGS_PER_RUN as f64;
            println!("audit {audit_share}, prevalence {prevalence}, recall {recall}: {coverage}");
            assert!(coverage >= 0.93, "audit {audit_share}, recall {recall}: {coverage}");
        }
    }
}

/// Appends a one-day log that ends mid-stream, and whose labels do not depend on the prediction.
fn write_equal_log(rows: &mut String, log: usize, case_count: usize, rng: &mut fastrand::Rng) {
    let coverage = rng.choice([0.05, 0.3, 0.85]).unwrap();
    let prevalence = rng.choice([0.03, 0.2, 0.5]).unwrap();
    let accuracy = rng.choice([0.6, 0.9, 0.99]).unwrap();
    let mean_delay = rng.choice([0, HOUR, 12 * HOUR]).unwrap() as f64;
    let weights = rng.choice([&[1.0][..], &[1.0], &[0.25, 1.0, 20.0]]).unwrap();
    for id in 0..case_count {
        let time = START_TIME + rng.i64(0..DAY);
        let is_positive = rng.f64() < prevalence;
        let prediction = u8::from(is_positive == (rng.f64() < accuracy));
        writeln!(rows, "m{log},{id},{time},{prediction},,{}", rng.choice(weights).unwrap()).unwrap();
        let outcome_time = time - (mean_delay * (1.0 - rng.f64()).ln()) as i64;
        if rng.f64() < coverage && outcome_time < START_TIME + DAY {
            writeln!(rows, "m{log},{id},{outcome_time},,{},", u8::from(is_positive)).unwrap();
        }
    }
}

#[test]
fn equal_coverage_is_undefined_in_under_one_log_in_a_thousand() {
    let mut rng = fastrand::Rng::with_seed(22);
    let case_counts = [10, 10, 30, 30, 100, 100, 100, 300, 300, 3000];
    let mut undefined_count = 0;
    for case_count in case_counts {
        let mut rows = String::from("model,id,time,prediction,outcome,sample_weight\n");
        for log in 0..LOGS_PER_RUN {
            write_equal_log(&mut rows, log, case_count, &mut rng);
        }
        let is_undefined = |model: &&Value| model.to_string().contains("selective_labels");
        undefined_count += evaluate_logs(&rows, &[]).iter().filter(is_undefined).count();
    }
    let log_count = case_counts.len() * LOGS_PER_RUN;
    println!("{undefined_count} of {log_count} logs");
    assert!(1000 * undefined_count < log_count, "{undefined_count} of {log_count} logs");
}
