//! Renders a snapshot of the models as a text table, JSON, Prometheus metrics or an HTML page.
//!
//! This is the only layer that converts an undefined measure to `NaN`, `null` or the word "undefined".

mod budget;
mod html;
mod incident;
mod json;
mod label_policy;
mod misclassifications;
mod notice;
pub(crate) mod notification;
pub(crate) mod origin;
mod prometheus;
pub(crate) mod root_cause;
pub(crate) mod runbook;
mod table;
mod text;
mod timeline;
mod verdict;

pub(crate) use self::html::LivePage;
pub(crate) use self::json::PeriodReport;
pub(crate) use self::json::serialize_collapse;
use self::json::{ModelDetailJson, ModelOverviewJson};
pub(crate) use self::misclassifications::write_misclassifications;
pub(crate) use self::origin::{DaemonHealth, DaemonStatus, FileSummary, ReportOrigin};
pub(crate) use self::table::colorize;
pub(crate) use self::text::{escape_controls, format_amount, format_decimal, format_measure, format_thousands};
pub(crate) use self::timeline::TimelineFormat;
pub(crate) use self::verdict::{ModelStatus, summarize_status};
use crate::engine::ModelView;
use crate::util::system::get_core_count;
use crate::util::time::Millis;

/// The output format of a report.
// clap would print a variant's doc comment in `--help`, so the selectable variants have none.
#[expect(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ReportFormat {
    Table,
    Json,
    Prometheus,
    Html,
    /// The JSON that the page loads for its list of models.
    #[value(skip)]
    Overview,
    /// The JSON that the page loads for one model.
    #[value(skip)]
    Detail,
}

impl ReportFormat {
    /// Returns the value of the `Content-Type` header for this format.
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Table => "text/plain; charset=utf-8",
            Self::Html => "text/html; charset=utf-8",
            Self::Json | Self::Overview | Self::Detail => "application/json",
            Self::Prometheus => "text/plain; version=0.0.4; charset=utf-8",
        }
    }
}

/// A snapshot of the models and of their inputs, ready to be rendered in any [`ReportFormat`].
pub struct Report {
    /// The end time of the windows; `None` if no event had a time.
    pub now: Option<Millis>,
    /// The models, sorted by name.
    pub models: Vec<ModelView>,
    /// The state of the files or of the daemon that the events came from.
    pub origin: ReportOrigin,
    max_series: usize,
    omitted_model_count: usize,
}

impl Report {
    /// `max_series` bounds the Prometheus format and every report of a daemon. The other formats of `eval` omit nothing.
    pub fn new(now: Option<Millis>, models: Vec<ModelView>, origin: ReportOrigin, max_series: usize) -> Self {
        Self { now, models, origin, max_series, omitted_model_count: 0 }
    }

    /// The number of threads that render the models. A daemon leaves its other cores to ingestion.
    fn get_thread_count(&self) -> usize {
        if matches!(self.origin, ReportOrigin::Files(_)) && self.models.len() > 1 { get_core_count() } else { 1 }
    }

    /// Applies `max_series`, and returns the report's text in `format`.
    pub fn render(mut self, format: ReportFormat) -> String {
        if format == ReportFormat::Prometheus || matches!(self.origin, ReportOrigin::Daemon(_)) {
            self.limit_models();
            match format {
                ReportFormat::Table => self.limit_segments(self.max_series, budget::estimate_table_cost),
                ReportFormat::Json => self.limit_segments(self.max_series, budget::count_segment_series),
                ReportFormat::Html | ReportFormat::Detail => {
                    self.limit_segments(self.max_series, budget::count_page_values)
                }
                // The overview has no segments. `render_metrics` limits them after it has counted the other series.
                ReportFormat::Overview | ReportFormat::Prometheus => {}
            }
        }
        match format {
            ReportFormat::Table => table::render_table(&self) + &self.count_omitted().format_footer(),
            ReportFormat::Html => html::render_page(&self),
            ReportFormat::Json => json::render_json(&self, json::build_full_model),
            ReportFormat::Overview => json::render_json(&self, ModelOverviewJson::from),
            ReportFormat::Detail => json::render_json(&self, ModelDetailJson::from),
            ReportFormat::Prometheus => prometheus::render_metrics(self),
        }
    }
}
