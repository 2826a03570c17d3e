//! Streams whose errors come in bursts: dips page nobody, and collapses still do.

use recallmon::testing::{DAY, HOUR, MINUTE, Millis, SECOND};
use serde_json::{Value, json};

use crate::generator::{
    CONFIG, evaluate_batch, generate_bursty_pairs, get_event_time, parse_day_offset, send_in_real_time,
};
use crate::support::{START_TIME, TestDaemon, join_lines};

fn list_collapses(report: &Value, key: &str) -> Vec<Value> {
    report[key].as_array().unwrap().clone()
}

#[test]
fn daily_dips_page_nobody_and_stay_in_the_baseline() {
    let pairs = generate_bursty_pairs(120, 1, |_, _| 1.0);
    let mut daemon = TestDaemon::new(CONFIG);
    let mut dip_count = 0;
    for day in pairs.chunk_by(|left, right| get_event_time(left) / DAY == get_event_time(right) / DAY) {
        send_in_real_time(&mut daemon, day);
        dip_count += daemon.scrape_metrics().get_value("recall_dip class=fraud") as usize;
    }
    let collapses = list_collapses(&daemon.get_status(), "collapses");
    assert!(collapses.iter().all(|collapse| parse_day_offset(&collapse["onset"]) < 10.0), "{collapses:?}");
    assert!(dip_count >= 5, "{dip_count} days ended in a dip");

    let last_month = pairs.iter().filter(|pair| get_event_time(pair) >= START_TIME + 89 * DAY);
    let true_positive_count = last_month.clone().filter(|pair| pair["prediction"] == "fraud").count();
    let recall = true_positive_count as f64 / last_month.count() as f64;
    daemon.scrape_metrics().assert_near("recall_baseline_ratio class=fraud", recall, 1e-9);
}

#[test]
fn a_collapse_of_a_bursty_stream_pages_and_sooner_if_it_is_total() {
    for (remaining_ratio, max_delay_days) in [(0.4, 4.0), (0.0, 0.5)] {
        let pairs = generate_bursty_pairs(70, 2, |day, _| if day < 60.0 { 1.0 } else { remaining_ratio });
        let collapses = list_collapses(&evaluate_batch(CONFIG, &pairs), "collapses");
        let open = collapses.iter().find(|collapse| collapse["cleared_at"].is_null()).unwrap();
        assert!((60.0..60.0 + max_delay_days).contains(&parse_day_offset(&open["fired_at"])), "{open}");
    }
}

#[test]
fn a_collapse_after_a_long_dip_has_its_own_onset_and_the_recent_baseline() {
    let pairs = generate_bursty_pairs(150, 2, |day, shop| match day as u32 {
        60..140 if shop == 3 => 0.8,
        140.. if shop == 3 => 0.1,
        _ => 1.0,
    });
    let report = evaluate_batch(&format!("{CONFIG}segments = ['shop']"), &pairs);
    let collapse = list_collapses(&report, "segment_collapses").pop().unwrap();
    assert!((139.0..141.0).contains(&parse_day_offset(&collapse["onset"])), "{collapse}");
    assert!(collapse["baseline"].as_f64().unwrap() < 0.75, "{collapse}");
}

/// Returns the pairs of 40 days in which every fifth hour has only false negatives, and then of a total collapse.
fn generate_extreme_pairs(interval: Millis, collapse_duration: Millis) -> Vec<Value> {
    let create_pair = |offset: Millis| {
        let is_true_positive = offset < 40 * DAY && (offset / HOUR) % 5 != 0;
        let prediction = if is_true_positive { "fraud" } else { "legit" };
        json!({ "time": START_TIME + offset, "prediction": prediction, "outcome": "fraud" })
    };
    let history = (0..40 * DAY).step_by(5 * MINUTE as usize);
    history.chain((40 * DAY..40 * DAY + collapse_duration).step_by(interval as usize)).map(create_pair).collect()
}

