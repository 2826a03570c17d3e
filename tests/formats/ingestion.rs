//! Sends one file through every input path.

use crate::samples::PROMETHEUS_FLAGS;
use crate::support::{DaemonProcess, run_command};

/// Asserts the confusion matrix of `content` in `eval`, `backfill` and, with a `content_type`, an HTTP request.
///
/// `model_settings` are the lines of the model's table in the config.
#[track_caller]
pub fn assert_matrix_everywhere(content: &[u8], content_type: Option<&str>, model_settings: &str, expected: [f64; 4]) {
    let format_model = |name: &str| format!("[model.{name}]\nwindows = ['30000d']\n{model_settings}\n");
    let eval_config = format_model("m");
    let files = [("file", content), ("config.toml", eval_config.as_bytes())];
    let evaluation =
        run_command(&[&["eval", "file", "--config", "config.toml"], &PROMETHEUS_FLAGS[..]].concat(), &files);
    assert_eq!(evaluation.parse_metrics().get_confusion_matrix("window=all"), expected, "eval");

    let sources = ["backfill", "post"].map(|name| format!("{}[source.{name}]\nmodel = '{name}'\n", format_model(name)));
    let daemon = DaemonProcess::start(&sources.concat());
    run_command(&["backfill", "file", "--url", &daemon.url, "--source", "backfill"], &files).assert_success();
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("model=backfill"), expected, "backfill");
    if let Some(content_type) = content_type {
        let reply = daemon.post_to("/v1/events?source=post", &[("content-type", content_type)], content).parse_json();
        assert_eq!(reply["rejected"], 0, "{reply}");
        assert_eq!(daemon.scrape_metrics().get_confusion_matrix("model=post"), expected, "HTTP");
    }
}
