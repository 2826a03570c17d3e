//! Formats numbers and names for display.
//!
//! `html/script/format.js` repeats some of these formats for the page. Both are tested against `format_cases.json`.

use crate::engine::{ModelView, SegmentKey};
use crate::stats::{ConfidenceInterval, Measure, ROUNDING_ERROR, Weight};
use crate::util::time::{DAY, HOUR, MINUTE, Millis, SECOND, floor_to_second, format_time};

/// Whether `character` can control a terminal, break a line or reorder adjacent text (Unicode's `Bidi_Control`).
pub(super) fn is_control_or_bidi(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes the control and bidirectional characters of untrusted `text`, so that it is safe to print on a terminal.
pub(crate) fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_control_or_bidi(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Prefixes an apostrophe to `text` if a spreadsheet would evaluate it as a formula, and escapes its control and
/// bidirectional characters.
pub(super) fn escape_csv_cell(text: &str) -> String {
    let is_formula = text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n'])
        && text.parse::<f64>().is_err();
    format!("{}{}", if is_formula { "'" } else { "" }, escape_controls(text))
}

/// Formats the whole number `count` with a comma between groups of three digits.
pub(crate) fn format_thousands(count: impl ToString) -> String {
    let mut text = count.to_string();
    let second_digit_index = usize::from(text.starts_with('-')) + 1;
    for index in (second_digit_index..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(index, ',');
    }
    text
}

/// Formats a weighted count or a sum: as a whole number from 1,000, in scientific notation under 0.01, and otherwise
/// with two decimals unless it is whole.
pub(crate) fn format_amount(value: f64) -> String {
    if value.fract() == 0.0 || value.abs() >= 1000.0 {
        // Adding 0 converts -0 to 0.
        format_thousands(value.round() + 0.0)
    } else if value.abs() < 0.01 {
        format!("{value:.1e}")
    } else {
        format!("{value:.2}")
    }
}

/// Formats `weight` with [`format_amount`].
pub(super) fn format_weight(weight: Weight) -> String {
    format_amount(weight.to_f64())
}

/// Formats `value` with three decimals, or with more if three would round it to exactly 0 or 1.
pub(crate) fn format_decimal(value: f64) -> String {
    let margin = value.abs().min((1.0 - value).abs());
    if margin < ROUNDING_ERROR {
        return format!("{:.3}", value.abs());
    }
    let mut candidates = (3..).map(|decimals| format!("{value:.decimals$}"));
    candidates.find(|text| !matches!(text.parse::<f64>(), Ok(0.0 | 1.0))).expect("13 decimals show the margin")
}

/// Formats `difference` like [`format_decimal`], always with a sign.
pub(super) fn format_signed(difference: f64) -> String {
    format!("{}{}", if difference <= -ROUNDING_ERROR { '-' } else { '+' }, format_decimal(difference.abs()))
}

/// Formats `duration` with one decimal, in the largest unit of which it has at least two.
pub(super) fn format_approximate_duration(duration: Millis) -> String {
    if duration < SECOND {
        return format!("{duration}ms");
    }
    let units = [(DAY, "d"), (HOUR, "h"), (MINUTE, "m")];
    let (length, unit) = units.into_iter().find(|&(length, _)| duration >= 2 * length).unwrap_or((SECOND, "s"));
    format!("{:.1}{unit}", duration as f64 / length as f64)
}

/// Formats `time` as RFC 3339, without its milliseconds.
pub(super) fn format_whole_seconds(time: Millis) -> String {
    format_time(floor_to_second(time))
}

/// Formats `interval` as "LOWER to UPPER"; empty if it is undefined.
pub(super) fn format_interval(interval: ConfidenceInterval) -> String {
    interval.map_or(String::new(), |(lower, upper)| format!("{} to {}", format_decimal(lower), format_decimal(upper)))
}

/// Formats `measure` with [`format_decimal`], or as "undefined (REASON)".
pub(crate) fn format_measure(measure: Measure) -> String {
    measure.map_or_else(|reason| format!("undefined ({reason})"), format_decimal)
}

/// Like [`format_measure`], but shows only the code of a reason that a notice gives in full.
pub(super) fn format_cell(measure: Measure) -> String {
    match measure {
        Err(reason) if reason.is_actionable() => format!("undefined ({})", reason.code()),
        _ => format_measure(measure),
    }
}

/// Returns " in " and the name of `segment`; empty for the whole model.
pub(super) fn format_segment_suffix(model: &ModelView, segment: SegmentKey) -> String {
    if segment == SegmentKey::OVERALL { String::new() } else { format!(" in {}", model.resolve_segment(segment)) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn formats_match_the_cases_shared_with_the_page() {
        let cases: BTreeMap<&str, Vec<(f64, &str)>> = serde_json::from_str(include_str!("format_cases.json")).unwrap();
        let formats =
            [("amount", format_amount as fn(f64) -> String), ("decimal", format_decimal), ("signed", format_signed)];
        assert_eq!(cases.len(), formats.len());
        for (name, format) in formats {
            for &(value, expected) in &cases[name] {
                assert_eq!(format(value), expected, "{name} of {value}");
            }
        }
    }

    #[test]
    fn a_value_at_half_of_the_last_decimal_does_not_round_to_zero_or_one() {
        for margin in (4..12).map(|exponent| 5.0 / 10_f64.powi(exponent)) {
            for value in [margin, 1.0 - margin] {
                let printed: f64 = format_decimal(value).parse().unwrap();
                assert!(printed > 0.0 && printed < 1.0, "{value} is printed as {printed}");
            }
        }
    }

    #[test]
    fn a_duration_under_one_second_is_in_milliseconds() {
        assert_eq!([20, 1500].map(format_approximate_duration), ["20ms", "1.5s"]);
    }
}
