//! The join on an unbounded stream: it routes each batch by model name, defaults and expires cases, and follows the config.

use super::downtime::DowntimeLog;
use super::feature_join::PairRecorder;
use super::operator::{ChallengerRoute, JoinOperator, ModelRoute, get_spill_store};
use super::outcome::{ANONYMOUS_SOURCE, FIRST_NAMED_SOURCE, MAX_SOURCE_CODE, OutcomeContext, SourceCode};
use super::spill::expired_ids::ModelExpiredIds;
use crate::engine::TimeContext;
use crate::engine::change::Change;
use crate::engine::change::sink::{ChangeSink, StreamingSink};
use crate::engine::source_activity::WatermarkHold;
use crate::types::event::{BatchModel, Event, EventBatch, NO_CLASS};
use crate::types::model::ModelSpecs;

/// Shards per model. Each spills and resizes its index alone, which divides the memory that this takes.
const SHARD_COUNT: usize = 16;

impl JoinOperator {
    /// Sets the time of the calls that follow.
    pub fn set_time(&mut self, time: TimeContext) {
        if let Some(duration) = DowntimeLog::find_gap(&self.time, &time) {
            for model in self.models.values_mut() {
                model.downtime.record_gap(time.uptime, duration);
            }
        }
        self.time = time;
    }

    /// Joins or withdraws the events of `batch`, then defaults and expires what is due in their models.
    ///
    /// Events of a model that is neither configured nor stored are dropped.
    pub fn process_batch(&mut self, batch: &EventBatch, sink: &mut impl StreamingSink) {
        // A route refers to the model's champion and challengers, which may be new in this batch too.
        for model in &batch.models {
            self.open_model(&model.name);
        }
        let mut recorder = PairRecorder::new(sink);
        self.join_batch(batch, &mut recorder);
        self.emit_case_rows(recorder, Some(batch));
    }

    fn join_batch(&mut self, batch: &EventBatch, sink: &mut impl StreamingSink) {
        let routes: Vec<Option<ModelRoute>> = batch.models.iter().map(|model| self.create_route(model, sink)).collect();
        let mut outcome_context = self.create_outcome_context(batch);
        // One file can be sent for several models, or again after a reset.
        let salt = routes.iter().flatten().fold(0, |salt, route| salt ^ route.salt);
        let delivery_id = batch.origin.as_ref().and_then(|origin| origin.delivery_id).map(|id| id.derive(salt));
        if let Some(retraction) = batch.get_retraction() {
            self.retract_batch(batch, &routes, (retraction, delivery_id), outcome_context, sink);
        } else {
            if !outcome_context.is_format_1 {
                outcome_context.copy_tracking = self.deliveries.get_copy_tracking(delivery_id);
            }
            let has_duplicates = self.apply_events(&batch.events, &batch.ids, &routes, |_| outcome_context, sink);
            if let Some(id) = delivery_id {
                self.deliveries.record_delivery(id, batch, has_duplicates);
            }
        }
        for route in routes.into_iter().flatten() {
            let challengers = route.challengers.into_iter().flat_map(|challengers| challengers.indexes);
            for (model_index, sink_index) in challengers.chain([(route.model_index, route.sink_index)]) {
                self.advance_model(model_index, sink_index, sink);
            }
        }
    }

    /// The index of the model `name`, which is added if it is configured. `None` if it is neither configured nor stored.
    pub fn open_model(&mut self, name: &str) -> Option<usize> {
        if let Some(index) = self.models.get_index_of(name) {
            return Some(index);
        }
        let spec = self.settings.get(name)?.clone();
        Some(self.add_model(name, spec, SHARD_COUNT))
    }

    fn create_route(&mut self, batch_model: &BatchModel, sink: &mut impl StreamingSink) -> Option<ModelRoute> {
        let name = &batch_model.name;
        let model_index = self.open_model(name)?;
        let model = &self.models[model_index];
        let sink_index = sink.open_model(name, &model.spec);
        let (code_mapping, dictionary) = sink.intern_segments(sink_index, batch_model);
        let hold = sink.get_watermark_hold(model.spec.get_outcome_model_name(name));
        Some(ModelRoute {
            model_index,
            sink_index,
            spec: model.spec.clone(),
            code_mapping,
            compare_segments: Box::new(move |left, right| dictionary.compare_by_value(left, right)),
            times: model.compute_join_times(&hold.clamp_time(&self.time), self.max_arrival_delay),
            keeps_complete_cases: false,
            salt: self.expired_ids.compute_salt(name),
            challengers: self.create_challenger_route(name, sink),
        })
    }

