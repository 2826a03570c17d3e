//! Windows of pairs: sliding and last-N windows for the daemon, and fixed windows for a complete log.

pub(crate) mod aggregate;
pub(crate) mod fixed;
pub(crate) mod last_n;
pub(crate) mod sliding;

use self::aggregate::WindowAggregate;
use self::last_n::LastNWindow;
use self::sliding::SlidingWindow;
use super::change::group::{ChangeGroup, GroupedCase};
use super::change::{Multiplicity, Pair, PairChange, Prediction};
use super::dictionary::SegmentKey;
use crate::types::model::{ClassIndex, ModelSpec, WindowKind};
use crate::util::time::Millis;

/// One time range of a window, with the whole model's confusion matrix in it.
pub(crate) struct TimeBucket {
    pub time_range: std::ops::Range<Millis>,
    pub aggregate: WindowAggregate,
}

/// The contents of a window at one moment. `buckets` is empty unless requested.
#[derive(Default)]
pub(crate) struct WindowSnapshot {
    pub aggregate: WindowAggregate,
    pub buckets: Vec<TimeBucket>,
}

/// One of a daemon's windows.
pub(crate) struct Window {
    pub kind: WindowKind,
    pub state: WindowState,
}

/// The pairs of a [`Window`], stored as its kind requires.
pub(crate) enum WindowState {
    Sliding(Box<SlidingWindow>),
    LastN(LastNWindow),
}

/// Returns the time by which a window of `kind` selects the pair.
#[inline(always)]
fn get_window_time(kind: WindowKind, prediction: &Prediction, pair: Pair) -> Millis {
    if matches!(kind, WindowKind::OutcomeTime { .. }) { pair.outcome_time } else { prediction.time }
}

/// Applies `changes` to `window`, with one bucket lookup for each run of additions to the same bucket.
fn apply_to_sliding_window(window: &mut SlidingWindow, kind: WindowKind, changes: &[PairChange], spec: &ModelSpec) {
    let mut remaining = changes;
    while let [(prediction, pair, delta), later @ ..] = remaining {
        let time = get_window_time(kind, prediction, *pair);
        let is_applicable = *delta == Multiplicity::ADD
            || window.contains_pair(time, |aggregate| aggregate.contains_pair(prediction, pair.actual, spec));
        if !is_applicable {
            remaining = later;
            continue;
        }
        let bucket_times = window.compute_bucket_time_range(time);
        let extends_run = |(prediction, pair, delta): &&PairChange| {
            *delta == Multiplicity::ADD && bucket_times.contains(&get_window_time(kind, prediction, *pair))
        };
        let (run, rest) = remaining.split_at(1 + later.iter().take_while(extends_run).count());
        window.update_bucket(time, |aggregate| aggregate.apply_pair_changes(run, spec));
        remaining = rest;
    }
}

impl WindowAggregate {
    /// Adds the score of each case of `group` to the histogram.
    pub(crate) fn add_group_scores(&mut self, group: ChangeGroup, actual: ClassIndex) {
        for case in group.cases {
            self.update_score_histogram(
                &Prediction { score: case.score, ..*group.prediction },
                actual,
                Multiplicity::ADD,
            );
        }
    }
}

impl Window {
    /// Creates an empty window that ends at `now`. Panics for [`WindowKind::All`].
    pub(crate) fn new(kind: WindowKind, spec: &ModelSpec, now: Millis) -> Self {
        let state = match kind {
            WindowKind::OutcomeTime { length } => WindowState::Sliding(Box::new(SlidingWindow::new(length, 0, now))),
            WindowKind::PredictionTime { length, offset } => {
                WindowState::Sliding(Box::new(SlidingWindow::new(length, offset, now)))
            }
            WindowKind::LastN { count } => WindowState::LastN(LastNWindow::new(count, spec.classes.len())),
            WindowKind::All => unreachable!("only a finished log has the window `all`"),
        };
        Self { kind, state }
    }

    /// Returns how the window selects its pairs.
    pub(crate) fn kind(&self) -> WindowKind {
        self.kind
    }

    /// Applies `changes` in order.
    pub(crate) fn apply_pair_changes(&mut self, changes: &[PairChange], spec: &ModelSpec) {
        match &mut self.state {
            WindowState::Sliding(window) => apply_to_sliding_window(window, self.kind, changes, spec),
            WindowState::LastN(window) => {
                for (prediction, pair, delta) in changes {
                    window.apply_pair_change(prediction, *pair, *delta);
                }
            }
        }
    }

