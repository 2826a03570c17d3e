//! Validates the settings of named sources: Kafka topics, HTTP clients and pull sources.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;

use super::fields::FieldMap;
use super::file::{KeyFormat, Scalar, SourceTable};
use super::label_rules::LabelRules;
use super::pull::{PullConfig, resolve_pull};
use super::{Config, ConfigError, fields, mapping, parse_timezone};
use crate::config::aliases::Aliases;
use crate::types::model::{ModelSpec, ModelSpecs};
use crate::util::time::{Millis, parse_duration};

/// The validated settings of one source. They override those of the model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceConfig {
    /// The model of records that have no `model` field. With `None`, the global default applies.
    pub model: Option<String>,
    /// Whether each HTTP body or Kafka record is a CSV table with a header row.
    pub is_csv: bool,
    /// How a Kafka record's key is read. With `None`, the format of each key is detected.
    pub key_format: Option<KeyFormat>,
    /// The explicitly mapped field paths.
    pub fields: FieldMap,
    /// The aliases that apply to both predictions and outcomes.
    pub aliases: Aliases,
    /// The label settings that apply to only one of the two.
    pub label_rules: LabelRules,
    /// The constant outcome class of every record. With `None`, the outcome is read from the record.
    pub outcome: Option<String>,
    /// The accepted values by path. A record is skipped unless it has an accepted value at every path.
    pub filter: BTreeMap<String, Vec<String>>,
    /// Overrides [`Config::timezone`].
    pub timezone: Option<TimeZone>,
    /// Overrides [`Config::time_format`].
    pub time_format: Option<String>,
    /// The longest interval between outcomes, in milliseconds, that is not reported as a stall. With `None`, it is
    /// estimated from the observed intervals.
    pub expected_interval: Option<Millis>,
    /// `None` unless the daemon reads the source on a schedule.
    pub pull: Option<PullConfig>,
}

impl SourceConfig {
    /// Returns the settings of the source `name`, or the defaults if it is `None`, overridden by `file_fields`, the
    /// mappings of `--file-field`.
    pub fn with_file_fields(
        config: &Config,
        name: Option<&str>,
        file_fields: &[(String, String)],
    ) -> Result<Self, ConfigError> {
        let file_fields: FieldMap = file_fields.iter().cloned().collect();
        let segments = list_segment_names(&select_specs(None, &config.models));
        fields::validate_field_map("--file-field", &file_fields, &segments)?;
        let mut source = name.and_then(|name| config.sources.get(name)).cloned().unwrap_or_default();
        source.fields.extend(file_fields);
        Ok(source)
    }
}

/// Whether `name` is a valid Kafka topic name. The same rule applies to all sources.
pub(crate) fn is_source_name(name: &str) -> bool {
    (1..=249).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// The specs that a source's settings are checked against: that of `model`, or all if it is `None`.
pub(crate) fn select_specs<'a>(model: Option<&str>, models: &'a ModelSpecs) -> Vec<&'a ModelSpec> {
    let names = model.map_or_else(|| models.list_declared_names(), |model| vec![model]);
    names.into_iter().filter_map(|model| Some(&**models.get(model)?)).collect()
}

/// The segment fields of all `specs`, without `model_version`.
fn list_segment_names(specs: &[&ModelSpec]) -> Vec<String> {
    specs.iter().flat_map(|spec| spec.iter_declared_fields().cloned()).collect()
}

/// Validates `table`, the settings of the source `name`. `key` is the table's config key, for errors.
pub(super) fn resolve_source(
    key: &str,
    name: &str,
    table: &SourceTable,
    models: &ModelSpecs,
) -> Result<SourceConfig, ConfigError> {
    if !is_source_name(name) {
        return Err(ConfigError::new(key, format!("{name:?} is not a name; use letters, digits, '.', '_' and '-'")));
    }
    if let Some(model) = table.model.as_ref().filter(|model| models.get(model).is_none()) {
        let message = format!("{model:?} is not configured; use one of {}", models.list_declared_names().join(", "));
        return Err(ConfigError::new(format!("{key}.model"), message));
    }
    if !matches!(table.format.as_deref(), None | Some("json" | "csv")) {
        let message = "write \"json\" or \"csv\", or leave it out: KServe, Seldon, SageMaker and Debezium are \
                       recognised by themselves, and Avro and Protobuf once `kafka.schema_registry` is set";
        return Err(ConfigError::new(format!("{key}.format"), message));
    }
    let specs = select_specs(table.model.as_deref(), models);
    if let Some(outcome) = &table.outcome {
        super::aliases::check_class(&outcome.0, &specs)
            .map_err(|error| ConfigError::new(format!("{key}.outcome"), error))?;
        if table.fields.contains_key("outcome") {
            return Err(ConfigError::new(format!("{key}.outcome"), "`fields.outcome` is set too; keep one"));
        }
    }
    let mut filter = BTreeMap::new();
    for (path, values) in &table.filter {
        add_filter_condition(key, path, values, &mut filter)?;
    }
    fields::validate_field_map(&format!("{key}.fields"), &table.fields, &list_segment_names(&specs))?;
    Ok(SourceConfig {
        model: table.model.clone(),
        is_csv: table.format.as_deref() == Some("csv"),
        key_format: table.key_format,
        fields: table.fields.clone(),
        aliases: mapping::validate_aliases(&format!("{key}.aliases"), &table.aliases, &specs)?,
        label_rules: LabelRules::from(table).validate(&format!("{key}."), &specs)?,
        outcome: table.outcome.clone().map(|outcome| outcome.0),
        filter,
        timezone: parse_timezone(&format!("{key}.timezone"), table.timezone.as_deref())?,
        time_format: table.time_format.clone(),
        expected_interval: parse_expected_interval(key, table.expect_every.as_deref())?,
        pull: resolve_pull(key, table)?,
    })
}

/// Parses `expect_every`. The value `never` is [`Millis::MAX`].
fn parse_expected_interval(source_key: &str, text: Option<&str>) -> Result<Option<Millis>, ConfigError> {
    match text {
        None => Ok(None),
        Some("never") => Ok(Some(Millis::MAX)),
        Some(text) => parse_duration(text)
            .map(Some)
            .map_err(|error| ConfigError::new(format!("{source_key}.expect_every"), format!("{error}, or \"never\""))),
    }
}

/// Adds the accepted `values` of `path` to `filter`. Recurses into tables, since TOML nests an unquoted dotted path.
fn add_filter_condition(
    source_key: &str,
    path: &str,
    values: &toml::Value,
    filter: &mut BTreeMap<String, Vec<String>>,
) -> Result<(), ConfigError> {
    if let Some(table) = values.as_table() {
        for (key, nested_values) in table {
            add_filter_condition(source_key, &format!("{path}.{key}"), nested_values, filter)?;
        }
        return Ok(());
    }
    let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
    let texts: Option<Vec<String>> =
        values.iter().map(|value| value.clone().try_into().ok().map(|Scalar(text)| text)).collect();
    let Some(texts) = texts.filter(|texts| !texts.is_empty()) else {
        let message = "write a value or a list of values, such as \"chargeback\"";
        return Err(ConfigError::new(format!("{source_key}.filter.{path}"), message));
    };
    filter.insert(path.to_owned(), texts);
    Ok(())
}
