//! Searches of seeded synthetic cases with a known fault.

use super::cause::{Explanation, SearchResult, SearchTrigger};
use super::explain::{SearchRequest, explain_drop};
use super::table::SampledCase;
use crate::types::feature::{FeatureValue, FieldLayout};
use crate::util::time::{DAY, Millis};

const SINCE: Millis = 40 * DAY;
const END: Millis = 61 * DAY;
const HEALTHY_RECALL: f64 = 0.85;

struct TestCase {
    time: Millis,
    carrier: &'static str,
    origin: &'static str,
    version: &'static str,
    distance: Option<f64>,
    store: u32,
    recall: f64,
}

impl TestCase {
    fn is_after(&self) -> bool {
        self.time >= SINCE
    }
}

/// Generates `case_count` healthy cases, applies `inject_fault` to each, and explains the period from [`SINCE`].
fn explain_cases(case_count: usize, inject_fault: impl Fn(&mut TestCase)) -> Explanation {
    let names = ["carrier", "origin", "model_version", "distance", "store", "month", "row_number", "other_score"];
    let layout = FieldLayout { names: names.map(String::from).into() };
    let mut rng = fastrand::Rng::with_seed(1);
    let mut rows = Vec::new();
    for _ in 0..case_count {
        let mut case = TestCase {
            time: rng.i64(0..END),
            carrier: ["UA", "AA", "DL", "B6", "EV", "WN"][rng.usize(..6)],
            origin: ["EWR", "JFK", "LGA"][rng.usize(..3)],
            version: "v1",
            distance: Some(f64::from(rng.u32(1..=30) * 100)),
            store: rng.u32(100..130),
            recall: HEALTHY_RECALL,
        };
        inject_fault(&mut case);
        let is_false_negative = rng.f64() >= case.recall;
        let mut row = layout.compute_id().to_vec();
        for text in [case.carrier, case.origin, case.version] {
            FeatureValue::Text(text.as_bytes()).encode_to(&mut row);
        }
        case.distance.map_or(FeatureValue::Missing, FeatureValue::Number).encode_to(&mut row);
        let other_score = (rng.f64() + f64::from(is_false_negative)) / 2.0;
        for number in [case.store.into(), (case.time / (25 * DAY)) as f64, case.time as f64, other_score] {
            FeatureValue::Number(number).encode_to(&mut row);
        }
        rows.push((case.time, is_false_negative, row));
    }
    let cases = rows.iter().map(|&(time, is_false_negative, ref row)| SampledCase {
        time,
        key: 0,
        is_false_negative,
        count: 1,
        weight: 1.0,
        row,
    });
    explain_drop(&SearchRequest::new(1, SearchTrigger::Request, SINCE, &[]), cases.collect(), &[layout])
}

fn list_slices(inject_fault: impl Fn(&mut TestCase)) -> Vec<String> {
    explain_cases(9000, inject_fault).causes.iter().map(|cause| cause.format_slice()).collect()
}

/// Lists the slices that are named if the recall of the cases that satisfy `is_faulty` falls to 0.1.
fn list_slices_of_fault(is_faulty: impl Fn(&TestCase) -> bool) -> Vec<String> {
    list_slices(|case| {
        if case.is_after() && is_faulty(case) {
            case.recall = 0.1;
        }
    })
}

#[test]
fn conjunctions_ranges_and_integer_codes_are_found() {
    let is_far = |case: &TestCase| case.distance > Some(1500.0);
    assert_eq!(list_slices_of_fault(is_far), ["distance > 1500"]);
    assert_eq!(list_slices_of_fault(|case| is_far(case) && case.carrier == "UA"), ["carrier = UA and distance > 1500"]);
    assert_eq!(list_slices_of_fault(|case| is_far(case) && case.distance <= Some(1800.0)), ["1500 < distance <= 1800"]);
    assert_eq!(list_slices_of_fault(|case| case.store == 117), ["store = 117"]);
}

#[test]
fn two_separate_faults_are_named_largest_first() {
    let slices = list_slices_of_fault(|case| case.store == 117 || case.carrier == "DL");
    assert_eq!(slices, ["carrier = DL", "store = 117"]);
}

