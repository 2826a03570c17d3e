//! `recallmon eval`

mod explain;
mod gate;
mod ids;

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, ensure};

use self::explain::{
    ColumnCatalog, DENSE_COLUMN_SAMPLE_INTERVAL, RootCauseJob, SPARSE_COLUMN_SAMPLE_INTERVAL, copy_pipes_to_files,
};
use self::gate::QualityGate;
use self::ids::IdTextStore;
use super::input::{DecodeJob, DiagnosticLog, FileFieldArgs};
use super::{ConfigArgs, EXIT_GATE_FAILED, EXIT_REJECTED, EXIT_SUCCESS, print_stderr, print_stdout};
use crate::batch::engine::BatchEngine;
use crate::batch::partial_aggregate::ReportOptions;
use crate::decode::{DecodeContext, IdHasher, MAX_CLOCK_SKEW};
use crate::engine::ModelView;
use crate::report::{Report, ReportFormat, ReportOrigin, colorize, format_thousands, write_misclassifications};
use crate::stats::UndefinedReason;
use crate::storage::spill_files::SpillDirectory;
use crate::types::event::Event;
use crate::util::clock::get_wall_time;
use crate::util::system::get_core_count;
use crate::util::time::{DAY, HOUR, MINUTE, Millis, SECOND, parse_duration};

/// The limit on the timeline's buckets with `--every`.
const MAX_TIME_BUCKETS: Millis = 10_000;
/// The limit on the buckets of an HTML report without `--every`.
const MAX_CHART_BUCKETS: Millis = 60;

/// Evaluate log files with the daemon's engine
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  recallmon eval scored.csv --field score=anomaly_score --field outcome=label
  recallmon eval predictions.jsonl outcomes.jsonl --classes fraud,legit --positive fraud --horizon 60d
  recallmon eval log/ --every 1d --errors wrong.csv
  recallmon eval log/ --explain-since 2026-11-02
  recallmon eval log/ --format html > report.html
  recallmon eval holdout.parquet --fail-under recall=0.8 --fail-under gmean_lower=0.75

Exit status: 0; 1 if a record was rejected or ids are reused; 2 if it could not run; 3 if a --fail-under gate failed.")]
pub(crate) struct EvalArgs {
    /// Predictions and outcomes, in any order; - is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Report as of this time, leaving out later events [default: the latest event's]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    #[arg(long, value_enum, default_value = "table")]
    format: ReportFormat,
    /// Print every section of the table [default: what fits one screen]
    #[arg(long)]
    full: bool,
    /// Add a timeline by prediction time, in periods of this length, such as 1d [default for html: up to 60 periods]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    every: Option<Millis>,
    /// Search every column for the slice that explains a drop in recall since this time [default: since each open collapse]
    #[arg(long, value_name = "TIME")]
    explain_since: Option<String>,
    /// Write the misclassified cases to this file as CSV
    #[arg(long, value_name = "FILE")]
    errors: Option<PathBuf>,
    /// Fail if a measure is under a floor or undefined: recall=0.8, recall:CLASS=0.8, gmean_lower=0.7
    #[arg(long, value_name = "MEASURE=FLOOR")]
    fail_under: Vec<QualityGate>,
    /// Read the files as this source or topic of the config
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    #[command(flatten)]
    file_fields: FileFieldArgs,
    #[command(flatten)]
    config_args: ConfigArgs,
}

impl EvalArgs {
    /// Joins and aggregates the files, prints the report, and applies the gates.
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        let config = self.config_args.load_config()?;
        let source = config.validate_source_name(self.source.as_deref())?;
        let mut context = DecodeContext::new(&config, IdHasher::generate_ephemeral(), []);
        context.retains_id_text = self.errors.is_some();
        let parse_time_flag = |flag: &str, text: Option<&str>| {
            let format_error = || format!("{flag} is not a time; write 2026-11-02T10:00:00Z");
            text.map(|text| context.parse_time(text).with_context(format_error)).transpose()
        };
        let cutoff_time = parse_time_flag("--at", self.at.as_deref())?;
        let explain_since = parse_time_flag("--explain-since", self.explain_since.as_deref())?;
        let engine = BatchEngine::new(
            config.models.clone(),
            get_core_count(),
            Arc::new(SpillDirectory::temporary()),
            config.memory_limit as usize,
        );
        let job = DecodeJob {
            paths: &self.files,
            file_fields: &self.file_fields,
            decode_context: &context,
            source,
            max_event_time: cutoff_time.unwrap_or(0).max(get_wall_time()) + MAX_CLOCK_SKEW,
            thread_count: get_core_count(),
        };
        let id_texts = IdTextStore::default();
        let diagnostic_log = DiagnosticLog::default();
        let columns = ColumnCatalog::default();
        let mut inputs = job.list_inputs()?;
        let (_pipe_copies, column_sample_interval) = match explain_since {
            Some(_) => (copy_pipes_to_files(&mut inputs)?, DENSE_COLUMN_SAMPLE_INTERVAL),
            None => (Vec::new(), SPARSE_COLUMN_SAMPLE_INTERVAL),
        };
        let summary = job.run_on_inputs(
            &inputs,
            |decoder| {
                decoder.collect_diagnostics();
                decoder.sample_columns(column_sample_interval);
            },
            |block, output| {
                columns.add_block(block, output);
                diagnostic_log.add_block(block, output, &config.models);
                if let Some(cutoff_time) = cutoff_time {
                    output.batch.retain(|event| event.time <= cutoff_time || event.has_flag(Event::MISSING_TIME));
                }
                id_texts.add_batch(&output.batch);
                engine.load_batch(&mut output.batch, output.dictionary_version, block.get_read_position());
            },
        )?;

