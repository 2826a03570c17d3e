//! Reads a batch of one Parquet column, and converts it to field values.

use core::fmt::NumBuffer;
use std::ops::Range;

use half::f16;
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::Result;
use parquet::file::reader::RowGroupReader;
use parquet::schema::types::ColumnDescriptor;

use super::projection::LeafColumn;
use super::scalar::{format_decimal, format_uuid, get_timestamp_type, widen_float16};
use super::string_column::{StringColumnReader, StringValues};
use crate::decode::value::{FieldValue, format_date, widen_float32};
use crate::types::event::IdTexts as Texts;
use crate::util::time::Millis;

/// The value index of a null row. It is out of range for any batch.
const NULL_INDEX: u32 = u32::MAX;
const DIGIT_TEXTS: [&str; 10] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"];

/// A cursor in one column of a row group.
pub(super) enum LeafReader {
    Strings(Box<StringColumnReader>),
    Library(Box<ColumnReader>),
}

impl LeafReader {
    /// Creates a cursor at the first row of `leaf` in `group`.
    pub(super) fn new(group: &dyn RowGroupReader, leaf: &LeafColumn) -> Result<Self> {
        let column = &leaf.descriptor;
        // Of the logical types that are converted, only a decimal may have a variable length.
        Ok(if column.physical_type() == PhysicalType::BYTE_ARRAY && column.converted_type() != ConvertedType::DECIMAL {
            Self::Strings(StringColumnReader::new(column.clone(), group.get_column_page_reader(leaf.index)?).into())
        } else {
            Self::Library(group.get_column_reader(leaf.index)?.into())
        })
    }
}

/// The values of one column in consecutive rows.
#[derive(Default)]
pub(super) struct ColumnBatch {
    /// The values that are not null.
    values: ColumnValues,
    /// By row, an index into `values`. Empty if no row is null.
    value_indexes: Vec<u32>,
    definition_levels: Vec<i16>,
}

#[derive(Default)]
enum ColumnValues {
    #[default]
    None,
    Strings(StringValues),
    Bytes(Vec<ByteArray>),
    Texts(Texts),
    /// Integers from 0 to 9, as labels usually are.
    Digits(Vec<u8>),
    Floats(Vec<f64>),
    Instants(Vec<Millis>),
    LocalTimes(Vec<Millis>),
}

impl ColumnBatch {
    /// Replaces the values with those of the next `max_rows` rows of `reader`. Returns the number of rows read.
    pub(super) fn read_rows(
        &mut self,
        reader: &mut LeafReader,
        column: &ColumnDescriptor,
        max_rows: usize,
    ) -> Result<usize> {
        self.values = ColumnValues::None;
        self.definition_levels.clear();
        let mut batch = ColumnReadState { definition_levels: &mut self.definition_levels, row_count: max_rows };
        self.values = match reader {
            LeafReader::Strings(reader) => {
                let values;
                (batch.row_count, values) = reader.read_rows(max_rows, batch.definition_levels)?;
                ColumnValues::Strings(values)
            }
            LeafReader::Library(reader) => batch.read_column(reader, column)?,
        };
        let row_count = batch.row_count;
        let non_null_level = column.max_def_level();
        self.value_indexes.clear();
        // Unlike `any`, `fold` has no early exit and can be vectorized.
        if self.definition_levels.iter().fold(false, |has_null, &level| has_null | (level != non_null_level)) {
            let mut value_count = 0;
            self.value_indexes.extend(self.definition_levels.iter().map(|&level| {
                if level != non_null_level {
                    return NULL_INDEX;
                }
                value_count += 1;
                value_count - 1
            }));
        }
        Ok(row_count)
    }

    /// Calls `visit` with the index and the value of each of `rows`. The value is `None` for text that is not UTF-8.
    ///
    /// Each type has its own loop, so that no value needs a dispatch.
    #[inline(always)]
    pub(super) fn for_each_value<'a>(
        &'a self,
        rows: Range<usize>,
        mut visit: impl FnMut(usize, Option<FieldValue<'a>>),
    ) {
        // `$lookup` is `None` for a null, whose `$index` is out of range. Each arm calls `visit` itself, since a value
        // that is selected first is copied through the stack, which stalls store forwarding.
        macro_rules! visit_rows {
            (|$index:ident| $lookup:expr, $($pattern:pat => $value:expr),+) => {
                for row in rows {
                    let $index = self.value_indexes.get(row).map_or(row, |&index| index as usize);
                    match $lookup {
                        None => visit(row, Some(FieldValue::Null)),
                        $(Some($pattern) => visit(row, $value),)+
                    }
                }
            };
        }
        match &self.values {
            ColumnValues::None => rows.for_each(|row| visit(row, Some(FieldValue::Null))),
            ColumnValues::Strings(values) => {
                visit_rows!(|index| values.get_value(index), Some(text) => Some(FieldValue::Text(text)), None => None)
            }
            ColumnValues::Bytes(values) => {
                visit_rows!(|index| values.get(index), bytes => str::from_utf8(bytes.data()).ok().map(FieldValue::Text))
            }
            ColumnValues::Texts(texts) => visit_rows!(|index| texts.get(index), text => Some(FieldValue::Text(text))),
            ColumnValues::Digits(digits) => {
                visit_rows!(|index| digits.get(index), &digit => Some(FieldValue::Text(DIGIT_TEXTS[usize::from(digit)])))
            }
            ColumnValues::Floats(values) => visit_rows!(
                |index| values.get(index).filter(|number| !number.is_nan()),
                &number => Some(FieldValue::Float(number))
            ),
            ColumnValues::Instants(times) => {
                visit_rows!(|index| times.get(index), &time => Some(FieldValue::Instant(time)))
            }
            ColumnValues::LocalTimes(times) => {
                visit_rows!(|index| times.get(index), &time => Some(FieldValue::LocalTime(time)))
            }
        }
    }

