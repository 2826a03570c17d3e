//! A split-block Bloom filter: the bits of one id share a cache line. It can be folded to half its size.

use std::sync::Arc;

use crate::types::event::IdHash;
use crate::util::prefetch::prefetch;

/// Gives a false-positive rate of about 1 in 800.
const BITS_PER_ID: usize = 16;

/// An id sets one bit in each word.
pub(crate) type FilterBlock = [u32; 8];

/// A set of ids with false positives and no false negatives.
pub struct BloomFilter(pub Vec<FilterBlock>);

#[inline(always)]
fn compute_bit_mask(id: IdHash) -> FilterBlock {
    // The high bits of the third word choose the shard, so they say little here.
    let hash_bits = u64::from(id[1]) << 8 | u64::from(id[2] as u8);
    std::array::from_fn(|word| 1 << (hash_bits >> (5 * word) & 31))
}

impl BloomFilter {
    /// An empty filter for `id_count` ids.
    pub fn with_capacity(id_count: usize) -> Self {
        Self(vec![
            FilterBlock::default();
            (id_count * BITS_PER_ID / (8 * size_of::<FilterBlock>()) + 1).next_multiple_of(8)
        ])
    }

    #[inline(always)]
    fn compute_block_index(&self, id: IdHash) -> usize {
        ((u64::from(id[0]) * self.0.len() as u64) >> 32) as usize
    }

    /// Adds `id`.
    pub fn insert(&mut self, id: IdHash) {
        let block_index = self.compute_block_index(id);
        self.0[block_index].iter_mut().zip(compute_bit_mask(id)).for_each(|(word, bit)| *word |= bit);
    }

    /// Prefetches the block of `id`.
    #[inline(always)]
    pub fn prefetch(&self, id: IdHash) {
        let [first, .., last] = &self.0[self.compute_block_index(id)];
        prefetch(first);
        prefetch(last);
    }

    /// False if `id` has not been inserted.
    #[inline(always)]
    pub fn may_contain(&self, id: IdHash) -> bool {
        self.0[self.compute_block_index(id)]
            .iter()
            .zip(compute_bit_mask(id))
            .fold(0, |missing, (word, bit)| missing | (bit & !word))
            == 0
    }

    /// Halves the memory, which raises the false-positive rate. Does nothing at or under one byte for each of
    /// `id_count` ids.
    pub fn fold(self: &mut Arc<Self>, id_count: usize) {
        if self.memory_size() > id_count && self.0.len().is_multiple_of(2) {
            let merge_pair = |blocks: &[FilterBlock]| std::array::from_fn(|word| blocks[0][word] | blocks[1][word]);
            *self = Arc::new(Self(self.0.chunks(2).map(merge_pair).collect()));
        }
    }

    /// In bytes.
    pub fn memory_size(&self) -> usize {
        size_of_val(&self.0[..])
    }
}
