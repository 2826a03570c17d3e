//! The fingerprints of expired cases, in a log-structured merge tree: a buffer in memory, and sorted runs on disk.
//!
//! An id takes 16 bytes on disk and 2 bytes of a Bloom filter in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::iter::Peekable;
use std::sync::Arc;

use foldhash::HashMap;
use siphasher::sip::SipHasher13;

use super::bloom_filter::BloomFilter;
use super::store::{SpillFile, SpillStore};
use crate::engine::join::fingerprint::Fingerprint;
use crate::types::event::IdHash;
use crate::util::time::Millis;

/// The buffer is written as a run at this size. A hash table of 2^16 slots holds as many entries without growing.
const BUFFER_CAPACITY: usize = 7 << 13;
/// Entries in one page of a run, which then fits 4 KiB.
const PAGE_ENTRIES: usize = 250;
/// This many runs of one level are merged into one run of the next level.
const MERGE_FAN_IN: usize = 8;
/// Runs of this level are not merged, which lets old runs expire whole.
const MAX_LEVEL: u8 = 2;
/// The low bits of a key. They are the bits of the id that select a cluster's partition.
const PARTITION_BITS: u32 = 20;

/// A key, and the bits of its [`Fingerprint`].
pub(crate) type FingerprintEntry = [u64; 2];

/// The fingerprints of all models. They outlive the model's other state, unless the model is reset.
#[derive(Clone, Default)]
pub struct ExpiredIds {
    pub buffer: HashMap<u64, u64>,
    /// The time of the last insertion into the buffer.
    pub buffer_updated_at: Millis,
    /// Oldest first. A newer entry for a key overrides an older one.
    pub runs: Vec<FingerprintRun>,
    /// By model name. It is part of each key, so a reset makes the model's older entries unreachable.
    pub reset_counts: BTreeMap<String, u32>,
}

/// Entries on disk, sorted by key.
#[derive(Clone)]
pub struct FingerprintRun {
    pub spill_file_id: u64,
    pub spill_file: Option<Arc<dyn SpillFile>>,
    /// The first key of each page.
    pub page_keys: Arc<[u64]>,
    /// `None` once it has been dropped to save memory; each lookup then reads a page.
    pub filter: Option<Arc<BloomFilter>>,
    pub entry_count: usize,
    pub level: u8,
    /// The time of the newest insertion.
    pub updated_at: Millis,
}

/// Consecutive runs of one level and, after [`Self::write_run`], their merged run.
pub(crate) struct FingerprintMerge {
    inputs: Box<[FingerprintRun; MERGE_FAN_IN]>,
    output: Option<FingerprintRun>,
}

impl FingerprintMerge {
    /// Merges the inputs into a new file of `spill_store`.
    pub(crate) fn write_run(&mut self, spill_store: &dyn SpillStore) -> io::Result<()> {
        let [.., last] = &*self.inputs;
        let max_count = self.inputs.iter().map(|run| run.entry_count).sum();
        let entries = merge_sorted(self.inputs.iter().map(|run| run.read_entries().peekable()).collect());
        self.output = Some(FingerprintRun::write(entries, max_count, last.level + 1, last.updated_at, spill_store)?);
        Ok(())
    }
}

/// The fingerprints of one model, at one time.
pub struct ModelExpiredIds<'a> {
    pub store: &'a mut ExpiredIds,
    /// From [`ExpiredIds::compute_salt`].
    pub salt: u64,
    pub now: Millis,
    /// In milliseconds.
    pub retention: Millis,
    /// With `None`, all entries stay in memory.
    pub spill_store: Option<&'a dyn SpillStore>,
}

/// An id that falls in the same partition of a cluster as the id of `key`, and that has the key's bits for a filter.
pub(crate) fn expand_key(key: u64) -> IdHash {
    let partition_bits = key as u32 % (1 << PARTITION_BITS);
    [(key >> 32) as u32, key as u32, partition_bits << 8 | (key >> 32) as u32 & 0xff]
}

