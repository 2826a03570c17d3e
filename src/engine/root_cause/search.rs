//! A beam search over conjunctions of conditions, for the slice with the highest penalized likelihood ratio.

use std::ops::RangeInclusive;

use super::bins::{BinValues, BinnedField, FIRST_VALUE_BIN, MISSING_BIN};
use super::statistic::{CellCounts, SliceContrast};
use crate::util::sync::map_in_parallel;

/// A slice needs this many cases in the explained period.
const MIN_SLICE_CASES: f64 = 12.0;
/// A conclusion about any other group of cases needs this many.
const MIN_GROUP_CASES: f64 = 20.0;
/// A range with both bounds counts as two.
const MAX_CONDITIONS: usize = 3;
/// A condition that more than this share of the explained period satisfies, such as that on the only live version, is
/// no candidate.
const MAX_SELECTED_SHARE: f64 = 0.98;
/// Each condition costs this much of the statistic, plus the logarithm of the number of its field's alternatives.
const CONDITION_PENALTY: f64 = 2.0;
/// Each further condition must also raise the statistic by this fraction, so that a large sample adds no trivial one.
const MIN_RELATIVE_GAIN: f64 = 0.05;
/// Adjacent cuts select nearly the same cases, so a numeric field counts as at most this many alternatives.
const MAX_INDEPENDENT_CUTS: usize = 32;
/// The beam is as wide as this many reads of a bin allow, within [`BEAM_WIDTHS`].
const BEAM_READ_BUDGET: usize = 100_000_000;
const BEAM_WIDTHS: RangeInclusive<usize> = 6..=48;
/// One slice is refined and extended after the second condition for each this many in the beam.
const BEAM_WIDTH_PER_FINALIST: usize = 16;
/// A condition is removed if the cases that it excludes lost at least this fraction of what the slice lost.
const MIN_EXCLUDED_DROP_RATIO: f64 = 0.6;
/// A field restates the prediction if its bin predicts false negatives with less than this share of the errors of
/// the majority rule.
const MAX_RESTATEMENT_IMPURITY: f64 = 0.1;
/// A numeric field measures time if its distributions in the two periods overlap by less than this.
const MAX_TIME_PROXY_OVERLAP: f64 = 0.05;

/// Each thread that builds histograms must have this many bins to read, to be worth starting.
const MIN_READS_PER_THREAD: usize = 500_000;

/// A condition on the bins of one field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct BinCondition {
    pub field_index: usize,
    pub bins: RangeInclusive<u16>,
}

/// A conjunction of conditions, with its counts.
#[derive(Clone, Default)]
pub(super) struct Candidate {
    pub conditions: Vec<BinCondition>,
    pub counts: CellCounts,
    /// The log-likelihood ratio, less the penalties of the conditions.
    pub score: f64,
}

/// The binned cases of one class.
#[derive(Default)]
pub(super) struct SliceSearch<'a> {
    pub fields: Vec<BinnedField<'a>>,
    /// By field: false if only its missing values may be selected.
    has_searchable_values: Vec<bool>,
    /// By field and bin, the counts of all cases in the bins before it. The last entry is the sum of all bins.
    cumulative_counts: Vec<Vec<CellCounts>>,
    /// By case, its index in [`CellCounts`] and its count.
    cells: Vec<(u8, u32)>,
    /// The cases that no earlier slice has taken, ascending.
    pub remaining_cases: Vec<u32>,
    /// The counts of `remaining_cases`.
    pub total: CellCounts,
    thread_count: usize,
}

impl<'a> SliceSearch<'a> {
    /// `cells` has each case's index in [`CellCounts`] and its count.
    pub(super) fn new(fields: Vec<BinnedField<'a>>, cells: Vec<(u8, u32)>, thread_count: usize) -> Self {
        let remaining_cases = (0..cells.len() as u32).collect();
        let mut search = Self { remaining_cases, cells, thread_count, ..Self::default() };
        search.total = search.count_cells(&search.remaining_cases);
        let histograms = build_histograms(&fields, &search.remaining_cases, &search.cells, thread_count);
        for (field, histogram) in fields.iter().zip(histograms) {
            let values = &histogram[usize::from(FIRST_VALUE_BIN)..];
            let is_time_proxy = matches!(field.values, BinValues::Cuts(_)) && measures_time(values);
            search.has_searchable_values.push(!is_time_proxy && !restates_prediction(values, search.total));
            let mut sums = vec![CellCounts::default()];
            for counts in histogram {
                sums.push(sums[sums.len() - 1] + counts);
            }
            search.cumulative_counts.push(sums);
        }
        Self { fields, ..search }
    }

