//! Field values that borrow from the input, and the parsers that all formats share.

pub(crate) mod amount;
pub(crate) mod compact_date;
pub(crate) mod connect;
pub(crate) mod id;
pub(crate) mod json_index;
pub(crate) mod json_scan;
pub(crate) mod python_literal;
pub(crate) mod raw_json;
pub(crate) mod serial_date;
pub(crate) mod spark_vector;
pub(crate) mod time;

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::tz::Offset;
use num_bigint::{BigInt, Sign};

use crate::util::time::{DAY, Millis, format_time};

/// One value of a record, before it is interpreted as a field.
#[derive(Clone, Copy, Debug)]
pub enum FieldValue<'a> {
    /// An explicit null.
    Null,
    /// A string that needs no unescaping. It may have surrounding white space.
    Text(&'a str),
    /// A JSON number, `NaN` included.
    Number(&'a str),
    /// A JSON string with escapes, and with its quotes.
    EscapedJsonString(&'a str),
    /// The content of a quoted CSV cell that contains `""`.
    EscapedCsvCell(&'a str),
    /// A JSON object or array.
    Nested(&'a str),
    /// A number from a binary format. Never NaN.
    Float(f64),
    /// A timestamp from a binary format, in milliseconds since the Unix epoch.
    Instant(Millis),
    /// A timestamp without a time zone from a binary format, in milliseconds since 1970-01-01T00:00 local time.
    LocalTime(Millis),
}

impl<'a> FieldValue<'a> {
    /// Returns the unescaped, trimmed text. `None` if the value is null, empty, `\N` or `NULL`.
    #[inline(always)]
    pub fn to_text(self) -> Option<Cow<'a, str>> {
        self.as_str().map(Cow::Borrowed).or_else(|| self.normalize_text())
    }

    /// The fast path of [`Self::to_text`]. `None` if the value may need trimming, unescaping or formatting, or is
    /// missing.
    #[inline(always)]
    pub fn as_str(&self) -> Option<&'a str> {
        match *self {
            Self::Text(text) if is_trimmed(text) && !is_null_marker(text) => Some(text),
            Self::Number(text) => Some(text),
            _ => None,
        }
    }

    /// The text of a binary 0 or 1, which labels often are. `None` for any other value.
    #[inline(always)]
    pub fn as_binary_digit(&self) -> Option<&'static str> {
        match self {
            Self::Float(0.0) => Some("0"),
            Self::Float(1.0) => Some("1"),
            _ => None,
        }
    }

    #[inline(never)]
    fn normalize_text(&self) -> Option<Cow<'a, str>> {
        Some(self.format_text()).filter(|text| !is_null_marker(text))
    }

    fn format_text(self) -> Cow<'a, str> {
        Cow::Owned(match self {
            Self::Null => return Cow::Borrowed(""),
            Self::Nested(text) if is_trimmed(text) => return Cow::Borrowed(text),
            Self::Text(text) | Self::Number(text) | Self::Nested(text) => return Cow::Borrowed(text.trim()),
            Self::Float(_) if let Some(digit) = self.as_binary_digit() => return Cow::Borrowed(digit),
            // Above 2^53, the exponent notation marks the number as rounded.
            Self::Float(number) if number.abs() >= 9e15 => format!("{number:e}"),
            Self::Float(number) => number.to_string(),
            Self::EscapedJsonString(json) => {
                jiter::Jiter::new(json.as_bytes()).next_str().unwrap_or(json).trim().to_owned()
            }
            Self::EscapedCsvCell(cell) => cell.trim().replace("\"\"", "\""),
            Self::Instant(time) => format_time(time),
            Self::LocalTime(time) => Timestamp::from_millisecond(time)
                .map_or_else(|_| time.to_string(), |time| Offset::UTC.to_datetime(time).to_string()),
        })
    }
}

/// Converts `single` to the decimal of up to six places that it represents, if there is one.
///
/// `0.7_f32` is slightly less than 0.7, but must reach a threshold of 0.7 as the text `0.7` does.
#[inline(always)]
pub(crate) fn widen_float32(single: f32) -> f64 {
    let rounded = (f64::from(single) * 1e6).round() / 1e6;
    if rounded as f32 == single { rounded } else { f64::from(single) }
}

