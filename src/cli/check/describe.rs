//! The text that `check` prints for a config, a record and a data directory.

use std::path::Path;

use anyhow::Context;

use crate::cli::escape_lines;
use crate::config::Config;
use crate::config::pull::{PullConfig, PullKind};
use crate::decode::{RecordTrace, TraceResult};
use crate::report::escape_controls;
use crate::storage::state_storage::verify_data_directory;
use crate::types::event::{Event, NO_CLASS};
use crate::types::model::{DefaultOutcome, ModelSpec, ModelSpecs, PositiveScore};
use crate::util::time::{format_duration, format_time};

/// One line per model and pull source, and one for Kafka.
pub(super) fn describe_config(config: &Config) -> String {
    let mut lines = vec!["The config is valid.".to_owned()];
    match &config.models {
        ModelSpecs::Any(spec) => lines.push(format!("  any model: {}", describe_model(spec))),
        ModelSpecs::Named(specs) => {
            lines.extend(specs.iter().map(|(name, spec)| format!("  model {name}: {}", describe_model(spec))))
        }
    }
    lines.extend(
        config.kafka.iter().map(|kafka| format!("  Kafka at {}: topics {}", kafka.brokers, kafka.topics.join(", "))),
    );
    lines.extend(
        config.sources.iter().filter_map(|(name, source)| Some(describe_pull_source(name, source.pull.as_ref()?))),
    );
    escape_lines(lines)
}

fn describe_model(spec: &ModelSpec) -> String {
    let windows: Vec<&str> = spec.windows.iter().map(|window| window.name.as_str()).collect();
    let parts = [
        Some(format!("classes {}", spec.classes.join(", "))),
        spec.positive.map(|class| format!("positive {}", spec.class_name(class))),
        spec.get_default_threshold().map(|threshold| format!("threshold {threshold}")),
        (spec.positive_score == PositiveScore::Low).then(|| "a low score is positive".into()),
        Some(format!("windows {}", windows.join(", "))),
        Some(format!("horizon {}", format_duration(spec.horizon))),
        spec.default_outcome.map(|default| match default {
            DefaultOutcome::Class(class) => format!("default outcome {}", spec.class_name(class)),
            DefaultOutcome::Prediction => "default outcome @prediction".into(),
        }),
        Some(format!("sliced by {}", spec.dimensions.join(", "))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// The line of the source `name` in the description of a config. It omits a command's arguments.
fn describe_pull_source(name: &str, config: &PullConfig) -> String {
    let action = match &config.kind {
        PullKind::Path { path, .. } if path.exists() => format!("reads {}", path.display()),
        PullKind::Path { path, .. } => format!("reads {} (which does not exist)", path.display()),
        PullKind::Command(command) => {
            format!("runs {} with a timeout of {}", command.program, format_duration(command.timeout))
        }
    };
    format!("  source {name}: {action}, every {}", format_duration(config.interval))
}

/// The decoded event and the fields of the record at `location`.
pub(super) fn describe_record(location: &str, trace: &RecordTrace, models: &ModelSpecs) -> String {
    let (model, fields, event) = match &trace.result {
        TraceResult::Decoded { model, fields, event } => (model, fields, event),
        TraceResult::Skipped(kind) => return format!("\n{}: {kind}, skipped\n", escape_controls(location)),
    };
    let description = match event.zip(models.get(model)) {
        Some((event, spec)) => describe_event(&event, spec),
        None => "changes nothing".into(),
    };
    let fields = fields.iter().map(|(field, path, value)| format!("  {field:<14} {value}  from `{path}`"));
    let lines = [String::new(), format!("{location}: model {model}, {description}")].into_iter().chain(fields);
    escape_lines(lines)
}

fn describe_event(event: &Event, spec: &ModelSpec) -> String {
    let sides =
        [("predicted", event.predicted), ("outcome", event.actual)].into_iter().filter(|&(_, class)| class != NO_CLASS);
    let mut parts: Vec<String> = sides.map(|(side, class)| format!("{side} {}", spec.class_name(class))).collect();
    parts.push(if event.has_flag(Event::MISSING_TIME) {
        "no time".into()
    } else {
        format!("at {}", format_time(event.time))
    });
    parts.join(", ")
}

/// Verifies the stored state in `directory` against `config`, and lists the changes that `config` would make to it.
pub(super) fn describe_data_directory(directory: &Path, config: &Config) -> anyhow::Result<String> {
    let (aggregator, recovery) = verify_data_directory(directory, config.memory_limit)?
        .with_context(|| format!("{} has no stored state", directory.display()))?;
    aggregator.check_settings(&config.models, &[])?;
    anyhow::ensure!(
        recovery.missing_bytes == 0,
        "{}: the journal lacks {} bytes that had been acknowledged",
        directory.display(),
        recovery.missing_bytes
    );
    let mut lines = vec![format!("{} is whole, as of {}.", directory.display(), format_time(aggregator.time.now))];
    lines.extend(aggregator.describe_settings_change(&config.models).iter().map(|change| format!("  {change}")));
    Ok(escape_lines(lines))
}
