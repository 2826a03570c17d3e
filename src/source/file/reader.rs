//! Hands out the blocks of a list of files to any number of threads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Condvar, Mutex};

use super::FileError;
use super::block::{BlockBuffer, BlockContent, FileBlock};
use super::inputs::InputFile;
use super::open::{FileContent, open_input};
use super::parquet::{ParquetFile, catch_parquet_panic};
use super::text::TextFile;
use crate::decode::{RowGroupCursor, SourcePlan};

/// A thread-safe iterator over the blocks of all inputs. A single thread receives them in file order.
pub(crate) struct BlockReader<'a> {
    inputs: Vec<(&'a InputFile, &'a SourcePlan)>,
    state: Mutex<BlockReaderState<'a>>,
    /// Notified when a thread has finished a batch of a row group.
    group_released: Condvar,
    bytes_read: Arc<AtomicU64>,
}

#[derive(Default)]
struct BlockReaderState<'a> {
    /// The index of `open_file`, or of the next input to open.
    file_index: usize,
    open_file: Option<OpenFile>,
    /// See [`FileBlock::base_position`].
    base_position: u64,
    /// Row groups with unread rows that no thread holds. They are decompressed outside the lock.
    idle_groups: Vec<PendingRowGroup<'a>>,
    /// The number of row groups that threads are reading.
    active_group_count: usize,
    has_failed: bool,
}

enum OpenFile {
    Text(TextFile),
    Parquet(ParquetFile),
}

struct PendingRowGroup<'a> {
    cursor: RowGroupCursor,
    next_block: FileBlock<'a>,
    bytes_per_row: f64,
}

impl BlockReaderState<'_> {
    fn close_file(&mut self, end_position: u64) {
        self.open_file = None;
        self.file_index += 1;
        self.base_position += end_position;
    }
}

impl<'a> BlockReader<'a> {
    /// Each input is paired with the plan that decodes it. Files are opened lazily.
    pub(crate) fn new(inputs: impl IntoIterator<Item = (&'a InputFile, &'a SourcePlan)>) -> Self {
        Self {
            inputs: inputs.into_iter().collect(),
            state: Mutex::default(),
            group_released: Condvar::new(),
            bytes_read: Arc::default(),
        }
    }

    /// The number of bytes read so far, before decompression.
    pub(crate) fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    /// Reads the next block into `buffer`. `None` at the end of the last input, and after any error.
    pub(crate) fn next_block(&self, buffer: &mut BlockBuffer) -> Result<Option<FileBlock<'a>>, FileError> {
        let mut state = self.state.lock();
        while !state.has_failed {
            if let Some(group) = state.idle_groups.pop() {
                state.active_group_count += 1;
                drop(state);
                return self.read_rows(group, buffer).map(Some);
            }
            if let Some((input, _)) = self.inputs.get(state.file_index) {
                match self.advance_file(&mut state, buffer) {
                    Ok(None) => {}
                    Ok(block) => return Ok(block),
                    Err(error) => {
                        state.has_failed = true;
                        return Err(FileError::new(&input.name, error));
                    }
                }
            } else if state.active_group_count > 0 {
                self.group_released.wait(&mut state);
            } else {
                break;
            }
        }
        Ok(None)
    }

    /// Reads a block of text. Returns `None` if it instead opened a file, queued a row group or closed a Parquet file.
    fn advance_file(
        &self,
        state: &mut BlockReaderState<'a>,
        buffer: &mut BlockBuffer,
    ) -> io::Result<Option<FileBlock<'a>>> {
        let BlockReaderState { file_index, base_position, .. } = *state;
        let (input, plan) = self.inputs[file_index];
        let create_block =
            |first_position, content| FileBlock { file_index, input, plan, first_position, base_position, content };
        match &mut state.open_file {
            None => {
                let metadata = input.to_record_metadata();
                state.open_file = Some(match open_input(input, self.bytes_read.clone())? {
                    FileContent::Text(reader) => {
                        OpenFile::Text(TextFile::new(reader, plan, &metadata, &mut buffer.text)?)
                    }
                    FileContent::Parquet(source) => OpenFile::Parquet(ParquetFile::new(source, plan, &metadata)?),
                });
                Ok(None)
            }
            Some(OpenFile::Text(file)) => {
                let first_position = file.position;
                let content = if file.read_block(&mut buffer.text)? {
                    BlockContent::Text(file.format.clone())
                } else {
                    BlockContent::OversizedRecord
                };
                if file.is_eof {
                    let end_position = file.position;
                    state.close_file(end_position);
                }
                Ok(Some(create_block(first_position, content)))
            }
            Some(OpenFile::Parquet(file)) => {
                let position = file.position;
                match file.open_next_group()? {
                    Some(cursor) => state.idle_groups.push(PendingRowGroup {
                        cursor,
                        next_block: create_block(position, BlockContent::ParquetRows),
                        bytes_per_row: file.bytes_per_row,
                    }),
                    None => state.close_file(position),
                }
                Ok(None)
            }
        }
    }

    /// Reads one batch of `group` without the lock, then returns the group to the idle list if it has more rows.
    fn read_rows(&self, mut group: PendingRowGroup<'a>, buffer: &mut BlockBuffer) -> Result<FileBlock<'a>, FileError> {
        let result = catch_parquet_panic(|| group.cursor.read_batch(&mut buffer.rows));
        let block = group.next_block.clone();
        group.next_block.first_position += buffer.rows.row_count as u64;
        self.bytes_read.fetch_add((buffer.rows.row_count as f64 * group.bytes_per_row) as u64, Ordering::Relaxed);
        let mut state = self.state.lock();
        state.active_group_count -= 1;
        state.has_failed |= result.is_err();
        if group.cursor.remaining_rows > 0 {
            state.idle_groups.push(group);
        }
        drop(state);
        self.group_released.notify_all();
        result.map_err(|error| FileError::new(&block.input.name, error))?;
        Ok(block)
    }
}
