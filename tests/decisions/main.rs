//! The measures and what is decided from them: intervals, curves, comparisons, selective labels, verdicts and gates.

mod comparison;
mod eval_options;
mod intervals;
mod label_alarms;
mod label_generator;
mod label_simulations;
mod scores;
mod selective_labels;
#[path = "../support/mod.rs"]
mod support;
mod verdicts;
mod windows;

fn sample_standard_normal(rng: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

fn logistic(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

#[track_caller]
fn assert_near(value: &serde_json::Value, expected: f64, tolerance: f64) {
    assert!(value.as_f64().is_some_and(|value| (value - expected).abs() <= tolerance), "{value} is not {expected}");
}
