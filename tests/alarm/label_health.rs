//! Label statistics, and the windows that label delays bias.

use serde_json::json;

use crate::generator::{CONFIG, LabelDelay, create_conditions, generate_events, send_in_real_time};
use crate::support::{TestDaemon, join_lines, run_eval};

#[test]
fn class_dependent_delays_mark_biased_windows_provisional_and_make_settled_the_lead_window() {
    let config = format!("{CONFIG}windows = ['1h', '7d', '7d offset 1d']\nhorizon = '7d'\n");
    for (label_delay, provisional, lead_window) in [
        (LabelDelay::LateFalseNegatives, [1.0, 1.0, 1.0, 0.0], "settled"),
        (LabelDelay::Nightly, [0.0; 4], "7d"),
        (LabelDelay::Prompt(0.5), [0.0; 4], "7d"),
    ] {
        let mut daemon = TestDaemon::new(&config);
        send_in_real_time(&mut daemon, &generate_events(label_delay, 15, 1000, 1, |_, _| create_conditions(0.9)));
        let metrics = daemon.scrape_metrics();
        assert_eq!(metrics.select_values("window_provisional"), provisional, "{label_delay:?}");
        assert_eq!(metrics.get_value(&format!("lead_window_info window={lead_window}")), 1.0);
    }
}

#[test]
fn the_table_marks_a_window_provisional_until_one_horizon_has_elapsed() {
    let events = join_lines(generate_events(LabelDelay::LateFalseNegatives, 3, 1000, 1, |_, _| create_conditions(0.9)));
    let table = run_eval(&format!("{CONFIG}horizon = '7d'\ndefault_outcome = 'legit'"), &events, &[]);
    assert!(
        table.assert_success().contains("Window all (provisional: default_outcome has not had a whole horizon)"),
        "{}",
        table.stdout
    );
}

#[test]
fn delays_and_labelled_ratios_are_per_predicted_class_and_a_short_horizon_is_detected() {
    let events =
        join_lines(generate_events(LabelDelay::LateFalseNegatives, 30, 2000, 1, |_, _| create_conditions(0.9)));
    let metrics = run_eval(&format!("{CONFIG}horizon = '3d'"), &events, &["--format", "prometheus"]).parse_metrics();
    metrics.assert_near("labelled_ratio predicted=fraud", 1.0, 0.01);
    metrics.assert_near("labelled_ratio predicted=legit", 0.002, 0.001);
    metrics.assert_near("label_delay_median_seconds predicted=fraud", 630.0, 70.0);
    metrics.assert_near("outcomes_late_ratio", 0.047, 0.015);
    metrics.assert_near("suggested_horizon_seconds", 8.0 * 86_400.0, 86_400.0);
}

#[test]
fn mismatched_ids_are_detected_at_startup_and_after_a_deploy() {
    let mut daemon = TestDaemon::new(CONFIG);
    let mut send_and_get_nothing_joins = |ids: std::ops::Range<u32>, prefix: &str| {
        daemon.send_events(join_lines(ids.clone().map(|id| json!({ "id": id, "prediction": "legit" }))));
        daemon.send_events(join_lines(ids.map(|id| json!({ "id": format!("{prefix}{id}"), "outcome": "legit" }))));
        daemon.scrape_metrics().get_value("nothing_joins")
    };
    assert_eq!(
        [
            send_and_get_nothing_joins(0..10, "tx-"),
            send_and_get_nothing_joins(10..20, ""),
            send_and_get_nothing_joins(20..30, "tx-"),
            send_and_get_nothing_joins(30..200, "tx-")
        ],
        [1.0, 0.0, 0.0, 1.0]
    );
}