/// The text of a decimal that is stored as a big-endian two's complement integer.
///
/// `None` if `unscaled` is longer than 512 bytes or `scale` is over 1,000.
pub(crate) fn format_unscaled_decimal(unscaled: &[u8], scale: usize) -> Option<String> {
    if unscaled.len() > 512 || scale > 1000 {
        return None;
    }
    let number = BigInt::from_signed_bytes_be(unscaled);
    let digits = format!("{:0>1$}", number.magnitude().to_string(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let sign = if number.sign() == Sign::Minus { "-" } else { "" };
    let text = format!("{sign}{whole}.{}", fraction.trim_end_matches('0'));
    Some(text.trim_end_matches('.').to_owned())
}

/// Formats a date as `YYYY-MM-DD`.
pub(crate) fn format_date(days_since_epoch: i32) -> String {
    let midnight = FieldValue::LocalTime(Millis::from(days_since_epoch) * DAY).format_text();
    midnight.trim_end_matches("T00:00:00").to_owned()
}

/// Formats a wall-clock time that is counted in `ticks` from 1970-01-01T00:00, rounded down to a millisecond.
pub(crate) fn format_local_time(ticks: i64, ticks_per_millisecond: i64) -> String {
    FieldValue::LocalTime(ticks.div_euclid(ticks_per_millisecond)).format_text().into_owned()
}

/// Whether `text` starts and ends with an ASCII character above the space. As `i8`, non-ASCII bytes are negative.
#[inline(always)]
fn is_trimmed(text: &str) -> bool {
    let bytes = text.as_bytes();
    bytes.first().zip(bytes.last()).is_some_and(|(&first, &last)| (first as i8).min(last as i8) > b' ' as i8)
}

#[inline(always)]
fn is_null_marker(text: &str) -> bool {
    matches!(text, "" | "\\N" | "NULL")
}

/// Whether `text` is a missing-value marker such as `NaN` or `N/A`. Use it only where these cannot be valid data.
pub(crate) fn is_na_marker(text: &str) -> bool {
    ["nan", "null", "none", "na", "n/a", "#n/a", "<na>", "nat"].iter().any(|marker| text.eq_ignore_ascii_case(marker))
}

/// Parses a number with a decimal point or comma. `None` if `text` is not a number, or if its comma could be a
/// thousands separator and `decimal_commas` is false.
#[inline(always)]
pub(crate) fn parse_number(text: &str, decimal_commas: bool) -> Option<f64> {
    if let Ok(number) = fast_float2::parse(text) {
        return Some(number);
    }
    // Each score that is an array or an object is first tried as a number.
    if text.starts_with(['[', '{']) {
        return None;
    }
    let (whole, fraction) = text.split_once(',')?;
    let digits = whole.trim_start_matches('-');
    let could_be_thousands = fraction.len() == 3 && digits.len() <= 3 && !digits.starts_with('0');
    if could_be_thousands && !decimal_commas {
        return None;
    }
    fast_float2::parse(format!("{whole}.{fraction}")).ok()
}

/// Whether `text` is a number that is not an integer, and so more likely a score than a label.
pub(crate) fn is_fractional_number(text: &str) -> bool {
    parse_number(text, true).is_some_and(|number| number.fract() != 0.0)
}

/// Converts `7.0` to `7`, since pandas writes an integer column that has a null as floats. Other text is unchanged.
#[inline(always)]
pub(crate) fn strip_zero_fraction(text: &str) -> &str {
    if !text.ends_with('0') {
        return text;
    }
    let Some(whole) = text.trim_end_matches('0').strip_suffix(['.', ',']) else { return text };
    let digits = whole.strip_prefix('-').unwrap_or(whole);
    let is_integer = digits == "0"
        || (!digits.starts_with('0') && !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()));
    // `1,000` and `1.000` may be a thousand.
    if is_integer && text.len() - whole.len() != 4 { whole } else { text }
}
