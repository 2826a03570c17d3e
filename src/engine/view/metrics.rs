//! Builds the matrices, samples, score distributions and comparisons of a view.

use super::{ModelView, WindowView};
use crate::engine::counters::versions::VersionComparison;
use crate::engine::dictionary::SegmentKey;
use crate::engine::labels::policy::{Correction, PairSelection};
use crate::engine::window::TimeBucket;
use crate::engine::window::aggregate::WindowAggregate;
use crate::stats::{
    BootstrapComparison, CaseGroup, ConfusionMatrix, MatrixCell, Measure, OperatingPoint, PerformanceEstimate,
    ScoreDistribution, UndefinedReason, WeightedSample,
};
use crate::types::model::WindowKind;
use crate::util::time::Millis;

/// Above this share of censored predictions, the labelled scores do not represent all scores.
const MAX_CENSORED_RATIO: f64 = 0.001;

/// A comparison of two models or two versions.
pub(crate) struct ModelComparison {
    /// The reference, then the candidate.
    pub names: [String; 2],
    pub design: ComparisonDesign,
    pub comparison: BootstrapComparison,
}

/// How the cases of the two sides of a comparison relate.
pub(crate) enum ComparisonDesign {
    /// Both models predicted the same cases, in the named window.
    Paired { window: String, has_champion_selection_bias: bool },
    /// The versions predicted different cases. Only labels with a delay of at most `label_age` milliseconds count.
    Unpaired { label_age: Millis },
}

impl ModelView {
    /// Returns the uncorrected matrix of `cells`, stratified if `window` is a last-N window.
    pub(crate) fn build_matrix_from_cells(
        &self,
        window: &WindowView,
        cells: impl Iterator<Item = MatrixCell>,
    ) -> ConfusionMatrix {
        ConfusionMatrix::new(self.spec.classes.len(), cells)
            .with_stratification(matches!(window.spec.kind, WindowKind::LastN { .. }))
    }

    /// Returns raw counts whose measures follow `label_policy`. Segments are weighted by the whole model's coverage.
    pub(crate) fn build_matrix(&self, window: &WindowView, segment: SegmentKey) -> ConfusionMatrix {
        match (segment, self.get_correction(window)) {
            (SegmentKey::OVERALL, Correction::None) => {
                self.build_matrix_from_cells(window, window.aggregate.weights.iter_segment_cells(segment))
            }
            (SegmentKey::OVERALL, _) => self.build_sample(window).matrix,
            (_, correction) => Self::correct_matrix(
                self.build_matrix_from_cells(window, window.iter_segment_cells(segment)),
                None,
                correction,
            ),
        }
    }

    /// Returns the uncorrected sample of `segment` in `aggregate`, which is a part of `window`.
    pub(crate) fn build_sample_from_aggregate(
        &self,
        window: &WindowView,
        aggregate: &WindowAggregate,
        segment: SegmentKey,
    ) -> WeightedSample {
        let [matrix, non_unit_weights, non_unit_squared_weights] =
            [&aggregate.weights, &aggregate.non_unit_weights, &aggregate.non_unit_squared_weights]
                .map(|cells| self.build_matrix_from_cells(window, cells.iter_segment_cells(segment)));
        WeightedSample::new(matrix, non_unit_weights, non_unit_squared_weights)
    }

    /// Returns the whole model's sample in `window`, corrected according to `label_policy`.
    pub(crate) fn build_sample(&self, window: &WindowView) -> WeightedSample {
        self.correct_sample(window, &window.aggregate, self.get_correction(window))
    }

    /// Returns the corrected sample of one bucket of `window`.
    pub(crate) fn build_bucket_sample(&self, window: &WindowView, bucket: &TimeBucket) -> WeightedSample {
        self.merge_buckets(window, std::slice::from_ref(bucket))
    }

    /// Returns the sample of consecutive `buckets` of `window`, of which there must be at least one.
    pub(crate) fn merge_buckets(&self, window: &WindowView, buckets: &[TimeBucket]) -> WeightedSample {
        let (aggregate, correction) = self.sum_buckets(window, buckets, window.buckets.len().max(1));
        self.correct_sample(window, &aggregate, &correction)
    }

    /// Returns the matrix whose cells are sums of `value`; `None` if no prediction has had a value.
    pub(crate) fn build_value_matrix(&self, window: &WindowView) -> Option<ConfusionMatrix> {
        self.counters.has_values.then(|| {
            let [values, counts] = [&window.aggregate.values, &window.aggregate.weights]
                .map(|cells| self.build_matrix_from_cells(window, cells.iter_segment_cells(SegmentKey::OVERALL)));
            Self::correct_matrix(values, Some(&counts), self.get_correction(window))
        })
    }

    /// Returns the total cost; `None` if the config has no costs.
    pub(crate) fn compute_cost(&self, window: &WindowView) -> Option<Measure> {
        (!self.spec.costs.is_empty()).then(|| self.build_matrix(window, SegmentKey::OVERALL).cost(&self.spec.costs))
    }

