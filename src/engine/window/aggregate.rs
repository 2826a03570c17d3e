//! The sums over a set of pairs. They are in fixed point, so they add and subtract exactly.

use std::hash::{Hash, Hasher};

use foldhash::HashMap;

use crate::engine::adaptive_histogram::{AdaptiveHistogram, add_weight};
use crate::engine::change::{Multiplicity, PairChange, Prediction};
use crate::engine::dictionary::SegmentKey;
use crate::stats::{MatrixCell, ScoreGroup, Weight};
use crate::types::model::{ClassIndex, ModelSpec};
use crate::types::score::Score;

/// Identifies one cell of one segment's confusion matrix.
#[derive(Clone, Copy, Debug, Eq, PartialOrd, Ord)]
#[repr(C)]
pub(crate) struct CellKey {
    pub segment: SegmentKey,
    pub actual: ClassIndex,
    pub predicted: ClassIndex,
}

impl From<CellKey> for u64 {
    #[inline(always)]
    fn from(key: CellKey) -> Self {
        let parts = [key.predicted, key.actual, key.segment.code, key.segment.dimension];
        parts.into_iter().fold(0, |packed, part| packed << 16 | Self::from(part))
    }
}

impl From<u64> for CellKey {
    fn from(packed: u64) -> Self {
        let [dimension, code, actual, predicted] = bytemuck::cast::<u64, [u16; 4]>(packed);
        Self { segment: SegmentKey { dimension, code }, actual, predicted }
    }
}

impl PartialEq for CellKey {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        u64::from(*self) == u64::from(*other)
    }
}

impl Hash for CellKey {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64((*self).into());
    }
}

/// The non-zero cells of the confusion matrices of any number of segments.
#[derive(Clone, Default)]
pub(crate) struct SparseMatrix(pub HashMap<CellKey, Weight>);

impl SparseMatrix {
    /// Adds `weight` to one cell, and removes the cell if it becomes 0.
    #[inline(always)]
    pub(crate) fn add(&mut self, segment: SegmentKey, actual: ClassIndex, predicted: ClassIndex, weight: Weight) {
        add_weight(&mut self.0, CellKey { segment, actual, predicted }, weight);
    }

    /// Adds `other`, multiplied by `delta`.
    pub(crate) fn merge(&mut self, other: &Self, delta: Multiplicity) {
        for (&key, &weight) in &other.0 {
            add_weight(&mut self.0, key, delta.scale_weight(weight));
        }
    }

    /// Iterates over the cells of `segment`, in arbitrary order.
    pub(crate) fn iter_segment_cells(&self, segment: SegmentKey) -> impl Iterator<Item = MatrixCell> {
        let cells = self.0.iter().filter(move |(key, _)| key.segment == segment);
        cells.map(|(key, &weight)| MatrixCell { actual: key.actual, predicted: key.predicted, weight })
    }
}

/// The confusion matrices and the score histogram of a set of pairs.
#[derive(Clone, Default)]
pub(crate) struct WindowAggregate {
    /// The sample weights of the whole model. For a challenger, this and the next two matrices are also keyed by the
    /// champion's predicted class.
    pub weights: SparseMatrix,
    /// The weights that are not 1, and their squares.
    pub non_unit_weights: SparseMatrix,
    pub non_unit_squared_weights: SparseMatrix,
    /// The sums of weight times `value`, for the whole model.
    pub values: SparseMatrix,
    /// The sample weights of each segment.
    pub segments: SparseMatrix,
    /// Tagged with bit 0 for a predicted positive and bit 1 for an actual positive.
    pub scores: AdaptiveHistogram,
}

impl WindowAggregate {
    /// Adds or retracts one pair.
    #[inline(always)]
    pub(crate) fn apply_pair_change(
        &mut self,
        prediction: &Prediction,
        actual: ClassIndex,
        delta: Multiplicity,
        spec: &ModelSpec,
    ) {
        self.update_cells(prediction, actual, delta, spec);
        self.update_score_histogram(prediction, actual, delta);
    }

    /// Adds or retracts `pairs`. Score bins are rarely in the CPU cache, so they are updated in a separate loop in
    /// which the cache misses overlap.
    pub(crate) fn apply_pair_changes(&mut self, pairs: &[PairChange], spec: &ModelSpec) {
        for (prediction, pair, delta) in pairs {
            self.update_cells(prediction, pair.actual, *delta, spec);
        }
        for (prediction, pair, delta) in pairs {
            self.update_score_histogram(prediction, pair.actual, *delta);
        }
    }

    /// Updates the matrices, but not the score histogram.
    #[inline(always)]
    pub(crate) fn update_cells(
        &mut self,
        prediction: &Prediction,
        actual: ClassIndex,
        delta: Multiplicity,
        spec: &ModelSpec,
    ) {
        let weight = delta.scale_weight(Weight::from_f64(prediction.weight));
        SegmentKey::for_each_key(&prediction.segments[..spec.dimensions.len()], |segment| {
            self.add_to_cell(segment, actual, prediction.class, weight)
        });
        self.update_optional_cells_if_needed(prediction, actual, delta, spec);
    }

    /// Adds `weight` to one cell of the sample weights of `segment`.
    #[inline(always)]
    pub(super) fn add_to_cell(
        &mut self,
        segment: SegmentKey,
        actual: ClassIndex,
        predicted: ClassIndex,
        weight: Weight,
    ) {
        let cells = if segment == SegmentKey::OVERALL { &mut self.weights } else { &mut self.segments };
        cells.add(segment, actual, predicted, weight);
    }

