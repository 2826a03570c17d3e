//! A hash index from an id to the address of its record, at 7 to 10 bytes per id. A general hash table doubles, holds
//! both copies while it grows, and cannot say which cache line a lookup will need. This one stores no keys, so its
//! owner rebuilds it from the records when it is full.

use wide::u8x16;

use crate::types::event::IdHash;
use crate::util::prefetch::prefetch;

const SLOTS_PER_BUCKET: usize = 12;
/// An index is resized at this load factor.
const RESIZE_LOAD_PERCENT: usize = 80;
/// An index takes entries up to this load factor while its replacement is built.
const DEFERRED_LOAD_PERCENT: usize = 90;
/// A smaller index is rebuilt in less time than a batch takes.
const MIN_DEFERRED_BUCKETS: usize = 2048;

/// One cache line.
#[repr(C, align(64))]
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
struct IndexBucket {
    /// A byte of each id; zero marks a free slot.
    tags: [u8; SLOTS_PER_BUCKET],
    /// How many entries found this bucket full and were stored in a later one.
    overflow_count: u32,
    addresses: [u32; SLOTS_PER_BUCKET],
}

impl IndexBucket {
    #[inline(always)]
    fn find_slots_with_tag(&self, tag: u8) -> impl Iterator<Item = usize> + use<> {
        let [head, ..]: &[[u8; 16]; 4] = bytemuck::cast_ref(self);
        let mut match_mask = u8x16::from_array(*head).simd_eq(u8x16::splat(tag)).to_bitmask() % (1 << SLOTS_PER_BUCKET);
        std::iter::from_fn(move || {
            let slot = (match_mask != 0).then(|| match_mask.trailing_zeros() as usize)?;
            match_mask &= match_mask - 1;
            Some(slot)
        })
    }
}

/// Open addressing with linear probing over buckets of one cache line.
pub struct IdIndex {
    buckets: Vec<IndexBucket>,
    len: usize,
    /// The load factor at which the index is full.
    max_load_percent: usize,
}

/// The memory of an index. Allocating it touches no page, so it takes constant time.
#[derive(Default)]
pub(super) struct IndexAllocation(Vec<IndexBucket>);

impl IndexAllocation {
    /// For an index that is full once it has 1.4 times `id_count` entries.
    pub(super) fn new(id_count: usize) -> Self {
        Self(Vec::with_capacity(id_count * 7 / (4 * SLOTS_PER_BUCKET) + 1))
    }

    /// Initializes the memory as an empty index.
    pub(super) fn into_index(self) -> IdIndex {
        let mut buckets = self.0;
        buckets.resize(buckets.capacity().max(1), IndexBucket::default());
        IdIndex { buckets, len: 0, max_load_percent: RESIZE_LOAD_PERCENT }
    }
}

impl Default for IdIndex {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl IdIndex {
    /// An index that is full once it has 1.4 times `ids` entries.
    pub fn with_capacity(ids: usize) -> Self {
        IndexAllocation::new(ids).into_index()
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn has_load(&self, percent: usize) -> bool {
        self.len * 100 >= self.buckets.len() * SLOTS_PER_BUCKET * percent
    }

    /// Whether the index must be rebuilt before the next insertion.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.has_load(self.max_load_percent)
    }

    /// Lets a large index exceed its usual load factor, so that a job has time to build its replacement.
    pub fn defer_resize(&mut self) {
        if self.buckets.len() >= MIN_DEFERRED_BUCKETS {
            self.max_load_percent = DEFERRED_LOAD_PERCENT;
        }
    }

    /// Whether [`Self::defer_resize`] has taken effect.
    pub fn is_resize_deferred(&self) -> bool {
        self.max_load_percent == DEFERRED_LOAD_PERCENT
    }

    /// Whether a job should build a larger or a smaller replacement.
    pub fn is_deferred_resize_due(&self) -> bool {
        self.is_resize_deferred() && (self.has_load(RESIZE_LOAD_PERCENT) || self.is_sparse())
    }

    /// Whether a rebuild would free most of the memory.
    pub fn is_sparse(&self) -> bool {
        self.buckets.len() > 2 * self.len + 4
    }

