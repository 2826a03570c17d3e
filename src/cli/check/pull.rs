//! `recallmon check --pull`: fetches what a pull source would read on its first run.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, anyhow};

use crate::config::Config;
use crate::config::pull::PullKind;
use crate::source::pull::command::{FetchPeriod, run_command};
use crate::source::pull::listing::list_files;
use crate::source::pull::stop_signal::StopSignal;
use crate::util::clock::get_wall_time;

/// The files to check.
pub(super) struct PulledSamples {
    pub paths: Vec<PathBuf>,
    /// Holds a command's output until it is dropped.
    _output_directory: Option<tempfile::TempDir>,
}

/// Returns the files that the source `name` follows, or its command's output as a file.
pub(super) fn fetch_samples(config: &Config, name: &str) -> anyhow::Result<PulledSamples> {
    let pull_config = config.sources.get(name).and_then(|source| source.pull.as_ref());
    match &pull_config.with_context(|| format!("--pull: {name:?} is not a source with `path` or `command`"))?.kind {
        PullKind::Path { path, .. } => {
            let files: Vec<PathBuf> = list_files(path)?.into_iter().map(|file| file.path).collect();
            anyhow::ensure!(!files.is_empty(), "{}: the directory holds no files", path.display());
            Ok(PulledSamples { paths: files, _output_directory: None })
        }
        PullKind::Command(command) => {
            let output_directory = tempfile::tempdir()?;
            let output_path = output_directory.path().join("output");
            let (stop_signal, _stop_guard) = StopSignal::new();
            let period = FetchPeriod { since: 0, until: get_wall_time() };
            run_command(command, period, &File::create(&output_path)?, &tempfile::tempfile()?, &stop_signal)
                .map_err(|error| anyhow!("source {name}: {}", error.format_with_stderr()))?;
            Ok(PulledSamples { paths: vec![output_path], _output_directory: Some(output_directory) })
        }
    }
}
