//! Reports the backfilled outcomes that are too old to appear in a window.

use indexmap::IndexMap;

use crate::cli::escape_lines;
use crate::report::format_thousands;
use crate::source::response::BackfillStats;

/// The number of outcomes sent, and how many of them are older than each window.
#[derive(Default)]
pub(super) struct OutcomeAgeStats {
    outcome_count: u64,
    /// By model name, then by window name.
    out_of_window_counts: IndexMap<String, IndexMap<String, u64>>,
}

impl OutcomeAgeStats {
    /// Adds the counts of one response.
    pub(super) fn add_stats(&mut self, stats: BackfillStats) {
        self.outcome_count += stats.outcome_count;
        for (model, window, count) in stats.out_of_window_counts {
            *self.out_of_window_counts.entry(model).or_default().entry(window).or_default() += count;
        }
    }

    /// Returns an empty string if every outcome is within every window.
    pub(super) fn format_summary(&self, has_known_at: bool) -> String {
        let mut lines = Vec::new();
        for (model, windows) in &self.out_of_window_counts {
            if windows.values().any(|&count| count > 0) {
                let counts: Vec<String> = windows
                    .iter()
                    .map(|(window, count)| format!("{} older than {window}", format_thousands(count)))
                    .collect();
                lines.push(format!("  model {model}: {}", counts.join(", ")));
            }
        }
        if lines.is_empty() {
            return String::new();
        }
        let outcome_count = format_thousands(self.outcome_count);
        lines.insert(0, format!("Of {outcome_count} outcomes, some are too old to show in a window:"));
        if !has_known_at {
            lines.push("To date an export by its arrival, pass --known-at now when you first send it.".into());
        }
        escape_lines(lines)
    }
}
