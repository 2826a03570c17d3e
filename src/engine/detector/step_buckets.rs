//! Sums the cases that a replay need not tell apart: those with the same time step, segments and coarse label delay.

use foldhash::HashMap;
use indexmap::IndexSet;

use crate::engine::cell_counter::CellCounter;
use crate::types::event::SegmentCodes;

/// Steps that are older than this many are kept in a hash map, so that one outlying time takes little memory.
const MAX_COUNTED_STEPS: usize = 1 << 18;

/// What the cases of a bucket share, apart from their step.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CaseKind {
    segments: (u64, u64),
    /// 1 plus the label delay in steps, or 0 without a label.
    pub delay_code: u64,
}

impl CaseKind {
    #[inline(always)]
    pub(super) fn new(segments: SegmentCodes, delay_code: u64) -> Self {
        Self { segments: bytemuck::cast::<_, [u64; 2]>(segments).into(), delay_code }
    }

    pub(super) fn get_segments(self) -> SegmentCodes {
        bytemuck::cast::<[u64; 2], _>(self.segments.into())
    }
}

/// The number of a bucket's cases, and the sum of their weights.
#[derive(Clone, Copy, Default)]
pub(super) struct BucketSums {
    pub count: f64,
    pub weight: f64,
}

impl BucketSums {
    #[inline(always)]
    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.weight += other.weight;
    }
}

/// Buckets by the age of their step, counted back from the end of the log, and by the index of their [`CaseKind`].
#[derive(Default)]
pub(super) struct StepBuckets {
    kind_indexes: HashMap<CaseKind, usize>,
    /// The cases of weight 1 in recent steps.
    unit_counts: Vec<CellCounter>,
    other_sums: HashMap<(i64, usize), BucketSums>,
}

impl StepBuckets {
    #[inline(always)]
    pub(super) fn add_case(&mut self, kind: CaseKind, step_age: i64, weight: f64) {
        let kind_count = self.kind_indexes.len();
        let kind_index = match self.kind_indexes.get(&kind) {
            Some(&index) => index,
            None => *self.kind_indexes.entry(kind).or_insert(kind_count),
        };
        match self.unit_counts.get_mut(step_age as usize) {
            Some(counter) if weight == 1.0 => counter.increment_cell(kind_index),
            _ => self.add_uncounted_case(kind_index, step_age, weight),
        }
    }

    #[inline(never)]
    fn add_uncounted_case(&mut self, kind_index: usize, step_age: i64, weight: f64) {
        if weight == 1.0 && (step_age as usize) < MAX_COUNTED_STEPS {
            self.unit_counts.resize_with(step_age as usize + 1, CellCounter::default);
            self.unit_counts[step_age as usize].increment_cell(kind_index);
        } else {
            self.other_sums.entry((step_age, kind_index)).or_default().merge(BucketSums { count: 1.0, weight });
        }
    }

    /// Visits each step age and kind index with its sums. One may be visited again, and its sums then add up.
    #[inline(always)]
    fn for_each_bucket(&self, mut visit: impl FnMut(i64, usize, BucketSums)) {
        for (counter, step_age) in self.unit_counts.iter().zip(0..) {
            counter.for_each_count(|kind_index, count| {
                visit(step_age, kind_index, BucketSums { count: count as f64, weight: count as f64 })
            });
        }
        for (&(step_age, kind_index), &sums) in &self.other_sums {
            visit(step_age, kind_index, sums);
        }
    }

    /// Iterates over the kinds, each with its sums over all steps.
    pub(super) fn sum_by_kind(&self) -> impl Iterator<Item = (CaseKind, BucketSums)> {
        let mut totals = vec![BucketSums::default(); self.kind_indexes.len()];
        self.for_each_bucket(|_, kind_index, sums| totals[kind_index].merge(sums));
        self.kind_indexes.iter().map(move |(&kind, &index)| (kind, totals[index]))
    }

    /// Replaces each kind in `parts` by the result of `map_kind`. Iterates over each kind and step age once, with its sums.
    pub(super) fn merge_buckets<'a>(
        parts: impl Iterator<Item = &'a Self>,
        map_kind: impl Fn(CaseKind) -> CaseKind,
    ) -> impl Iterator<Item = (CaseKind, i64, BucketSums)> {
        let mut kinds: IndexSet<CaseKind, foldhash::fast::RandomState> = IndexSet::default();
        let mut merged: HashMap<(i64, usize), BucketSums> = HashMap::default();
        for part in parts {
            let mut new_indexes = vec![0; part.kind_indexes.len()];
            for (&kind, &index) in &part.kind_indexes {
                new_indexes[index] = kinds.insert_full(map_kind(kind)).0;
            }
            part.for_each_bucket(|step_age, index, sums| {
                merged.entry((step_age, new_indexes[index])).or_default().merge(sums)
            });
        }
        merged.into_iter().map(move |((step_age, kind_index), sums)| (kinds[kind_index], step_age, sums))
    }
}
