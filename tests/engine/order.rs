//! The metrics are independent of event order and of duplicates.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use recallmon::testing::MINUTE;
use serde_json::{Value, json};

use crate::support::{Metrics, START_TIME, TestDaemon, join_lines, run_eval};

const CONFIG: &str = "[model.m]
classes = ['a', 'b', 'c']
horizon = '20m'
lateness = '1d'
default_outcome = '@prediction'
windows = ['10m', '2h', '30m offset 15m']
segments = ['country']";

/// Generates events from few ids and timestamps, so that ties, duplicates and corrections are frequent.
fn generate_event() -> impl Strategy<Value = Value> {
    (0..12_i64, 0..12_i64, 0..3_usize, 0..40_usize).prop_map(|(id, age, predicted, kind)| {
        let classes = ["a", "b", "c"];
        let mut event = json!({ "id": id, "time": START_TIME - 1 - age * 5 * MINUTE });
        if kind < 20 {
            event["prediction"] = classes[predicted].into();
            event["country"] = ["KR", "US"][kind % 2].into();
            event["sample_weight"] = [1.0, 0.1, 7.0][kind % 3].into();
            event["censored"] = (kind == 5).into();
        }
        if kind >= 16 {
            // Arrival order breaks a tie between outcomes with equal timestamps, so those must have the same label.
            event["outcome"] = classes[(id + age * (id + 1) / 2) as usize % 3].into();
        }
        event
    })
}

fn format_nonzero_cells(metrics: &Metrics) -> Vec<String> {
    let cells = metrics.0.iter().filter(|sample| sample.name.ends_with("confusion") && sample.value != 0.0);
    cells.filter(|sample| sample.labels["window"] != "all").map(|sample| format!("{sample:?}")).collect()
}

fn run_in_daemon(events: &[Value], batch_size: usize) -> Vec<String> {
    let mut daemon = TestDaemon::new(CONFIG);
    for batch in events.chunks(batch_size) {
        daemon.send_events(join_lines(batch));
    }
    format_nonzero_cells(&daemon.scrape_metrics())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn shuffling_and_repeating_events_changes_nothing(events in prop::collection::vec(generate_event(), 1..60), seed: u64) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut shuffled: Vec<Value> = events.iter().flat_map(|event| vec![event.clone(); rng.usize(1..4)]).collect();
        rng.shuffle(&mut shuffled);
        let expected = run_in_daemon(&events, events.len());
        prop_assert_eq!(&run_in_daemon(&shuffled, rng.usize(1..9)), &expected);
        let eval_output = run_eval(CONFIG, &join_lines(&shuffled), &["--at", &START_TIME.to_string(), "--format", "prometheus"]);
        // `eval` reports id reuse and exits with an error, but still prints the counts.
        prop_assert_eq!(&format_nonzero_cells(&Metrics::parse(&eval_output.stdout)), &expected);
    }
}
