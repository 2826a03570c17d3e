//! A JSON document that holds a whole table: column arrays, and the `columns`, `index`, `split` and `table` orients of
//! pandas' `to_json`. Its rows are rewritten as one object each.

use std::borrow::Cow;

use jiter::{JiterError, JiterErrorType, JsonErrorType, Peek};
use serde_json::Value as Json;

use crate::config::{Field, MAX_NAME_BYTES};
use crate::decode::mapping::paths::PathEdge;
use crate::decode::mapping::source_plan::SourcePlan;
use crate::decode::value::raw_json::RawJson;
use crate::decode::value::raw_json::create_parser;

/// The name of the column that holds a DataFrame's index, as in `reset_index()`.
const INDEX_COLUMN: &str = "index";

type JsonMembers<'a> = Vec<(Cow<'a, str>, RawJson<'a>)>;
type CellIterator<'a> = Box<dyn Iterator<Item = Cow<'a, str>> + 'a>;

/// A table that is iterated as one JSON object per row.
pub(crate) struct JsonTable<'a>(Box<dyn Iterator<Item = String> + 'a>);

impl Iterator for JsonTable<'_> {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        self.0.next()
    }
}

impl<'a> JsonTable<'a> {
    /// Whether a document that starts with `head` can be a table. For an event, it stops at the first mapped field.
    #[inline]
    pub(crate) fn matches_prefix(head: &[u8], plan: &SourcePlan) -> bool {
        // A flat record, as most Kafka messages are, is ruled out without parsing.
        if memchr::memchr2(b'[', b'{', head.get(1..).unwrap_or_default()).is_none() {
            return false;
        }
        let mut has_container = false;
        match scan_members(head, plan, &mut has_container) {
            Ok(is_candidate) => is_candidate && has_container,
            Err(error) => has_container && is_truncated(&error, head),
        }
    }

    /// Parses `document`. `None` unless all of it is one table.
    #[cold]
    pub(crate) fn parse(document: &'a [u8], plan: &SourcePlan) -> Option<Self> {
        let document = RawJson::parse(simdutf8::basic::from_utf8(document).ok()?).ok()?;
        let members: JsonMembers = document.iter_members().collect();
        let get_member =
            |name: &str| members.iter().find(|(key, _)| key == name).map_or(RawJson::NULL, |member| member.1);
        let data = get_member("data");
        if members.iter().any(|(key, _)| key != INDEX_COLUMN && is_projected(key, plan)) {
            Self::from_columns(&members, plan)
        } else if data.is_array() && get_member("schema").get("fields").is_array() {
            Some(Self(Box::new(data.iter_items().map(|row| row.0.to_owned()))))
        } else if data.is_array() && get_member("columns").is_array() {
            Self::from_split(get_member("columns"), get_member(INDEX_COLUMN), data)
        } else {
            Self::from_indexed_rows(members, plan)
        }
    }

    /// Parses `{"a": [1, 2]}` and `{"a": {"0": 1, "1": 2}}`. Only the columns that `plan` reads are kept.
    fn from_columns(members: &JsonMembers<'a>, plan: &SourcePlan) -> Option<Self> {
        let projected = members.iter().filter(|(name, _)| is_projected(name, plan));
        let (columns, constants): (Vec<_>, Vec<_>) = projected.partition(|(_, value)| value.is_container());
        let first = columns.first()?.1;
        let row_count = iter_values(first).count();
        let is_aligned = |column: RawJson| {
            column.is_array() == first.is_array()
                && iter_values(column).count() == row_count
                && iter_keys(column).eq(iter_keys(first))
        };
        let is_constant =
            |name: &str, value: RawJson| is_table_constant(name.as_bytes()) && value.0.len() <= 8 * MAX_NAME_BYTES;
        let has_index = first.is_object() && is_projected(INDEX_COLUMN, plan) && !has_index_column(members);
        if columns.len() + usize::from(has_index) < 2
            || !columns.iter().all(|(_, column)| is_aligned(*column))
            || !constants.iter().all(|(name, value)| is_constant(name, *value))
            || matches!(columns[..], [(_, a), (_, b)] if is_single_event(*a, *b) || is_single_event(*b, *a))
        {
            return None;
        }
        let mut cells: Vec<(String, CellIterator)> = Vec::new();
        for (name, column) in columns {
            cells.push((encode_string(name), Box::new(iter_values(*column).map(|cell| cell.0.into()))));
        }
        for (name, value) in constants {
            cells.push((encode_string(name), Box::new(std::iter::repeat(value.0.into()))));
        }
        if has_index {
            let keys = iter_keys(first).map(|key| encode_string(&key).into());
            cells.push((encode_string(INDEX_COLUMN), Box::new(keys)));
        }
        let rows = (0..row_count)
            .map(move |_| format_object(cells.iter_mut().filter_map(|(key, cells)| Some((&**key, cells.next()?)))));
        Some(Self(Box::new(rows)))
    }

    /// Parses `{"columns": ["a"], "index": [0, 1], "data": [[1], [2]]}`, where `index` may be null.
    fn from_split(columns: RawJson<'a>, index: RawJson<'a>, data: RawJson<'a>) -> Option<Self> {
        let names: Vec<Cow<str>> = columns.iter_items().map(|name| name.to_text().unwrap_or_default()).collect();
        if data.iter_items().any(|row| row.iter_items().count() != names.len()) {
            return None;
        }
        let index_key = names.iter().all(|name| name != INDEX_COLUMN).then(|| encode_string(INDEX_COLUMN));
        // Each key is repeated for each row, so one that is longer than any name is dropped.
        let keys: Vec<Option<String>> =
            names.iter().map(|name| (name.len() <= MAX_NAME_BYTES).then(|| encode_string(name))).collect();
        let mut labels = index.iter_items();
        let rows = data.iter_items().map(move |row| {
            let cells = keys.iter().zip(row.iter_items()).chain(labels.next().map(|label| (&index_key, label)));
            format_object(cells.filter_map(|(key, cell)| Some((key.as_deref()?, cell.0.into()))))
        });
        Some(Self(Box::new(rows)))
    }

