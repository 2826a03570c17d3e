//! Lays out rows of text in aligned columns.

use unicode_width::UnicodeWidthStr;

use crate::report::text::escape_controls;

/// An indented table. Label and comment columns are left-aligned, and the others right-aligned.
pub(super) struct TextTable {
    rows: Vec<Vec<String>>,
    label_column_count: usize,
    has_comment_column: bool,
}

impl TextTable {
    /// Creates an empty table whose first `label_column_count` columns are left-aligned.
    pub(super) fn new(label_column_count: usize) -> Self {
        Self { rows: Vec::new(), label_column_count, has_comment_column: false }
    }

    /// Left-aligns the last column too.
    pub(super) fn with_comment_column(self) -> Self {
        Self { has_comment_column: true, ..self }
    }

    /// Appends a row, with control characters escaped. Rows may differ in length.
    pub(super) fn add_row<T: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = T>) -> &mut Self {
        self.rows.push(cells.into_iter().map(|cell| escape_controls(cell.as_ref())).collect());
        self
    }

    /// Appends the rows and an empty line to `output`.
    pub(super) fn write_to(&self, output: &mut String) {
        let column_count = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let mut widths = vec![0; column_count];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        for row in &self.rows {
            for (column, cell) in row.iter().enumerate() {
                let padding = " ".repeat(widths[column] - cell.width());
                let is_comment = self.has_comment_column && column + 1 == column_count;
                let is_left_aligned = column < self.label_column_count || is_comment;
                output.extend(if is_left_aligned { ["  ", cell, &padding] } else { ["  ", &padding, cell] });
            }
            output.truncate(output.trim_end_matches(' ').len());
            output.push('\n');
        }
        output.push('\n');
    }
}

/// Appends `text` as an unindented line, with control characters escaped.
pub(super) fn write_heading(output: &mut String, text: &str) {
    output.extend([&escape_controls(text), "\n"]);
}
