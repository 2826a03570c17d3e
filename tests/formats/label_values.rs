//! One-hot outcomes, per-field aliases, ignored labels, abstentions, amounts, and the messages about labels.

use recallmon::testing::{
    Config, DecodeContext, Decoder, FallbackTimestamp, IdKey, IngestContext, ModelFlags, RecordMetadata,
};
use serde_json::json;

use crate::field_values::{SPAM, assert_in_every_input};
use crate::samples::{assert_exit_and_stderr, eval_file, eval_matrix, eval_metrics};
use crate::support::{DaemonProcess, join_lines, run_command, run_eval};

#[test]
fn one_hot_outcome_follows_the_listed_order_of_classes() {
    let rows = "y_true,y_pred\n[0. 0. 1.],c\n\"[1, 0, 0]\",a\n\"[False, True, False]\",a\ntensor([0 1 0]),b\n";
    assert_in_every_input("classes = ['a', 'b', 'c']", rows, &[1.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 1.0], None);
    let records = join_lines([[1, 0], [1, 0], [0, 1]].map(|outcome| json!({"outcome": outcome, "prediction": "spam"})));
    assert_in_every_input("classes = ['spam', 'ham']\npositive = 'spam'", &records, &[0.0, 1.0, 0.0, 2.0], None);
}

#[test]
fn list_of_labels_is_reported_as_multi_label() {
    for records in [
        r#"{"prediction": 1, "outcome": ["sport", "news"]}"#,
        r#"{"prediction": 1, "outcome": [1, 1]}"#,
        "prediction,outcome\n1,\"['sport', 'news']\"",
    ] {
        let report = eval_file(records.as_bytes(), &[]);
        assert_exit_and_stderr(&report, 1, &["one model per label"]);
        assert!(!report.stderr.contains("outcome.0"), "{}", report.stderr);
    }
}

#[test]
fn per_field_aliases_remap_class_names_in_every_spelling() {
    let rows = "actual,predicted\n1,-1\n1.0,-1.0\n1,1\n0,1.0\n0,1\n0,+1\n";
    assert_in_every_input("prediction_aliases = { -1 = 1, 1 = 0 }", rows, &[3.0, 0.0, 1.0, 2.0], None);
    assert_eq!(
        eval_matrix("[model.m]\noutcome_aliases = { 1 = 0, 2 = 1 }", "actual,predicted\n2,1\n1,1"),
        [0.0, 1.0, 0.0, 1.0]
    );
    assert_exit_and_stderr(&eval_file(rows.as_bytes(), &[]), 1, &["--prediction-alias"]);

    let daemon = DaemonProcess::start("");
    let arguments =
        ["backfill", "rows", "--url", &daemon.url, "--prediction-alias", "-1=1", "--prediction-alias", "1=0"];
    run_command(&arguments, &[("rows", rows.as_bytes())]).assert_success();
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=1h"), [3.0, 0.0, 1.0, 2.0]);
}

#[test]
fn ignored_labels_are_missing_outcomes() {
    let rows = "actual,predicted\n1,1\n-100,1\n-100.0,0\nUnknown,0\n0,1\n1,0\n";
    assert_in_every_input("ignore_labels = [-100, 'unknown']", rows, &[0.0, 1.0, 1.0, 1.0], None);
    assert_exit_and_stderr(
        &eval_file(rows.as_bytes(), &["--ignore-label", "-100"]),
        1,
        &["\"Unknown\"", "--ignore-label"],
    );
    assert_exit_and_stderr(
        &eval_file(b"actual,predicted\n1,-100", &["--ignore-label", "-100"]),
        1,
        &["`prediction` is not"],
    );
}