#[test]
fn a_cause_has_the_recalls_the_share_and_the_onset_of_its_fault() {
    let onset = SINCE + 6 * DAY;
    let explanation = explain_cases(20_000, |case| {
        if case.time >= onset && case.carrier == "UA" && case.origin == "EWR" {
            case.recall = 0.0;
        }
    });
    let [cause] = &explanation.causes[..] else { panic!("{explanation:?}") };
    assert_eq!(cause.format_slice(), "carrier = UA and origin = EWR");
    assert!((cause.before.compute_recall().unwrap() - HEALTHY_RECALL).abs() < 0.05);
    assert!((cause.after.compute_recall().unwrap() - HEALTHY_RECALL * 6.0 / 21.0).abs() < 0.07);
    assert!(cause.excess_share > 0.75 && cause.excess_share <= 1.0 && cause.is_ongoing);
    assert!((cause.onset - onset).abs() < DAY);
    let timeline_support: f64 = cause.timeline.iter().map(|bucket| bucket.slice.get_support()).sum();
    assert_eq!(timeline_support, cause.before.get_support() + cause.after.get_support());
}

#[test]
fn a_slice_that_has_recovered_is_not_ongoing() {
    let explanation = explain_cases(9000, |case| {
        if (SINCE..SINCE + 12 * DAY).contains(&case.time) && case.carrier == "UA" {
            case.recall = 0.0;
        }
    });
    assert_eq!(Vec::from_iter(explanation.causes.iter().map(|cause| cause.is_ongoing)), [false]);
}

#[test]
fn a_feature_that_turns_null_is_named_whether_in_some_cases_or_in_all() {
    let is_affected: [fn(&TestCase) -> bool; 3] =
        [|case| case.is_after() && case.time % 3 == 0, |case| case.is_after(), |case| case.time > SINCE + 9 * DAY];
    for is_affected in is_affected {
        // A few values were always missing, and had the same low recall.
        let slices = list_slices(|case| {
            if is_affected(case) || case.time % 50 == 1 {
                case.distance = None;
                case.recall = 0.2;
            }
        });
        assert_eq!(slices, ["distance is missing"]);
    }
}

#[test]
fn a_uniform_drop_has_no_slice_even_if_a_version_or_a_month_begins_with_it() {
    for onset in [SINCE, 50 * DAY] {
        let explanation = explain_cases(9000, |case| {
            if case.time >= onset {
                case.version = "v2";
                case.recall = 0.4;
            }
        });
        assert_eq!(explanation.result, SearchResult::NoSlice, "{:?}", explanation.causes);
    }
}

#[test]
fn a_new_version_is_named_only_beside_a_healthy_one() {
    let slices = list_slices(|case| {
        if case.is_after() && case.time % 4 == 0 {
            case.version = "v2";
            case.recall = 0.3;
        }
    });
    assert_eq!(slices, ["model_version = v2"]);
    let slices = list_slices(|case| {
        if case.is_after() {
            case.version = "v2";
            case.recall = if case.origin == "JFK" { 0.1 } else { HEALTHY_RECALL };
        }
    });
    assert_eq!(slices, ["origin = JFK"]);
}

#[test]
fn a_slice_that_always_had_a_low_recall_is_not_named() {
    let slices = list_slices(|case| case.recall = if case.carrier == "UA" { 0.2 } else { HEALTHY_RECALL });
    assert_eq!(slices, [""; 0]);
}

#[test]
fn a_burst_of_one_day_is_not_named() {
    let slices = list_slices(|case| {
        // The burst also multiplies the number of cases.
        if case.is_after() && case.origin == "EWR" && case.time % 3 == 0 {
            case.time = SINCE + 5 * DAY + case.time % DAY;
            case.recall = 0.05;
        }
    });
    assert_eq!(slices, [""; 0]);
}

#[test]
fn nothing_is_named_on_a_few_cases() {
    let explanation = explain_cases(110, |case| {
        if case.is_after() && case.origin != "EWR" {
            case.recall = 0.0;
        }
    });
    assert_eq!(explanation.result, SearchResult::TooFewCases);
}
