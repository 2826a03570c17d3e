//! Joins the hash partitions of a model, one at a time, and aggregates their final cases.
//!
//! Nearly every id has one prediction and at most one outcome, which make its case in any order. The events of all other
//! ids go through the daemon's [`JoinOperator`], in input order.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::event_store::EventStore;
use super::id_groups::IdGroups;
use super::model_group::{LoadedInput, ModelGroup};
use super::packed_event::{PackedEvent, USUAL_EVENT_WORDS, iter_event_offsets};
use super::partial_aggregate::PartialAggregate;
use crate::engine::{
    Case, Change, ChangeSink, JoinOperator, ModelRoute, Outcome, OutcomeContext, Prediction, TimeContext,
};
use crate::types::event::{Event, IdTexts, NO_CLASS};
use crate::types::model::{JoinMode, ModelSpec, ModelSpecs};
use crate::util::time::Millis;

/// The memory that one word of events takes while its partition is grouped by id, at most.
const GROUPING_BYTES_PER_WORD: usize = 32;
/// A partition with up to this many words is grouped whatever the memory limit is.
const MIN_GROUPING_WORDS: usize = 1 << 17;
const MAX_GROUPING_WORDS: usize = 1 << 26;
/// About this many events are passed to the operator at a time.
const OPERATOR_BATCH_EVENTS: usize = 2048;

/// One thread's join and aggregates of the models of a [`ModelGroup`].
pub(super) struct PartitionJoin<'a> {
    input: &'a LoadedInput,
    group: &'a ModelGroup,
    /// Its models, like `routes` and `aggregates`, are in the order of the group.
    operator: JoinOperator,
    routes: Vec<Option<ModelRoute>>,
    pub aggregates: Vec<PartialAggregate>,
    /// The events of the current partition.
    words: Vec<u64>,
    id_groups: IdGroups,
}

/// Takes the changes that the final state of the cases does not show.
struct DuplicateSink<'a>(&'a mut [PartialAggregate]);

impl ChangeSink for DuplicateSink<'_> {
    #[inline(always)]
    fn apply_change(&mut self, model_index: usize, change: Change) {
        if let Change::Duplicate(_) | Change::RepeatedPrediction(_) = change {
            self.0[model_index].count_duplicate(change);
        }
    }
}

impl<'a> PartitionJoin<'a> {
    /// `aggregates` has an empty one for each model of `group`.
    pub(super) fn new(input: &'a LoadedInput, group: &'a ModelGroup, aggregates: Vec<PartialAggregate>) -> Self {
        let time = TimeContext { now: 0, uptime: 0, watermark: 0, filtered_time: 0 };
        let mut operator = JoinOperator::new(ModelSpecs::Named(BTreeMap::new()), time);
        operator.enable_spilling(input.spill_store.clone(), input.join_memory_bytes);
        let routes = group.models.iter().enumerate().map(|(index, model)| {
            let dictionary = Arc::clone(&model.dictionary);
            let compare_segments = Box::new(move |left: &_, right: &_| dictionary.compare_by_value(left, right));
            Some(ModelRoute::for_finite_input(index, model.spec.clone(), compare_segments))
        });
        let routes = routes.collect();
        Self { input, group, operator, routes, aggregates, words: Vec::new(), id_groups: IdGroups::default() }
    }

    /// Joins and aggregates one partition. Fails if its cases had to spill and could not.
    pub(super) fn join_partition(&mut self, partition_index: usize) -> io::Result<()> {
        let (input, models) = (self.input, &self.group.models);
        for model in models {
            self.operator.add_model(&model.name, model.spec.clone(), 1);
        }
        let count_words = |store: &EventStore| store.count_partition_words(models[0].index, partition_index);
        let max_word_count =
            (input.join_memory_bytes / GROUPING_BYTES_PER_WORD).clamp(MIN_GROUPING_WORDS, MAX_GROUPING_WORDS);
        if let [model] = &models[..]
            && model.spec.join != JoinMode::AsOf
            && input.stores.iter().map(count_words).sum::<usize>() <= max_word_count
        {
            self.join_by_grouping(partition_index);
        } else {
            (0..models.len()).for_each(|index| self.stream_to_operator(index, partition_index));
        }
        if let Some(error) = self.operator.spill_error.take() {
            return Err(io::Error::other(error));
        }
        for (index, aggregate) in self.aggregates.iter_mut().enumerate() {
            aggregate.aggregate_operator(&mut self.operator, index);
        }
        Ok(())
    }

