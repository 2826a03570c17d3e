//! The features of one model's predictions, for as long as the join holds their cases.
//!
//! They are kept apart from the cases, so that a model without features pays nothing for them.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use super::paged_map::PagedMap;
use super::spill::bloom_filter::BloomFilter;
use super::spill::store::{PageWriter, SpillFile, SpillStore};
use crate::types::event::IdHash;
use crate::types::feature::split_off_array;
use crate::util::time::Millis;

/// An entry's share of its B-tree node, and the allocator's overhead for its row.
const ENTRY_OVERHEAD_BYTES: usize = 72;
const PAGE_BYTES: usize = 8 << 10;

/// A prediction's time, and its `compute_case_key`.
pub(crate) type FeatureKey = (Millis, u64);

/// Encoded features, by prediction.
pub(crate) type FeatureRowMap = PagedMap<FeatureKey, Box<[u8]>>;

fn measure_row(row: &[u8]) -> usize {
    ENTRY_OVERHEAD_BYTES + row.len()
}

/// Spreads the case key over the bits that a [`BloomFilter`] reads.
fn to_filter_id((_, case_key): FeatureKey) -> IdHash {
    [case_key as u32, (case_key >> 32) as u32, case_key as u32 & 0xff]
}

/// Rows that have spilled together, sorted by key. A page is a sequence of a key, a 32-bit length and a row.
#[derive(Clone)]
pub(crate) struct FeatureRun {
    pub spill_file_id: u64,
    /// `None` until the file has been attached.
    pub spill_file: Option<Arc<dyn SpillFile>>,
    /// The last key of each page.
    pub page_keys: Arc<[FeatureKey]>,
    pub filter: Arc<BloomFilter>,
}

impl FeatureRun {
    /// Writes `rows`, which are sorted, and returns the last key of each page.
    fn write_pages<'a>(
        rows: impl Iterator<Item = (&'a FeatureKey, &'a Box<[u8]>)>,
        write_page: &mut PageWriter,
    ) -> io::Result<Vec<FeatureKey>> {
        let mut page_keys = Vec::new();
        let mut page = Vec::new();
        let mut rows = rows.peekable();
        while let Some((&(time, case_key), row)) = rows.next() {
            page.extend(time.to_le_bytes());
            page.extend(case_key.to_le_bytes());
            page.extend((row.len() as u32).to_le_bytes());
            page.extend_from_slice(row);
            if page.len() >= PAGE_BYTES || rows.peek().is_none() {
                write_page(&page)?;
                page.clear();
                page_keys.push((time, case_key));
            }
        }
        Ok(page_keys)
    }

    /// Appends the row of `key` to `output`. `None` if the run does not have it.
    fn read_row(&self, key: FeatureKey, output: &mut Vec<u8>) -> Option<()> {
        if key > *self.page_keys.last()? || !self.filter.may_contain(to_filter_id(key)) {
            return None;
        }
        let page_index = self.page_keys.partition_point(|&last_key| last_key < key);
        let page =
            self.spill_file.as_ref().expect("spill_file is attached before a run is read").read_page(page_index as u32);
        let bytes = &mut &page[..];
        loop {
            let stored_key =
                (Millis::from_le_bytes(split_off_array(bytes)?), u64::from_le_bytes(split_off_array(bytes)?));
            let length = u32::from_le_bytes(split_off_array(bytes)?);
            let row = bytes.split_off(..length as usize)?;
            if stored_key == key {
                output.extend_from_slice(row);
                return Some(());
            }
        }
    }
}

/// The rows of a spill and, after [`Self::write_run`], their run and their memory size in bytes.
pub(crate) struct FeatureSpill {
    rows: Arc<FeatureRowMap>,
    output: Option<(FeatureRun, usize)>,
}

impl FeatureSpill {
    /// Writes the rows to a new file of `spill_store`.
    pub(crate) fn write_run(&mut self, spill_store: &dyn SpillStore) -> io::Result<()> {
        let mut page_keys = Arc::default();
        let spill_file = spill_store.write_file(&mut |write_page| {
            page_keys = FeatureRun::write_pages(self.rows.iter(), write_page)?.into();
            Ok(())
        })?;
        let mut filter = BloomFilter::with_capacity(self.rows.len());
        let mut row_bytes = 0;
        for (&key, row) in self.rows.iter() {
            filter.insert(to_filter_id(key));
            row_bytes += measure_row(row);
        }
        let mut filter = Arc::new(filter);
        // One byte for each row is enough, since only the runs that reach a key's time are tested.
        filter.fold(self.rows.len());
        let run = FeatureRun { spill_file_id: spill_file.id(), spill_file: Some(spill_file), page_keys, filter };
        self.output = Some((run, row_bytes));
        Ok(())
    }
}

/// Encoded features by prediction. The oldest spill to disk. A clone shares the rows.
#[derive(Clone, Default)]
pub struct FeatureTable {
    pub(crate) rows: FeatureRowMap,
    /// The immutable input of a spill that is running or has failed. `rows` overrides it.
    pub(crate) spilling_rows: Arc<FeatureRowMap>,
    /// The memory of `rows` and `spilling_rows`, in bytes.
    pub(crate) spillable_bytes: usize,
    /// Oldest first.
    pub(crate) runs: Vec<FeatureRun>,
}

