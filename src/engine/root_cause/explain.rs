//! The entry point of the search: it selects the two periods, and names up to [`MAX_CAUSES`] slices.

use std::ops::Range;

use super::bins::bin_column;
use super::cause::{Explanation, RootCause, SearchResult, SearchTrigger};
use super::search::SliceSearch;
use super::significance::{has_fallen, is_material, is_persistent, is_significant};
use super::statistic::compute_cell_index;
use super::summary::{sum_by_period, summarize_slice};
use super::table::{SampledCase, decode_columns};
use crate::types::feature::FieldLayout;
use crate::types::model::ClassIndex;
use crate::util::sync::map_in_parallel;
use crate::util::time::{DAY, Millis};

const MAX_CAUSES: usize = 3;
/// Each period needs this many cases.
const MIN_PERIOD_CASES: u64 = 50;
/// The baseline is [`BASELINE_LENGTH_RATIO`] times as long as the explained period, but at least this long.
const MIN_BASELINE_LENGTH: Millis = 30 * DAY;
const BASELINE_LENGTH_RATIO: Millis = 3;
/// The baseline is extended, if possible, until it has this many cases.
const TARGET_BASELINE_CASES: u64 = 2000;

/// The class and the period to explain.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SearchRequest {
    pub class: ClassIndex,
    pub trigger: SearchTrigger,
    /// The prediction time at which the period starts.
    pub since: Millis,
    /// Its end, exclusive. `None` for no end.
    pub until: Option<Millis>,
    /// Earlier collapses, which the baseline leaves out unless too few cases would remain.
    pub excluded_periods: Vec<Range<Millis>>,
}

/// Searches `cases`, which have the actual class `request.class`. `layouts` names the fields in their rows.
///
/// The result does not depend on the order of `cases`.
pub(crate) fn explain_drop(request: &SearchRequest, cases: Vec<SampledCase>, layouts: &[FieldLayout]) -> Explanation {
    explain_drop_in_parallel(request, cases, layouts, 1)
}

/// As [`explain_drop`], with the fields divided among `thread_count` threads.
pub(crate) fn explain_drop_in_parallel(
    request: &SearchRequest,
    cases: Vec<SampledCase>,
    layouts: &[FieldLayout],
    thread_count: usize,
) -> Explanation {
    let SearchRequest { class, trigger, since, until, .. } = *request;
    let cases = select_periods(request, cases);
    let first_after_index = cases.partition_point(|case| case.time < since);
    let (baseline_cases, after_cases) = cases.split_at(first_after_index);
    let mut causes = Vec::new();
    let result = if layouts.iter().all(|layout| layout.names.is_empty()) {
        SearchResult::NoFields
    } else if count_cases(baseline_cases).min(count_cases(after_cases)) < MIN_PERIOD_CASES {
        SearchResult::TooFewCases
    } else {
        causes = find_causes(&cases, layouts, since, thread_count);
        if causes.is_empty() { SearchResult::NoSlice } else { SearchResult::Found }
    };
    let [before, after] = sum_by_period(&cases, since);
    Explanation { class, trigger, since, until, before, after, result, causes }
}

fn count_cases(cases: &[SampledCase]) -> u64 {
    cases.iter().map(|case| u64::from(case.count)).sum()
}

/// Returns the cases of the baseline and of the explained period, sorted by time.
fn select_periods<'a>(request: &SearchRequest, mut cases: Vec<SampledCase<'a>>) -> Vec<SampledCase<'a>> {
    let since = request.since;
    cases.retain(|case| request.until.is_none_or(|until| case.time < until));
    let is_healthy = |case: &SampledCase| {
        case.time < since && !request.excluded_periods.iter().any(|period| period.contains(&case.time))
    };
    if cases.iter().filter(|case| is_healthy(case)).map(|case| u64::from(case.count)).sum::<u64>() >= MIN_PERIOD_CASES {
        cases.retain(|case| case.time >= since || is_healthy(case));
    }
    cases.sort_unstable_by(|left, right| left.time.cmp(&right.time).then_with(|| left.row.cmp(right.row)));
    let period_length = cases.last().map_or(0, |case| case.time - since);
    let mut start_time = since - MIN_BASELINE_LENGTH.max(BASELINE_LENGTH_RATIO * period_length);
    let mut baseline_count = 0;
    for case in cases[..cases.partition_point(|case| case.time < since)].iter().rev() {
        start_time = start_time.min(case.time);
        baseline_count += u64::from(case.count);
        if baseline_count >= TARGET_BASELINE_CASES {
            break;
        }
    }
    cases.drain(..cases.partition_point(|case| case.time < start_time));
    cases
}

/// Takes the best slice, names it if it passes every test, and repeats the search without its cases.
fn find_causes(cases: &[SampledCase], layouts: &[FieldLayout], since: Millis, thread_count: usize) -> Vec<RootCause> {
    let first_after_index = cases.partition_point(|case| case.time < since);
    let columns = decode_columns(cases, layouts, thread_count);
    let fields = map_in_parallel(thread_count, columns, bin_column).into_iter().flatten().collect();
    let cells = cases.iter().map(|case| (compute_cell_index(case.time >= since, case.is_false_negative), case.count));
    let mut search = SliceSearch::new(fields, cells.collect(), thread_count);

    let mut causes = Vec::new();
    for _ in 0..MAX_CAUSES {
        let has_enough_cases = search.total.count_before().min(search.total.count_after()) >= MIN_PERIOD_CASES as f64;
        let best_slice = if has_enough_cases { search.find_best_slice() } else { None };
        let Some(candidate) = best_slice.filter(|candidate| is_significant(&search, candidate)) else { break };
        if is_material(&search.build_contrast(&candidate.conditions, candidate.counts, search.total))
            && is_persistent(&search, &candidate, cases, first_after_index)
        {
            causes.push(summarize_slice(&search, &candidate.conditions, cases, since));
        }
        search.remove_cases(&candidate);
    }
    if causes.is_empty() {
        // A field that is missing in every case leaves no other cases to compare with.
        let mut candidates = search.list_vanished_fields();
        candidates.retain(|candidate| {
            has_fallen(search.build_contrast(&candidate.conditions, candidate.counts, search.count_all_cases()).slice)
        });
        candidates.dedup_by_key(|candidate| search.fields[candidate.conditions[0].field_index].name);
        let candidates = candidates.iter().take(MAX_CAUSES);
        causes.extend(candidates.map(|candidate| summarize_slice(&search, &candidate.conditions, cases, since)));
    }
    causes
}
