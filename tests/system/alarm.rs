//! An alert's delivery from the daemon, through Prometheus and Alertmanager, to a webhook.

use serde_json::Value;

use crate::repository::as_str;
use crate::servers::{Alertmanager, Prometheus};
use crate::support::{DaemonProcess, create_command, generate_pairs, join_lines, wait_until};
use crate::traffic::generate_cases;

const FIRING: &str = r#"ALERTS{alertname="RecallmonRecallCollapsed", alertstate="firing"}"#;

#[test]
#[ignore = "needs Prometheus and Alertmanager"]
fn a_collapse_pages_once_and_resolves_only_with_recovery() {
    let directory = tempfile::tempdir().unwrap();
    let daemon = DaemonProcess::start_in(directory.path(), "[model.m]\nwindows = ['5s']\nsegments = ['country']");
    let alertmanager = Alertmanager::start();
    let prometheus = Prometheus::start(&daemon, Some(&alertmanager));
    let get_pages = || {
        Vec::from_iter(alertmanager.get_received_alerts("m").into_iter().filter(|alert| alert["receiver"] == "page"))
    };
    let assert_still_firing = |stage: &str| {
        prometheus.evaluate_rules();
        assert_eq!(prometheus.query_values(FIRING), [1.0], "{stage}");
        assert_eq!(get_pages().len(), 1, "{stage}: {:?}", get_pages());
    };

    daemon.send_events(join_lines(generate_cases("m", 2000, 9, (7200, 600))));
    prometheus.wait_for("recallmon_recall_judgeable{class='1'} == 1");
    prometheus.evaluate_rules();
    assert!(prometheus.query_values(FIRING).is_empty());

    daemon.send_events(join_lines(generate_cases("m", 60, 3, (300, 0))));
    wait_until("the webhook is called", || !get_pages().is_empty());
    let page = &get_pages()[0];
    assert_eq!([&page["status"], &page["labels"]["alertname"]], ["firing", "RecallmonRecallCollapsed"]);
    let description = as_str(&page["annotations"]["description"]);
    let get_metric = |name: &str| daemon.scrape_metrics().get_value(&format!("{name} class=1"));
    let recall = get_metric("recall_since_onset_ratio");
    let support = get_metric("support_since_onset");
    let expected = format!("Recall of \"1\" fell from 0.90 to {recall:.2} on {support} cases since 20");
    assert!(recall < 0.4 && description.starts_with(&expected), "{description}");

    // Predictions continue, but their labels stop.
    let unlabelled = generate_cases("m", 100, 9, (0, 0));
    let predictions = unlabelled.iter().cloned().map(|mut case| {
        case["outcome"] = Value::Null;
        case
    });
    daemon.send_events(join_lines(predictions));
    prometheus.wait_for("recallmon_support{class='1'} == 0 and on () recallmon_predictions_waiting > 0");
    assert_still_firing("with no labels");

    let mut restart = create_command();
    restart.args(["serve", "--config", "config.toml", "--data-dir", "data", "--listen", daemon.address()]);
    restart.current_dir(directory.path());
    drop(daemon);
    prometheus.wait_for("up == 0");
    assert_still_firing("while the daemon is down");
    let daemon = DaemonProcess::spawn(directory.path(), restart);
    prometheus.wait_for("up == 1");
    assert_still_firing("after a restart");

    daemon.send_events(join_lines(unlabelled));
    wait_until("the alert resolves", || {
        daemon.send_events(join_lines(generate_cases("m", 10, 9, (0, 0))));
        prometheus.evaluate_rules();
        get_pages().len() > 1
    });
    assert_eq!([&get_pages()[1]["status"], &get_pages()[1]["fingerprint"]], [&"resolved".into(), &page["fingerprint"]]);
}

#[test]
#[ignore = "needs Prometheus and Alertmanager"]
fn a_window_with_no_positives_sends_nothing() {
    let daemon = DaemonProcess::start("[model.quiet]\nmin_recall = 0.7\n[model.blind]");
    let alertmanager = Alertmanager::start();
    let prometheus = Prometheus::start(&daemon, Some(&alertmanager));
    daemon.send_events(generate_pairs(0, 0, 60, 1940).replace('{', "{\"model\":\"quiet\","));
    prometheus.wait_for("recallmon_support{model='quiet'} > 0");
    prometheus.evaluate_rules();

    // Control: a recall of 0 does alert, so an alert for the first model would have arrived by then.
    daemon.send_events(generate_pairs(0, 60, 0, 1940).replace('{', "{\"model\":\"blind\","));
    wait_until("the webhook is called", || !alertmanager.get_received_alerts("blind").is_empty());
    assert_eq!(alertmanager.get_received_alerts("blind")[0]["labels"]["alertname"], "RecallmonRecallUnderFloor");
    assert_eq!(alertmanager.get_received_alerts("quiet"), [] as [Value; 0]);
}
