//! The metrics of pull sources.

use std::collections::BTreeMap;

use super::exposition::{ExpositionWriter, MetricSpec, to_seconds_or_nan};
use crate::source::pull::status::PullStatus;

const PULL_METRICS: [MetricSpec<PullStatus>; 4] = [
    ("pull_failing", "1 if the last run of a `path` or `command` source failed.", |status| {
        f64::from(status.error.is_some())
    }),
    ("pull_failed_runs_total", "Runs of a pull source that failed.", |status| status.failed_run_count as f64),
    ("pull_last_success_timestamp_seconds", "When the last successful run of a pull source started.", |status| {
        to_seconds_or_nan(status.last_success_time)
    }),
    ("pull_pending_files", "Files that are not read yet, because they may still be written.", |status| {
        status.pending_file_count as f64
    }),
];

/// Writes the metrics of `statuses`, which are keyed by source name.
pub(super) fn write_pull_sources(writer: &mut ExpositionWriter, statuses: &BTreeMap<String, PullStatus>) {
    for (name, help, compute) in PULL_METRICS {
        let mut family = writer.begin_family(name, help);
        for (source, status) in statuses {
            family.add_sample(&[("source", source)], &[], compute(status));
        }
    }
}
