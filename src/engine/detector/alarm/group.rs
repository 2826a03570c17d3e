//! Records a [`ChangeGroup`] with one update for each timeline bucket that its cases fall in.

use super::AlarmState;
use crate::engine::change::group::ChangeGroup;
use crate::engine::detector::Detector;
use crate::engine::detector::observation::Observation;
use crate::engine::detector::timeline::TimelineBucket;
use crate::types::model::ModelSpec;
use crate::util::time::Millis;

/// The buckets that are searched in order, before a binary search.
const LINEAR_SEARCH_LENGTH: usize = 8;

impl Detector {
    /// Has the effect of [`Self::apply_change`] with each case of `group`.
    pub(crate) fn apply_group(&mut self, group: ChangeGroup, spec: &ModelSpec) {
        for run in group.split_by_key(|case| case.delay) {
            run.emit_sum_and_last(|change| {
                Observation::for_each_in_change(change, |observation| self.update_totals(&observation));
            });
        }
        group.emit_case(&group.cases[0], 1, |change| {
            Observation::for_each_in_change(change, |observation| self.update_timelines(&observation, group, spec));
        });
    }

    /// `observation` is that of any one case of `group`.
    fn update_timelines(&mut self, observation: &Observation, group: ChangeGroup, spec: &ModelSpec) {
        let run_length = if self.is_reweighted(observation) { 1 } else { group.cases.len() };
        for cases in group.cases.chunks(run_length) {
            let case_addition = self.create_addition(&Observation { predicted_at: cases[0].time, ..*observation });
            let run = ChangeGroup { cases, ..group };
            self.update_alarm_states(observation, spec, |state| state.add_group(run, &case_addition));
        }
    }
}

impl AlarmState {
    /// Adds the statistics of `case_addition` at the time of each case of `group`. Returns whether an evaluation is due.
    fn add_group(&mut self, mut group: ChangeGroup, case_addition: &TimelineBucket) -> bool {
        let mut is_due = false;
        let mut index = 0;
        while let Some(time) = group.cases.first().map(|case| case.time) {
            index = seek_bucket(&self.timeline.buckets, index, time);
            let addition = TimelineBucket { first_time: time, last_time: time, ..*case_addition };
            is_due |= match self.timeline.buckets.get_mut(index).filter(|bucket| bucket.first_time <= time) {
                Some(bucket) => {
                    let case_count = group.take_run(|case| case.time <= bucket.last_time).cases.len();
                    let addition = multiply_addition(&addition, case_count as f64);
                    bucket.stats += &addition.stats;
                    bucket.compensation += addition.compensation;
                    self.record_addition(&addition)
                }
                None => {
                    group.cases = &group.cases[1..];
                    self.add_bucket(&addition)
                }
            };
        }
        is_due
    }
}

#[inline(always)]
fn multiply_addition(addition: &TimelineBucket, factor: f64) -> TimelineBucket {
    TimelineBucket { stats: addition.stats.scale(factor), compensation: addition.compensation * factor, ..*addition }
}

/// Returns the index of the first bucket that ends at `time` or later. It is fastest if that is just after `hint_index`.
#[inline(always)]
fn seek_bucket(buckets: &[TimelineBucket], hint_index: usize, time: Millis) -> usize {
    let is_earlier = |bucket: &TimelineBucket| bucket.last_time < time;
    if let Some([hint, later @ ..]) = buckets.get(hint_index..)
        && is_earlier(hint)
    {
        let skipped_count = later.iter().take(LINEAR_SEARCH_LENGTH).take_while(|bucket| is_earlier(bucket)).count();
        if skipped_count < LINEAR_SEARCH_LENGTH {
            return hint_index + 1 + skipped_count;
        }
    }
    buckets.partition_point(is_earlier)
}
