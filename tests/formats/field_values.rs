//! Asserts what field values mean in `eval`, `check`, `backfill`, an HTTP request and a Kafka record.

use crate::samples::PROMETHEUS_FLAGS;
use crate::support::{DaemonProcess, Metrics, MockKafka, run_command};

/// The settings of a model whose classes are in the order of scikit-learn's `classes_`.
pub const SPAM: &str = "classes = ['ham', 'spam']\npositive = 'spam'\n";

/// Asserts that every input reads `records` without a rejection, as `expected_matrix` with `expected_roc_auc`.
///
/// `model_settings` are the lines of the model's table. `expected_roc_auc` is `None` if the area must be undefined.
#[track_caller]
pub fn assert_in_every_input(
    model_settings: &str,
    records: &str,
    expected_matrix: &[f64],
    expected_roc_auc: Option<f64>,
) {
    let assert_measures = |metrics: &Metrics, labels: &str| {
        assert_eq!(metrics.get_confusion_matrix(labels), expected_matrix, "{labels}");
        let roc_auc = metrics.select_values(&format!("roc_auc_ratio {labels}")).into_iter().find(|area| !area.is_nan());
        assert_eq!(
            roc_auc.map(|area| format!("{area:.6}")),
            expected_roc_auc.map(|area| format!("{area:.6}")),
            "{labels}"
        );
    };
    let format_model = |name: &str| format!("[model.{name}]\nwindows = ['1h']\n{model_settings}\n");
    let file_config = format_model("eval");
    let files = [("records", records.as_bytes()), ("config.toml", file_config.as_bytes())];
    let evaluation = run_command(&[&["eval", "records", "-c", "config.toml"], &PROMETHEUS_FLAGS[..]].concat(), &files);
    assert_measures(&evaluation.parse_metrics(), "model=eval window=all");
    assert!(run_command(&["check", "records", "-c", "config.toml"], &files).assert_success().contains(", 0 rejected"));

    let format = if records.starts_with('{') { "json" } else { "csv" };
    let kafka = MockKafka::new(&[("records", 1)]);
    let sources = format!(
        "[source.backfill]\nmodel = 'backfill'\nformat = '{format}'\n[source.post]\nmodel = 'post'\nformat = '{format}'\n"
    );
    let topics = kafka.build_config(&format!("[{{ name = 'records', model = 'kafka', format = '{format}' }}]"));
    let models = ["backfill", "post", "kafka"];
    let daemon = DaemonProcess::start(&[models.map(format_model).concat(), sources, topics].concat());
    kafka.send_records("records", 0, [records]);
    run_command(&["backfill", "records", "--url", &daemon.url, "--source", "backfill"], &files).assert_success();
    assert_eq!(daemon.post_to("/v1/events?source=post", &[], records).parse_json()["rejected"], 0);
    let metrics = daemon.wait_for_metric("confusion model=kafka window=1h", expected_matrix.iter().sum());
    for model in models {
        assert_measures(&metrics, &format!("model={model} window=1h"));
    }
}