    fn get_corrected_distribution<'a>(
        &self,
        window: &'a WindowView,
    ) -> Result<&'a (ScoreDistribution, Option<UndefinedReason>), UndefinedReason> {
        window
            .score_distribution
            .get_or_init(|| self.correct_score_distribution(window))
            .as_ref()
            .map_err(|&reason| reason)
    }

    /// Returns the corrected scores of `window`, which are valid for the ROC AUC.
    pub(crate) fn get_score_distribution<'a>(
        &self,
        window: &'a WindowView,
    ) -> Result<&'a ScoreDistribution, UndefinedReason> {
        Ok(&self.get_corrected_distribution(window)?.0)
    }

    /// Returns the corrected scores of `window`, if they are also valid for measures that depend on prevalence.
    pub(crate) fn get_unstratified_score_distribution<'a>(
        &self,
        window: &'a WindowView,
    ) -> Result<&'a ScoreDistribution, UndefinedReason> {
        if matches!(window.spec.kind, WindowKind::LastN { .. }) && self.find_model_wide_reason().is_none() {
            return Err(UndefinedReason::StratifiedSample);
        }
        let (distribution, curve_error) = self.get_corrected_distribution(window)?;
        curve_error.map_or(Ok(distribution), Err)
    }

    /// Returns the lead window's ROC AUC if it is under 0.5 beyond chance; otherwise `None`.
    pub(crate) fn find_inverted_roc_auc(&self) -> Option<f64> {
        let window = self.select_lead_window();
        let distribution = self.get_score_distribution(window).ok()?;
        let sample = self.build_sample(window);
        let case_weights = [0, 1].map(|class| sample.compute_typical_weight(class));
        distribution.is_inverted(case_weights).then(|| distribution.roc_auc())
    }

    /// Returns a description of the objective of [`Self::suggest_operating_point`].
    pub(crate) fn describe_threshold_objective(&self) -> &'static str {
        if self.spec.costs.is_empty() { "highest G-mean" } else { "lowest cost" }
    }

    /// Returns the operating point with the lowest cost, or without costs the highest G-mean.
    pub(crate) fn suggest_operating_point(&self, window: &WindowView) -> Result<OperatingPoint, UndefinedReason> {
        let compute_cost = |point: &OperatingPoint| -> f64 {
            let cells = [[point.true_negatives, point.false_positives], [point.false_negatives, point.true_positives]];
            let costs = self.spec.costs.iter();
            costs.map(|&(actual, predicted, cost)| cost * cells[usize::from(actual)][usize::from(predicted)]).sum()
        };
        let distribution = self.get_unstratified_score_distribution(window)?;
        Ok(distribution
            .find_best_point(|point| if self.spec.costs.is_empty() { point.gmean() } else { -compute_cost(point) }))
    }

    /// Estimates the performance on the predictions in the estimate window, with scores calibrated on the lead window.
    pub(crate) fn estimate_from_scores(&self) -> PerformanceEstimate {
        let window = self.select_lead_window();
        let is_biased = window.provisional.is_some()
            || self.counters.compute_censored_ratio().is_ok_and(|share| share > MAX_CENSORED_RATIO);
        let (groups, bin_width) = self.recent_scores.list_score_groups();
        let size = (&self.build_sample(window)).into();
        let distribution = self.get_unstratified_score_distribution(window);
        match (distribution, self.get_correction(window)) {
            (Err(reason), _) if reason.affects_every_ratio() => PerformanceEstimate::undefined(reason),
            _ if is_biased || matches!(window.spec.kind, WindowKind::LastN { .. }) => {
                PerformanceEstimate::undefined(UndefinedReason::Uncalibrated)
            }
            (Ok(distribution), Correction::None) => distribution.estimate_performance(&groups, bin_width, size),
            _ => {
                // The raw counts decide whether there are enough pairs. Precision does not depend on coverage.
                let counted = self
                    .build_score_distribution(window, &[1.0; 2])
                    .map(|counted| counted.estimate_performance(&groups, bin_width, size));
                let counted = counted.unwrap_or(PerformanceEstimate::undefined(UndefinedReason::Uncalibrated));
                let weighted =
                    counted.recall.and(distribution).map_or_else(PerformanceEstimate::undefined, |distribution| {
                        distribution.estimate_performance(&groups, bin_width, size)
                    });
                PerformanceEstimate { precision: counted.precision, ..weighted }
            }
        }
    }

    /// Compares this model with its champion, and its newest version with earlier ones.
    pub(crate) fn build_comparisons(&self) -> Vec<ModelComparison> {
        let with_champion = self.spec.outcomes_of.iter().map(|champion| self.compare_with_champion(champion));
        let versions = self.versions.compare_versions(self.now, |segment| self.resolve_segment(segment).value);
        with_champion.chain(versions.iter().map(|versions| self.compare_version_pair(versions))).collect()
    }

    fn compare_with_champion(&self, champion: &str) -> ModelComparison {
        let window = self.select_lead_window();
        let cells = self.split_by_champion(window, &window.aggregate);
        let groups = Vec::from_iter(cells.into_iter().map(|(champion_class, cell)| CaseGroup {
            actual: cell.actual,
            predicted: [Some(champion_class), Some(cell.predicted)],
            weight_sums: cell.weight_sums,
        }));
        ModelComparison {
            names: [champion.to_owned(), self.name.clone()],
            design: ComparisonDesign::Paired {
                window: window.spec.name.clone(),
                has_champion_selection_bias: self.counters.has_champion_selection_bias(),
            },
            // Both sides have the same cases, which are weighted once.
            comparison: self.correct_comparison(&groups, [&Correction::None, self.get_correction(window)]),
        }
    }

    fn compare_version_pair(&self, pair: &VersionComparison) -> ModelComparison {
        let corrections = [0, 1].map(|side| {
            let groups = pair.case_groups.iter().filter(|group| group.predicted[side].is_some());
            let selection = PairSelection {
                times: pair.times[side].clone(),
                is_by_outcome_time: false,
                weight: groups.map(|group| group.weight_sums.weight).sum(),
                test_count: 1,
            };
            self.compute_correction(&selection, self.spec.label_policy)
        });
        ModelComparison {
            names: pair.versions.map(|segment| self.resolve_segment(segment).to_string()),
            design: ComparisonDesign::Unpaired { label_age: pair.label_age },
            comparison: self.correct_comparison(&pair.case_groups, corrections.each_ref()),
        }
    }
}
