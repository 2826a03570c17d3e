//! Collects events into a batch, and interns their model names and segment values.

use std::mem;

use crate::config::{Field, MAX_NAME_BYTES};
use crate::decode::mapping::binding::{FIRST_DIMENSION_SLOT, FieldBinding, SLOT_COUNT, get_slot_name};
use crate::decode::mapping::features::ValueIndexes;
use crate::decode::mapping::fields::RecordFields;
use crate::decode::mapping::paths::PathId;
use crate::decode::mapping::source_plan::SourcePlan;
use crate::types::event::{BatchModel, Event, EventBatch, IdHash, IdTexts, NO_CLASS, OVERFLOW_SEGMENT, SegmentCode};
use crate::types::feature::{FeatureRows, derive_row_id};
use crate::util::string_map::StringMap;

/// The number of events at the start of a batch whose paths are all recorded.
const INITIAL_PATH_SAMPLES: usize = 64;
/// After the initial samples, the paths of one in this many events are recorded.
const PATH_SAMPLE_INTERVAL: usize = 61;
/// Past these sizes, the models are not kept for another batch. It could otherwise run out of codes, or of memory.
const MAX_KEPT_DIMENSION_SIZE: usize = 1 << 14;
const MAX_KEPT_SEGMENT_VALUES: usize = 1 << 19;

/// The path from which a model's field was read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResolvedField {
    pub model: String,
    /// Sorts the fields of a model.
    slot: usize,
    pub field: String,
    pub path: String,
}

/// Builds an [`EventBatch`].
#[derive(Default)]
pub(crate) struct EventBatchBuilder<'s> {
    model_indexes: StringMap<u16>,
    /// This and `model_states` are by model index.
    models: Vec<BatchModel>,
    model_states: Vec<BatchModelState<'s>>,
    /// By [`compute_scope`]. With one table for all models, a lookup follows no pointer that may miss the cache.
    segment_codes: StringMap<SegmentCode, u32>,
    /// The number of segment values, over all models, and the highest number in one dimension.
    segment_value_count: usize,
    max_dimension_size: usize,
    pub events: Vec<Event>,
    /// `None` if the text of ids is not retained.
    ids: Option<IdTexts>,
    features: FeatureRows,
    value_indexes: ValueIndexes,
}

/// The state of one model in the batch.
struct BatchModelState<'s> {
    binding: &'s FieldBinding,
    dimension_count: u8,
    has_features: bool,
    /// For each slot, the first path that it was seen to be read from.
    resolved_paths: [Option<PathId>; SLOT_COUNT],
    is_sampled: bool,
}

impl BatchModelState<'_> {
    fn record_paths(&mut self, fields: &RecordFields) {
        self.is_sampled = true;
        for slot in 0..FIRST_DIMENSION_SLOT + usize::from(self.dimension_count) {
            self.resolved_paths[slot] = self.resolved_paths[slot].or(fields.get_value(slot).map(|value| value.path));
        }
    }
}

impl<'s> EventBatchBuilder<'s> {
    /// Creates an empty builder. With `retains_id_text`, the batch also has each event's id as text.
    pub(crate) fn new(retains_id_text: bool) -> Self {
        Self { ids: retains_id_text.then(IdTexts::default), ..Self::default() }
    }

    /// Returns the index and the binding of the model `name`. `None` if it is not in the batch yet.
    #[inline(always)]
    pub(crate) fn find_model(&self, name: &str) -> Option<(u16, &'s FieldBinding)> {
        self.model_indexes.get(name).map(|index| (index, self.get_binding(index)))
    }