    pub(super) fn count_cells(&self, cases: &[u32]) -> CellCounts {
        let mut counts = CellCounts::default();
        for &case in cases {
            let (cell, count) = self.cells[case as usize];
            counts.0[usize::from(cell)] += u64::from(count);
        }
        counts
    }

    /// The counts of all cases that satisfy `condition`, including those that have been removed.
    fn count_marginal(&self, BinCondition { field_index, bins }: &BinCondition) -> CellCounts {
        let sums = &self.cumulative_counts[*field_index];
        sums[usize::from(*bins.end()) + 1] - sums[usize::from(*bins.start())]
    }

    /// The lowest baseline recall that one of `conditions` has by itself.
    ///
    /// It bounds the prior of their conjunction. Otherwise a slice that always had a low recall would appear to have
    /// fallen in conjunction with any value that the baseline lacks, such as the current month.
    fn find_min_marginal_recall(&self, conditions: &[BinCondition]) -> f64 {
        let overall_recall = self.total.compute_baseline_recall();
        let recalls =
            conditions.iter().map(|condition| self.count_marginal(condition).estimate_baseline_recall(overall_recall));
        recalls.fold(1.0, f64::min)
    }

    /// Compares the slice that `conditions` select, whose counts are `counts`, with the rest of `total`.
    pub(super) fn build_contrast(
        &self,
        conditions: &[BinCondition],
        counts: CellCounts,
        total: CellCounts,
    ) -> SliceContrast {
        let max_prior_recall = if conditions.len() > 1 { self.find_min_marginal_recall(conditions) } else { 1.0 };
        SliceContrast::new(counts, total, max_prior_recall)
    }

    /// Whether the case at `case_index` satisfies all of `conditions`.
    pub(super) fn is_selected(&self, case_index: usize, conditions: &[BinCondition]) -> bool {
        conditions.iter().all(|condition| condition.bins.contains(&self.fields[condition.field_index].bins[case_index]))
    }

    /// The remaining cases that satisfy all of `conditions`.
    pub(super) fn select_cases(&self, conditions: &[BinCondition]) -> Vec<u32> {
        let mut cases = self.remaining_cases.clone();
        for BinCondition { field_index, bins } in conditions {
            let case_bins = &self.fields[*field_index].bins;
            // Unlike `retain`, this loop has no unpredictable branch.
            let mut selected_count = 0;
            for index in 0..cases.len() {
                let case = cases[index];
                cases[selected_count] = case;
                selected_count +=
                    usize::from(case_bins[case as usize].wrapping_sub(*bins.start()) <= bins.end() - bins.start());
            }
            cases.truncate(selected_count);
        }
        cases
    }

    /// Excludes the cases of `candidate` from further searches.
    pub(super) fn remove_cases(&mut self, candidate: &Candidate) {
        let mut cases = std::mem::take(&mut self.remaining_cases);
        cases.retain(|&case| !self.is_selected(case as usize, &candidate.conditions));
        self.remaining_cases = cases;
        self.total = self.total - candidate.counts;
    }

    /// The slice with the highest score. `None` if no slice fell by more than the rest.
    pub(super) fn find_best_slice(&self) -> Option<Candidate> {
        let read_count = (self.remaining_cases.len() * self.fields.len()).max(1);
        let beam_width = (BEAM_READ_BUDGET / read_count).clamp(*BEAM_WIDTHS.start(), *BEAM_WIDTHS.end());
        let mut candidates = self.list_extensions(&[], beam_width / 3);
        candidates.truncate(beam_width);
        let pairs: Vec<Candidate> = candidates.iter().filter_map(|single| self.extend(&single.conditions)).collect();
        candidates.extend(pairs);
        sort_by_score(&mut candidates);
        candidates.dedup_by_key(|candidate| candidate.counts);
        candidates.truncate(beam_width.div_ceil(BEAM_WIDTH_PER_FINALIST));
        candidates.retain(|candidate| candidate.score > 0.0);
        let mut finalists: Vec<Candidate> = candidates.into_iter().map(|candidate| self.refine(candidate)).collect();
        sort_by_score(&mut finalists);
        finalists.into_iter().next().map(|candidate| self.prune(candidate))
    }

    /// Adds, replaces and removes single conditions of `candidate` while that raises its score.
    fn refine(&self, mut candidate: Candidate) -> Candidate {
        loop {
            let mut neighbors = self.list_parents(&candidate);
            let replacements: Vec<Candidate> =
                neighbors.iter().filter_map(|parent| self.extend(&parent.conditions)).collect();
            neighbors.extend(replacements);
            if candidate.conditions.len() < MAX_CONDITIONS {
                neighbors.extend(self.extend(&candidate.conditions));
            }
            sort_by_score(&mut neighbors);
            match neighbors.into_iter().next() {
                Some(neighbor) if neighbor.score > candidate.score => candidate = neighbor,
                _ => return candidate,
            }
        }
    }

