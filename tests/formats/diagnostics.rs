//! The hints and error messages for common setup mistakes.

use serde_json::json;

use crate::samples::{Message, assert_exit_and_stderr, eval_file, produce_messages, read_sample};
use crate::support::{MockKafka, run_command};

#[test]
fn a_missing_field_error_lists_the_available_fields_and_the_flag() {
    assert_exit_and_stderr(
        &eval_file(br#"{"tx": 1, "out": {"p": 0.9}}"#, &[]),
        1,
        &["\"tx\", \"out.p\"", "--field outcome=NAME"],
    );
    assert_exit_and_stderr(
        &eval_file(br#"{"tx": 1, "score": 0.9}"#, &[]),
        1,
        &["\"tx\", \"score\"", "--field id=NAME"],
    );
    assert_exit_and_stderr(&eval_file(b"tx,label\n1,1\n", &[]), 2, &["\"tx\", \"label\"", "--field"]);
    assert_exit_and_stderr(&eval_file(&read_sample("nested.parquet"), &[]), 2, &["\"key\", \"day\"", "--field"]);
}

#[test]
fn check_shows_the_latest_records_of_a_topic() {
    let kafka = MockKafka::new(&[("logs", 2), ("quiet", 1)]);
    let config = kafka.build_config("[{ name = 'logs', fields.id = 'tx' }]");
    let request = Message::new(&[("ce_type", "org.kubeflow.serving.inference.request")], "");
    let scores = (0..50).map(|tx| Message::new(&[], json!({"tx": tx, "score": 0.9})));
    produce_messages(&kafka, "logs", &scores.chain([request, Message::new(&[], "{}")]).collect::<Vec<_>>());
    let run_check = |topic| {
        run_command(&["check", "-c", "c.toml", "--topic", topic, "--show", "3"], &[("c.toml", config.as_bytes())])
    };
    let output = run_check("logs");
    assert_exit_and_stderr(&output, 1, &["logs, partition 0 offset 51: no field is a"]);
    for expected in [
        "offset 49: model default, predicted 1",
        "\"49\"  from `tx`",
        "offset 50: a model server's request",
        "2 records would be accepted, 1 rejected",
    ] {
        assert!(output.stdout.contains(expected), "{expected}: {}", output.stdout);
    }
    assert!(run_check("quiet").assert_success().contains("holds no records"));
}

#[test]
fn completions_include_the_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let output = run_command(&["completions", shell], &[]);
        assert!(output.assert_success().contains("backfill") && output.stdout.contains("known-at"), "{shell}");
    }
}

#[test]
fn a_mapped_path_absent_from_every_record_is_reported() {
    let record = br#"{"score": 0.9, "outcome": 1, "weight": 3}"#;
    assert_exit_and_stderr(&eval_file(record, &["--field", "sample_weight=wieght"]), 0, &["no record has `wieght`"]);
    assert_eq!(eval_file(record, &["--field", "sample_weight=weight"]).stderr, "");
}

#[test]
fn input_without_outcomes_gives_a_hint() {
    let output = eval_file(br#"{"id": 1, "score": 0.9, "label": 1}"#, &[]);
    assert_exit_and_stderr(&output, 0, &["no record has an `outcome`", "--field outcome=NAME"]);
}

#[test]
fn check_rejects_unsupported_kafka_properties() {
    for (properties, cause) in [
        ("'isolation.level' = 'read_uncommitted'", "isolation.level"),
        ("'security.protocol' = 'sasl_plaintext', 'sasl.mechanism' = 'GSSAPI'", "GSSAPI"),
    ] {
        let config = format!("[kafka]\nbrokers = '127.0.0.1:1'\ntopics = ['t']\nproperties = {{ {properties} }}");
        assert_exit_and_stderr(&run_command(&["check", "-c", "c.toml"], &[("c.toml", config.as_bytes())]), 2, &[cause]);
    }
}