    /// Returns the binding of the batch's model `model_index`.
    #[inline(always)]
    pub(crate) fn get_binding(&self, model_index: u16) -> &'s FieldBinding {
        self.model_states[usize::from(model_index)].binding
    }

    /// Adds the model `name` to the batch, and returns its index.
    pub(crate) fn add_model(&mut self, name: &str, binding: &'s FieldBinding) -> u16 {
        let (index, dimension_count) = (self.models.len() as u16, binding.spec.dimensions.len());
        self.models.push(BatchModel { name: name.to_owned(), segments: vec![Vec::new(); dimension_count] });
        self.model_states.push(BatchModelState {
            binding,
            dimension_count: dimension_count as u8,
            has_features: !binding.features.is_empty(),
            resolved_paths: [None; SLOT_COUNT],
            is_sampled: false,
        });
        self.model_indexes.insert(name, index);
        index
    }

    /// Returns the code of the segment `value`. `None` if it is not in the batch yet.
    #[inline(always)]
    pub(crate) fn find_segment_code(&self, model_index: u16, dimension: usize, value: &str) -> Option<SegmentCode> {
        self.segment_codes.get_in_scope(compute_scope(model_index, dimension), value)
    }

    /// Whether [`Self::complete_last_event`] does more than to set `model_index` and the segment codes, whatever the
    /// event's index is.
    #[inline(always)]
    pub(crate) fn needs_fields(&self, model_index: u16) -> bool {
        let model = &self.model_states[usize::from(model_index)];
        !model.is_sampled || model.has_features
    }

    /// The number of events that may be added before one whose paths or id text are recorded.
    pub(crate) fn count_unsampled_events(&self) -> usize {
        let index = self.events.len();
        if self.ids.is_some() || is_path_sample(index) {
            0
        } else {
            index.next_multiple_of(PATH_SAMPLE_INTERVAL) - index
        }
    }

    /// Sets the model, the segment codes and the features of the last event, which was populated from `fields`.
    #[inline(always)]
    pub(crate) fn complete_last_event(&mut self, model_index: u16, fields: &RecordFields) {
        let event_index = self.events.len() - 1;
        let event = &mut self.events[event_index];
        event.model = model_index;
        let model = &mut self.model_states[usize::from(model_index)];
        if event.predicted != NO_CLASS {
            for (dimension, code) in event.segments.iter_mut().take(model.dimension_count.into()).enumerate() {
                let Some(value) = fields.get_segment_value(dimension) else { continue };
                let scope = compute_scope(model_index, dimension);
                *code = self.segment_codes.get_in_scope(scope, value).unwrap_or_else(|| {
                    let values = &mut self.models[usize::from(model_index)].segments[dimension];
                    self.segment_value_count += 1;
                    self.max_dimension_size = self.max_dimension_size.max(values.len() + 1);
                    add_segment_value(&mut self.segment_codes, scope, values, value)
                });
            }
            if model.has_features {
                let features = &model.binding.features;
                self.features.write_row(event_index, |row| features.encode_row(fields, &mut self.value_indexes, row));
                if event.id == IdHash::default() {
                    event.id = derive_row_id(self.features.get_row(event_index));
                }
            }
        }
        if is_path_sample(event_index) || !model.is_sampled {
            model.record_paths(fields);
        }
        if let Some(ids) = &mut self.ids {
            ids.push(fields.get_text(Field::Id).unwrap_or_default());
        }
    }

    /// Records the paths of `fields` for [`Self::take_resolved_fields`], without adding an event.
    pub(crate) fn record_paths(&mut self, model: &str, binding: &'s FieldBinding, fields: &RecordFields) {
        let index = self.model_indexes.get(model).unwrap_or_else(|| self.add_model(model, binding));
        self.model_states[usize::from(index)].record_paths(fields);
    }

    /// Returns the paths that have been recorded since the last call.
    pub(crate) fn take_resolved_fields(&mut self, plan: &SourcePlan) -> Vec<ResolvedField> {
        let mut fields = Vec::new();
        for (BatchModel { name, .. }, model) in self.models.iter().zip(&mut self.model_states) {
            model.is_sampled = false;
            for (slot, path) in model.resolved_paths.iter_mut().enumerate() {
                let Some(path) = path.take().map(|path| plan.paths.names[usize::from(path)].clone()) else { continue };
                let field = get_slot_name(&model.binding.spec, slot).to_owned();
                fields.push(ResolvedField { model: name.clone(), slot, field, path });
            }
        }
        fields
    }

    /// The number of models so far.
    pub(crate) fn count_models(&self) -> usize {
        self.model_states.len()
    }

    /// A number that grows with each new model or segment value.
    pub(crate) fn count_dictionary_entries(&self) -> usize {
        self.count_models() + self.segment_value_count
    }

    /// Returns the batch. No event may be added until [`Self::restore_models`] has been called.
    pub(crate) fn take_batch(&mut self) -> EventBatch {
        EventBatch {
            models: mem::take(&mut self.models),
            events: mem::take(&mut self.events),
            ids: self.ids.as_mut().map(mem::take).unwrap_or_default(),
            features: mem::take(&mut self.features),
            ..EventBatch::default()
        }
    }

    /// Starts the next batch with the models of `batch`, the result of [`Self::take_batch`], and with its buffer.
    ///
    /// Returns false if they are too large, so that a new builder is needed.
    pub(crate) fn restore_models(&mut self, batch: EventBatch) -> bool {
        self.models = batch.models;
        self.events = batch.events;
        self.events.clear();
        self.max_dimension_size <= MAX_KEPT_DIMENSION_SIZE && self.segment_value_count <= MAX_KEPT_SEGMENT_VALUES
    }
}

/// Whether the paths of the event at `event_index` are recorded. A sample is enough to show which path has each field.
#[inline(always)]
fn is_path_sample(event_index: usize) -> bool {
    event_index < INITIAL_PATH_SAMPLES || event_index.is_multiple_of(PATH_SAMPLE_INTERVAL)
}

/// Identifies one dimension of one of a batch's models.
#[inline(always)]
fn compute_scope(model_index: u16, dimension: usize) -> u32 {
    u32::from(model_index) << u16::BITS | dimension as u32
}

/// Adds `value` to the `values` of the dimension `scope`, and returns its code, which starts at 1.
///
/// Returns [`OVERFLOW_SEGMENT`] if `value` is too long or no code is free.
#[cold]
fn add_segment_value(
    codes: &mut StringMap<SegmentCode, u32>,
    scope: u32,
    values: &mut Vec<Box<str>>,
    value: &str,
) -> SegmentCode {
    if value.len() > MAX_NAME_BYTES || values.len() + 1 == usize::from(OVERFLOW_SEGMENT) {
        return OVERFLOW_SEGMENT;
    }
    values.push(value.into());
    codes.insert_in_scope(scope, value, values.len() as SegmentCode);
    values.len() as SegmentCode
}
