//! Decodes Parquet. Only the mapped columns are decompressed, and floats and times are not converted to text.

mod column;
mod hybrid_rle;
mod nested;
pub(crate) mod projection;
mod scalar;
mod string_column;
mod string_table;

use std::ops::Range;
use std::sync::Arc;

use parquet::errors::{ParquetError, Result};
use parquet::file::reader::RowGroupReader;
use parquet::record::reader::{ReaderIter, TreeBuilder};

use self::column::{ColumnBatch, LeafReader};
use self::projection::Projection;
use crate::decode::mapping::json_extractor::extract_nested_values;
use crate::decode::mapping::path_signature::PathSignature;
use crate::decode::mapping::paths::ExtractedValue;
use crate::decode::mapping::source_plan::SourcePlan;
use crate::decode::rejection::{RejectionReason, quote_value};
use crate::decode::sink::RecordSink;
use crate::decode::sink::record::{ExtractedRecord, RecordContext};
use crate::decode::sink::tile::{TILE_RECORDS, TileContext, TileRecord};
use crate::decode::value::FieldValue;

/// The number of rows in a batch. It is small enough that their values and events stay in a core's cache.
const BATCH_ROWS: usize = 2048;

/// Reads the projected columns of one row group in batches.
pub(crate) struct RowGroupCursor {
    projection: Arc<Projection>,
    /// One for each of the projection's leaves.
    readers: Vec<LeafReader>,
    /// `None` if no nested field is read.
    nested_reader: Option<ReaderIter>,
    pub remaining_rows: usize,
}

/// Consecutive rows of a row group. The buffers are reused for the next batch.
#[derive(Default)]
pub struct RowBatch {
    projection: Arc<Projection>,
    /// One for each of the projection's leaves.
    columns: Vec<ColumnBatch>,
    /// For each row, its lists and maps as one JSON object. Empty if none is read.
    nested_json: Vec<String>,
    pub row_count: usize,
}

impl RowGroupCursor {
    /// Creates a cursor at the first row of `group`.
    pub(crate) fn new(group: &dyn RowGroupReader, projection: Arc<Projection>) -> Result<Self> {
        let readers = projection.leaves.iter().map(|leaf| LeafReader::new(group, leaf)).collect::<Result<_>>()?;
        let nested_reader = match &projection.nested_schema {
            Some(schema) => Some(TreeBuilder::new().as_iter(schema.clone(), group)?),
            None => None,
        };
        let remaining_rows = usize::try_from(group.metadata().num_rows())?;
        Ok(Self { projection, readers, nested_reader, remaining_rows })
    }

    /// Replaces the content of `batch` with the next rows, at most [`BATCH_ROWS`].
    pub(crate) fn read_batch(&mut self, batch: &mut RowBatch) -> Result<()> {
        batch.row_count = self.remaining_rows.min(BATCH_ROWS);
        batch.projection = self.projection.clone();
        self.remaining_rows -= batch.row_count;
        batch.columns.resize_with(self.readers.len(), ColumnBatch::default);
        for ((reader, leaf), column) in self.readers.iter_mut().zip(&self.projection.leaves).zip(&mut batch.columns) {
            if column.read_rows(reader, &leaf.descriptor, batch.row_count)? < batch.row_count {
                return Err(ParquetError::EOF(format!("column {} ends early", quote_value(&leaf.name))));
            }
        }
        batch.nested_json.clear();
        if let (Some(reader), Some(schema)) = (&mut self.nested_reader, &self.projection.nested_schema) {
            for row in reader.take(batch.row_count) {
                batch.nested_json.push(nested::to_json(&row?, schema.root_schema())?.to_string());
            }
        }
        Ok(())
    }
}

impl RowBatch {
    /// Sets the leaves' values in `tile`, which has `row_len` values for each of `rows`, one column at a time.
    ///
    /// Returns, for each row, the name of its first column that is not UTF-8.
    fn fill_tile<'a>(
        &'a self,
        rows: Range<usize>,
        plan: &SourcePlan,
        tile: &mut [ExtractedValue<'a>],
        row_len: usize,
    ) -> [Option<&'a str>; TILE_RECORDS] {
        let mut invalid_columns = [None; TILE_RECORDS];
        let columns = self.columns.iter().zip(&self.projection.leaves);
        let column_paths = columns.flat_map(|(column, leaf)| leaf.paths.iter().map(move |_| (column, leaf)));
        for (value_index, (column, leaf)) in column_paths.enumerate() {
            column.for_each_value(
                rows.clone(),
                #[inline(always)]
                |row, value| {
                    let tile_row = row - rows.start;
                    match value {
                        Some(value) => tile[tile_row * row_len + value_index].value = value,
                        None if leaf.is_feature_only(plan) => {
                            tile[tile_row * row_len + value_index].value = FieldValue::Null
                        }
                        None => _ = invalid_columns[tile_row].get_or_insert(&*leaf.name),
                    }
                },
            );
        }
        invalid_columns
    }

