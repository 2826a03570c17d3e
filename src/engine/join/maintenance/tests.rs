use std::collections::BTreeMap;

use super::*;
use crate::engine::ChangeEncoder;
use crate::engine::change::Change;
use crate::engine::join::spill::store::{MemorySpillStore, PageWriter, SpillFile};
use crate::engine::test_support::{
    create_batch, create_outcome_event, create_prediction_event, create_time, parse_specs,
};
use crate::types::event::{Event, IdHash};
use crate::util::time::{MINUTE, Millis};

const SETTINGS: &str = "horizon = '60m'\nlateness = '20m'\ndefault_outcome = 0";

/// A join of one shard, and the net counts of its changes.
struct Harness {
    join: JoinOperator,
    encoder: ChangeEncoder,
    change_counts: BTreeMap<(&'static str, u16), i32>,
}

impl Harness {
    fn new() -> Self {
        let specs = parse_specs(SETTINGS);
        let mut join = JoinOperator::new(specs.clone(), create_time(0));
        join.add_model("m", specs.get("m").unwrap().clone(), 1);
        Self { join, encoder: ChangeEncoder::default(), change_counts: BTreeMap::new() }
    }

    fn with_deferred_maintenance(memory_limit: usize) -> Self {
        let mut harness = Self::new();
        harness.join.enable_spilling(Arc::new(MemorySpillStore), memory_limit);
        harness.join.defer_maintenance();
        harness
    }

    fn send_events(&mut self, uptime: Millis, events: impl IntoIterator<Item = Event>) {
        self.join.set_time(create_time(uptime));
        self.join.process_batch(&create_batch(events), &mut self.encoder);
        self.join.spill_if_over_budget(0);
        for batch in self.encoder.take_batches() {
            for record in &batch.changes.records {
                let result = record.decode(|change| {
                    let (key, count) = match change {
                        Change::Pair(_, pair, multiplicity) => (("pair", pair.actual), multiplicity.0),
                        Change::PendingOutcome(class, multiplicity) => (("pending", class), multiplicity.0),
                        Change::Late(class, _) => (("late", class), 1),
                        Change::Duplicate(_) => (("duplicate", 0), 1),
                        _ => return,
                    };
                    *self.change_counts.entry(key).or_default() += count;
                });
                result.unwrap();
            }
        }
    }

