//! Extracts values from a JSON record by matching it against a template of an earlier record.
//!
//! Nearly all records of a log have the same keys in the same order. The text between their values then needs no parsing,
//! and no key needs a lookup. A record that differs in any other way falls back to the parser, which reports all errors.

use std::fmt::Write;
use std::ops::Range;

use super::byte_pattern::BytePattern;
use super::index_template::IndexTemplates;
use super::literal_matcher::LiteralMatcher;
use super::template_list::TemplateList;
use crate::decode::mapping::json_extractor::extract_values;
use crate::decode::mapping::path_signature::PathSignature;
use crate::decode::mapping::paths::{ExtractedValue, PathId, PathNode};
use crate::decode::value::FieldValue;
use crate::decode::value::json_scan::{CommaScanner, find_value_end, pad_text};

/// Below the parser's limit of 200 levels, which it counts from a level that depends on the mapped paths.
const MAX_TEMPLATE_DEPTH: usize = 128;
/// Scans read ahead, so this many bytes at the end of a text are read from a padded copy.
const PADDED_TAIL_BYTES: usize = 4096;

/// With fewer values of varying length, finding their commas first takes longer than it saves.
const MIN_COMMA_SCAN_STEPS: usize = 8;

/// What a decoder has learned from earlier JSON records. It affects only the speed.
#[derive(Default)]
pub(crate) struct TemplateCache {
    /// For JSON Lines.
    pub(super) lines: TemplateSet<true>,
    /// For the records of an array, and objects that span lines.
    pub(super) stream_records: TemplateSet<false>,
    /// For envelopes, which are indexed.
    pub(super) envelopes: IndexTemplates,
    /// Whether the last record that matched no template may have been an envelope.
    pub(super) expects_envelope: bool,
}

/// The templates of recent records. With `ENDS_AT_NEWLINE`, a newline must follow each record.
#[derive(Default)]
pub(super) struct TemplateSet<const ENDS_AT_NEWLINE: bool> {
    list: TemplateList<RecordTemplate>,
    padded_buffer: Vec<u8>,
}

/// The structure of a record: literal text that alternates with scalar values.
struct RecordTemplate {
    steps: Vec<TemplateStep>,
    /// The text after the last value, including the newline of a line.
    suffix: LiteralMatcher,
    signature: PathSignature,
    /// Ids and times usually have a constant length, so the first values are at known offsets and need no scan.
    pattern: BytePattern,
    /// The number of steps that end within the prefix that `pattern` compares.
    fixed_step_count: usize,
    expected_values: Vec<ExpectedValue>,
    /// The number of `expected_values` in those steps.
    fixed_value_count: usize,
}

/// A mapped value of the record that the template was built from.
struct ExpectedValue {
    step_index: usize,
    /// Without the quotes of a string.
    content_range: Range<usize>,
    kind: TokenKind,
    path: PathId,
    is_exact_case: bool,
}

/// Literal text followed by a scalar value.
struct TemplateStep {
    prefix: LiteralMatcher,
    /// The byte range of the value in the record that the template was built from.
    expected_range: Range<usize>,
    /// The value's path, and whether the key has the path's letter case. `None` if the value is not mapped.
    path: Option<(PathId, bool)>,
}

/// The type of a scalar value.
#[derive(Clone, Copy)]
enum TokenKind {
    String,
    Number,
    Null,
    Boolean,
}

impl TokenKind {
    #[inline(always)]
    fn from_token(token: &[u8]) -> Self {
        match token {
            [b'"', .., b'"'] => Self::String,
            [..=b'9', ..] => Self::Number,
            [b'n', ..] => Self::Null,
            _ => Self::Boolean,
        }
    }

    /// Removes the quotes of a string from `token_range`.
    #[inline(always)]
    fn to_content_range(self, token_range: Range<usize>) -> Range<usize> {
        let quote_len = usize::from(matches!(self, Self::String));
        token_range.start + quote_len..token_range.end - quote_len
    }

