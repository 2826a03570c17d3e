//! The sample files, and helpers that run the binary on them.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use serde_json::Value;

use crate::support::{CommandOutput, Metrics, MockKafka, run_command, run_eval};

/// TN, FP, FN and TP of every file in `samples/table`, at a threshold of 0.7.
pub const TABLE_MATRIX: [f64; 4] = [4.0, 1.0, 2.0, 3.0];
pub const FRAUD_CONFIG: &str = "[model.m]\nclasses = ['legit', 'fraud']\npositive = 'fraud'\n";
/// A horizon long enough for the samples' predictions to join outcomes that arrive today.
pub const LONG_HORIZON_CONFIG: &str = "[model.m]\nhorizon = '30000d'\n";
pub const PROMETHEUS_FLAGS: [&str; 2] = ["--format", "prometheus"];

pub fn get_sample_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/samples").join(name)
}

pub fn read_sample(name: &str) -> Vec<u8> {
    std::fs::read(get_sample_path(name)).unwrap()
}

pub fn read_json_sample(name: &str) -> Value {
    serde_json::from_slice(&read_sample(name)).unwrap()
}

pub fn list_table_samples() -> Vec<PathBuf> {
    let tables: Vec<PathBuf> =
        get_sample_path("table").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(tables.len() >= 17, "{tables:?}");
    tables
}

#[track_caller]
pub fn eval_metrics(config: &str, events: &str) -> Metrics {
    run_eval(config, events, &PROMETHEUS_FLAGS).parse_metrics()
}

#[track_caller]
pub fn eval_matrix(config: &str, events: &str) -> Vec<f64> {
    eval_metrics(config, events).get_confusion_matrix("window=all")
}

pub fn eval_file(content: &[u8], flags: &[&str]) -> CommandOutput {
    run_command(&[&["eval", "file"], &PROMETHEUS_FLAGS[..], flags].concat(), &[("file", content)])
}

/// Asserts that the command exited with `exit_code` and that its stderr contains each of `fragments`.
#[track_caller]
pub fn assert_exit_and_stderr(output: &CommandOutput, exit_code: i32, fragments: &[&str]) {
    assert!(
        output.exit_code == exit_code && fragments.iter().all(|fragment| output.stderr.contains(fragment)),
        "{}: {}",
        output.exit_code,
        output.stderr
    );
}

pub fn compress_gzip(content: &[u8]) -> Vec<u8> {
    let mut compressed = Vec::new();
    std::io::copy(&mut flate2::read::GzEncoder::new(content, flate2::Compression::fast()), &mut compressed).unwrap();
    compressed
}

/// An HTTP request or a Kafka record.
#[derive(Clone, Default)]
pub struct Message {
    pub name: String,
    pub key: Option<Vec<u8>>,
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Option<Vec<u8>>,
}

impl Message {
    pub fn new(headers: &[(&str, &str)], body: impl ToString) -> Self {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self { headers, body: Some(body.to_string().into()), ..Self::default() }
    }

    pub fn load_all(name: &str) -> Vec<Self> {
        let decode_base64 = |text: &Value| text.as_str().map(|text| BASE64_STANDARD.decode(text).unwrap());
        let parse_message = |message: &Value| Self {
            name: message["name"].as_str().unwrap().into(),
            key: decode_base64(&message["key"]),
            body: decode_base64(&message["body"]),
            headers: message["headers"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, value)| (name.clone(), decode_base64(value).unwrap()))
                .collect(),
        };
        read_json_sample(name)["messages"].as_array().unwrap().iter().map(parse_message).collect()
    }
}

/// Produces `messages` to partition 0 of `topic`, in order.
pub fn produce_messages<'a>(kafka: &MockKafka, topic: &str, messages: impl IntoIterator<Item = &'a Message>) {
    let producer = kafka.create_producer(&[]);
    for message in messages {
        let add_header = |headers: OwnedHeaders, (key, value): &(String, Vec<u8>)| {
            headers.insert(Header { key, value: Some(value) })
        };
        let mut record =
            BaseRecord::to(topic).partition(0).headers(message.headers.iter().fold(OwnedHeaders::new(), add_header));
        record.key = message.key.as_deref();
        record.payload = message.body.as_deref();
        producer.send_record(record);
    }
    producer.flush();
}
