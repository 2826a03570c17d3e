//! `recallmon check`

mod describe;
mod pull;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use parking_lot::Mutex;

use self::describe::{describe_config, describe_data_directory, describe_record};
use super::input::{DecodeJob, DiagnosticLog, FileFieldArgs, ReadSummary};
use super::{ConfigArgs, DEFAULT_ADDRESS, EXIT_REJECTED, EXIT_SUCCESS, print_stderr, print_stdout};
use crate::daemon::notifier::webhook::Webhook;
use crate::daemon::server::SecurityConfig;
use crate::decode::{DecodeContext, DecodeOutput, Decoder, IdHasher, MAX_CLOCK_SKEW};
use crate::report::format_thousands;
use crate::source::file::FileBlock;
use crate::source::kafka;
use crate::source::write_batch::SourceTotals;
use crate::util::clock::get_wall_time;
use crate::util::time::Millis;

/// Validate a config, and show how sample records would be read
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  recallmon check --config recallmon.toml
  head -3 predictions.jsonl | recallmon check --config recallmon.toml -
  recallmon check --config recallmon.toml --topic predictions
  recallmon check --config recallmon.toml --pull labels
  recallmon check --config recallmon.toml --data-dir backup/")]
pub(crate) struct CheckArgs {
    /// Files of sample records; - is stdin
    #[arg(value_name = "SAMPLE")]
    samples: Vec<PathBuf>,
    /// Read the samples as this source or topic of the config
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Sample the latest records of this Kafka topic, without moving any offset; repeatable
    #[arg(long = "topic", value_name = "NAME")]
    topics: Vec<String>,
    /// Read this source's `path`, or run its `command` as for the first time, without storing anything
    #[arg(long, value_name = "NAME", conflicts_with_all = ["samples", "source"])]
    pull: Option<String>,
    /// Show this many records of each sample; all of a file's are checked
    #[arg(long, value_name = "N", default_value_t = 20)]
    show: usize,
    /// Also verify this data directory, such as a backup, and that the config fits it
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Send a test message to the webhook
    #[arg(long)]
    notify: bool,
    #[command(flatten)]
    file_fields: FileFieldArgs,
    #[command(flatten)]
    config_args: ConfigArgs,
}

impl CheckArgs {
    /// Validates the config, then the webhook, the data directory, the samples and the topics, if any are requested.
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        let config = self.config_args.load_config()?;
        let source = config.validate_source_name(self.source.as_deref())?.or(self.pull.as_deref());
        if let Some(kafka_config) = &config.kafka {
            kafka::client::validate_properties(kafka_config)?;
        }
        SecurityConfig::new(&config.access, DEFAULT_ADDRESS.parse()?)?;
        let webhook = Webhook::load(&config)?;
        print_stdout(&describe_config(&config))?;
        if self.notify {
            let webhook =
                webhook.context("--notify needs a webhook; set `webhook.url_file` or RECALLMON_WEBHOOK_URL")?;
            webhook.send_test_message()?;
            print_stdout(&format!("The webhook accepted a test message in the format {}.\n", webhook.get_format()))?;
        }
        if let Some(directory) = &self.data_dir {
            print_stdout(&describe_data_directory(directory, &config)?)?;
        }
        let context = DecodeContext::new(&config, IdHasher::generate_ephemeral(), []);
        let max_event_time = get_wall_time() + MAX_CLOCK_SKEW;
        let pulled = self.pull.as_deref().map(|name| pull::fetch_samples(&config, name)).transpose()?;
        let samples = pulled.as_ref().map_or(&self.samples, |pulled| &pulled.paths);
        let job = DecodeJob {
            paths: samples,
            file_fields: &self.file_fields,
            decode_context: &context,
            source,
            max_event_time,
            thread_count: 1,
        };
        let diagnostic_log = DiagnosticLog::default();
        let summary = self.check_files(&job, &diagnostic_log)?;
        let mut totals = summary.file_summary.totals.clone();
        for topic in &self.topics {
            self.check_topic(topic, &context, max_event_time, &mut totals)?;
        }
        if !samples.is_empty() || !self.topics.is_empty() {
            print_stdout(&format!(
                "\n{} records would be accepted, {} rejected.\n",
                format_thousands(totals.accepted_count),
                format_thousands(totals.count_rejected())
            ))?;
        }
        summary.print_rejections();
        let has_ambiguous_score = diagnostic_log.print_diagnostics().has_ambiguous_score;
        Ok(if totals.count_rejected() > 0 || has_ambiguous_score { EXIT_REJECTED } else { EXIT_SUCCESS }.into())
    }

    /// Decodes all records of `job`, and prints the first `--show` of each file.
    fn check_files(&self, job: &DecodeJob, diagnostic_log: &DiagnosticLog) -> anyhow::Result<ReadSummary> {
        let models = &job.decode_context.config().models;
        let descriptions_by_file = Mutex::new(BTreeMap::<usize, Vec<String>>::new());
        let configure_decoder = |decoder: &mut Decoder| {
            decoder.set_trace_limit(self.show);
            decoder.collect_diagnostics();
        };
        let consume_output = |block: &FileBlock, output: &mut DecodeOutput| {
            diagnostic_log.add_block(block, output, models);
            let mut descriptions_by_file = descriptions_by_file.lock();
            let descriptions = descriptions_by_file.entry(block.file_index).or_default();
            for trace in output.traces.iter().take(self.show - descriptions.len()) {
                descriptions.push(describe_record(&block.format_location(trace.position), trace, models));
            }
        };
        let summary = job.run(configure_decoder, consume_output)?;
        print_stdout(&descriptions_by_file.into_inner().into_values().flatten().collect::<String>())?;
        Ok(summary)
    }

    /// Prints the latest `--show` records of `topic`, and adds their counts to `totals`.
    fn check_topic(
        &self,
        topic: &str,
        context: &DecodeContext,
        max_event_time: Millis,
        totals: &mut SourceTotals,
    ) -> anyhow::Result<()> {
        let kafka_config = context.config().kafka.as_ref().context("--topic needs `[kafka]` in the config")?;
        let records = kafka::sample::sample_topic(kafka_config, topic, self.show, context, max_event_time)?;
        if records.is_empty() {
            print_stdout(&format!("\nTopic {topic} holds no records.\n"))?;
        }
        for (position, output) in records {
            let location = format!("{topic}, {position}");
            totals.add_counts(output.accepted_count, &output.rejections.counts);
            for trace in &output.traces {
                print_stdout(&describe_record(&location, trace, &context.config().models))?;
            }
            for sample in output.rejections.samples.iter().chain(&output.warnings.samples) {
                print_stderr(&format!("{location}: {sample}"));
            }
        }
        Ok(())
    }
}
