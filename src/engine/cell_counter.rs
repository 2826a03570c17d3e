//! Counts by array index, for a finite input whose segment values are all known. It is several times as fast as a hash map.

use super::change::Prediction;
use super::dictionary::{SegmentDictionary, SegmentKey};
use crate::types::event::{NO_SEGMENT, OVERFLOW_SEGMENT, SegmentCode};
use crate::types::model::{MAX_DIMENSIONS, ModelSpec};

/// With more cells, the counts could take more memory than a hash map of those that occur.
const MAX_CELL_COUNT: usize = 1 << 22;
/// The counts are extended by this many cells even for one addition.
const MIN_EXTENSION_CELLS: usize = 32;

/// The number of additions to each cell. Its memory is bounded by both the number of additions and the highest cell.
#[derive(Clone, Default)]
pub(crate) struct CellCounter {
    /// By cell.
    counts: Vec<u64>,
    /// The cell of each addition past the end of `counts`, while there are too few to be worth extending it.
    additions: Vec<usize>,
    /// The highest cell plus 1.
    cell_count: usize,
}

impl CellCounter {
    #[inline(always)]
    pub(crate) fn increment_cell(&mut self, cell: usize) {
        match self.counts.get_mut(cell) {
            Some(count) => *count += 1,
            None => self.push_addition(cell),
        }
    }

    #[inline(never)]
    fn push_addition(&mut self, cell: usize) {
        self.additions.push(cell);
        self.cell_count = self.cell_count.max(cell + 1);
        if self.cell_count <= self.counts.len() + self.additions.len() + MIN_EXTENSION_CELLS {
            self.counts.resize(self.cell_count, 0);
            for cell in std::mem::take(&mut self.additions) {
                self.counts[cell] += 1;
            }
        }
    }

    /// Visits cells with counts above 0, in no order. A cell may be visited again, and its counts then add up.
    #[inline(always)]
    pub(crate) fn for_each_count(&self, mut visit: impl FnMut(usize, u64)) {
        for (cell, &count) in self.counts.iter().enumerate().filter(|&(_, &count)| count != 0) {
            visit(cell, count);
        }
        self.additions.iter().for_each(|&cell| visit(cell, 1));
    }
}

/// Numbers the keys of a model's segments consecutively. [`SegmentKey::OVERALL`] is 0.
#[derive(Clone, Copy)]
pub(crate) struct SegmentIndexer {
    /// By dimension: the index of code 0, and the code that stands for [`OVERFLOW_SEGMENT`].
    dimensions: [(u32, SegmentCode); MAX_DIMENSIONS],
    len: usize,
}

impl SegmentIndexer {
    /// No value may be added to `dictionary` afterwards.
    pub(crate) fn new(dictionary: &SegmentDictionary) -> Self {
        let mut indexer = Self { dimensions: [(u32::MAX, 0); MAX_DIMENSIONS], len: 0 };
        for (entry, values) in indexer.dimensions.iter_mut().zip(&dictionary.0) {
            let overflow_code = values.get_max_code().saturating_add(1);
            *entry = (indexer.len as u32, overflow_code);
            indexer.len += usize::from(overflow_code) + 1;
        }
        indexer
    }

    /// Whether `cells_per_segment` cells for each segment are few enough for a [`CellCounter`].
    pub(crate) fn fits_counter(&self, cells_per_segment: usize) -> bool {
        self.len * cells_per_segment <= MAX_CELL_COUNT
    }

    /// Increments `cell` in the whole model and in each segment of `prediction`. Each has `cells_per_segment` cells.
    #[inline(always)]
    pub(crate) fn count_case(
        &self,
        counter: &mut CellCounter,
        prediction: &Prediction,
        spec: &ModelSpec,
        cell: usize,
        cells_per_segment: usize,
    ) {
        counter.increment_cell(cell);
        // With a constant number of iterations, the loop is unrolled.
        for dimension in 0..MAX_DIMENSIONS {
            if dimension == spec.dimensions.len() {
                break;
            }
            let (code, (offset, overflow_code)) = (prediction.segments[dimension], self.dimensions[dimension]);
            if code != NO_SEGMENT {
                let index = offset as usize + usize::from(code.min(overflow_code));
                counter.increment_cell(index * cells_per_segment + cell);
            }
        }
    }

    /// The key whose index is `index`.
    pub(crate) fn get_key(&self, index: usize) -> SegmentKey {
        let dimension = self.dimensions.partition_point(|&(offset, _)| offset as usize <= index) - 1;
        let (offset, overflow_code) = self.dimensions[dimension];
        let code = (index - offset as usize) as SegmentCode;
        SegmentKey { dimension: dimension as u16, code: if code == overflow_code { OVERFLOW_SEGMENT } else { code } }
    }
}
