//! Parses timestamps: RFC 3339, epoch numbers, other unambiguous formats, and the configured `time_format`.

use std::cell::Cell;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::rfc2822;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};

use super::compact_date::{CompactDate, parse_compact_date};
use super::parse_number;
use super::serial_date::{SERIAL_DATE_FORMAT, parse_serial_date};
use crate::util::time::{DAY, MAX_TIMESTAMP, MIN_TIMESTAMP, MINUTE, Millis};

/// The number of days from 0000-03-01 to 1970-01-01.
const DAYS_BEFORE_1970: Millis = 719_468;
const DATE_FORMATS: [&str; 9] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"];
const TIME_OF_DAY_FORMATS: [&str; 5] = [" %H:%M:%S%.f", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p"];

/// Why the value of `time` could not be parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeParseError {
    /// It matches no format, or is out of range.
    #[error("`time` is not a time between 1900 and 2300; use RFC 3339 or an epoch time, or set --time-format")]
    Invalid,
    /// The day or the month could be first, as in `03/04/2026`.
    #[error(
        "`time` could have the day or the month first; say which with `time_format`, \
         such as --time-format '%d/%m/%Y %H:%M'"
    )]
    AmbiguousFieldOrder,
    /// It could be an epoch time or a date, as with `01032026` or `260301`.
    #[error(
        "`time` could be an epoch number or a date without separators; set `time_format`, \
         such as --time-format '%d%m%Y' or '%y%m%d', or '%s' for epoch seconds"
    )]
    AmbiguousCompactDate,
}

/// The text of the last time up to its minutes, such as `2024-03-01T12:00`, and its value. The next often has the same.
#[derive(Default)]
pub struct MinuteCache(Cell<Option<([u8; 16], Millis)>>);

impl MinuteCache {
    /// Returns the milliseconds from 1970-01-01T00:00 to `text`. `None` unless it is in the form of RFC 3339.
    #[inline(always)]
    fn parse_minute(&self, text: [u8; 16]) -> Option<Millis> {
        if let Some((cached_text, time)) = self.0.get()
            && cached_text == text
        {
            return Some(time);
        }
        let [year_and_month, mut day_and_time]: [[u8; 8]; 2] = bytemuck::cast(text);
        if day_and_time[2] == b' ' {
            day_and_time[2] = b'T';
        }
        let [century, _, year, _, _, month, ..] = parse_digit_pairs(year_and_month, b"0000-00-", b"9999-19-")?;
        let [day, _, _, hour @ ..24, _, _, minute, _] = parse_digit_pairs(day_and_time, b"00T00:00", b"39T29:59")?
        else {
            return None;
        };
        let time =
            compute_epoch_days(century * 100 + year, month, day)? * DAY + Millis::from(hour * 60 + minute) * MINUTE;
        self.0.set(Some((text, time)));
        Some(time)
    }
}

/// Parses the `time` field to milliseconds since the Unix epoch.
#[derive(Clone)]
pub struct TimeParser {
    zone: TimeZone,
    /// The offset of `zone`. `None` if it varies, as with daylight saving time.
    fixed_offset: Option<Offset>,
    format: Option<String>,
}

impl TimeParser {
    /// Creates a parser that tries `format` before the built-in formats, and uses `zone` for times without an offset.
    pub fn new(zone: TimeZone, format: Option<String>) -> Self {
        Self { fixed_offset: zone.to_fixed_offset().ok(), zone, format }
    }

    /// Whether a time without an offset is read as UTC.
    pub fn is_utc(&self) -> bool {
        self.fixed_offset == Some(Offset::UTC)
    }

    /// Whether `time_format` states that times are epoch seconds.
    pub fn expects_epoch_seconds(&self) -> bool {
        self.format.as_deref() == Some("%s")
    }

    /// Parses the trimmed `text`, and checks that it lies between 1900 and 2300.
    #[inline(always)]
    pub fn parse_text(&self, text: &str) -> Result<Millis, TimeParseError> {
        self.parse_with_cache(text, &MinuteCache::default())
    }

