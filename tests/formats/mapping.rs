//! Paths, keys, headers, aliases, constant outcomes, filters and probabilities.

use serde_json::json;

use crate::samples::{
    FRAUD_CONFIG, Message, PROMETHEUS_FLAGS, assert_exit_and_stderr, eval_matrix, eval_metrics, produce_messages,
};
use crate::support::{DaemonProcess, MockKafka, join_lines, run_command, run_eval};

#[test]
fn field_paths_resolve_through_objects_and_arrays() {
    let config = "[model.m.fields]\nscore = 'out.heads[1].p'\noutcome = 'reviews.0.verdict'";
    let event = json!({"out": {"heads": [{"p": 0.1}, {"p": 0.9}]}, "reviews": [{"verdict": 0}, {"verdict": 1}]});
    assert_eq!(eval_matrix(config, &event.to_string()), [0.0, 1.0, 0.0, 0.0]);
}

#[test]
fn a_plain_record_may_have_keys_that_envelopes_have() {
    let event =
        json!({"prediction": 1, "outcome": 1, "op": "d", "source": {}, "specversion": "1.0", "predictions": [0]});
    assert_eq!(eval_matrix("", &event.to_string()), [0.0, 0.0, 0.0, 1.0]);
    assert_eq!(
        eval_matrix("[model.m.fields]\noutcome = 'truth'", r#"{"prediction": 0, "truth": 1}"#),
        [0.0, 0.0, 1.0, 0.0]
    );
}

#[test]
fn an_alias_maps_to_its_class_in_any_spelling() {
    let config = format!("{FRAUD_CONFIG}aliases = {{ chargeback = 'fraud', 0 = 'legit' }}");
    let table = "prediction,outcome\n0.0,ChargeBack\nfraud,stolen\n";
    assert_exit_and_stderr(&run_eval(&config, table, &[]), 1, &["\"stolen\"", "--alias"]);
    let output = run_eval(&config, table, &["--alias", "stolen=fraud", "--format", "prometheus"]);
    assert_eq!(output.parse_metrics().get_confusion_matrix("window=all"), [0.0, 0.0, 1.0, 1.0]);
}

#[test]
fn each_file_can_be_read_as_its_own_source() {
    let config = format!(
        "{FRAUD_CONFIG}[source.disputes]\noutcome = 'fraud'\ntime_format = '%d/%m/%Y'\nfields = {{ id = 'payment', time = 'opened' }}\n\
         filter = {{ kind = ['chargeback', 'rdr'], live = true }}"
    );
    let disputes = "payment,opened,kind,live,score,outcome\n1,03/04/2024,Chargeback,true,55,won\n\
                    2,03/04/2024,refund,true,1,lost\n3,03/04/2024,rdr,True,1,lost\n4,03/04/2024,rdr,false,1,lost";
    let scores = join_lines((1..=4).map(|id| json!({"id": id, "time": "2024-04-01", "score": 1.0 / f64::from(id)})));
    let files = [
        ("c.toml", config.as_bytes()),
        ("disputes", disputes.as_bytes()),
        ("scores", scores.as_bytes()),
        ("bare", b"payment\n1\n"),
    ];
    let run_eval_with =
        |file| run_command(&[&["eval", "scores", file, "-c", "c.toml"], &PROMETHEUS_FLAGS[..]].concat(), &files);
    let metrics = run_eval_with("disputes=disputes").parse_metrics();
    assert_eq!(metrics.get_confusion_matrix("window=all"), [0.0, 0.0, 1.0, 1.0]);
    assert_eq!(metrics.get_value("last_outcome_timestamp_seconds"), 1_712_102_400.0);
    assert_exit_and_stderr(&run_eval_with("disputes=bare"), 2, &["the filter needs a column `kind`"]);
}

#[test]
fn the_multiclass_prediction_is_the_argmax() {
    let config = "[model.m]\nclasses = ['cat', 'dog', 'eel']";
    let scores = [json!([0.2, 0.1, 0.7]), json!([-3, 5, 4]), json!({"dog": 0.4, "CAT": 0.4}), json!([0.5, 0.0, 0.5])];
    let events = join_lines(scores.map(|score| json!({"score": score, "outcome": "cat"})));
    assert_eq!(eval_matrix(config, &events)[..3], [2.0, 1.0, 1.0]);
    for (score, cause) in [
        (json!([0.5, 0.5]), "holds 2 probabilities"),
        (json!({"fox": 1}), "not one of the classes"),
        (json!([1, null, 0]), "finite"),
    ] {
        assert_exit_and_stderr(
            &run_eval(config, &json!({"score": score, "outcome": "cat"}).to_string(), &[]),
            1,
            &[cause],
        );
    }
}

#[test]
fn the_binary_threshold_applies_to_the_positive_class_probability() {
    let scores = [json!([0.7, 0.3]), json!({"fraud": 0.3}), json!({"legit": 0.7}), json!([0.3]), json!([0.9, 0.1])];
    let events = join_lines(scores.map(|score| json!({"score": score, "outcome": "fraud"})));
    assert_eq!(
        eval_metrics(&format!("{FRAUD_CONFIG}threshold = 0.2"), &events).get_confusion_matrix("window=all"),
        [0.0, 0.0, 1.0, 4.0]
    );
}

#[test]
fn fields_come_from_kafka_keys_and_from_headers() {
    let kafka = MockKafka::new(&[("scores", 1), ("chargebacks", 1)]);
    let topics = "[{ name = 'scores', fields = { id = '@key', country = '@header.Geo.country' } }, \
                   { name = 'chargebacks', outcome = 'fraud', fields = { id = '@key.tx' } }]";
    let review = "[source.review.fields]\nid = '@header.X-Payment'";
    let daemon =
        DaemonProcess::start(&format!("{FRAUD_CONFIG}segments = ['country']\n{review}{}", kafka.build_config(topics)));
    let add_key = |key: &str, message: Message| Message { key: Some(key.into()), ..message };
    let create_score_message = |key| add_key(key, Message::new(&[("geo.country", "KR")], r#"{"score": 0.9}"#));
    produce_messages(&kafka, "scores", &[create_score_message("7"), create_score_message("8")]);
    produce_messages(&kafka, "chargebacks", &[add_key(r#"{"tx": 7}"#, Message::new(&[], r#"{"amount": 5}"#))]);
    assert_eq!(
        daemon.post_to("/v1/events?source=review", &[("x-payment", "8")], r#"{"outcome": "legit"}"#).status,
        200
    );
    let metrics = daemon.wait_for_metric("segment_confusion window=1h segment=KR", 2.0);
    assert_eq!(metrics.get_confusion_matrix("window=1h"), [0.0, 1.0, 0.0, 1.0]);
}
