//! Spark ML's `VectorUDT`, as Parquet and JSON store it and as `toString` prints it.

use crate::decode::value::raw_json::RawJson;

/// The largest `size` of a sparse vector that is expanded. No model has more classes.
const MAX_SPARSE_SIZE: usize = 4096;

/// The elements of the vector `text` as a JSON array. `None` if `text` is no valid Spark vector.
///
/// Reads `{"type": 1, "values": [..]}` (dense), `{"type": 0, "size": N, "indices": [..], "values": [..]}` (sparse)
/// and `(N,[indices],[values])` (sparse).
pub(crate) fn expand_spark_vector(text: &str) -> Option<String> {
    if let Some(tuple) = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        let array = format!("[{tuple}]");
        let parts: Vec<RawJson> = RawJson::parse(&array).ok()?.iter_items().take(4).collect();
        let [size, indices, values] = parts[..] else { return None };
        return expand_sparse(size, indices, values);
    }
    if !text.starts_with('{') || !text.contains("\"values\"") {
        return None;
    }
    let [kind, size, indices, values] = RawJson::parse(text).ok()?.get_many(["type", "size", "indices", "values"]);
    match parse_index(kind)? {
        0 => expand_sparse(size, indices, values),
        1 => values.is_array().then(|| values.0.to_owned()),
        _ => None,
    }
}

fn expand_sparse(size: RawJson, indices: RawJson, values: RawJson) -> Option<String> {
    let size = parse_index(size).filter(|&size| size <= MAX_SPARSE_SIZE)?;
    if !indices.is_array() || !values.is_array() || indices.iter_items().count() != values.iter_items().count() {
        return None;
    }
    let mut elements = vec!["0"; size];
    for (index, value) in indices.iter_items().zip(values.iter_items()) {
        *elements.get_mut(parse_index(index)?)? = value.0;
    }
    Some(format!("[{}]", elements.join(",")))
}

fn parse_index(number: RawJson) -> Option<usize> {
    number.to_text()?.parse().ok()
}
