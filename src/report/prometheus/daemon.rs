//! The metrics of the daemon itself: sources, storage, Kafka and the cluster.

use std::collections::BTreeMap;

use super::exposition::{ExpositionWriter, MetricSpec, to_seconds_or_nan};
use super::labels::write_source_activity;
use super::pull::write_pull_sources;
use crate::decode::RejectionReason;
use crate::report::origin::{ClusterStatus, DaemonHealth, DaemonStatus};
use crate::source::kafka::tracker::{KafkaStatus, PartitionStatus};
use crate::source::write_batch::SourceTotals;

const OVERLOAD_STATUSES: [u16; 2] = [429, 503];
const UNAUTHORIZED_STATUSES: [u16; 2] = [401, 403];

const CLUSTER_METRICS: [MetricSpec<ClusterStatus>; 4] = [
    (
        "cluster_complete",
        "0 while a partition has no owner or is behind, so that the metrics lack its cases.",
        |cluster| f64::from(cluster.lagging_partitions.is_empty()),
    ),
    ("cluster_partitions_owned", "The partitions that this replica joins.", |cluster| {
        cluster.owned_partitions.len() as f64
    }),
    ("cluster_exporting", "1 on the one replica that exports the models' metrics.", |cluster| {
        f64::from(cluster.is_exporter)
    }),
    ("cluster_gaps_total", "Times that Kafka had deleted messages before they were aggregated.", |cluster| {
        cluster.gap_count as f64
    }),
];

/// Writes all metrics that do not belong to a model.
pub(super) fn write_daemon_metrics(writer: &mut ExpositionWriter, status: &DaemonStatus) {
    if status.exports_model_metrics() {
        let sources: Vec<_> = status.sources.iter().map(|(name, totals)| (name.as_str(), totals)).collect();
        write_source_totals(writer, &sources);
        write_dropped_counts(writer, &sources);
        write_source_activity(writer, &status.source_activity);
    }
    if let Some(cluster) = &status.health.cluster {
        for (name, help, compute) in CLUSTER_METRICS {
            writer.write_scalar(name, help, compute(cluster));
        }
    }
    write_health(writer, &status.health);
    write_pull_sources(writer, &status.health.pull_sources);
    if let Some(kafka) = &status.kafka {
        write_kafka(writer, kafka);
    }
    let mut family = writer.begin_family("build_info", "Always 1; the label gives the version.");
    family.add_sample(&[("version", env!("CARGO_PKG_VERSION"))], &[], 1.0);
}

/// Writes the counts of accepted and rejected records. `sources` pairs each source's name with its totals.
pub(super) fn write_source_totals(writer: &mut ExpositionWriter, sources: &[(&str, &SourceTotals)]) {
    let mut accepted = writer.begin_family("events_accepted_total", "Records that were accepted.");
    for &(source, totals) in sources {
        accepted.add_sample(&[("source", source)], &[], totals.accepted_count as f64);
    }
    drop(accepted);
    let mut rejected = writer.begin_family("events_rejected_total", "Records that were rejected.");
    for &(source, totals) in sources {
        for &reason in RejectionReason::ALL {
            let count = totals.rejected_counts.get(&reason).copied().unwrap_or(0);
            rejected.add_sample(&[("source", source)], &[("reason", reason.name())], count as f64);
        }
    }
}

fn write_dropped_counts(writer: &mut ExpositionWriter, sources: &[(&str, &SourceTotals)]) {
    let mut family = writer.begin_family("events_dropped_total", "Events that clients reported as never sent.");
    for &(source, totals) in sources {
        family.add_sample(&[("source", source)], &[], totals.dropped_count as f64);
    }
}

fn write_health(writer: &mut ExpositionWriter, health: &DaemonHealth) {
    for (name, help, value) in [
        (
            "progress_timestamp_seconds",
            "The inputs have been read up to this time.",
            to_seconds_or_nan(health.watermark),
        ),
        (
            "config_last_reload_successful",
            "0 if the last reload failed, and the old config runs.",
            f64::from(health.reload_error.is_none()),
        ),
        ("storage_writable", "0 while the journal cannot be written.", f64::from(health.storage_error.is_none())),
        ("storage_bytes", "The size of the data directory.", health.disk_bytes as f64),
        (
            "journal_cut_bytes",
            "The torn tail that was cut off the journal at this start.",
            health.wal_truncated_bytes as f64,
        ),
        ("cases_on_disk", "Cases in spill files.", health.spilled_case_count as f64),
        ("state_bytes", "The estimated memory size of the join state and the windows.", health.state_bytes as f64),
        ("memory_limit_bytes", "The limit on the state's memory.", health.memory_limit_bytes as f64),
    ] {
        writer.write_scalar(name, help, value);
    }
    write_status_counts(
        writer,
        ("http_requests_refused_total", "Requests of which nothing was stored, by status."),
        OVERLOAD_STATUSES,
        health.refused_requests.clone(),
    );
    write_status_counts(
        writer,
        ("http_writes_refused_total", "Requests to POST /v1/events of which nothing was stored, by status."),
        UNAUTHORIZED_STATUSES,
        health.refused_writes.iter().map(|(&status, writes)| (status, writes.count)).collect(),
    );
}

/// Writes a counter by HTTP status. It has `alerting_statuses` from the first scrape on, so that `increase()` sees their
/// first occurrence.
fn write_status_counts(
    writer: &mut ExpositionWriter,
    (name, help): (&'static str, &'static str),
    alerting_statuses: [u16; 2],
    mut counts: BTreeMap<u16, u64>,
) {
    for status in alerting_statuses {
        counts.entry(status).or_default();
    }
    let mut family = writer.begin_family(name, help);
    for (status, count) in counts {
        family.add_sample(&[("code", &status.to_string())], &[], count as f64);
    }
}

const PARTITION_METRICS: [MetricSpec<PartitionStatus>; 4] = [
    ("kafka_lag_records", "Offsets not read yet. NaN while the broker does not answer.", |partition| {
        partition.lag.map_or(f64::NAN, |lag| lag as f64)
    }),
    ("kafka_tombstones_total", "Records with no value, which are skipped.", |partition| {
        partition.tombstone_count as f64
    }),
    ("kafka_skipped_offsets_total", "Offsets that the broker deleted before they were read.", |partition| {
        partition.skipped_offset_count as f64
    }),
    ("kafka_restarts_total", "Times that the log was found replaced, and read from its start.", |partition| {
        partition.log_epoch as f64
    }),
];

fn write_kafka(writer: &mut ExpositionWriter, kafka: &KafkaStatus) {
    writer.write_scalar("kafka_connected", "1 while the brokers answer.", f64::from(kafka.connected));
    writer.write_scalar(
        "kafka_missing_topics",
        "Configured topics that do not exist.",
        kafka.missing_topics.len() as f64,
    );
    let help = "The longest time for which a partition that is not known to be fully read has not advanced.";
    let mut stalls = writer.begin_family("kafka_stalled_seconds", help);
    for topic in &kafka.topics {
        stalls.add_sample(&[("topic", &topic.topic)], &[], topic.stalled_seconds as f64);
    }
    drop(stalls);
    for (name, help, compute) in PARTITION_METRICS {
        let mut family = writer.begin_family(name, help);
        for partition in &kafka.partitions {
            family.add_sample(
                &[("topic", &partition.topic), ("partition", &partition.partition.to_string())],
                &[],
                compute(partition),
            );
        }
    }
}
