//! The join of all models: events in, changes out.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::case::{Case, WeightedPair};
use super::maintenance::DeferredMaintenance;
use super::model::{JoinTimes, ModelJoin};
use super::outcome::OutcomeContext;
use super::resend_filter::filter_expired;
use super::retraction::delivery_log::DeliveryLog;
use super::spill::expired_ids::{ExpiredIds, ModelExpiredIds};
use super::spill::store::SpillStore;
use super::spill_policy::SpillPolicy;
use super::table::Shard;
use super::{JoinContext, PREFETCH_BATCH_SIZE};
use crate::engine::TimeContext;
use crate::engine::change::sink::ChangeSink;
use crate::engine::change::{Change, EventTimes};
use crate::engine::dictionary::CodeMapping;
use crate::types::event::{Event, IdHash, IdTexts, NO_CLASS, SegmentCodes};
use crate::types::model::{ClassIndex, ModelSpec, ModelSpecs};
use crate::util::prefetch::prefetch;
use crate::util::time::Millis;

/// Events are prefetched this far ahead of the one that is being joined.
const EVENT_PREFETCH_DISTANCE: usize = 64;

/// Joins predictions with outcomes by id, and emits additions and retractions to a [`ChangeSink`].
///
/// It has no clock: its state is a function of the events and the times that are passed in. `streaming.rs` has the methods
/// for an unbounded stream; `eval` calls [`Self::apply_events`] and [`Self::drain_cases`].
pub struct JoinOperator {
    /// The specs of the current config.
    pub settings: ModelSpecs,
    /// The time that the driver set last.
    pub time: TimeContext,
    /// A model that has left the config stays until its cases have expired.
    pub models: IndexMap<String, ModelJoin>,
    /// The fingerprints of expired cases, by which their resends are recognised.
    pub expired_ids: ExpiredIds,
    /// The sources that have sent outcomes without a time, in the order of their source codes.
    pub outcome_sources: IndexSet<String>,
    /// The latest requests and blocks of backfills, for retractions.
    pub deliveries: DeliveryLog,
    /// With `None`, all cases stay in memory.
    pub spill_policy: Option<SpillPolicy>,
    /// With `None`, the join runs its maintenance jobs itself.
    pub deferred_maintenance: Option<DeferredMaintenance>,
    /// Why the last attempt to spill failed. `None` if it did not.
    pub spill_error: Option<String>,
    /// A batch may have arrived this many milliseconds after [`Self::time`], which in a cluster is that of the last tick.
    pub max_arrival_delay: Millis,
}

/// Orders two predictions' segments by their values, since their codes depend on the order of arrival.
pub(crate) type SegmentComparator = Box<dyn Fn(&SegmentCodes, &SegmentCodes) -> Ordering + Send>;

/// Says where the events of one model go. [`Event::model`] is an index into a list of these.
pub struct ModelRoute {
    /// In [`JoinOperator::models`].
    pub model_index: usize,
    /// The sink's index of the model.
    pub sink_index: usize,
    pub spec: Arc<ModelSpec>,
    pub code_mapping: CodeMapping,
    pub compare_segments: SegmentComparator,
    pub times: JoinTimes,
    /// Whether to keep a case that has both sides and no id, which no later event can change.
    pub keeps_complete_cases: bool,
    /// See [`ExpiredIds::compute_salt`].
    pub salt: u64,
    /// `None` if no challenger depends on the model's events.
    pub challengers: Option<ChallengerRoute>,
}

/// The challengers that must be updated after an event, and the champion that holds their outcomes.
pub struct ChallengerRoute {
    pub champion_index: usize,
    /// Each challenger's index in the join, and in the sink.
    pub indexes: Vec<(usize, usize)>,
}

impl ModelRoute {
    /// A route for a finite input, of which no case expires. The sink's index is `model_index` too.
    pub fn for_finite_input(model_index: usize, spec: Arc<ModelSpec>, compare_segments: SegmentComparator) -> Self {
        Self {
            model_index,
            sink_index: model_index,
            spec,
            code_mapping: CodeMapping::default(),
            compare_segments,
            times: JoinTimes { arrival_uptime: 0, expiry_watermark: Millis::MIN },
            keeps_complete_cases: true,
            salt: 0,
            challengers: None,
        }
    }

    /// The context of an event on this route.
    #[inline(always)]
    pub(super) fn create_context(&self, outcome: OutcomeContext) -> JoinContext<'_> {
        JoinContext {
            spec: &self.spec,
            arrival_uptime: self.times.arrival_uptime,
            expiry_watermark: self.times.expiry_watermark,
            retain_all_cases: self.keeps_complete_cases,
            outcome,
            compare_segments: &self.compare_segments,
        }
    }

    /// The model's fingerprints in `store`. It takes the operator's fields, so that a shard can be borrowed too.
    #[inline(always)]
    pub(super) fn open_expired_ids<'a>(
        &self,
        store: &'a mut ExpiredIds,
        time: &TimeContext,
        spill_policy: &'a Option<SpillPolicy>,
    ) -> ModelExpiredIds<'a> {
        let (salt, retention) = (self.salt, self.spec.retention);
        ModelExpiredIds { store, salt, now: time.filtered_time, retention, spill_store: get_spill_store(spill_policy) }
    }

    /// False for an event that was decoded under a config in which the model had more classes.
    #[inline(always)]
    pub(super) fn has_classes_of(&self, event: &Event) -> bool {
        let is_known = |class: ClassIndex| class == NO_CLASS || usize::from(class) < self.spec.classes.len();
        is_known(event.predicted) && is_known(event.actual)
    }
}