/// `salt` is from [`ExpiredIds::compute_salt`].
fn compute_key(id: IdHash, salt: u64) -> u64 {
    let high_bits = (u64::from(id[0]) << 32 | u64::from(id[1])) ^ salt;
    high_bits >> PARTITION_BITS << PARTITION_BITS | (u64::from(id[2] >> 8) % (1 << PARTITION_BITS))
}

impl ModelExpiredIds<'_> {
    /// An entry that is found is renewed, so an id that keeps being resent is never counted again.
    pub fn get(&mut self, id: IdHash) -> Option<Fingerprint> {
        let (fingerprint, updated_at) = self.store.find_entry(compute_key(id, self.salt))?;
        if self.now - updated_at > self.retention / 2 {
            self.insert(id, fingerprint);
        }
        Some(fingerprint)
    }

    /// Records that the case of an id has expired.
    pub fn insert(&mut self, id: IdHash, fingerprint: Fingerprint) {
        self.store.insert_entry([compute_key(id, self.salt), fingerprint.0], self.now, self.spill_store);
    }
}

impl ExpiredIds {
    /// Whether no fingerprint is held.
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty() && self.runs.is_empty()
    }

    /// Separates the keys of one model from those of the others, and from its own before a reset.
    pub fn compute_salt(&self, model: &str) -> u64 {
        let reset_count = self.reset_counts.get(model).copied().unwrap_or(0);
        SipHasher13::new_with_keys(reset_count.into(), 0).hash(model.as_bytes())
    }

    /// Changes the model's salt, so that its stored fingerprints no longer match.
    pub fn reset_model(&mut self, model: &str) {
        *self.reset_counts.entry(model.to_owned()).or_default() += 1;
    }

    /// Prefetches the filter blocks that a lookup of `id` reads. `salt` is from [`Self::compute_salt`].
    pub fn prefetch(&self, id: IdHash, salt: u64) {
        let filter_id = expand_key(compute_key(id, salt));
        self.runs.iter().filter_map(|run| run.filter.as_ref()).for_each(|filter| filter.prefetch(filter_id));
    }

    /// Returns the fingerprint, and the time of the last insertion into the buffer or run that holds it.
    fn find_entry(&self, key: u64) -> Option<(Fingerprint, Millis)> {
        if let Some(&bits) = self.buffer.get(&key) {
            return Some((Fingerprint(bits), self.buffer_updated_at));
        }
        let mut candidate_runs = self.runs.iter().rev().filter(|run| run.may_contain(key));
        candidate_runs.find_map(|run| Some((run.find_fingerprint(key)?, run.updated_at)))
    }

    /// Adds one fingerprint to the buffer, and writes a full buffer to a spill file.
    pub fn insert_entry(&mut self, [key, bits]: FingerprintEntry, now: Millis, spill_store: Option<&dyn SpillStore>) {
        let is_new = self.buffer.insert(key, bits).is_none();
        self.buffer_updated_at = self.buffer_updated_at.max(now);
        if is_new
            && self.buffer.len().is_multiple_of(BUFFER_CAPACITY)
            && let Some(spill_store) = spill_store
        {
            // On a full disk the entries stay where they are, and the next multiple tries again.
            self.flush_buffer(spill_store).ok();
        }
    }

    fn flush_buffer(&mut self, spill_store: &dyn SpillStore) -> io::Result<()> {
        let mut entries: Vec<FingerprintEntry> = self.buffer.iter().map(|(&key, &bits)| [key, bits]).collect();
        entries.sort_unstable_by_key(|&[key, _]| key);
        let entry_count = entries.len();
        self.runs.push(FingerprintRun::write(
            entries.into_iter(),
            entry_count,
            0,
            self.buffer_updated_at,
            spill_store,
        )?);
        self.buffer = HashMap::default();
        Ok(())
    }

    /// Selects the oldest runs that are due to be merged. `None` if there are none.
    pub(crate) fn begin_merge(&self) -> Option<FingerprintMerge> {
        let is_mergeable = |runs: &&[FingerprintRun; MERGE_FAN_IN]| {
            runs.iter().all(|run| run.level == runs[0].level && run.level < MAX_LEVEL)
        };
        Some(FingerprintMerge { inputs: self.runs.array_windows().find(is_mergeable)?.clone().into(), output: None })
    }

    /// Replaces the inputs of `merge` by its output. It does nothing if one of them has been dropped since.
    pub(crate) fn finish_merge(&mut self, merge: &mut FingerprintMerge) {
        let is_same_run = |(left, right): (&FingerprintRun, _)| Arc::ptr_eq(&left.page_keys, right);
        let input_keys = merge.inputs.each_ref().map(|run| &run.page_keys);
        let start = self.runs.windows(MERGE_FAN_IN).position(|runs| runs.iter().zip(input_keys).all(is_same_run));
        if let Some((start, output)) = start.zip(merge.output.take()) {
            self.runs.splice(start..start + MERGE_FAN_IN, [output]);
        }
    }

    /// Drops the runs, and the buffer, that have had no insertion since `time`.
    pub fn drop_older_than(&mut self, time: Millis) {
        self.runs.retain(|run| run.updated_at >= time);
        if self.buffer_updated_at < time {
            self.buffer = HashMap::default();
        }
    }

    /// Folds the filters, oldest first, and then drops them, until they take at most `max_bytes`.
    pub fn limit_filters(&mut self, max_bytes: usize) {
        let mut total_bytes: usize = self.runs.iter().map(FingerprintRun::get_filter_bytes).sum();
        for should_drop in [false, true] {
            for run in &mut self.runs {
                if total_bytes <= max_bytes {
                    return;
                }
                total_bytes -= run.get_filter_bytes();
                match &mut run.filter {
                    Some(filter) if !should_drop => filter.fold(run.entry_count),
                    _ => run.filter = None,
                }
                total_bytes += run.get_filter_bytes();
            }
        }
    }

    /// All entries, with each newer entry of a key after the older ones.
    pub fn read_entries(&self) -> impl Iterator<Item = FingerprintEntry> {
        let buffered = self.buffer.iter().map(|(&key, &bits)| [key, bits]);
        self.runs.iter().flat_map(FingerprintRun::read_entries).chain(buffered)
    }

    /// Adds the ids of the spill files that hold fingerprints.
    pub fn collect_spill_file_ids(&self, file_ids: &mut BTreeSet<u64>) {
        file_ids.extend(self.runs.iter().map(|run| run.spill_file_id));
    }

    /// Must be called after deserializing.
    pub fn attach_spill_files(&mut self, spill_store: &dyn SpillStore) -> io::Result<()> {
        for run in &mut self.runs {
            run.spill_file = Some(spill_store.open_file(run.spill_file_id)?);
        }
        Ok(())
    }

    /// In bytes.
    pub fn memory_size(&self) -> usize {
        let run_bytes = self.runs.iter().map(|run| run.get_filter_bytes() + size_of_val(&run.page_keys[..]));
        self.buffer.capacity() * 8 / 7 * (size_of::<FingerprintEntry>() + 1) + run_bytes.sum::<usize>()
    }
}