    /// As [`Self::parse_text`], for one of a series of times.
    #[inline(always)]
    pub fn parse_with_cache(&self, text: &str, cache: &MinuteCache) -> Result<Millis, TimeParseError> {
        let mut time = if self.format.is_none() { self.parse_rfc3339_fast(text.as_bytes(), cache) } else { None };
        if time.is_none() {
            time = self.parse_epoch_millis_fast(text.as_bytes()).or_else(|| self.parse_any_format(text));
        }
        match time {
            Some(time @ MIN_TIMESTAMP..=MAX_TIMESTAMP) => Ok(time),
            _ => Err(classify_time_error(text)),
        }
    }

    /// Checks the range of a binary timestamp, after converting it from the configured zone if `is_local` is set.
    #[inline(always)]
    pub fn convert_millis(&self, time: Millis, is_local: bool) -> Result<Millis, TimeParseError> {
        let time = match (is_local, self.fixed_offset) {
            (false, _) => Some(time),
            (true, Some(offset)) => time.checked_sub(Millis::from(offset.seconds()) * 1000),
            (true, None) => Timestamp::from_millisecond(time)
                .ok()
                .and_then(|local| self.resolve_civil_time(Offset::UTC.to_datetime(local), None)),
        };
        time.filter(|time| (MIN_TIMESTAMP..=MAX_TIMESTAMP).contains(time)).ok_or(TimeParseError::Invalid)
    }

    /// The fast path for RFC 3339, which nearly all logs use. With `None`, the general parser must be tried.
    #[inline(always)]
    fn parse_rfc3339_fast(&self, text: &[u8], cache: &MinuteCache) -> Option<Millis> {
        let (&up_to_minutes, rest) = text.split_first_chunk()?;
        let minute_start = cache.parse_minute(up_to_minutes)?;
        if let Ok(utc_milliseconds) = rest.try_into()
            && let Some([_, second, _, _, centiseconds, _, digit, _]) =
                parse_digit_pairs(utc_milliseconds, b":00.000Z", b":59.999Z")
        {
            // The last pair is the last digit followed by a 0.
            return Some(minute_start + Millis::from(second * 1000 + centiseconds * 10 + digit / 10));
        }
        let (&[b':', tens @ b'0'..=b'5', ones @ b'0'..=b'9'], mut rest) = rest.split_first_chunk()? else {
            return None;
        };
        let second = u32::from((tens - b'0') * 10 + ones - b'0');
        let mut millis = 0;
        if let [b'.', b'0'..=b'9', ..] = rest {
            rest = &rest[1..];
            for unit in [100, 10, 1] {
                let [digit @ b'0'..=b'9', remaining @ ..] = rest else { break };
                millis += u32::from(digit - b'0') * unit;
                rest = remaining;
            }
            while let [b'0'..=b'9', remaining @ ..] = rest {
                rest = remaining;
            }
        }
        let offset = match *rest {
            [b'Z'] | [b'+', b'0', b'0'] | [b' ', b'U', b'T', b'C'] => 0,
            [] => Millis::from(self.fixed_offset?.seconds()),
            [sign @ (b'+' | b'-'), hour_tens, hour_ones, colon, minute_tens, minute_ones] => {
                let padded = [hour_tens, hour_ones, colon, minute_tens, minute_ones, 0, 0, 0];
                let [hours, _, _, minutes, ..] = parse_digit_pairs(padded, b"00:00\0\0\0", b"19:59\0\0\0")?;
                Millis::from(hours * 3600 + minutes * 60) * if sign == b'+' { 1 } else { -1 }
            }
            _ => return None,
        };
        Some(minute_start + Millis::from(second * 1000 + millis) - offset * 1000)
    }

