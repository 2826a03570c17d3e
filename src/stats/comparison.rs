//! Compares two models, with a bootstrap interval for the difference of each measure.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand_distr::{Distribution, Gamma};

use super::adjustment::WeightingMode;
use super::confidence_interval::{ConfidenceInterval, WeightSums};
use super::{Measure, UndefinedReason, ratio};
use crate::types::model::ClassIndex;

const RESAMPLE_COUNT: usize = 1000;
/// Added to each discordant category, so that a few discordant cases do not give a significant difference.
const PSEUDO_COUNT: f64 = 0.5;

/// Cases with the same actual class and the same predictions.
#[derive(Clone, Copy)]
pub struct CaseGroup {
    /// The class of the outcome.
    pub actual: ClassIndex,
    /// The reference's predicted class, then the candidate's; `None` if that model did not serve the cases.
    pub predicted: [Option<ClassIndex>; 2],
    /// The weights of the cases.
    pub weight_sums: WeightSums,
}

/// One measure of both models.
#[derive(Clone, Copy, Debug)]
pub struct MeasureDifference {
    /// The reference's value, then the candidate's.
    pub values: [Measure; 2],
    /// The 95% interval of [`Self::delta`].
    pub interval: ConfidenceInterval,
}

impl MeasureDifference {
    /// Returns the candidate's value minus the reference's.
    pub(crate) fn delta(&self) -> Measure {
        Ok(self.values[1]? - self.values[0]?)
    }

    /// Returns whether the interval excludes 0.
    pub fn is_significant(&self) -> bool {
        self.interval.is_ok_and(|(lower, upper)| lower > 0.0 || upper < 0.0)
    }
}

/// The differences between a reference model and a candidate.
pub struct BootstrapComparison {
    /// The total weight of the reference's cases, then of the candidate's.
    pub case_weights: [f64; 2],
    /// The recall of each class.
    pub recalls: Vec<MeasureDifference>,
    /// The geometric mean of the recalls.
    pub gmean: MeasureDifference,
    /// The share of its cases that each model predicts as positive; `None` without a positive class.
    pub predicted_positive_ratio: Option<MeasureDifference>,
    /// The denominator of the reference's `predicted_positive_ratio`.
    total_weight: f64,
}

/// The properties of one prediction that the compared measures depend on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PredictionResult {
    is_correct: bool,
    is_positive: bool,
}

/// An actual class, and the result of each model that served the cases.
type CaseCategory = (ClassIndex, [Option<PredictionResult>; 2]);

/// The cases of one [`CaseCategory`].
#[derive(Default)]
struct CategoryWeights {
    observed: WeightSums,
    /// The weight of the case of which [`PSEUDO_COUNT`] is added; 0 if the category is not discordant.
    pseudo_case_weight: f64,
}

impl CategoryWeights {
    /// Returns the distribution of the category's weight in a resample; `None` if it is always 0.
    fn build_distribution(&self) -> Option<Gamma<f64>> {
        let scale =
            if self.observed.weight > 0.0 { self.observed.size_biased_mean_weight() } else { self.pseudo_case_weight };
        let pseudo_count = if self.pseudo_case_weight > 0.0 { PSEUDO_COUNT } else { 0.0 };
        Gamma::new(self.observed.effective_sample_size() + pseudo_count, scale).ok()
    }
}

/// The measures of one model in one sample.
struct ModelMeasures {
    recalls: Vec<Measure>,
    gmean: Measure,
    predicted_positive_ratio: Measure,
    total_weight: f64,
}

/// Sums `groups` by category, and adds the discordant categories of each actual class.
fn categorize_cases(
    groups: impl Iterator<Item = CaseGroup>,
    class_count: usize,
    positive: Option<ClassIndex>,
) -> BTreeMap<CaseCategory, CategoryWeights> {
    let mut categories: BTreeMap<CaseCategory, CategoryWeights> = BTreeMap::new();
    for CaseGroup { actual, predicted, weight_sums } in groups {
        let classify =
            |class: ClassIndex| PredictionResult { is_correct: class == actual, is_positive: Some(class) == positive };
        let weights = categories.entry((actual, predicted.map(|class| class.map(classify)))).or_default();
        weights.observed = weights.observed + weight_sums;

        let correct = classify(actual);
        let incorrect =
            PredictionResult { is_correct: false, is_positive: class_count == 2 && Some(actual) != positive };
        for discordant in [[correct, incorrect], [incorrect, correct]] {
            let results = [0, 1].map(|side| predicted[side].map(|_| discordant[side]));
            let weights = categories.entry((actual, results)).or_default();
            weights.pseudo_case_weight = weights.pseudo_case_weight.max(weight_sums.size_biased_mean_weight());
        }
    }
    categories
}

