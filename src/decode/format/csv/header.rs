//! Detects a table's header row and separator, and selects the columns that are read.

use std::cmp::Reverse;

use foldhash::HashSet;

use crate::decode::MAX_RECORD_BYTES;
use crate::decode::csv_splitter::{CsvCell, CsvDialect, CsvRow, split_row, split_table_row};
use crate::decode::format::columns::validate_columns;
use crate::decode::format::error::FormatError;
use crate::decode::mapping::path_signature::PathSignature;
use crate::decode::mapping::paths::{ExtractedValue, PathId};
use crate::decode::mapping::source_plan::SourcePlan;

/// A space separates only a header of quoted names, as R's `write.table` writes by default.
const SEPARATORS: [u8; 5] = *b",;\t| ";
/// The header row starts within this many bytes of the table's start. It may end later.
const MAX_HEADER_OFFSET: usize = 256 << 10;
const MAX_COLUMNS: usize = 1_000_000;
/// How many data rows are examined for a column of row names.
const ROW_NAME_SAMPLE_SIZE: usize = 1000;
/// The maximum number of title and note rows above the header.
const MAX_PREAMBLE_ROWS: usize = 100;

/// The header of a CSV input, matched against a plan's paths.
#[derive(Debug)]
pub struct CsvHeader {
    pub separator: u8,
    /// Excludes trailing unnamed columns.
    pub column_names: Vec<String>,
    /// Includes trailing unnamed columns.
    pub column_count: usize,
    pub(super) projected_columns: Vec<ProjectedColumn>,
    /// The signature of the paths of `projected_columns`.
    pub(super) signature: PathSignature,
    /// The bytes of the header row, to skip its repeats in concatenated files.
    pub raw_row: Vec<u8>,
    /// Whether each data row starts with a cell that the header row lacks. The first column name is then empty.
    pub has_row_names: bool,
    /// The byte offset of the header row.
    pub start_offset: usize,
    /// The byte offset of the first data row.
    pub data_offset: usize,
}

/// A column that matches a path.
#[derive(Debug)]
pub(super) struct ProjectedColumn {
    pub index: usize,
    pub path: PathId,
    /// Whether the column name has the path's letter case.
    pub is_exact_case: bool,
}

impl CsvHeader {
    /// Selects the row and the separator in `head` that match the most paths, and validates the columns.
    pub(crate) fn detect_header(
        head: &[u8],
        plan: &SourcePlan,
        metadata_values: &[ExtractedValue],
    ) -> Result<Self, FormatError> {
        let mut candidates = Vec::new();
        for separator in SEPARATORS {
            candidates.extend(Self::list_candidates(head, separator, plan)?);
        }
        let max_column_count = candidates.iter().map(|header| header.column_names.len()).max().unwrap_or(0);
        let best_candidate = candidates.into_iter().min_by_key(|header| {
            (Reverse(header.projected_columns.len()), header.column_names.len() < max_column_count, header.data_offset)
        });
        let mut header = best_candidate.ok_or(FormatError::MissingJoinColumn { columns: Vec::new() })?;
        let paths = header.projected_columns.iter().map(|column| (column.path, column.is_exact_case));
        validate_columns(plan, &header.column_names, paths, metadata_values)?;
        if header.detect_row_names(&head[header.data_offset..]) {
            header.has_row_names = true;
            header.column_names.insert(0, String::new());
            header.column_count += 1;
            for column in &mut header.projected_columns {
                column.index += 1;
            }
        }
        Ok(header)
    }

    /// Whether `head` ends inside a row that could be the header.
    pub(crate) fn may_be_truncated(head: &[u8]) -> bool {
        let line_ends = || memchr::memchr2_iter(b'\n', b'\r', head);
        // A line end is up to two bytes.
        line_ends().nth(2 * MAX_PREAMBLE_ROWS).is_none() && line_ends().all(|offset| offset < MAX_HEADER_OFFSET)
    }

