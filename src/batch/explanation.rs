//! Attaches the fields that a second pass over the input reads to a model's sampled cases, and searches them.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::labelled_sample::{LabelledCase, LabelledSample};
use crate::engine::root_cause::cause::Explanation;
use crate::engine::root_cause::explain::{SearchRequest, explain_drop_in_parallel};
use crate::engine::root_cause::sampling::{SamplingLevel, compute_case_key, mix_hash};
use crate::engine::root_cause::table::SampledCase;
use crate::types::event::{Event, EventBatch, NO_CLASS};
use crate::types::feature::{FeatureRows, FieldLayout};
use crate::types::model::{ClassIndex, ModelSpec};
use crate::util::sync::map_in_parallel;
use crate::util::time::Millis;

/// The sampled cases of one input block, each with its actual class, and their encoded fields.
struct BlockCases {
    read_position: u64,
    cases: Vec<(ClassIndex, LabelledCase)>,
    rows: FeatureRows,
}

/// Collects the rows of one model's sampled cases. Any thread may add to it.
pub(crate) struct CaseCollector {
    /// Its `features` are all the fields to search.
    spec: ModelSpec,
    requests: Vec<SearchRequest>,
    /// By class. `None` for a class without a request.
    levels: Vec<Option<SamplingLevel>>,
    cases_by_key: HashMap<u64, (ClassIndex, LabelledCase)>,
    /// The time of the report. Later events are ignored.
    now: Millis,
    blocks: Mutex<Vec<BlockCases>>,
}

impl CaseCollector {
    /// Prepares to collect the cases of `sample` that `requests` need. The input must be decoded with `spec`.
    pub(crate) fn new(spec: ModelSpec, requests: Vec<SearchRequest>, sample: LabelledSample, now: Millis) -> Self {
        let mut levels = vec![None; spec.classes.len()];
        let mut cases_by_key = HashMap::default();
        for request in &requests {
            let class_sample = &sample.0[usize::from(request.class)];
            levels[usize::from(request.class)] = Some(class_sample.level);
            cases_by_key.extend(class_sample.cases.iter().map(|&case| (case.key, (request.class, case))));
        }
        Self { spec, requests, levels, cases_by_key, now, blocks: Mutex::default() }
    }

    /// Keeps the sampled predictions among the events of `batch` at `event_indexes`, which are this model's.
    pub(crate) fn add_events(&self, batch: &EventBatch, event_indexes: &[usize], read_position: u64) {
        let mut block = BlockCases { read_position, cases: Vec::new(), rows: FeatureRows::default() };
        for &index in event_indexes {
            let event = &batch.events[index];
            let is_dated_prediction = event.predicted != NO_CLASS && !event.has_flag(Event::MISSING_TIME);
            if !is_dated_prediction || event.time > self.now {
                continue;
            }
            let case = if event.has_flag(Event::HAS_ID) {
                self.cases_by_key.get(&compute_case_key(event.id, event.time)).copied()
            } else {
                self.sample_complete_event(event, mix_hash(read_position, index as u64))
            };
            if let Some(case) = case {
                block.rows.copy_row(block.cases.len(), batch.features.get_row(index));
                block.cases.push(case);
            }
        }
        if !block.cases.is_empty() {
            self.blocks.lock().push(block);
        }
    }

    /// The case of an `event` without an id, if it is labelled and `key` is in the sample of its class.
    fn sample_complete_event(&self, event: &Event, key: u64) -> Option<(ClassIndex, LabelledCase)> {
        let find_default = || {
            let is_due = event.time < self.spec.compute_default_cutoff(self.now) && !event.has_flag(Event::CENSORED);
            Some(self.spec.default_outcome.filter(|_| is_due)?.resolve_class(event.predicted))
        };
        let actual = Some(event.actual).filter(|&actual| actual != NO_CLASS).or_else(find_default)?;
        let case =
            LabelledCase { key, time: event.time, weight: event.weight, is_false_negative: event.predicted != actual };
        self.levels[usize::from(actual)]?.includes_key(key).then_some((actual, case))
    }

    /// Runs the requests on up to `thread_count` threads, and returns their results in the same order.
    pub(crate) fn explain_requests(self, thread_count: usize) -> Vec<Explanation> {
        let mut blocks = self.blocks.into_inner();
        blocks.sort_unstable_by_key(|block| block.read_position);
        let mut seen_keys = foldhash::HashSet::with_capacity_and_hasher(self.cases_by_key.len(), Default::default());
        let mut cases_by_class = vec![Vec::new(); self.levels.len()];
        for block in &blocks {
            for (index, &(class, LabelledCase { key, time, weight, is_false_negative })) in
                block.cases.iter().enumerate()
            {
                // Of a prediction that was logged twice, the first record counts.
                if self.cases_by_key.is_empty() || seen_keys.insert(key) {
                    let weight = weight * self.levels[usize::from(class)].unwrap_or_default().get_weight();
                    let row = block.rows.get_row(index);
                    cases_by_class[usize::from(class)].push(SampledCase {
                        time,
                        key,
                        is_false_negative,
                        count: 1,
                        weight,
                        row,
                    });
                }
            }
        }
        let layouts = [FieldLayout::from_features(&self.spec.features)];
        let take_cases = |request: &SearchRequest| std::mem::take(&mut cases_by_class[usize::from(request.class)]);
        let threads_per_request = (thread_count / self.requests.len()).max(1);
        map_in_parallel(thread_count, self.requests.iter().map(take_cases).zip(&self.requests), |(cases, request)| {
            explain_drop_in_parallel(request, cases, &layouts, threads_per_request)
        })
    }
}
