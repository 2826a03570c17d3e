use super::*;
use crate::engine::test_support::{create_outcome_event, create_prediction_event, parse_spec};
use crate::types::model::ClassIndex;
use crate::util::time::{DAY, HOUR};

/// Returns the case, and its pair changes as (predicted, actual, multiplicity).
fn apply_events(spec: &ModelSpec, events: &[Event]) -> (Case, Vec<(ClassIndex, ClassIndex, i32)>) {
    let context = JoinContext {
        spec,
        arrival_uptime: 0,
        expiry_watermark: Millis::MIN,
        retain_all_cases: true,
        outcome: OutcomeContext::default(),
        compare_segments: &|left, right| left.cmp(right),
    };
    let mut case = Case::default();
    let mut changes = Vec::new();
    for event in events {
        case.apply_event(event, &context, &mut |change| {
            if let Change::Pair(prediction, pair, multiplicity) = change {
                changes.push((prediction.class, pair.actual, multiplicity.0));
            }
        });
    }
    (case, changes)
}

#[test]
fn a_correction_retracts_the_pair_and_a_resend_does_not() {
    let first_outcome = create_outcome_event(1, HOUR, 0);
    let events = [create_prediction_event(1, 0, 1), first_outcome, create_outcome_event(1, 2 * HOUR, 1), first_outcome];
    assert_eq!(apply_events(&parse_spec(""), &events).1, [(1, 0, 1), (1, 0, -1), (1, 1, 1)]);
}

#[test]
fn the_earliest_prediction_and_the_latest_valid_outcome_win_in_any_order() {
    let spec = parse_spec("horizon = '1d'");
    let mut events = [
        create_prediction_event(1, 0, 0),
        create_prediction_event(1, HOUR, 1),
        create_outcome_event(1, 2 * HOUR, 0),
        create_outcome_event(1, 3 * HOUR, 1),
        create_outcome_event(1, 2 * DAY, 0),
    ];
    for step in 0..2 * events.len() {
        if step == events.len() {
            events.reverse()
        } else {
            events.rotate_left(1)
        }
        let (case, changes) = apply_events(&spec, &events);
        assert_eq!((case.prediction.unwrap().class, case.compute_pair(&spec).unwrap().pair.actual), (0, 1));
        assert_eq!(changes.iter().map(|change| change.2).sum::<i32>(), 1);
    }
}

#[test]
fn of_two_outcomes_with_one_time_the_last_to_arrive_wins() {
    let events = [create_prediction_event(1, 0, 1), create_outcome_event(1, HOUR, 1), create_outcome_event(1, HOUR, 0)];
    assert_eq!(apply_events(&parse_spec(""), &events).1, [(1, 1, 1), (1, 1, -1), (1, 0, 1)]);
}

#[test]
fn only_an_uncensored_prediction_past_its_horizon_takes_the_default() {
    let spec = parse_spec("horizon = '1d'\ndefault_outcome = 0");
    for (flag, horizon_elapsed, expected) in [(0, false, false), (0, true, true), (Event::CENSORED, true, false)] {
        let (case, _) =
            apply_events(&spec, &[Event { flags: Event::HAS_ID | flag, ..create_prediction_event(1, 0, 1) }]);
        assert_eq!(Case { horizon_elapsed, ..case }.compute_pair(&spec).is_some(), expected);
    }
}

#[test]
fn a_flapping_label_keeps_a_bounded_number_of_outcomes() {
    let spec = parse_spec("");
    let outcomes = (0..1000).map(|index| create_outcome_event(1, index, (index % 2) as ClassIndex));
    let (case, _) = apply_events(&spec, &outcomes.chain([create_prediction_event(1, 0, 0)]).collect::<Vec<_>>());
    assert_eq!((case.outcomes.len(), case.compute_pair(&spec).unwrap().pair.actual), (MAX_OUTCOMES, 1));
}