    /// Returns the parameters for splitting the data rows.
    pub(crate) fn get_dialect(&self) -> CsvDialect {
        CsvDialect { separator: self.separator, column_count: Some(self.column_count) }
    }

    /// Whether the rows in `data` have one cell more than the header, with a unique first cell, as R's `write.table` has.
    ///
    /// An unquoted decimal comma also adds a cell, so a comma-separated table needs quoted row names.
    fn detect_row_names(&self, mut data: &[u8]) -> bool {
        let dialect = CsvDialect { separator: self.separator, column_count: Some(self.column_count + 1) };
        let is_quoted = data.starts_with(b"\"") && self.raw_row.starts_with(b"\"");
        if self.separator == b',' && !is_quoted {
            return false;
        }
        let mut cells = Vec::new();
        let mut row_names = HashSet::default();
        let mut row_count = 0;
        // A separator at the end of each row adds a cell that is always empty.
        let mut has_last_value = false;
        while row_count < ROW_NAME_SAMPLE_SIZE
            && let Some(row) = split_table_row(data, dialect, true, &mut cells)
        {
            let text = data.split_off(..row.byte_len()).unwrap_or_default();
            if text.trim_ascii().is_empty() {
                continue;
            }
            row_count += 1;
            if cells.len() == self.column_count + 1 {
                row_names.insert(&text[cells[0].range.clone()]);
                has_last_value |= !text[cells[self.column_count].range.clone()].trim_ascii().is_empty();
            } else if row_count == 1 {
                return false;
            }
        }
        // The margin allows for malformed rows, and for a last row that `data` cuts.
        has_last_value && row_names.len() * 10 >= row_count * 9 && (row_count > 1 || is_quoted)
    }

    /// Lists the rows at the start of `head` that could be the header, if they are split at `separator`.
    fn list_candidates(head: &[u8], separator: u8, plan: &SourcePlan) -> Result<Vec<Self>, FormatError> {
        let mut candidates = Vec::new();
        if separator == b' ' && !head.starts_with(b"\"") {
            return Ok(candidates);
        }
        let max_candidates = if separator == b' ' { 1 } else { MAX_PREAMBLE_ROWS };
        let mut cells = Vec::new();
        let mut offset = 0;
        while offset < MAX_HEADER_OFFSET
            && candidates.len() < max_candidates
            && let Some(row) = split_row(&head[offset..], separator, true, &mut cells)
        {
            if offset == 0 && (row.byte_len() > MAX_RECORD_BYTES || cells.len() > MAX_COLUMNS) {
                return Err(FormatError::OversizedHeader);
            }
            if separator == b' ' && !matches!(row, CsvRow::Quoted(_)) {
                break;
            }
            let text = &head[offset..offset + row.byte_len()];
            if !matches!(row, CsvRow::UnbalancedQuote(_)) && !text.trim_ascii().is_empty() && cells.len() <= MAX_COLUMNS
            {
                candidates.push(Self::from_row(text, &cells, separator, offset, plan));
            }
            offset += row.byte_len();
        }
        Ok(candidates)
    }

    fn from_row(text: &[u8], cells: &[CsvCell], separator: u8, start_offset: usize, plan: &SourcePlan) -> Self {
        let mut column_names: Vec<String> =
            cells.iter().map(|cell| String::from_utf8_lossy(&text[cell.range.clone()]).trim().to_owned()).collect();
        column_names.truncate(column_names.iter().rposition(|name| !name.is_empty()).map_or(0, |index| index + 1));
        let mut projected_columns = Vec::new();
        for (index, name) in column_names.iter().enumerate() {
            for (path, is_exact_case) in plan.paths.match_column(name) {
                projected_columns.push(ProjectedColumn { index, path, is_exact_case });
            }
        }
        Self {
            separator,
            column_names,
            column_count: cells.len(),
            signature: PathSignature::from_paths(projected_columns.iter().map(|column| column.path)),
            projected_columns,
            raw_row: text.trim_ascii_end().to_vec(),
            has_row_names: false,
            start_offset,
            data_offset: start_offset + text.len(),
        }
    }
}