/// Merges inputs that are sorted by key. Of several entries with one key, that of the last input is kept.
fn merge_sorted<I: Iterator<Item = FingerprintEntry>>(
    mut inputs: Vec<Peekable<I>>,
) -> impl Iterator<Item = FingerprintEntry> {
    std::iter::from_fn(move || {
        let min_key = inputs.iter_mut().filter_map(|input| input.peek().map(|&[key, _]| key)).min()?;
        inputs.iter_mut().fold(None, |entry, input| input.next_if(|&[key, _]| key == min_key).or(entry))
    })
}

impl FingerprintRun {
    /// `entries` are sorted by key, and number at most `max_count`.
    fn write(
        mut entries: impl Iterator<Item = FingerprintEntry>,
        max_count: usize,
        level: u8,
        updated_at: Millis,
        spill_store: &dyn SpillStore,
    ) -> io::Result<Self> {
        let mut filter = BloomFilter::with_capacity(max_count);
        let mut page_keys = Vec::new();
        let mut entry_count = 0;
        let spill_file = spill_store.write_file(&mut |write_page| {
            loop {
                let page: Vec<FingerprintEntry> = entries.by_ref().take(PAGE_ENTRIES).collect();
                let Some(&[first_key, _]) = page.first() else { return Ok(()) };
                page.iter().for_each(|&[key, _]| filter.insert(expand_key(key)));
                page_keys.push(first_key);
                entry_count += page.len();
                write_page(bytemuck::cast_slice(&page))?;
            }
        })?;
        let spill_file_id = spill_file.id();
        Ok(Self {
            spill_file_id,
            spill_file: Some(spill_file),
            page_keys: page_keys.into(),
            filter: Some(Arc::new(filter)),
            entry_count,
            level,
            updated_at,
        })
    }

