//! Dates written without separators, such as `202603011200`, which also parse as epoch numbers.

use std::ops::RangeInclusive;

use jiff::civil::{Date, DateTime, Time};

/// The years of a year-first date. As epoch numbers, its digits fall before 1977 or after 2500.
const VALID_YEARS: RangeInclusive<i16> = 1900..=2099;
/// The years for which digits in any other field order are treated as a possible date.
const AMBIGUOUS_YEARS: RangeInclusive<i16> = 2000..=2039;
/// The same for two-digit years. Smaller numbers are common as elapsed seconds.
const AMBIGUOUS_SHORT_YEARS: RangeInclusive<i16> = 20..=39;

/// A text that is not read as an epoch number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CompactDate {
    /// `YYYYMMDD`, optionally followed by `HHMM`, `HHMMSS` or `HHMMSS` and a fraction.
    Valid(DateTime),
    /// Another field order, a two-digit year, or a field that is out of range. It needs `time_format`.
    Ambiguous,
}

/// Classifies `text` as a date without separators. `None` if it is an epoch number or has another format.
#[inline]
pub(crate) fn parse_compact_date(text: &str) -> Option<CompactDate> {
    let (digits, suffix) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    match (digits.len(), suffix.as_bytes()) {
        (8, [b'_' | b'-' | b' ', ..]) => parse_year_first(digits, &suffix[1..], "").map(CompactDate::Valid),
        (6..=8 | 12 | 14 | 17 | 20, [] | [b'.', ..]) => classify_digits(digits, suffix.strip_prefix('.')),
        _ => None,
    }
}

/// `digits` has at least 6 ASCII digits. `fraction` is the text after a decimal point.
#[cold]
fn classify_digits(digits: &str, fraction: Option<&str>) -> Option<CompactDate> {
    // pandas writes an integer column that has a null as floats.
    let significant_fraction = fraction.unwrap_or_default().trim_end_matches('0');
    if digits.len() >= 8 && (digits.len() == 14 || significant_fraction.is_empty()) {
        let (date, rest) = digits.split_at(8);
        let (time_of_day, subsecond) = rest.split_at(rest.len().min(6));
        if let Some(time) = parse_year_first(date, time_of_day, &format!("{subsecond}{significant_fraction}")) {
            return Some(CompactDate::Valid(time));
        }
    }
    let is_integer = significant_fraction.is_empty() && (digits.len() >= 8 || fraction.is_none());
    (is_integer && is_ambiguous(digits)).then_some(CompactDate::Ambiguous)
}

/// `date` is `YYYYMMDD`; `time_of_day` is empty, `HHMM`, `HHMMSS` or the same with colons; `subsecond` has up to 9 digits.
fn parse_year_first(date: &str, time_of_day: &str, subsecond: &str) -> Option<DateTime> {
    let date = date.parse::<Date>().ok().filter(|date| VALID_YEARS.contains(&date.year()))?;
    let time = match (time_of_day, subsecond) {
        ("", _) => Time::midnight(),
        // The ISO parser would drop a UTC offset.
        _ if !time_of_day.bytes().all(|byte| byte.is_ascii_digit() || b":.".contains(&byte)) => return None,
        (_, "") => format!("T{time_of_day}").parse().ok()?,
        _ => format!("T{time_of_day}.{subsecond}").parse().ok()?,
    };
    Some(date.to_datetime(time))
}

/// Whether `digits`, which are not a valid year-first date, are a date in another layout.
fn is_ambiguous(digits: &str) -> bool {
    let get_field = |start: usize, length: usize| digits[start..start + length].parse::<i16>().unwrap_or(0);
    let is_month_day = |month: i16, day: i16| (1..=12).contains(&month) && (1..=31).contains(&day);
    let has_year_at = |index: usize| {
        let first = get_field(0, index - 2);
        let second = get_field(index - 2, 2);
        AMBIGUOUS_YEARS.contains(&get_field(index, 4)) && (is_month_day(first, second) || is_month_day(second, first))
    };
    let has_short_year =
        AMBIGUOUS_SHORT_YEARS.contains(&get_field(0, 2)) && is_month_day(get_field(2, 2), get_field(4, 2));
    let has_leading_year = AMBIGUOUS_YEARS.contains(&get_field(0, 4));
    match digits.len() {
        // YYMMDD or YYYYMM.
        6 => has_short_year || (has_leading_year && is_month_day(get_field(4, 2), 1)),
        // DMMYYYY or MDDYYYY that has lost its leading zero, or YYYYDDD.
        7 => has_year_at(3) || (has_leading_year && (1..=366).contains(&get_field(4, 3))),
        12 => has_leading_year || has_year_at(4) || has_short_year,
        _ => has_leading_year || has_year_at(4),
    }
}

/// Whether `text` is `YYYYMMDDHH` or `YYMMDDHHMM`. Both have the length of epoch seconds, and are read as those.
pub(crate) fn is_ten_digit_date(text: &str) -> bool {
    text.len() == 10
        && text.bytes().all(|byte| byte.is_ascii_digit())
        && (parse_year_first(&text[..8], &text[8..], "").is_some()
            || parse_year_first(&format!("20{}", &text[..6]), &text[6..], "").is_some())
}