impl JoinOperator {
    /// A join without models, which keeps all cases in memory.
    pub fn new(settings: ModelSpecs, time: TimeContext) -> Self {
        Self {
            settings,
            time,
            models: IndexMap::new(),
            expired_ids: ExpiredIds::default(),
            outcome_sources: IndexSet::new(),
            deliveries: DeliveryLog::default(),
            spill_policy: None,
            deferred_maintenance: None,
            spill_error: None,
            max_arrival_delay: 0,
        }
    }

    /// Returns a copy that another thread can serialize while this join continues. It shares the cases, and has no indexes.
    pub fn share(&mut self) -> Self {
        Self {
            models: self.models.iter_mut().map(|(name, model)| (name.clone(), model.share())).collect(),
            expired_ids: self.expired_ids.clone(),
            outcome_sources: self.outcome_sources.clone(),
            deliveries: self.deliveries.clone(),
            ..Self::new(self.settings.clone(), self.time)
        }
    }

    /// Adds a model whose cases are divided into `shard_count` shards, and returns its index.
    pub fn add_model(&mut self, name: &str, spec: Arc<ModelSpec>, shard_count: usize) -> usize {
        self.models.insert_full(name.to_owned(), ModelJoin::new(spec, shard_count)).0
    }

    /// Joins `events` in order, and drops those whose route is `None`. Returns whether one met an earlier event of its side.
    ///
    /// `get_outcome_context` is called with each event's index, in increasing order.
    #[inline(always)]
    pub fn apply_events(
        &mut self,
        events: &[Event],
        id_texts: &IdTexts,
        routes: &[Option<ModelRoute>],
        mut get_outcome_context: impl FnMut(usize) -> OutcomeContext,
        sink: &mut impl ChangeSink,
    ) -> bool {
        let mut has_duplicates = false;
        for (index, mut event) in events.iter().enumerate() {
            Shard::prefetch_if_due(index, |index| {
                let event = events.get(index)?;
                let route = routes[usize::from(event.model)].as_ref()?;
                Some((self.models[route.model_index].get_shard(event.id), event.id))
            });
            if index.is_multiple_of(PREFETCH_BATCH_SIZE) && !self.expired_ids.runs.is_empty() {
                self.prefetch_fingerprints(events.iter().skip(index + PREFETCH_BATCH_SIZE), routes);
            }
            if let Some(later_event) = events.get(index + EVENT_PREFETCH_DISTANCE) {
                prefetch(later_event);
            }
            let Some(route) = routes[usize::from(event.model)].as_ref().filter(|route| route.has_classes_of(event))
            else {
                continue;
            };
            let mut remapped_event;
            if !route.code_mapping.is_identity() && event.predicted != NO_CLASS {
                remapped_event = *event;
                route.code_mapping.remap_codes(&mut remapped_event.segments);
                event = &remapped_event;
            }
            let context = route.create_context(get_outcome_context(index));
            let mut emit = inline_closure(
                #[inline(always)]
                |change| {
                    has_duplicates |= matches!(change, Change::Duplicate(_));
                    sink.apply_change(route.sink_index, change);
                },
            );
            let model = &mut self.models[route.model_index];
            model.event_times.observe_event(event, context.outcome.known_at);
            let shard = model.get_shard_mut(event.id);
            let is_resend = !self.expired_ids.is_empty() && {
                let mut expired_ids = route.open_expired_ids(&mut self.expired_ids, &self.time, &self.spill_policy);
                filter_expired(event, shard, &context, &mut expired_ids, &mut emit)
            };
            if !is_resend {
                shard.apply_event(event, &context, &mut emit);
            }
            sink.finish_event(route.sink_index, event.id, || id_texts.get(index));
            if let Some(challengers) = route.challengers.as_ref().filter(|_| event.has_flag(Event::HAS_ID)) {
                self.update_challengers(challengers, event, id_texts.get(index), sink);
            }
        }
        has_duplicates
    }

