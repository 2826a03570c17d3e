//! With spilling or with several replicas, the metrics equal those of a single in-memory daemon.

mod cluster;
mod spill;
#[path = "../support/mod.rs"]
mod support;

use support::Metrics;

/// Returns the sorted series of `families` as text, so that NaN values compare equal.
fn format_series(metrics: &Metrics, families: &[&str]) -> Vec<String> {
    let selected = metrics.0.iter().filter(|sample| families.contains(&&*sample.name));
    let mut series: Vec<String> =
        selected.map(|sample| format!("{} {:?} {}", sample.name, sample.labels, sample.value)).collect();
    series.sort();
    series
}
