//! Cases that have spilled together: blocks in order of age, followed by an index by id. Pages on disk never change. A
//! case that an event names, or that comes due, is reloaded into memory and gets a tombstone.

use std::io;
use std::sync::Arc;

use super::chunk::{CaseChunk, MinTimestamps};
use crate::engine::join::case::Case;
use crate::engine::join::spill::bloom_filter::BloomFilter;
use crate::engine::join::spill::store::{PageWriter, SpillFile};
use crate::types::event::IdHash;
use crate::util::msgpack;
use crate::util::time::Millis;

/// About 8 KiB for a block, and 4 KiB for a page of the index.
const RECORDS_PER_BLOCK: usize = 216;
const INDEX_ENTRIES_PER_PAGE: usize = 500;

/// A case with its id, and the uptime by which it had arrived.
pub(crate) type StoredCase = (Option<IdHash>, Case, Millis);

/// The part of a run that stays in memory. A clone shares the lists that grow with the run.
#[derive(Clone)]
pub struct SpillRun {
    pub spill_file_id: u64,
    /// `None` until the file has been attached.
    pub spill_file: Option<Arc<dyn SpillFile>>,
    /// The run's first page in its file, which may hold the runs of several shards.
    pub first_page: u32,
    /// By block. Empty for a block that has been drained.
    pub block_min_timestamps: Arc<[MinTimestamps]>,
    /// The first key of each page of the index, which follows the blocks.
    pub index_keys: Arc<[u32]>,
    pub filter: Arc<BloomFilter>,
    /// One bit for each case that has been reloaded. Empty until the first is.
    pub tombstones: Arc<[u64]>,
    pub written_count: usize,
    pub live_count: usize,
    pub min_timestamps: MinTimestamps,
}

fn get_index_key(id: IdHash) -> u32 {
    id[0]
}

impl SpillRun {
    /// Writes `cases` as pages. The run can be read once its `spill_file` has been set.
    pub fn write(cases: impl ExactSizeIterator<Item = StoredCase>, write_page: &mut PageWriter) -> io::Result<Self> {
        let written_count = cases.len();
        let mut first_page = 0;
        let mut block_min_timestamps = Vec::with_capacity(written_count.div_ceil(RECORDS_PER_BLOCK));
        let mut filter = BloomFilter::with_capacity(written_count);
        let mut min_timestamps = MinTimestamps::default();
        // An index entry is the id's key in the high 32 bits, and the case's position in the low ones.
        let mut entries = Vec::with_capacity(written_count);
        let mut block = CaseChunk::default();
        for (position, (id, case, arrival_uptime)) in cases.enumerate() {
            block.append_case(id, &case, arrival_uptime);
            if let Some(id) = id {
                entries.push(u64::from(get_index_key(id)) << 32 | position as u64);
                filter.insert(id);
            }
            if block.records.len() == RECORDS_PER_BLOCK || position + 1 == written_count {
                let page_number = write_page(&rmp_serde::to_vec_named(&block).map_err(io::Error::other)?)?;
                first_page = page_number - block_min_timestamps.len() as u32;
                block_min_timestamps.push(block.min_timestamps);
                min_timestamps.merge(std::mem::take(&mut block).min_timestamps);
            }
        }
        entries.sort_unstable();
        for page in entries.chunks(INDEX_ENTRIES_PER_PAGE) {
            write_page(bytemuck::cast_slice(page))?;
        }
        Ok(Self {
            spill_file_id: 0,
            spill_file: None,
            first_page,
            block_min_timestamps: block_min_timestamps.into(),
            index_keys: entries.chunks(INDEX_ENTRIES_PER_PAGE).map(|page| (page[0] >> 32) as u32).collect(),
            filter: Arc::new(filter),
            tombstones: Arc::default(),
            written_count,
            live_count: written_count,
            min_timestamps,
        })
    }

    fn read_page(&self, page: usize) -> Vec<u8> {
        self.spill_file
            .as_ref()
            .expect("spill_file is attached before a run is read")
            .read_page(self.first_page + page as u32)
    }

