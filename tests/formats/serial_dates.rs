//! The daemon's warning about spreadsheet serial dates that are read as epoch seconds.

use serde_json::{Value, json};

use crate::support::{DaemonProcess, join_lines};

/// Posts one pair for each of `times`, and returns the response's `warnings`.
fn post_times(daemon: &DaemonProcess, times: &[Value]) -> Value {
    let records = join_lines(times.iter().map(|time| json!({"time": time, "prediction": 1, "outcome": 1})));
    let response = daemon.post_to("/v1/events", &[], &records).parse_json();
    assert_eq!(response["accepted"], times.len(), "{response}");
    response["warnings"].clone()
}

#[test]
fn daemon_warns_about_each_time_that_could_be_a_serial_date() {
    let daemon = DaemonProcess::start("");
    let times = [json!(1_709_294_400), json!(46082.5), json!("1970-01-01T12:48:02Z"), json!("46083"), json!(1000)];
    let warnings = post_times(&daemon, &times);
    let lines: Vec<&Value> = warnings.as_array().into_iter().flatten().map(|warning| &warning["line"]).collect();
    assert_eq!(lines, [2, 4]);
    let message = warnings[0]["reason"].as_str().unwrap();
    assert!(message.starts_with("`time` was read as epoch seconds"), "{message}");
    assert!(message.contains("--time-format excel") && message.contains("46082.5"), "{message}");
    let log = daemon.read_log();
    assert!(log.contains("--time-format excel") && !log.contains("46082.5"), "{log}");
}

#[test]
fn explicit_time_format_disables_the_serial_date_warning() {
    for time_format in ["excel", "%s"] {
        let daemon = DaemonProcess::start(&format!("time_format = '{time_format}'"));
        assert_eq!(post_times(&daemon, &[json!(45352.5)]), Value::Null, "{time_format}");
    }
}
