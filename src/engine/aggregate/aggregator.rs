//! The aggregates of all models: changes in, views out.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::model::ModelAggregator;
use crate::engine::change::batch::{ChangeBatch, ChangeDecodeError};
use crate::engine::change::sink::{ChangeSink, StreamingSink};
use crate::engine::change::{Change, EventTimes};
use crate::engine::dictionary::{CodeMapping, SegmentDictionary, SegmentKey};
use crate::engine::join::operator::JoinOperator;
use crate::engine::root_cause::case_row::CaseHeader;
use crate::engine::source_activity::{SourceActivityTracker, WatermarkHold};
use crate::engine::view::ModelView;
use crate::engine::{TimeContext, ViewScope, hide_unused_default};
use crate::types::event::{BatchModel, IdHash, SegmentCodes};
use crate::types::model::{ClassIndex, ModelSpec, ModelSpecs};
use crate::util::time::{HOUR, Millis};

/// Unused segment values are released once in this much uptime.
const SEGMENT_RELEASE_INTERVAL: Millis = HOUR;

/// Maintains each model's windows, counters and alarms from a stream of changes.
///
/// A single daemon uses it as the sink of its join. A cluster's replica feeds it [`ChangeBatch`]es.
pub struct Aggregator {
    /// The specs of the current config.
    pub settings: ModelSpecs,
    /// The time that the driver set last.
    pub time: TimeContext,
    /// A model that has left the config stays, unreported, until it has drained.
    pub models: IndexMap<String, ModelAggregator>,
    /// Detects stalled sources, which hold back the watermark of their models.
    pub source_activity: SourceActivityTracker,
    /// The uptime at which unused segment values were last released.
    pub segment_release_uptime: Millis,
}

/// A request to accept a class's collapsed recall as its new baseline.
#[derive(Clone, Debug)]
pub struct BaselineReset {
    /// The model's name.
    pub model: String,
    /// The class whose recall has collapsed.
    pub class: ClassIndex,
    /// A dimension and a value. With `None`, the collapses of the model and of all its segments end.
    pub segment: Option<(String, String)>,
}

impl ChangeSink for Aggregator {
    #[inline(always)]
    fn apply_change(&mut self, model_index: usize, change: Change) {
        self.models[model_index].submit_change(change);
    }

    #[inline(always)]
    fn finish_event<'a>(&mut self, model_index: usize, id: IdHash, get_id_text: impl Fn() -> Option<&'a str>) {
        self.models[model_index].record_false_negative_ids(id, get_id_text);
    }
}

impl StreamingSink for Aggregator {
    fn open_model(&mut self, name: &str, spec: &Arc<ModelSpec>) -> usize {
        let index = self.models.get_index_of(name);
        index.unwrap_or_else(|| {
            self.models.insert_full(name.to_owned(), ModelAggregator::new(spec.clone(), &self.time)).0
        })
    }

    fn intern_segments(
        &mut self,
        model_index: usize,
        batch_model: &BatchModel,
    ) -> (CodeMapping, Arc<SegmentDictionary>) {
        let model = &mut self.models[model_index];
        model.last_batch_uptime = Some(self.time.uptime);
        let code_mapping = Arc::make_mut(&mut model.dictionary).intern_segments(batch_model, &model.stats.spec);
        (code_mapping, model.dictionary.clone())
    }

    fn get_watermark_hold(&self, name: &str) -> WatermarkHold {
        self.source_activity.compute_watermark_hold(name, &self.time)
    }

    fn apply_case_row(
        &mut self,
        model_index: usize,
        header: CaseHeader,
        segments: &SegmentCodes,
        write_features: impl FnOnce(&mut Vec<u8>),
    ) {
        self.models[model_index].sample_case(header, segments, write_features);
    }

    fn flush_model(&mut self, model_index: usize) {
        let model_count = self.models.len();
        let (name, model) = self.models.get_index_mut(model_index).expect("model_index is the index of a stored model");
        let hold =
            self.source_activity.compute_watermark_hold(model.stats.spec.get_outcome_model_name(name), &self.time);
        model.history.limit_buffer(model_count, &model.dictionary);
        model.advance_time(&self.time, hold);
    }
}

