//! The join's work that takes time in proportion to its state: spills, merges of fingerprints, and resizes of indexes.
//!
//! Each is a job that reads only shared copies, and changes no result. By default the join runs its jobs itself. After
//! [`JoinOperator::defer_maintenance`] the driver runs them, one at a time, while the join continues.

use std::io;
use std::sync::Arc;

use super::feature_table::FeatureSpill;
use super::operator::JoinOperator;
use super::spill::expired_ids::FingerprintMerge;
use super::spill::store::SpillStore;
use super::table::rebuild::{ShardRebuild, run_rebuilds};
use super::table::spill::select_shards_to_spill;

/// The indexes are checked after this many events, and one more for each shard.
const INDEX_CHECK_INTERVAL_EVENTS: usize = 4096;
/// One call of [`JoinOperator::apply_patches`] ends after this many cases.
const MAX_PATCHED_CASES_PER_CALL: usize = 16 << 10;

/// What is due in a join whose driver runs its jobs.
#[derive(Default)]
pub struct DeferredMaintenance {
    /// The `other_state_bytes` of a requested check of the budget. `None` if none is pending.
    budget_check: Option<usize>,
    events_until_index_check: usize,
}

/// The input of one job and, after [`Self::run`], its result. Dropping it loses nothing.
pub struct MaintenanceJob {
    task: Task,
    spill_store: Arc<dyn SpillStore>,
    result: io::Result<()>,
}

enum Task {
    /// Each rebuild with the name of its model and the index of its shard.
    RebuildShards {
        shard_keys: Vec<(String, usize)>,
        rebuilds: Vec<ShardRebuild>,
        is_spill: bool,
    },
    SpillFeatures {
        model_name: String,
        spill: FeatureSpill,
    },
    MergeFingerprints(FingerprintMerge),
}

impl MaintenanceJob {
    /// Does the work, in any thread.
    pub fn run(&mut self) {
        self.result = match &mut self.task {
            Task::RebuildShards { rebuilds, .. } => run_rebuilds(rebuilds, &*self.spill_store),
            Task::SpillFeatures { spill, .. } => spill.write_run(&*self.spill_store),
            Task::MergeFingerprints(merge) => merge.write_run(&*self.spill_store),
        };
    }
}

impl JoinOperator {
    /// Leaves all further jobs to the driver, which must call [`Self::plan_maintenance`] between batches.
    pub fn defer_maintenance(&mut self) {
        self.deferred_maintenance = Some(DeferredMaintenance::default());
    }

    /// Whether `event_count` further events may have used up the headroom, so that [`Self::spill_if_over_budget`] is due.
    pub fn is_spill_check_due(&mut self, event_count: usize) -> bool {
        if let Some(deferred) = &mut self.deferred_maintenance {
            deferred.events_until_index_check = deferred.events_until_index_check.saturating_sub(event_count);
        }
        self.spill_policy.as_mut().is_some_and(|policy| policy.consume_headroom(event_count))
    }

    /// Spills the oldest cases if the join's memory plus `other_state_bytes` exceeds the budget. Sets [`Self::spill_error`].
    ///
    /// If maintenance is deferred, it only requests that check.
    pub fn spill_if_over_budget(&mut self, other_state_bytes: usize) {
        if let Some(deferred) = &mut self.deferred_maintenance {
            *deferred = DeferredMaintenance { budget_check: Some(other_state_bytes), events_until_index_check: 0 };
            if let Some(policy) = &mut self.spill_policy {
                policy.renew_headroom(usize::MAX);
            }
            return;
        }
        while let Some(mut job) = self.plan_disk_job(other_state_bytes) {
            job.run();
            if !self.finish_maintenance(&mut job) {
                return;
            }
        }
    }

    /// Returns the most urgent deferred job. `None` if none is due. The previous job must be finished or dropped.
    pub fn plan_maintenance(&mut self) -> Option<MaintenanceJob> {
        if self.deferred_maintenance.as_ref()?.events_until_index_check == 0 {
            if let Some(task) = self.plan_resize() {
                return self.create_job(task);
            }
            let interval = INDEX_CHECK_INTERVAL_EVENTS + self.list_shards().count();
            self.deferred_maintenance.as_mut()?.events_until_index_check = interval;
        }
        let other_state_bytes = self.deferred_maintenance.as_ref()?.budget_check?;
        let job = self.plan_disk_job(other_state_bytes);
        // One job may not be enough, so the check is repeated after it.
        self.deferred_maintenance.as_mut()?.budget_check.take_if(|_| job.is_none());
        job
    }

