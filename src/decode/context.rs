//! The inputs of decoding that come from the config and the stored state.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::mapping::source_plan::SourcePlan;
use super::model_slots::ModelSlots;
use super::value::id::IdHasher;
use crate::config::{Config, ConfigError, DecodeFlags, SourceConfig};
use crate::util::time::Millis;

/// The state that all decoders share. It is replaced when the config is reloaded.
pub struct DecodeContext {
    /// The hash function of ids.
    pub id_hasher: IdHasher,
    /// Whether batches carry their events' ids as text.
    pub retains_id_text: bool,
    config: Config,
    /// By source name. Only sources with decoding settings of their own have an entry.
    plans: BTreeMap<String, SourcePlan>,
    default_plan: SourcePlan,
    model_slots: Mutex<ModelSlots>,
}

impl DecodeContext {
    /// Builds the plans of all sources in `config`. `stored_models` are the models that the engine already has.
    pub fn new<'a>(
        config: &Config,
        id_hasher: impl Into<IdHasher>,
        stored_models: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let mut plans = BTreeMap::new();
        for (name, source) in &config.sources {
            // `expected_interval` is the only setting of a source that does not affect decoding.
            let default_source =
                SourceConfig { expected_interval: source.expected_interval, ..SourceConfig::default() };
            if *source != default_source {
                plans.insert(name.clone(), SourcePlan::new(config, source));
            }
        }
        let mut known_models: Vec<&str> = config.models.list_declared_names();
        for name in stored_models {
            known_models.push(name);
        }
        Self {
            id_hasher: id_hasher.into(),
            retains_id_text: false,
            config: config.clone(),
            plans,
            default_plan: SourcePlan::new(config, &SourceConfig::default()),
            model_slots: Mutex::new(ModelSlots::new(known_models.into_iter())),
        }
    }

    /// Parses `text` with the global `timezone` and `time_format`. `None` if it is not a valid time.
    pub fn parse_time(&self, text: &str) -> Option<Millis> {
        self.default_plan.time_parser.parse_text(text.trim()).ok()
    }

    /// Returns the plan of `source`, or the default plan if it is `None` or has no settings of its own.
    pub fn get_plan(&self, source: Option<&str>) -> &SourcePlan {
        source.and_then(|source| self.plans.get(source)).unwrap_or(&self.default_plan)
    }

    /// Iterates over the explicitly mapped paths that no record of any source has had so far. `file_plans` are the
    /// additional plans that records were decoded with.
    pub fn iter_unseen_paths<'a>(
        &'a self,
        file_plans: impl Iterator<Item = &'a SourcePlan>,
    ) -> impl Iterator<Item = &'a str> {
        let plans = self.plans.values().chain([&self.default_plan]).chain(file_plans);
        let mut is_seen_by_path = BTreeMap::new();
        for (path, is_seen) in plans.flat_map(SourcePlan::iter_explicit_paths) {
            *is_seen_by_path.entry(path).or_insert(false) |= is_seen;
        }
        is_seen_by_path.into_iter().filter(|&(_, is_seen)| !is_seen).map(|(path, _)| path)
    }

    /// Builds a plan for one backfill request, whose `flags` override the settings of `source`.
    pub fn build_plan(&self, source: &str, flags: &DecodeFlags) -> Result<SourcePlan, ConfigError> {
        Ok(SourcePlan::new(&self.config, &self.config.resolve_source_overrides(source, flags)?))
    }

    /// The config that this context was built from.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Reserves a slot for `model` unless it has one. Returns false if the model limit has been reached.
    pub fn admit_model(&self, model: &str) -> bool {
        self.model_slots.lock().admit_model(model)
    }

    /// Frees the slots of the models that are no longer among `stored_models`. Call it a few times a second.
    pub fn synchronize_models<'a>(&self, stored_models: impl Iterator<Item = &'a str>) {
        self.model_slots.lock().synchronize_models(stored_models);
    }
}
