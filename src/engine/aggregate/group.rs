//! Applies a [`ChangeGroup`] to a model's aggregates, at the time resolution that each of them has.

use super::model::ModelAggregator;
use crate::engine::change::batch::ChangeRecord;
use crate::engine::change::combiner::combine_changes;
use crate::engine::change::group::{ChangeGroup, GroupedCase};
use crate::engine::change::{Change, Multiplicity, Prediction};

/// The most changes of a local join that are combined at once.
const MAX_PENDING_CHANGES: usize = 8192;
/// Combining is faster than applying each change if it leaves at most one record for this many changes.
const MIN_COMBINATION_RATIO: usize = 8;
/// After some changes have combined less, this many times as many are applied one by one.
const BACKOFF_FACTOR: usize = 32;

impl ModelAggregator {
    /// Takes a change from a join in this process. It is applied at the latest in [`Self::advance_time`].
    #[inline(always)]
    pub(super) fn submit_change(&mut self, change: Change) {
        if let Change::Pair(prediction, pair, multiplicity) = change
            && pair.actual != prediction.class
            && !pair.defaulted
        {
            self.pending_false_negatives.push((*prediction, pair, multiplicity));
        }
        if self.combiner_backoff > 0 {
            self.combiner_backoff -= 1;
            return self.apply_change(change);
        }
        self.pending_changes.push(ChangeRecord::encode(change));
        if self.pending_changes.len() == MAX_PENDING_CHANGES {
            self.flush_pending_changes();
        }
    }

    /// Combines and applies the submitted changes.
    #[inline(never)]
    pub(super) fn flush_pending_changes(&mut self) {
        let records = std::mem::take(&mut self.pending_changes);
        let mut combined_count = 0;
        combine_changes(&records, |record, cases| {
            combined_count += 1;
            let result = record.decode(|change| self.apply_combined_change(change, cases));
            result.expect("this process has encoded the record");
        });
        if combined_count * MIN_COMBINATION_RATIO > records.len() {
            self.combiner_backoff = records.len() * BACKOFF_FACTOR;
        }
    }

    /// Applies `change` as one addition for each of `cases`, or as itself if there are none.
    #[inline(always)]
    pub fn apply_combined_change(&mut self, change: Change, cases: &[GroupedCase]) {
        match ChangeGroup::new(change, cases) {
            Some(group) => self.apply_group(group),
            None => self.apply_change(change),
        }
    }

    fn apply_group(&mut self, group: ChangeGroup) {
        self.stats.apply_group(group);
        self.detector.apply_group(group, &self.stats.spec);
        let Some(pair) = group.pair else {
            let last_time = self.prediction_arrivals.last_arrival_time();
            let old_count = group.cases.partition_point(|case| Some(case.time) <= last_time);
            self.pending_arrival_times.extend(group.cases[old_count..].iter().map(|case| case.time));
            if let Some(window) = &mut self.recent_scores {
                window.add_group(group, |case| case.time, |sums, run| sums.add_group_scores(run, 0));
            }
            return;
        };
        self.update_pair_totals(group.prediction, pair, Multiplicity(group.cases.len() as i32));
        self.history.record_group(group, &self.stats.spec, &self.dictionary);
        self.flush_pending_pairs();
        for window in &mut self.windows {
            window.add_group(group, pair, &self.stats.spec);
        }
        if self.is_sampling_pairs() {
            for run in group.split_by_period(1) {
                let prediction = Prediction { time: run.get_first_time(), ..*group.prediction };
                self.sample_pair(&prediction, pair, Multiplicity(run.cases.len() as i32));
            }
        }
    }
}

#[cfg(test)]
mod tests;