    /// Converts the rows to CSV with a header. Skipped columns are empty, but keep their names for error messages.
    pub(crate) fn to_csv(&self, plan: &SourcePlan) -> Result<Vec<u8>, csv::Error> {
        let Projection { leaves, nested_paths, skipped_columns, .. } = &*self.projection;
        let mut writer = csv::Writer::from_writer(Vec::new());
        let nested_names = nested_paths.iter().map(|&path| &plan.paths.names[usize::from(path)]);
        writer.write_record(leaves.iter().map(|leaf| &leaf.name).chain(nested_names).chain(skipped_columns))?;
        let mut nested_values = Vec::new();
        for row_index in 0..self.row_count {
            for column in &self.columns {
                match column.get_value(row_index) {
                    Some(value) => writer.write_field(value.to_text().unwrap_or_default().as_bytes())?,
                    // This byte is invalid UTF-8, so the daemon rejects the row, as `eval` does.
                    None => writer.write_field([0xff])?,
                }
            }
            nested_values.clear();
            if let Some(object) = self.nested_json.get(row_index) {
                extract_nested_values(object, &plan.paths.root, &mut nested_values);
            }
            for &path in nested_paths {
                let extracted = nested_values.iter().find(|value| value.path == path);
                let text = extracted.and_then(|extracted| extracted.value.to_text());
                writer.write_field(text.unwrap_or_default().as_bytes())?;
            }
            writer.write_record(skipped_columns.iter().map(|_| ""))?;
        }
        writer.into_inner().map_err(|error| error.into_error().into())
    }
}

/// Writes each row of `batch` to `sink`. The first is at `context.position`.
pub(crate) fn decode_rows<'a>(sink: &mut RecordSink, batch: &'a RowBatch, context: RecordContext<'a>) {
    let plan = sink.plan;
    let leaf_paths = batch.projection.leaves.iter().flat_map(|leaf| &leaf.paths);
    let mut values: Vec<ExtractedValue> = leaf_paths
        .map(|&(path, is_exact_case)| ExtractedValue::from_record(path, is_exact_case, FieldValue::Null))
        .collect();
    let leaf_value_count = values.len();
    values.extend_from_slice(context.metadata_values);
    // The paths and the metadata are the same in each row, so only the leaves' values are written again.
    let row_len = values.len();
    let mut tile = values.repeat(TILE_RECORDS);
    let flat_signature = PathSignature::EMPTY.with_values(&values);
    let list_keys = &|| batch.projection.column_names.clone();
    let tile_context = TileContext { record_context: &context, decimal_commas: false, list_keys: &|_| list_keys() };
    let mut records: [TileRecord; TILE_RECORDS] = std::array::from_fn(|tile_row| TileRecord {
        value_range: (tile_row * row_len) as u32..((tile_row + 1) * row_len) as u32,
        text_range: 0..0,
        position: 0,
        signature: flat_signature,
    });
    for first_row in (0..batch.row_count).step_by(TILE_RECORDS) {
        let rows = first_row..batch.row_count.min(first_row + TILE_RECORDS);
        let invalid_columns = batch.fill_tile(rows.clone(), plan, &mut tile, row_len);
        if batch.nested_json.is_empty() && invalid_columns.iter().all(Option::is_none) {
            for (record, row) in records.iter_mut().zip(rows.clone()) {
                record.position = context.position + row as u64;
            }
            sink.write_tile(&tile, &records[..rows.len()], &tile_context);
            continue;
        }
        for (tile_row, row) in rows.enumerate() {
            let context = RecordContext { position: context.position + row as u64, ..context };
            let flat_values = &tile[tile_row * row_len..][..row_len];
            if let Some(column_name) = invalid_columns[tile_row] {
                sink.reject_record(context.position, RejectionReason::Encoding, || {
                    format!("{} is not UTF-8 text", quote_value(column_name))
                });
            } else if let Some(object) = batch.nested_json.get(row) {
                values.clear();
                values.extend_from_slice(&flat_values[..leaf_value_count]);
                extract_nested_values(object, &plan.paths.root, &mut values);
                values.extend_from_slice(context.metadata_values);
                sink.write_record(&ExtractedRecord::new(&values, &context, list_keys));
            } else {
                sink.write_record(&ExtractedRecord {
                    values: flat_values,
                    signature: flat_signature,
                    context: &context,
                    decimal_commas: false,
                    list_keys,
                });
            }
        }
    }
}
