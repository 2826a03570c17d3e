//! The demo's scenario: an hour of history, then a cycle of stages in real time.

use std::io;
use std::time::Duration;

use super::traffic::{GeneratedEvents, ScenarioPhase, TrafficGenerator};
use crate::cli::print_stdout;
use crate::util::clock::get_wall_time;
use crate::util::time::{HOUR, MINUTE, Millis, SECOND};

const STEP_INTERVAL: Duration = Duration::from_millis(250);
const PREDICTIONS_PER_STEP: i64 = 150;
const HISTORY_PREDICTIONS_PER_MINUTE: i64 = 1200;
/// A higher rate, since the short windows show this minute next to the live traffic.
const LAST_HISTORY_MINUTE_PREDICTIONS: i64 = 18_000;

/// Each stage's duration in seconds, its phase, and the caption that is printed at its start.
const SCENARIO_STAGES: [(Millis, ScenarioPhase, &str); 5] = [
    (12, ScenarioPhase::Healthy, "The model is healthy: 2% of payments are fraud, and it catches 9 in 10."),
    (
        28,
        ScenarioPhase::Collapsed,
        "A new kind of fraud appears, worst in BR. Watch its recall fall while accuracy stays near 0.98.",
    ),
    (
        20,
        ScenarioPhase::NoFraud,
        "No fraud occurs for a while. Recall in the 10s window becomes undefined, which is not 0.",
    ),
    (120, ScenarioPhase::Collapsed, "The fraud is back, and the model still misses it."),
    (180, ScenarioPhase::Healthy, "A retrained model is live, and recall recovers."),
];

/// Passes the generated events to `send_events`, and prints `banner` after the history. Returns only on an error.
///
/// `on_step` is called after each step with its 1-based index in the stage. `speed` divides the stages' durations.
pub(crate) fn run_scenario(
    speed: i64,
    banner: &str,
    mut send_events: impl FnMut(GeneratedEvents) -> anyhow::Result<()>,
    mut on_step: impl FnMut(i64) -> io::Result<()>,
) -> anyhow::Result<()> {
    let mut now = get_wall_time();
    let mut generator = TrafficGenerator::new(now);
    for start_time in (now - HOUR..now).step_by(MINUTE as usize) {
        let count =
            if start_time + MINUTE < now { HISTORY_PREDICTIONS_PER_MINUTE } else { LAST_HISTORY_MINUTE_PREDICTIONS };
        send_events(generator.generate_events(start_time, start_time + MINUTE, count, ScenarioPhase::Healthy))?;
    }
    // Covers the time that loading the history took, which would otherwise be a gap in the charts.
    let load_end_time = get_wall_time().max(now);
    send_events(generator.generate_events(
        now,
        load_end_time,
        (load_end_time - now).min(MINUTE) * LAST_HISTORY_MINUTE_PREDICTIONS / MINUTE,
        ScenarioPhase::Healthy,
    ))?;
    now = load_end_time;
    print_stdout(banner)?;
    for (duration_seconds, phase, caption) in SCENARIO_STAGES.into_iter().cycle() {
        print_stdout(&format!("\n{caption}\n"))?;
        for step in 1..=duration_seconds * SECOND / STEP_INTERVAL.as_millis() as Millis / speed {
            std::thread::sleep(STEP_INTERVAL);
            let start_time = std::mem::replace(&mut now, get_wall_time());
            send_events(generator.generate_events(start_time.min(now), now, PREDICTIONS_PER_STEP * speed, phase))?;
            on_step(step)?;
        }
    }
    Ok(())
}
