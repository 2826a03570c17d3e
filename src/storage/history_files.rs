//! The files that hold history's sealed blocks. Each is written once, and has the blocks of any models and days.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use tracing::{error, warn};

use super::state::durable::DurableState;
use crate::engine::Aggregator;
use crate::engine::history::block::{Block, BlockFile, BlockLocation};

const HISTORY_FILE_PREFIX: &str = "history-";
/// Blocks stay in memory, and in the snapshot, until they have this size in all.
const MIN_FILE_BYTES: u64 = 256 << 10;
/// Above this many files, the smallest are combined.
const MAX_FILE_COUNT: usize = 256;
const COMBINED_FILE_COUNT: usize = 16;

/// Returns the id in `file_name`, or `None` if it is not the name of a history file.
pub(crate) fn parse_history_file_id(file_name: &str) -> Option<u64> {
    file_name.strip_prefix(HISTORY_FILE_PREFIX)?.parse().ok()
}

/// An open history file.
pub(crate) struct HistoryFile {
    pub id: u64,
    pub file: File,
    pub length: u64,
    path: PathBuf,
}

impl BlockFile for HistoryFile {
    fn read_bytes(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let result = self.file.read_exact_at(buffer, offset);
        result.map_err(|error| io::Error::other(format!("{}: {error}", self.path.display())))
    }

    fn get_length(&self) -> u64 {
        self.length
    }
}

impl HistoryFile {
    /// Returns the location of the block that starts at `offset`.
    pub(crate) fn locate_block(self: &Arc<Self>, offset: u64) -> BlockLocation {
        BlockLocation::File { file_id: self.id, offset, file: Some(self.clone()) }
    }
}

/// The history files in one directory.
pub(crate) struct HistoryDirectory {
    directory: PathBuf,
    /// Its files are unlinked as soon as they are open, so nothing is left however the process ends.
    is_temporary: bool,
    /// The last attempt to write a file failed, and was logged.
    is_failing: bool,
}