    /// Adds the pairs of `group`, whose label is that of `pair`.
    pub(crate) fn add_group(&mut self, group: ChangeGroup, pair: Pair, spec: &ModelSpec) {
        let expand_case = |case: &GroupedCase| {
            let prediction = Prediction { time: case.time, score: case.score, ..*group.prediction };
            (prediction, Pair { outcome_time: case.compute_outcome_time(), ..pair })
        };
        match &mut self.state {
            WindowState::Sliding(window) => {
                let get_time = |case: &GroupedCase| {
                    let (prediction, pair) = expand_case(case);
                    get_window_time(self.kind, &prediction, pair)
                };
                window.add_group(group, get_time, |aggregate, run| {
                    aggregate.update_cells(run.prediction, pair.actual, Multiplicity(run.cases.len() as i32), spec);
                    aggregate.add_group_scores(run, pair.actual);
                });
            }
            // In descending order of time, a full window rejects most pairs without storing them first.
            WindowState::LastN(window) => {
                for (prediction, pair) in group.cases.iter().rev().map(expand_case) {
                    window.apply_pair_change(&prediction, pair, Multiplicity::ADD);
                }
            }
        }
    }

    /// See [`SlidingWindow::mark_incomplete_before`].
    pub(crate) fn mark_incomplete_before(&mut self, time: Millis) {
        if let WindowState::Sliding(window) = &mut self.state {
            window.mark_incomplete_before(time);
        }
    }

    /// See [`SlidingWindow::advance_time`].
    pub(crate) fn advance_time(&mut self, now: Millis, filtered_time: Millis) {
        if let WindowState::Sliding(window) = &mut self.state {
            window.advance_time(now, filtered_time);
        }
    }

    /// Returns the contents at `now`; with `with_buckets`, also the matrix of each bucket of a sliding window, and the
    /// scores of those that end after `scores_since`.
    pub(crate) fn take_snapshot(
        &self,
        now: Millis,
        with_buckets: bool,
        scores_since: Option<Millis>,
        spec: &ModelSpec,
    ) -> WindowSnapshot {
        let window = match &self.state {
            WindowState::Sliding(window) => window,
            WindowState::LastN(window) => {
                return WindowSnapshot { aggregate: window.compute_aggregate(spec), buckets: Vec::new() };
            }
        };
        let build_bucket = |(time_range, source): (std::ops::Range<Millis>, Option<&WindowAggregate>)| {
            let mut aggregate = source.map(WindowAggregate::clone_overall_matrix).unwrap_or_default();
            if let Some(source) = source
                && scores_since.is_some_and(|since| time_range.end > since)
            {
                aggregate.scores = source.scores.clone();
            }
            TimeBucket { time_range, aggregate }
        };
        let buckets = if with_buckets { window.iter_buckets_at(now).map(build_bucket).collect() } else { Vec::new() };
        WindowSnapshot { aggregate: window.compute_aggregate(now), buckets }
    }

    /// Calls `visit` at least once for each segment in the stored pairs, including those still ahead of the window.
    pub(crate) fn for_each_segment_key(&self, spec: &ModelSpec, mut visit: impl FnMut(SegmentKey)) {
        match &self.state {
            WindowState::Sliding(window) => {
                for key in window.iter_all_buckets().flat_map(|aggregate| aggregate.segments.0.keys()) {
                    visit(key.segment);
                }
            }
            WindowState::LastN(window) => {
                for (prediction, _) in window.iter_pairs() {
                    SegmentKey::for_each_key(&prediction.segments[..spec.dimensions.len()], &mut visit);
                }
            }
        }
    }

    /// Returns whether the contents can change only through new pairs, and not through the passage of time.
    pub(crate) fn is_time_invariant(&self) -> bool {
        match &self.state {
            WindowState::Sliding(window) => window.iter_all_buckets().all(|aggregate| aggregate.weights.0.is_empty()),
            WindowState::LastN(_) => true,
        }
    }

    /// Moves segments to new dimensions. `sources` has the old index of each new dimension.
    pub(crate) fn remap_dimensions(&mut self, sources: &[Option<usize>]) {
        match &mut self.state {
            WindowState::Sliding(window) => window.remap_dimensions(sources),
            WindowState::LastN(window) => window.remap_dimensions(sources),
        }
    }

    /// Returns the approximate heap size in bytes.
    pub(crate) fn memory_size(&self) -> usize {
        match &self.state {
            WindowState::Sliding(window) => window.iter_all_buckets().map(WindowAggregate::memory_size).sum(),
            WindowState::LastN(window) => window.memory_size(),
        }
    }
}
