//! Dates without separators, which also parse as epoch numbers.

use crate::samples::{assert_exit_and_stderr, eval_file};
use crate::support::CommandOutput;

/// 2024-03-01T12:00:00Z
const NOON_SECONDS: f64 = 1_709_294_400.0;

fn eval_time(time: &str, flags: &[&str]) -> CommandOutput {
    eval_file(format!("time,prediction,outcome\n{time},1,1\n").as_bytes(), flags)
}

#[test]
fn year_first_digits_are_a_local_date_and_time() {
    for (time, seconds_after_noon) in [
        ("20240301", -43_200.0),
        ("20240301.0", -43_200.0),
        ("202403011200", 0.0),
        ("202403011200.0", 0.0),
        ("20240301120005", 5.0),
        ("20240301120005.25", 5.25),
        ("20240301120005250", 5.25),
        ("20240301120005250999", 5.25),
        ("20240301_120005", 5.0),
        ("20240301-1200", 0.0),
        ("20240301 12:00:05", 5.0),
        ("20240301T120005", 5.0),
    ] {
        let actual =
            eval_time(time, &["--timezone", "+01:00"]).parse_metrics().get_value("last_prediction_timestamp_seconds");
        assert_eq!(actual, NOON_SECONDS + seconds_after_noon - 3600.0, "{time}");
    }
}

#[test]
fn other_layouts_are_rejected_until_time_format_is_set() {
    for (time, format, seconds_after_noon) in [
        ("01032024", "%d%m%Y", -43_200.0),
        ("03012024", "%m%d%Y", -43_200.0),
        ("240301", "%y%m%d", -43_200.0),
        ("2024061", "%Y%j", -43_200.0),
        ("010320241200", "%d%m%Y%H%M", 0.0),
        ("01032024120005", "%d%m%Y%H%M%S", 5.0),
        ("240301120005", "%y%m%d%H%M%S", 5.0),
        ("2403011200", "%y%m%d%H%M", 0.0),
        ("240301", "%s", 240_301.0 - NOON_SECONDS),
    ] {
        assert_exit_and_stderr(&eval_time(time, &[]), 1, &["date without separators", "--time-format", time]);
        let actual =
            eval_time(time, &["--time-format", format]).parse_metrics().get_value("last_prediction_timestamp_seconds");
        assert_eq!(actual, NOON_SECONDS + seconds_after_noon, "{time}");
    }
    for time in ["20240230", "202413011200", "202403", "1032024", "2099030112"] {
        assert_exit_and_stderr(&eval_time(time, &[]), 1, &["date without separators"]);
    }
    let hourly = eval_time("2024030112", &["--time-format", "%Y%m%d%H"]);
    assert_eq!(hourly.parse_metrics().get_value("last_prediction_timestamp_seconds"), NOON_SECONDS);
}

#[test]
fn epoch_numbers_stay_epoch_numbers() {
    for (time, expected) in
        [("1709294400", NOON_SECONDS), ("999999999000", 999_999_999.0), ("172792", 172_792.0), ("240301.5", 240_301.5)]
    {
        assert_eq!(
            eval_time(time, &[]).parse_metrics().get_value("last_prediction_timestamp_seconds"),
            expected,
            "{time}"
        );
    }
}

#[test]
fn spreadsheet_serial_dates_get_a_warning_until_time_format_is_set() {
    assert_exit_and_stderr(&eval_time("45352.5", &[]), 0, &["--time-format excel"]);
    let serial = eval_time("45352.5416666667", &["--time-format", "excel", "--timezone", "Europe/Berlin"]);
    assert_eq!(serial.parse_metrics().get_value("last_prediction_timestamp_seconds"), NOON_SECONDS);
    let elapsed_seconds = eval_file(b"time,prediction,outcome\n45352,1,1\n60000,1,1\n", &[]);
    assert!(!serial.stderr.contains("excel") && !elapsed_seconds.stderr.contains("excel"));
}
