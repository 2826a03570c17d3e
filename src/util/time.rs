//! Times and durations, both as milliseconds.

use jiff::Timestamp;

/// Milliseconds: a duration, or a time since the Unix epoch.
pub type Millis = i64;

/// One second in milliseconds.
pub const SECOND: Millis = 1000;
/// One minute in milliseconds.
pub const MINUTE: Millis = 60 * SECOND;
/// One hour in milliseconds.
pub const HOUR: Millis = 60 * MINUTE;
/// 24 hours in milliseconds.
pub const DAY: Millis = 24 * HOUR;

/// The earliest valid event time: 1900-01-01.
pub const MIN_TIMESTAMP: Millis = -2_208_988_800_000;
/// The latest valid event time: 2300-01-01.
pub(crate) const MAX_TIMESTAMP: Millis = 10_413_792_000_000;

const MAX_DURATION: Millis = 36_500 * DAY;
const DURATION_UNITS: [(&str, Millis); 6] =
    [("w", 7 * DAY), ("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", 1)];

/// Why a text is not a valid duration. Each variant holds the text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationParseError {
    /// The text is not a sequence of integers with units.
    #[error("{0:?} is not a duration; write a whole number and a unit (ms, s, m, h, d, w), such as \"90s\" or \"60d\"")]
    InvalidSyntax(String),
    /// The duration exceeds 100 years.
    #[error("{0:?} is longer than the limit of 100 years")]
    TooLong(String),
}

/// Parses a duration in Prometheus syntax, such as `90s`, `1h30m` or `60d`, to milliseconds.
pub fn parse_duration(text: &str) -> Result<Millis, DurationParseError> {
    let mut remaining = text.trim();
    let mut total: Millis = 0;
    loop {
        let (duration, suffix) =
            parse_duration_term(remaining).ok_or_else(|| DurationParseError::InvalidSyntax(text.to_owned()))?;
        total = total.saturating_add(duration);
        if total > MAX_DURATION {
            return Err(DurationParseError::TooLong(text.to_owned()));
        }
        if suffix.is_empty() {
            return Ok(total);
        }
        remaining = suffix;
    }
}

/// Parses the integer and the unit at the start of `text`. Returns their duration and the remaining text.
fn parse_duration_term(text: &str) -> Option<(Millis, &str)> {
    let unit_start = text.find(|character: char| !character.is_ascii_digit())?;
    let (digits, suffix) = text.split_at(unit_start);
    let unit_length = suffix.find(|character: char| character.is_ascii_digit()).unwrap_or(suffix.len());
    let (unit, suffix) = suffix.split_at(unit_length);
    let (_, unit_millis) = DURATION_UNITS.iter().find(|(name, _)| *name == unit.trim())?;
    let count: Millis = digits.parse().ok()?;
    Some((count.saturating_mul(*unit_millis), suffix))
}

/// Formats `duration` without rounding, in the largest unit up to days that divides it.
pub fn format_duration(duration: Millis) -> String {
    let (unit, unit_millis) =
        DURATION_UNITS[1..].iter().find(|(_, unit_millis)| duration % unit_millis == 0).unwrap_or(&DURATION_UNITS[5]);
    format!("{}{unit}", duration / unit_millis)
}

/// Formats `time` as RFC 3339 in UTC, or as an integer if it is out of range.
pub fn format_time(time: Millis) -> String {
    Timestamp::from_millisecond(time).map_or_else(|_| time.to_string(), |time| time.to_string())
}

/// Rounds `time` down to a whole second.
pub(crate) fn floor_to_second(time: Millis) -> Millis {
    time - time.rem_euclid(SECOND)
}

/// Converts milliseconds to seconds.
pub(crate) fn to_seconds(millis: Millis) -> f64 {
    millis as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_trip_and_invalid_text_is_rejected() {
        for (text, millis) in [("90s", 90 * SECOND), ("90m", 90 * MINUTE), ("60d", 60 * DAY), ("250ms", 250)] {
            assert_eq!(parse_duration(text), Ok(millis));
            assert_eq!(format_duration(millis), text);
        }
        assert_eq!(parse_duration("1h30m"), Ok(90 * MINUTE));
        for text in ["", "5", "m", "-5m", "1.5h", "5M", "99999999999999999999d", "9999999w"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
