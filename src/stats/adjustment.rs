//! Adjusts measures for selection bias: labels whose probability depends on the predicted class.

use super::confusion_matrix::{ConfusionMatrix, OneVsRest, Weight};
use super::{Measure, ROUNDING_ERROR, UndefinedReason};
use crate::types::model::ClassIndex;

/// Without a `label_policy`, a ratio is undefined if inverse-coverage weighting moves it by this much. A sum, such as
/// the cost, is undefined if it moves by this fraction of itself.
const MAX_SHIFT: f64 = 0.02;
/// A column is sparsely labelled if its weight is at least this multiple of that of the best-covered column.
const MIN_SPARSE_FACTOR: f64 = 2.0;

/// How a selection of labels makes a measure undefined. Each message names the setting that resolves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SelectionBias {
    /// Coverage differs between predicted classes, and `label_policy` is not set.
    #[error(
        "label coverage differs between predicted classes; set label_policy (--label-policy) to \"sampled\" if the \
         labelled cases are a random sample of each, or to \"complete\" to take them as they are"
    )]
    UnequalCoverage,
    /// A predicted class has predictions and no label.
    #[error(
        "a predicted class has no label; label a random sample of it and set label_policy (--label-policy) to \
         \"sampled\""
    )]
    UnlabelledClass,
    /// Predicted negatives are labelled only when they are positive, as by chargebacks.
    #[error(
        "predicted negatives get a label only when they are positive; if no label means negative, set \
         default_outcome and horizon, which take effect after one horizon"
    )]
    PositivesOnly,
    /// A challenger's coverage depends on its champion's predicted class, by which this measure is not counted.
    #[error(
        "label coverage depends on the champion's prediction; with label_policy = \"sampled\", only the challenger's \
         whole-model ratios and its comparison can be weighted"
    )]
    SelectedByChampion,
}

impl SelectionBias {
    /// Returns the machine-readable name of the cause.
    pub(crate) fn get_code(self) -> &'static str {
        self.into()
    }
}

/// What the inverse-coverage weighted value of a measure is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WeightingMode {
    /// It replaces the counted value (`label_policy = "sampled"`).
    Estimate,
    /// The counted value stands only if the weighted one is within [`MAX_SHIFT`] of it (no `label_policy`).
    Verify,
}

impl WeightingMode {
    /// Returns the value to report for a ratio.
    pub(crate) fn resolve_ratio(self, counted: Measure, weighted: Measure) -> Measure {
        self.resolve(counted?, weighted?, 1.0)
    }

    /// Returns the value to report for a sum.
    pub(crate) fn resolve_sum(self, counted: Measure, weighted: Measure) -> Measure {
        self.resolve(counted?, weighted?, weighted?.abs())
    }

    fn resolve(self, counted: f64, weighted: f64, scale: f64) -> Measure {
        let shift = (counted - weighted).abs();
        match self {
            _ if shift <= ROUNDING_ERROR * weighted.abs() => Ok(counted),
            Self::Estimate => Ok(weighted),
            Self::Verify if shift < MAX_SHIFT * scale => Ok(counted),
            Self::Verify => Err(SelectionBias::UnequalCoverage.into()),
        }
    }
}

/// The cells of a confusion matrix on which the labels carry no information.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum UnknownCells {
    /// Every cell, for the given reason.
    All(UndefinedReason),
    /// The columns of these predicted classes, in ascending order.
    Columns(Vec<ClassIndex>),
    /// The cells in which neither class is `positive`; with `includes_false_positives`, all actual negatives.
    Negatives { positive: ClassIndex, includes_false_positives: bool },
}

impl UnknownCells {
    /// Returns the reason of the measures that need one of these cells.
    pub(crate) fn get_reason(&self) -> UndefinedReason {
        match self {
            Self::All(reason) => *reason,
            Self::Columns(_) => SelectionBias::UnlabelledClass.into(),
            Self::Negatives { .. } => SelectionBias::PositivesOnly.into(),
        }
    }

    fn contains(&self, actual: ClassIndex, predicted: ClassIndex) -> bool {
        match self {
            Self::All(_) => true,
            Self::Columns(columns) => columns.binary_search(&predicted).is_ok(),
            Self::Negatives { positive, includes_false_positives } => {
                actual != *positive && (predicted != *positive || *includes_false_positives)
            }
        }
    }

    /// Returns the mask of the one-vs-rest cells of `class` that contain an unknown cell.
    fn compute_mask(&self, class: ClassIndex, class_count: usize) -> CellMask {
        let select = |condition: bool, mask: CellMask| if condition { mask } else { 0 };
        match self {
            Self::All(_) => TP | FN | FP | TN,
            Self::Columns(columns) => {
                let is_own = columns.binary_search(&class).is_ok();
                select(is_own, TP | FP) | select(columns.len() > usize::from(is_own), FN | TN)
            }
            Self::Negatives { positive, includes_false_positives } if class == *positive => {
                TN | select(*includes_false_positives, FP)
            }
            Self::Negatives { includes_false_positives, .. } => {
                TP | select(*includes_false_positives, FN) | select(class_count > 2, FN | FP | TN)
            }
        }
    }
}

/// A set of the four one-vs-rest cells.
pub(crate) type CellMask = u8;
/// The true positives.
pub(crate) const TP: CellMask = 1;
/// The false negatives.
pub(crate) const FN: CellMask = 2;
/// The false positives.
pub(crate) const FP: CellMask = 4;
/// The true negatives.
pub(crate) const TN: CellMask = 8;

