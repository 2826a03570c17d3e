//! Answers `GET /page/period`: all that the page shows of one period and filter.

use super::{HistoryQuery, QueryError, create_parameter_error};
use crate::daemon::shared::SharedState;
use crate::engine::history::periods::Periods;
use crate::engine::history::query::{HistoryReader, SegmentFilter};
use crate::engine::history::resolution::round_up;
use crate::engine::{HistoryCopy, Misclassification, SegmentDictionary, SegmentKey, Timeline};
use crate::report::{PeriodReport, ReportFormat};
use crate::types::label::ClassLookup;
use crate::util::time::{DAY, HOUR, MINUTE, Millis, SECOND};

/// The chart of a period has at most this many buckets.
const MAX_BUCKETS: Millis = 60;

impl SharedState {
    /// Takes `class`, and `model`, `from`, `to` and `where` as in [`Self::query_history`]. Returns the media type and
    /// the body.
    pub fn query_page_period(
        &self,
        mut parameters: Vec<(String, String)>,
    ) -> Result<(&'static str, String), QueryError> {
        let class_name = parameters.extract_if(.., |(name, _)| name == "class").last().map(|(_, value)| value);
        let query = HistoryQuery { step: None, should_round: true, ..HistoryQuery::parse(parameters)? };
        Ok((ReportFormat::Detail.media_type(), query.build_period_report(self, class_name)?.render()))
    }
}

impl HistoryQuery {
    fn build_period_report(
        &self,
        shared: &SharedState,
        class_name: Option<String>,
    ) -> Result<PeriodReport, QueryError> {
        let (HistoryCopy { view, history, dictionary }, now) = self.copy_history(shared)?;
        let class = match class_name {
            None => view.select_lead_class(),
            Some(name) => ClassLookup::new(&view.spec.classes)
                .find_class(&name)
                .ok_or_else(|| create_parameter_error("class", format!("{name:?} is not a class of the model")))?,
        };
        let reader = HistoryReader::new(history, &dictionary);
        let decode_context = shared.decode_context.borrow().clone();
        let period = self.resolve_periods(&reader, &decode_context, now)?;
        let filters = self.resolve_filters(&view.spec)?;

        let resolution = reader.get_resolution(period.from);
        let step = round_up(choose_step(period.to - period.from), resolution);
        let mut buckets = reader.sum_periods(Periods { step, ..period }, &filters)?;
        // A period that starts at an onset would not show the drop, so its chart starts half its length earlier.
        let mut collapses = view.alarm.collapses.iter();
        let mut context_count = 0;
        if collapses.any(|(.., collapse)| (collapse.onset - period.from).abs() <= step) {
            let from = period.from - step * buckets.len().div_ceil(2) as Millis;
            // Older history may be too coarse for `step`, and the chart is correct without it.
            let context = reader.sum_periods(Periods { from, to: period.from, step }, &filters).unwrap_or_default();
            context_count = context.len();
            buckets.splice(..0, context);
        }

        let state = shared.read_state();
        let mut misses =
            state.aggregator.models.get(&view.name).map_or_default(|model| model.recent_misses.list_cases());
        drop(state);
        misses.retain(|case| {
            (period.from..period.to).contains(&case.prediction.time) && matches_filters(case, &filters, &dictionary)
        });
        Ok(PeriodReport {
            segments: reader.sum_segments(period, &filters, class)?,
            timeline: Timeline::new(view, buckets, resolution),
            context_count,
            class,
            misses,
        })
    }
}

/// Returns a whole number of the largest possible unit that divides `duration` into at most [`MAX_BUCKETS`].
fn choose_step(duration: Millis) -> Millis {
    let min_step = round_up(duration, MAX_BUCKETS) / MAX_BUCKETS;
    round_up(min_step, [DAY, HOUR, MINUTE].into_iter().find(|&unit| 2 * min_step >= unit).unwrap_or(SECOND))
}

fn matches_filters(case: &Misclassification, filters: &[SegmentFilter], dictionary: &SegmentDictionary) -> bool {
    filters.iter().all(|filter| {
        let key = SegmentKey { dimension: filter.dimension as u16, code: case.prediction.segments[filter.dimension] };
        let value = dictionary.get_value(key);
        filter.values.iter().any(|selected| *selected == *value)
    })
}
