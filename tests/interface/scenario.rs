//! Inputs that make `eval`, a daemon and a cluster emit every metric family and JSON key.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use recallmon::testing::{HOUR, MINUTE, Millis};
use serde_json::{Value, json};

use crate::names::{NameSet, create_command_under_test};
use crate::support::{
    CommandOutput, DaemonProcess, Metrics, MockKafka, build_cluster_config, join_lines, start_cluster_kafka,
    wait_until, wait_until_complete,
};

const MODELS: &str = "
[model.champion]
windows = ['1h', '24h']
horizon = '1h'
segments = ['country']
min_recall = 0.5
threshold_chosen_on = 'validation'
cost = { 1 = { 0 = 10 } }
fields = { value = 'amount' }

[model.challenger]
outcomes_of = 'champion'

[model.multiclass]
classes = ['a', 'b', 'c']

[model.idle]
";

const INVALID_EVENT: &str = r#"{"model":"champion","id":"invalid","outcome":"no such class"}"#;

/// Returns 10 hours of events that end at `end_time`.
///
/// The champion has two versions and two countries, and its recall falls from 0.9 to 0.1 in the last 2.5 hours.
fn generate_events(end_time: Millis) -> Vec<Value> {
    const CASE_COUNT: i64 = 12_000;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut events = Vec::new();
    for id in 0..CASE_COUNT {
        let time = end_time - MINUTE - 10 * HOUR * (CASE_COUNT - id) / CASE_COUNT;
        let is_positive = rng.f64() < 0.3;
        let recall = if id < CASE_COUNT * 3 / 4 { 0.9 } else { 0.1 };
        let mut generate_score = |recall: f64| {
            let is_flagged = rng.f64() < if is_positive { recall } else { 0.02 };
            rng.f64() * 0.4 + if is_flagged { 0.55 } else { 0.05 }
        };
        events.push(json!({
            "model": "champion",
            "id": id,
            "time": time,
            "score": generate_score(recall),
            "model_version": if id % 2 == 0 { "v1" } else { "v2" },
            "country": if id % 3 == 0 { "BR" } else { "US" },
            "amount": 20,
        }));
        events.push(json!({ "model": "challenger", "id": id, "time": time, "score": generate_score(0.8) }));
        events.push(json!({ "model": "champion", "id": id, "time": time + 1000, "outcome": u8::from(is_positive) }));
    }
    for (prediction, outcome) in [("a", "a"), ("a", "b"), ("c", "c")] {
        events.push(json!({ "model": "multiclass", "time": end_time, "prediction": prediction, "outcome": outcome }));
    }
    events
}

fn start_daemon(directory: &Path, config: &str) -> DaemonProcess {
    let arguments = DaemonProcess::build_command(directory, config);
    let mut command = create_command_under_test();
    command.args(arguments.get_args()).current_dir(directory);
    DaemonProcess::spawn(directory, command)
}

/// The names that the binary has emitted. Each starts with the output that it appeared in.
#[derive(Default)]
pub struct ObservedNames {
    /// `"{output} {family} {type} {label names}"`, once for each distinct set of label names.
    pub metrics: NameSet,
    /// `"{output} {key path}"` of each leaf or container.
    pub json_keys: NameSet,
}

impl ObservedNames {
    pub fn run_eval(&mut self) {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("config.toml"), MODELS).unwrap();
        let events = join_lines(generate_events(crate::support::START_TIME)) + INVALID_EVENT;
        fs::write(directory.path().join("events.jsonl"), events).unwrap();
        let run_with = |arguments: &[&str]| {
            let mut command = create_command_under_test();
            command.args(["eval", "events.jsonl", "--config", "config.toml"]).args(arguments).current_dir(&directory);
            let output = CommandOutput::from_command(&mut command);
            assert_eq!(output.exit_code, 1, "one record is rejected: {}", output.stderr);
            output.stdout
        };
        self.record_json("eval", &serde_json::from_str(&run_with(&["--format", "json", "--every", "2h"])).unwrap());
        self.record_scrape("eval", &run_with(&["--format", "prometheus"]));
    }

    pub fn run_daemon(&mut self) {
        let directory = tempfile::tempdir().unwrap();
        let kafka = MockKafka::new(&[("events", 1)]);
        kafka.send_records("events", 0, [r#"{"model":"multiclass","prediction":"a","outcome":"a"}"#]);
        let config = format!("{MODELS}[source.reviews]\nexpect_every = '1h'{}", kafka.build_config("['events']"));
        let daemon = start_daemon(directory.path(), &config);
        daemon.wait_for_metric("events_accepted_total source=events", 1.0);

        // Small batches let the detector establish a baseline before the collapse.
        for batch in generate_events(jiff::Timestamp::now().as_millisecond()).chunks(1500) {
            daemon.send_events(join_lines(batch));
        }
        self.record_json("/v1/events", &daemon.post_to("/v1/events", &[], INVALID_EVENT).parse_json());
        self.record_json("/v1/events", &daemon.post_to("/v1/events", &[], "").parse_json());
        let backfill_response = daemon.post_to("/v1/events", &[("recallmon-backfill", "{}")], INVALID_EVENT);
        self.record_json("/v1/events", &backfill_response.parse_json());

        daemon.wait_for_metric("recall_collapsed model=champion class=1", 1.0);
        wait_until("the consumer lag is known", || daemon.get_status()["kafka"]["partitions"][0]["lag"].is_number());
        self.record_json("/v1/status", &daemon.get_status());
        self.record_scrape("/metrics", &daemon.get("/metrics").body);

        let accept_requests = [
            json!({ "model": "champion", "class": 1, "dimension": "country", "segment": "BR" }),
            json!({ "model": "champion", "class": 1 }),
        ];
        for request in accept_requests {
            let response = daemon.post_to("/v1/accept", &[], request.to_string());
            assert_eq!(response.status, 200, "{request}: {response:?}");
            self.record_json("/v1/accept", &response.parse_json());
        }
        self.record_json("/v1/accept", &daemon.post_to("/v1/accept", &[], "{}").parse_json());
    }

    pub fn run_cluster(&mut self) {
        let directory = tempfile::tempdir().unwrap();
        let kafka = start_cluster_kafka();
        let replica = start_daemon(directory.path(), &build_cluster_config(&kafka, ""));
        wait_until_complete(&[&replica]);
        self.record_json("/v1/status", &replica.get_status());
        self.record_scrape("/metrics", &replica.get("/metrics").body);
    }

    fn record_scrape(&mut self, output: &str, scrape: &str) {
        let types: BTreeMap<&str, &str> =
            scrape.lines().filter_map(|line| line.strip_prefix("# TYPE recallmon_")?.split_once(' ')).collect();
        for sample in Metrics::parse(scrape).0 {
            let label_names = Vec::from_iter(sample.labels.into_keys()).join(",");
            self.metrics.insert(format!("{output} {} {} {{{label_names}}}", sample.name, types[sample.name.as_str()]));
        }
    }

    fn record_json(&mut self, output: &str, document: &Value) {
        self.record_key_paths(&format!("{output} "), document);
    }

    fn record_key_paths(&mut self, path: &str, value: &Value) {
        match value {
            Value::Array(items) => {
                for item in items {
                    self.record_key_paths(&format!("{path}[]"), item);
                }
            }
            // The keys of `undefined` repeat those of its parent, and depend on which values are undefined.
            Value::Object(members) if !path.ends_with(".undefined") => {
                for (key, member) in members {
                    let member_path = format!("{path}.{key}");
                    self.record_key_paths(&member_path, member);
                    self.json_keys.insert(member_path);
                }
            }
            _ => {}
        }
    }
}
