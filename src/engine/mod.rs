//! The join, the windows and the collapse detector. Nothing here has a clock, a socket or a thread: a driver passes in
//! batches of events and the time.

pub(crate) mod adaptive_histogram;
pub(crate) mod aggregate;
pub(crate) mod cell_counter;
pub(crate) mod change;
pub(crate) mod counters;
pub(crate) mod cumulative;
pub(crate) mod delay_histogram;
pub(crate) mod detector;
pub(crate) mod dictionary;
pub(crate) mod history;
pub(crate) mod inter_arrival;
pub(crate) mod join;
pub(crate) mod labels;
pub(crate) mod predicted_rate;
pub(crate) mod root_cause;
pub(crate) mod source_activity;
pub(crate) mod streaming;
#[cfg(test)]
pub(crate) mod test_support;
pub(crate) mod view;
pub(crate) mod window;

pub(crate) use self::aggregate::aggregator::{Aggregator, BaselineReset};
pub(crate) use self::aggregate::history::HistoryCopy;
pub(crate) use self::aggregate::model::ModelAggregator;
pub(crate) use self::cell_counter::SegmentIndexer;
pub(crate) use self::change::batch::{ChangeBatch, ChangeDecodeError};
pub(crate) use self::change::encoder::{ChangeEncoder, ModelChangeBuffer};
pub(crate) use self::change::sink::ChangeSink;
pub(crate) use self::change::splitter::BatchSplitter;
pub(crate) use self::change::{Change, EventTimes, Multiplicity, NO_TIME, Prediction};
pub(crate) use self::counters::join_counters::{ClassJoinCounters, JoinCounters};
pub(crate) use self::cumulative::CumulativeStats;
pub(crate) use self::detector::Detector;
pub(crate) use self::detector::collapse::Collapse;
pub(crate) use self::detector::replay_log::{PredictionStats, ReplayLog};
pub(crate) use self::detector::view::{ClassAlarm, select_worst_segment};
pub(crate) use self::dictionary::{CodeMapping, SegmentDictionary, SegmentKey};
pub(crate) use self::inter_arrival::InterArrivalStats;
pub(crate) use self::join::case::{Case, WeightedPair};
pub(crate) use self::join::compute_shard_index;
pub(crate) use self::join::maintenance::MaintenanceJob;
pub(crate) use self::join::model::ModelJoin;
pub(crate) use self::join::operator::{JoinOperator, ModelRoute};
pub(crate) use self::join::outcome::{Outcome, OutcomeContext};
pub(crate) use self::join::spill::store::{PageWriter, SpillFile, SpillStore};
pub(crate) use self::join::spill_policy::MAX_BYTES_PER_EVENT;
pub(crate) use self::join::table::Shard;
pub(crate) use self::join::table::as_of::find_event_id;
pub(crate) use self::join::transfer::{MigratedCase, MigratedFingerprints};
pub(crate) use self::labels::bias::ProvisionalReason;
pub(crate) use self::labels::coverage_runs::CoverageRuns;
pub(crate) use self::labels::false_negative_weights::FalseNegativeWeights;
pub(crate) use self::predicted_rate::PredictedRate;
pub(crate) use self::predicted_rate::counter::PredictionCounter;
pub(crate) use self::source_activity::{
    BatchSummary, ExpectedIntervals, SourceActivityTracker, SourceActivityView, TrackedSource, WatermarkHold,
};
pub(crate) use self::streaming::StreamingEngine;
pub(crate) use self::view::metrics::{ComparisonDesign, ModelComparison};
pub(crate) use self::view::timeline::Timeline;
pub(crate) use self::view::{InputStatus, Misclassification, ModelView, SegmentView, ViewParts, WindowView};
pub(crate) use self::window::aggregate::SparseMatrix;
pub(crate) use self::window::fixed::FixedWindows;
pub(crate) use self::window::sliding::SlidingWindow;
pub(crate) use self::window::{TimeBucket, Window};

use crate::types::model::ModelSpecs;
use crate::util::time::{HOUR, Millis};

/// The current time, as the driver knows it. All fields are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeContext {
    /// The wall time, at which windows end.
    pub now: Millis,
    /// How long the daemon has run, summed over all its starts.
    pub uptime: Millis,
    /// The event time up to which all inputs have been read.
    pub watermark: Millis,
    /// The wall time without any recent forward step of the clock. Expiry never uses a later time.
    pub filtered_time: Millis,
}

/// A config change discards nothing until it has been in force for this much uptime.
const CONFIG_GRACE_PERIOD: Millis = HOUR;

/// Which models a view covers.
#[derive(Clone, Copy)]
pub enum ViewScope<'a> {
    /// All models.
    All,
    /// One model, with its windows' time buckets and its latest false negatives.
    Model(&'a str),
}

impl ViewScope<'_> {
    fn includes_model(self, model: &str) -> bool {
        !matches!(self, Self::Model(selected) if selected != model)
    }
}

/// Sorts the models by name. Without a config, `default` is shown only if it is used or alone.
pub(crate) fn hide_unused_default(mut views: Vec<ModelView>, settings: &ModelSpecs) -> Vec<ModelView> {
    if matches!(settings, ModelSpecs::Any(_)) && views.iter().any(|view| !view.counters.is_empty()) {
        views.retain(|view| !view.counters.is_empty());
    }
    views.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    views
}