#[test]
fn a_total_collapse_pages_within_the_stated_bound_at_the_largest_dispersion() {
    let config = format!("{CONFIG}sensitivity = 'low'");
    for (interval, bound) in [(SECOND, HOUR), (4 * HOUR, 5 * DAY)] {
        let collapses =
            list_collapses(&evaluate_batch(&config, &generate_extreme_pairs(interval, 2 * bound)), "collapses");
        let delay = (parse_day_offset(&collapses.last().unwrap()["fired_at"]) - 40.0) * DAY as f64;
        assert!((0.0..1.03 * bound as f64).contains(&delay), "{collapses:?}");
    }
}

#[test]
fn min_recall_fires_on_a_bursty_stream_regardless_of_its_dispersion() {
    let pairs = generate_bursty_pairs(120, 1, |_, _| 1.0);
    let collapses = list_collapses(&evaluate_batch(&format!("{CONFIG}min_recall = 0.8"), &pairs), "collapses");
    assert!(collapses.iter().any(|collapse| parse_day_offset(&collapse["onset"]) > 10.0), "{collapses:?}");
}

#[test]
fn eval_counts_the_pages_that_each_sensitivity_raises() {
    let pairs = generate_bursty_pairs(200, 3, |day, _| if day % 40.0 < 38.0 { 1.0 } else { 0.5 });
    let evaluate = |sensitivity: &str| evaluate_batch(&format!("{CONFIG}sensitivity = '{sensitivity}'"), &pairs);
    let names = ["low", "medium", "high"];
    let counts = names.map(|name| list_collapses(&evaluate(name), "collapses").len());
    assert!(counts[0] < counts[2], "{counts:?}");
    for name in names {
        let expected = json!({ "low": counts[0], "medium": counts[1], "high": counts[2] });
        assert_eq!(evaluate(name)["models"][0]["alarm"]["pages_by_sensitivity"], expected);
    }
}

#[test]
fn segments_share_the_dips_of_the_model_and_page_only_for_their_own_collapse() {
    let pairs = generate_bursty_pairs(90, 4, |day, shop| if day >= 80.0 && shop == 3 { 0.0 } else { 1.0 });
    let report = evaluate_batch(&format!("{CONFIG}segments = ['shop']"), &pairs);
    let mut collapses = list_collapses(&report, "segment_collapses");
    collapses.retain(|collapse| parse_day_offset(&collapse["fired_at"]) > 10.0);
    let [collapse] = &collapses[..] else { panic!("{collapses:?}") };
    assert_eq!(collapse["segment"], "3");
    assert!((80.0..85.1).contains(&parse_day_offset(&collapse["fired_at"])), "{collapse}");
}

/// Sends undated pairs for ten days: true positives all day, and each day's false negatives at night in requests of
/// `batch_size`. Returns the number of collapses.
fn count_nightly_collapses(batch_size: usize, get_false_negative_count: impl Fn(usize) -> usize) -> usize {
    let mut daemon = TestDaemon::new(CONFIG);
    let send_pairs = |daemon: &mut TestDaemon, prediction: &str, count: usize| {
        daemon.send_events(join_lines(vec![json!({ "prediction": prediction, "outcome": "fraud" }); count]));
    };
    for day in 0..10 {
        let false_negative_count = get_false_negative_count(day);
        for _ in 0..100 {
            daemon.advance_time(DAY / 100);
            send_pairs(&mut daemon, "fraud", (1000 - false_negative_count) / 100);
        }
        for _ in 0..false_negative_count / batch_size {
            daemon.advance_time(SECOND);
            send_pairs(&mut daemon, "legit", batch_size);
        }
    }
    list_collapses(&daemon.get_status(), "collapses").len()
}

#[test]
fn undated_pairs_with_a_nightly_batch_of_false_negatives_fire_only_on_a_collapse() {
    for batch_size in [1, 100] {
        assert_eq!(count_nightly_collapses(batch_size, |_| 100), 0);
        assert_eq!(count_nightly_collapses(batch_size, |_| 300), 0);
    }
    assert_eq!(count_nightly_collapses(100, |day| if day < 6 { 100 } else { 700 }), 1);
}