impl Aggregator {
    /// Has an empty [`ModelAggregator`] for each model that `settings` declares.
    pub fn new(settings: ModelSpecs, time: TimeContext) -> Self {
        let mut aggregator = Self {
            settings: settings.clone(),
            time,
            models: IndexMap::new(),
            source_activity: SourceActivityTracker::default(),
            segment_release_uptime: time.uptime,
        };
        aggregator.configure(settings, &[], None);
        aggregator
    }

    /// Applies the changes that a join on another replica made of one input.
    ///
    /// Changes that were made for a model or a class that the settings no longer have are dropped.
    pub fn apply_batches(&mut self, batches: &[ChangeBatch]) -> Result<(), ChangeDecodeError> {
        let mut changed_models = IndexSet::new();
        for batch in batches {
            changed_models.extend(self.apply_batch(batch)?);
        }
        // One batch may have a period's false negatives and another its true positives, so the alarms wait for all.
        changed_models.into_iter().for_each(|model_index| self.flush_model(model_index));
        Ok(())
    }

    /// Returns the indexes of the batch's models.
    fn apply_batch(&mut self, batch: &ChangeBatch) -> Result<Vec<usize>, ChangeDecodeError> {
        let mut cases = Vec::new();
        let create_route = |batch_model: &BatchModel| {
            let stored_spec = self.models.get(&batch_model.name).map(|model| &model.stats.spec);
            let spec = stored_spec.or(self.settings.get(&batch_model.name))?.clone();
            let model_index = self.open_model(&batch_model.name, &spec);
            Some((model_index, self.intern_segments(model_index, batch_model).0))
        };
        let routes: Vec<Option<(usize, CodeMapping)>> = batch.changes.models.iter().map(create_route).collect();
        for &(mut record) in &batch.changes.records {
            let route = routes.get(usize::from(record.model)).ok_or(ChangeDecodeError::IndexOutOfRange)?;
            let Some((model_index, code_mapping)) = route else { continue };
            let model = &mut self.models[*model_index];
            if record.fits_class_count(model.stats.spec.classes.len()) {
                code_mapping.remap_codes(&mut record.segments);
                batch.decode_cases(&record, &mut cases)?;
                record.decode(|change| {
                    if !batch.has_event_times {
                        model.apply_change(Change::EventTimes(EventTimes::from_change(change)));
                    }
                    model.apply_combined_change(change, &cases);
                })?;
            }
        }
        if let Some(cases) = &batch.case_rows
            && let Some(model) = self.models.get_mut(&cases.model)
        {
            for (index, &header) in cases.headers.iter().enumerate() {
                let write_row = |row: &mut Vec<u8>| row.extend_from_slice(cases.rows.get_row(index));
                model.case_sample.apply_case(header, &model.stats.spec, write_row);
            }
        }
        Ok(routes.into_iter().flatten().map(|(model_index, _)| model_index).collect())
    }

    /// Moves every model's windows to [`Self::time`], and evaluates the alarms that time alone can change.
    pub fn advance_time(&mut self) {
        for model_index in 0..self.models.len() {
            self.models[model_index].detector.schedule_evaluation();
            self.flush_model(model_index);
        }
    }

    /// Frees the codes of segment values that neither the aggregates nor a case of `join` refer to, if that is due.
    pub fn release_unused_segments(&mut self, join: &JoinOperator) {
        if self.time.uptime - self.segment_release_uptime < SEGMENT_RELEASE_INTERVAL {
            return;
        }
        self.segment_release_uptime = self.time.uptime;
        for (name, model) in &mut self.models {
            let hold =
                self.source_activity.compute_watermark_hold(model.stats.spec.get_outcome_model_name(name), &self.time);
            model.release_unused_segments(join.models.get(name), hold.clamp_time(&self.time).filtered_time);
        }
    }

    /// Does nothing if the model or the segment is unknown.
    pub fn reset_baseline(&mut self, BaselineReset { model, class, segment }: &BaselineReset) {
        if let Some(model) = self.models.get_mut(model) {
            model.reset_baseline(*class, segment.as_ref(), self.time.now);
        }
    }

    /// By model, the holds that stalled sources put on the joins. A model without one is left out.
    pub fn list_watermark_holds(&self) -> BTreeMap<String, WatermarkHold> {
        let holds = self.models.keys().map(|name| (name.clone(), self.get_watermark_hold(name)));
        holds.filter(|&(_, hold)| hold != WatermarkHold::NONE).collect()
    }

