//! The aggregator, and its counters and label statistics.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::engine::TimeContext;
use crate::engine::adaptive_histogram::AdaptiveHistogram;
use crate::engine::aggregate::aggregator::{Aggregator, BaselineReset};
use crate::engine::aggregate::model::ModelAggregator;
use crate::engine::aggregate::recent_misses::RecentMisses;
use crate::engine::change::PairChange;
use crate::engine::change::batch::ChangeRecord;
use crate::engine::counters::id_reuse::IdReuseStats;
use crate::engine::counters::join_counters::{ClassJoinCounters, JoinCounters};
use crate::engine::counters::versions::{VersionHistory, VersionStats};
use crate::engine::cumulative::CumulativeStats;
use crate::engine::delay_histogram::DelayHistogram;
use crate::engine::detector::Detector;
use crate::engine::dictionary::SegmentDictionary;
use crate::engine::history::History;
use crate::engine::inter_arrival::InterArrivalStats;
use crate::engine::labels::false_negative_weights::{FalseNegativeWeights, Step};
use crate::engine::labels::history::{BucketCounts, CoverageHistory, ExcessWeights, Stratum};
use crate::engine::labels::{ClassDelays, LabelDelays};
use crate::engine::predicted_rate::counts::PredictionCounts;
use crate::engine::root_cause::sample::CaseSample;
use crate::engine::source_activity::SourceActivityTracker;
use crate::engine::window::Window;
use crate::engine::window::aggregate::SparseMatrix;
use crate::engine::window::sliding::SlidingWindow;
use crate::stats::Weight;
use crate::storage::format::impl_stored;
use crate::types::event::SegmentCode;
use crate::types::model::{ClassIndex, ModelSpec, ModelSpecs};
use crate::util::time::Millis;

impl_stored! {
    Aggregator => StoredAggregator,
    BaselineReset => StoredBaselineReset,
    ModelAggregator => StoredModelAggregator,
    CumulativeStats => StoredCumulativeStats,
    IdReuseStats => StoredIdReuseStats,
    JoinCounters => StoredJoinCounters,
    ClassJoinCounters => StoredClassJoinCounters,
    VersionHistory => StoredVersionHistory,
    VersionStats => StoredVersionStats,
    DelayHistogram => StoredDelayHistogram,
    CoverageHistory => StoredCoverageHistory,
    BucketCounts => StoredBucketCounts,
    ExcessWeights => StoredExcessWeights,
    FalseNegativeWeights => StoredFalseNegativeWeights,
    Step => StoredStep,
    LabelDelays => StoredLabelDelays,
    ClassDelays => StoredClassDelays,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Aggregator", deny_unknown_fields)]
struct StoredAggregator {
    settings: ModelSpecs,
    time: TimeContext,
    models: IndexMap<String, ModelAggregator>,
    source_activity: SourceActivityTracker,
    segment_release_uptime: Millis,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "BaselineReset", deny_unknown_fields)]
struct StoredBaselineReset {
    model: String,
    class: ClassIndex,
    segment: Option<(String, String)>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ModelAggregator", deny_unknown_fields)]
struct StoredModelAggregator {
    stats: CumulativeStats,
    dictionary: Arc<SegmentDictionary>,
    detector: Detector,
    #[serde(default)]
    case_sample: CaseSample,
    windows: Vec<Window>,
    removed_windows_expiry: Option<Millis>,
    recent_scores: Option<SlidingWindow>,
    pair_totals: [SparseMatrix; 2],
    #[serde(default)]
    history: History,
    prediction_arrivals: InterArrivalStats,
    reweighting_label_count: i64,
    maintenance_uptime: Millis,
    last_batch_uptime: Option<Millis>,
    #[serde(skip)]
    pending_changes: Vec<ChangeRecord>,
    #[serde(default)]
    combiner_backoff: usize,
    #[serde(skip)]
    pending_pairs: Vec<PairChange>,
    #[serde(skip)]
    pending_arrival_times: Vec<Millis>,
    #[serde(skip)]
    recent_misses: RecentMisses,
    #[serde(skip)]
    pending_false_negatives: Vec<PairChange>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CumulativeStats", deny_unknown_fields)]
struct StoredCumulativeStats {
    spec: Arc<ModelSpec>,
    #[serde(alias = "counts")]
    counters: JoinCounters,
    delays: LabelDelays,
    versions: VersionHistory,
    #[serde(default)]
    coverage: CoverageHistory,
    #[serde(default)]
    prediction_counts: PredictionCounts,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "IdReuseStats", deny_unknown_fields)]
struct StoredIdReuseStats {
    received: f64,
    discarded: f64,
    disagreeing: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "JoinCounters", deny_unknown_fields)]
