//! Conversions of Parquet's logical types, shared by flat columns and by values inside lists, maps and structs.

use apache_avro::Uuid;
use half::f16;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::Type;

use crate::decode::value::format_unscaled_decimal;

/// The unit and zone semantics of a timestamp column.
pub(super) struct TimestampType {
    pub ticks_per_millisecond: i64,
    /// False for wall-clock times, which are read in `timezone`.
    pub is_utc: bool,
}

/// `None` if the primitive type `leaf` has no timestamp annotation.
pub(super) fn get_timestamp_type(leaf: &Type) -> Option<TimestampType> {
    let info = leaf.get_basic_info();
    let (unit, is_utc) = match (info.logical_type_ref(), info.converted_type()) {
        (Some(LogicalType::Timestamp(timestamp)), _) => (&timestamp.unit, timestamp.is_adjusted_to_u_t_c),
        (_, ConvertedType::TIMESTAMP_MILLIS) => (&TimeUnit::MILLIS, true),
        (_, ConvertedType::TIMESTAMP_MICROS) => (&TimeUnit::MICROS, true),
        _ => return None,
    };
    let ticks_per_millisecond = match unit {
        TimeUnit::MILLIS => 1,
        TimeUnit::MICROS => 1000,
        TimeUnit::NANOS => 1_000_000,
    };
    Some(TimestampType { ticks_per_millisecond, is_utc })
}

/// Formats the big-endian integer `unscaled` as a decimal of the primitive type `leaf`.
pub(super) fn format_decimal(unscaled: &[u8], leaf: &Type) -> Result<String> {
    format_unscaled_decimal(unscaled, leaf.get_scale() as usize)
        .ok_or_else(|| ParquetError::General(format!("column {} has a decimal of more than 1,000 digits", leaf.name())))
}

/// Fails unless `bytes` has 16 bytes.
pub(super) fn format_uuid(bytes: &[u8]) -> Result<String> {
    Uuid::from_slice(bytes).map(|id| id.to_string()).map_err(|error| ParquetError::External(error.into()))
}

/// The shortest decimal of up to 5 places that rounds to `number`, else its exact value.
///
/// A 16-bit 0.9 is 0.8999, but must pass a threshold of 0.9 as it does when written as text.
pub(super) fn widen_float16(number: f16) -> f64 {
    let exact = number.to_f64();
    let mut decimals = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5].into_iter().map(|scale| (exact * scale).round() / scale);
    decimals.find(|&decimal| f16::from_f64(decimal) == number).unwrap_or(exact)
}
