//! The windows of a running daemon.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::engine::adaptive_histogram::AdaptiveHistogram;
use crate::engine::change::Prediction;
use crate::engine::window::aggregate::{CellKey, SparseMatrix, WindowAggregate};
use crate::engine::window::last_n::{ClassPairs, LastNWindow};
use crate::engine::window::sliding::SlidingWindow;
use crate::engine::window::{Window, WindowState};
use crate::stats::Weight;
use crate::storage::format::impl_stored;
use crate::storage::format::impl_stored_via;
use crate::types::model::WindowKind;
use crate::util::time::Millis;

impl_stored! {
    AdaptiveHistogram => StoredAdaptiveHistogram,
    SparseMatrix => StoredSparseMatrix,
    WindowAggregate => StoredWindowAggregate,
    LastNWindow => StoredLastNWindow,
    ClassPairs => StoredClassPairs,
    Window => StoredWindow,
    WindowState => StoredWindowState,
    SlidingWindow => StoredSlidingWindow,
}
impl_stored_via!(CellKey, u64);

#[derive(Serialize, Deserialize)]
#[serde(remote = "AdaptiveHistogram", deny_unknown_fields)]
struct StoredAdaptiveHistogram {
    dropped_bits: u32,
    #[serde(alias = "sums")]
    bins: HashMap<u64, Weight>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SparseMatrix")]
struct StoredSparseMatrix(HashMap<CellKey, Weight>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "WindowAggregate", deny_unknown_fields)]
struct StoredWindowAggregate {
    weights: SparseMatrix,
    #[serde(alias = "uneven")]
    non_unit_weights: SparseMatrix,
    #[serde(alias = "uneven_squares")]
    non_unit_squared_weights: SparseMatrix,
    values: SparseMatrix,
    segments: SparseMatrix,
    scores: AdaptiveHistogram,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "LastNWindow", deny_unknown_fields)]
struct StoredLastNWindow {
    #[serde(alias = "wanted")]
    capacity: usize,
    classes: Vec<ClassPairs>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ClassPairs", deny_unknown_fields)]
struct StoredClassPairs {
    by_time: BTreeMap<(Millis, Millis), Vec<Prediction>>,
    #[serde(alias = "count")]
    pair_count: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Window", deny_unknown_fields)]
struct StoredWindow {
    #[serde(alias = "span")]
    kind: WindowKind,
    #[serde(alias = "store")]
    state: WindowState,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "WindowState")]
enum StoredWindowState {
    Sliding(Box<SlidingWindow>),
    #[serde(alias = "Latest")]
    LastN(LastNWindow),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SlidingWindow", deny_unknown_fields)]
struct StoredSlidingWindow {
    length: Millis,
    offset: Millis,
    #[serde(alias = "slots")]
    buckets: BTreeMap<i64, WindowAggregate>,
    #[serde(alias = "kept_from")]
    retention_start: Millis,
    dropped_before: Millis,
    #[serde(alias = "closed")]
    closed_buckets: Range<i64>,
    #[serde(alias = "closed_sums")]
    closed_aggregate: WindowAggregate,
}