impl FeatureTable {
    /// Stores `row`, and replaces any earlier one of `key`.
    pub(crate) fn insert_row(&mut self, key: FeatureKey, row: &[u8]) {
        self.spillable_bytes += measure_row(row);
        if let Some(replaced) = self.rows.insert(key, row.into()) {
            self.spillable_bytes -= measure_row(&replaced);
        }
    }

    /// Appends the row of `key` to `output`, or nothing if there is none.
    pub(crate) fn read_row(&self, key: FeatureKey, output: &mut Vec<u8>) {
        match self.rows.get(&key).or_else(|| self.spilling_rows.get(&key)) {
            Some(row) => output.extend_from_slice(row),
            None => _ = self.runs.iter().rev().find_map(|run| run.read_row(key, output)),
        }
    }

    /// Whether there is no row, in memory or on disk.
    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.spilling_rows.is_empty() && self.runs.is_empty()
    }

    /// Drops the rows of predictions before `min_time`. A run or a spill is dropped once all its rows are that old.
    pub(crate) fn expire_rows(&mut self, min_time: Millis) {
        let expired = self.rows.remove_matching(..(min_time, 0), |_, _| true);
        self.spillable_bytes -= expired.iter().map(|(_, row)| measure_row(row)).sum::<usize>();
        if self.spilling_rows.iter().next_back().is_some_and(|(&(time, _), _)| time < min_time) {
            let expired = std::mem::take(&mut self.spilling_rows);
            self.spillable_bytes -= expired.iter().map(|(_, row)| measure_row(row)).sum::<usize>();
        }
        self.runs.retain(|run| run.page_keys.last().is_some_and(|&(time, _)| time >= min_time));
    }

    /// Begins a spill of the oldest three quarters of the rows, or repeats one that has not finished.
    pub(crate) fn begin_spill(&mut self) -> FeatureSpill {
        if self.spilling_rows.is_empty() {
            self.spilling_rows = Arc::new(self.rows.split_off_front(self.rows.len() - self.rows.len() / 4));
        }
        FeatureSpill { rows: self.spilling_rows.clone(), output: None }
    }

    /// Replaces the rows of `spill` by its run. It does nothing if they have expired since.
    pub(crate) fn finish_spill(&mut self, spill: &mut FeatureSpill) {
        if let Some((run, row_bytes)) = spill.output.take_if(|_| Arc::ptr_eq(&spill.rows, &self.spilling_rows)) {
            self.spilling_rows = Arc::default();
            self.spillable_bytes -= row_bytes;
            self.runs.push(run);
        }
    }

    /// Opens the runs' files. Call it after deserializing.
    pub(crate) fn attach_spill_files(&mut self, spill_store: &dyn SpillStore) -> io::Result<()> {
        for run in &mut self.runs {
            run.spill_file = Some(spill_store.open_file(run.spill_file_id)?);
        }
        Ok(())
    }

    /// Adds the ids of the runs' files.
    pub(crate) fn collect_spill_file_ids(&self, file_ids: &mut BTreeSet<u64>) {
        file_ids.extend(self.runs.iter().map(|run| run.spill_file_id));
    }

    /// An estimate, in bytes.
    pub(crate) fn memory_size(&self) -> usize {
        let run_bytes = self.runs.iter().map(|run| size_of_val(&run.page_keys[..]) + run.filter.memory_size());
        self.spillable_bytes + run_bytes.sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::join::spill::store::MemorySpillStore;
    use crate::engine::root_cause::sampling::mix_hash;

    #[test]
    fn rows_are_found_in_memory_and_on_disk_until_they_expire() {
        let create_key = |time: Millis| (time, mix_hash(0, time as u64));
        let read_row = |table: &FeatureTable, time| {
            let mut row = Vec::new();
            table.read_row(create_key(time), &mut row);
            String::from_utf8(row).unwrap()
        };
        let mut table = FeatureTable::default();
        for parity in [0, 1] {
            for time in (parity..4000).step_by(2) {
                table.insert_row(create_key(time), time.to_string().as_bytes());
            }
            let mut spill = table.begin_spill();
            assert_eq!(read_row(&table, parity), parity.to_string());
            table.insert_row(create_key(8), b"8");
            spill.write_run(&MemorySpillStore).unwrap();
            table.finish_spill(&mut spill);
        }
        assert!(table.rows.len() < 1000 && (0..4000).all(|time| read_row(&table, time) == time.to_string()));
        table.insert_row(create_key(7), b"resent");
        assert_eq!([7, 4000].map(|time| read_row(&table, time)), ["resent", ""]);
        table.expire_rows(3999);
        assert_eq!((table.rows.len(), table.runs.len()), (1, 0));
        let mut spill = table.begin_spill();
        table.expire_rows(Millis::MAX);
        spill.write_run(&MemorySpillStore).unwrap();
        table.finish_spill(&mut spill);
        assert_eq!(table.memory_size(), 0);
    }
}
