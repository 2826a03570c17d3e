//! A hash table of cases: packed records in chunks, an index by id, and runs that have spilled to disk.

pub(crate) mod as_of;
pub(crate) mod chunk;
pub(crate) mod chunk_slot;
mod expiry;
pub(crate) mod index;
pub(crate) mod packed_case;
pub(crate) mod rebuild;
mod retraction;
pub(crate) mod spill;
pub(crate) mod spill_run;

use self::as_of::AsOfIndex;
use self::chunk::{CHUNK_CAPACITY, CaseChunk, MinTimestamps};
use self::chunk_slot::ChunkSlot;
use self::expiry::expire_case;
use self::index::IdIndex;
use self::spill_run::SpillRun;
use super::case::Case;
use super::spill::expired_ids::ModelExpiredIds;
use super::spill::store::SpillStore;
use super::{ExpiryThresholds, JoinContext, PREFETCH_BATCH_SIZE};
use crate::engine::change::Change;
use crate::types::event::{Event, IdHash, NO_CLASS};
use crate::types::model::ModelSpec;
use crate::util::prefetch::prefetch;
use crate::util::time::Millis;

/// Indexes into [`Shard::open_chunks`]. Reloaded cases are old, and would keep a chunk of new ones from expiring whole.
const NEW_CASES: usize = 0;
const RELOADED_CASES: usize = 1;

/// The cases of one model in one range of id hashes.
#[derive(Default)]
pub struct Shard {
    pub chunks: Vec<ChunkSlot>,
    /// The indexes of the chunks that take new cases and reloaded cases. `None` until one is needed.
    pub open_chunks: [Option<usize>; 2],
    /// The indexes of emptied chunks, which are reused.
    pub free_chunks: Vec<usize>,
    pub spill_runs: Vec<SpillRun>,
    pub as_of: AsOfIndex,
    /// Over all chunks and runs.
    pub min_timestamps: MinTimestamps,
    /// See [`Self::rebuild_index`].
    pub index: IdIndex,
}

/// A record's address is its chunk's index and its offset in it.
fn encode_address(chunk: usize, offset: usize) -> u32 {
    (chunk * CHUNK_CAPACITY + offset) as u32
}

fn decode_address(address: u32) -> (usize, usize) {
    (address as usize / CHUNK_CAPACITY, address as usize % CHUNK_CAPACITY)
}

/// Inserts the ids of `chunks` into `index`, which must have capacity for them.
fn fill_index(index: &mut IdIndex, chunks: &[ChunkSlot]) {
    for (chunk_index, records) in chunks.iter().map(ChunkSlot::get_records).enumerate() {
        for (offset, record) in records.iter().enumerate() {
            if let Some(later_record) = records.get(offset + PREFETCH_BATCH_SIZE) {
                index.prefetch(later_record.id);
            }
            if let Some(id) = record.indexed_id() {
                index.insert(id, encode_address(chunk_index, offset));
            }
        }
    }
}

impl Shard {
    /// Returns a copy for a snapshot, which shares the cases and has no index.
    pub fn share(&mut self) -> Self {
        Self {
            chunks: self.share_chunks(),
            open_chunks: self.open_chunks,
            free_chunks: self.free_chunks.clone(),
            spill_runs: self.spill_runs.clone(),
            as_of: self.as_of.clone(),
            min_timestamps: self.min_timestamps,
            index: IdIndex::default(),
        }
    }

    fn share_chunks(&mut self) -> Vec<ChunkSlot> {
        self.chunks.iter_mut().map(ChunkSlot::share).collect()
    }

    #[inline(always)]
    fn get_id_at(&self, address: u32) -> IdHash {
        let (chunk, offset) = decode_address(address);
        self.chunks[chunk].get_records()[offset].id
    }