    /// Aggregates the regular ids of the group's only model, and passes the others' events to the operator.
    fn join_by_grouping(&mut self, partition_index: usize) {
        let mut words = std::mem::take(&mut self.words);
        words.clear();
        for store in &self.input.stores {
            store.for_each_chunk(self.group.models[0].index, partition_index, &mut |chunk| {
                words.extend_from_slice(chunk)
            });
        }
        self.id_groups.group_events(&words);
        aggregate_regular_ids(&words, &self.id_groups, &mut self.aggregates[0]);
        let mut offsets = std::mem::take(&mut self.id_groups.irregular_offsets);
        let get_read_position = |offset: u32| self.input.get_read_position(PackedEvent::new(&words, offset as usize));
        offsets.sort_by_cached_key(|&offset| (get_read_position(offset), offset));
        for offsets in offsets.chunks(OPERATOR_BATCH_EVENTS) {
            self.apply_events(0, &words, &mut offsets.iter().map(|&offset| offset as usize));
        }
        self.id_groups.irregular_offsets = offsets;
        self.words = words;
    }

    /// Passes all events of the group's model `index` in one partition to the operator, a batch at a time.
    fn stream_to_operator(&mut self, index: usize, partition_index: usize) {
        let mut words: Vec<u64> = Vec::new();
        let input = self.input;
        for store in &input.stores {
            store.for_each_chunk(self.group.models[index].index, partition_index, &mut |chunk| {
                words.extend_from_slice(chunk);
                if words.len() >= OPERATOR_BATCH_EVENTS * USUAL_EVENT_WORDS {
                    self.apply_events(index, &words, &mut iter_event_offsets(&words));
                    words.clear();
                }
            });
        }
        self.apply_events(index, &words, &mut iter_event_offsets(&words));
    }

    /// Passes the events at `offsets`, which belong to the group's model `index`, to the operator.
    fn apply_events(&mut self, index: usize, words: &[u64], offsets: &mut dyn Iterator<Item = usize>) {
        if self.operator.spill_error.is_some() {
            return;
        }
        let unpack_event = |offset| {
            let packed = PackedEvent::new(words, offset);
            (Event { model: index as u16, ..packed.unpack() }, self.input.get_read_position(packed))
        };
        let (events, read_positions): (Vec<Event>, Vec<u32>) = offsets.map(unpack_event).unzip();
        let get_outcome_context = |event_index: usize| OutcomeContext {
            read_position: read_positions[event_index],
            ..OutcomeContext::default()
        };
        let sink = &mut DuplicateSink(&mut self.aggregates);
        self.operator.apply_events(&events, &IdTexts::default(), &self.routes, get_outcome_context, sink);
        if self.operator.is_spill_check_due(events.len()) {
            self.operator.spill_if_over_budget(0);
        }
    }
}

/// Adds the case of each regular id of `id_groups` to `aggregate`.
#[inline(never)]
fn aggregate_regular_ids(words: &[u64], id_groups: &IdGroups, aggregate: &mut PartialAggregate) {
    if !aggregate.has_prediction_counter() {
        let events = id_groups.iter_groups().map(|(offset, _)| PackedEvent::new(words, offset).unpack());
        let predictions =
            events.filter(|event| event.predicted != NO_CLASS).map(|event| Prediction::from_event(&event));
        aggregate.start_prediction_counter(predictions);
    }
    let spec = aggregate.get_spec().clone();
    let default_cutoff = spec.compute_default_cutoff(aggregate.get_report_time());
    for (first_offset, outcome_offset) in id_groups.iter_groups() {
        let first = PackedEvent::new(words, first_offset);
        let outcome = outcome_offset.map(|offset| PackedEvent::new(words, offset));
        let outcome = outcome.or(first.has_outcome().then_some(first));
        // Each arm is compiled for what it knows about its events.
        match outcome {
            Some(outcome) if first.is_plain() && first.has_prediction() && outcome.is_plain() => {
                add_regular_case(aggregate, &first.unpack_plain(), Some(&outcome.unpack_plain()), &spec, default_cutoff)
            }
            None if first.is_plain() => add_regular_case(aggregate, &first.unpack_plain(), None, &spec, default_cutoff),
            _ => {
                let outcome = outcome.map(PackedEvent::unpack);
                add_regular_case(aggregate, &first.unpack(), outcome.as_ref(), &spec, default_cutoff);
            }
        }
    }
}

/// Adds the case of `first`, which has the prediction if there is one, and of the event with the `outcome`.
#[inline(always)]
fn add_regular_case(
    aggregate: &mut PartialAggregate,
    first: &Event,
    outcome: Option<&Event>,
    spec: &ModelSpec,
    default_cutoff: Millis,
) {
    let mut case = Case::default();
    if first.predicted != NO_CLASS {
        case.prediction = Some(Prediction::from_event(first));
    }
    if let Some(event) = outcome {
        case.outcomes = [Outcome::from_event(event, &OutcomeContext::default())].into();
    }
    case.horizon_elapsed = case.retention_timestamp() < default_cutoff;
    aggregate.add_case(first.has_flag(Event::HAS_ID).then_some(first.id), &case, case.compute_pair(spec), spec);
}