    fn read_page(&self, page_index: usize) -> Vec<FingerprintEntry> {
        let spill_file = self.spill_file.as_ref().expect("attach_spill_files is called before a run is read");
        bytemuck::pod_collect_to_vec(&spill_file.read_page(page_index as u32))
    }

    fn read_entries(&self) -> impl Iterator<Item = FingerprintEntry> {
        (0..self.page_keys.len()).flat_map(|page_index| self.read_page(page_index))
    }

    #[inline(always)]
    fn may_contain(&self, key: u64) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.may_contain(expand_key(key)))
    }

    #[cold]
    fn find_fingerprint(&self, key: u64) -> Option<Fingerprint> {
        let page = self.read_page(self.page_keys.partition_point(|&first_key| first_key <= key).checked_sub(1)?);
        let index = page.binary_search_by_key(&key, |&[key, _]| key).ok()?;
        Some(Fingerprint(page[index][1]))
    }

    fn get_filter_bytes(&self) -> usize {
        self.filter.as_deref().map_or(0, BloomFilter::memory_size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::join::spill::store::MemorySpillStore;

    #[test]
    fn the_newest_entry_of_each_key_survives_flushes_merges_and_the_loss_of_filters() {
        let spill_store = MemorySpillStore;
        let mut rng = fastrand::Rng::with_seed(1);
        let keys: Vec<u64> = (0..(MERGE_FAN_IN + 1) * BUFFER_CAPACITY).map(|_| rng.u64(..)).collect();
        let mut store = ExpiredIds::default();
        let mut expected = vec![0; keys.len()];
        for (index, &key) in keys.iter().enumerate() {
            store.insert_entry([key, 0], 5, Some(&spill_store));
            if index % 100 == 0 {
                let updated_index = rng.usize(..=index);
                expected[updated_index] += 1;
                store.insert_entry([keys[updated_index], expected[updated_index]], 5, Some(&spill_store));
            }
        }
        let mut merge = store.begin_merge().unwrap();
        merge.write_run(&spill_store).unwrap();
        store.finish_merge(&mut merge);
        assert_eq!(store.runs.iter().map(|run| run.level).collect::<Vec<_>>(), [1, 0]);
        for max_filter_bytes in [usize::MAX, 700_000, 0] {
            store.limit_filters(max_filter_bytes);
            assert!(store.runs.iter().map(FingerprintRun::get_filter_bytes).sum::<usize>() <= max_filter_bytes);
            for index in (0..keys.len()).filter(|&index| expected[index] > 0 || index % 97 == 0) {
                assert_eq!(store.find_entry(keys[index]), Some((Fingerprint(expected[index]), 5)));
                assert_eq!(store.find_entry(rng.u64(..)), None);
            }
        }
        store.drop_older_than(5);
        assert!(!store.is_empty());
        store.drop_older_than(6);
        assert!(store.is_empty());
    }
}