    /// Removes each condition of `candidate` that excludes cases whose recall fell nearly as far as the slice's.
    fn prune(&self, candidate: Candidate) -> Candidate {
        let contrast = self.build_contrast(&candidate.conditions, candidate.counts, self.total);
        let min_drop = MIN_EXCLUDED_DROP_RATIO * contrast.slice.compute_relative_drop();
        let excludes_fallen_cases = |parent: &Candidate| {
            let max_prior_recall = self.find_min_marginal_recall(&parent.conditions);
            let excluded = SliceContrast::new(parent.counts - candidate.counts, self.total, max_prior_recall).slice;
            excluded.count_expected_true_positives() >= MIN_GROUP_CASES && excluded.compute_relative_drop() >= min_drop
        };
        match self.list_parents(&candidate).into_iter().find(excludes_fallen_cases) {
            Some(parent) => self.prune(parent),
            None => candidate,
        }
    }

    /// The slices that lack one of the conditions of `candidate`, but have at least one.
    fn list_parents(&self, candidate: &Candidate) -> Vec<Candidate> {
        let create_parent = |index: usize| {
            let conditions = [&candidate.conditions[..index], &candidate.conditions[index + 1..]].concat();
            let counts = self.count_cells(&self.select_cases(&conditions));
            Candidate { score: self.compute_score(&conditions, counts), conditions, counts }
        };
        (0..candidate.conditions.len()).filter(|_| candidate.conditions.len() > 1).map(create_parent).collect()
    }

    /// The best slice that has one more condition than `parent`.
    fn extend(&self, parent: &[BinCondition]) -> Option<Candidate> {
        self.list_extensions(parent, 1).into_iter().next()
    }

    /// The slices that have one more condition than `parent`, best first, with at most `field_limit` for each field.
    fn list_extensions(&self, parent: &[BinCondition], field_limit: usize) -> Vec<Candidate> {
        let cases = self.select_cases(parent);
        let selected_counts = MIN_SLICE_CASES..=MAX_SELECTED_SHARE * self.count_cells(&cases).count_after();
        let cells: Vec<(u8, u32)> = cases.iter().map(|&case| self.cells[case as usize]).collect();
        let mut extensions = Vec::new();
        let histograms = build_histograms(&self.fields, &cases, &cells, self.thread_count);
        for (field_index, (field, mut histogram)) in self.fields.iter().zip(histograms).enumerate() {
            if !self.has_searchable_values[field_index] {
                histogram.truncate(FIRST_VALUE_BIN.into());
            }
            let mut conditions = [parent, &[BinCondition { field_index, bins: 0..=0 }]].concat();
            let compute_statistic = |bins: &RangeInclusive<u16>, counts: CellCounts| {
                if !selected_counts.contains(&counts.count_after()) {
                    return 0.0;
                }
                conditions[parent.len()].bins = bins.clone();
                self.build_contrast(&conditions, counts, self.total).compute_statistic()
            };
            for (bins, counts) in list_bin_ranges(field, &histogram, compute_statistic).into_iter().take(field_limit) {
                let conditions = [parent, &[BinCondition { field_index, bins }]].concat();
                extensions.push(Candidate { score: self.compute_score(&conditions, counts), conditions, counts });
            }
        }
        sort_by_score(&mut extensions);
        extensions
    }

    fn compute_score(&self, conditions: &[BinCondition], counts: CellCounts) -> f64 {
        let compute_penalty = |condition: &BinCondition| {
            let field = &self.fields[condition.field_index];
            let alternative_count = match &field.values {
                _ if *condition.bins.start() == MISSING_BIN => 1,
                BinValues::Cuts(cuts) => 2 * cuts.len().clamp(1, MAX_INDEPENDENT_CUTS),
                BinValues::Categories(categories) => categories.len(),
            };
            CONDITION_PENALTY + (alternative_count as f64).ln()
        };
        let statistic = self.build_contrast(conditions, counts, self.total).compute_statistic();
        statistic / (1.0 + MIN_RELATIVE_GAIN).powi(conditions.len() as i32 - 1)
            - conditions.iter().map(compute_penalty).sum::<f64>()
    }

    /// The counts of all cases, including those that have been removed.
    pub(super) fn count_all_cases(&self) -> CellCounts {
        self.cumulative_counts.first().and_then(|sums| sums.last().copied()).unwrap_or(self.total)
    }