    /// Call it before applying the event at `index` of a series. `event` gives the shard and the id of the event at an
    /// index.
    #[inline(always)]
    pub fn prefetch_if_due<'a>(index: usize, event: impl Fn(usize) -> Option<(&'a Self, IdHash)>) {
        if index.is_multiple_of(PREFETCH_BATCH_SIZE) {
            Self::prefetch_batch(index, event);
        }
    }

    /// Most of these reads miss the TLB too. Their latencies overlap only if they are issued together.
    #[inline(never)]
    fn prefetch_batch<'a>(index: usize, event: impl Fn(usize) -> Option<(&'a Self, IdHash)>) {
        let get_group = |group_distance: usize| {
            let start = index + group_distance * PREFETCH_BATCH_SIZE;
            (if index == 0 { 0 } else { start }..start + PREFETCH_BATCH_SIZE).map_while(&event)
        };
        for (shard, id) in get_group(2) {
            shard.index.prefetch(id);
            shard.spill_runs.iter().for_each(|run| run.filter.prefetch(id));
        }
        for (shard, id) in get_group(1) {
            if let Some((chunk, offset)) = shard.index.peek_candidate(id).map(decode_address) {
                let [first, .., last]: &[u32; 9] = bytemuck::cast_ref(&shard.chunks[chunk].get_records()[offset]);
                prefetch(first);
                prefetch(last);
            }
        }
    }

    /// Joins `event`, and emits the changes that it makes.
    #[inline(always)]
    pub fn apply_event(&mut self, event: &Event, context: &JoinContext, emit: &mut impl FnMut(Change)) {
        if self.is_joined_as_of(event.id, context.spec)
            && event.has_flag(Event::HAS_ID)
            && !event.has_flag(Event::ROW_ID)
        {
            self.apply_as_of(event, context, emit);
        } else {
            self.apply_by_id(event, context, emit);
        }
    }

    #[inline(always)]
    fn apply_by_id(&mut self, event: &Event, context: &JoinContext, emit: &mut impl FnMut(Change)) {
        // The id is borrowed: a copy would be loaded in other widths than it was stored, which stalls store forwarding.
        let id = event.has_flag(Event::HAS_ID).then_some(&event.id);
        let existing = if id.is_some() { self.find_or_reload(event.id) } else { None };
        let mut case = Case::default();
        if let Some((chunk, offset)) = existing {
            self.chunks[chunk].load_case_into(offset, &mut case);
        }
        case.apply_event(event, context, emit);
        let (chunk, offset, arrival_uptime) = match existing {
            Some((chunk, offset)) => (chunk, offset, Millis::MAX),
            None if id.is_none() && event.actual != NO_CLASS && !context.retain_all_cases => return,
            None => self.allocate_record(id, context),
        };
        let min_timestamps = MinTimestamps::from_case(&case, arrival_uptime);
        self.chunks[chunk].store_case(offset, id.copied(), &case, min_timestamps);
        self.min_timestamps.merge(min_timestamps);
    }

    #[inline(always)]
    fn find_in_memory(&self, id: IdHash) -> Option<(usize, usize)> {
        self.index.find_address(id, |address| self.get_id_at(address) == id).map(decode_address)
    }

    /// Whether `id` has a case that has not spilled.
    #[inline(always)]
    pub fn is_in_memory(&self, id: IdHash) -> bool {
        self.find_in_memory(id).is_some()
    }

    /// Returns the case and the uptime by which it had arrived. It emits no change.
    fn remove_case(&mut self, id: IdHash) -> Option<(Case, Millis)> {
        let (chunk, offset) = self.find_or_reload(id)?;
        let (_, case, arrival_uptime) = self.chunks[chunk].load_stored_case(offset);
        self.chunks[chunk].make_mut().erase_record(offset);
        self.index.remove(id, encode_address(chunk, offset));
        Some((case, arrival_uptime))
    }

    /// The chunk index and the offset of the case of `id`, which is loaded first if it has spilled. `None` if there is
    /// none.
    #[inline(always)]
    fn find_or_reload(&mut self, id: IdHash) -> Option<(usize, usize)> {
        self.find_in_memory(id).or_else(|| if self.spill_runs.is_empty() { None } else { self.load_spilled_case(id) })
    }

    /// A copy of the case of `id`, from memory or disk. `None` if there is none.
    pub fn get_case(&self, id: IdHash) -> Option<Case> {
        let in_memory = self.find_in_memory(id).map(|(chunk, offset)| self.chunks[chunk].load_case(offset));
        in_memory.or_else(|| self.find_spilled_case(id).map(|(.., (_, case, _))| case))
    }

    /// Applies `update` to the case of `id`, if there is one. `update` must not change the case's retention timestamp.
    pub fn update_case(&mut self, id: IdHash, update: impl FnOnce(&mut Case)) {
        if let Some((chunk, offset)) = self.find_or_reload(id) {
            let mut case = self.chunks[chunk].load_case(offset);
            update(&mut case);
            self.chunks[chunk].store_case(offset, Some(id), &case, MinTimestamps::default());
        }
    }

    #[inline(always)]
    fn allocate_record(&mut self, id: Option<&IdHash>, context: &JoinContext) -> (usize, usize, Millis) {
        let chunk = self.reserve_slot(NEW_CASES);
        let offset = self.chunks[chunk].make_mut().push_empty_record(context.arrival_uptime);
        if let Some(&id) = id {
            self.index.insert(id, encode_address(chunk, offset));
        }
        (chunk, offset, context.arrival_uptime)
    }

    /// The index of the chunk that takes the next case of `kind`, which is `NEW_CASES` or `RELOADED_CASES`.
    #[inline(always)]
    fn reserve_slot(&mut self, kind: usize) -> usize {
        if self.index.is_full() {
            self.rebuild_index();
        }
        self.open_chunks[kind]
            .filter(|&open| self.chunks[open].get_records().len() < CHUNK_CAPACITY)
            .unwrap_or_else(|| self.open_chunk(kind))
    }

    #[cold]
    fn open_chunk(&mut self, kind: usize) -> usize {
        // A first chunk grows as it fills, so that small models stay small.
        let capacity = if self.open_chunks[kind].is_none() { 0 } else { CHUNK_CAPACITY };
        let chunk_index = self.free_chunks.pop().unwrap_or_else(|| {
            self.chunks.push(ChunkSlot::default());
            self.chunks.len() - 1
        });
        self.chunks[chunk_index].make_mut().records.reserve_exact(capacity);
        *self.open_chunks[kind].insert(chunk_index)
    }

    fn release_chunk(&mut self, chunk_index: usize) {
        self.chunks[chunk_index] = ChunkSlot::default();
        self.open_chunks = self.open_chunks.map(|open| open.filter(|&open| open != chunk_index));
        self.free_chunks.push(chunk_index);
    }

    /// Rebuilds the index at the size that the records need. It is not stored, so call this after deserializing.
    #[cold]
    pub fn rebuild_index(&mut self) {
        let id_count = match std::mem::take(&mut self.index).len() {
            0 => self.chunks.iter().flat_map(ChunkSlot::get_records).filter_map(|record| record.indexed_id()).count(),
            existing => existing,
        };
        self.index = IdIndex::with_capacity(id_count);
        fill_index(&mut self.index, &self.chunks);
    }

    /// Whether some case may be due to default or to expire.
    pub fn is_due(&self, thresholds: &ExpiryThresholds) -> bool {
        self.min_timestamps.is_due(thresholds)
    }

    /// Defaults and expires the cases that are due, and reads only the chunks that have some. Returns whether one
    /// expired.
    pub fn advance_time(
        &mut self,
        thresholds: &ExpiryThresholds,
        spec: &ModelSpec,
        expired_ids: &mut ModelExpiredIds,
        emit: &mut impl FnMut(Change),
    ) -> bool {
        self.as_of.expire_pending(thresholds, spec, |id, case| expire_case(Some(id), case, spec, expired_ids, emit));
        if !self.is_due(thresholds) {
            return false;
        }
        let mut has_expired_case = false;
        let mut as_of = std::mem::take(&mut self.as_of);
        let spill_store = expired_ids.spill_store;
        self.retain_cases(
            |min_timestamps| min_timestamps.is_due(thresholds),
            |id, case, arrival_uptime| {
                let timestamps = MinTimestamps::from_case(case, arrival_uptime);
                if timestamps.is_horizon_due(thresholds) {
                    let old_pair = case.compute_pair(spec);
                    case.horizon_elapsed = true;
                    case.emit_pair_change(old_pair, spec, emit);
                    if !spec.features.is_empty() {
                        emit(Change::CaseFinished(as_of.resolve_event_id(id, case)));
                    }
                }
                let is_expired = timestamps.is_expiry_due(thresholds);
                if is_expired {
                    expire_case(id, case, spec, expired_ids, emit);
                    if let Some(id) = id.filter(|_| !as_of.is_empty()) {
                        // These outcomes were joined, so only their fingerprints are needed.
                        as_of.remove_decision(id, case, |id, outcome| {
                            expire_case(Some(id), &Case::from_outcome(outcome), spec, expired_ids, &mut |_| {});
                        });
                    }
                }
                has_expired_case |= is_expired;
                !is_expired
            },
            spill_store,
        );
        self.as_of = as_of;
        has_expired_case
    }

    /// Applies `update` to every case, with the id that its events named. Spilled cases are reloaded, and spill to
    /// `spill_store` again if there are many.
    pub fn update_all_cases(
        &mut self,
        spill_store: Option<&dyn SpillStore>,
        mut update: impl FnMut(IdHash, &mut Case),
    ) {
        let as_of = std::mem::take(&mut self.as_of);
        self.retain_cases(
            |_| true,
            |id, case, _| {
                update(as_of.resolve_event_id(id, case), case);
                true
            },
            spill_store,
        );
        self.as_of = as_of;
    }

    /// Passes at least each case whose timestamps are selected, with its id and arrival uptime, to `update`, which returns whether to
    /// keep it.
    fn retain_cases(
        &mut self,
        is_selected: impl Fn(&MinTimestamps) -> bool,
        mut update: impl FnMut(Option<IdHash>, &mut Case, Millis) -> bool,
        spill_store: Option<&dyn SpillStore>,
    ) {
        self.min_timestamps = MinTimestamps::default();
        // They leave the index after each chunk's scan, by when their buckets are in the cache.
        let mut erased_entries = Vec::new();
        for chunk_index in 0..self.chunks.len() {
            let chunk = &mut self.chunks[chunk_index];
            if is_selected(&chunk.get_min_timestamps()) && !chunk.get_records().is_empty() {
                let chunk = chunk.make_mut();
                chunk.retain_cases(&is_selected, &mut update, |id, offset| {
                    self.index.prefetch(id);
                    erased_entries.push((id, encode_address(chunk_index, offset)));
                });
                for (id, address) in erased_entries.drain(..) {
                    self.index.remove(id, address);
                }
                if chunk.min_timestamps.is_empty() {
                    self.release_chunk(chunk_index);
                }
            }
            self.min_timestamps.merge(self.chunks[chunk_index].get_min_timestamps());
        }
        self.retain_spilled_cases(is_selected, update, spill_store);
        if self.index.is_sparse() && !self.index.is_resize_deferred() {
            self.rebuild_index();
        }
    }

    /// Visits a copy of every case, with its id if it has one.
    pub fn for_each_case(&self, mut visit: impl FnMut(Option<IdHash>, Case)) {
        let mut visit_chunk = |chunk: &CaseChunk| {
            for offset in chunk.iter_live_offsets() {
                visit(chunk.records[offset].indexed_id(), chunk.load_case(offset));
            }
        };
        self.chunks.iter().for_each(|chunk| visit_chunk(&chunk.to_chunk()));
        self.spill_runs.iter().flat_map(SpillRun::iter_chunks).for_each(|chunk| visit_chunk(&chunk));
    }

    /// Visits every case with the id that its events named, and with whether it belongs to the as-of join.
    pub fn export_cases(&self, mut visit: impl FnMut(Option<IdHash>, Case, bool)) {
        self.for_each_case(|case_id, case| {
            let event_id = case_id.and_then(|id| self.as_of.find_indexed_id(id, &case));
            visit(event_id.or(case_id), case, event_id.is_some());
        });
        self.as_of.list_pending().for_each(|(id, case)| visit(Some(id), case, true));
    }

    /// The inverse of [`Self::export_cases`]. It emits no change.
    pub fn import_case(&mut self, id: Option<IdHash>, case: Case, is_as_of: bool, arrival_uptime: Millis) {
        match id {
            Some(id) if is_as_of => self.import_as_of(id, case, arrival_uptime),
            _ => self.insert_case_if_absent(id, case, arrival_uptime),
        }
    }

    /// Visits every case, and frees each chunk once it has been visited.
    #[inline(always)]
    pub fn drain_cases(self, mut visit: impl FnMut(Option<IdHash>, &mut Case)) {
        let mut case = Case::default();
        drop(self.index);
        self.as_of.list_pending().for_each(|(_, mut pending)| visit(None, &mut pending));
        let spilled_chunks = self.spill_runs.iter().flat_map(SpillRun::iter_chunks);
        for chunk in self.chunks.into_iter().map(ChunkSlot::into_chunk).chain(spilled_chunks) {
            for offset in chunk.iter_live_offsets() {
                chunk.load_case_into(offset, &mut case);
                visit(chunk.records[offset].indexed_id(), &mut case);
            }
        }
    }

    /// Whether the shard has no case, in memory or on disk.
    pub fn is_empty(&self) -> bool {
        self.min_timestamps.is_empty() && self.as_of.is_empty()
    }

    /// An estimate, in bytes.
    pub fn memory_size(&self) -> usize {
        self.spillable_bytes() + self.resident_bytes()
    }

    /// The memory that spilling cannot free: the runs' filters and the as-of index.
    pub fn resident_bytes(&self) -> usize {
        self.as_of.memory_size() + self.spill_runs.iter().map(SpillRun::memory_size).sum::<usize>()
    }
}
