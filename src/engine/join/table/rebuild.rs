//! Resizes a shard's index, and optionally spills its oldest chunks, from a copy of the shard.
//!
//! The join continues meanwhile. Installing the result takes time in proportion to what it has changed since the copy.

use std::io;

use super::chunk_slot::ChunkSlot;
use super::index::{IdIndex, IndexAllocation};
use super::spill_run::{SpillRun, StoredCase};
use super::{Shard, decode_address, encode_address, fill_index};
use crate::engine::join::spill::store::{PageWriter, SpillStore};
use crate::util::time::Millis;

/// The input of one shard's rebuild and, after [`run_rebuilds`], its result. Dropping it leaves the shard unchanged.
pub(crate) struct ShardRebuild {
    /// Copies of the chunks that stay in memory, by chunk index. The others are empty.
    retained_chunks: Vec<ChunkSlot>,
    spilled_chunks: Vec<SpilledChunk>,
    index_allocation: IndexAllocation,
    /// The index of `retained_chunks`. After [`Shard::finish_rebuild`], the index that it has replaced.
    index: IdIndex,
    run: Option<SpillRun>,
}

struct SpilledChunk {
    chunk_index: usize,
    copy: ChunkSlot,
    /// By offset: the case's position in the run.
    positions: Vec<u32>,
}

/// Writes the spilled chunks of all `rebuilds` to one file, and builds their indexes.
pub(crate) fn run_rebuilds(rebuilds: &mut [ShardRebuild], spill_store: &dyn SpillStore) -> io::Result<()> {
    if rebuilds.iter().any(|rebuild| !rebuild.spilled_chunks.is_empty()) {
        let spill_file = spill_store
            .write_file(&mut |write_page| rebuilds.iter_mut().try_for_each(|rebuild| rebuild.write_run(write_page)))?;
        for run in rebuilds.iter_mut().filter_map(|rebuild| rebuild.run.as_mut()) {
            run.spill_file_id = spill_file.id();
            run.spill_file = Some(spill_file.clone());
        }
    }
    for rebuild in rebuilds {
        rebuild.index = std::mem::take(&mut rebuild.index_allocation).into_index();
        fill_index(&mut rebuild.index, &rebuild.retained_chunks);
    }
    Ok(())
}

impl ShardRebuild {
    /// Writes the cases of `spilled_chunks` in order of age.
    fn write_run(&mut self, write_page: &mut PageWriter) -> io::Result<()> {
        let record_count = self.spilled_chunks.iter().map(|spilled| spilled.copy.get_records().len()).sum();
        // An address here has an index into `spilled_chunks`.
        let mut addresses: Vec<(Millis, u32)> = Vec::with_capacity(record_count);
        for (index, SpilledChunk { copy, positions, .. }) in self.spilled_chunks.iter_mut().enumerate() {
            positions.resize(copy.get_records().len(), 0);
            let get_timestamp = |offset| copy.load_case(offset).retention_timestamp();
            addresses
                .extend(copy.iter_live_offsets().map(|offset| (get_timestamp(offset), encode_address(index, offset))));
        }
        addresses.sort_unstable();
        let cases = addresses.into_iter().enumerate().map(|(position, (_, address))| {
            let (index, offset) = decode_address(address);
            self.spilled_chunks[index].positions[offset] = position as u32;
            self.spilled_chunks[index].copy.load_stored_case(offset)
        });
        self.run = Some(SpillRun::write(cases, write_page)?);
        Ok(())
    }
}

impl Shard {
    /// Begins a rebuild that only resizes the index.
    pub(crate) fn begin_resize(&mut self) -> ShardRebuild {
        self.begin_rebuild(Vec::new())
    }

    /// Begins a rebuild that spills the oldest three quarters of the chunks as one run.
    pub(crate) fn begin_spill(&mut self) -> ShardRebuild {
        let get_bounds = |index: usize| self.chunks[index].get_min_timestamps();
        let mut indexes: Vec<usize> = (0..self.chunks.len()).filter(|&index| !get_bounds(index).is_empty()).collect();
        indexes.sort_by_key(|&index| get_bounds(index).retention_timestamp());
        indexes.truncate(indexes.len() - indexes.len() / 4);
        // A chunk that took a new case would have to stay in memory.
        self.open_chunks = self.open_chunks.map(|open| open.filter(|open| !indexes.contains(open)));
        self.begin_rebuild(indexes)
    }