    #[inline(always)]
    fn to_value(self, content: &str) -> FieldValue<'_> {
        match self {
            Self::String | Self::Boolean => FieldValue::Text(content),
            Self::Number => FieldValue::Number(content),
            Self::Null => FieldValue::Null,
        }
    }
}

impl RecordTemplate {
    /// Builds a template from the valid JSON `record`. With `ends_at_newline`, it includes a newline after it.
    ///
    /// `None` if [`find_value_end`] does not support one of its values, or if a mapped value is nested or has two paths.
    fn from_record(record: &str, ends_at_newline: bool, root: &PathNode) -> Option<Self> {
        let mut buffer = Vec::new();
        let bytes = pad_text(record.as_bytes(), b'\n', &mut buffer);
        let template_len = record.len() + usize::from(ends_at_newline);
        let mut steps = Vec::new();
        // `record` with each value replaced by the index of its step.
        let mut probe = String::new();
        let mut literal_start = 0;
        let mut offset = 0;
        let mut depth = 0;
        while offset < record.len() {
            if b"{}[],: \t\r\n".contains(&bytes[offset]) {
                match bytes[offset] {
                    b'{' | b'[' if depth == MAX_TEMPLATE_DEPTH => return None,
                    b'{' | b'[' => depth += 1,
                    b'}' | b']' => depth -= 1,
                    _ => {}
                }
                offset += 1;
                continue;
            }
            let end = find_value_end(bytes, offset)?;
            let is_key = bytes[end..].trim_ascii_start().starts_with(b":");
            if !is_key {
                write!(probe, "{}{}", &record[literal_start..offset], steps.len()).ok()?;
                let prefix = LiteralMatcher::new(&bytes[literal_start..offset]);
                steps.push(TemplateStep { prefix, expected_range: offset..end, path: None });
                literal_start = end;
            }
            offset = end;
        }
        probe.push_str(&record[literal_start..]);

        // Parsing the probe yields the path of each mapped step.
        let mut values = Vec::new();
        extract_values(&probe, root, &mut values).ok()?;
        for ExtractedValue { path, is_exact_case, value, .. } in values {
            let FieldValue::Number(step_index) = value else { return None };
            let step = &mut steps[step_index.parse::<usize>().ok()?];
            if step.path.is_some() {
                return None;
            }
            step.path = Some((path, is_exact_case));
        }
        let expected_values = steps.iter().enumerate().filter_map(|(step_index, step)| {
            let (path, is_exact_case) = step.path?;
            let kind = TokenKind::from_token(&bytes[step.expected_range.clone()]);
            let content_range = kind.to_content_range(step.expected_range.clone());
            Some(ExpectedValue { step_index, content_range, kind, path, is_exact_case })
        });
        let mut template = Self {
            pattern: BytePattern::new(&bytes[..template_len], steps.iter().map(|step| step.expected_range.clone())),
            fixed_step_count: 0,
            expected_values: expected_values.collect(),
            fixed_value_count: 0,
            signature: PathSignature::from_paths(steps.iter().filter_map(|step| Some(step.path?.0))),
            steps,
            suffix: LiteralMatcher::new(&bytes[literal_start..template_len]),
        };
        template.set_prefix_len(template_len);
        Some(template)
    }

