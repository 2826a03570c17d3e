//! Users' text cannot drive a terminal, and numbers read as they are.

use recallmon::testing::{IngestBackend, ReportFormat};
use serde_json::json;

use crate::support::{TestDaemon, generate_pairs, join_lines, run_eval};

const UNSAFE_CHARACTERS: [char; 8] =
    ['\u{1b}', '\u{7f}', '\u{9b}', '\u{61c}', '\u{200f}', '\u{2028}', '\u{202e}', '\u{2066}'];

#[test]
fn control_and_bidi_characters_are_escaped_in_the_table_in_json_and_in_the_errors_file() {
    let text = format!("a{}z", String::from_iter(UNSAFE_CHARACTERS));
    let events = join_lines([
        json!({ "id": text, "model": text, "model_version": text, "prediction": 0, "outcome": 1 }),
        json!({ "id": 2, "model": text, "prediction": 0, "outcome": text }),
    ]);
    let errors_file = tempfile::NamedTempFile::new().unwrap();
    let table = run_eval("", &events, &["--errors", errors_file.path().to_str().unwrap()]);
    let errors = std::fs::read_to_string(&errors_file).unwrap();
    let report = run_eval("", &events, &["--format", "json"]).stdout;
    for output in [&table.stdout, &table.stderr, &errors, &report] {
        assert!(!output.contains(UNSAFE_CHARACTERS) && output.contains("202e"), "{output:?}");
    }
    assert_eq!(serde_json::from_str::<serde_json::Value>(&report).unwrap()["models"][0]["model"], text);
}

#[test]
fn a_recall_of_5e_minus_7_is_not_printed_as_zero() {
    let events = join_lines(
        [(1, 1), (0, 1_999_999)]
            .map(|(prediction, weight)| json!({ "prediction": prediction, "outcome": 1, "sample_weight": weight })),
    );
    let table = run_eval("", &events, &[]);
    assert!(table.assert_success().contains(" 0.0000005 ") && !table.stdout.contains(" 0.000000 "), "{}", table.stdout);
}

#[test]
fn no_report_has_a_negative_zero() {
    let mut daemon = TestDaemon::new("[model.m]\ncost = { 1 = { 0 = 5 } }");
    daemon.send_events(generate_pairs(3, 0, 0, 3));
    for format in [ReportFormat::Prometheus, ReportFormat::Json, ReportFormat::Detail, ReportFormat::Table] {
        let text = daemon.writer.shared().build_report().render(format);
        let mut words = text.split([' ', '\n', ':', ',', '[', ']', '}']);
        assert_eq!(words.find(|word| word.starts_with('-') && word.parse() == Ok(0.0)), None, "{format:?}");
    }
    assert_eq!(daemon.scrape_metrics().get_value("cost window=1h").to_bits(), 0);
}
