//! A streaming encoder for the Prometheus text format, which buffers a bounded number of samples.

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use crate::engine::{ModelView, WindowView};
use crate::stats::Measure;
use crate::types::model::ClassIndex;
use crate::util::time::{Millis, to_seconds};

const MAX_BUFFERED_SAMPLES: usize = 256;

/// The name and the value of a label.
pub(super) type MetricLabel<'a> = (&'a str, &'a str);
/// A metric's name without the `recallmon_` prefix, its help text, and the function that computes its value.
pub(super) type MetricSpec<T> = (&'static str, &'static str, fn(&T) -> f64);

/// Accumulates the text of metric families, one family at a time.
#[derive(Default)]
pub(super) struct ExpositionWriter {
    text: String,
}

/// Writes the samples of one metric family, and flushes them when it is dropped.
pub(super) struct FamilyWriter<'a> {
    text: &'a mut String,
    family: [MetricFamily; 1],
    has_header: bool,
}

/// Returns the value of `measure`; `NaN` if it is undefined.
pub(super) fn to_sample_value(measure: Measure) -> f64 {
    measure.unwrap_or(f64::NAN)
}

/// Converts a timestamp or a duration to seconds; `NaN` for `None`.
pub(super) fn to_seconds_or_nan(millis: Option<Millis>) -> f64 {
    millis.map_or(f64::NAN, to_seconds)
}

/// Iterates over each window of each model, with its `model` and `window` labels.
pub(super) fn iter_model_windows(
    models: &[ModelView],
) -> impl Iterator<Item = (&ModelView, &WindowView, [MetricLabel<'_>; 2])> {
    models.iter().flat_map(|model| {
        let windows = model.windows.iter();
        windows.map(move |window| (model, window, [("model", &*model.name), ("window", &window.spec.name)]))
    })
}

impl ExpositionWriter {
    /// Starts the family `recallmon_{name}`: a counter if `name` ends in `_total`, and otherwise a gauge. The family
    /// is omitted if it gets no samples.
    pub(super) fn begin_family(&mut self, name: &str, help: &str) -> FamilyWriter<'_> {
        let mut family = MetricFamily::default();
        family.set_name(format!("recallmon_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE });
        FamilyWriter { text: &mut self.text, family: [family], has_header: false }
    }

    /// Like [`Self::begin_family`] for a gauge, but writes its HELP and TYPE lines even if it gets no samples, so that
    /// a metric which exists only under some condition is always in Prometheus's metadata.
    pub(super) fn declare_family(&mut self, name: &str, help: &str) -> FamilyWriter<'_> {
        self.text += &format!("# HELP recallmon_{name} {help}\n# TYPE recallmon_{name} gauge\n");
        let mut family = self.begin_family(name, help);
        family.has_header = true;
        family
    }

    /// Writes a family with a single series that has no labels.
    pub(super) fn write_scalar(&mut self, name: &str, help: &str, value: f64) {
        self.begin_family(name, help).add_sample(&[], &[], value);
    }

    /// Writes a family with one series per model.
    pub(super) fn write_per_model(
        &mut self,
        models: &[ModelView],
        name: &str,
        help: &str,
        value: impl Fn(&ModelView) -> f64,
    ) {
        let mut family = self.begin_family(name, help);
        for model in models {
            family.add_sample(&[("model", &model.name)], &[], value(model));
        }
    }

    /// Writes a family with one series per model and class. `label` is the name of the label that holds the class.
    pub(super) fn write_per_class(
        &mut self,
        models: &[ModelView],
        label: &str,
        name: &str,
        help: &str,
        value: impl Fn(&ModelView, ClassIndex) -> f64,
    ) {
        let mut family = self.begin_family(name, help);
        for model in models {
            for class in model.spec.class_indexes() {
                family.add_sample(
                    &[("model", &model.name)],
                    &[(label, model.spec.class_name(class))],
                    value(model, class),
                );
            }
        }
    }

    /// Writes a family with one series for each window for which `value` returns `Some`.
    pub(super) fn write_per_window(
        &mut self,
        models: &[ModelView],
        name: &str,
        help: &str,
        value: impl Fn(&ModelView, &WindowView) -> Option<f64>,
    ) {
        let mut family = self.begin_family(name, help);
        for (model, window, labels) in iter_model_windows(models) {
            if let Some(value) = value(model, window) {
                family.add_sample(&labels, &[], value);
            }
        }
    }

    /// Returns the number of series that have been written.
    pub(super) fn count_series(&self) -> usize {
        self.text.lines().filter(|line| !line.starts_with('#')).count()
    }

    /// Returns the text of all families.
    pub(super) fn finish(self) -> String {
        self.text
    }
}

impl FamilyWriter<'_> {
    /// Adds a series that has both `labels` and `extra_labels`.
    pub(super) fn add_sample(&mut self, labels: &[MetricLabel], extra_labels: &[MetricLabel], value: f64) {
        let to_pair = |&(name, value): &MetricLabel| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value.to_owned());
            pair
        };
        // An empty sum of floats is -0, and adding 0 converts it to 0.
        let value = value + 0.0;
        // The encoder reads either the gauge or the counter, according to the family's type.
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        let mut counter = Counter::default();
        counter.set_value(value);
        let mut metric = Metric::default();
        metric.set_gauge(gauge);
        metric.set_counter(counter);
        metric.set_label(labels.iter().chain(extra_labels).map(to_pair).collect());
        self.family[0].mut_metric().push(metric);
        if self.family[0].get_metric().len() == MAX_BUFFERED_SAMPLES {
            self.flush_samples();
        }
    }

    fn flush_samples(&mut self) {
        let start = self.text.len();
        // Encoding fails only for a family without samples.
        if TextEncoder::new().encode_utf8(&self.family, self.text).is_err() {
            return;
        }
        // The encoder repeats the HELP and TYPE lines on each call.
        if self.has_header {
            let header_length: usize = self.text[start..].split_inclusive('\n').take(2).map(str::len).sum();
            self.text.drain(start..start + header_length);
        }
        self.has_header = true;
        self.family[0].mut_metric().clear();
    }
}

impl Drop for FamilyWriter<'_> {
    fn drop(&mut self) {
        self.flush_samples();
    }
}
