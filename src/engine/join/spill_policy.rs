//! Decides when cases spill to disk.

use std::cmp::Reverse;
use std::sync::Arc;

use super::spill::store::SpillStore;
use super::table::Shard;

/// An upper bound on the memory that one event adds: its record, its index entry, and cells in every window.
pub(crate) const MAX_BYTES_PER_EVENT: usize = 1024;

/// Keeps the state within `memory_limit`, without measuring it after every batch.
#[derive(Clone)]
pub struct SpillPolicy {
    pub spill_store: Arc<dyn SpillStore>,
    /// Seven eighths of `memory_limit`. The rest is for one batch, and for the work of spilling.
    budget_bytes: usize,
    /// The state stays within the budget until it has grown by this much.
    headroom_bytes: usize,
}

impl SpillPolicy {
    /// `memory_limit` is in bytes.
    pub fn new(spill_store: Arc<dyn SpillStore>, memory_limit: usize) -> Self {
        Self { spill_store, budget_bytes: memory_limit / 8 * 7, headroom_bytes: 0 }
    }

    /// The most memory for the filters of expired ids, in bytes.
    pub fn get_fingerprint_budget(&self) -> usize {
        self.budget_bytes / 4
    }

    /// The most memory for the features of the cases that are held, in bytes.
    pub fn get_feature_budget(&self) -> usize {
        self.budget_bytes / 4
    }

    /// Subtracts the most that `event_count` events can add. Returns whether the headroom is used up.
    pub fn consume_headroom(&mut self, event_count: usize) -> bool {
        self.headroom_bytes = self.headroom_bytes.saturating_sub(event_count * MAX_BYTES_PER_EVENT);
        self.headroom_bytes == 0
    }

    /// Sets the headroom of a state of `used_bytes`.
    pub fn renew_headroom(&mut self, used_bytes: usize) {
        self.headroom_bytes = self.budget_bytes.saturating_sub(used_bytes).max(self.get_min_spill_bytes());
    }

    fn get_min_spill_bytes(&self) -> usize {
        self.budget_bytes / 32
    }

    /// Returns the bytes to spill so that `shards` and `other_state_bytes` fit the budget. `None` if no spill is due.
    ///
    /// Folds Bloom filters if the memory that cannot spill exceeds 5/8 of the budget.
    pub fn check_budget(&mut self, shards: Vec<&mut Shard>, other_state_bytes: usize) -> Option<usize> {
        let spillable_bytes: usize = shards.iter().map(|shard| shard.spillable_bytes()).sum();
        let resident_bytes: usize = shards.iter().map(|shard| shard.resident_bytes()).sum();
        let excess_bytes = resident_bytes.saturating_sub(self.budget_bytes / 8 * 5);
        let used_bytes = spillable_bytes + resident_bytes + other_state_bytes - fold_filters(shards, excess_bytes);
        self.renew_headroom(used_bytes);
        // Many small runs would slow every lookup, and free almost no memory.
        let is_due = used_bytes > self.budget_bytes && spillable_bytes >= 2 * self.get_min_spill_bytes();
        is_due.then(|| (used_bytes - self.budget_bytes).max(self.get_min_spill_bytes()))
    }
}

/// Folds the runs' filters, those with the most bits per id first, until `target_bytes` are freed. Returns the freed bytes.
fn fold_filters(shards: Vec<&mut Shard>, target_bytes: usize) -> usize {
    if target_bytes == 0 {
        return 0;
    }
    let mut runs: Vec<_> = shards.into_iter().flat_map(|shard| &mut shard.spill_runs).collect();
    runs.sort_by_key(|run| Reverse(run.filter.memory_size() * 8 / run.written_count.max(1)));
    let mut freed_bytes = 0;
    for run in runs {
        if freed_bytes >= target_bytes {
            break;
        }
        let old_bytes = run.filter.memory_size();
        run.filter.fold(run.written_count);
        freed_bytes += old_bytes - run.filter.memory_size();
    }
    freed_bytes
}