    /// The fast path for epoch milliseconds of 13 digits, which Avro and Debezium write. No compact date has that length.
    #[inline(never)]
    fn parse_epoch_millis_fast(&self, text: &[u8]) -> Option<Millis> {
        let digits @ [b'1'..=b'9', ..]: &[u8; 13] = text.try_into().ok().filter(|_| self.format.is_none())? else {
            return None;
        };
        let parse_pairs = |chunk: &[u8; 8]| parse_digit_pairs(*chunk, b"00000000", b"99999999");
        let [a, _, b, _, c, _, d, _] = parse_pairs(digits.first_chunk()?)?;
        let [_, _, _, e, _, f, ..] = parse_pairs(digits.last_chunk()?)?;
        let leading_digits = [a, b, c, d, e, f].iter().fold(0, |number, &pair| number * 100 + Millis::from(pair));
        Some(leading_digits * 10 + Millis::from(digits[12] - b'0'))
    }

    fn parse_any_format(&self, text: &str) -> Option<Millis> {
        if let Some(time) = self.format.as_deref().and_then(|format| self.parse_with_format(format, text, None)) {
            return Some(time);
        }
        match parse_compact_date(text) {
            Some(CompactDate::Valid(time)) => return self.resolve_civil_time(time, None),
            Some(CompactDate::Ambiguous) => return None,
            None => {}
        }
        if let Ok(epoch_time) = text.parse::<i64>() {
            return Some(convert_epoch_to_millis(epoch_time));
        }
        if let Some(fractional) = parse_number(text, true) {
            let millis = fractional * infer_millis_per_unit(fractional.abs());
            // The added 0.5 µs keeps a rounding error from moving an exact millisecond into the previous one.
            return millis.is_finite().then(|| (millis + 0.0005).floor() as Millis);
        }
        let without_utc_suffix = text.strip_suffix("UTC").or_else(|| text.strip_suffix("GMT")).map(str::trim_end);
        let default_offset = without_utc_suffix.map(|_| Offset::UTC);
        let civil = without_utc_suffix.unwrap_or(text);
        self.parse_iso8601(civil, default_offset)
            .or_else(|| self.parse_iso8601(&civil.replace(" +", "+").replace(" -", "-"), default_offset))
            .or_else(|| rfc2822::DateTimeParser::new().parse_timestamp(text).ok().map(floor_to_millis))
            .or_else(|| self.parse_common_formats(civil, default_offset))
    }

    fn parse_iso8601(&self, text: &str, default_offset: Option<Offset>) -> Option<Millis> {
        let pieces = Pieces::parse(text).ok()?;
        self.resolve_civil_time(
            pieces.date().to_datetime(pieces.time().unwrap_or_default()),
            pieces.to_numeric_offset().or(default_offset),
        )
    }

    fn parse_common_formats(&self, text: &str, default_offset: Option<Offset>) -> Option<Millis> {
        // A two-digit year parses as a year before 1900, so that format is skipped.
        let dates = DATE_FORMATS.iter().filter(|date| {
            BrokenDownTime::parse_prefix(date, text).is_ok_and(|(parsed, _)| parsed.year() >= Some(1900))
        });
        dates
            .flat_map(|date| TIME_OF_DAY_FORMATS.map(|time_of_day| format!("{date}{time_of_day}")))
            .find_map(|format| self.parse_with_format(&format, text, default_offset))
    }

    fn parse_with_format(&self, format: &str, text: &str, default_offset: Option<Offset>) -> Option<Millis> {
        if format == SERIAL_DATE_FORMAT {
            return self.convert_millis(parse_serial_date(text)?, true).ok();
        }
        let parsed = BrokenDownTime::parse(format, text).ok()?;
        if let Some(epoch_time) = parsed.timestamp() {
            return Some(floor_to_millis(epoch_time));
        }
        self.resolve_civil_time(parsed.to_datetime().ok()?, parsed.offset().or(default_offset))
    }

