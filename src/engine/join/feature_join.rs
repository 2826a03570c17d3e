//! Attaches the stored features to the pairs of the models that have any.
//!
//! A [`PairRecorder`] stands between the join and its sink, and notes each such pair with the id of its case. Once the join
//! has finished a step, [`JoinOperator::emit_case_rows`] passes them to the sink again, with their features.

use std::sync::Arc;

use foldhash::HashMap;

use super::operator::JoinOperator;
use crate::engine::change::sink::{ChangeSink, StreamingSink};
use crate::engine::change::{Change, PairChange};
use crate::engine::dictionary::{CodeMapping, SegmentDictionary};
use crate::engine::root_cause::case_row::CaseHeader;
use crate::engine::root_cause::sampling::compute_case_key;
use crate::engine::source_activity::WatermarkHold;
use crate::types::event::{BatchModel, Event, EventBatch, IdHash, SegmentCodes};
use crate::types::model::ModelSpec;

/// The pair changes of one model that has features.
struct RecordedPairs {
    model_name: String,
    sink_index: usize,
    changes: Vec<PairChange>,
    /// By index in `changes`. The changes past its end belong to the case whose id comes next.
    ids: Vec<IdHash>,
}

/// A sink that forwards everything to `sink`, and records the pair changes of models with features.
pub(super) struct PairRecorder<'s, S> {
    sink: &'s mut S,
    models: Vec<RecordedPairs>,
}

impl<'s, S: StreamingSink> PairRecorder<'s, S> {
    pub(super) fn new(sink: &'s mut S) -> Self {
        Self { sink, models: Vec::new() }
    }

    #[inline(always)]
    fn find_model(&mut self, sink_index: usize) -> Option<&mut RecordedPairs> {
        self.models.iter_mut().find(|model| model.sink_index == sink_index)
    }

    /// Assigns the model's changes since the last call to the case `id`.
    #[inline(always)]
    fn finish_case(&mut self, sink_index: usize, id: IdHash) {
        if let Some(model) = self.find_model(sink_index) {
            model.ids.resize(model.changes.len(), id);
        }
    }
}

impl<S: StreamingSink> ChangeSink for PairRecorder<'_, S> {
    #[inline(always)]
    fn apply_change(&mut self, model_index: usize, change: Change) {
        match change {
            Change::CaseFinished(id) => return self.finish_case(model_index, id),
            Change::Pair(prediction, pair, multiplicity) => {
                if let Some(model) = self.find_model(model_index) {
                    model.changes.push((*prediction, pair, multiplicity));
                }
            }
            _ => {}
        }
        self.sink.apply_change(model_index, change);
    }

    #[inline(always)]
    fn finish_event<'a>(&mut self, model_index: usize, id: IdHash, get_id_text: impl Fn() -> Option<&'a str>) {
        self.finish_case(model_index, id);
        self.sink.finish_event(model_index, id, get_id_text);
    }
}

impl<S: StreamingSink> StreamingSink for PairRecorder<'_, S> {
    fn open_model(&mut self, name: &str, spec: &Arc<ModelSpec>) -> usize {
        let sink_index = self.sink.open_model(name, spec);
        if !spec.features.is_empty() && self.find_model(sink_index).is_none() {
            let model_name = name.to_owned();
            self.models.push(RecordedPairs { model_name, sink_index, changes: Vec::new(), ids: Vec::new() });
        }
        sink_index
    }

    fn intern_segments(
        &mut self,
        model_index: usize,
        batch_model: &BatchModel,
    ) -> (CodeMapping, Arc<SegmentDictionary>) {
        self.sink.intern_segments(model_index, batch_model)
    }

    fn get_watermark_hold(&self, name: &str) -> WatermarkHold {
        self.sink.get_watermark_hold(name)
    }

    fn flush_model(&mut self, model_index: usize) {
        self.sink.flush_model(model_index);
    }

    fn apply_case_row(
        &mut self,
        model_index: usize,
        header: CaseHeader,
        segments: &SegmentCodes,
        write_features: impl FnOnce(&mut Vec<u8>),
    ) {
        self.sink.apply_case_row(model_index, header, segments, write_features);
    }
}

impl JoinOperator {
    /// Stores the features of `batch`, passes the pairs of `recorder` to its sink with theirs, and drops expired features.
    pub(super) fn emit_case_rows<S: StreamingSink>(&mut self, recorder: PairRecorder<S>, batch: Option<&EventBatch>) {
        for RecordedPairs { model_name, sink_index, changes, mut ids } in recorder.models {
            let Some(model) = self.models.get_mut(&model_name) else { continue };
            // No later event can refer to a prediction without an id, so its features are not stored.
            let mut transient_rows = HashMap::default();
            for (event, row) in batch.into_iter().flat_map(|batch| iter_feature_rows(batch, &model_name)) {
                let key = (event.time, compute_case_key(event.id, event.time));
                if event.has_flag(Event::HAS_ID) {
                    model.features.insert_row(key, row);
                } else {
                    transient_rows.insert(key, row);
                }
            }
            ids.resize(changes.len(), IdHash::default());
            for ((prediction, pair, multiplicity), id) in changes.into_iter().zip(ids) {
                let header = CaseHeader::new(Some(id), &prediction, pair, multiplicity);
                let key = (header.time, header.key);
                recorder.sink.apply_case_row(sink_index, header, &prediction.segments, |output| {
                    match transient_rows.get(&key) {
                        Some(row) => output.extend_from_slice(row),
                        None => model.features.read_row(key, output),
                    }
                });
            }
        }
        // Time advances without a batch, so a model that has lost its features drains too.
        for model in self.models.values_mut().filter(|model| batch.is_none() && !model.features.is_empty()) {
            let min_time = model.shards.iter().map(|shard| shard.min_timestamps.retention_timestamp()).min();
            model.features.expire_rows(min_time.unwrap_or(i64::MAX));
        }
    }

    /// The memory of all models' features, in bytes.
    pub(super) fn measure_feature_memory(&self) -> usize {
        self.models.values().map(|model| model.features.memory_size()).sum()
    }
}

/// Iterates over the events of the model `name` in `batch` that have features, each with its row.
fn iter_feature_rows<'b>(batch: &'b EventBatch, name: &str) -> impl Iterator<Item = (&'b Event, &'b [u8])> + use<'b> {
    let model_index = batch.models.iter().position(|model| model.name == name);
    let events =
        batch.events.iter().enumerate().filter(move |(_, event)| Some(usize::from(event.model)) == model_index);
    events.map(|(index, event)| (event, batch.features.get_row(index))).filter(|(_, row)| !row.is_empty())
}
