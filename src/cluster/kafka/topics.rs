//! Creates the internal topics, and checks that their partition counts and retention cannot lose needed data.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use backon::{BlockingRetryable, ConstantBuilder};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tokio::runtime::Handle;
use tracing::{info, warn};

use super::client::{KafkaClientFactory, REQUEST_TIMEOUT, retry_forever};
use crate::cluster::protocol::message::encode_message;
use crate::source::kafka::connector::KafkaClient;
use crate::types::model::ModelSpecs;
use crate::util::time::{DAY, Millis, format_duration};

const MAX_CONFIG_BYTES: usize = 900_000;
/// A busy controller can take many seconds to create the partitions.
const CREATE_TOPIC_TIMEOUT: Duration = Duration::from_secs(30);
/// Polls for a new topic, which does not appear in the metadata immediately.
const METADATA_BACKOFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(300)).with_max_times(100);
/// Shorter, since a principal without `DescribeConfigs` waits for all of it at each start.
const DESCRIBE_BACKOFF: ConstantBuilder = METADATA_BACKOFF.with_max_times(10);

type KafkaAdminClient = KafkaClient<AdminClient<DefaultClientContext>>;

/// The requirements of one internal topic.
struct TopicSpec<'a> {
    topic: &'a str,
    partition_count: i32,
    /// The minimum retention. `None` for a compacted topic.
    retention: Option<Millis>,
}

/// The history that a rebuild must replay, in milliseconds: every case that is incomplete at its start must have expired.
pub(crate) fn compute_required_retention(models: &ModelSpecs) -> Millis {
    let specs = models.list_declared_names().into_iter().filter_map(|name| models.get(name));
    2 * specs.map(|spec| spec.horizon + spec.lateness).max().unwrap_or(0)
}

/// Creates the missing topics, and checks all of them against `models`. Blocks until a broker answers.
pub(crate) fn ensure_topics(client_factory: &KafkaClientFactory, models: &ModelSpecs) -> anyhow::Result<()> {
    ensure!(
        encode_message(models).len() < MAX_CONFIG_BYTES,
        "the models' settings do not fit one Kafka message; split them among several clusters"
    );
    let admin = create_admin_client(client_factory)?;
    let topics = &client_factory.topics;
    let specs = [
        TopicSpec {
            topic: &topics.events,
            partition_count: client_factory.partition_count,
            retention: Some(compute_required_retention(models) + DAY),
        },
        TopicSpec { topic: &topics.changes, partition_count: 1, retention: Some(7 * DAY) },
        TopicSpec { topic: &topics.state, partition_count: 1, retention: None },
    ];
    specs.iter().try_for_each(|spec| spec.ensure_topic(&admin))
}

/// As [`ensure_topics`], but fails if no broker answers, since a running replica must not block.
pub(crate) fn check_topics_on_reload(client_factory: &KafkaClientFactory, models: &ModelSpecs) -> anyhow::Result<()> {
    let admin = create_admin_client(client_factory)?;
    admin
        .inner()
        .fetch_metadata(Some(&client_factory.topics.events), REQUEST_TIMEOUT)
        .context("Kafka does not answer")?;
    ensure_topics(client_factory, models)
}

fn create_admin_client(client_factory: &KafkaClientFactory) -> anyhow::Result<KafkaAdminClient> {
    Ok(client_factory.connector.create_client(&[], &[("allow.auto.create.topics", "false")], DefaultClientContext)?)
}

fn build_admin_options(timeout: Duration) -> AdminOptions {
    AdminOptions::new().request_timeout(Some(timeout)).operation_timeout(Some(timeout))
}

