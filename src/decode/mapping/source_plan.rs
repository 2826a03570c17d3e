//! The decoding plan of one source: the paths to extract, and their binding for each model.

use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;

use super::binding::{FieldBinding, FieldSlot, JOIN_FIELDS};
use super::paths::{ENVELOPE_FIELD_COUNT, ExtractedValue, PathId, PathTrie};
use crate::config::{Config, Field, SourceConfig};
use crate::decode::value::time::TimeParser;
use crate::types::label::canonicalize_label;
use crate::types::model::{DEFAULT_MODEL, ModelSpecs};

/// The column in which Debezium's `ExtractNewRecordState` marks a deleted row.
const DELETE_MARKER: &str = "__deleted";

/// A model's settings are compared with those of at most this many bindings.
const MAX_SHARED_BINDINGS: usize = 64;

/// The decoding settings of one source, compiled from the config.
pub struct SourcePlan {
    /// The paths to extract from each record.
    pub paths: PathTrie,
    /// By path id.
    pub path_usages: Vec<PathUsage>,
    /// The settings that the plan was built from.
    pub source: SourceConfig,
    /// The source's filter: each path with its accepted values in canonical form.
    pub filter: Vec<(PathId, Vec<String>)>,
    /// Uses the source's `timezone` and `time_format`, or else the global ones.
    pub time_parser: TimeParser,
    /// The path of Debezium's `__deleted` column.
    pub delete_marker: PathId,
    /// The model of a record that has no `model` field.
    pub default_model: String,
    /// Whether some model reads a field from a model server's request.
    pub reads_requests: bool,
    /// Models with equal settings may share one, which keeps it in the CPU cache.
    bindings: Vec<FieldBinding>,
    /// By model name, an index into `bindings`.
    binding_indexes: HashMap<String, usize>,
    accepts_any_model: bool,
    /// The last key of each path that is read as `time`.
    time_keys: Vec<String>,
    /// By path id, whether any record has had the path.
    seen_paths: Vec<AtomicBool>,
}

/// How a path is used. Each flag is set if it holds for at least one model.
#[derive(Clone, Copy)]
pub struct PathUsage {
    /// The path is read as `model`.
    pub is_model_field: bool,
    /// The path is read as `prediction`, `score` or `outcome`.
    pub is_join_field: bool,
    /// The path is read as `time`.
    pub is_time_field: bool,
    /// The path is read as `outcome`.
    pub is_outcome_field: bool,
    /// The path is explicitly mapped, or is the name of a dimension.
    pub is_explicit: bool,
    /// The path is read as a feature, and as no field of an event. An unreadable value then rejects no record.
    pub is_feature_only: bool,
}

impl SourcePlan {
    /// Builds the plan of `source` for all models in `config`.
    pub fn new(config: &Config, source: &SourceConfig) -> Self {
        let mut paths = PathTrie::new();
        let mut bindings = Vec::new();
        let mut binding_indexes = HashMap::default();
        let mut bound_settings = Vec::new();
        let model_names = config.models.list_declared_names();
        for &name in &model_names {
            let Some(spec) = config.models.get(name) else { continue };
            let settings = (spec, &config.mappings[name]);
            let shared_index = bound_settings.iter().take(MAX_SHARED_BINDINGS).position(|other| *other == settings);
            binding_indexes.insert(name.to_owned(), shared_index.unwrap_or(bindings.len()));
            if shared_index.is_none() {
                bindings.push(FieldBinding::new(spec, settings.1, source, &mut paths));
                bound_settings.push(settings);
            }
        }
        let delete_marker = paths.add_path(DELETE_MARKER);
        FieldBinding::assign_binding_ids(bindings.iter_mut(), &paths);
        let mut filter = Vec::new();
        for (path, values) in &source.filter {
            filter.push((paths.add_path(path), values.iter().map(|value| canonicalize_label(value)).collect()));
        }
        let default_model = if let [only] = model_names[..] { only } else { DEFAULT_MODEL };
        let mut plan = Self {
            filter,
            path_usages: Vec::new(),
            time_keys: Vec::new(),
            delete_marker,
            source: source.clone(),
            time_parser: TimeParser::new(
                source.timezone.clone().unwrap_or_else(|| config.timezone.clone()),
                source.time_format.clone().or_else(|| config.time_format.clone()),
            ),
            default_model: source.model.clone().unwrap_or_else(|| default_model.to_owned()),
            reads_requests: bindings.iter().any(FieldBinding::reads_requests),
            accepts_any_model: matches!(config.models, ModelSpecs::Any(_)),
            seen_paths: paths.names.iter().map(|_| AtomicBool::new(false)).collect(),
            bindings,
            binding_indexes,
            paths,
        };
        plan.path_usages = (0..plan.paths.names.len() as PathId).map(|path| plan.compute_path_usage(path)).collect();
        let time_paths = plan.paths.names.iter().zip(&plan.path_usages).filter(|(_, usage)| usage.is_time_field);
        plan.time_keys = time_paths.filter_map(|(path, _)| Some(path.rsplit('.').next()?.to_owned())).collect();
        plan
    }

    fn compute_path_usage(&self, path: PathId) -> PathUsage {
        let name = self.paths.get_name(path);
        PathUsage {
            is_model_field: self.is_read_as(path, Field::Model),
            is_time_field: self.is_read_as(path, Field::Time),
            is_outcome_field: self.is_read_as(path, Field::Outcome),
            is_join_field: JOIN_FIELDS.iter().any(|&field| self.is_read_as(path, field)),
            is_feature_only: self.bindings.iter().any(|binding| binding.features.reads_path(path))
                && self.bindings.iter().all(|binding| binding.iter_slots(path).next().is_none()),
            is_explicit: self
                .bindings
                .iter()
                .any(|binding| binding.is_explicit_path(name) || name == Field::Version.name()),
        }
    }