    /// The conditions that a field is missing which nearly all of the explained period satisfies, unlike the baseline.
    pub(super) fn list_vanished_fields(&self) -> Vec<Candidate> {
        let total = self.count_all_cases();
        let create_candidate = |field_index: usize| {
            let condition = BinCondition { field_index, bins: MISSING_BIN..=MISSING_BIN };
            let counts = self.count_marginal(&condition);
            let has_vanished = counts.count_after() > MAX_SELECTED_SHARE * total.count_after()
                && counts.count_before() < total.count_before() / 2.0;
            has_vanished.then_some(Candidate { conditions: vec![condition], counts, score: 0.0 })
        };
        (0..self.fields.len()).filter_map(create_candidate).collect()
    }
}

/// The counts of `cases`, by bin of `field`. `cells` has the cell index and the count of each of `cases`.
fn build_histogram(field: &BinnedField, cases: &[u32], cells: &[(u8, u32)]) -> Vec<CellCounts> {
    let mut histogram = vec![CellCounts::default(); field.count_bins()];
    for (&case, &(cell, count)) in cases.iter().zip(cells) {
        histogram[usize::from(field.bins[case as usize])].0[usize::from(cell % 4)] += u64::from(count);
    }
    histogram
}

fn sort_by_score(candidates: &mut [Candidate]) {
    candidates.sort_by(|left, right| right.score.total_cmp(&left.score));
}

/// The ranges of `field`'s bins that have a positive statistic, best first, with their counts.
///
/// They are the missing values, each category, the best range up to a cut, and the best range above one.
fn list_bin_ranges(
    field: &BinnedField,
    histogram: &[CellCounts],
    mut compute_statistic: impl FnMut(&RangeInclusive<u16>, CellCounts) -> f64,
) -> Vec<(RangeInclusive<u16>, CellCounts)> {
    let last_bin = histogram.len() as u16 - 1;
    let mut evaluate = |bins: RangeInclusive<u16>, counts: CellCounts| (compute_statistic(&bins, counts), bins, counts);
    let last_single_bin = if matches!(field.values, BinValues::Cuts(_)) { MISSING_BIN } else { last_bin };
    let mut ranges: Vec<_> =
        (MISSING_BIN..=last_single_bin).map(|bin| evaluate(bin..=bin, histogram[usize::from(bin)])).collect();
    if last_single_bin < last_bin {
        let all_numbers: CellCounts = histogram[usize::from(FIRST_VALUE_BIN)..].iter().copied().sum();
        let mut at_most_cut = CellCounts::default();
        let mut best_ranges = [(); 2].map(|()| (0.0, 0..=0, CellCounts::default()));
        for bin in FIRST_VALUE_BIN..last_bin {
            at_most_cut = at_most_cut + histogram[usize::from(bin)];
            let sides =
                [evaluate(FIRST_VALUE_BIN..=bin, at_most_cut), evaluate(bin + 1..=last_bin, all_numbers - at_most_cut)];
            for (best, side) in best_ranges.iter_mut().zip(sides) {
                if side.0 > best.0 {
                    *best = side;
                }
            }
        }
        ranges.extend(best_ranges);
    }
    ranges.retain(|&(statistic, ..)| statistic > 0.0);
    ranges.sort_by(|left, right| right.0.total_cmp(&left.0));
    ranges.into_iter().map(|(_, bins, counts)| (bins, counts)).collect()
}

/// Returns the histogram of each of `fields`. `cells` has the cell and the count of each of `cases`.
fn build_histograms(
    fields: &[BinnedField],
    cases: &[u32],
    cells: &[(u8, u32)],
    thread_count: usize,
) -> Vec<Vec<CellCounts>> {
    let thread_count = thread_count.min(fields.len() * cases.len() / MIN_READS_PER_THREAD);
    map_in_parallel(thread_count, fields, |field| build_histogram(field, cases, cells))
}

/// Whether the field with the histogram `values` separates the baseline's false negatives from its true positives, as a
/// copy of the score does.
fn restates_prediction(values: &[CellCounts], total: CellCounts) -> bool {
    let count_minority = |counts: CellCounts| counts.0[0].min(counts.0[1]) as f64;
    // A bin of one case is always pure, so it counts as unclassified.
    let classified = values.iter().copied().filter(|counts| counts.count_before() > 1.0);
    let error_count = count_minority(total - classified.clone().sum()) + classified.map(count_minority).sum::<f64>();
    count_minority(total) >= MIN_GROUP_CASES && error_count < MAX_RESTATEMENT_IMPURITY * count_minority(total)
}

/// Whether the numbers with the histogram `values` tell the periods apart, as a row number or a timestamp does.
fn measures_time(values: &[CellCounts]) -> bool {
    let total: CellCounts = values.iter().copied().sum();
    let compute_overlap = |counts: &CellCounts| {
        (counts.count_before() / total.count_before().max(1.0)).min(counts.count_after() / total.count_after().max(1.0))
    };
    total.count_before() > 0.0 && values.iter().map(compute_overlap).sum::<f64>() < MAX_TIME_PROXY_OVERLAP
}
