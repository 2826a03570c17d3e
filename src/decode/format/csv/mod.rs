//! Decodes the data rows of CSV and TSV.

pub(super) mod header;

use self::header::{CsvHeader, ProjectedColumn};
use super::utf8_slice::Utf8Slice;
use crate::decode::csv_splitter::{CsvCell, CsvRow, EscapeStyle, count_lines, split_table_row};
use crate::decode::mapping::paths::ExtractedValue;
use crate::decode::mapping::source_plan::SourcePlan;
use crate::decode::rejection::{RejectionReason, quote_value};
use crate::decode::sink::RecordSink;
use crate::decode::sink::record::RecordContext;
use crate::decode::sink::tile::{RecordTile, TileContext};
use crate::decode::value::FieldValue;

/// Writes each row of `bytes` to `sink`. Positions count lines, starting at `context.position`.
pub(super) fn decode_rows<'a>(sink: &mut RecordSink, header: &CsvHeader, bytes: &'a [u8], context: RecordContext<'a>) {
    let block = Utf8Slice::new(bytes);
    let list_keys = &|_| header.column_names.clone();
    let tile_context = TileContext { record_context: &context, decimal_commas: header.separator == b';', list_keys };
    let mut tile = RecordTile::default();
    let mut position = context.position;
    let mut cells = Vec::new();
    let mut offset = 0;
    while let Some(row) = split_table_row(&bytes[offset..], header.get_dialect(), true, &mut cells) {
        let text = block.slice_range(offset..offset + row.byte_len());
        let has_record = match row {
            CsvRow::UnbalancedQuote(_) => Err(RowError::UnbalancedQuote),
            _ => extract_values(sink.plan, header, text, &cells, &mut tile.values),
        };
        match has_record {
            Ok(true) => tile.push_record(sink, (header.signature, position, 0..0), &tile_context),
            Ok(false) => {}
            Err(error) => {
                tile.flush_records(sink, &tile_context);
                reject_row(sink, header, position, error);
            }
        }
        offset += row.byte_len();
        position += if let CsvRow::Unquoted(_) = row { 1 } else { count_lines(text.bytes) };
    }
    tile.flush_records(sink, &tile_context);
}

/// Why a row has no values.
#[derive(Clone, Copy)]
enum RowError {
    UnbalancedQuote,
    /// The row has this many cells.
    CellCount(usize),
    /// The cell at this index is not UTF-8.
    Encoding(usize),
}

#[cold]
fn reject_row(sink: &mut RecordSink, header: &CsvHeader, position: u64, error: RowError) {
    let reason = if let RowError::Encoding(_) = error { RejectionReason::Encoding } else { RejectionReason::Syntax };
    sink.reject_record(position, reason, || match error {
        RowError::UnbalancedQuote => "a quoted cell is not closed, or has text after its closing quote".into(),
        RowError::CellCount(count) => format!("the row has {count} cells, but the header has {}", header.column_count),
        RowError::Encoding(index) => {
            format!("{} is not UTF-8 text; save the file as UTF-8", quote_value(&header.column_names[index]))
        }
    });
}

/// Appends the values of one row to `values`. Returns false if the row is blank or repeats the header.
#[inline(always)]
fn extract_values<'a>(
    plan: &SourcePlan,
    header: &CsvHeader,
    row: Utf8Slice<'a>,
    cells: &[CsvCell],
    values: &mut Vec<ExtractedValue<'a>>,
) -> Result<bool, RowError> {
    let is_blank = |cell: &CsvCell| row.bytes[cell.range.clone()].trim_ascii().is_empty();
    if cells.iter().all(is_blank) || row.bytes.trim_ascii_end() == header.raw_row {
        return Ok(false);
    }
    if cells.len() < header.column_names.len() || !cells.iter().skip(header.column_count).all(is_blank) {
        return Err(RowError::CellCount(cells.len()));
    }
    for &ProjectedColumn { index, path, is_exact_case } in &header.projected_columns {
        let CsvCell { mut range, escape_style } = cells[index].clone();
        if escape_style == EscapeStyle::Backslashes {
            // Including its quotes, such a cell is a JSON string.
            range = range.start - 1..range.end + 1;
        }
        let Some(text) = row.get_str(range) else {
            if plan.is_feature_only(path) {
                values.push(ExtractedValue::from_record(path, is_exact_case, FieldValue::Null));
                continue;
            }
            return Err(RowError::Encoding(index));
        };
        let value = match escape_style {
            _ if text.is_empty() => FieldValue::Null,
            EscapeStyle::None => FieldValue::Text(text),
            EscapeStyle::DoubledQuotes => FieldValue::EscapedCsvCell(text),
            EscapeStyle::Backslashes => FieldValue::EscapedJsonString(text),
        };
        values.push(ExtractedValue::from_record(path, is_exact_case, value));
    }
    Ok(true)
}
