//! Follows paths into JSON that a record holds in a string, as the inference tables of Databricks do.

use std::borrow::Cow;

use super::record::ExtractedRecord;
use crate::decode::mapping::json_extractor::extract_nested_values;
use crate::decode::mapping::path_signature::PathSignature;
use crate::decode::mapping::paths::ExtractedValue;
use crate::decode::mapping::source_plan::SourcePlan;
use crate::decode::value::python_literal::convert_to_json;
use crate::decode::value::raw_json::RawJson;

/// The maximum number of strings that are parsed in one record. It bounds the recursion depth.
const MAX_EMBEDDED_DOCUMENTS: usize = 32;

/// Calls `visit` with `record` plus the values in its embedded documents.
#[inline(never)]
pub(super) fn expand_record(plan: &SourcePlan, record: &ExtractedRecord, visit: impl FnOnce(&ExtractedRecord)) {
    expand_next_document(plan, record, 0, 0, visit);
}

/// Expands the first document in `record.values[start_index..]`, after `document_count` others, and recurses.
fn expand_next_document(
    plan: &SourcePlan,
    record: &ExtractedRecord,
    start_index: usize,
    document_count: usize,
    visit: impl FnOnce(&ExtractedRecord),
) {
    if document_count == MAX_EMBEDDED_DOCUMENTS {
        return visit(record);
    }
    let mut candidates = record.values.iter().enumerate().skip(start_index);
    let document = candidates.find_map(|(index, value)| {
        let node = plan.paths.find_container(value.path)?;
        Some((index, node, extract_json(value)?))
    });
    let Some((index, node, text)) = document else { return visit(record) };
    let container = record.values[index];
    let mut values = record.values.to_vec();
    extract_nested_values(&text, node, &mut values);
    for nested_value in &mut values[record.values.len()..] {
        nested_value.precedence = container.precedence;
    }
    // As with an object, a string named `prediction` that a path enters is not itself the prediction.
    let next_index = if plan.get_path_usage(&container).is_explicit {
        index + 1
    } else {
        values.remove(index);
        index
    };
    let expanded = ExtractedRecord { values: &values, signature: PathSignature::UNCACHEABLE, ..*record };
    expand_next_document(plan, &expanded, next_index, document_count + 1, visit);
}

/// Returns the object or array that `container` holds as JSON or as a Python literal. `None` if it holds neither.
fn extract_json<'a>(container: &ExtractedValue<'a>) -> Option<Cow<'a, str>> {
    let text = container.value.to_text().filter(|text| text.starts_with(['{', '[']))?;
    if RawJson::parse(&text).is_ok() {
        return Some(text);
    }
    let json = convert_to_json(&text).into_owned();
    RawJson::parse(&json).is_ok().then_some(Cow::Owned(json))
}