    /// Builds a plan without bindings that only extracts `paths`. `backfill` uses it, since the daemon maps the values.
    pub fn from_paths(config: &Config, paths: &[String]) -> Self {
        let mut plan = Self {
            paths: PathTrie::new(),
            bindings: Vec::new(),
            binding_indexes: HashMap::default(),
            ..Self::new(config, &SourceConfig::default())
        };
        for path in paths {
            plan.paths.add_path(path);
        }
        plan
    }

    /// The paths to extract from a record, without the envelope's pseudo-paths.
    pub fn get_projected_paths(&self) -> &[String] {
        &self.paths.names[ENVELOPE_FIELD_COUNT..]
    }

    /// Whether any path refers to a Kafka record's key.
    pub fn reads_key(&self) -> bool {
        self.paths.root.find_child(b"@key").is_some()
    }

    /// Whether any path refers to a Kafka or HTTP header.
    pub fn reads_headers(&self) -> bool {
        self.paths.root.find_child(b"@header").is_some()
    }

    /// Returns the binding of `model`. `None` if the model is not accepted.
    pub fn get_binding(&self, model: &str) -> Option<&FieldBinding> {
        let index = self.binding_indexes.get(if self.accepts_any_model { DEFAULT_MODEL } else { model })?;
        Some(&self.bindings[*index])
    }

    /// False for a plan from [`Self::from_paths`].
    pub fn has_models(&self) -> bool {
        !self.bindings.is_empty()
    }

    /// Whether any model reads `path` as `field`.
    pub fn is_read_as(&self, path: PathId, field: Field) -> bool {
        self.bindings.iter().any(|binding| binding.maps_path_to_field(path, field))
    }

    /// Whether `key` is the last key of a path that any model reads as `time`, ignoring ASCII case.
    pub fn is_time_key(&self, key: &str) -> bool {
        self.time_keys.iter().any(|time_key| time_key.eq_ignore_ascii_case(key))
    }

    /// Whether `path` is extracted to determine how a score is interpreted.
    pub fn is_auxiliary(&self, path: PathId) -> bool {
        let lists_path = |binding: &FieldBinding| {
            binding.class_name_paths.contains(&path) || binding.unmapped_label_paths.contains(&path)
        };
        self.bindings.iter().any(lists_path)
    }

    /// Whether an unreadable value at `path` may be read as null, since it is only a feature.
    #[cold]
    pub fn is_feature_only(&self, path: PathId) -> bool {
        self.has_models() && self.path_usages[usize::from(path)].is_feature_only
    }

    /// Whether `binding` ignores the column `name`, or reads it only as `value`, which may be a feature too.
    pub fn is_unmapped_column(&self, name: &str, binding: &FieldBinding) -> bool {
        let is_mapped = |&(path, _): &(PathId, bool)| {
            binding.iter_slots(path).any(|slot| slot != Field::Value as FieldSlot)
                || binding.features.reads_path(path)
                || self.is_auxiliary(path)
                || path == self.delete_marker
        };
        // The keys of a mapped object, such as the probabilities in `score`, are mapped too.
        let top_level_key = name.split('.').next().unwrap_or_default();
        !name.is_empty()
            && [name, top_level_key].iter().all(|name| !self.paths.match_column(name).iter().any(is_mapped))
    }

    /// Returns how the path of `extracted` is used.
    #[inline(always)]
    pub fn get_path_usage(&self, extracted: &ExtractedValue) -> PathUsage {
        self.path_usages[usize::from(extracted.path)]
    }

    /// Records that the paths of `values` have occurred, for [`Self::iter_explicit_paths`].
    pub fn mark_paths_seen(&self, values: &[ExtractedValue]) {
        for extracted in values {
            // The load avoids writing to a cache line that all decoding threads share.
            if let Some(is_seen) = self.seen_paths.get(usize::from(extracted.path))
                && !is_seen.load(Ordering::Relaxed)
            {
                is_seen.store(true, Ordering::Relaxed);
            }
        }
    }

    /// Iterates over the explicit paths, each with whether any record has had it. Empty if no record was decoded.
    pub fn iter_explicit_paths(&self) -> impl Iterator<Item = (&str, bool)> {
        let seen_flags = self.seen_paths.iter().map(|is_seen| is_seen.load(Ordering::Relaxed));
        let has_records = seen_flags.clone().any(|is_seen| is_seen);
        self.paths
            .names
            .iter()
            .map(String::as_str)
            .zip(seen_flags)
            .filter(move |(path, _)| has_records && self.bindings.iter().any(|binding| binding.is_explicit_path(path)))
    }

    /// Whether `values` has an accepted value at every path of the filter.
    pub fn passes_filter(&self, values: &[ExtractedValue]) -> bool {
        self.filter.iter().all(|(path, accepted_values)| {
            values
                .iter()
                .filter(|extracted| extracted.path == *path)
                .filter_map(|extracted| extracted.value.to_text())
                .any(|text| {
                    accepted_values.iter().any(|value| *value == text)
                        || accepted_values.contains(&canonicalize_label(&text))
                })
        })
    }

    /// The names of the configured models, sorted.
    pub fn list_model_names(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.binding_indexes.keys().map(String::as_str).collect();
        names.sort_unstable();
        names
    }
}