    /// Appends the values of the first record of `text` to `values`. Returns the length that matched, or `None`.
    ///
    /// `bytes` are the bytes of `text`, or a padded copy. A record that does not match may leave some of its values.
    #[inline(never)]
    fn match_record<'a>(&mut self, text: &'a str, bytes: &[u8], values: &mut Vec<ExtractedValue<'a>>) -> Option<usize> {
        let matched_len = self.pattern.match_prefix(bytes);
        if matched_len < self.pattern.prefix_len {
            return self.match_with_shorter_prefix(matched_len, text, bytes, values);
        }
        let (fixed_steps, variable_steps) = self.steps.split_at(self.fixed_step_count);
        let fixed_values = &self.expected_values[..self.fixed_value_count];
        if fixed_values.last().is_some_and(|value| value.content_range.end > text.len()) {
            return None;
        }
        values.extend(fixed_values.iter().map(|ExpectedValue { content_range, kind, path, is_exact_case, .. }| {
            // SAFETY: the ranges ascend, so each is within `text`. The pattern has matched an ASCII byte before each
            // and at its end, so both are at character boundaries.
            let content = unsafe { text.get_unchecked(content_range.clone()) };
            ExtractedValue::from_record(*path, *is_exact_case, kind.to_value(content))
        }));
        let mut offset = fixed_steps.last().map_or(0, |step| step.expected_range.end);
        let last_steps = match variable_steps.split_last() {
            Some((last_step, steps)) if steps.len() >= MIN_COMMA_SCAN_STEPS => {
                offset = match_steps_by_commas(steps, text, bytes, offset, values)?;
                std::slice::from_ref(last_step)
            }
            _ => variable_steps,
        };
        for step in last_steps {
            let start = step.prefix.match_at(bytes, offset)?;
            offset = find_value_end(bytes, start)?;
            step.extract_value(text, start..offset, values)?;
        }
        self.suffix.match_at(bytes, offset)
    }

    /// Retries with the pattern cut to `prefix_len` bytes, and keeps that length if the record matches.
    ///
    /// Where value lengths vary, retrying the longer pattern on each record would only cause branch mispredictions.
    #[cold]
    fn match_with_shorter_prefix<'a>(
        &mut self,
        prefix_len: usize,
        text: &'a str,
        bytes: &[u8],
        values: &mut Vec<ExtractedValue<'a>>,
    ) -> Option<usize> {
        let previous_len = self.pattern.prefix_len;
        self.set_prefix_len(prefix_len);
        let matched_len = self.match_record(text, bytes, values);
        if matched_len.is_none() {
            self.set_prefix_len(previous_len);
        }
        matched_len
    }

    fn set_prefix_len(&mut self, prefix_len: usize) {
        self.pattern.prefix_len = prefix_len;
        self.fixed_step_count = self.steps.partition_point(|step| step.expected_range.end < prefix_len);
        self.fixed_value_count = self.expected_values.partition_point(|value| value.step_index < self.fixed_step_count);
    }
}

/// Matches `steps` from `offset` on, and appends their values to `values`. Returns the end offset of the last.
#[inline(never)]
fn match_steps_by_commas<'a>(
    steps: &[TemplateStep],
    text: &'a str,
    bytes: &[u8],
    mut offset: usize,
    values: &mut Vec<ExtractedValue<'a>>,
) -> Option<usize> {
    let mut scanner = CommaScanner::new(bytes, offset);
    for step in steps {
        let start = step.prefix.match_at(bytes, offset)?;
        offset = scanner.find_value_end(start)?;
        step.extract_value(text, start..offset, values)?;
    }
    Some(offset)
}

impl TemplateStep {
    /// Appends the value at `range` to `values` if this step is mapped. `None` if `range` is not within `text`.
    #[inline(always)]
    fn extract_value<'a>(
        &self,
        text: &'a str,
        range: Range<usize>,
        values: &mut Vec<ExtractedValue<'a>>,
    ) -> Option<()> {
        let Some((path, is_exact_case)) = self.path else { return Some(()) };
        let kind = TokenKind::from_token(text.as_bytes().get(range.clone())?);
        values.push(ExtractedValue::from_record(
            path,
            is_exact_case,
            kind.to_value(text.get(kind.to_content_range(range))?),
        ));
        Some(())
    }
}

