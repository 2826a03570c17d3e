//! The progress bar of the commands that read files.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::cli::print_stderr;
use crate::source::file::inputs::InputFile;

/// A shorter run shows no progress bar.
const PROGRESS_BAR_DELAY: Duration = Duration::from_millis(500);

/// A progress bar on stderr, which is cleared on drop.
pub(crate) struct ProgressReporter {
    /// `None` if stderr is not a terminal.
    bar: Option<ProgressBar>,
}

impl ProgressReporter {
    /// The bar's length is the total size of `inputs`. If one is a pipe, only the throughput is shown.
    pub(crate) fn new(inputs: &[InputFile]) -> Self {
        if !std::io::stderr().is_terminal() {
            return Self { bar: None };
        }
        let total_bytes: Option<u64> = inputs.iter().map(|input| input.size_bytes).sum();
        let template = match total_bytes {
            Some(_) => "{wide_bar} {bytes} of {total_bytes}, {eta} left",
            None => "{bytes} read, {bytes_per_sec}",
        };
        let bar = ProgressBar::with_draw_target(total_bytes, ProgressDrawTarget::stderr())
            .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        Self { bar: Some(bar) }
    }

    /// Moves the bar to `bytes_read`, once [`PROGRESS_BAR_DELAY`] has elapsed.
    pub(crate) fn set_position(&self, bytes_read: u64) {
        if let Some(bar) = &self.bar
            && bar.elapsed() > PROGRESS_BAR_DELAY
        {
            bar.set_position(bytes_read);
        }
    }

    /// Writes `line` to stderr above the bar, with control characters escaped.
    pub(crate) fn print_line(&self, line: &str) {
        match &self.bar {
            Some(bar) => bar.suspend(|| print_stderr(line)),
            None => print_stderr(line),
        }
    }
}