    fn resolve_civil_time(&self, civil: DateTime, offset: Option<Offset>) -> Option<Millis> {
        offset
            .map_or_else(|| self.zone.to_timestamp(civil), |offset| offset.to_timestamp(civil))
            .ok()
            .map(floor_to_millis)
    }
}

/// For each index, the two-digit number that starts there, computed with SWAR arithmetic. `None` unless each byte of
/// `text` lies between the corresponding bytes of `min` and `max`.
#[inline(always)]
fn parse_digit_pairs(text: [u8; 8], min: &[u8; 8], max: &[u8; 8]) -> Option<[u32; 8]> {
    const HIGH_BITS: u64 = u64::from_le_bytes([0x80; 8]);
    let [text, min, max] = [text, *min, *max].map(u64::from_le_bytes);
    let digits = text ^ min;
    let is_in_range = (digits | digits.wrapping_add(!HIGH_BITS - (max - min))) & HIGH_BITS == 0;
    is_in_range.then(|| (digits * 10 + (digits >> 8)).to_le_bytes().map(u32::from))
}

/// Returns the days since 1970-01-01. `None` for an invalid date, and for February 29, which the general parser
/// handles.
#[inline(always)]
fn compute_epoch_days(year: u32, month: u32, day: u32) -> Option<Millis> {
    // In a year that starts with March, the leap day comes last.
    const MONTH_START_DAYS: [u32; 12] = [306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275];
    const MONTH_LENGTHS: [u32; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let month_index = (month as usize).wrapping_sub(1);
    let day_index = day.wrapping_sub(1);
    if day_index >= *MONTH_LENGTHS.get(month_index)? {
        return None;
    }
    let year = year.checked_sub(u32::from(month <= 2))?;
    let leap_day_count = year / 4 - year / 100 + year / 400;
    Some(Millis::from(year * 365 + leap_day_count + MONTH_START_DAYS[month_index] + day_index) - DAYS_BEFORE_1970)
}

fn floor_to_millis(time: Timestamp) -> Millis {
    time.as_second() * 1000 + Millis::from(time.subsec_nanosecond().div_euclid(1_000_000))
}

/// Infers the unit of an epoch time (s, ms, µs or ns) from its `magnitude`, and returns it in milliseconds.
fn infer_millis_per_unit(magnitude: f64) -> f64 {
    match magnitude {
        ..1e11 => 1e3,
        ..1e14 => 1.0,
        ..1e17 => 1e-3,
        _ => 1e-6,
    }
}

fn convert_epoch_to_millis(epoch_time: i64) -> Millis {
    match infer_millis_per_unit(epoch_time.unsigned_abs() as f64) {
        millis if millis >= 1.0 => epoch_time * millis as i64,
        millis => epoch_time.div_euclid((1.0 / millis).round() as i64),
    }
}

#[cold]
fn classify_time_error(text: &str) -> TimeParseError {
    if parse_compact_date(text) == Some(CompactDate::Ambiguous) {
        return TimeParseError::AmbiguousCompactDate;
    }
    let mut parts = text.split(['/', '-', '.']);
    let is_short_number = |part: &str| part.len() <= 2 && part.parse::<u8>().is_ok();
    match (parts.next(), parts.next(), parts.next()) {
        (Some(first), Some(second), Some(_)) if is_short_number(first) && is_short_number(second) => {
            TimeParseError::AmbiguousFieldOrder
        }
        _ => TimeParseError::Invalid,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: Millis = 1_709_294_400_000;

    #[test]
    fn common_formats_parse_to_the_same_time() {
        let parser = TimeParser::new(TimeZone::UTC, None);
        for (text, after_noon) in [
            ("2024-03-01T12:00:00Z", 0),
            ("2024-03-01t12:00:00.123456789z", 123),
            ("2024-03-01 13:00:00.123456+01:00", 123),
            ("2024-03-01 12:00:00.12+00", 120),
            ("2024-03-01 12:00:00 UTC", 0),
            ("2024-03-01 14:00:00 +0200", 0),
            ("2024-03-01 12:00:00 +0000 UTC", 0),
            ("2024-03-01 12:00", 0),
            ("2024-03-01", -43_200_000),
            ("20240301", -43_200_000),
            ("2024/03/01 12:00:00", 0),
            ("01.03.2024 12:00", 0),
            ("Mar 1, 2024 12:00 PM", 0),
            ("Fri, 01 Mar 2024 12:00:00 GMT", 0),
            ("1709294400", 0),
            ("1709294400.123", 123),
            ("1709294400123", 123),
            ("1709294400123.0", 123),
            ("1709294400123999", 123),
            ("1709294400123999999", 123),
        ] {
            assert_eq!(parser.parse_text(text), Ok(NOON + after_noon), "{text}");
        }
        assert_eq!(parser.parse_text("2024-02-30T12:00:00Z"), Err(TimeParseError::Invalid));
    }

    #[test]
    fn ambiguous_day_and_month_order_requires_a_format() {
        for text in ["01/03/2024 13:00", "25/03/2024", "1-3-24", "01.03.24"] {
            assert_eq!(
                TimeParser::new(TimeZone::UTC, None).parse_text(text),
                Err(TimeParseError::AmbiguousFieldOrder),
                "{text}"
            );
        }
        let berlin = TimeParser::new(TimeZone::get("Europe/Berlin").unwrap(), Some("%d/%m/%Y %H:%M".into()));
        assert_eq!(berlin.parse_text("01/03/2024 13:00"), Ok(NOON));
        assert_eq!(berlin.parse_text("2024-03-01T13:00:00"), Ok(NOON));
    }

    #[test]
    fn fast_path_for_epoch_milliseconds_agrees_with_general_parser() {
        let parser = TimeParser::new(TimeZone::UTC, None);
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..5000 {
            let mut text = rng.i64(1_000_000_000_000..10_000_000_000_000).to_string();
            assert_eq!(parser.parse_epoch_millis_fast(text.as_bytes()), parser.parse_any_format(&text), "{text}");
            let index = rng.usize(..text.len());
            text.replace_range(index..=index, &char::from(*rng.choice(b"0-./: e").unwrap()).to_string());
            if let Some(time) = parser.parse_epoch_millis_fast(text.as_bytes()) {
                assert_eq!(Some(time), parser.parse_any_format(&text), "{text}");
            }
        }
    }

    #[test]
    fn fast_path_agrees_with_general_parser() {
        let parser = TimeParser::new(TimeZone::UTC, None);
        let mut rng = fastrand::Rng::with_seed(7);
        let cache = MinuteCache::default();
        let mut fast_path_count = 0;
        for _ in 0..50_000 {
            let time = Timestamp::new(rng.i64(-2_000_000_000..4_000_000_000), rng.i32(0..1_000_000_000)).unwrap();
            let offset = Offset::from_seconds(rng.i32(-48..=56) * 900).unwrap();
            let mut text = format!("{:.1$}", time.display_with_offset(offset), rng.usize(..10));
            if rng.bool() {
                text = format!("{time:.3}");
            }
            parser.parse_rfc3339_fast(text.as_bytes(), &cache);
            let index = rng.usize(..text.len());
            text.replace_range(index..=index, &char::from(*rng.choice(b"0123456789:-/ ").unwrap()).to_string());
            if let Some(time) = parser.parse_rfc3339_fast(text.as_bytes(), &cache) {
                assert_eq!(Some(time), parser.parse_any_format(&text), "{text}");
                fast_path_count += 1;
            }
        }
        assert!(fast_path_count > 10_000, "{fast_path_count}");
        for time in [0, NOON + 120] {
            let text = crate::util::time::format_time(time);
            assert_eq!(
                parser.parse_rfc3339_fast(text.as_bytes(), &cache).unwrap(),
                parser.parse_any_format(&text).unwrap(),
                "{text}"
            );
        }
    }
}
