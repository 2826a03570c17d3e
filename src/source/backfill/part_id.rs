//! Computes the part id of each block, from which the daemon derives the ids of rows that have none.

use std::collections::BTreeSet;
use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use indexmap::IndexSet;
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::source::file::inputs::{InputFile, parse_partition_columns};
use crate::source::file::{FileBlock, RequestBody};

/// Computes the part ids of one run.
#[derive(Default)]
pub(crate) struct PartIdGenerator {
    /// The index of the last Parquet input, and the hash of all its bytes.
    parquet_hash: Option<(usize, u128)>,
    /// By partition, content and position of a block: the canonical paths of the files that have it, in reading order.
    files_by_block: HashMap<String, IndexSet<PathBuf>>,
}

impl PartIdGenerator {
    /// Returns an id that depends on the content and position of `block` and on its file's partition columns, and not on
    /// the file's name, the flags or the config. Identical blocks of different files in one run are numbered.
    pub(crate) fn compute_id(&mut self, block: &FileBlock, body: &RequestBody) -> io::Result<String> {
        let partition_hash = hash_partition_columns(block.input);
        let content_hash = self.hash_content(block, body)?;
        let block_key = format!("{partition_hash:032x}{content_hash:032x}{:x}", block.first_position);
        // A pipe has no canonical path.
        let path = block.input.path.canonicalize().unwrap_or_else(|_| block.input.path.clone());
        let (copy_index, _) = self.files_by_block.entry(block_key.clone()).or_default().insert_full(path);
        Ok(format!("{block_key}-{copy_index}"))
    }

    fn hash_content(&mut self, block: &FileBlock, body: &RequestBody) -> io::Result<u128> {
        if !block.is_parquet() || block.input.size_bytes.is_none() {
            return Ok(SipHasher13::new().hash(&body.bytes).as_u128());
        }
        // The body of a Parquet block has only the columns that the config reads, so the whole file is hashed.
        if let Some((file_index, hash)) = self.parquet_hash
            && file_index == block.file_index
        {
            return Ok(hash);
        }
        let hash = hash_file(&block.input.path)?;
        self.parquet_hash = Some((block.file_index, hash));
        Ok(hash)
    }
}

/// Includes the columns of the canonical directory, so that a relative and an absolute path give the same hash.
fn hash_partition_columns(input: &InputFile) -> u128 {
    let mut columns = BTreeSet::from_iter(input.partition_columns.iter().cloned());
    if input.size_bytes.is_some()
        && let Ok(path) = std::path::absolute(&input.path)
        && let Some(Ok(directory)) = path.parent().map(Path::canonicalize)
    {
        columns.extend(parse_partition_columns(&directory));
    }
    SipHasher13::new().hash(&serde_json::to_vec(&columns).expect("strings serialize to JSON")).as_u128()
}

fn hash_file(path: &Path) -> io::Result<u128> {
    let mut reader = BufReader::with_capacity(1 << 20, File::open(path)?);
    let mut hasher = SipHasher13::new();
    loop {
        let bytes = reader.fill_buf()?;
        let length = bytes.len();
        if length == 0 {
            return Ok(hasher.finish128().as_u128());
        }
        hasher.write(bytes);
        reader.consume(length);
    }
}
