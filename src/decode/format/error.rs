//! Errors that make a whole file or message unreadable.

use parquet::errors::ParquetError;

use crate::decode::mapping::error_message::format_missing_join_field_error;
use crate::decode::rejection::quote_names;
use crate::decode::sink::validation::OutcomePathError;

/// The reason why no record of an input can be decoded. `columns` are the column names of its header or schema.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    /// The input is binary data in an unknown format.
    #[error("this is not text; use JSON, JSON Lines, CSV or Parquet")]
    NotText,
    /// The first row of a CSV input exceeds the size limits.
    #[error("the header row is past the limit of 16 MiB or 1,000,000 columns")]
    OversizedHeader,
    /// No column is a prediction, a score or an outcome.
    #[error("{}", format_missing_join_field_error("column", columns))]
    MissingJoinColumn { columns: Vec<String> },
    /// The columns hold one side of the join but no id. `missing_field` is the other side.
    #[error(
        "there is no `id` column to join on, and no `{missing_field}` column; the columns found are {}; \
         name yours with --field id=NAME or --field {missing_field}=NAME",
        quote_names(columns)
    )]
    MissingIdColumn { missing_field: &'static str, columns: Vec<String> },
    /// No column matches the `path` of a filter condition.
    #[error("the filter needs a column `{path}`; the columns found are {}", quote_names(columns))]
    MissingFilterColumn { path: String, columns: Vec<String> },
    /// Two columns match one field. The message names both.
    #[error("{message}")]
    AmbiguousColumns { message: String },
    /// The outcome is mapped to the column of the prediction or the score.
    #[error(transparent)]
    OutcomePath(#[from] OutcomePathError),
    /// The nested columns do not form a valid Parquet schema.
    #[error(transparent)]
    Parquet(#[from] ParquetError),
}
