//! Renders a state as Prometheus text, and compares the series of two states.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::inputs::{CONFIG, create_clock};
use crate::cluster::protocol::message::{decode_message, encode_message};
use crate::daemon::shared::SharedState;
use crate::report::{Report, ReportFormat};
use crate::storage::state::durable::DurableState;
use crate::util::time::Millis;

/// Sums of floating-point numbers depend on the order of their terms.
const RELATIVE_TOLERANCE: f64 = 1e-9;

/// Sample values, by metric name (without the `recallmon_` prefix) and labels.
pub(super) type Series = BTreeMap<String, f64>;

/// Series that may differ between two runs.
pub(super) struct Exception {
    /// Each matches the series whose name and labels start with it.
    pub prefixes: &'static [&'static str],
    /// The largest allowed absolute difference. With `None`, the series are not compared, and may be missing.
    pub tolerance: Option<f64>,
    pub reason: &'static str,
}

impl Exception {
    /// `difference` is `None` if the series `name` is missing on one side.
    fn allows_difference(&self, name: &str, difference: Option<f64>) -> bool {
        self.prefixes.iter().any(|prefix| name.starts_with(prefix))
            && self.tolerance.is_none_or(|tolerance| difference.is_some_and(|difference| difference <= tolerance))
    }
}

/// Renders `report` as Prometheus text, and parses the samples.
pub(super) fn render_report(report: Report) -> Series {
    let parse_sample = |line: &str| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        (series.trim_start_matches("recallmon_").to_owned(), value.parse().unwrap())
    };
    report.render(ReportFormat::Prometheus).lines().filter(|line| !line.starts_with('#')).map(parse_sample).collect()
}

/// The series that a daemon with `state` serves, `elapsed` milliseconds after the start.
pub(super) fn render_state(state: &DurableState, elapsed: Millis) -> Series {
    let copy = decode_message(&encode_message(state)).unwrap();
    render_report(SharedState::new(copy, CONFIG.clone(), Arc::new(create_clock(elapsed))).build_report())
}

/// Describes each series that is missing on one side or has different values, unless one of `exceptions` allows it.
pub(super) fn list_differences(expected: &Series, actual: &Series, exceptions: &[Exception]) -> Vec<String> {
    let is_equal = |name: &String| match (expected.get(name), actual.get(name)) {
        (Some(left), Some(right)) => {
            left.total_cmp(right).is_eq() || (left - right).abs() <= RELATIVE_TOLERANCE * left.abs().min(right.abs())
        }
        _ => false,
    };
    let is_excepted = |name: &String| {
        let difference = expected.get(name).zip(actual.get(name)).map(|(left, right)| (left - right).abs());
        exceptions.iter().any(|exception| exception.allows_difference(name, difference))
    };
    let names: BTreeSet<&String> = expected.keys().chain(actual.keys()).collect();
    names
        .into_iter()
        .filter(|name| !is_equal(name) && !is_excepted(name))
        .map(|name| format!("{name}: expected {:?}, actual {:?}", expected.get(name), actual.get(name)))
        .collect()
}