    fn begin_rebuild(&mut self, spilled_indexes: Vec<usize>) -> ShardRebuild {
        let mut retained_chunks = self.share_chunks();
        let take_chunk = |chunk_index: usize| SpilledChunk {
            chunk_index,
            copy: std::mem::take(&mut retained_chunks[chunk_index]),
            positions: Vec::new(),
        };
        let spilled_chunks = spilled_indexes.into_iter().map(take_chunk).collect();
        let record_count: usize = retained_chunks.iter().map(|chunk| chunk.get_records().len()).sum();
        // The allocator reuses freed memory only for the thread that allocated it, so the join's thread allocates.
        let index_allocation = IndexAllocation::new(record_count.min(self.index.len()));
        ShardRebuild { retained_chunks, spilled_chunks, index_allocation, index: IdIndex::default(), run: None }
    }

    /// Installs the result of `rebuild`, for which [`run_rebuilds`] has succeeded. `rebuild` then owns the freed memory.
    pub(crate) fn finish_rebuild(&mut self, rebuild: &mut ShardRebuild) {
        let changed_cases = rebuild.run.take().map_or_default(|run| self.install_run(run, &rebuild.spilled_chunks));
        std::mem::swap(&mut self.index, &mut rebuild.index);
        if rebuild.index.is_resize_deferred() {
            self.index.defer_resize();
        }
        if self.update_index(&rebuild.retained_chunks).is_none() {
            self.index = IdIndex::default();
            self.rebuild_index();
        }
        for case in changed_cases {
            self.reinsert_case(case);
        }
    }

    /// Replaces `spilled_chunks` by `run`, and returns their cases that have changed, which get a tombstone in it.
    ///
    /// A chunk from which a case has been removed stays in memory.
    fn install_run(&mut self, mut run: SpillRun, spilled_chunks: &[SpilledChunk]) -> Vec<StoredCase> {
        let mut changed_cases = Vec::new();
        for SpilledChunk { chunk_index, copy, positions } in spilled_chunks {
            let mut remove_case = |offset: usize| run.remove_case(positions[offset] as usize);
            if let Some(chunk) = self.chunks.get(*chunk_index).filter(|chunk| chunk.has_base_of(copy)) {
                for offset in chunk.iter_patched_offsets() {
                    remove_case(offset);
                    changed_cases.push(chunk.load_stored_case(offset));
                }
                self.release_chunk(*chunk_index);
            } else {
                copy.iter_live_offsets().for_each(remove_case);
            }
        }
        if run.live_count() > 0 {
            self.spill_runs.push(run);
        }
        changed_cases
    }

    /// Changes the index from that of `indexed_chunks` to that of the current chunks. `None` if it has become full.
    fn update_index(&mut self, indexed_chunks: &[ChunkSlot]) -> Option<()> {
        let empty_chunk = ChunkSlot::default();
        for chunk_index in 0..indexed_chunks.len().max(self.chunks.len()) {
            let chunks = [indexed_chunks, &self.chunks].map(|chunks| chunks.get(chunk_index).unwrap_or(&empty_chunk));
            if chunks[1].has_base_of(chunks[0]) {
                continue;
            }
            let records = chunks.map(ChunkSlot::get_records);
            for offset in 0..records[0].len().max(records[1].len()) {
                let [old_id, new_id] = records.map(|records| records.get(offset)?.indexed_id());
                let address = encode_address(chunk_index, offset);
                if let Some(id) = old_id.filter(|_| old_id != new_id) {
                    self.index.remove(id, address);
                }
                if let Some(id) = new_id.filter(|_| old_id != new_id) {
                    (!self.index.is_full()).then(|| self.index.insert(id, address))?;
                }
            }
        }
        Some(())
    }
}
