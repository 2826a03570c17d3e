//! The report as plain text tables. A G-mean is always shown next to the recalls that it is computed from.

mod alarm;
mod breakdown;
mod color;
mod comparison;
mod labels;
mod overview;
mod root_cause;
mod scores;
mod summary;
mod text_table;
pub(super) mod timeline;
mod window;

pub(crate) use self::color::colorize;
use super::Report;
use super::verdict::Verdict;
use crate::engine::ModelView;
use crate::util::sync::map_in_parallel;

/// The short report of several models has the most detail that fits in this many lines.
const MAX_SCREEN_LINES: usize = 40;
const MAX_OVERVIEW_INCIDENTS: usize = 4;
const MAX_INCIDENTS: usize = 50;

/// How much the short report shows of each model. Each level includes the lower ones.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum DetailLevel {
    Verdict,
    Recall,
    Overview,
}

/// Renders all sections of each model. Headings start in the first column, and all other lines are indented.
pub(super) fn render_table(report: &Report) -> String {
    let mut output = String::new();
    for (model, verdict) in sort_by_severity(report) {
        let lead_window = model.select_lead_window();
        alarm::write_verdict(&mut output, model, &verdict);
        alarm::write_incidents(&mut output, model, MAX_INCIDENTS);
        root_cause::write_root_causes(&mut output, model);
        alarm::write_segment_collapses(&mut output, model);
        summary::write_summary(&mut output, report, model);
        window::write_window_detail(&mut output, model, lead_window);
        labels::write_coverage(&mut output, model, lead_window);
        if report.now.is_some() {
            breakdown::write_windows(&mut output, model);
            labels::write_label_delays(&mut output, model);
        }
        breakdown::write_segments(&mut output, model, lead_window);
        write_timelines(&mut output, model);
        scores::write_scores(&mut output, model, lead_window);
        write_comparisons(&mut output, model);
    }
    // Removes the empty line after the last table.
    output.pop();
    output
}

impl Report {
    /// Renders the verdict of each model, and as much more as fits one screen. A requested timeline is always included.
    pub fn render_short_table(&self) -> String {
        let models = sort_by_severity(self);
        let render_models = |level, has_timelines| {
            let mut output = String::new();
            for (model, verdict) in &models {
                write_short_model(&mut output, self, model, verdict, level);
                if has_timelines {
                    write_timelines(&mut output, model);
                }
            }
            overview::write_footer(&mut output);
            output
        };
        let fits_screen = |&level: &DetailLevel| match models.len() {
            1 => true,
            MAX_SCREEN_LINES.. => false,
            _ => render_models(level, false).lines().count() <= MAX_SCREEN_LINES,
        };
        let level = [DetailLevel::Overview, DetailLevel::Recall].into_iter().find(fits_screen);
        render_models(level.unwrap_or(DetailLevel::Verdict), true)
    }
}

fn write_short_model(output: &mut String, report: &Report, model: &ModelView, verdict: &Verdict, level: DetailLevel) {
    alarm::write_verdict(output, model, verdict);
    if level == DetailLevel::Verdict {
        return root_cause::write_requested_causes(output, model);
    }
    let lead_window = model.select_lead_window();
    alarm::write_incidents(output, model, MAX_OVERVIEW_INCIDENTS);
    root_cause::write_root_causes(output, model);
    if level == DetailLevel::Overview {
        overview::write_window_overview(output, model, lead_window);
        labels::write_coverage(output, model, lead_window);
        summary::write_summary(output, report, model);
    } else {
        window::write_window_heading(output, lead_window);
        overview::write_classes(output, model, &model.build_sample(lead_window));
    }
    if model.spec.outcomes_of.is_some() {
        write_comparisons(output, model);
    }
}

fn sort_by_severity(report: &Report) -> Vec<(&ModelView, Verdict)> {
    let mut models = map_in_parallel(report.get_thread_count(), &report.models, |model| (model, Verdict::from(model)));
    models.sort_by_key(|(_, verdict)| verdict.code.get_rank());
    models
}

fn write_timelines(output: &mut String, model: &ModelView) {
    for window in &model.windows {
        breakdown::write_time_buckets(output, model, window);
    }
}

fn write_comparisons(output: &mut String, model: &ModelView) {
    for comparison in model.build_comparisons() {
        comparison::write_comparison(output, model, &comparison);
    }
}