struct StoredJoinCounters {
    classes: Vec<ClassJoinCounters>,
    censored: i64,
    #[serde(default)]
    ambiguous_scores: i64,
    has_values: bool,
    #[serde(alias = "defaults_taken")]
    defaults_applied: i64,
    duplicates: i64,
    conflicts: i64,
    corrections: i64,
    #[serde(default)]
    id_reuse: IdReuseStats,
    #[serde(alias = "lone_predictions")]
    consecutive_unmatched_predictions: i64,
    #[serde(alias = "lone_outcomes")]
    consecutive_unmatched_outcomes: i64,
    #[serde(alias = "first_prediction")]
    first_prediction_time: Option<Millis>,
    #[serde(alias = "last_prediction")]
    last_prediction_time: Option<Millis>,
    #[serde(alias = "last_outcome")]
    last_outcome_time: Option<Millis>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ClassJoinCounters", deny_unknown_fields)]
struct StoredClassJoinCounters {
    // By predicted class.
    predictions: i64,
    joined: i64,
    defaulted: i64,
    expired: i64,
    // By the outcome's class.
    #[serde(alias = "orphans")]
    pending_outcomes: i64,
    unmatched: i64,
    late: i64,
    // By the class that the champion predicted.
    champion_predictions: i64,
    champion_joined: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "VersionHistory")]
struct StoredVersionHistory(BTreeMap<SegmentCode, VersionStats>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "VersionStats", deny_unknown_fields)]
struct StoredVersionStats {
    #[serde(alias = "first")]
    first_prediction_time: Millis,
    pairs: AdaptiveHistogram,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DelayHistogram")]
struct StoredDelayHistogram(Vec<f64>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "CoverageHistory", deny_unknown_fields)]
struct StoredCoverageHistory {
    buckets: HashMap<(Millis, Stratum), BucketCounts>,
    started_after: Option<Millis>,
    newest: Millis,
    resolution_bits: u32,
    compaction_size: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "BucketCounts", deny_unknown_fields)]
struct StoredBucketCounts {
    first: Millis,
    last: Millis,
    predicted: i64,
    labelled: i64,
    positive: i64,
    excess: Option<Box<ExcessWeights>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ExcessWeights", deny_unknown_fields)]
struct StoredExcessWeights {
    predicted: Weight,
    labelled: Weight,
    labelled_squares: Weight,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FalseNegativeWeights", deny_unknown_fields)]
struct StoredFalseNegativeWeights {
    steps: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Step", deny_unknown_fields)]
struct StoredStep {
    start: Millis,
    factors: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "LabelDelays", deny_unknown_fields)]
struct StoredLabelDelays {
    classes: Vec<ClassDelays>,
    late: DelayHistogram,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ClassDelays", deny_unknown_fields)]
struct StoredClassDelays {
    #[serde(alias = "hits")]
    true_positives: DelayHistogram,
    #[serde(alias = "misses")]
    false_negatives: DelayHistogram,
    #[serde(alias = "false_alarms")]
    false_positives: DelayHistogram,
    #[serde(alias = "defaulted_hits")]
    defaulted_true_positives: DelayHistogram,
    #[serde(alias = "defaulted_misses")]
    defaulted_false_negatives: DelayHistogram,
}
