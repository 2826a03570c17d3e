//! Converts Parquet's lists, maps and structs to JSON, from which values are extracted as from any other record.

use parquet::basic::LogicalType;
use parquet::errors::Result;
use parquet::record::{Field, Row};
use parquet::schema::types::Type;
use serde_json::Value as Json;

use super::scalar::{format_decimal, format_uuid, get_timestamp_type, widen_float16};
use crate::decode::value::{FieldValue, format_date, widen_float32};

/// Converts `row` to an object. `schema`, which it was read with, supplies the logical types that a [`Field`] lacks.
pub(super) fn to_json(row: &Row, schema: &Type) -> Result<Json> {
    let schema = skip_wrappers(schema);
    let members = row.get_column_iter().enumerate().map(|(index, (name, field))| {
        let member_type = if row.len() == 1 { schema } else { &schema.get_fields()[index] };
        Ok((name, field_to_json(field, member_type)?))
    });
    members.collect()
}

/// Descends through groups of one child, which covers every encoding of a list and a map's outer group.
fn skip_wrappers(mut schema: &Type) -> &Type {
    while schema.is_group()
        && let [child] = schema.get_fields()
    {
        schema = child;
    }
    schema
}

fn field_to_json(field: &Field, schema: &Type) -> Result<Json> {
    let schema = skip_wrappers(schema);
    Ok(match field {
        Field::Null => Json::Null,
        Field::Str(text) => text.as_str().into(),
        Field::Bytes(bytes) if schema.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid) => {
            format_uuid(bytes.data())?.into()
        }
        Field::Bytes(bytes) => bytes.as_utf8().ok().into(),
        Field::Float16(number) => widen_float16(*number).into(),
        Field::Float(number) => widen_float32(*number).into(),
        Field::Double(number) => (*number).into(),
        Field::Decimal(decimal) => format_decimal(decimal.data(), schema)?.into(),
        Field::Date(days) => format_date(*days).into(),
        // Nanosecond timestamps arrive as `Long`.
        Field::Long(ticks) | Field::TimestampMillis(ticks) | Field::TimestampMicros(ticks)
            if let Some(timestamp) = get_timestamp_type(schema) =>
        {
            let time = ticks.div_euclid(timestamp.ticks_per_millisecond);
            let value = if timestamp.is_utc { FieldValue::Instant(time) } else { FieldValue::LocalTime(time) };
            value.to_text().into()
        }
        // INT96, which has no annotation.
        Field::TimestampMillis(time) => FieldValue::Instant(*time).to_text().into(),
        Field::Group(row) => to_json(row, schema)?,
        Field::ListInternal(list) => {
            list.elements().iter().map(|element| field_to_json(element, schema)).collect::<Result<_>>()?
        }
        Field::MapInternal(map) => {
            let types = schema.get_fields();
            let entries = map.entries().iter().map(|(key, value)| {
                let key = match field_to_json(key, &types[0])? {
                    Json::String(text) => text,
                    other => other.to_string(),
                };
                Ok((key, field_to_json(value, &types[1])?))
            });
            entries.collect::<Result<_>>()?
        }
        // Booleans and integers, which read the same as text.
        other => other.to_string().into(),
    })
}
