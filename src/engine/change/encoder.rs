//! The sink of a cluster partition's join. It combines the changes, and encodes them as batches.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::Change;
use super::batch::{BYTES_PER_CASE, ChangeBatch, ChangeRecord};
use super::combiner::combine_changes;
use super::sink::{ChangeSink, StreamingSink};
use super::splitter::BatchSplitter;
use crate::engine::dictionary::{CodeMapping, SegmentDictionary, SegmentKey};
use crate::engine::root_cause::case_row::{CaseHeader, CaseRowBatch, encode_segments};
use crate::engine::source_activity::WatermarkHold;
use crate::types::event::{BatchModel, SegmentCodes};
use crate::types::feature::FieldLayout;
use crate::types::model::{ModelSpec, ModelSpecs};

/// Buffers changes until [`Self::take_batches`].
#[derive(Default)]
pub(crate) struct ChangeEncoder {
    pub models: IndexMap<String, ModelChangeBuffer>,
    /// By model. A partition's join sees no sources, so the leader sends these.
    pub watermark_holds: BTreeMap<String, WatermarkHold>,
    pub case_rows: Vec<CaseRowBatch>,
}

/// The buffered changes of one model, and the dictionary of their segment codes.
pub(crate) struct ModelChangeBuffer {
    pub spec: Arc<ModelSpec>,
    pub dictionary: Arc<SegmentDictionary>,
    pub records: Vec<ChangeRecord>,
}

impl ChangeSink for ChangeEncoder {
    #[inline(never)]
    fn apply_change(&mut self, model_index: usize, change: Change) {
        self.models[model_index].records.push(ChangeRecord::encode(change));
    }
}

impl StreamingSink for ChangeEncoder {
    fn open_model(&mut self, name: &str, spec: &Arc<ModelSpec>) -> usize {
        self.models.get_index_of(name).unwrap_or_else(|| {
            let dictionary = Arc::new(SegmentDictionary::new(spec));
            self.models
                .insert_full(name.to_owned(), ModelChangeBuffer { spec: spec.clone(), dictionary, records: Vec::new() })
                .0
        })
    }

    fn intern_segments(
        &mut self,
        model_index: usize,
        batch_model: &BatchModel,
    ) -> (CodeMapping, Arc<SegmentDictionary>) {
        let model = &mut self.models[model_index];
        let code_mapping = Arc::make_mut(&mut model.dictionary).intern_segments(batch_model, &model.spec);
        (code_mapping, model.dictionary.clone())
    }

    fn get_watermark_hold(&self, name: &str) -> WatermarkHold {
        self.watermark_holds.get(name).copied().unwrap_or(WatermarkHold::NONE)
    }

    fn apply_case_row(
        &mut self,
        model_index: usize,
        header: CaseHeader,
        segments: &SegmentCodes,
        write_features: impl FnOnce(&mut Vec<u8>),
    ) {
        let (name, model) = self.models.get_index(model_index).expect("model_index is the index of a stored model");
        let layout_id = FieldLayout::compute_id_of(&model.spec.dimensions);
        CaseRowBatch::push_case(&mut self.case_rows, name, header, |row| {
            encode_segments(layout_id, segments, &model.dictionary, row);
            write_features(row);
        });
    }

    fn flush_model(&mut self, _model_index: usize) {}
}

impl ChangeEncoder {
    /// Switches to `settings`. The buffers must be empty, since their codes are of the old dimensions.
    pub(crate) fn configure(&mut self, settings: &ModelSpecs) {
        for (name, model) in &mut self.models {
            let Some(spec) = settings.get(name) else { continue };
            if let Some(sources) = spec.map_dimensions_from(&model.spec) {
                Arc::make_mut(&mut model.dictionary).remap_dimensions(&sources);
            }
            model.spec = spec.clone();
        }
    }

    /// Returns the changes since the last call, in batches that each fit one message.
    pub(crate) fn take_batches(&mut self) -> Vec<ChangeBatch> {
        let mut splitter = BatchSplitter::default();
        let mut cases_by_batch: Vec<ChangeBatch> = Vec::new();
        let create_empty_batch = || ChangeBatch { has_event_times: true, ..ChangeBatch::default() };
        for (model_index, (name, model)) in self.models.iter_mut().enumerate() {
            let description = (model_index, name.as_str(), model.spec.dimensions.len());
            let get_value =
                |dimension: usize, code| model.dictionary.get_value(SegmentKey { dimension: dimension as u16, code });
            combine_changes(&std::mem::take(&mut model.records), |record, cases| {
                splitter.push_event(record, description, get_value);
                cases_by_batch.resize_with(splitter.batches.len(), create_empty_batch);
                if !cases.is_empty()
                    && let Some(batch) = cases_by_batch.last_mut()
                    && let Some(record) = splitter.batches.last_mut().and_then(|batch| batch.records.last_mut())
                {
                    batch.push_cases(record, cases);
                    splitter.reserve_bytes(cases.len() * BYTES_PER_CASE);
                }
            });
        }
        let batches = splitter.batches.into_iter().zip(cases_by_batch);
        batches
            .map(|(changes, cases)| ChangeBatch { changes, ..cases.drop_zero_offsets() })
            .chain(self.case_rows.drain(..).map(|rows| ChangeBatch { case_rows: Some(rows), ..ChangeBatch::default() }))
            .collect()
    }

    /// Discards the changes since the last [`Self::take_batches`].
    pub(crate) fn clear(&mut self) {
        self.models.values_mut().for_each(|model| model.records.clear());
        self.case_rows.clear();
    }

    /// An estimate, in bytes.
    pub(crate) fn memory_size(&self) -> usize {
        self.models.values().map(|model| model.dictionary.memory_size()).sum()
    }
}
