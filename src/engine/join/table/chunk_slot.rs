//! A chunk that a snapshot or a spill can read in another thread while the join continues.
//!
//! Outcomes arrive for ids of any age, so copying a shared chunk at its first write would soon copy them all. A changed
//! case goes to the chunk's patch, at about 40 bytes. Only an insertion or a removal copies the chunk.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;

use super::chunk::{CaseChunk, MinTimestamps};
use super::packed_case::PackedCase;
use super::spill_run::StoredCase;
use crate::engine::join::case::Case;
use crate::types::event::IdHash;
use crate::util::time::Millis;

/// A chunk of a shard. An owned one is written without an atomic operation.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a box would add a cache miss to each lookup")]
pub enum ChunkSlot {
    Owned(CaseChunk),
    Shared(SharedChunk),
}

/// An immutable chunk, and the cases that have changed since it was shared.
#[derive(Clone)]
pub struct SharedChunk {
    base: Arc<CaseChunk>,
    patch: Option<Arc<Patch>>,
    /// Over `base` and `patch`.
    min_timestamps: MinTimestamps,
}

#[derive(Clone, Default)]
struct Patch {
    /// Maps an offset in the base to an offset in `cases`.
    offsets: HashMap<u16, u16>,
    cases: CaseChunk,
}

impl Default for ChunkSlot {
    fn default() -> Self {
        Self::Owned(CaseChunk::default())
    }
}

impl SharedChunk {
    #[inline(never)]
    fn load_case_into(&self, offset: usize, case: &mut Case) {
        let patched = self.patch.as_ref().and_then(|patch| Some((&patch.cases, *patch.offsets.get(&(offset as u16))?)));
        let (chunk, offset) = patched.map_or((&*self.base, offset), |(cases, offset)| (cases, offset.into()));
        chunk.load_case_into(offset, case);
    }

    fn patch_case(&mut self, offset: usize, id: Option<IdHash>, case: &Case) {
        let Patch { offsets, cases } = Arc::make_mut(self.patch.get_or_insert_default());
        let patch_offset = *offsets.entry(offset as u16).or_insert_with(|| cases.push_empty_record(0) as u16);
        cases.store_case(patch_offset.into(), id, case);
        self.min_timestamps.merge(MinTimestamps::from_case(case, Millis::MAX));
    }

    fn is_unique(&self) -> bool {
        Arc::strong_count(&self.base) == 1
    }

    /// Returns the base with the patch applied. The base is copied if it has another owner.
    fn into_chunk(self) -> CaseChunk {
        let capacity = self.base.records.capacity();
        let mut chunk = Arc::unwrap_or_clone(self.base);
        // The copy of an open chunk would otherwise double past `CHUNK_CAPACITY`.
        chunk.records.reserve_exact(capacity - chunk.records.len());
        if let Some(patch) = self.patch {
            for (&offset, &patch_offset) in &patch.offsets {
                let (id, case, _) = patch.cases.load_stored_case(patch_offset.into());
                chunk.store_case(offset.into(), id, &case);
                chunk.lower_min_timestamps(offset.into(), MinTimestamps::from_case(&case, Millis::MAX));
            }
        }
        chunk
    }
}

impl ChunkSlot {
    #[inline(always)]
    fn get_base(&self) -> &CaseChunk {
        match self {
            Self::Owned(chunk) => chunk,
            Self::Shared(shared) => &shared.base,
        }
    }

    fn get_patch(&self) -> Option<&Patch> {
        match self {
            Self::Owned(_) => None,
            Self::Shared(shared) => shared.patch.as_deref(),
        }
    }

    /// The records, for their ids and their liveness. A patch may override their other fields.
    #[inline(always)]
    pub fn get_records(&self) -> &[PackedCase] {
        &self.get_base().records
    }

    /// See [`CaseChunk::iter_live_offsets`].
    pub fn iter_live_offsets(&self) -> impl Iterator<Item = usize> {
        self.get_base().iter_live_offsets()
    }

    /// Lower bounds on the timestamps of all cases.
    #[inline(always)]
    pub fn get_min_timestamps(&self) -> MinTimestamps {
        match self {
            Self::Owned(chunk) => chunk.min_timestamps,
            Self::Shared(shared) => shared.min_timestamps,
        }
    }

