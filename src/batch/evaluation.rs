//! Divides the join, the aggregation and the detector's replay of all models among the threads.

use std::io;

use parking_lot::Mutex;

use super::labelled_sample::LabelledSample;
use super::model_group::{LoadedInput, ModelGroup};
use super::partial_aggregate::{PartialAggregate, ReportOptions};
use super::partition_join::PartitionJoin;
use crate::engine::{ModelView, PredictionStats};
use crate::util::sync::{map_in_parallel, run_in_parallel};

/// A group gets all threads if it has more than this part of one thread's share of the events.
const MIN_SHARED_LOAD_DIVISOR: usize = 3;

/// For each model of a group, the aggregate of each thread.
type GroupAggregates = Vec<Vec<PartialAggregate>>;

/// Returns the view and the sample of each model. `groups` must be sorted by size, with the largest first.
pub(super) fn evaluate_groups(
    input: LoadedInput,
    groups: &[ModelGroup],
    options: ReportOptions,
    thread_count: usize,
) -> io::Result<Vec<(ModelView, LabelledSample)>> {
    let total_event_count: usize = groups.iter().map(|group| group.event_count).sum();
    let is_large = |group: &ModelGroup| {
        group.get_partition_count() > 1
            && group.event_count > total_event_count / (MIN_SHARED_LOAD_DIVISOR * thread_count)
    };
    let (large_groups, small_groups) = groups.split_at(groups.partition_point(is_large));
    // One thread takes a small group from its events to its views, which keeps its state in that core's cache.
    let evaluate_small_group = |group| io::Result::Ok(build_views(group, join_group(&input, group, options, 1)?, 1));
    let mut results = Vec::new();
    for group_results in map_in_parallel(thread_count, small_groups, evaluate_small_group) {
        results.extend(group_results?);
    }
    let large_aggregates = large_groups.iter().map(|group| join_group(&input, group, options, thread_count));
    let large_aggregates = large_aggregates.collect::<io::Result<Vec<_>>>()?;
    drop(input);
    for (group, parts_by_model) in large_groups.iter().zip(large_aggregates) {
        results.extend(build_views(group, parts_by_model, thread_count));
    }
    Ok(results)
}

fn build_views(
    group: &ModelGroup,
    parts_by_model: GroupAggregates,
    thread_count: usize,
) -> Vec<(ModelView, LabelledSample)> {
    let models = group.models.iter().zip(parts_by_model);
    models.filter_map(|(model, parts)| PartialAggregate::merge_into_view(parts, model, thread_count)).collect()
}

/// Joins and aggregates all partitions of `group`.
fn join_group(
    input: &LoadedInput,
    group: &ModelGroup,
    options: ReportOptions,
    thread_count: usize,
) -> io::Result<GroupAggregates> {
    let loaded_stats: Vec<PredictionStats> = group.models.iter().map(|model| model.prediction_stats.clone()).collect();
    let parts_by_model = aggregate_group(input, group, &loaded_stats, options, thread_count)?;
    // Repeated predictions must not decide how a class is replayed, but they are known only after the join.
    let exact_stats = loaded_stats
        .iter()
        .zip(&parts_by_model)
        .map(|(stats, parts)| stats.with_counts(|class| parts.iter().map(|part| part.count_predictions(class)).sum()));
    let exact_stats: Vec<PredictionStats> = exact_stats.collect();
    if exact_stats.iter().zip(&loaded_stats).all(|(exact, loaded)| exact.has_same_large_classes(loaded)) {
        return Ok(parts_by_model);
    }
    drop(parts_by_model);
    aggregate_group(input, group, &exact_stats, options, thread_count)
}

/// `prediction_stats` has an entry for each model of `group`.
fn aggregate_group(
    input: &LoadedInput,
    group: &ModelGroup,
    prediction_stats: &[PredictionStats],
    options: ReportOptions,
    thread_count: usize,
) -> io::Result<GroupAggregates> {
    let pending_partitions = Mutex::new(0..group.get_partition_count());
    let aggregates_by_thread = run_in_parallel(thread_count, || {
        let models = group.models.iter().zip(prediction_stats);
        let aggregates = models.map(|(model, stats)| PartialAggregate::new(model, stats, options)).collect();
        let mut join = PartitionJoin::new(input, group, aggregates);
        while let Some(partition_index) = { pending_partitions.lock().next() } {
            join.join_partition(partition_index)?;
        }
        join.aggregates.iter_mut().for_each(PartialAggregate::flush_counters);
        io::Result::Ok(join.aggregates)
    });
    let mut parts_by_model: GroupAggregates = group.models.iter().map(|_| Vec::new()).collect();
    for aggregates in aggregates_by_thread {
        for (parts, aggregate) in parts_by_model.iter_mut().zip(aggregates?) {
            parts.push(aggregate);
        }
    }
    Ok(parts_by_model)
}
