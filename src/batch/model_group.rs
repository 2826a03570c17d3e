//! The input of `eval` once it has been read, and the groups of models that are joined together.

use std::sync::Arc;

use indexmap::IndexMap;

use super::event_store::{EventStore, choose_partition_count};
use super::packed_event::PackedEvent;
use crate::engine::{EventTimes, PredictionStats, SegmentDictionary, SpillStore};
use crate::types::model::ModelSpec;

/// All events, and the resources for joining them.
pub(super) struct LoadedInput {
    pub stores: Vec<EventStore>,
    /// By block index, the position of the block in the input.
    pub read_positions: Vec<u32>,
    pub spill_store: Arc<dyn SpillStore>,
    /// The memory that each thread may use for the partition that it joins.
    pub join_memory_bytes: usize,
}

impl LoadedInput {
    /// The position in the input of the block that had `event`.
    pub(super) fn get_read_position(&self, event: PackedEvent) -> u32 {
        self.read_positions[event.get_block_index()]
    }
}

/// What is known of a model before its events are joined.
pub(super) struct LoadedModel {
    /// The model's index in each [`EventStore`].
    pub index: usize,
    pub name: String,
    pub spec: Arc<ModelSpec>,
    pub dictionary: Arc<SegmentDictionary>,
    pub event_times: EventTimes,
    /// These count repeated predictions too.
    pub prediction_stats: PredictionStats,
}

/// A model with its challengers, whose cases take the outcomes of its own.
pub(super) struct ModelGroup {
    /// The challengers come first, since they must be aggregated while their champion's cases are still there.
    pub models: Vec<LoadedModel>,
    /// Over all models and threads.
    pub event_count: usize,
}

impl ModelGroup {
    /// Groups `models`, whose events are in `stores`. The largest group comes first.
    pub(super) fn from_models(mut models: Vec<LoadedModel>, stores: &[EventStore]) -> Vec<Self> {
        models.sort_by_key(|model| model.spec.outcomes_of.is_none());
        let mut groups: IndexMap<String, Self> = IndexMap::new();
        for model in models {
            let champion = model.spec.get_outcome_model_name(&model.name).to_owned();
            let group = groups.entry(champion).or_insert(Self { models: Vec::new(), event_count: 0 });
            group.event_count += stores.iter().map(|store| store.count_model_events(model.index)).sum::<usize>();
            group.models.push(model);
        }
        let mut groups: Vec<Self> = groups.into_values().collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.event_count));
        groups
    }

    /// The number of partitions that each of the models must have in each store.
    pub(super) fn get_partition_count(&self) -> usize {
        choose_partition_count(self.event_count)
    }
}
