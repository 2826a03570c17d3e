//! `recallmon backfill`

mod outcome_ages;
mod retraction_summary;
mod upload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;

use self::retraction_summary::format_retraction_summary;
use self::upload::{UploadSummary, Uploader};
use super::input::FileFieldArgs;
use super::{DEFAULT_ADDRESS, EXIT_REJECTED, EXIT_SUCCESS, print_stdout};
use crate::config::{Config, DecodeFlags, ModelFlags};
use crate::decode::{DecodeContext, IdHasher};
use crate::report::format_thousands;
use crate::source::backfill::client::BackfillClient;
use crate::source::file::inputs::InputFile;
use crate::types::retraction::RetractionScope;
use crate::util::clock::get_wall_time;
use crate::util::time::{Millis, parse_duration};

/// Send files to a running daemon, which reads them with its own config
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  recallmon backfill labels.csv --field outcome=label --known-at now
  recallmon backfill labels.csv --field outcome=label --retract
  recallmon backfill export/ --source chargebacks --url https://recallmon.internal:10172

The write token is read from RECALLMON_WRITE_TOKEN. Running the same command again is safe.
Exit status: 0; 1 if a record was rejected, or could not be withdrawn; 2 if it could not finish, or no record was read.")]
pub(crate) struct BackfillArgs {
    /// Files or directories in any form that eval reads; - is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The daemon
    #[arg(long, value_name = "URL", default_value = DEFAULT_ADDRESS)]
    url: String,
    /// Send as this source, with its settings in the daemon's config
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// When the outcomes became known, such as now [default: each record's time]
    #[arg(long, value_name = "TIME")]
    known_at: Option<String>,
    /// Withdraw the files' events, as if they had never been sent; give the flags that they were sent with
    #[arg(long)]
    retract: bool,
    /// With --retract, withdraw an event even if another file or request sent it too
    #[arg(long, requires = "retract")]
    all_copies: bool,
    /// How long to keep trying while the daemon is down or busy
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    retry_for: Millis,
    /// Read the write token from this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    #[command(flatten)]
    file_fields: FileFieldArgs,
    #[command(flatten)]
    decode_flags: DecodeFlags,
}

impl BackfillArgs {
    /// Sends the files, and prints a summary of the daemon's responses.
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        // The daemon applies the other flags; the client needs only the time zone.
        let local_flags = DecodeFlags { timezone: self.decode_flags.timezone.clone(), ..DecodeFlags::default() };
        let config = Config::parse("", &ModelFlags { decode_flags: local_flags, ..ModelFlags::default() })?;
        let known_at = self.known_at.as_deref().map(|text| parse_known_at(text, &config)).transpose()?;
        let mut inputs = InputFile::expand_arguments(&self.files, None, &[])?;
        self.file_fields.apply_to(&mut inputs)?;
        let retry_timeout = Duration::from_millis(self.retry_for as u64);
        let token = super::token::read_token(self.token_file.as_deref(), "RECALLMON_WRITE_TOKEN")?;
        let client = BackfillClient::new(&self.url, token, self.ca_file.as_deref(), retry_timeout)?;
        let scope = if self.all_copies { RetractionScope::AllCopies } else { RetractionScope::Delivery };
        let client = client.with_retraction(self.retract.then_some(scope));
        let UploadSummary { read_summary, outcome_ages, retraction_report } =
            Uploader::new(&self, &inputs, client, known_at)?.send_inputs(&config)?;

        let has_rejections = read_summary.print_rejections();
        let totals = &read_summary.file_summary.totals;
        if self.retract {
            print_stdout(&format_retraction_summary(&retraction_report, totals.count_rejected()))?;
            let has_failures = retraction_report.counts.keys().any(|result| result.is_failure());
            return Ok(if has_rejections || has_failures { EXIT_REJECTED } else { EXIT_SUCCESS }.into());
        }
        print_stdout(&format!(
            "{} records were accepted, {} rejected.\n",
            format_thousands(totals.accepted_count),
            format_thousands(totals.count_rejected())
        ))?;
        print_stdout(&outcome_ages.format_summary(known_at.is_some()))?;
        Ok(if has_rejections { EXIT_REJECTED } else { EXIT_SUCCESS }.into())
    }
}

fn parse_known_at(text: &str, config: &Config) -> anyhow::Result<Millis> {
    if text == "now" {
        return Ok(get_wall_time());
    }
    DecodeContext::new(config, IdHasher::generate_ephemeral(), [])
        .parse_time(text)
        .context("--known-at is not a time; write now or 2026-11-02T10:00:00Z")
}
