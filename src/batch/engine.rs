//! Threads load batches of events in any order into hash partitions. At the end, when the time of the report is known,
//! each partition is joined and its cases are aggregated once.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::evaluation::evaluate_groups;
use super::event_store::EventStore;
use super::labelled_sample::LabelledSample;
use super::model_group::{LoadedInput, LoadedModel, ModelGroup};
use super::packed_event::MAX_BLOCK_INDEX;
use super::page_arena::MAX_ARENA_BYTES;
use super::partial_aggregate::ReportOptions;
use crate::engine::{
    CodeMapping, EventTimes, ModelView, NO_TIME, PredictionStats, SegmentDictionary, SpillStore, hide_unused_default,
};
use crate::types::event::{BatchModel, DictionaryVersion, Event, EventBatch};
use crate::types::model::{ALL_WINDOW, ModelSpec, ModelSpecs, WindowKind, WindowSpec};
use crate::util::sync::run_in_parallel;
use crate::util::time::Millis;

/// The events that wait to be joined may take this many quarters of the memory limit. The join and the aggregates get
/// one more each.
const STORE_MEMORY_QUARTERS: usize = 2;
/// A thread's events do not spill below this size, at which its partitions' last pages would take most of it.
const MIN_STORE_BYTES: usize = 2 << 20;

/// This many events stay in the first-level cache from their summary to their storage.
const LOAD_RUN_EVENTS: usize = 256;

/// Joins and aggregates a finite input on several threads.
pub(crate) struct BatchEngine {
    model_specs: ModelSpecs,
    catalog: Mutex<Catalog>,
    /// Those that no thread holds, least recently used first. There is one for each thread.
    loaders: Mutex<Vec<EventLoader>>,
    spill_store: Arc<dyn SpillStore>,
    /// The first failure to spill, after which no batch is loaded.
    spill_error: Mutex<Option<io::Error>>,
    thread_count: usize,
    memory_limit_bytes: usize,
}

/// What all threads share.
#[derive(Default)]
struct Catalog {
    /// By model name. An [`EventStore`] has the same indexes.
    models: IndexMap<String, (Arc<ModelSpec>, SegmentDictionary)>,
    /// See [`LoadedInput::read_positions`].
    read_positions: Vec<u32>,
}

/// The events that one thread has loaded.
#[derive(Default)]
struct EventLoader {
    store: EventStore,
    /// By model index.
    summaries: Vec<(EventTimes, PredictionStats)>,
    /// For each model of the last batch, its index in the catalog and the catalog's code for each of its segment values.
    batch_models: Vec<(usize, CodeMapping)>,
    /// That of the last batch.
    dictionary_version: Option<DictionaryVersion>,
}

/// Adds `events`, which have one model, to its `summary`, and gives them the catalog's segment codes.
#[inline(always)]
fn observe_events(events: &mut [Event], summary: &mut (EventTimes, PredictionStats), code_mapping: &CodeMapping) {
    let mut event_times = summary.0;
    for event in events {
        event_times.observe_event(event, None);
        if summary.1.observe_event(event) {
            code_mapping.remap_codes(&mut event.segments);
        }
    }
    summary.0 = event_times;
}

impl BatchEngine {
    /// Events that do not fit within `memory_limit_bytes` spill to `spill_store`.
    pub(crate) fn new(
        model_specs: ModelSpecs,
        thread_count: usize,
        spill_store: Arc<dyn SpillStore>,
        memory_limit_bytes: usize,
    ) -> Self {
        let engine = Self {
            model_specs,
            catalog: Mutex::default(),
            loaders: Mutex::new(std::iter::repeat_with(EventLoader::default).take(thread_count).collect()),
            spill_store,
            spill_error: Mutex::default(),
            thread_count,
            memory_limit_bytes,
        };
        for name in engine.model_specs.list_declared_names() {
            engine.find_or_insert_model(&mut engine.catalog.lock(), name);
        }
        engine
    }

