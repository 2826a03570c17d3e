//! The alarm under each way of labelling.

use recallmon::testing::DAY;
use serde_json::{Value, json};

use crate::assert_near;
use crate::label_generator::{Labelling, Log, assert_selective};
use crate::support::START_TIME;

const SAMPLED: &str = "[model.m]\nlabel_policy = 'sampled'\n";

fn generate_collapse(labelling: Labelling, cases_per_day: i64) -> Log {
    Log::generate(10, cases_per_day, |day| (labelling, if day < 6 { 0.9 } else { 0.36 }))
}

/// Returns the only collapse, which must be of the positive class and must have fired after day 6 began.
#[track_caller]
fn get_only_collapse(report: &Value) -> &Value {
    let [collapse] = &report["collapses"].as_array().unwrap()[..] else { panic!("{}", report["collapses"]) };
    let fired_at = collapse["fired_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
    println!("fired {:.2} days after the fall", (fired_at - START_TIME) as f64 / DAY as f64 - 6.0);
    assert!(
        collapse["class"] == "1" && collapse["cleared_at"].is_null() && fired_at > START_TIME + 6 * DAY,
        "{collapse}"
    );
    collapse
}

#[test]
fn a_collapse_fires_under_chargebacks_and_under_slow_labels() {
    for labelling in [Labelling::Chargebacks, Labelling::Slow] {
        for report in generate_collapse(labelling, 2000).collect_reports("") {
            assert_near(&get_only_collapse(&report)["baseline"], 0.9, 0.03);
        }
    }
}

#[test]
fn a_collapse_fires_under_a_two_percent_audit_with_and_without_a_policy() {
    let log = generate_collapse(Labelling::Audit(0.02), 10_000);
    for report in log.collect_reports(SAMPLED) {
        let collapse = get_only_collapse(&report);
        assert_near(&collapse["baseline"], 0.9, 0.06);
        assert_near(&collapse["recall"], 0.36, 0.08);
    }
    for report in log.collect_reports("") {
        assert_selective(get_only_collapse(&report), "baseline", "label_policy");
    }
}

#[test]
fn flagged_only_labels_show_a_collapse_as_a_fall_of_the_predicted_rate() {
    for report in generate_collapse(Labelling::FlaggedOnly, 2000).collect_reports("") {
        assert_eq!(report["models"][0]["alarm"]["classes"][1]["predicted_rate"]["warning"], true);
    }
}

#[test]
fn a_change_of_the_audit_rate_is_no_collapse() {
    for shares in [[0.02, 0.5], [0.5, 0.02]] {
        let log = Log::generate(8, 5000, |day| (Labelling::Audit(shares[usize::from(day >= 5)]), 0.765));
        for report in log.collect_reports(SAMPLED) {
            assert_eq!(report["collapses"], json!([]), "{shares:?}");
        }
    }
}

#[test]
fn min_recall_applies_to_the_weighted_recall_of_a_sampled_audit() {
    let log = Log::generate(4, 8000, |_| (Labelling::Audit(0.1), 0.5));
    for report in log.collect_reports(&format!("{SAMPLED}min_recall = 0.8")) {
        assert_near(&report["collapses"][0]["recall"], 0.5, 0.06);
    }
}