    /// Parses `{"0": {"a": 1}, "1": {"a": 2}}`.
    fn from_indexed_rows(rows: JsonMembers<'a>, plan: &SourcePlan) -> Option<Self> {
        let first = rows.first()?.1;
        // One or two named objects, such as `before` and `after`, are more likely the parts of one record.
        let has_row_labels =
            rows.len() > 2 || rows.iter().all(|(label, _)| label.contains(|letter: char| letter.is_ascii_digit()));
        let has_same_columns = rows.iter().all(|(_, row)| row.is_object() && iter_keys(*row).eq(iter_keys(first)));
        if !has_row_labels || !has_same_columns || !iter_keys(first).any(|name| is_projected(&name, plan)) {
            return None;
        }
        let adds_index = iter_keys(first).all(|name| name != INDEX_COLUMN);
        Some(Self(Box::new(rows.into_iter().map(move |(label, row)| {
            if adds_index {
                format!("{{\"{INDEX_COLUMN}\":{},{}", encode_string(&label), &row.0[1..])
            } else {
                row.0.to_owned()
            }
        }))))
    }
}

/// Returns false if the object in `head` has a field of a single event, or is followed by more text.
#[inline]
fn scan_members(head: &[u8], plan: &SourcePlan, has_container: &mut bool) -> Result<bool, JiterError> {
    let mut parser = create_parser(head);
    let mut key = parser.next_object()?;
    while let Some(name) = key {
        let edge = plan.paths.root.find_child(name.as_bytes()).map(|(edge, _)| edge);
        let is_event_key = edge.is_some_and(|edge| is_event_key(edge, name.as_bytes()));
        if edge.is_some_and(|edge| edge.is_envelope_key && edge.terminal_paths.is_empty()) {
            return Ok(false);
        }
        let peek = parser.peek()?;
        let is_container = peek == Peek::Array || peek == Peek::Object;
        *has_container |= is_container;
        if is_event_key && !is_container {
            return Ok(false);
        }
        parser.known_skip(peek)?;
        key = parser.next_key()?;
    }
    Ok(parser.finish().is_ok())
}

/// Whether a scalar under the top-level `key`, which has `edge`, shows that its object is an event and not a table.
#[inline(always)]
pub(crate) fn is_event_key(edge: &PathEdge, key: &[u8]) -> bool {
    !edge.terminal_paths.is_empty() && !is_table_constant(key)
}

/// Whether `error` is due to the end of `head`, which may cut a token such as `null` or an escape sequence.
fn is_truncated(error: &JiterError, head: &[u8]) -> bool {
    const MAX_TOKEN_BYTES: usize = 16;
    error.index + MAX_TOKEN_BYTES >= head.len()
        || error.error_type == JiterErrorType::JsonError(JsonErrorType::EofWhileParsingString)
}

/// Whether some path of `plan` ends at or leads through the key `name`.
fn is_projected(name: &str, plan: &SourcePlan) -> bool {
    plan.paths.root.find_child(name.as_bytes()).is_some_and(|(edge, _)| edge.is_mapped())
}

/// Whether a single value under the key `name` applies to every row.
fn is_table_constant(name: &[u8]) -> bool {
    name == Field::Model.name().as_bytes() || name == Field::Version.name().as_bytes()
}

fn has_index_column(members: &JsonMembers) -> bool {
    members.iter().any(|(name, _)| name == INDEX_COLUMN)
}

/// Whether two containers are the class probabilities and the one-hot outcome of one event, and not two columns.
fn is_single_event(probabilities: RawJson, outcome: RawJson) -> bool {
    let parse_numbers =
        |values: RawJson| -> Option<Vec<f64>> { iter_values(values).map(|value| value.0.parse().ok()).collect() };
    let sums_to_one = |numbers: &[f64]| (numbers.iter().sum::<f64>() - 1.0).abs() < 0.01;
    let is_binary = |numbers: &[f64]| numbers.iter().all(|&number| number == 0.0 || number == 1.0);
    parse_numbers(outcome).is_some_and(|numbers| sums_to_one(&numbers) && is_binary(&numbers))
        && parse_numbers(probabilities).is_some_and(|numbers| sums_to_one(&numbers) && !is_binary(&numbers))
}

/// The items of an array, or the values of an object.
fn iter_values(container: RawJson<'_>) -> impl Iterator<Item = RawJson<'_>> {
    container.iter_items().chain(container.iter_members().map(|(_, value)| value))
}

fn iter_keys(object: RawJson<'_>) -> impl Iterator<Item = Cow<'_, str>> {
    object.iter_members().map(|(key, _)| key)
}

fn encode_string(text: &str) -> String {
    Json::from(text).to_string()
}

/// Both the key and the value of each member are JSON text.
fn format_object<'k, 'v>(members: impl Iterator<Item = (&'k str, Cow<'v, str>)>) -> String {
    let mut object = String::from("{");
    for (index, (key, value)) in members.enumerate() {
        object.extend([if index == 0 { "" } else { "," }, key, ":", &value]);
    }
    object + "}"
}