    fn read_block(&self, block_index: usize) -> CaseChunk {
        msgpack::from_slice(&self.read_page(block_index)).expect("a page that passes its checksum is as it was written")
    }

    fn is_removed(&self, position: usize) -> bool {
        self.block_min_timestamps[position / RECORDS_PER_BLOCK].is_empty()
            || self.tombstones.get(position / 64).is_some_and(|bits| bits >> (position % 64) & 1 != 0)
    }

    /// The position of the case of `id` in the run, and the case. `None` if the run has no live case of `id`.
    pub fn find_case(&self, id: IdHash) -> Option<(usize, StoredCase)> {
        let key = get_index_key(id);
        // Entries with one key may continue from the page before the first that starts with it.
        let first_page = self.index_keys.partition_point(|&first_key| first_key < key).saturating_sub(1);
        let end_page = self.index_keys.partition_point(|&first_key| first_key <= key);
        for page_index in first_page..end_page {
            let page = self.read_page(self.block_min_timestamps.len() + page_index);
            let (entries, _) = page.as_chunks::<8>();
            let start = entries.partition_point(|&entry| u64::from_le_bytes(entry) >> 32 < u64::from(key));
            for entry in entries[start..].iter().map(|&entry| u64::from_le_bytes(entry)) {
                let position = entry as u32 as usize;
                if entry >> 32 != u64::from(key) {
                    break;
                }
                if self.is_removed(position) {
                    continue;
                }
                let stored_case =
                    self.read_block(position / RECORDS_PER_BLOCK).load_stored_case(position % RECORDS_PER_BLOCK);
                if stored_case.0 == Some(id) {
                    return Some((position, stored_case));
                }
            }
        }
        None
    }

    /// Sets the tombstone of the case at `position`.
    pub fn remove_case(&mut self, position: usize) {
        if self.tombstones.is_empty() {
            self.tombstones = std::iter::repeat_n(0, self.written_count.div_ceil(64)).collect();
        }
        Arc::make_mut(&mut self.tombstones)[position / 64] |= 1 << (position % 64);
        self.live_count -= 1;
    }

    /// Reads a block, and erases the cases that have been removed from it.
    fn read_live_block(&self, block_index: usize) -> CaseChunk {
        let mut block = if self.block_min_timestamps[block_index].is_empty() {
            CaseChunk::default()
        } else {
            self.read_block(block_index)
        };
        for offset in 0..block.records.len() {
            if self.is_removed(block_index * RECORDS_PER_BLOCK + offset) {
                block.erase_record(offset);
            }
        }
        block
    }

    /// Reads all live cases, block by block.
    pub fn iter_chunks(&self) -> impl Iterator<Item = CaseChunk> {
        (0..self.block_min_timestamps.len()).map(|block_index| self.read_live_block(block_index))
    }

    /// Removes the cases of the selected blocks and passes them to `visit`. It reads no other block.
    pub fn drain_blocks(&mut self, is_selected: impl Fn(&MinTimestamps) -> bool, mut visit: impl FnMut(StoredCase)) {
        self.min_timestamps = MinTimestamps::default();
        for block_index in 0..self.block_min_timestamps.len() {
            if is_selected(&self.block_min_timestamps[block_index]) {
                let block = self.read_live_block(block_index);
                self.live_count -= block.iter_live_offsets().count();
                block.iter_live_offsets().for_each(|offset| visit(block.load_stored_case(offset)));
                Arc::make_mut(&mut self.block_min_timestamps)[block_index] = MinTimestamps::default();
            }
            self.min_timestamps.merge(self.block_min_timestamps[block_index]);
        }
    }

    /// The number of cases that have not been removed.
    pub fn live_count(&self) -> usize {
        self.live_count
    }

    /// In bytes.
    pub fn memory_size(&self) -> usize {
        let list_bytes = size_of_val(&self.block_min_timestamps[..])
            + size_of_val(&self.index_keys[..])
            + size_of_val(&self.tombstones[..]);
        size_of::<Self>() + self.filter.memory_size() + list_bytes
    }
}