    /// Includes the models that have left the config and are draining.
    pub fn list_model_names(&self) -> impl Iterator<Item = &str> {
        self.models.keys().map(String::as_str)
    }

    /// Whether reports have a model of this name.
    pub fn is_reported(&self, name: &str) -> bool {
        self.models.contains_key(name) && self.settings.get(name).is_some()
    }

    /// The value of a segment of the model `name`; empty if the model is unknown.
    pub fn get_segment_value(&self, name: &str, segment: SegmentKey) -> Arc<str> {
        self.models.get(name).map(|model| model.dictionary.get_value(segment)).unwrap_or_default()
    }

    /// Copies the aggregates as of `time`, which may be later than [`Self::time`].
    pub fn create_views(&self, time: &TimeContext, scope: ViewScope) -> Vec<ModelView> {
        let models =
            self.models.iter().filter(|(name, _)| self.settings.get(name).is_some() && scope.includes_model(name));
        let views = models.map(|(name, model)| {
            let outcome_model = model.stats.spec.get_outcome_model_name(name);
            let hold = self.source_activity.compute_watermark_hold(outcome_model, time);
            let mut view = model.create_view(name, time, hold, scope);
            if matches!(scope, ViewScope::Model(_)) {
                view.attributions = model.detector.attribute_collapses(&view.alarm);
            }
            view.input_status.outcome_arrivals = self.source_activity.summarize_outcome_arrivals(outcome_model);
            view.inherit_last_outcome_time(|champion| self.models.get(champion)?.stats.counters.last_outcome_time);
            view
        });
        hide_unused_default(views.collect(), &self.settings)
    }

    /// An estimate, in bytes.
    pub fn memory_size(&self) -> usize {
        self.models.values().map(ModelAggregator::memory_size).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::test_support::{
        START_TIME, create_batch, create_outcome_event, create_prediction_event, create_time, parse_specs,
    };
    use crate::engine::{ChangeEncoder, StreamingEngine};

    const SETTINGS: &str = "windows = ['1h', '1d']";

    fn create_operators() -> (JoinOperator, Aggregator) {
        let specs = parse_specs(SETTINGS);
        (JoinOperator::new(specs.clone(), create_time(HOUR)), Aggregator::new(specs, create_time(HOUR)))
    }

    #[test]
    fn a_removed_window_is_kept_for_the_grace_period() {
        let (mut join, mut aggregator) = create_operators();
        let mut engine = StreamingEngine { join: &mut join, aggregator: &mut aggregator };
        engine.process_batch(&create_batch([create_prediction_event(1, 0, 1), create_outcome_event(1, 5, 1)]));
        engine.configure(parse_specs("windows = ['1h']"), &[]);
        for (uptime, window_count) in [(2 * HOUR - 1, 2), (2 * HOUR, 1)] {
            engine.set_time(create_time(uptime));
            engine.advance_time();
            assert_eq!(engine.aggregator.models["m"].windows.len(), window_count);
        }
    }

    #[test]
    fn a_challenger_has_the_last_outcome_time_of_its_champion() {
        let specs = parse_specs("[model.challenger]\noutcomes_of = 'm'");
        let mut join = JoinOperator::new(specs.clone(), create_time(HOUR));
        let mut aggregator = Aggregator::new(specs, create_time(HOUR));
        join.process_batch(&create_batch([create_outcome_event(1, 5, 1)]), &mut aggregator);
        let views = aggregator.create_views(&create_time(HOUR), ViewScope::Model("challenger"));
        assert_eq!(views[0].counters.last_outcome_time, Some(START_TIME + 5));
    }

    #[test]
    fn a_batch_of_format_1_implies_its_event_times() {
        let (mut join, mut aggregator) = create_operators();
        let mut encoder = ChangeEncoder::default();
        join.process_batch(
            &create_batch([create_prediction_event(1, 0, 1), create_outcome_event(1, 5, 1)]),
            &mut encoder,
        );
        let mut batch = encoder.take_batches().remove(0);
        batch.changes.records.retain(|record| record.is_groupable());
        batch.has_event_times = false;
        aggregator.apply_batches(&[batch]).unwrap();
        let counters = &aggregator.models["m"].stats.counters;
        assert_eq!(
            (counters.last_prediction_time, counters.last_outcome_time),
            (Some(START_TIME), Some(START_TIME + 5))
        );
    }
}