impl HistoryDirectory {
    /// Creates a store whose files are synced and kept in `directory`.
    pub(crate) fn in_data_directory(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), is_temporary: false, is_failing: false }
    }

    /// Creates a store whose files are unlinked files in `directory`.
    pub(crate) fn temporary(directory: &Path) -> Self {
        Self { is_temporary: true, ..Self::in_data_directory(directory) }
    }

    fn build_file_path(&self, file_id: u64) -> PathBuf {
        self.directory.join(format!("{HISTORY_FILE_PREFIX}{file_id}"))
    }

    /// Creates an empty file. Its id is random, so that a backup never has two different files under one name.
    pub(crate) fn create_file(&self) -> io::Result<HistoryFile> {
        let id = fastrand::u64(..u64::MAX / 2);
        let path = self.build_file_path(id);
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        if self.is_temporary {
            fs::remove_file(&path)?;
        }
        Ok(HistoryFile { id, file, length: 0, path })
    }

    fn open_file(&self, id: u64) -> io::Result<HistoryFile> {
        let path = self.build_file_path(id);
        let file = File::open(&path)?;
        Ok(HistoryFile { id, length: file.metadata()?.len(), file, path })
    }

    /// Opens the files that the blocks of `aggregator` refer to. Must be called after deserializing.
    ///
    /// A file that cannot be opened is logged, and fails only the queries that need it.
    pub(crate) fn attach_files(&self, aggregator: &mut Aggregator) {
        let mut open_files: BTreeMap<u64, Option<Arc<dyn BlockFile>>> = BTreeMap::new();
        for block in aggregator.iter_history_blocks_mut() {
            let BlockLocation::File { file_id, file, .. } = &mut block.location else { continue };
            let open_file = open_files.entry(*file_id).or_insert_with(|| {
                let result = self.open_file(*file_id).inspect_err(|error| {
                    let path = self.build_file_path(*file_id);
                    error!("{}: {error}; queries of its days fail until it is restored from a backup", path.display());
                });
                Some(Arc::new(result.ok()?))
            });
            file.clone_from(open_file);
        }
    }

    /// Returns the size in bytes of each history file, by id. Files that cannot be listed are omitted.
    pub(crate) fn list_file_sizes(&self) -> BTreeMap<u64, u64> {
        super::data_directory::list_file_sizes(&self.directory, parse_history_file_id)
    }

    /// Returns the sizes of the files that no block of `aggregator` is in, by id.
    pub(crate) fn list_unreferenced_files(&self, aggregator: &Aggregator) -> BTreeMap<u64, u64> {
        let mut file_sizes = self.list_file_sizes();
        for block in aggregator.iter_history_blocks() {
            if let BlockLocation::File { file_id, .. } = &block.location {
                file_sizes.remove(file_id);
            }
        }
        file_sizes
    }

    /// Returns the paths of the files that no block of `aggregator` is in. No later block will be in them either.
    pub(crate) fn list_unreferenced_paths(&self, aggregator: &Aggregator) -> Vec<PathBuf> {
        self.list_unreferenced_files(aggregator).into_keys().map(|file_id| self.build_file_path(file_id)).collect()
    }

    /// Moves the blocks that are in memory, and those of mostly obsolete files, to a new file if that is due.
    ///
    /// No other thread may change `state` meanwhile. It is locked for writing only to update the blocks' locations.
    /// After an error, which is logged, the blocks stay where they are.
    pub(crate) fn write_blocks_if_due(&mut self, state: &RwLock<DurableState>) {
        let selected_blocks = select_blocks(&state.read().aggregator);
        if selected_blocks.is_empty() {
            return;
        }
        match self.write_file(&selected_blocks) {
            Ok(mut locations) => {
                for (index, block) in state.write().aggregator.iter_history_blocks_mut().enumerate() {
                    match locations.remove(&index) {
                        Some(Some(location)) => block.location = location,
                        Some(None) => block.is_pinned = true,
                        None => {}
                    }
                }
                self.is_failing = false;
            }
            Err(_) if self.is_failing => {}
            Err(error) => {
                warn!("history stays in memory, since it cannot be written to {}: {error}", self.directory.display());
                self.is_failing = true;
            }
        }
    }

    /// Returns the new location of each of `blocks`, by its index; `None` for one that cannot be read.
    fn write_file(&self, blocks: &[(usize, Block)]) -> io::Result<BTreeMap<usize, Option<BlockLocation>>> {
        let mut file = self.create_file()?;
        let mut offsets = Vec::new();
        let mut write_blocks = || {
            for (index, block) in blocks {
                let bytes = block.read_all().ok();
                offsets.push((*index, bytes.is_some().then_some(file.length)));
                if let Some(bytes) = bytes {
                    file.file.write_all_at(&bytes, file.length)?;
                    file.length += bytes.len() as u64;
                }
            }
            // The next checkpoint syncs the directory, before its snapshot refers to the file.
            if self.is_temporary { Ok(()) } else { file.file.sync_all() }
        };
        write_blocks().inspect_err(|_| drop(fs::remove_file(&file.path)))?;
        let file = Arc::new(file);
        Ok(offsets.into_iter().map(|(index, offset)| (index, offset.map(|offset| file.locate_block(offset)))).collect())
    }
}

/// Returns the blocks to write to a new file, each with its index among all blocks. It is empty if no file is due.
fn select_blocks(aggregator: &Aggregator) -> Vec<(usize, Block)> {
    let mut inline_bytes = 0;
    // By file id: the bytes of the blocks in it, and its length.
    let mut file_usage: BTreeMap<u64, (u64, u64)> = BTreeMap::new();
    for block in aggregator.iter_history_blocks() {
        match &block.location {
            BlockLocation::Inline(_) => inline_bytes += block.get_length(),
            BlockLocation::File { file_id, file: Some(file), .. } if !block.is_pinned => {
                file_usage.entry(*file_id).or_insert((0, file.get_length())).0 += block.get_length();
            }
            BlockLocation::File { .. } => {}
        }
    }
    let mut files = Vec::from_iter(file_usage);
    files.sort_unstable_by_key(|&(_, (used_bytes, _))| used_bytes);
    let combined_count = if files.len() > MAX_FILE_COUNT { COMBINED_FILE_COUNT } else { 0 };
    let mut rewritten_ids = BTreeSet::new();
    let mut obsolete_bytes = 0;
    for (rank, (file_id, (used_bytes, length))) in files.into_iter().enumerate() {
        if rank < combined_count || 2 * used_bytes < length {
            rewritten_ids.insert(file_id);
            obsolete_bytes += length.saturating_sub(used_bytes);
        }
    }
    if inline_bytes.max(obsolete_bytes) < MIN_FILE_BYTES {
        return Vec::new();
    }
    let blocks = aggregator.iter_history_blocks().enumerate().filter(|(_, block)| match &block.location {
        BlockLocation::Inline(_) => true,
        BlockLocation::File { file_id, .. } => rewritten_ids.contains(file_id) && !block.is_pinned,
    });
    blocks.map(|(index, block)| (index, block.clone())).collect()
}
