//! A sparse confusion matrix of fixed-point weights, which add and subtract exactly.

use std::ops::{Add, AddAssign, Neg, Sub};

use super::adjustment::{Adjustment, ClassAdjustment};
use crate::types::model::ClassIndex;

/// A sum of sample weights in fixed point. A retraction leaves no rounding residue, which would give an undefined
/// measure a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight(pub i128);

const SQUARE_UNIT: f64 = (1 << 12) as f64;
const VALUE_UNIT: f64 = (1 << 24) as f64;

impl Weight {
    /// The weight of no case.
    pub const ZERO: Self = Self(0);
    /// The weight of one unweighted case.
    pub(crate) const ONE: Self = Self(1 << 60);
    /// The largest sample weight. 2^37 of them fit in a cell.
    pub(crate) const MAX_SAMPLE: f64 = 1e9;

    /// Converts a sample weight, rounding up so that a positive weight stays positive.
    #[inline]
    pub fn from_f64(weight: f64) -> Self {
        if weight == 1.0 { Self::ONE } else { Self((weight * Self::ONE.0 as f64).ceil() as i128) }
    }

    /// Returns the square of `weight` in a coarser unit, because squares have a wider range.
    pub fn from_squared(weight: f64) -> Self {
        Self::from_squares(weight * weight)
    }

    /// Converts a sum of squares to the unit of [`Self::from_squared`].
    pub(crate) fn from_squares(squares: f64) -> Self {
        Self::from_f64(squares / SQUARE_UNIT)
    }

    /// Converts a sum in the unit of [`Self::from_squared`] to a float.
    pub(crate) fn to_square(self) -> f64 {
        self.to_f64() * SQUARE_UNIT
    }

    /// Converts a prediction's `value`, in a coarser unit than that of weights.
    pub fn from_value(value: f64) -> Self {
        Self::from_f64(value / VALUE_UNIT)
    }

    /// The inverse of [`Self::from_value`], rounded to six decimals to remove the rounding error of each value.
    pub(crate) fn to_value(self) -> f64 {
        (self.to_f64() * VALUE_UNIT * 1e6).round() / 1e6
    }

    /// Returns the weight of `count` such cases.
    #[inline]
    pub(crate) fn multiply_by(self, count: i32) -> Self {
        Self(self.0 * i128::from(count))
    }

    /// The inverse of [`Self::from_f64`].
    pub(crate) fn to_f64(self) -> f64 {
        self.0 as f64 / Self::ONE.0 as f64
    }
}

impl Add for Weight {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl Sub for Weight {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Neg for Weight {
    type Output = Self;
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

/// One cell of a confusion matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixCell {
    /// The class of the outcome.
    pub actual: ClassIndex,
    /// The class of the prediction.
    pub predicted: ClassIndex,
    /// The total weight of the cell's pairs.
    pub weight: Weight,
}

/// A confusion matrix that stores only its non-empty cells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfusionMatrix {
    cells: Vec<MatrixCell>,
    marginals: Vec<ClassMarginals>,
    total: Weight,
    /// Each actual class was sampled separately, so the matrix does not reflect prevalence.
    pub(crate) is_stratified: bool,
    /// `None` if the measures follow from the cells alone.
    pub(crate) adjustment: Option<Box<Adjustment>>,
}

/// The diagonal cell, the row sum and the column sum of one class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct ClassMarginals {
    true_positives: Weight,
    actual: Weight,
    predicted: Weight,
}

/// The binary confusion matrix of one class against all others.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OneVsRest {
    pub true_positives: Weight,
    pub false_negatives: Weight,
    pub false_positives: Weight,
    pub true_negatives: Weight,
    pub is_stratified: bool,
    pub is_multiclass: bool,
    pub adjustment: Option<ClassAdjustment>,
}

impl ConfusionMatrix {
    /// Creates a matrix from `cells`, which must be distinct.
    pub fn new(class_count: usize, cells: impl IntoIterator<Item = MatrixCell>) -> Self {
        let mut cells: Vec<MatrixCell> = cells.into_iter().collect();
        cells.sort_unstable_by_key(|cell| (cell.actual, cell.predicted));
        let mut marginals = vec![ClassMarginals::default(); class_count];
        let mut total = Weight::ZERO;
        for cell in &cells {
            total += cell.weight;
            marginals[usize::from(cell.actual)].actual += cell.weight;
            marginals[usize::from(cell.predicted)].predicted += cell.weight;
            if cell.actual == cell.predicted {
                marginals[usize::from(cell.actual)].true_positives += cell.weight;
            }
        }
        Self { cells, marginals, total, is_stratified: false, adjustment: None }
    }

    /// Returns the matrix with `is_stratified` set.
    pub(crate) fn with_stratification(self, is_stratified: bool) -> Self {
        Self { is_stratified, ..self }
    }

    /// Returns the matrix with each cell multiplied by the entry of `factors` for its predicted class.
    pub(crate) fn scale_columns(&self, factors: &[f64]) -> Self {
        let scale_cell = |cell: &MatrixCell| MatrixCell {
            weight: Weight::from_f64(cell.weight.to_f64() * factors[usize::from(cell.predicted)]),
            ..*cell
        };
        Self::new(self.marginals.len(), self.cells.iter().map(scale_cell))
    }

    /// Returns the number of classes, including those without a pair.
    pub(crate) fn class_count(&self) -> usize {
        self.marginals.len()
    }

    /// Returns the non-empty cells, sorted by actual and then predicted class.
    pub(crate) fn cells(&self) -> &[MatrixCell] {
        &self.cells
    }

    /// Returns the weight of one cell.
    pub fn get(&self, actual: ClassIndex, predicted: ClassIndex) -> Weight {
        let search_result = self.cells.binary_search_by_key(&(actual, predicted), |cell| (cell.actual, cell.predicted));
        search_result.map_or(Weight::ZERO, |index| self.cells[index].weight)
    }

    /// Returns the off-diagonal cells, largest first.
    pub(crate) fn list_largest_confusions(&self) -> Vec<MatrixCell> {
        let mut cells: Vec<MatrixCell> =
            self.cells.iter().copied().filter(|cell| cell.actual != cell.predicted).collect();
        cells.sort_by_key(|cell| -cell.weight);
        cells
    }

    /// Returns the sum of all cells.
    pub(crate) fn total(&self) -> Weight {
        self.total
    }

    /// Returns the binary matrix of `class` against all other classes.
    pub(crate) fn get_one_vs_rest(&self, class: ClassIndex) -> OneVsRest {
        let ClassMarginals { true_positives, actual, predicted } = self.marginals[usize::from(class)];
        OneVsRest {
            true_positives,
            false_negatives: actual - true_positives,
            false_positives: predicted - true_positives,
            true_negatives: self.total - actual - predicted + true_positives,
            is_stratified: self.is_stratified,
            is_multiclass: self.marginals.len() > 2,
            adjustment: self.adjustment.as_ref().map(|adjustment| adjustment.reduce_to_class(class)),
        }
    }

    /// Iterates over the one-vs-rest matrices in class order.
    pub(crate) fn iter_one_vs_rest(&self) -> impl ExactSizeIterator<Item = OneVsRest> {
        (0..self.marginals.len() as ClassIndex).map(|class| self.get_one_vs_rest(class))
    }
}
