use std::sync::Arc;

use super::*;
use crate::engine::ChangeEncoder;
use crate::engine::join::spill::store::MemorySpillStore;
use crate::engine::test_support::{
    START_TIME, create_batch, create_outcome_event, create_prediction_event, create_time, parse_specs,
};
use crate::util::time::{DAY, HOUR, Millis};

const SETTINGS: &str = "horizon = '2d'\nlateness = '1d'\n";

/// A join whose sink is a cluster partition's encoder.
struct Harness {
    join: JoinOperator,
    encoder: ChangeEncoder,
}

/// Net counts of changes.
#[derive(Debug, Default, PartialEq)]
struct ChangeCounts {
    labelled: i32,
    defaulted: i32,
    expired: i32,
}

impl Harness {
    fn new(settings: &str) -> Self {
        let specs = parse_specs(&format!("{SETTINGS}{settings}"));
        Self { join: JoinOperator::new(specs, create_time(0)), encoder: ChangeEncoder::default() }
    }

    fn send_events(&mut self, events: impl IntoIterator<Item = Event>) -> ChangeCounts {
        self.join.process_batch(&create_batch(events), &mut self.encoder);
        self.take_counts()
    }

    fn advance_to(&mut self, time: TimeContext) -> ChangeCounts {
        self.join.set_time(time);
        self.join.advance_time(&mut self.encoder);
        self.take_counts()
    }

    fn take_counts(&mut self) -> ChangeCounts {
        let mut counts = ChangeCounts::default();
        for batch in self.encoder.take_batches() {
            for record in &batch.changes.records {
                let result = record.decode(|change| match change {
                    Change::Pair(_, pair, multiplicity) if pair.defaulted => counts.defaulted += multiplicity.0,
                    Change::Pair(_, _, multiplicity) => counts.labelled += multiplicity.0,
                    Change::Expired(_) => counts.expired += 1,
                    _ => {}
                });
                result.unwrap();
            }
        }
        counts
    }
}

#[test]
fn a_prediction_defaults_after_its_horizon_and_a_delayed_label_replaces_the_default() {
    let mut harness = Harness::new("default_outcome = 0");
    harness.send_events([create_prediction_event(1, 0, 0)]);
    assert_eq!(harness.advance_to(create_time(DAY)), ChangeCounts::default());
    assert_eq!(harness.advance_to(create_time(2 * DAY + 12 * HOUR)).defaulted, 1);
    let counts = harness.send_events([create_outcome_event(1, DAY, 1)]);
    assert_eq!(counts, ChangeCounts { labelled: 1, defaulted: -1, expired: 0 });
}

#[test]
fn a_pair_that_is_resent_after_expiry_is_not_counted_again() {
    let mut harness = Harness::new("");
    let events = [create_prediction_event(1, 0, 1), create_outcome_event(1, HOUR, 1)];
    assert_eq!(harness.send_events(events).labelled, 1);
    harness.advance_to(create_time(5 * DAY));
    assert!(!harness.join.has_cases("m"));
    assert_eq!(harness.send_events(events), ChangeCounts::default());
}

#[test]
fn a_watermark_hold_delays_expiry() {
    let mut harness = Harness::new("");
    harness.send_events([create_prediction_event(1, 0, 1)]);
    let hold = WatermarkHold { max_default_time: START_TIME + DAY, max_expiry_time: START_TIME + DAY };
    harness.encoder.watermark_holds.insert("m".into(), hold);
    assert_eq!(harness.advance_to(create_time(9 * DAY)).expired, 0);
    harness.encoder.watermark_holds.clear();
    assert_eq!(harness.advance_to(create_time(9 * DAY)).expired, 1);
}

#[test]
fn downtime_does_not_use_up_the_lateness() {
    let mut harness = Harness::new("");
    harness.send_events([create_prediction_event(1, 0, 1)]);
    harness.advance_to(create_time(2 * DAY));
    let after_downtime = |uptime: Millis| TimeContext { uptime, ..create_time(uptime + 30 * DAY) };
    assert_eq!(harness.advance_to(after_downtime(2 * DAY + HOUR)).expired, 0);
    assert_eq!(harness.advance_to(after_downtime(3 * DAY + 2 * HOUR)).expired, 1);
}

#[test]
fn a_shorter_horizon_expires_nothing_during_the_grace_period() {
    let mut harness = Harness::new("");
    harness.send_events([create_prediction_event(1, 0, 1)]);
    harness.advance_to(create_time(DAY));
    harness.join.configure(parse_specs("horizon = '1h'\nlateness = '1h'"), &[], &mut harness.encoder);
    assert_eq!(harness.advance_to(create_time(DAY + HOUR - 1)).expired, 0);
    assert_eq!(harness.advance_to(create_time(DAY + HOUR)).expired, 1);
}

#[test]
fn spilled_cases_join_and_expire() {
    let mut harness = Harness::new("");
    harness.join.enable_spilling(Arc::new(MemorySpillStore), 1 << 20);
    harness.send_events((0..100_000).map(|id| create_prediction_event(id, 0, 1)));
    harness.join.spill_if_over_budget(0);
    assert!(harness.join.count_spilled_cases() > 50_000);
    assert_eq!(harness.send_events((0..1000).map(|id| create_outcome_event(id * 100, HOUR, 1))).labelled, 1000);
    assert_eq!(harness.advance_to(create_time(9 * DAY)).expired, 99_000);
}

#[test]
fn under_an_as_of_join_an_undated_record_with_both_sides_labels_its_own_prediction() {
    let mut harness = Harness::new("join = 'as_of'");
    let flags = Event::HAS_ID | Event::HAS_INGESTION_TIME;
    let mut batch = create_batch([Event { actual: 1, flags, ..create_prediction_event(1, 0, 1) }]);
    batch.origin.as_mut().unwrap().known_at = Some(START_TIME - 1);
    harness.join.process_batch(&batch, &mut harness.encoder);
    assert_eq!(harness.take_counts().labelled, 1);
}
