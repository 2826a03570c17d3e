//! Parses and queries the Prometheus text format.

use std::collections::BTreeMap;

#[derive(Debug)]
pub struct Metrics(pub Vec<MetricSample>);

#[derive(Debug)]
pub struct MetricSample {
    /// The family name without the `recallmon_` prefix.
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Metrics {
    pub fn parse(text: &str) -> Self {
        let parse_sample = |line: &str| {
            let (series, value) = line.rsplit_once(' ').unwrap();
            let (name, labels) = series.trim_end_matches("\"}").split_once('{').unwrap_or((series, ""));
            let labels = labels.split("\",").filter_map(|label| label.split_once("=\""));
            let labels = labels.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            MetricSample {
                name: name.trim_start_matches("recallmon_").to_owned(),
                labels,
                value: value.parse().unwrap(),
            }
        };
        Self(text.lines().filter(|line| !line.starts_with('#')).map(parse_sample).collect())
    }

    /// Returns the values matching a query such as `recall_ratio window=1h class=1`. `~` in a label value stands for a
    /// space.
    pub fn select_values(&self, query: &str) -> Vec<f64> {
        let words: Vec<&str> = query.split_whitespace().collect();
        let matchers: Vec<_> = words[1..].iter().map(|word| word.split_once('=').unwrap()).collect();
        let matches_label = |sample: &MetricSample, (label, value): &(&str, &str)| {
            sample.labels.get(*label) == Some(&value.replace('~', " "))
        };
        let selected = self
            .0
            .iter()
            .filter(|sample| sample.name == words[0] && matchers.iter().all(|matcher| matches_label(sample, matcher)));
        selected.map(|sample| sample.value).collect()
    }

    #[track_caller]
    pub fn get_value(&self, query: &str) -> f64 {
        let values = self.select_values(query);
        assert_eq!(values.len(), 1, "series of {query}");
        values[0]
    }

    #[track_caller]
    pub fn sum_values(&self, query: &str) -> f64 {
        let values = self.select_values(query);
        assert!(!values.is_empty(), "no series of {query}");
        values.iter().sum()
    }

    /// Returns the cells in row-major order; for two classes, TN, FP, FN, TP.
    pub fn get_confusion_matrix(&self, labels: &str) -> Vec<f64> {
        self.select_values(&format!("confusion {labels}"))
    }

    #[track_caller]
    pub fn assert_near(&self, query: &str, expected: f64, tolerance: f64) {
        let value = self.get_value(query);
        assert!((value - expected).abs() <= tolerance, "{query} is {value}, not {expected}");
    }
}
