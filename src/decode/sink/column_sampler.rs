//! Collects the names of the columns that a plan does not read, so that `eval` can search them in a second pass.

use std::collections::BTreeSet;

use super::record::ExtractedRecord;
use crate::decode::mapping::binding::FieldBinding;
use crate::decode::mapping::source_plan::SourcePlan;

/// Lists the keys of the first prediction, and then of one in every `interval`, since listing them parses a record again.
pub(crate) struct ColumnSampler {
    interval: u32,
    /// The number of predictions to skip before the next sample.
    skip_count: u32,
    /// The keys of the last sample, which most samples repeat.
    last_keys: Vec<String>,
    names: BTreeSet<String>,
}

impl ColumnSampler {
    /// `interval` must be positive.
    pub(crate) fn new(interval: u32) -> Self {
        Self { interval, skip_count: 0, last_keys: Vec::new(), names: BTreeSet::new() }
    }

    /// Counts the prediction `record`, and samples it if that is due.
    #[inline(always)]
    pub(super) fn observe_prediction(&mut self, record: &ExtractedRecord, plan: &SourcePlan, binding: &FieldBinding) {
        if self.skip_count == 0 {
            self.sample_keys((record.list_keys)(), plan, binding);
        }
        self.skip_count -= 1;
    }

    /// Counts a prediction and returns true, unless it is due to be sampled.
    #[inline(always)]
    pub(super) fn try_skip_prediction(&mut self) -> bool {
        self.skip_count.checked_sub(1).map(|remaining| self.skip_count = remaining).is_some()
    }

    #[cold]
    fn sample_keys(&mut self, keys: Vec<String>, plan: &SourcePlan, binding: &FieldBinding) {
        self.skip_count = self.interval;
        if keys != self.last_keys {
            self.names.extend(keys.iter().filter(|key| plan.is_unmapped_column(key, binding)).cloned());
            self.last_keys = keys;
        }
    }

    /// Returns the names since the last call. The next prediction is sampled.
    pub(super) fn take_names(&mut self) -> BTreeSet<String> {
        self.skip_count = 0;
        std::mem::take(&mut self.names)
    }
}