/// The inputs that a matrix's measures need in addition to its raw counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Adjustment {
    /// The raw counts, with no adjustment of their own.
    counted: ConfusionMatrix,
    weighted: Option<(ConfusionMatrix, WeightingMode)>,
    unknown: Option<UnknownCells>,
}

/// An [`Adjustment`], reduced to one class against the rest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClassAdjustment {
    /// TP, FN, FP, TN
    weighted: Option<([Weight; 4], WeightingMode)>,
    unknown: Option<(CellMask, UndefinedReason)>,
}

impl Adjustment {
    /// Returns the adjustment of the one-vs-rest cells of `class`.
    pub(crate) fn reduce_to_class(&self, class: ClassIndex) -> ClassAdjustment {
        let weighted = self.weighted.as_ref().map(|(matrix, mode)| {
            let cells = matrix.get_one_vs_rest(class);
            ([cells.true_positives, cells.false_negatives, cells.false_positives, cells.true_negatives], *mode)
        });
        let class_count = self.counted.class_count();
        let unknown = self.unknown.as_ref().map(|cells| (cells.compute_mask(class, class_count), cells.get_reason()));
        ClassAdjustment { weighted, unknown }
    }
}

/// Selects the reported value from the counted and the weighted one.
type Resolver = fn(WeightingMode, Measure, Measure) -> Measure;

impl OneVsRest {
    /// Evaluates `formula`, which reads the cells in `required`, under this class's adjustment.
    pub(crate) fn evaluate(&self, required: CellMask, resolve: Resolver, formula: fn(&Self) -> Measure) -> Measure {
        let Some(adjustment) = &self.adjustment else { return formula(self) };
        if let Some((_, reason)) = adjustment.unknown.filter(|(mask, _)| mask & required != 0) {
            return Err(reason);
        }
        let counted = [self.true_positives, self.false_negatives, self.false_positives, self.true_negatives];
        let apply_formula = |[true_positives, false_negatives, false_positives, true_negatives]: [Weight; 4]| {
            formula(&Self {
                true_positives,
                false_negatives,
                false_positives,
                true_negatives,
                adjustment: None,
                ..*self
            })
        };
        let Some((weighted, mode)) = adjustment.weighted else { return apply_formula(counted) };
        let value = resolve(mode, apply_formula(counted), apply_formula(weighted))?;
        if mode == WeightingMode::Verify {
            let [counted, weighted] = fill_sparse_cells(counted, weighted).map(apply_formula);
            resolve(mode, counted, weighted)?;
        }
        Ok(value)
    }
}

/// Returns the `counted` and the `weighted` TP, FN, FP and TN with one case in each empty cell of a sparsely labelled
/// column. Weighting cannot move a 0, so an audit that has found no false negative would otherwise verify a recall of 1.
fn fill_sparse_cells(mut counted: [Weight; 4], mut weighted: [Weight; 4]) -> [[Weight; 4]; 2] {
    for (index, same_column_index) in [(0, 2), (1, 3), (2, 0), (3, 1)] {
        let factor = weighted[same_column_index].to_f64() / counted[same_column_index].to_f64();
        if counted[index] == Weight::ZERO && factor >= MIN_SPARSE_FACTOR {
            counted[index] = Weight::ONE.min(counted[same_column_index]);
            weighted[index] = Weight::from_f64(counted[index].to_f64() * factor);
        }
    }
    [counted, weighted]
}

impl ConfusionMatrix {
    /// Returns this matrix with measures that allow for `weighted` and `unknown`. Its cells stay raw counts.
    pub(crate) fn adjust(mut self, weighted: Option<(Self, WeightingMode)>, unknown: Option<UnknownCells>) -> Self {
        let weighted = weighted.map(|(matrix, mode)| (matrix.with_stratification(self.is_stratified), mode));
        self.adjustment = Some(Box::new(Adjustment { counted: self.clone(), weighted, unknown }));
        self
    }

    /// Returns the cells on which the labels carry no information; `None` if there are none.
    pub(crate) fn get_unknown_cells(&self) -> Option<&UnknownCells> {
        self.adjustment.as_ref()?.unknown.as_ref()
    }

    /// Evaluates a ratio that reads every cell under this matrix's adjustment.
    pub(crate) fn evaluate_ratio(&self, formula: impl Fn(&Self) -> Measure) -> Measure {
        match self.get_unknown_cells() {
            Some(cells) => Err(cells.get_reason()),
            None => self.evaluate_weighted(WeightingMode::resolve_ratio, formula),
        }
    }

    /// Evaluates a sum over the `required` (actual, predicted) cells under this matrix's adjustment.
    pub(crate) fn evaluate_sum(
        &self,
        mut required: impl Iterator<Item = (ClassIndex, ClassIndex)>,
        formula: impl Fn(&Self) -> Measure,
    ) -> Measure {
        match self.get_unknown_cells() {
            Some(cells) if required.any(|(actual, predicted)| cells.contains(actual, predicted)) => {
                Err(cells.get_reason())
            }
            _ => self.evaluate_weighted(WeightingMode::resolve_sum, formula),
        }
    }

    fn evaluate_weighted(&self, resolve: Resolver, formula: impl Fn(&Self) -> Measure) -> Measure {
        match self.adjustment.as_deref() {
            None => formula(self),
            Some(Adjustment { counted, weighted: None, .. }) => formula(counted),
            Some(Adjustment { counted, weighted: Some((weighted, mode)), .. }) => {
                resolve(*mode, formula(counted), formula(weighted))
            }
        }
    }
}
