//! Holds the observations of one class for a replay, and sorts them without moving them.

use super::observation::Observation;
use super::segment_filter::SegmentFilter;
use crate::util::prefetch::prefetch;
use crate::util::time::Millis;

const CHUNK_CAPACITY: usize = 512;
/// Observations are prefetched this far ahead of the one that is being replayed.
const PREFETCH_DISTANCE: usize = 8;

/// A list that is not copied when it grows or is appended to another.
#[derive(Default)]
pub(super) struct ObservationList {
    /// Each has at most [`CHUNK_CAPACITY`] observations.
    chunks: Vec<Vec<Observation>>,
}

impl ObservationList {
    #[inline(always)]
    pub(super) fn push(&mut self, observation: Observation) {
        let chunk = match self.chunks.last_mut() {
            Some(chunk) if chunk.len() < CHUNK_CAPACITY => chunk,
            _ => self.add_chunk(),
        };
        chunk.push(observation);
    }

    /// The first chunk grows as it fills, so that a small class stays small.
    #[cold]
    fn add_chunk(&mut self) -> &mut Vec<Observation> {
        let capacity = if self.chunks.is_empty() { 0 } else { CHUNK_CAPACITY };
        self.chunks.push_mut(Vec::with_capacity(capacity))
    }

    pub(super) fn append(&mut self, other: Self) {
        self.chunks.extend(other.chunks);
    }

    #[inline(always)]
    pub(super) fn for_each_observation(&self, visit: impl FnMut(&Observation)) {
        self.chunks.iter().flatten().for_each(visit);
    }
}

/// The observations of one class in the order of [`get_sort_key`].
pub(super) struct SortedObservations<'a> {
    unbucketed: &'a ObservationList,
    /// The indexes of its chunks follow those of `unbucketed`.
    bucketed: ObservationList,
    filter: &'a SegmentFilter,
    /// Each has the leading bits of `known_at` and, in its low `address_bits`, a chunk's index and an offset in it.
    entries: Vec<u64>,
    address_bits: u32,
}

impl<'a> SortedObservations<'a> {
    /// Sorts both lists together. `filter` is applied to each observation as it is read.
    pub(super) fn new(unbucketed: &'a ObservationList, bucketed: ObservationList, filter: &'a SegmentFilter) -> Self {
        let chunks: Vec<&[Observation]> = unbucketed.chunks.iter().chain(&bucketed.chunks).map(Vec::as_slice).collect();
        let mut entries: Vec<u64> = Vec::with_capacity(chunks.iter().map(|chunk| chunk.len()).sum());
        for chunk in &chunks {
            entries.extend(chunk.iter().map(|observation| observation.known_at as u64));
        }
        let address_bits = usize::BITS - (chunks.len() * CHUNK_CAPACITY).leading_zeros();
        let min_time = entries.iter().map(|&time| time as Millis).min().unwrap_or(0) as u64;
        let time_span = entries.iter().map(|time| time.wrapping_sub(min_time)).max().unwrap_or(0);
        let dropped_bits = address_bits.saturating_sub(time_span.leading_zeros());
        let addresses =
            chunks.iter().enumerate().flat_map(|(index, chunk)| (index * CHUNK_CAPACITY..).take(chunk.len()));
        for (entry, address) in entries.iter_mut().zip(addresses) {
            *entry = entry.wrapping_sub(min_time) >> dropped_bits << address_bits | address as u64;
        }
        entries.sort_unstable();
        let sorted = Self { unbucketed, bucketed, filter, entries: Vec::new(), address_bits };
        let is_tied = |left: &u64, right: &u64| (left ^ right) >> address_bits == 0;
        for ties in entries.chunk_by_mut(is_tied).filter(|ties| ties.len() > 1) {
            ties.sort_by_cached_key(|&entry| get_sort_key(sorted.get_observation(entry)));
        }
        Self { entries, ..sorted }
    }

    #[inline(always)]
    fn get_observation(&self, entry: u64) -> &Observation {
        let address = (entry & ((1 << self.address_bits) - 1)) as usize;
        let (index, chunks) = (address / CHUNK_CAPACITY, &self.unbucketed.chunks);
        &chunks.get(index).unwrap_or_else(|| &self.bucketed.chunks[index - chunks.len()])[address % CHUNK_CAPACITY]
    }

    /// Iterates over the observations in order.
    #[inline(always)]
    pub(super) fn iter(&self) -> impl Iterator<Item = Observation> {
        self.entries.iter().enumerate().map(|(position, &entry)| {
            if let Some(&later_entry) = self.entries.get(position + PREFETCH_DISTANCE) {
                let later = self.get_observation(later_entry);
                prefetch(&later.predicted_at);
                prefetch(&later.kind);
            }
            let observation = self.get_observation(entry);
            Observation { segments: self.filter.remove_segments(observation.segments), ..*observation }
        })
    }
}

/// Observations with equal keys differ at most in their segments, and each timeline takes them in the same order. So the
/// result depends neither on the order of the input nor on how the cases were divided between threads.
#[inline(always)]
fn get_sort_key(observation: &Observation) -> (Millis, Millis, u8, u32) {
    (observation.known_at, observation.predicted_at, observation.kind as u8, observation.weight.to_bits())
}
