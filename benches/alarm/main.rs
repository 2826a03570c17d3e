//! The detector's detection delay and false alarm rate: `cargo bench --bench alarm [-- FIRST_SEED]`.

mod stream;

use std::f64::consts::TAU;

use stream::Stream;

const RECALL_DROPS: [(f64, f64); 3] = [(0.9, 0.36), (0.9, 0.6), (0.6, 0.3)];
/// The number of healthy positives before the drop, and the number of runs with that history.
const HISTORIES: [(i64, u64); 2] = [(2000, 2000), (50_000, 400)];
const HEALTHY_RUNS: u64 = 100;
const HEALTHY_POSITIVES: u64 = 200_000;
const POSITIVES_PER_DAY: f64 = 8640.0;

fn main() {
    let first_seed: u64 = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1_000_000);
    let mut seeds = first_seed..;
    println!("| Recall falls | Positives until the alarm, after 2,000 | After 50,000 |\n|---|---|---|");
    for (recall_before, recall_after) in RECALL_DROPS {
        let means = HISTORIES.map(|(healthy_count, run_count)| {
            let delays = seeds
                .by_ref()
                .take(run_count as usize)
                .filter_map(|seed| Stream::measure_detection_delay(seed, healthy_count, recall_before, recall_after));
            format_mean_and_error(&delays.map(|delay| delay as f64).collect::<Vec<f64>>())
        });
        println!("| {recall_before} to {recall_after} | {} |", means.join(" | "));
    }
    println!("\n| Healthy recall | False alarms per million |\n|---|---|");
    for (name, mean_recall, daily_amplitude, drift_deviation) in [
        ("0.9", 0.9, 0.0, 0.0),
        ("0.6", 0.6, 0.0, 0.0),
        ("0.9, swinging by 0.02 each day", 0.9, 0.02, 0.0),
        ("0.9, drifting at random with a spread of 0.02", 0.9, 0.0, 0.02),
    ] {
        let alarms: usize = seeds
            .by_ref()
            .take(HEALTHY_RUNS as usize)
            .map(|seed| count_false_alarms(seed, mean_recall, daily_amplitude, drift_deviation))
            .sum();
        let millions = (HEALTHY_RUNS * HEALTHY_POSITIVES) as f64 / 1e6;
        println!("| {name} | {:.2} ({alarms} in {millions} million) |", alarms as f64 / millions);
    }
}

fn count_false_alarms(seed: u64, mean_recall: f64, daily_amplitude: f64, drift_deviation: f64) -> usize {
    let mut stream = Stream::new(seed);
    let mut rng = fastrand::Rng::with_seed(!seed);
    let mut offset = 0.0;
    for sent in 0..HEALTHY_POSITIVES {
        // A mean-reverting random walk with unit variance, and a time constant of one day.
        offset += (2.0 / POSITIVES_PER_DAY).sqrt() * if rng.bool() { 1.0 } else { -1.0 } - offset / POSITIVES_PER_DAY;
        stream.send_positive(
            mean_recall + daily_amplitude * (TAU * sent as f64 / POSITIVES_PER_DAY).sin() + drift_deviation * offset,
        );
    }
    stream.list_alarm_positions().len()
}

fn format_mean_and_error(values: &[f64]) -> String {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    format!("{mean:.1} ± {:.1}", (variance / count).sqrt())
}