    fn send_predictions(&mut self, ids: std::ops::Range<u32>) {
        self.send_events(0, ids.map(|id| create_prediction_event(id, 0, 1)));
    }
}

/// Returns each case, sorted by id. A case that is stored twice is listed twice.
fn list_cases(join: &JoinOperator) -> Vec<(Option<IdHash>, bool, Vec<u16>)> {
    let mut cases = Vec::new();
    join.models[0].shards[0].for_each_case(|id, case| {
        cases.push((id, case.horizon_elapsed, case.outcomes.iter().map(|outcome| outcome.class).collect()));
    });
    cases.sort_unstable();
    cases
}

#[test]
fn jobs_that_finish_after_later_events_change_no_result_and_no_shared_copy() {
    const IDS_PER_STEP: u32 = 1000;
    for memory_limit in [1 << 20, 1 << 30] {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut expected = Harness::new();
        let mut actual = Harness::with_deferred_maintenance(memory_limit);
        let mut running_job = None;
        let mut shared_copy = None;
        let mut finished_count = 0;
        for step in 0..160 {
            let uptime = Millis::from(step) * MINUTE;
            let ids = step * IDS_PER_STEP..(step + 1) * IDS_PER_STEP;
            let mut events = Vec::from_iter(ids.clone().map(|id| create_prediction_event(id, uptime, 1)));
            events.extend((0..60).map(|_| create_outcome_event(rng.u32(..ids.end + 100), uptime, rng.u16(..2))));
            expected.send_events(uptime, events.clone());
            actual.send_events(uptime, events);
            assert_eq!(actual.change_counts, expected.change_counts, "step {step}");

            if let Some(mut job) = running_job.take_if(|_| rng.u8(..3) == 0) {
                MaintenanceJob::run(&mut job);
                assert!(actual.join.finish_maintenance(&mut job));
                finished_count += 1;
                assert!(list_cases(&actual.join) == list_cases(&expected.join), "step {step}");
            }
            running_job = running_job.or_else(|| actual.join.plan_maintenance());
            if step % 20 == 5 {
                shared_copy = Some((actual.join.share(), list_cases(&expected.join)));
            } else if let Some((copy, cases)) = shared_copy.take_if(|_| step % 20 == 15) {
                assert!(list_cases(&copy) == cases, "step {step}");
            }
            if step % 7 == 0 {
                actual.join.apply_patches();
            }
        }
        assert!(finished_count >= 3, "{finished_count} jobs under {memory_limit} bytes");
        assert_eq!(actual.join.count_spilled_cases() > 0, memory_limit == 1 << 20);
    }
}

#[test]
fn a_large_index_is_resized_by_a_job_and_not_by_an_insertion() {
    let mut harness = Harness::with_deferred_maintenance(1 << 30);
    let measure_index = |harness: &Harness| harness.join.models[0].shards[0].index.memory_size();
    let mut id_count = 0;
    let mut job = loop {
        harness.send_predictions(id_count..id_count + 500);
        id_count += 500;
        assert!(id_count < 50_000);
        if let Some(job) = harness.join.plan_maintenance() {
            break job;
        }
    };
    let old_bytes = measure_index(&harness);
    job.run();
    harness.send_predictions(id_count..id_count + 1000);
    assert_eq!(measure_index(&harness), old_bytes);
    harness.join.finish_maintenance(&mut job);
    assert!(measure_index(&harness) > old_bytes * 5 / 4);
    harness.send_predictions(0..id_count + 1000);
    assert_eq!(harness.change_counts[&("duplicate", 0)], id_count as i32 + 1000);
}

#[test]
fn outcomes_for_every_chunk_of_a_shared_copy_add_only_patches() {
    let mut harness = Harness::new();
    harness.send_predictions(0..100_000);
    let old_bytes = harness.join.memory_size();
    let copy = harness.join.share();
    harness.send_events(0, (0..1000).map(|index| create_outcome_event(index * 100, 0, 1)));
    let chunks = |join: &JoinOperator| join.models[0].shards[0].chunks.clone();
    assert!(chunks(&harness.join).iter().zip(chunks(&copy)).all(|(chunk, copy)| chunk.has_base_of(&copy)));
    assert!((old_bytes + 36_000..old_bytes + 100_000).contains(&harness.join.memory_size()));
    drop(copy);
    harness.join.apply_patches();
    assert_eq!(harness.join.memory_size(), old_bytes);
    assert_eq!(list_cases(&harness.join).iter().filter(|(.., outcomes)| outcomes == &[1]).count(), 1000);
}

struct FullDisk;

impl SpillStore for FullDisk {
    fn write_file(&self, _: &mut dyn FnMut(&mut PageWriter) -> io::Result<()>) -> io::Result<Arc<dyn SpillFile>> {
        Err(io::ErrorKind::StorageFull.into())
    }

    fn open_file(&self, _: u64) -> io::Result<Arc<dyn SpillFile>> {
        Err(io::ErrorKind::NotFound.into())
    }
}

#[test]
fn a_failed_spill_keeps_every_case_and_is_repeated_at_the_next_check() {
    let mut harness = Harness::with_deferred_maintenance(1 << 20);
    harness.send_predictions(0..40_000);
    let cases = list_cases(&harness.join);
    let mut job = MaintenanceJob { spill_store: Arc::new(FullDisk), ..harness.join.plan_maintenance().unwrap() };
    job.run();
    assert!(!harness.join.finish_maintenance(&mut job));
    assert!(harness.join.spill_error.is_some() && harness.join.plan_maintenance().is_none());
    assert!(list_cases(&harness.join) == cases);

    harness.join.spill_if_over_budget(0);
    let mut job = harness.join.plan_maintenance().unwrap();
    job.run();
    assert!(harness.join.finish_maintenance(&mut job));
    assert!(harness.join.spill_error.is_none() && harness.join.count_spilled_cases() > 20_000);
    assert!(list_cases(&harness.join) == cases);
}
