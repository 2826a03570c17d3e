//! Three replicas, as Prometheus and Alertmanager see them through the shipped relabelling.

use serde_json::json;

use crate::dashboard::{assert_every_query_finds_series, find_missing_documented_metrics};
use crate::repository::{read_yaml, run_program};
use crate::servers::{Alertmanager, Prometheus, start_three_replicas};
use crate::support::{
    DaemonProcess, build_cluster_config, join_lines, start_cluster_kafka, wait_until, wait_until_complete,
};
use crate::traffic::generate_cases;

const PAIRS: &str = "sum(recallmon_confusion{window='24h'})";

#[test]
#[ignore = "needs Prometheus, Alertmanager and PyYAML"]
fn a_cluster_counts_once_and_pages_once_although_its_exporter_is_killed() {
    let kafka = start_cluster_kafka();
    let alertmanager = Alertmanager::start();
    let config = build_cluster_config(&kafka, "[model.m]\nsegments = ['country']\nmin_recall = 0.5");
    let mut replicas = Vec::from(start_three_replicas(|_| DaemonProcess::start(&config)));
    wait_until_complete(&Vec::from_iter(&replicas));

    let mut job = read_yaml("config/compose/prometheus.yml")[0]["scrape_configs"][1].clone();
    let names = job.as_object_mut().unwrap().remove("dns_sd_configs").unwrap()[0]["names"].take();
    let get_discovery_labels = |index: usize| json!({ "__meta_dns_name": names[index] });
    let prometheus = Prometheus::start_for_cluster(job, &replicas, get_discovery_labels, Some(&alertmanager));
    let get_pages = || {
        Vec::from_iter(alertmanager.get_received_alerts("m").into_iter().filter(|alert| alert["receiver"] == "page"))
    };
    let assert_paged_once = |stage: &str| {
        prometheus.evaluate_rules();
        let firing = prometheus.query_values("ALERTS{alertname='RecallmonRecallCollapsed', alertstate='firing'}");
        // `ALERTS_FOR_STATE` is the time at which the alert became active.
        let restarts = prometheus.query_values("changes(ALERTS_FOR_STATE{alertname='RecallmonRecallCollapsed'}[1h])");
        assert_eq!((firing, restarts, get_pages().len()), (vec![1.0], vec![0.0], 1), "{stage}: {:?}", get_pages());
    };

    replicas[0].send_events(join_lines(generate_cases("m", 2000, 9, (7200, 600))));
    prometheus.wait_for(&format!("{PAIRS} == 10000"));
    replicas[1].send_events(join_lines(generate_cases("m", 400, 1, (590, 0))));
    prometheus.wait_for(&format!("{PAIRS} == 12000 and on () count(up == 1) == 3"));
    wait_until("the webhook is called", || !get_pages().is_empty());
    let labels = &get_pages()[0]["labels"];
    assert_eq!([&labels["alertname"], &labels["instance"]], ["RecallmonRecallCollapsed", "cluster"]);
    assert_paged_once("at first");

    prometheus.wait_for("count_over_time(recallmon_kafka_lag_records[1m]) > 2");
    assert_every_query_finds_series(&prometheus, "cluster", "m");
    assert_eq!(find_missing_documented_metrics(&prometheus), [""; 0]);

    let exporter =
        replicas.iter().position(|replica| replica.scrape_metrics().get_value("cluster_exporting") == 1.0).unwrap();
    run_program("promtool", &["check", "metrics"], &replicas[exporter].get("/metrics").body);
    drop(replicas.remove(exporter));
    prometheus.wait_for("absent(recallmon_recall_collapsed) and on () count(up == 1) < 3");
    assert_paged_once("while nobody exports");

    wait_until_complete(&Vec::from_iter(&replicas));
    replicas[0].send_events(join_lines(generate_cases("m", 10, 1, (0, 0))));
    prometheus.wait_for(&format!("{PAIRS} == 12050"));
    assert_paged_once("after the failover");
    assert_eq!(prometheus.query_values(&format!("max_over_time({PAIRS}[10m:1s])")), [12050.0]);
}