        let has_rejections = summary.print_rejections();
        let diagnostics = diagnostic_log.print_diagnostics();
        ensure!(
            !diagnostics.has_ambiguous_score,
            "the meaning of `score` is ambiguous, so no measure is defined; set --score-type, or map the label with --field"
        );

        let report_time = cutoff_time.or_else(|| engine.find_max_event_time());
        let time_span = report_time.zip(engine.find_min_prediction_time()).map_or(0, |(end, start)| end - start);
        ensure!(
            explain_since.is_none() || report_time.is_some(),
            "--explain-since needs predictions that have a `time`"
        );
        let now = report_time.unwrap_or(0);
        let options = ReportOptions {
            now,
            has_search_request: explain_since.is_some(),
            bucket_duration: self.resolve_bucket_width(time_span)?,
            collect_misclassifications: self.errors.is_some(),
        };
        let (mut models, samples) = engine
            .into_views(options)
            .context("cases cannot be spilled to disk; set TMPDIR to a directory with free space")?;
        RootCauseJob { first_pass: &job, inputs: &inputs, columns, samples, since: explain_since, now }
            .explain_models(&mut models)?;
        if models.iter().all(|model| model.counters.has_only_predictions()) {
            print_stderr(
                "no record has an `outcome`; add the file of outcomes, or name their field with --field outcome=NAME",
            );
        }
        if let Some(path) = &self.errors {
            export_misclassifications(path, &mut models, &id_texts)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let reused_id_errors = list_reused_id_errors(&models);
        let mut gate_failures = Vec::new();
        for gate in &self.fail_under {
            for model in &models {
                gate_failures.extend(gate.list_failures(model, &diagnostics)?);
            }
        }
        let origin = ReportOrigin::Files(summary.file_summary);
        self.print_report(Report::new(report_time, models, origin, config.max_series))?;
        for message in reused_id_errors.iter().chain(&gate_failures) {
            print_stderr(message);
        }
        let exit_code = if !gate_failures.is_empty() {
            EXIT_GATE_FAILED
        } else if has_rejections || !reused_id_errors.is_empty() {
            EXIT_REJECTED
        } else {
            EXIT_SUCCESS
        };
        Ok(exit_code.into())
    }

    fn print_report(&self, report: Report) -> std::io::Result<()> {
        let is_short_table = self.format == ReportFormat::Table && !self.full;
        let text = if is_short_table { report.render_short_table() } else { report.render(self.format) };
        let uses_color =
            self.format == ReportFormat::Table && AutoStream::choice(&std::io::stdout()) != ColorChoice::Never;
        print_stdout(&if uses_color { colorize(&text) } else { text })
    }

    /// The width of the timeline's buckets for events that cover `time_span`. `None` if the report has no timeline.
    fn resolve_bucket_width(&self, time_span: Millis) -> anyhow::Result<Option<Millis>> {
        let is_valid = |width: Millis| width >= SECOND && time_span / width < MAX_TIME_BUCKETS;
        ensure!(
            self.every.is_none_or(is_valid),
            "--every must be at least 1s, and cut the log into at most {MAX_TIME_BUCKETS} periods"
        );
        Ok(self.every.or_else(|| (self.format == ReportFormat::Html).then(|| choose_bucket_width(time_span))))
    }
}

/// Writes the misclassifications of `models` to `path` as CSV, and removes them so that the report omits them.
fn export_misclassifications(path: &Path, models: &mut [ModelView], id_texts: &IdTextStore) -> anyhow::Result<()> {
    id_texts.restore_id_texts(models);
    write_misclassifications(models, BufWriter::new(File::create(path)?))?;
    for model in models {
        model.misclassifications = Vec::new();
    }
    Ok(())
}

/// One message for each model whose ids are reused.
fn list_reused_id_errors(models: &[ModelView]) -> Vec<String> {
    let format_error = |model: &ModelView| {
        let discarded_count = format_thousands(model.counters.id_reuse.discarded);
        format!("model {}: {discarded_count} predictions were discarded; {}", model.name, UndefinedReason::ReusedIds)
    };
    models.iter().filter(|model| model.counters.has_reused_ids()).map(format_error).collect()
}

/// The shortest round width that divides `time_span` into at most [`MAX_CHART_BUCKETS`] buckets.
fn choose_bucket_width(time_span: Millis) -> Millis {
    const WEEK: Millis = 7 * DAY;
    const ROUND_WIDTHS: [(Millis, &[Millis]); 4] = [
        (SECOND, &[1, 2, 5, 10, 15, 30]),
        (MINUTE, &[1, 2, 5, 10, 15, 30]),
        (HOUR, &[1, 2, 3, 6, 12]),
        (DAY, &[1, 2, 3]),
    ];
    let min_width = time_span / MAX_CHART_BUCKETS;
    let mut widths = ROUND_WIDTHS.into_iter().flat_map(|(unit, counts)| counts.iter().map(move |count| count * unit));
    widths.find(|&width| width >= min_width).unwrap_or((min_width / WEEK + 1) * WEEK)
}