    fn create_challenger_route(&self, name: &str, sink: &mut impl StreamingSink) -> Option<ChallengerRoute> {
        let champion = self.models[name].spec.get_outcome_model_name(name);
        let names: Vec<&str> =
            if champion == name { self.settings.list_challengers(name).collect() } else { vec![name] };
        let challengers = names.into_iter().filter_map(|name| self.models.get_full(name));
        let indexes: Vec<(usize, usize)> =
            challengers.map(|(index, name, model)| (index, sink.open_model(name, &model.spec))).collect();
        if indexes.is_empty() {
            return None;
        }
        Some(ChallengerRoute { champion_index: self.models.get_index_of(champion)?, indexes })
    }

    fn create_outcome_context(&mut self, batch: &EventBatch) -> OutcomeContext {
        let Some(origin) = &batch.origin else {
            return OutcomeContext { is_format_1: true, ..OutcomeContext::default() };
        };
        let is_dated_on_arrival =
            |event: &Event| event.has_flag(Event::HAS_INGESTION_TIME) || origin.known_at.is_some();
        let source = origin.source.as_ref().map_or(ANONYMOUS_SOURCE, |name| {
            if self.outcome_sources.len() < usize::from(MAX_SOURCE_CODE - FIRST_NAMED_SOURCE)
                && !self.outcome_sources.contains(name)
                && batch.events.iter().any(|event| event.actual != NO_CLASS && is_dated_on_arrival(event))
            {
                self.outcome_sources.insert(name.clone());
            }
            let index = self.outcome_sources.get_index_of(name);
            index.map_or(MAX_SOURCE_CODE, |index| FIRST_NAMED_SOURCE + index as SourceCode)
        });
        OutcomeContext { known_at: origin.known_at, source, ..OutcomeContext::default() }
    }

    fn advance_model(&mut self, model_index: usize, sink_index: usize, sink: &mut impl StreamingSink) {
        let (name, model) = self.models.get_index_mut(model_index).expect("model_index is the index of a stored model");
        let held_time = sink.get_watermark_hold(model.spec.get_outcome_model_name(name)).clamp_time(&self.time);
        let mut expired_ids = ModelExpiredIds {
            salt: self.expired_ids.compute_salt(name),
            store: &mut self.expired_ids,
            now: self.time.filtered_time,
            retention: model.get_retention_limits().retention,
            spill_store: get_spill_store(&self.spill_policy),
        };
        model.advance_time(&held_time, &mut expired_ids, &mut |change: Change| sink.apply_change(sink_index, change));
        sink.flush_model(sink_index);
    }

    /// Whether [`Self::advance_time`] would default or expire a case if the time were `time`.
    pub fn has_due_cases(&self, time: &TimeContext, get_watermark_hold: impl Fn(&str) -> WatermarkHold) -> bool {
        let mut models = self.models.iter();
        models.any(|(name, model)| {
            model.has_due_cases(&get_watermark_hold(model.spec.get_outcome_model_name(name)).clamp_time(time))
        })
    }

    /// Defaults and expires what is due in all models, and drops the fingerprints that are past `retention`.
    pub fn advance_time(&mut self, sink: &mut impl StreamingSink) {
        let mut recorder = PairRecorder::new(sink);
        for model_index in 0..self.models.len() {
            let (name, model) = self.models.get_index(model_index).expect("model_index is below the model count");
            let sink_index = recorder.open_model(name, &model.spec);
            self.advance_model(model_index, sink_index, &mut recorder);
        }
        self.emit_case_rows(recorder, None);
        if let Some(retention) = self.models.values().map(|model| model.get_retention_limits().retention).max() {
            self.expired_ids.drop_older_than(self.time.filtered_time - retention);
        }
    }

    /// Switches to `settings`, and emits the pairs that change under them. Discards all state of `reset_models`.
    ///
    /// The sink gets the changes under its old settings, so configure it afterwards.
    pub fn configure(&mut self, settings: ModelSpecs, reset_models: &[String], sink: &mut impl StreamingSink) {
        for name in reset_models {
            self.models.shift_remove(name);
            self.expired_ids.reset_model(name);
        }
        let mut recorder = PairRecorder::new(sink);
        for (name, model) in &mut self.models {
            let Some(spec) = settings.get(name) else { continue };
            let sink_index = recorder.open_model(name, &model.spec);
            let emit = &mut |change: Change| recorder.apply_change(sink_index, change);
            model.set_spec(spec.clone(), &self.time, get_spill_store(&self.spill_policy), emit);
        }
        self.emit_case_rows(recorder, None);
        self.settings = settings;
    }

    /// Removes the models that have no case, unless `is_needed` is true of their name.
    pub fn remove_empty_models(&mut self, is_needed: impl Fn(&str) -> bool) {
        self.models.retain(|name, model| model.has_cases() || is_needed(name));
    }
}

#[cfg(test)]
mod tests;
