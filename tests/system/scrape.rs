//! Prometheus receives undefined as NaN, distinct from 0.

use crate::repository::{read_file, run_program};
use crate::servers::Prometheus;
use crate::support::{DaemonProcess, generate_pairs};

#[test]
#[ignore = "needs Prometheus"]
fn a_fresh_daemon_reads_nan_for_every_ratio_and_fires_nothing() {
    let daemon = DaemonProcess::start(&read_file("config/recallmon.toml"));
    run_program("promtool", &["check", "metrics"], &daemon.get("/metrics").body);
    let prometheus = Prometheus::start(&daemon, None);
    assert_eq!(prometheus.query_values("recallmon_recall_ratio").len(), 10, "five windows of two classes");
    // The floor is a setting, not a measurement.
    let ratios = prometheus.query_values(r#"{__name__=~"recallmon_.*_ratio", __name__!="recallmon_min_recall_ratio"}"#);
    assert!(ratios.iter().all(|ratio| ratio.is_nan()), "{ratios:?}");
    prometheus.evaluate_rules();
    assert_eq!(prometheus.call_api("alerts", &[])["alerts"], serde_json::json!([]));
}

#[test]
#[ignore = "needs Prometheus"]
fn missing_every_positive_reads_0_and_having_none_reads_nan() {
    let daemon = DaemonProcess::start("");
    let add_model_field = |name: &str, events: String| events.replace('{', &format!("{{\"model\":\"{name}\","));
    daemon.send_events(
        add_model_field("blind", generate_pairs(0, 10, 0, 990))
            + &add_model_field("quiet", generate_pairs(0, 0, 3, 97)),
    );
    let prometheus = Prometheus::start(&daemon, None);
    let query_value = |name: &str, labels: &str| match prometheus
        .query_values(&format!("recallmon_{name}{{window='1h',{labels}}}"))[..]
    {
        [value] => value,
        ref values => panic!("{name} has the values {values:?}"),
    };
    assert_eq!(query_value("accuracy_ratio", "model='blind'"), 0.99);
    assert_eq!(query_value("recall_ratio", "model='blind',class='1'"), 0.0);
    assert_eq!(query_value("gmean_ratio", "model='blind'"), 0.0);
    assert!(query_value("precision_ratio", "model='blind',class='1'").is_nan());

    assert!(query_value("recall_ratio", "model='quiet',class='1'").is_nan());
    assert!(query_value("gmean_ratio", "model='quiet'").is_nan());
    assert_eq!(query_value("specificity_ratio", "model='quiet',class='1'"), 0.97);
    assert_eq!(query_value("precision_ratio", "model='quiet',class='1'"), 0.0);
}