impl<const ENDS_AT_NEWLINE: bool> TemplateSet<ENDS_AT_NEWLINE> {
    /// Appends the values that the parser would extract from the first record of `text` to `values`.
    ///
    /// Returns the record's length, without a newline, and its signature. `None` if no template matches.
    #[inline(always)]
    pub(super) fn match_record<'a>(
        &mut self,
        text: &'a str,
        values: &mut Vec<ExtractedValue<'a>>,
    ) -> Option<(usize, PathSignature)> {
        self.match_templates(text, text.as_bytes(), values)
    }

    /// Returns the length of the first record of `bytes`, if it matches a template that extracts no values.
    #[inline(always)]
    pub(super) fn measure_record(&mut self, bytes: &[u8]) -> Option<usize> {
        self.match_templates("", bytes, &mut Vec::new()).map(|(length, _)| length)
    }

    #[inline(always)]
    fn match_templates<'a>(
        &mut self,
        text: &'a str,
        bytes: &[u8],
        values: &mut Vec<ExtractedValue<'a>>,
    ) -> Option<(usize, PathSignature)> {
        let needs_padding = bytes.len() <= PADDED_TAIL_BYTES && !self.list.templates.is_empty();
        let bytes = if needs_padding { pad_text(bytes, b'\n', &mut self.padded_buffer) } else { bytes };
        let value_count = values.len();
        for template in &mut self.list.templates {
            match template.match_record(text, bytes, values) {
                Some(length) => return Some((length - usize::from(ENDS_AT_NEWLINE), template.signature)),
                None => values.truncate(value_count),
            }
        }
        None
    }

    /// Counts a valid `record` that is not an envelope and matched no template.
    pub(super) fn record_miss(&mut self, record: &[u8], root: &PathNode) {
        self.list.record_miss(record.len(), || {
            let record = str::from_utf8(record).ok().filter(|record| ENDS_AT_NEWLINE || record.ends_with('}'))?;
            RecordTemplate::from_record(record, ENDS_AT_NEWLINE, root)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::mapping::paths::PathTrie;

    #[test]
    fn template_and_parser_extract_the_same_values_from_mutated_lines() {
        let mut paths = PathTrie::new();
        for path in ["id", "score", "a.b", "list.1", "ok"] {
            paths.add_path(path);
        }
        let line = r#"{"ID": "tx-é-0123456789abcdef", "a very long key, unused": -0.5e+3,"a":{"b":10,"c":null},"list":[1,0.25],"ok":true} "#;
        let mut template = RecordTemplate::from_record(line, true, &paths.root).unwrap();
        let replacements = [
            "",
            "\"",
            "\\",
            "\n",
            "\0",
            "0",
            "7",
            "-",
            ".",
            "e",
            "+",
            " ",
            ",",
            "}",
            "null",
            "false",
            "NaN",
            "é",
            "[]",
            "\\\"",
            "00",
            "#",
            "1234567890123456789012345678",
            "\u{1f}",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut match_count = 0;
        for _ in 0..200_000 {
            let start = line.floor_char_boundary(rng.usize(..line.len()));
            let end = line.ceil_char_boundary(start + rng.usize(..5));
            let mut text = line.to_owned();
            text.replace_range(start..end, replacements[rng.usize(..replacements.len())]);
            template.set_prefix_len(rng.usize(..2 * line.len()).min(line.len()));
            let mut actual = Vec::new();
            let mut buffer = Vec::new();
            if let Some(matched_len) =
                template.match_record(&text, pad_text(text.as_bytes(), b'\n', &mut buffer), &mut actual)
            {
                let line_len = matched_len - 1;
                assert_eq!(text.lines().next().map(str::len), Some(line_len));
                let mut expected = Vec::new();
                assert_eq!(extract_values(&text[..line_len], &paths.root, &mut expected).ok(), Some(false), "{text}");
                assert_eq!(format!("{actual:?}"), format!("{expected:?}"), "{text}");
                match_count += 1;
            }
        }
        assert!(match_count > 10_000, "{match_count}");
    }
}