    fn find_or_insert_model(&self, catalog: &mut Catalog, name: &str) -> usize {
        catalog.models.get_index_of(name).unwrap_or_else(|| {
            let mut spec =
                ModelSpec::clone(self.model_specs.get(name).expect("the decoder admits only configured models"));
            spec.has_unbounded_horizon = !spec.has_explicit_horizon();
            spec.windows.push(WindowSpec { name: ALL_WINDOW.into(), kind: WindowKind::All });
            let dictionary = SegmentDictionary::new(&spec);
            catalog.models.insert_full(name.to_owned(), (Arc::new(spec), dictionary)).0
        })
    }

    /// A quarter of each thread's share of the memory limit, in bytes.
    fn get_memory_quarter(&self) -> usize {
        self.memory_limit_bytes / (4 * self.thread_count)
    }

    fn spill_if_over_budget(&self, store: &mut EventStore) {
        let max_bytes = (STORE_MEMORY_QUARTERS * self.get_memory_quarter()).clamp(MIN_STORE_BYTES, MAX_ARENA_BYTES);
        if let Err(error) = store.spill_if_over_budget(&*self.spill_store, max_bytes) {
            self.spill_error.lock().get_or_insert(error);
        }
    }

    /// Takes the loader whose last batch had the dictionary of `version`, or else the least recently used one.
    fn take_loader(&self, version: Option<DictionaryVersion>) -> EventLoader {
        let mut loaders = self.loaders.lock();
        let has_dictionary = |loader: &EventLoader| {
            loader.dictionary_version.zip(version).is_some_and(|(last, new)| last.dictionary_id == new.dictionary_id)
        };
        match loaders.iter().position(has_dictionary) {
            Some(index) => loaders.remove(index),
            None if loaders.is_empty() => EventLoader::default(),
            None => EventLoader { batch_models: Vec::new(), dictionary_version: None, ..loaders.remove(0) },
        }
    }

    /// Adds the models and the segment values that `loader` has not seen to `catalog`.
    fn intern_models(&self, models: &[BatchModel], loader: &mut EventLoader, catalog: &mut Catalog) {
        for model in &models[loader.batch_models.len()..] {
            loader.batch_models.push((self.find_or_insert_model(catalog, &model.name), CodeMapping::default()));
        }
        for (model, (model_index, code_mapping)) in models.iter().zip(&mut loader.batch_models) {
            let (spec, dictionary) = &mut catalog.models[*model_index];
            dictionary.extend_mapping(code_mapping, model, spec);
        }
        for (spec, _) in catalog.models.values().skip(loader.summaries.len()) {
            loader.summaries.push((EventTimes::default(), PredictionStats::new(spec.classes.len())));
        }
    }

    /// Takes the events of `batch`. `read_position` orders the batches as the input does, since threads load them in any order.
    ///
    /// `version` is `None` if the batch's models are unrelated to those of any earlier batch.
    pub(crate) fn load_batch(&self, batch: &mut EventBatch, version: Option<DictionaryVersion>, read_position: u64) {
        if self.spill_error.lock().is_some() {
            return;
        }
        let mut loader = self.take_loader(version);
        let mut catalog = self.catalog.lock();
        if version.is_none() || loader.dictionary_version != version {
            self.intern_models(&batch.models, &mut loader, &mut catalog);
            loader.dictionary_version = version;
        }
        if catalog.read_positions.len() <= MAX_BLOCK_INDEX {
            catalog.read_positions.push(read_position.try_into().unwrap_or(u32::MAX));
        }
        let block_index = catalog.read_positions.len() as u32 - 1;
        drop(catalog);

        for &(model_index, _) in &loader.batch_models {
            loader.store.reserve_model(model_index);
        }
        let has_one_model = loader.batch_models.len() == 1;
        let run_length = if has_one_model { LOAD_RUN_EVENTS } else { 1 };
        for events in batch.events.chunks_mut(LOAD_RUN_EVENTS) {
            for run in events.chunks_mut(run_length) {
                let (model_index, code_mapping) = &loader.batch_models[usize::from(run[0].model)];
                observe_events(run, &mut loader.summaries[*model_index], code_mapping);
            }
            for run in events.chunks(run_length) {
                loader.store.push_events(loader.batch_models[usize::from(run[0].model)].0, run, block_index);
            }
        }
        batch.events.clear();
        self.spill_if_over_budget(&mut loader.store);
        self.loaders.lock().push(loader);
    }

