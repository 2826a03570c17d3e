//! Spreadsheet serial dates: days since 1899-12-30, with the time of day as the fraction.

use std::ops::Range;

use super::parse_number;
use crate::types::event::Event;
use crate::util::time::{DAY, Millis, SECOND};

/// The value of `time_format` that selects serial dates.
pub(crate) const SERIAL_DATE_FORMAT: &str = "excel";
/// The serial date of 1970-01-01.
const UNIX_EPOCH_SERIAL: f64 = 25_569.0;
/// The serial dates of the years 2000 to 2049.
const LIKELY_SERIALS: Range<Millis> = 36_526..54_789;

/// Returns the local time in milliseconds since 1970. `None` if `text` is not a number of days before the year 10000.
pub(crate) fn parse_serial_date(text: &str) -> Option<Millis> {
    let days = parse_number(text, true).filter(|days| (0.0..2_958_466.0).contains(days))?;
    Some(((days - UNIX_EPOCH_SERIAL) * DAY as f64).round() as Millis)
}

/// Whether the time of `event` could be a serial date that was read as epoch seconds.
pub(crate) fn has_serial_date_time(event: &Event) -> bool {
    !event.has_flag(Event::MISSING_TIME) && is_in_serial_date_range(event.time)
}

/// Whether `time` is what a serial date of the years 2000 to 2049 becomes if it is read as epoch seconds.
#[inline(always)]
pub(crate) fn is_in_serial_date_range(time: Millis) -> bool {
    (LIKELY_SERIALS.start * SECOND..LIKELY_SERIALS.end * SECOND).contains(&time)
}
