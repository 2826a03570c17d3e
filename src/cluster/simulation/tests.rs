//! Properties that must hold for every seed.

use std::collections::BTreeSet;

use strum::IntoEnumIterator;

use super::cluster::{Scenario, SimulatedCluster};
use super::inputs::{decode_request, decode_retraction};
use super::reference::{run_daemon, run_eval};
use super::replica::{SimulatedReplica, Snapshots};
use super::series::{Exception, Series, list_differences};
use super::workload::{INPUT_STEP_COUNT, STEP_DURATION, StepInputs, compute_elapsed, generate_workload};

const TIMELINE_EXCEPTION: Exception = Exception {
    prefixes: &["recall_baseline_ratio"],
    tolerance: Some(0.01),
    reason: "the detector's timeline merges its buckets as cases arrive, so their bounds depend on the order",
};

/// How a run with faults may differ from one without.
const FAULT_EXCEPTIONS: &[Exception] = &[
    TIMELINE_EXCEPTION,
    Exception {
        prefixes: &["events_accepted_total"],
        tolerance: None,
        reason: "a failover can lose the record count of a batch, or count part of a batch again",
    },
    Exception {
        prefixes: &["duplicates_total"],
        tolerance: None,
        reason: "a resent request's events with an id and a time reach the join again, which counts them as duplicates",
    },
    Exception {
        prefixes: &[r#"pairs_added_total{model="challenger""#, r#"pairs_retracted_total{model="challenger""#],
        tolerance: None,
        reason: "a prediction that arrives after a correction never has the first label added and retracted",
    },
];

/// How `eval` may differ from a single daemon.
const EVAL_EXCEPTIONS: &[Exception] = &[
    TIMELINE_EXCEPTION,
    Exception {
        prefixes: &["pairs_added_total", "pairs_retracted_total"],
        tolerance: None,
        reason: "eval counts only the final pair of each case, so it does not export these",
    },
    Exception {
        prefixes: &[r#"corrections_total{model="challenger"}"#],
        tolerance: None,
        reason: "eval copies a champion's outcomes to its challengers at the end, and counts no corrections for them",
    },
    Exception {
        prefixes: &["events_accepted_total", "events_dropped_total", "events_rejected_total", "source_", "webhook_"],
        tolerance: None,
        reason: "eval has the single source `files`, and does not watch it for stalls",
    },
    Exception {
        prefixes: &[
            "build_info",
            "cases_on_disk",
            "config_last_reload_successful",
            "http_requests_refused_total",
            "http_writes_refused_total",
            "journal_cut_bytes",
            "memory_limit_bytes",
            "progress_timestamp_seconds",
            "state_bytes",
            "storage_",
        ],
        tolerance: None,
        reason: "these describe a daemon's process",
    },
];

/// The metrics of a cluster at two times.
struct ClusterRun {
    before_expiry: Series,
    after_expiry: Series,
    cluster: SimulatedCluster,
}

fn run_cluster(steps: &[StepInputs], fault_seed: Option<u64>) -> ClusterRun {
    let mut cluster = SimulatedCluster::start(fault_seed);
    let [before_expiry, after_expiry] = [&steps[..INPUT_STEP_COUNT], &steps[INPUT_STEP_COUNT..]].map(|steps| {
        for inputs in steps {
            cluster.run_step(inputs);
        }
        let mut replica_series = cluster.collect_series();
        let series = replica_series.pop().unwrap();
        for other in &replica_series {
            assert_same_series(&series, other, &[], &format!("two replicas, fault seed {fault_seed:?}"));
        }
        series
    });
    ClusterRun { before_expiry, after_expiry, cluster }
}

#[track_caller]
fn assert_same_series(expected: &Series, actual: &Series, exceptions: &[Exception], context: &str) {
    let differences = list_differences(expected, actual, exceptions);
    let allowed: Vec<String> =
        exceptions.iter().map(|exception| format!("{:?}: {}", exception.prefixes, exception.reason)).collect();
    assert!(
        differences.is_empty(),
        "{context}:\n{}\nallowed to differ:\n{}",
        differences.join("\n"),
        allowed.join("\n")
    );
}

/// At the end of its input, `eval` counts each waiting outcome as unmatched. This does the same to a daemon's series.
fn count_waiting_outcomes_as_unmatched(mut series: Series) -> Series {
    let waiting_names: Vec<String> =
        series.keys().filter(|name| name.starts_with("outcomes_waiting")).cloned().collect();
    for name in waiting_names {
        let waiting_count = series.insert(name.clone(), 0.0).unwrap();
        *series.get_mut(&name.replace("outcomes_waiting", "outcomes_unmatched_total")).unwrap() += waiting_count;
    }
    series
}

/// Only `eval` has the window `all`, which is its lead window. The workload is shorter than an hour, so it equals `1h`.
///
/// Returns `series` twice without `all`: once `1h` keeps its own values, and once it takes those of `all`.
fn merge_all_window_into_1h(series: Series) -> [Series; 2] {
    const ALL_LABEL: &str = r#"window="all""#;
    let (all_window, others): (Series, Series) = series.into_iter().partition(|(name, _)| name.contains(ALL_LABEL));
    let renamed = all_window.into_iter().map(|(name, value)| (name.replace(ALL_LABEL, r#"window="1h""#), value));
    let renamed: Series = renamed.collect();
    [renamed.clone().into_iter().chain(others.clone()).collect(), others.into_iter().chain(renamed).collect()]
}

#[test]
fn faults_do_not_change_the_metrics() {
    let mut scenarios = BTreeSet::new();
    for workload_seed in 0..2 {
        let steps = generate_workload(workload_seed);
        let expected = run_cluster(&steps, None);
        for fault_seed in (0..6).map(|index| 100 * workload_seed + index) {
            let actual = run_cluster(&steps, Some(fault_seed));
            let context = format!("workload seed {workload_seed}, fault seed {fault_seed}");
            assert_same_series(&expected.before_expiry, &actual.before_expiry, FAULT_EXCEPTIONS, &context);
            assert_same_series(
                &expected.after_expiry,
                &actual.after_expiry,
                FAULT_EXCEPTIONS,
                &format!("{context}, after expiry"),
            );
            scenarios.extend(actual.cluster.scenarios);
        }
    }
    assert_eq!(scenarios, Scenario::iter().collect());
}

#[test]
fn a_replica_that_reads_every_tick_late_is_never_complete() {
    let steps = generate_workload(3);
    let mut cluster = SimulatedCluster::start(None);
    let mut lagging = SimulatedReplica::start(u64::MAX, Snapshots::new(), &cluster.broker);
    for inputs in &steps[..INPUT_STEP_COUNT] {
        let previous_end_offset = cluster.broker.changes.len();
        cluster.run_step(inputs);
        lagging.monotonic_time += STEP_DURATION;
        lagging.aggregate_messages(&cluster.broker, previous_end_offset - lagging.aggregate_state.next_offset as usize);
        let is_behind = previous_end_offset < cluster.broker.changes.len();
        assert!(!(is_behind && lagging.measure_completeness(&cluster.broker)));
        // Buffered changes wait for the next tick, which here is a whole step later.
        let mut partitions = cluster.replicas.iter().flat_map(|replica| replica.partitions.values());
        let is_published = partitions.all(|owned| owned.join.state.buffered_count == 0);
        for replica in &mut cluster.replicas {
            assert!(replica.measure_completeness(&cluster.broker) || !is_published);
        }
    }
    lagging.aggregate_messages(&cluster.broker, usize::MAX);
    assert!(lagging.measure_completeness(&cluster.broker));
}

#[test]
fn the_joins_publish_again_what_the_changes_topic_lost_while_no_replica_ran() {
    let steps = &generate_workload(4)[..INPUT_STEP_COUNT];
    let expected = run_daemon(steps);
    for fault_seed in [None, Some(1)] {
        let mut cluster = SimulatedCluster::start(fault_seed);
        for (step_index, inputs) in steps.iter().enumerate() {
            if step_index == INPUT_STEP_COUNT / 3 {
                cluster.restart_after_cutting_changes();
            }
            cluster.run_step(inputs);
        }
        for actual in cluster.collect_series() {
            assert_same_series(&expected, &actual, FAULT_EXCEPTIONS, &format!("fault seed {fault_seed:?}"));
        }
    }
}

#[test]
fn a_retraction_withdraws_an_export_from_every_partition_despite_faults() {
    let steps = &generate_workload(5)[..INPUT_STEP_COUNT];
    let select_counts = |series: Series| -> Series {
        let is_count = |name: &str| ["confusion", "_waiting", "pairs_joined"].iter().any(|part| name.contains(part));
        series.into_iter().filter(|(name, _)| is_count(name) && !name.contains("last 20")).collect()
    };
    let expected = select_counts(run_daemon(steps));
    let format_label =
        |id| format!("{{\"model\": \"champion\", \"id\": {id}, \"outcome\": 1, \"sample_weight\": 3}}\n");
    let export: String = (0..400).map(format_label).collect();
    for fault_seed in [None, Some(1), Some(2)] {
        let mut cluster = SimulatedCluster::start(fault_seed);
        for (step_index, inputs) in steps.iter().enumerate() {
            cluster.run_step(inputs);
            match step_index {
                30 => cluster.send_request(&decode_request(&export, Some("key"), compute_elapsed(step_index))),
                50 => cluster.send_request(&decode_retraction(&export, Some("key"), compute_elapsed(step_index))),
                _ => {}
            }
        }
        for actual in cluster.collect_series() {
            assert_same_series(&expected, &select_counts(actual), &[], &format!("fault seed {fault_seed:?}"));
        }
    }
}

#[test]
fn a_seed_determines_every_message() {
    let steps = generate_workload(7);
    let [first, second] = [7, 7].map(|fault_seed| run_cluster(&steps, Some(fault_seed)).cluster.broker);
    assert!(first.events == second.events);
    assert!(first.changes == second.changes);
}

#[test]
fn eval_a_single_daemon_and_a_cluster_export_the_same_series() {
    for seed in 10..13 {
        let steps = generate_workload(seed);
        let daemon = run_daemon(&steps[..INPUT_STEP_COUNT]);
        let expected = count_waiting_outcomes_as_unmatched(daemon.clone());
        for eval in merge_all_window_into_1h(run_eval(&steps[..INPUT_STEP_COUNT])) {
            assert_same_series(&expected, &eval, EVAL_EXCEPTIONS, &format!("eval, seed {seed}"));
        }

        let cluster = run_cluster(&steps, None);
        assert_same_series(&daemon, &cluster.before_expiry, &[], &format!("cluster, seed {seed}"));
        let daemon = run_daemon(&steps);
        assert_same_series(&daemon, &cluster.after_expiry, &[], &format!("cluster after expiry, seed {seed}"));

        // The comparison is meaningful only if the workload reaches each rule of the join.
        for prefix in [
            "pairs_joined{model=\"challenger\"",
            "pairs_joined{model=\"served\"",
            "segment_confusion",
            "corrections_total",
            "duplicates_total",
            "defaults_total",
            "outcomes_late_total",
            "outcomes_unmatched_total",
            "predictions_expired_total",
        ] {
            assert!(daemon.iter().any(|(name, &value)| name.starts_with(prefix) && value > 0.0), "{prefix} is 0");
        }
    }
}