    /// Updates the matrices that only a weight, a value or a champion fills.
    #[inline(always)]
    pub(super) fn update_optional_cells_if_needed(
        &mut self,
        prediction: &Prediction,
        actual: ClassIndex,
        delta: Multiplicity,
        spec: &ModelSpec,
    ) {
        if prediction.weight != 1.0 || prediction.value != 0.0 || spec.outcomes_of.is_some() {
            self.update_optional_cells(prediction, actual, delta, spec);
        }
    }

    fn update_optional_cells(
        &mut self,
        prediction: &Prediction,
        actual: ClassIndex,
        delta: Multiplicity,
        spec: &ModelSpec,
    ) {
        let add = |cells: &mut SparseMatrix, segment: SegmentKey, weight: Weight| {
            cells.add(segment, actual, prediction.class, delta.scale_weight(weight))
        };
        let weight = prediction.weight;
        let champion_key = prediction.get_champion_class(spec).map(SegmentKey::from_champion_class);
        if let Some(segment) = champion_key {
            add(&mut self.weights, segment, Weight::from_f64(weight));
        }
        if weight != 1.0 {
            for segment in champion_key.into_iter().chain([SegmentKey::OVERALL]) {
                add(&mut self.non_unit_weights, segment, Weight::from_f64(weight));
                add(&mut self.non_unit_squared_weights, segment, Weight::from_squared(weight));
            }
        }
        add(&mut self.values, SegmentKey::OVERALL, Weight::from_value(weight * prediction.value));
    }

    /// Adds one pair to the whole model's matrix, but not to the scores or the segments.
    pub(crate) fn add_to_overall_matrix(&mut self, prediction: &Prediction, actual: ClassIndex, spec: &ModelSpec) {
        self.weights.add(SegmentKey::OVERALL, actual, prediction.class, Weight::from_f64(prediction.weight));
        if prediction.weight != 1.0 || spec.outcomes_of.is_some() {
            self.update_optional_cells(prediction, actual, Multiplicity::ADD, spec);
        }
    }

    /// Returns a copy without values, segments and scores.
    pub(crate) fn clone_overall_matrix(&self) -> Self {
        Self {
            weights: self.weights.clone(),
            non_unit_weights: self.non_unit_weights.clone(),
            non_unit_squared_weights: self.non_unit_squared_weights.clone(),
            ..Self::default()
        }
    }

    /// Returns whether such a pair can be retracted without making a cell negative.
    pub(crate) fn contains_pair(&self, prediction: &Prediction, actual: ClassIndex, spec: &ModelSpec) -> bool {
        let mut pair = Self::default();
        pair.apply_pair_change(prediction, actual, Multiplicity::ADD, spec);
        let is_subset = |(part, cells): (&SparseMatrix, &SparseMatrix)| {
            part.0.iter().all(|(key, weight)| cells.0.get(key) >= Some(weight))
        };
        pair.matrices().into_iter().zip(self.matrices()).all(is_subset)
    }

    /// Updates the score histogram, if `prediction` has a score.
    #[inline(always)]
    pub(crate) fn update_score_histogram(&mut self, prediction: &Prediction, actual: ClassIndex, delta: Multiplicity) {
        self.add_score(
            prediction.score,
            prediction.class,
            actual,
            delta.scale_weight(Weight::from_f64(prediction.weight)),
        );
    }

    /// Adds `weight` to the histogram, unless `score` is [`Score::NONE`].
    #[inline(always)]
    pub(super) fn add_score(&mut self, score: Score, predicted: ClassIndex, actual: ClassIndex, weight: Weight) {
        if score != Score::NONE {
            self.scores.add(score.0.into(), u32::from(predicted == 1) | u32::from(actual == 1) << 1, weight);
        }
    }

    /// Returns whether any pair has a score.
    pub(crate) fn has_scores(&self) -> bool {
        self.scores.iter_entries().next().is_some()
    }

    /// Returns the non-empty score groups, and the width of their bins in score codes.
    pub(crate) fn list_score_groups(&self) -> (Vec<ScoreGroup>, u32) {
        let groups = self.scores.iter_entries().map(|(min_code, tag, weight)| ScoreGroup {
            min_score: Score(min_code as u32),
            is_predicted_positive: tag & 1 != 0,
            is_actual_positive: tag & 2 != 0,
            weight: weight.to_f64(),
        });
        (groups.filter(|group| group.weight > 0.0).collect(), self.scores.bin_width() as u32)
    }

    fn matrices(&self) -> [&SparseMatrix; 5] {
        [&self.weights, &self.non_unit_weights, &self.non_unit_squared_weights, &self.values, &self.segments]
    }

    /// Adds `other`, multiplied by `delta`.
    pub(crate) fn merge(&mut self, other: &Self, delta: Multiplicity) {
        let Self { weights, non_unit_weights, non_unit_squared_weights, values, segments, scores } = self;
        let matrices = [weights, non_unit_weights, non_unit_squared_weights, values, segments];
        for (matrix, other_matrix) in matrices.into_iter().zip(other.matrices()) {
            matrix.merge(other_matrix, delta);
        }
        scores.merge(&other.scores, |weight| delta.scale_weight(weight));
    }

    /// Moves segments to new dimensions. `sources` has the old index of each new dimension.
    pub(crate) fn remap_dimensions(&mut self, sources: &[Option<usize>]) {
        let remap_cell = |(key, weight): (CellKey, Weight)| {
            Some((CellKey { segment: key.segment.remap_dimension(sources)?, ..key }, weight))
        };
        self.segments.0 = self.segments.0.drain().filter_map(remap_cell).collect();
    }

    /// Returns the approximate size in bytes.
    pub(crate) fn memory_size(&self) -> usize {
        let cells: usize = self.matrices().iter().map(|cells| cells.0.capacity()).sum();
        size_of::<Self>() + cells * (size_of::<(CellKey, Weight)>() + 5) + self.scores.memory_size()
    }
}