    /// The time of the latest event. `None` if no event had one.
    pub(crate) fn find_max_event_time(&self) -> Option<Millis> {
        let loaders = self.loaders.lock();
        let summaries = loaders.iter().flat_map(|loader| &loader.summaries);
        summaries.filter_map(|(times, _)| times.last_prediction.max(times.last_outcome)).max()
    }

    /// The time of the earliest prediction. `None` if no prediction had one.
    pub(crate) fn find_min_prediction_time(&self) -> Option<Millis> {
        let loaders = self.loaders.lock();
        let summaries = loaders.iter().flat_map(|loader| &loader.summaries);
        summaries.map(|(_, stats)| stats.min_time).min().filter(|&time| time != NO_TIME)
    }

    /// Joins and aggregates all events. Returns the views in the order of the models' names, and each model's sample.
    ///
    /// Fails if events or cases had to spill and could not.
    pub(crate) fn into_views(
        self,
        options: ReportOptions,
    ) -> io::Result<(Vec<ModelView>, BTreeMap<String, LabelledSample>)> {
        self.spill_error.lock().take().map_or(Ok(()), Err)?;
        let Catalog { models, read_positions } = std::mem::take(&mut *self.catalog.lock());
        let loaders = std::mem::take(&mut *self.loaders.lock());
        let models = models.into_iter().enumerate().map(|(index, (name, (spec, dictionary)))| {
            let mut event_times = EventTimes::default();
            let mut prediction_stats = PredictionStats::new(spec.classes.len());
            for (times, stats) in loaders.iter().filter_map(|loader| loader.summaries.get(index)) {
                event_times.last_prediction = event_times.last_prediction.max(times.last_prediction);
                event_times.last_outcome = event_times.last_outcome.max(times.last_outcome);
                prediction_stats.merge(stats);
            }
            LoadedModel { index, name, spec, dictionary: Arc::new(dictionary), event_times, prediction_stats }
        });
        let models = models.collect();
        let mut stores: Vec<EventStore> = loaders.into_iter().map(|loader| loader.store).collect();
        let groups = ModelGroup::from_models(models, &stores);
        self.align_partitions(&mut stores, &groups)?;

        let spill_store = self.spill_store.clone();
        let input = LoadedInput { stores, read_positions, spill_store, join_memory_bytes: self.get_memory_quarter() };
        let results = evaluate_groups(input, &groups, options, self.thread_count)?;
        let samples = |(view, sample): (ModelView, LabelledSample)| {
            let name = view.name.clone();
            (view, (name, sample))
        };
        let (mut views, samples): (Vec<ModelView>, BTreeMap<_, _>) = results.into_iter().map(samples).unzip();
        let last_outcome_times: IndexMap<String, _> =
            views.iter().map(|view| (view.name.clone(), view.counters.last_outcome_time)).collect();
        for view in &mut views {
            view.inherit_last_outcome_time(|champion| *last_outcome_times.get(champion)?);
        }
        Ok((hide_unused_default(views, &self.model_specs), samples))
    }

    /// Gives the models of each group the same partitions in all `stores`.
    fn align_partitions(&self, stores: &mut [EventStore], groups: &[ModelGroup]) -> io::Result<()> {
        let thread_count = stores.len();
        let pending_stores = Mutex::new(stores.iter_mut());
        run_in_parallel(thread_count, || {
            let Some(store) = pending_stores.lock().next() else { return };
            for (group, model) in groups.iter().flat_map(|group| group.models.iter().map(move |model| (group, model))) {
                if store.count_model_events(model.index) > 0 && self.spill_error.lock().is_none() {
                    store.ensure_partition_count(model.index, group.get_partition_count());
                    self.spill_if_over_budget(store);
                }
            }
        });
        self.spill_error.lock().take().map_or(Ok(()), Err)
    }
}