impl TopicSpec<'_> {
    fn ensure_topic(&self, admin: &KafkaAdminClient) -> anyhow::Result<()> {
        let mut partition_count = self.fetch_partition_count(admin);
        if partition_count == 0 {
            self.create_topic(admin)?;
            let fetch_nonzero_count = || match self.fetch_partition_count(admin) {
                0 => Err(()),
                count => Ok(count),
            };
            partition_count = fetch_nonzero_count.retry(METADATA_BACKOFF).call().unwrap_or(0);
        }
        ensure!(
            partition_count == self.partition_count as usize,
            "the topic {} has {partition_count} partitions, but {}",
            self.topic,
            self.describe_requirements()
        );
        self.check_broker_config(admin)
    }

    fn build_topic_config(&self) -> Vec<(&'static str, String)> {
        match self.retention {
            Some(retention) => vec![
                ("cleanup.policy", "delete".into()),
                ("retention.ms", retention.to_string()),
                ("retention.bytes", "-1".into()),
            ],
            None => vec![("cleanup.policy", "compact".into())],
        }
    }

    fn describe_requirements(&self) -> String {
        let settings: String =
            self.build_topic_config().iter().map(|(name, value)| format!(" {name}={value}")).collect();
        format!("it needs {} partitions and{settings}", self.partition_count)
    }

    /// Returns 0 if the topic does not exist.
    fn fetch_partition_count(&self, admin: &KafkaAdminClient) -> usize {
        retry_forever(&format!("look up {}", self.topic), || {
            let metadata = admin.inner().fetch_metadata(Some(self.topic), REQUEST_TIMEOUT)?;
            match metadata.topics().iter().find_map(|topic| topic.error()).map(RDKafkaErrorCode::from) {
                None | Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                    Ok(metadata.topics().iter().map(|topic| topic.partitions().len()).sum())
                }
                Some(code) => Err(KafkaError::MetadataFetch(code)),
            }
        })
    }

    fn create_topic(&self, admin: &KafkaAdminClient) -> anyhow::Result<()> {
        let topic = self.topic;
        let settings = self.build_topic_config();
        // -1 selects the broker's default replication factor.
        let mut new_topic = NewTopic::new(topic, self.partition_count, TopicReplication::Fixed(-1));
        if self.retention.is_none() {
            // Kafka does not compact the active segment.
            new_topic = new_topic.set("segment.ms", "3600000");
        }
        for (name, value) in &settings {
            new_topic = new_topic.set(name, value);
        }
        let options = build_admin_options(CREATE_TOPIC_TIMEOUT);
        let response = Handle::current().block_on(admin.create_topics([&new_topic], &options));
        let cause = match response.as_deref() {
            Ok([Ok(_)]) => {
                info!("created the topic {topic}");
                return Ok(());
            }
            Ok([Err((_, RDKafkaErrorCode::TopicAlreadyExists))]) => return Ok(()),
            Ok([Err((_, code))]) => code.to_string(),
            Ok(results) => format!("the response has {} results", results.len()),
            Err(error) => error.to_string(),
        };
        bail!("cannot create the topic {topic} ({cause}); create it yourself: {}", self.describe_requirements())
    }

    /// Only logs a warning if the broker does not report the topic's settings.
    fn check_broker_config(&self, admin: &KafkaAdminClient) -> anyhow::Result<()> {
        let resource = ResourceSpecifier::Topic(self.topic);
        // The error says whether a broker responded. One that has not learned of a new topic yet reports no settings.
        let describe_topic = || {
            let response =
                Handle::current().block_on(admin.describe_configs([&resource], &build_admin_options(REQUEST_TIMEOUT)));
            let mut descriptions = response.or(Err(false))?.into_iter().flatten();
            descriptions.find(|description| !description.entries.is_empty()).ok_or(true)
        };
        if let Ok(description) = describe_topic.retry(DESCRIBE_BACKOFF).when(|&has_responded| has_responded).call() {
            let settings = description.entries.iter().filter_map(|entry| Some((&*entry.name, entry.value.as_deref()?)));
            return self.validate_topic_config(&settings.collect());
        }
        warn!(
            "the broker does not report the settings of {}, so they are not checked; {}",
            self.topic,
            self.describe_requirements()
        );
        Ok(())
    }

    fn validate_topic_config(&self, settings: &BTreeMap<&str, &str>) -> anyhow::Result<()> {
        let retention_hint =
            self.retention.map(|retention| format!(" (it must keep at least {})", format_duration(retention)));
        for (name, required) in self.build_topic_config() {
            let actual = settings.get(name).copied().unwrap_or_default();
            let has_longer_retention = name == "retention.ms"
                && actual.parse().is_ok_and(|retention: Millis| retention < 0 || Some(retention) > self.retention);
            ensure!(
                actual == required || has_longer_retention,
                "the topic {} has {name}={actual}; set {name}={required}{}",
                self.topic,
                retention_hint.unwrap_or_default()
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_could_delete_needed_messages_are_refused() {
        let is_valid = |retention, policy, retention_ms, retention_bytes| {
            let settings =
                [("cleanup.policy", policy), ("retention.ms", retention_ms), ("retention.bytes", retention_bytes)];
            TopicSpec { topic: "t", partition_count: 1, retention }.validate_topic_config(&settings.into()).is_ok()
        };
        for retention_ms in ["86400000", "604800000", "-1"] {
            assert!(is_valid(Some(DAY), "delete", retention_ms, "-1"));
        }
        assert!(is_valid(None, "compact", "604800000", "-1"));
        assert!(!is_valid(Some(8 * DAY), "delete", "604800000", "-1"));
        assert!(!is_valid(Some(DAY), "delete", "-1", "1000000"));
        assert!(!is_valid(Some(DAY), "compact", "-1", "-1"));
        assert!(!is_valid(None, "compact,delete", "-1", "-1"));
    }
}
