//! Exact confusion counts by prediction time and segment values; see `docs/history.md`.
//!
//! It is a log-structured merge tree of sums. A change goes to a buffer, a full buffer is sealed into one immutable
//! block for each day that it touches, and a day's blocks are merged. A retraction is a negative amount in a later
//! block, so no block is ever updated.

pub(crate) mod block;
mod compaction;
mod page;
pub(crate) mod periods;
pub(crate) mod query;
pub(crate) mod resolution;
pub(crate) mod series;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::block::{Block, BlockEncoder, DimensionId};
use self::resolution::{Day, round_down, to_day};
use self::series::{Point, SQUARED_WEIGHT_SUM, SeriesCell, SeriesKey, SeriesTable, UNIT_COUNT, WEIGHT_SUM};
use crate::engine::change::group::ChangeGroup;
use crate::engine::change::{CHAMPION_DIMENSION, Change, Multiplicity, NO_TIME, Pair, Prediction};
use crate::engine::dictionary::{SegmentDictionary, SegmentKey};
use crate::engine::{CONFIG_GRACE_PERIOD, TimeContext};
use crate::stats::Weight;
use crate::types::event::NO_SEGMENT;
use crate::types::model::ModelSpec;
use crate::util::time::{DAY, MIN_TIMESTAMP, Millis, SECOND};

/// A model's buffer is sealed at this size.
const MAX_BUFFER_BYTES: usize = 1 << 20;
/// With many models, each buffer is sealed at its share of this size.
const TOTAL_BUFFER_BYTES: usize = 32 << 20;
/// One call stops merging after this many points, so that ingestion pauses only briefly.
const COMPACTION_POINT_BUDGET: usize = 1 << 18;

/// One of the model's current dimensions.
#[derive(Clone, Copy)]
pub(crate) struct HistoryDimension {
    pub id: DimensionId,
    /// Predictions before this time may have arrived before the field was declared.
    pub complete_from: Millis,
}

/// The history of one model. The default is that of a stored state which had none: see [`Self::is_started`].
#[derive(Clone, Default)]
pub(crate) struct History {
    /// Its codes are those of the model's dictionary.
    pub buffer: SeriesTable,
    /// Each day's blocks, oldest first.
    pub days: BTreeMap<Day, Vec<Block>>,
    /// In the order of the spec's dimensions.
    pub dimensions: Vec<HistoryDimension>,
    pub next_dimension_id: DimensionId,
    /// The time from which ages are measured. It never decreases. It is the wall time, unless all predictions were old
    /// when they arrived: it then advances with uptime from the newest of them.
    pub reference_time: Millis,
    /// The uptime at which `reference_time` was last advanced.
    pub reference_uptime: Millis,
    /// The retention in force.
    pub retention: Millis,
    /// The uptime at which the spec's shorter retention takes effect. `None` if it is not shorter.
    pub grace_end_uptime: Option<Millis>,
    /// Pairs with an earlier prediction time are not kept.
    pub retained_from: Millis,
    /// No pair with this prediction time or a later one has been discarded.
    pub expired_before: Millis,
    /// Pairs with an earlier prediction time may have been counted before the history started, and be missing.
    pub complete_from: Millis,
    /// Pairs with an earlier outcome time are ignored, since the history may not have their additions.
    pub min_outcome_time: Millis,
    /// No merge is due.
    pub is_compacted: bool,
}

impl History {
    /// Creates the history of a model that has had no pair.
    pub(crate) fn new(spec: &ModelSpec, time: &TimeContext) -> Self {
        let dimension_count = spec.dimensions.len() as DimensionId;
        Self {
            dimensions: (0..dimension_count).map(|id| HistoryDimension { id, complete_from: MIN_TIMESTAMP }).collect(),
            next_dimension_id: dimension_count,
            reference_time: MIN_TIMESTAMP,
            reference_uptime: time.uptime,
            retention: spec.retention,
            retained_from: MIN_TIMESTAMP,
            expired_before: MIN_TIMESTAMP,
            complete_from: MIN_TIMESTAMP,
            min_outcome_time: MIN_TIMESTAMP,
            ..Self::default()
        }
    }

    /// False for the default, which must be replaced before any other call.
    pub(crate) fn is_started(&self) -> bool {
        !self.dimensions.is_empty()
    }

    /// Whether there is no count.
    pub(crate) fn is_empty(&self) -> bool {
        self.days.is_empty() && self.buffer.point_count == 0
    }

    /// Adds or retracts a pair. `dictionary` resolves the segment codes of `prediction`.
    #[inline(always)]
    pub(crate) fn record_pair(
        &mut self,
        (prediction, pair, multiplicity): (&Prediction, Pair, Multiplicity),
        spec: &ModelSpec,
        dictionary: &SegmentDictionary,
    ) {
        if prediction.time < self.retained_from {
            self.expired_before = self.expired_before.max(round_down(prediction.time, DAY) + DAY);
            return;
        }
        if prediction.time == NO_TIME || pair.outcome_time < self.min_outcome_time {
            return;
        }
        let champion = prediction.get_champion_class(spec).map_or(0, |class| class + 1);
        let cell = SeriesCell { actual: pair.actual, predicted: prediction.class, champion, quantity: UNIT_COUNT };
        let mut key = SeriesKey { segments: prediction.segments, cell };
        if spec.outcomes_of.is_some() {
            key.segments[CHAMPION_DIMENSION] = NO_SEGMENT;
        }
        let time = round_down(prediction.time, SECOND);
        if prediction.weight == 1.0 {
            self.buffer.add_point(key, Point { time, value: multiplicity.0.into() });
        } else {
            self.record_weight(key, time, prediction.weight, multiplicity);
        }
        if self.buffer.memory_size() >= MAX_BUFFER_BYTES {
            self.seal_buffer(dictionary);
            self.compact_blocks();
        }
    }