    fn create_job(&self, task: Task) -> Option<MaintenanceJob> {
        let spill_store = self.spill_policy.as_ref()?.spill_store.clone();
        Some(MaintenanceJob { task, spill_store, result: Err(io::Error::other("the job has not run")) })
    }

    fn plan_resize(&mut self) -> Option<Task> {
        let mut task = None;
        for (name, model) in &mut self.models {
            for (shard_index, shard) in model.shards.iter_mut().enumerate() {
                shard.index.defer_resize();
                if task.is_none() && shard.index.is_deferred_resize_due() {
                    let shard_keys = vec![(name.clone(), shard_index)];
                    task =
                        Some(Task::RebuildShards { shard_keys, rebuilds: vec![shard.begin_resize()], is_spill: false });
                }
            }
        }
        task
    }

    fn plan_disk_job(&mut self, other_state_bytes: usize) -> Option<MaintenanceJob> {
        let task = self.plan_feature_spill().or_else(|| self.plan_case_spill(other_state_bytes)).or_else(|| {
            self.spill_error = None;
            self.expired_ids.begin_merge().map(Task::MergeFingerprints)
        })?;
        self.create_job(task)
    }

    /// Selects the model that has the most features in memory, if those of all models exceed their budget.
    fn plan_feature_spill(&mut self) -> Option<Task> {
        let total_bytes: usize = self.models.values().map(|model| model.features.spillable_bytes).sum();
        if total_bytes <= self.spill_policy.as_ref()?.get_feature_budget() {
            return None;
        }
        let (name, model) = self.models.iter_mut().max_by_key(|(_, model)| model.features.spillable_bytes)?;
        Some(Task::SpillFeatures { model_name: name.clone(), spill: model.features.begin_spill() })
    }

    fn plan_case_spill(&mut self, other_state_bytes: usize) -> Option<Task> {
        let other_state_bytes = other_state_bytes + self.measure_feature_memory() + self.deliveries.memory_size();
        let policy = self.spill_policy.as_mut()?;
        self.expired_ids.limit_filters(policy.get_fingerprint_budget());
        let shards = self.models.values_mut().flat_map(|model| &mut model.shards).collect();
        let target_bytes = policy.check_budget(shards, other_state_bytes + self.expired_ids.memory_size())?;
        let keyed_shards = self.models.iter_mut().flat_map(|(name, model)| {
            model.shards.iter_mut().enumerate().map(move |(shard_index, shard)| ((name, shard_index), shard))
        });
        let (shard_keys, rebuilds): (Vec<_>, Vec<_>) = select_shards_to_spill(keyed_shards.collect(), target_bytes)
            .map(|((name, shard_index), shard)| ((name.clone(), shard_index), shard.begin_spill()))
            .unzip();
        (!rebuilds.is_empty()).then_some(Task::RebuildShards { shard_keys, rebuilds, is_spill: true })
    }

    /// Installs the result of `job`, which then owns the memory that it has freed. Returns false if the job has failed.
    pub fn finish_maintenance(&mut self, job: &mut MaintenanceJob) -> bool {
        // After a failed merge its inputs stay in use, so it does not stop ingestion.
        if matches!(job.task, Task::RebuildShards { is_spill: true, .. } | Task::SpillFeatures { .. }) {
            self.spill_error = job.result.as_ref().err().map(ToString::to_string);
        }
        if job.result.is_err() {
            if let Some(deferred) = &mut self.deferred_maintenance {
                deferred.budget_check = None;
            }
            return false;
        }
        match &mut job.task {
            Task::RebuildShards { shard_keys, rebuilds, .. } => {
                for ((name, shard_index), rebuild) in shard_keys.iter().zip(rebuilds) {
                    if let Some(model) = self.models.get_mut(name) {
                        model.shards[*shard_index].finish_rebuild(rebuild);
                    }
                }
            }
            Task::SpillFeatures { model_name, spill } => {
                if let Some(model) = self.models.get_mut(model_name) {
                    model.features.finish_spill(spill);
                }
            }
            Task::MergeFingerprints(merge) => self.expired_ids.finish_merge(merge),
        }
        true
    }

    /// Frees a bounded number of the patches that were made while a job or a snapshot read the chunks.
    pub fn apply_patches(&mut self) {
        let mut case_count = 0;
        for chunk in self.models.values_mut().flat_map(|model| &mut model.shards).flat_map(|shard| &mut shard.chunks) {
            case_count += chunk.apply_patch();
            if case_count >= MAX_PATCHED_CASES_PER_CALL {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests;