    /// Returns the value in the row at index `row`. `None` for text that is not UTF-8.
    pub(super) fn get_value(&self, row: usize) -> Option<FieldValue<'_>> {
        let mut result = None;
        self.for_each_value(row..row + 1, |_, value| result = value);
        result
    }
}

/// The arguments of a read that do not depend on the column's physical type.
struct ColumnReadState<'a> {
    definition_levels: &'a mut Vec<i16>,
    /// The number of rows requested before the read, and the number read after it.
    row_count: usize,
}

impl ColumnReadState<'_> {
    fn read_column(&mut self, reader: &mut ColumnReader, column: &ColumnDescriptor) -> Result<ColumnValues> {
        Ok(match reader {
            ColumnReader::BoolColumnReader(reader) => {
                convert_to_texts(self.read_values(reader)?, |value| if value { "true" } else { "false" })
            }
            ColumnReader::Int32ColumnReader(reader) => {
                convert_integers(self.read_values(reader)?.into_iter().map(i64::from).collect(), 32, column)?
            }
            ColumnReader::Int64ColumnReader(reader) => convert_integers(self.read_values(reader)?, 64, column)?,
            ColumnReader::Int96ColumnReader(reader) => {
                ColumnValues::Instants(self.read_values(reader)?.iter().map(|time| time.to_millis()).collect())
            }
            ColumnReader::FloatColumnReader(reader) => {
                ColumnValues::Floats(self.read_values(reader)?.into_iter().map(widen_float32).collect())
            }
            ColumnReader::DoubleColumnReader(reader) => ColumnValues::Floats(self.read_values(reader)?),
            ColumnReader::ByteArrayColumnReader(reader) => convert_byte_arrays(self.read_values(reader)?, column)?,
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                convert_byte_arrays(self.read_values(reader)?.into_iter().map(Into::into).collect(), column)?
            }
        })
    }

    fn read_values<T: DataType>(&mut self, reader: &mut ColumnReaderImpl<T>) -> Result<Vec<T::T>> {
        let mut values = Vec::with_capacity(self.row_count);
        let (row_count, ..) = reader.read_records(self.row_count, Some(self.definition_levels), None, &mut values)?;
        self.row_count = row_count;
        Ok(values)
    }
}

fn convert_to_texts<T, S: AsRef<str>>(values: Vec<T>, format: impl Fn(T) -> S) -> ColumnValues {
    let mut texts = Texts::default();
    for value in values {
        texts.push(format(value).as_ref());
    }
    ColumnValues::Texts(texts)
}

fn try_convert_to_texts<T>(values: Vec<T>, format: impl Fn(T) -> Result<String>) -> Result<ColumnValues> {
    let mut texts = Texts::default();
    for value in values {
        texts.push(&format(value)?);
    }
    Ok(ColumnValues::Texts(texts))
}

fn convert_integers(mut values: Vec<i64>, bits: u32, column: &ColumnDescriptor) -> Result<ColumnValues> {
    if let Some(timestamp) = get_timestamp_type(column.self_type()) {
        for time in &mut values {
            *time = time.div_euclid(timestamp.ticks_per_millisecond);
        }
        return Ok(if timestamp.is_utc { ColumnValues::Instants(values) } else { ColumnValues::LocalTimes(values) });
    }
    match column.converted_type() {
        ConvertedType::DATE => Ok(convert_to_texts(values, |days| format_date(days as i32))),
        ConvertedType::DECIMAL => {
            try_convert_to_texts(values, |unscaled| format_decimal(&unscaled.to_be_bytes(), column.self_type()))
        }
        _ if values.iter().all(|value| (0..10).contains(value)) => {
            Ok(ColumnValues::Digits(values.iter().map(|&digit| digit as u8).collect()))
        }
        converted_type => {
            let is_unsigned = matches!(converted_type, ConvertedType::UINT_32 | ConvertedType::UINT_64);
            let mut texts = Texts::default();
            let mut unsigned_buffer = NumBuffer::new();
            let mut signed_buffer = NumBuffer::new();
            for value in values {
                texts.push(if is_unsigned {
                    (value as u64 & (u64::MAX >> (64 - bits))).format_into(&mut unsigned_buffer)
                } else {
                    value.format_into(&mut signed_buffer)
                });
            }
            Ok(ColumnValues::Texts(texts))
        }
    }
}

fn convert_byte_arrays(values: Vec<ByteArray>, column: &ColumnDescriptor) -> Result<ColumnValues> {
    match (column.logical_type_ref(), column.converted_type()) {
        (_, ConvertedType::DECIMAL) => {
            try_convert_to_texts(values, |unscaled| format_decimal(unscaled.data(), column.self_type()))
        }
        (Some(LogicalType::Uuid), _) => try_convert_to_texts(values, |id| format_uuid(id.data())),
        (Some(LogicalType::Float16), _) => {
            let numbers = values.iter().map(|value| value.data().first_chunk().copied().map(f16::from_le_bytes));
            Ok(ColumnValues::Floats(numbers.map(|number| number.map_or(f64::NAN, widen_float16)).collect()))
        }
        _ => Ok(ColumnValues::Bytes(values)),
    }
}
