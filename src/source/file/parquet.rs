//! Opens a Parquet file's row groups, so that several threads can read them at once.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};

use super::panic_guard::catch_panic;
use crate::decode::{Projection, RecordMetadata, RowGroupCursor, SourcePlan};

/// The bytes of a Parquet file, read by offset. The library's `File` reader shares one seek position among all threads.
#[derive(Clone)]
pub(crate) enum ParquetSource {
    /// A regular file and its length in bytes.
    File(Arc<File>, u64),
    Memory(Bytes),
}

/// An iterator over the row groups of a Parquet file.
pub(crate) struct ParquetFile {
    reader: SerializedFileReader<ParquetSource>,
    projection: Arc<Projection>,
    next_group_index: usize,
    /// The 1-based row number at which the next row group starts.
    pub position: u64,
    /// The average size of a row, for the progress bar. It is 0 for a file in memory, whose bytes are already counted.
    pub bytes_per_row: f64,
}

impl ParquetFile {
    /// Reads the footer, and selects the columns that `plan` needs.
    pub(crate) fn new(source: ParquetSource, plan: &SourcePlan, metadata: &RecordMetadata) -> io::Result<Self> {
        let unread_bytes = if let ParquetSource::File(_, length) = source { length } else { 0 };
        let reader = catch_parquet_panic(|| SerializedFileReader::new(source))?;
        let file = reader.metadata().file_metadata();
        let projection = Projection::new(file.schema_descr(), plan, metadata).map_err(io::Error::other)?;
        let bytes_per_row = unread_bytes as f64 / file.num_rows().max(1) as f64;
        Ok(Self { projection: Arc::new(projection), next_group_index: 0, position: 1, bytes_per_row, reader })
    }

    /// `None` after the last row group.
    pub(crate) fn open_next_group(&mut self) -> io::Result<Option<RowGroupCursor>> {
        if self.next_group_index == self.reader.num_row_groups() {
            return Ok(None);
        }
        let group = catch_parquet_panic(|| {
            RowGroupCursor::new(&*self.reader.get_row_group(self.next_group_index)?, self.projection.clone())
        })?;
        self.next_group_index += 1;
        self.position += group.remaining_rows as u64;
        Ok(Some(group))
    }
}

/// Runs `read`, and converts a panic to an error, since the library panics on some damaged files.
pub(crate) fn catch_parquet_panic<T>(read: impl FnOnce() -> Result<T>) -> io::Result<T> {
    let result = catch_panic(read).unwrap_or_else(|| Err(ParquetError::General("it is damaged".into())));
    result.map_err(|error| io::Error::other(format!("this Parquet file cannot be read; is it whole? {error}")))
}

impl Length for ParquetSource {
    fn len(&self) -> u64 {
        match self {
            Self::File(_, length) => *length,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }
}

impl ChunkReader for ParquetSource {
    type T = Box<dyn Read>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(match self {
            Self::File(file, _) => Box::new(BufReader::new(PositionalReader { file: file.clone(), offset: start })),
            Self::Memory(bytes) => Box::new(bytes.get_read(start)?),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        match self {
            _ if start.saturating_add(length as u64) > self.len() => {
                Err(ParquetError::EOF("a page lies past the end".into()))
            }
            Self::File(file, _) => {
                let mut bytes = vec![0; length];
                file.read_exact_at(&mut bytes, start)?;
                Ok(bytes.into())
            }
            Self::Memory(bytes) => bytes.get_bytes(start, length),
        }
    }
}

/// Reads sequentially without changing the file's seek position.
struct PositionalReader {
    file: Arc<File>,
    offset: u64,
}

impl Read for PositionalReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.file.read_at(buffer, self.offset)?;
        self.offset += byte_count as u64;
        Ok(byte_count)
    }
}
