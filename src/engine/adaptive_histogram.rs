//! A sparse histogram whose bins widen as it fills, so that it is exact while it is small and bounded when it is not.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::HashMap;

use crate::stats::Weight;

/// The limit while bins have width 1. It is higher than `MAX_ENTRIES`, since wider bins make distinct scores tie.
const MAX_EXACT_ENTRIES: usize = 16_384;
const MAX_ENTRIES: usize = 4096;
const TAG_BITS: u32 = 28;
const POSITION_BITS: u32 = u64::BITS - TAG_BITS;

/// Adds `weight` to the entry of `key`, and removes an entry that reaches zero. Returns whether the key was new.
#[inline(always)]
pub(crate) fn add_weight<K: Eq + Hash>(weights: &mut HashMap<K, Weight>, key: K, weight: Weight) -> bool {
    match weights.get_mut(&key) {
        Some(sum) if *sum != -weight => {
            *sum += weight;
            false
        }
        _ => insert_or_remove_entry(weights, key, weight),
    }
}

#[inline(never)]
fn insert_or_remove_entry<K: Eq + Hash>(weights: &mut HashMap<K, Weight>, key: K, weight: Weight) -> bool {
    match weights.entry(key) {
        Entry::Occupied(sum) => drop(sum.remove()),
        Entry::Vacant(sum) if weight != Weight::ZERO => return *sum.insert(weight) == weight,
        Entry::Vacant(_) => {}
    }
    false
}

/// Sums of weights, by a position of 36 bits and a tag of 28 bits.
#[derive(Clone, Default)]
pub(crate) struct AdaptiveHistogram {
    /// The low bits of a position that are ignored. A bin is 2 to this power wide.
    pub dropped_bits: u32,
    /// By the bin's index and, in the low `TAG_BITS`, the tag. No entry is zero.
    pub bins: HashMap<u64, Weight>,
}

impl AdaptiveHistogram {
    /// Adds `weight`, which is negative in a retraction.
    #[inline(always)]
    pub(crate) fn add(&mut self, position: u64, tag: u32, weight: Weight) {
        let key = position >> self.dropped_bits << TAG_BITS | u64::from(tag);
        if add_weight(&mut self.bins, key, weight) && self.is_over_capacity() {
            self.reduce_resolution();
        }
    }

    #[inline(always)]
    fn is_over_capacity(&self) -> bool {
        self.bins.len() > if self.dropped_bits == 0 { MAX_EXACT_ENTRIES } else { MAX_ENTRIES }
    }

    #[cold]
    fn reduce_resolution(&mut self) {
        if self.is_over_capacity() && self.dropped_bits < POSITION_BITS {
            self.widen_bins(self.dropped_bits + self.compute_bits_to_drop());
        }
        self.bins.shrink_to(MAX_ENTRIES + 1);
    }

    /// The fewest further bits to drop that leave at most [`MAX_ENTRIES`] entries.
    fn compute_bits_to_drop(&self) -> u32 {
        let mut keys: Vec<u64> = self.bins.keys().map(|key| key.rotate_right(TAG_BITS)).collect();
        keys.sort_unstable();
        // Two neighbors fall into one bin once the highest bit in which they differ is dropped.
        let mut merge_counts = [0; 1 + u64::BITS as usize];
        for neighbors in keys.windows(2) {
            merge_counts[(u64::BITS - (neighbors[0] ^ neighbors[1]).leading_zeros()) as usize] += 1;
        }
        let max_bits = POSITION_BITS - self.dropped_bits;
        let mut entry_count = keys.len();
        let is_enough = |&bits: &u32| {
            entry_count -= merge_counts[bits as usize];
            entry_count <= MAX_ENTRIES
        };
        (1..max_bits).find(is_enough).unwrap_or(max_bits)
    }

    fn widen_bins(&mut self, dropped_bits: u32) {
        let entries: Vec<(u64, u32, Weight)> = self.iter_entries().collect();
        self.bins.clear();
        self.dropped_bits = dropped_bits;
        for (position, tag, weight) in entries {
            add_weight(&mut self.bins, position >> dropped_bits << TAG_BITS | u64::from(tag), weight);
        }
    }

    /// Adds each entry of `other`, with its weight passed through `transform_weight`.
    pub(crate) fn merge(&mut self, other: &Self, transform_weight: impl Fn(Weight) -> Weight) {
        if other.dropped_bits > self.dropped_bits && !other.bins.is_empty() {
            self.widen_bins(other.dropped_bits);
            self.reduce_resolution();
        }
        for (position, tag, weight) in other.iter_entries() {
            self.add(position, tag, transform_weight(weight));
        }
        if self.bins.is_empty() {
            *self = Self::default();
        }
    }

    /// The number of positions in one bin.
    pub(crate) fn bin_width(&self) -> u64 {
        1 << self.dropped_bits
    }

    /// The first position, the tag and the weight of each entry, in no order.
    pub(crate) fn iter_entries(&self) -> impl Iterator<Item = (u64, u32, Weight)> {
        self.bins
            .iter()
            .map(|(key, &weight)| (key >> TAG_BITS << self.dropped_bits, (key % (1 << TAG_BITS)) as u32, weight))
    }

    /// An estimate, in bytes.
    pub(crate) fn memory_size(&self) -> usize {
        self.bins.capacity() * (size_of::<(u64, Weight)>() + 5)
    }
}