    /// Has the effect of [`Self::record_pair`] with each pair of `group`.
    pub(crate) fn record_group(&mut self, group: ChangeGroup, spec: &ModelSpec, dictionary: &SegmentDictionary) {
        let min_outcome_time = self.min_outcome_time;
        for part in group.split_by_key(|case| case.compute_outcome_time() < min_outcome_time) {
            for run in part.split_by_period(SECOND) {
                run.emit_sum(|change| {
                    if let Change::Pair(prediction, pair, multiplicity) = change {
                        self.record_pair((prediction, pair, multiplicity), spec, dictionary);
                    }
                });
            }
        }
    }

    #[inline(never)]
    fn record_weight(&mut self, mut key: SeriesKey, time: Millis, weight: f64, multiplicity: Multiplicity) {
        for (quantity, sum) in
            [(WEIGHT_SUM, Weight::from_f64(weight)), (SQUARED_WEIGHT_SUM, Weight::from_squared(weight))]
        {
            key.cell.quantity = quantity;
            self.buffer.add_point(key, Point { time, value: multiplicity.scale_weight(sum).0 });
        }
    }

    /// Encodes the buffer as blocks. Call it before a code of `dictionary` is freed or moved.
    #[inline(never)]
    pub(crate) fn seal_buffer(&mut self, dictionary: &SegmentDictionary) {
        let encoder = BlockEncoder {
            dimension_ids: self.list_dimension_ids(),
            get_value: &|dimension, code| dictionary.get_value(SegmentKey { dimension: dimension as u16, code }).into(),
            reference_time: self.reference_time,
        };
        for (day, block) in encoder.encode_blocks(std::mem::take(&mut self.buffer)) {
            self.days.entry(day).or_default().push(block);
            self.is_compacted = false;
        }
    }

    /// Seals the buffer if it exceeds its share of the memory for the buffers of `model_count` models.
    pub(crate) fn limit_buffer(&mut self, model_count: usize, dictionary: &SegmentDictionary) {
        if self.buffer.memory_size() * model_count > TOTAL_BUFFER_BYTES {
            self.seal_buffer(dictionary);
        }
    }

    fn list_dimension_ids(&self) -> Vec<DimensionId> {
        self.dimensions.iter().map(|dimension| dimension.id).collect()
    }

    /// Runs the merges that are due, up to [`COMPACTION_POINT_BUDGET`].
    fn compact_blocks(&mut self) {
        let dimension_ids = self.list_dimension_ids();
        let mut point_count = 0;
        for (&day, blocks) in &mut self.days {
            while point_count < COMPACTION_POINT_BUDGET
                && let Some(count) = compaction::compact_day(day, blocks, &dimension_ids, self.reference_time)
            {
                point_count += count;
            }
        }
        self.days.retain(|_, blocks| !blocks.is_empty());
        self.is_compacted = point_count < COMPACTION_POINT_BUDGET;
    }

    /// Ages the history: discards the days that are past `spec.retention`, and merges blocks.
    pub(crate) fn advance_time(
        &mut self,
        time: &TimeContext,
        last_prediction_time: Option<Millis>,
        spec: &ModelSpec,
        dictionary: &SegmentDictionary,
    ) {
        let previous_day = to_day(self.reference_time);
        let elapsed = time.uptime - std::mem::replace(&mut self.reference_uptime, time.uptime);
        let reference_time = (self.reference_time + elapsed).max(last_prediction_time.unwrap_or(MIN_TIMESTAMP));
        self.reference_time = self.reference_time.max(reference_time.min(time.filtered_time));
        if spec.retention >= self.retention
            || time.uptime >= *self.grace_end_uptime.get_or_insert(time.uptime + CONFIG_GRACE_PERIOD)
        {
            self.retention = spec.retention;
            self.grace_end_uptime = None;
        }
        let oldest_day = match self.retention {
            0 => to_day(self.reference_time) + 1,
            retention => to_day(self.reference_time - retention),
        };
        // A longer retention must not admit the retractions of pairs that were discarded.
        let retained_from = (oldest_day * DAY).max(self.expired_before);
        if retained_from != self.retained_from || to_day(self.reference_time) != previous_day {
            self.retained_from = retained_from;
            self.seal_buffer(dictionary);
            while let Some(oldest) = self.days.first_entry().filter(|oldest| *oldest.key() < oldest_day) {
                self.expired_before = self.expired_before.max((oldest.remove_entry().0 + 1) * DAY);
            }
            self.is_compacted = false;
        }
        if !self.is_compacted {
            self.compact_blocks();
        }
    }

    /// Follows a config change. `sources` gives the old index of each new dimension, and `dictionary` is the old one.
    pub(crate) fn remap_dimensions(
        &mut self,
        sources: &[Option<usize>],
        last_prediction_time: Option<Millis>,
        dictionary: &SegmentDictionary,
    ) {
        self.seal_buffer(dictionary);
        let old_dimensions = std::mem::take(&mut self.dimensions);
        for source in sources {
            self.dimensions.push(source.map(|index| old_dimensions[index]).unwrap_or_else(|| {
                self.next_dimension_id += 1;
                let complete_from = last_prediction_time.map_or(MIN_TIMESTAMP, |time| time + 1);
                HistoryDimension { id: self.next_dimension_id - 1, complete_from }
            }));
        }
    }
}