    /// See [`CaseChunk::load_case_into`].
    #[inline(always)]
    pub fn load_case_into(&self, offset: usize, case: &mut Case) {
        match self {
            Self::Owned(chunk) => chunk.load_case_into(offset, case),
            Self::Shared(shared) => shared.load_case_into(offset, case),
        }
    }

    /// Unpacks the case at `offset`.
    pub fn load_case(&self, offset: usize) -> Case {
        let mut case = Case::default();
        self.load_case_into(offset, &mut case);
        case
    }

    /// See [`CaseChunk::load_stored_case`].
    pub fn load_stored_case(&self, offset: usize) -> StoredCase {
        let base = self.get_base();
        (base.records[offset].indexed_id(), self.load_case(offset), base.get_arrival_uptime(offset))
    }

    /// Packs `case`, which has `timestamps`, into the record at `offset`. The record must be new, or have `id`.
    #[inline(always)]
    pub fn store_case(&mut self, offset: usize, id: Option<IdHash>, case: &Case, timestamps: MinTimestamps) {
        match self {
            Self::Owned(chunk) => {
                chunk.store_case(offset, id, case);
                chunk.lower_min_timestamps(offset, timestamps);
            }
            Self::Shared(_) => self.store_shared_case(offset, id, case),
        }
    }

    #[cold]
    #[inline(never)]
    fn store_shared_case(&mut self, offset: usize, id: Option<IdHash>, case: &Case) {
        match self {
            Self::Shared(shared) if !shared.is_unique() => shared.patch_case(offset, id, case),
            _ => {
                self.take_ownership();
                self.store_case(offset, id, case, MinTimestamps::from_case(case, Millis::MAX));
            }
        }
    }

    /// Returns the chunk for writing. It is copied if it still has another reader.
    #[inline(always)]
    pub fn make_mut(&mut self) -> &mut CaseChunk {
        if matches!(self, Self::Shared(_)) {
            self.take_ownership();
        }
        let Self::Owned(chunk) = self else { unreachable!("take_ownership leaves the chunk owned") };
        chunk
    }

    #[cold]
    #[inline(never)]
    fn take_ownership(&mut self) {
        *self = Self::Owned(std::mem::take(self).into_chunk());
    }

    /// Returns the chunk with its patch applied.
    pub fn into_chunk(self) -> CaseChunk {
        match self {
            Self::Owned(chunk) => chunk,
            Self::Shared(shared) => shared.into_chunk(),
        }
    }

    /// Returns the chunk with its patch applied. It is copied only if it has a patch.
    pub fn to_chunk(&self) -> Cow<'_, CaseChunk> {
        if self.get_patch().is_some() { Cow::Owned(self.clone().into_chunk()) } else { Cow::Borrowed(self.get_base()) }
    }

    /// Returns a copy in constant time, which later writes do not change.
    pub fn share(&mut self) -> Self {
        if let Self::Owned(chunk) = self
            && !chunk.records.is_empty()
        {
            let min_timestamps = chunk.min_timestamps;
            *self = Self::Shared(SharedChunk { base: Arc::new(std::mem::take(chunk)), patch: None, min_timestamps });
        }
        self.clone()
    }

    /// Whether no case has been inserted or removed since [`Self::share`] returned `copy`.
    pub fn has_base_of(&self, copy: &Self) -> bool {
        matches!((self, copy), (Self::Shared(left), Self::Shared(right)) if Arc::ptr_eq(&left.base, &right.base))
    }

    /// The offsets of the cases in the patch, in no order.
    pub fn iter_patched_offsets(&self) -> impl Iterator<Item = usize> {
        self.get_patch().into_iter().flat_map(|patch| patch.offsets.keys()).map(|&offset| offset.into())
    }

    /// Applies the patch if the chunk has no other reader. Returns the number of cases that were applied.
    pub fn apply_patch(&mut self) -> usize {
        let Self::Shared(shared @ SharedChunk { patch: Some(patch), .. }) = &*self else { return 0 };
        if !shared.is_unique() {
            return 0;
        }
        let case_count = patch.offsets.len();
        self.take_ownership();
        case_count
    }

    /// In bytes.
    pub fn memory_size(&self) -> usize {
        let measure_patch =
            |patch: &Patch| patch.cases.memory_size() + patch.offsets.capacity() * size_of::<[u16; 2]>();
        self.get_base().memory_size() + self.get_patch().map_or(0, measure_patch)
    }
}