    /// Covers one group of `events`. Most outcomes have a case in memory, and need no fingerprint.
    #[inline(never)]
    fn prefetch_fingerprints<'e>(&self, events: impl Iterator<Item = &'e Event>, routes: &[Option<ModelRoute>]) {
        for event in events.take(PREFETCH_BATCH_SIZE).filter(|event| event.predicted != NO_CLASS) {
            if let Some(route) = &routes[usize::from(event.model)] {
                self.expired_ids.prefetch(event.id, route.salt);
            }
        }
    }

    /// Copies the champion's outcomes to its challengers, for the cases that `event` may have changed.
    fn update_challengers(
        &mut self,
        route: &ChallengerRoute,
        event: &Event,
        id_text: Option<&str>,
        sink: &mut impl ChangeSink,
    ) {
        let champion = &self.models[route.champion_index];
        for id in champion.get_shard(event.id).list_affected_cases(event, &champion.spec) {
            let Some(case) = self.models[route.champion_index].get_shard(id).get_case(id) else { continue };
            for &(model_index, sink_index) in &route.indexes {
                self.models[model_index]
                    .inherit_outcomes(id, &case, &mut |change| sink.apply_change(sink_index, change));
                sink.finish_event(sink_index, event.id, || id_text);
            }
        }
    }

    /// Ends a finite input: visits each case of the model, with the pair that stands at `now`, and frees its memory.
    ///
    /// A challenger must be drained before its champion.
    #[inline(always)]
    pub fn drain_cases(
        &mut self,
        model_index: usize,
        now: Millis,
        mut visit: impl FnMut(Option<IdHash>, &Case, Option<WeightedPair>),
    ) {
        let shards = std::mem::take(&mut self.models[model_index].shards);
        let spec = &*self.models[model_index].spec;
        let champion = spec.outcomes_of.as_ref().and_then(|name| self.models.get(name));
        for shard in shards {
            shard.drain_cases(|id, case| {
                if let Some(champion_case) =
                    champion.zip(id).and_then(|(champion, id)| champion.get_shard(id).get_case(id))
                {
                    case.inherit_champion_outcomes(&champion_case, spec, &mut |_| {});
                }
                case.horizon_elapsed = case.retention_timestamp() < spec.compute_default_cutoff(now);
                visit(id, case, case.compute_pair(spec));
            });
        }
    }

    /// By model index: the times of the latest events that have not been emitted yet.
    pub fn list_event_times(&self) -> impl Iterator<Item = EventTimes> {
        self.models.values().map(|model| model.event_times)
    }

    /// Whether the model `name` has a case in memory or on disk.
    pub fn has_cases(&self, name: &str) -> bool {
        self.models.get(name).is_some_and(ModelJoin::has_cases)
    }

    pub(super) fn list_shards(&self) -> impl Iterator<Item = &Shard> {
        self.models.values().flat_map(|model| &model.shards)
    }

    /// Must be called after deserializing, since the indexes are not stored.
    pub fn rebuild_indexes(&mut self) {
        self.models.values_mut().flat_map(|model| &mut model.shards).for_each(Shard::rebuild_index);
    }

    /// Opens the spill files that the state refers to. Must be called after deserializing.
    pub fn attach_spill_files(&mut self, spill_store: &dyn SpillStore) -> io::Result<()> {
        self.expired_ids.attach_spill_files(spill_store)?;
        self.models.values_mut().try_for_each(|model| model.features.attach_spill_files(spill_store))?;
        let mut shards = self.models.values_mut().flat_map(|model| &mut model.shards);
        shards.try_for_each(|shard| shard.attach_spill_files(spill_store))
    }

    /// The numbers of the spill files that the state refers to.
    pub fn list_spill_files(&self) -> BTreeSet<u64> {
        let mut file_numbers = BTreeSet::new();
        self.expired_ids.collect_spill_file_ids(&mut file_numbers);
        self.models.values().for_each(|model| model.features.collect_spill_file_ids(&mut file_numbers));
        self.list_shards().for_each(|shard| shard.collect_spill_file_ids(&mut file_numbers));
        file_numbers
    }

    /// Makes the oldest cases spill to `spill_store` once the state nears `memory_limit` bytes.
    pub fn enable_spilling(&mut self, spill_store: Arc<dyn SpillStore>, memory_limit: usize) {
        self.spill_policy = Some(SpillPolicy::new(spill_store, memory_limit));
    }

    /// `memory_limit` is in bytes.
    pub fn set_memory_limit(&mut self, memory_limit: usize) {
        self.spill_policy = self.spill_policy.take().map(|policy| SpillPolicy::new(policy.spill_store, memory_limit));
    }

    /// The number of cases on disk, over all models.
    pub fn count_spilled_cases(&self) -> usize {
        self.models.values().map(ModelJoin::count_spilled_cases).sum()
    }

    /// An estimate, in bytes.
    pub fn memory_size(&self) -> usize {
        let shard_bytes: usize = self.list_shards().map(Shard::memory_size).sum();
        shard_bytes + self.measure_feature_memory() + self.expired_ids.memory_size() + self.deliveries.memory_size()
    }
}

/// Returns `emit`. A closure can have an `#[inline]` attribute only where it is an argument.
#[inline(always)]
fn inline_closure<F: FnMut(Change)>(emit: F) -> F {
    emit
}

/// Takes the field, so that the operator's other fields can be borrowed mutably at the same time.
pub(crate) fn get_spill_store(spill_policy: &Option<SpillPolicy>) -> Option<&dyn SpillStore> {
    spill_policy.as_ref().map(|policy| &*policy.spill_store)
}