    /// In bytes.
    pub fn memory_size(&self) -> usize {
        size_of_val(&self.buckets[..])
    }

    #[inline(always)]
    fn compute_home_bucket(&self, id: IdHash) -> usize {
        ((u64::from(id[0]) * self.buckets.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn get_next_bucket(&self, bucket: usize) -> usize {
        if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }

    /// Prefetches the bucket at which a lookup of `id` starts.
    #[inline(always)]
    pub fn prefetch(&self, id: IdHash) {
        prefetch(&self.buckets[self.compute_home_bucket(id)]);
    }

    /// The first address in the home bucket with the tag of `id`, which is most likely its own. `None` if there is
    /// none.
    #[inline(always)]
    pub fn peek_candidate(&self, id: IdHash) -> Option<u32> {
        let bucket = &self.buckets[self.compute_home_bucket(id)];
        bucket.find_slots_with_tag(compute_tag(id)).next().map(|slot| bucket.addresses[slot])
    }

    /// `has_id` says whether the record at an address has `id`. Returns `None` if no record does.
    #[inline(always)]
    pub fn find_address(&self, id: IdHash, has_id: impl Fn(u32) -> bool) -> Option<u32> {
        self.find_slot(id, has_id).map(|(bucket, slot)| self.buckets[bucket].addresses[slot])
    }

    #[inline(always)]
    fn find_slot(&self, id: IdHash, is_match: impl Fn(u32) -> bool) -> Option<(usize, usize)> {
        let mut bucket_index = self.compute_home_bucket(id);
        for _ in 0..self.buckets.len() {
            let bucket = &self.buckets[bucket_index];
            if let Some(slot) =
                bucket.find_slots_with_tag(compute_tag(id)).find(|&slot| is_match(bucket.addresses[slot]))
            {
                return Some((bucket_index, slot));
            }
            if bucket.overflow_count == 0 {
                break;
            }
            bucket_index = self.get_next_bucket(bucket_index);
        }
        None
    }

    /// The id must be new, and the index not full.
    #[inline(always)]
    pub fn insert(&mut self, id: IdHash, address: u32) {
        let mut bucket_index = self.compute_home_bucket(id);
        self.len += 1;
        loop {
            let bucket = &mut self.buckets[bucket_index];
            if let Some(slot) = bucket.find_slots_with_tag(0).next() {
                bucket.tags[slot] = compute_tag(id);
                bucket.addresses[slot] = address;
                return;
            }
            bucket.overflow_count += 1;
            bucket_index = self.get_next_bucket(bucket_index);
        }
    }

    /// Removes the entry of `id` at `address`, if there is one.
    pub fn remove(&mut self, id: IdHash, address: u32) {
        let Some((found_index, slot)) = self.find_slot(id, |other| other == address) else { return };
        self.buckets[found_index].tags[slot] = 0;
        self.len -= 1;
        let mut bucket_index = self.compute_home_bucket(id);
        while bucket_index != found_index {
            self.buckets[bucket_index].overflow_count -= 1;
            bucket_index = self.get_next_bucket(bucket_index);
        }
    }
}

#[inline(always)]
fn compute_tag(id: IdHash) -> u8 {
    (id[1] as u8).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookups_match_a_reference_set_through_insertions_and_removals() {
        let mut rng = fastrand::Rng::with_seed(1);
        // Few distinct tags, so that most lookups meet a wrong candidate.
        let ids: Vec<IdHash> = (0..600).map(|_| [rng.u32(..), rng.u32(..3), 0]).collect();
        let mut index = IdIndex::with_capacity(200);
        let mut present = [false; 600];
        for _ in 0..50_000 {
            let address = rng.usize(..ids.len());
            let found_index = index.find_address(ids[address], |other| ids[other as usize] == ids[address]);
            assert_eq!(found_index, present[address].then_some(address as u32));
            if present[address] {
                index.remove(ids[address], address as u32);
                present[address] = false;
            } else if !index.is_full() {
                index.insert(ids[address], address as u32);
                present[address] = true;
            }
        }
        assert_eq!(index.len(), present.iter().filter(|&&is| is).count());
    }
}
