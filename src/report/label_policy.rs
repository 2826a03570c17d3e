//! The measures that are shown under each `label_policy` while none is set.

use crate::stats::{ConfusionMatrix, Measure};
use crate::types::model::ClassIndex;

/// One measure under each of two policies.
pub(super) struct PolicyComparisonRow {
    /// The measure's JSON key.
    pub measure: &'static str,
    /// `None` for a measure of all classes together.
    pub class: Option<ClassIndex>,
    /// In the order of the matrices.
    pub values: [Measure; 2],
}

/// Returns the recall of each class, the accuracy, the balanced accuracy and the G-mean of both `matrices`.
pub(super) fn compare_policies(matrices: [&ConfusionMatrix; 2]) -> Vec<PolicyComparisonRow> {
    let mut rows = Vec::new();
    for class in 0..matrices[0].class_count() as ClassIndex {
        let values = matrices.map(|matrix| matrix.get_one_vs_rest(class).recall());
        rows.push(PolicyComparisonRow { measure: "recall", class: Some(class), values });
    }
    rows.extend([
        PolicyComparisonRow { measure: "accuracy", class: None, values: matrices.map(ConfusionMatrix::accuracy) },
        PolicyComparisonRow {
            measure: "balanced_accuracy",
            class: None,
            values: matrices.map(ConfusionMatrix::balanced_accuracy),
        },
        PolicyComparisonRow { measure: "gmean", class: None, values: matrices.map(ConfusionMatrix::gmean) },
    ]);
    rows
}
