//! The compose stack, as far as it can be tested without a Docker engine.

use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::repository::{
    as_array, as_str, read_file, read_with_replacements, read_yaml, run_program, start_container,
    start_kafka_for_shipped_cluster,
};
use crate::servers::{KillOnDrop, start_three_replicas};
use crate::support::{MockKafka, create_command, wait_until, wait_until_complete};

fn load_services() -> Value {
    let config = run_program("docker-compose", &["--profile", "cluster", "config", "--format", "json"], "");
    serde_json::from_str::<Value>(&config).unwrap()["services"].take()
}

fn iter_array<'a>(service: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    service[key].as_array().into_iter().flatten()
}

fn list_replica_names(services: &Value) -> Vec<&String> {
    let services = services.as_object().unwrap().iter();
    services.filter(|(_, service)| service["profiles"] == json!(["cluster"])).map(|(name, _)| name).collect()
}

#[test]
#[ignore = "needs docker-compose"]
fn every_service_is_pinned_checked_and_on_loopback() {
    run_program("docker-compose", &["config", "-q"], "");
    for (name, service) in load_services().as_object().unwrap() {
        if service["build"].is_null() {
            let (_, version) = as_str(&service["image"]).split_once(':').unwrap();
            assert_eq!(version.split('.').count(), 3, "{name} is not pinned");
        }
        assert!(name == "traffic" || service["healthcheck"]["test"].is_array(), "{name} has no health check");
        for port in iter_array(service, "ports") {
            assert_eq!(port["host_ip"], "127.0.0.1", "{name}");
        }
        for mount in iter_array(service, "volumes").filter(|volume| volume["type"] == "bind") {
            assert!(Path::new(as_str(&mount["source"])).is_file() && mount["read_only"] == true, "{name}: {mount}");
        }
    }
}

#[test]
#[ignore = "needs docker-compose and PyYAML"]
fn the_services_reference_each_others_addresses() {
    let services = load_services();
    let get_address = |name: &str| format!("{name}:{}", services[name]["ports"][0]["target"]);
    let prometheus = &read_yaml("config/compose/prometheus.yml")[0];
    assert_eq!(prometheus["scrape_configs"][0]["static_configs"][0]["targets"][0], get_address("recallmon"));
    assert_eq!(
        prometheus["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"][0],
        get_address("alertmanager")
    );
    let replicas = &prometheus["scrape_configs"][1]["dns_sd_configs"][0];
    assert_eq!(replicas["names"], json!(list_replica_names(&services)));
    for name in list_replica_names(&services).iter() {
        assert_eq!(services[name]["ports"][0]["target"], replicas["port"]);
    }
    let source = &read_yaml("config/compose/grafana-datasources.yml")[0]["datasources"][0];
    assert_eq!(source["url"], format!("http://{}", get_address("prometheus")));
    assert_eq!(services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"], "PLAINTEXT://kafka:9092");

    let grafana = &services["grafana"];
    let home = &grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"];
    let provider = &read_yaml("config/compose/grafana-dashboards.yml")[0]["providers"][0];
    assert!(iter_array(grafana, "volumes").any(|mount| mount["target"] == *home));
    assert!(as_str(home).starts_with(as_str(&provider["options"]["path"])));
}

#[test]
#[ignore = "needs docker-compose"]
fn the_demo_collapses_through_kafka() {
    let services = load_services();
    let directory = tempfile::tempdir().unwrap();
    // The mock keeps 5 MiB of each partition, which must hold the demo's history.
    let kafka = MockKafka::new(&[("predictions", 16), ("outcomes", 16)]);
    let config = read_with_replacements("config/compose/recallmon.toml", &[("kafka:9092", &kafka.brokers)]);
    let daemon = start_container(directory.path(), &services["recallmon"]["command"], &config, &[]);
    let health_check = as_str(as_array(&services["recallmon"]["healthcheck"]["test"]).last().unwrap());
    assert_eq!(daemon.get(health_check.trim_start_matches("http://127.0.0.1:10172")).status, 200);

    let command =
        iter_array(&services["traffic"], "command").map(|word| as_str(word).replace("kafka:9092", &kafka.brokers));
    let _traffic = KillOnDrop(create_command().args(command).stdout(Stdio::null()).spawn().unwrap());
    wait_until("recall collapses", || {
        daemon.scrape_metrics().get_value("recall_collapsed model=fraud class=fraud") == 1.0
    });
    assert!(daemon.scrape_metrics().get_value("accuracy_ratio model=fraud window=1h") > 0.95);
    assert_eq!(daemon.scrape_metrics().sum_values("events_rejected_total"), 0.0);
}

#[test]
#[ignore = "needs docker-compose"]
fn the_cluster_profile_joins_the_demos_topics() {
    let single = read_file("config/compose/recallmon.toml");
    assert!(
        read_file("config/compose/cluster.toml").contains(single.split_once('\n').unwrap().1),
        "the configs differ"
    );
    let services = load_services();
    let directories = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let kafka = start_kafka_for_shipped_cluster(&[("predictions", 16), ("outcomes", 16)], 6);
    let brokers = &kafka.brokers;
    let replicas = start_three_replicas(|index| {
        let service = &services[list_replica_names(&services)[index]];
        let config = read_with_replacements(as_str(&service["volumes"][0]["source"]), &[("kafka:9092", brokers)]);
        start_container(directories[index].path(), &service["command"], &config, &[])
    });
    let replicas = replicas.each_ref();
    wait_until_complete(&replicas);

    // The demo's history would produce more changelog data than the mock retains in one partition.
    let producer = kafka.create_producer(&[]);
    for id in 0..96 {
        producer.send_payload("predictions", id % 16, json!({ "model": "fraud", "id": id, "score": 0.9 }).to_string());
        producer.send_payload(
            "outcomes",
            id / 6,
            json!({ "model": "fraud", "id": id, "outcome": "fraud" }).to_string(),
        );
    }
    producer.flush();
    wait_until("all pairs count", || {
        wait_until_complete(&replicas).sum_values("confusion model=fraud window=1h") == 96.0
    });
}

#[test]
#[ignore = "goes with the other tests of shipped files"]
fn the_image_is_built_with_the_packages_rust_version() {
    let builder = format!("FROM rust:{}.", env!("CARGO_PKG_RUST_VERSION"));
    assert!(read_file("Dockerfile").contains(&builder), "the Dockerfile lacks {builder}");
}
