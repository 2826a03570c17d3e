//! Counts outcomes without a usable prediction as false negatives, for release gates.

use super::{ModelView, WindowView};
use crate::engine::dictionary::SegmentKey;
use crate::stats::{Weight, WeightedSample};
use crate::types::model::ClassIndex;

impl ModelView {
    /// Returns the sample of `window` plus `false_negatives`, each an actual class and a weight. Each is counted as a
    /// prediction of the next class, which for the positive class of two is the negative one.
    pub(crate) fn build_sample_with_false_negatives(
        &self,
        window: &WindowView,
        false_negatives: &[(ClassIndex, f64)],
    ) -> WeightedSample {
        let mut aggregate = window.aggregate.clone_overall_matrix();
        for &(actual, weight) in false_negatives {
            let predicted = (actual + 1) % self.spec.classes.len() as ClassIndex;
            aggregate.weights.add(SegmentKey::OVERALL, actual, predicted, Weight::from_f64(weight));
        }
        self.correct_sample(window, &aggregate, self.get_correction(window))
    }
}
