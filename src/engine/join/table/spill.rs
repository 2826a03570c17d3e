//! Spills a shard's oldest cases to disk, and reloads them when they are needed.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io;

use super::chunk::MinTimestamps;
use super::chunk_slot::ChunkSlot;
use super::rebuild::run_rebuilds;
use super::spill_run::{SpillRun, StoredCase};
use super::{RELOADED_CASES, Shard, encode_address};
use crate::engine::join::case::Case;
use crate::engine::join::spill::store::SpillStore;
use crate::types::event::IdHash;
use crate::util::time::Millis;

/// Once one scan has reloaded this many cases, they spill again at once.
const MAX_RELOADED_CASES: usize = 100_000;

/// Selects the largest of `shards`, each with its key, until their spills would free about `target_bytes`.
pub(crate) fn select_shards_to_spill<Key>(
    mut shards: Vec<(Key, &mut Shard)>,
    target_bytes: usize,
) -> impl Iterator<Item = (Key, &mut Shard)> {
    shards.retain(|(_, shard)| shard.chunks.iter().any(|chunk| !chunk.get_min_timestamps().is_empty()));
    shards.sort_by_cached_key(|(_, shard)| Reverse(shard.spillable_bytes()));
    let mut freed_bytes = 0;
    shards.into_iter().take_while(move |(_, shard)| {
        let is_needed = freed_bytes < target_bytes;
        freed_bytes += shard.spillable_bytes() * 3 / 4;
        is_needed
    })
}

impl Shard {
    /// The memory of the cases that have not spilled, with their index.
    pub fn spillable_bytes(&self) -> usize {
        self.index.memory_size() + self.chunks.iter().map(ChunkSlot::memory_size).sum::<usize>()
    }

    /// The index of the run that has `id`, the case's position in it, and the case. `None` if no run has it.
    #[inline]
    pub fn find_spilled_case(&self, id: IdHash) -> Option<(usize, usize, StoredCase)> {
        let candidate_runs = self.spill_runs.iter().enumerate().rev().filter(|(_, run)| run.filter.may_contain(id));
        candidate_runs
            .into_iter()
            .find_map(|(index, run)| run.find_case(id).map(|(position, stored_case)| (index, position, stored_case)))
    }

    /// Moves the case of `id` from disk to memory, and returns its chunk index and offset. `None` if no run has it.
    #[inline(never)]
    pub fn load_spilled_case(&mut self, id: IdHash) -> Option<(usize, usize)> {
        let (index, position, stored_case) = self.find_spilled_case(id)?;
        self.spill_runs[index].remove_case(position);
        if self.spill_runs[index].live_count() == 0 {
            self.spill_runs.remove(index);
        }
        Some(self.reinsert_case(stored_case))
    }

    /// Stores a case whose changes have been counted already, unless `id` has one.
    pub fn insert_case_if_absent(&mut self, id: Option<IdHash>, case: Case, arrival_uptime: Millis) {
        if id.is_none_or(|id| self.find_or_reload(id).is_none()) {
            self.reinsert_case((id, case, arrival_uptime));
        }
    }

    pub(super) fn reinsert_case(&mut self, (id, case, arrival_uptime): StoredCase) -> (usize, usize) {
        let index = self.reserve_slot(RELOADED_CASES);
        let offset = self.chunks[index].make_mut().append_case(id, &case, arrival_uptime);
        if let Some(id) = id {
            self.index.insert(id, encode_address(index, offset));
        }
        self.min_timestamps.merge(MinTimestamps::from_case(&case, arrival_uptime));
        (index, offset)
    }

    /// As `retain_cases`, for the spilled cases. Those that are kept are reloaded.
    pub fn retain_spilled_cases(
        &mut self,
        is_selected: impl Fn(&MinTimestamps) -> bool,
        mut update: impl FnMut(Option<IdHash>, &mut Case, Millis) -> bool,
        spill_store: Option<&dyn SpillStore>,
    ) {
        let mut reloaded_count = 0;
        for mut run in std::mem::take(&mut self.spill_runs) {
            if is_selected(&run.min_timestamps) {
                run.drain_blocks(&is_selected, |(id, mut case, arrival_uptime)| {
                    if update(id, &mut case, arrival_uptime) {
                        self.reinsert_case((id, case, arrival_uptime));
                        reloaded_count += 1;
                    }
                });
            }
            if run.live_count() > 0 {
                self.min_timestamps.merge(run.min_timestamps);
                self.spill_runs.push(run);
            }
            if let Some(spill_store) = spill_store.filter(|_| reloaded_count >= MAX_RELOADED_CASES) {
                // On a full disk they stay in memory, and the next attempt reports it.
                let mut rebuilds = [self.begin_spill()];
                if run_rebuilds(&mut rebuilds, spill_store).is_ok() {
                    self.finish_rebuild(&mut rebuilds[0]);
                }
                reloaded_count = 0;
            }
        }
    }

    /// The number of cases on disk.
    pub fn count_spilled_cases(&self) -> usize {
        self.spill_runs.iter().map(SpillRun::live_count).sum()
    }

    /// Adds the ids of the files that the runs are in.
    pub fn collect_spill_file_ids(&self, file_ids: &mut BTreeSet<u64>) {
        file_ids.extend(self.spill_runs.iter().map(|run| run.spill_file_id));
    }

    /// Opens the runs' files. Call it after deserializing.
    pub fn attach_spill_files(&mut self, spill_store: &dyn SpillStore) -> io::Result<()> {
        for run in &mut self.spill_runs {
            run.spill_file = Some(spill_store.open_file(run.spill_file_id)?);
        }
        Ok(())
    }
}