#[test]
fn abstentions_count_against_recall() {
    let rows = "id,actual,predicted\na,spam,spam\nb,spam,Defer\nc,spam,\nd,spam,NA\ne,ham,defer\nf,ham,spam\n";
    assert_in_every_input(&format!("{SPAM}abstain_labels = ['defer', '']"), rows, &[1.0, 1.0, 3.0, 1.0], None);
    let config = "[model.m]\nclasses = ['a', 'b', 'other']\nabstain_labels = ['?']\nabstain_as = 'other'";
    assert_eq!(eval_metrics(config, "actual,predicted\na,a\na,?").get_value("recall_ratio window=all class=a"), 0.5);
    // An outcome record has no prediction field, so it is no abstention.
    let records = "{\"id\": 1, \"outcome\": 1}\n{\"id\": 2, \"score\": null}\n{\"id\": 2, \"outcome\": 1}";
    assert_eq!(eval_matrix("[model.m]\nabstain_labels = ['']", records), [0.0, 0.0, 1.0, 0.0]);
}

#[test]
fn formatted_or_unreadable_value_keeps_its_pair() {
    let rows = "actual,predicted,amount\n1,1,\"$1,500.00\"\n1,0,\"4,500\"\n1,0,pending\n0,0,7\n";
    assert_in_every_input("fields.value = 'amount'", rows, &[1.0, 0.0, 2.0, 1.0], None);
    let config = "[model.m]\nfields.value = 'amount'";
    assert_eq!(eval_metrics(config, rows).get_value("value_recall_ratio window=all class=1"), 0.25);
    assert_exit_and_stderr(
        &run_eval(config, rows, &[]),
        0,
        &["line 4: the record is counted without one field: `value`"],
    );
    let daemon = DaemonProcess::start(config);
    let reply = daemon.post_to("/v1/events", &[("content-type", "text/csv")], rows).parse_json();
    assert_eq!((&reply["accepted"], &reply["warnings"][0]["line"]), (&json!(4), &json!(4)));
    assert!(daemon.read_log().contains("counted without one field") && !daemon.read_log().contains("pending"));
}

#[test]
fn outcome_record_carries_its_sample_weight() {
    let schema = DecodeContext::new(&Config::parse("", &ModelFlags::default()).unwrap(), IdKey::generate_random(), []);
    let mut decoder = Decoder::new(&schema, None);
    let rows = b"id,outcome,sample_weight\na,1,50\nb,0,\nc,1,heavy\n";
    let receipt = IngestContext { fallback_timestamp: FallbackTimestamp::IngestionTime(0), max_event_time: 0 };
    decoder.decode_message(rows, true, &RecordMetadata::default(), receipt).unwrap();
    assert_eq!(Vec::from_iter(decoder.events().iter().map(|event| event.weight)), [50.0, 1.0]);
    assert_eq!(decoder.get_rejections().total_count(), 1);
}

#[test]
fn unknown_labels_are_listed_as_a_classes_flag() {
    let rows = "actual,predicted\noak,oak\nElm,elm\nash,oak\n";
    assert_exit_and_stderr(&eval_file(rows.as_bytes(), &[]), 1, &["use --classes ash,elm,oak\n"]);
    assert_eq!(eval_file(rows.as_bytes(), &["--classes", "ash,elm,oak"]).stderr, "");
    assert_exit_and_stderr(
        &run_command(&["check", "rows"], &[("rows", rows.as_bytes())]),
        1,
        &["use --classes ash,elm,oak\n"],
    );
    assert_exit_and_stderr(&eval_file(b"actual,predicted\n1,1\n10,2.0\n", &[]), 1, &["use --classes 1,2,10\n"]);
    assert_exit_and_stderr(
        &eval_file(b"actual,predicted\nit's,$HOME\n", &[]),
        1,
        &[r"--classes '$HOME,it'\''s'", "--positive"],
    );
}

#[test]
fn missing_prediction_is_named_with_its_column() {
    for rows in ["id,guess\n1,N/A\n", "actual,guess\n1,N/A\n"] {
        let report = eval_file(rows.as_bytes(), &["--field", "prediction=guess"]);
        assert_exit_and_stderr(&report, 1, &["line 2: `guess` is empty or a missing value on this row", "\"N/A\""]);
    }
}
