//! The sizes of a view's parts, and the parts that a report omits to stay within its size limit.

use foldhash::{HashMap, HashSet};

use super::ModelView;
use crate::engine::dictionary::SegmentKey;
use crate::stats::Weight;

/// The parts of one model that renderers omit. Its measures are still computed from all its pairs.
#[derive(Default)]
pub(crate) struct Omissions {
    /// [`ModelView::list_segments`] does not list these.
    pub segments: HashSet<SegmentKey>,
    /// If above 0, no confusion matrix of the model is listed, and this many non-empty cells are omitted.
    pub confusion_cells: usize,
}

/// The size of one segment, summed over the model's windows.
#[derive(Clone, Copy, Default)]
pub(crate) struct SegmentSize {
    pub weight: Weight,
    /// Non-empty cells only.
    pub cell_count: usize,
}

impl ModelView {
    /// Returns the size of each segment that occurs in any window.
    pub(crate) fn measure_segments(&self) -> HashMap<SegmentKey, SegmentSize> {
        let mut sizes: HashMap<SegmentKey, SegmentSize> = HashMap::default();
        for (key, &weight) in self.windows.iter().flat_map(|window| &window.aggregate.segments.0) {
            let size = sizes.entry(key.segment).or_default();
            size.weight += weight;
            size.cell_count += 1;
        }
        sizes
    }

    /// Returns the number of non-empty cells in the whole model's windows and cumulative counters.
    pub(crate) fn count_confusion_cells(&self) -> usize {
        let matrices = self.windows.iter().map(|window| &window.aggregate.weights).chain(self.totals.iter().flatten());
        matrices.map(|cells| cells.iter_segment_cells(SegmentKey::OVERALL).count()).sum()
    }

    /// Returns whether reports list the cells of the model's confusion matrices.
    pub(crate) fn lists_confusion(&self) -> bool {
        self.omissions.confusion_cells == 0
    }
}
