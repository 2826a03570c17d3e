//! Formats the alarm transitions and the measures that the demo prints.

use crate::daemon::handle::DaemonHandle;
use crate::engine::{ModelView, SegmentKey};
use crate::report::{ModelStatus, format_measure, summarize_status};

const METRICS_INTERVAL_STEPS: i64 = 20;

/// Remembers the alarm state, to report its transitions.
#[derive(Default)]
pub(crate) struct DemoReporter {
    was_collapsed: bool,
}

impl DemoReporter {
    /// Returns a line if the alarm fired or cleared, and a line of measures every [`METRICS_INTERVAL_STEPS`] steps.
    pub(crate) fn format_updates(&mut self, daemon: &DaemonHandle, step: i64) -> String {
        let report = daemon.shared.build_report();
        let Some(model) = report.models.iter().find(|model| model.spec.outcomes_of.is_none()) else {
            return String::new();
        };
        let (status, message) = summarize_status(model);
        let is_collapsed = status == ModelStatus::Collapsed;
        let alarm = match (std::mem::replace(&mut self.was_collapsed, is_collapsed), is_collapsed) {
            (false, true) => format!("  ALARM: {message}\n"),
            (true, false) => "  The alarm has cleared.\n".into(),
            _ => String::new(),
        };
        if step % METRICS_INTERVAL_STEPS == 0 { alarm + &format_metrics(model) } else { alarm }
    }
}

/// The accuracy and both recalls in the shortest window.
fn format_metrics(model: &ModelView) -> String {
    let matrix = model.build_matrix(&model.windows[0], SegmentKey::OVERALL);
    let [accuracy, legit, fraud] =
        [matrix.accuracy(), matrix.get_one_vs_rest(0).recall(), matrix.get_one_vs_rest(1).recall()].map(format_measure);
    format!("  last 10s: accuracy {accuracy}   recall of legit {legit}   recall of fraud {fraud}\n")
}
