//! Reads files in order, in blocks of complete records that threads can decode in parallel.

mod block;
pub(crate) mod inputs;
mod json_table;
mod open;
mod panic_guard;
mod parquet;
mod reader;
mod text;

pub(crate) use self::block::{BlockBuffer, FileBlock, RequestBody};
pub(crate) use self::reader::BlockReader;

/// An error that prevents a file from being read.
#[derive(Debug, thiserror::Error)]
#[error("{file_name}: {message}")]
pub(crate) struct FileError {
    file_name: String,
    message: String,
}

impl FileError {
    fn new(file_name: &str, error: impl ToString) -> Self {
        Self { file_name: file_name.to_owned(), message: error.to_string() }
    }
}