/// Returns the measures of the reference (`side` 0) or the candidate (1), given the weight of each category.
fn compute_measures(categories: &[CaseCategory], weights: &[f64], side: usize, class_count: usize) -> ModelMeasures {
    let mut true_positives = vec![0.0; class_count];
    let mut supports = vec![0.0; class_count];
    let mut predicted_positives = 0.0;
    let mut total_weight = 0.0;
    for (&(actual, results), weight) in categories.iter().zip(weights) {
        let Some(result) = results[side] else { continue };
        true_positives[usize::from(actual)] += weight * f64::from(result.is_correct);
        supports[usize::from(actual)] += weight;
        predicted_positives += weight * f64::from(result.is_positive);
        total_weight += weight;
    }
    let compute_recall =
        |class: usize| ratio(true_positives[class], supports[class], UndefinedReason::NoActualPositives);
    let recalls: Vec<Measure> = (0..class_count).map(compute_recall).collect();
    ModelMeasures {
        gmean: super::geometric_mean(recalls.iter().copied()),
        recalls,
        predicted_positive_ratio: ratio(predicted_positives, total_weight, UndefinedReason::EmptyWindow),
        total_weight,
    }
}

impl BootstrapComparison {
    /// Iterates over each measure's name, its class if it has one, and its difference.
    pub(crate) fn iter_rows(&self) -> impl Iterator<Item = (&'static str, Option<ClassIndex>, &MeasureDifference)> {
        let recalls = self.recalls.iter().zip(0..).map(|(recall, class)| ("recall", Some(class), recall));
        recalls
            .chain([("gmean", None, &self.gmean)])
            .chain(self.predicted_positive_ratio.iter().map(|difference| ("flagged", None, difference)))
    }

    /// Returns how many more of the same cases the candidate predicts as positive; `None` if that is undefined.
    pub(crate) fn compute_extra_predicted_positives(&self) -> Option<f64> {
        Some((self.predicted_positive_ratio?.delta().ok()? * self.total_weight * 1e6).round() / 1e6)
    }

    fn iter_differences_mut(&mut self) -> impl Iterator<Item = (Option<ClassIndex>, &mut MeasureDifference)> {
        let recalls = self.recalls.iter_mut().zip(0..).map(|(recall, class)| (Some(class), recall));
        recalls.chain(
            [&mut self.gmean]
                .into_iter()
                .chain(&mut self.predicted_positive_ratio)
                .map(|difference| (None, difference)),
        )
    }

    /// Makes every measure undefined with `reason`, except the recall of `kept_class`.
    pub(crate) fn invalidate(mut self, reason: UndefinedReason, kept_class: Option<ClassIndex>) -> Self {
        for (class, difference) in self.iter_differences_mut() {
            if class.is_none() || class != kept_class {
                *difference = MeasureDifference { values: [Err(reason); 2], interval: Err(reason) };
            }
        }
        self
    }

    /// Replaces or verifies each measure with that of `weighted`, which compares the same cases. `case_weights` stays
    /// raw.
    pub(crate) fn adjust(mut self, mut weighted: Self, mode: WeightingMode) -> Self {
        if mode == WeightingMode::Estimate {
            return Self { case_weights: self.case_weights, ..weighted };
        }
        for ((_, counted), (_, weighted)) in self.iter_differences_mut().zip(weighted.iter_differences_mut()) {
            counted.values = [0, 1].map(|side| mode.resolve_ratio(counted.values[side], weighted.values[side]));
            counted.interval = counted.delta().and(counted.interval);
        }
        self
    }

    /// Compares the models on `groups`. Each resample draws one gamma-distributed weight per category, so the cost does
    /// not grow with the number of cases.
    pub fn new(groups: impl Iterator<Item = CaseGroup>, class_count: usize, positive: Option<ClassIndex>) -> Self {
        let table = categorize_cases(groups, class_count, positive);
        let categories: Vec<CaseCategory> = table.keys().copied().collect();
        let measure_models =
            |weights: Vec<f64>| [0, 1].map(|side| compute_measures(&categories, &weights, side, class_count));
        let observed = measure_models(table.values().map(|weights| weights.observed.weight).collect());

        let distributions = Vec::from_iter(table.values().map(CategoryWeights::build_distribution));
        // A fixed seed gives the same interval for the same counts.
        let mut rng = SmallRng::seed_from_u64(0);
        let mut draw_weights =
            || distributions.iter().map(|gamma| gamma.map_or(0.0, |gamma| gamma.sample(&mut rng))).collect();
        let resamples = Vec::from_iter((0..RESAMPLE_COUNT).map(|_| measure_models(draw_weights())));

        let compute_difference = |select: &dyn Fn(&ModelMeasures) -> Measure| {
            let values = observed.each_ref().map(select);
            let deltas: Result<Vec<f64>, UndefinedReason> =
                resamples.iter().map(|[reference, candidate]| Ok(select(candidate)? - select(reference)?)).collect();
            let interval = values[0].and(values[1]).and(deltas).map(|mut deltas| {
                deltas.sort_unstable_by(f64::total_cmp);
                let tail_count = RESAMPLE_COUNT / 40;
                (deltas[tail_count], deltas[RESAMPLE_COUNT - 1 - tail_count])
            });
            MeasureDifference { values, interval }
        };
        Self {
            case_weights: observed.each_ref().map(|model| model.total_weight),
            total_weight: observed[0].total_weight,
            recalls: (0..class_count).map(|class| compute_difference(&|model| model.recalls[class])).collect(),
            gmean: compute_difference(&|model| model.gmean),
            predicted_positive_ratio: positive.map(|_| compute_difference(&|model| model.predicted_positive_ratio)),
        }
    }
}
