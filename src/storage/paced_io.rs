//! Writes and deletes large files in small steps.
//!
//! A sync of the write-ahead log commits the file system's own journal, and so waits for other files' pending work.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const WRITE_STEP_BYTES: usize = 1 << 20;
const TRUNCATION_STEP_BYTES: u64 = 4 << 20;

/// Bounds the unsynced bytes of a file that is being written.
#[derive(Default)]
pub(super) struct WritePacer {
    unsynced_bytes: usize,
}

impl WritePacer {
    /// Counts `byte_count` bytes as written to `file`, and syncs it after each `WRITE_STEP_BYTES`.
    pub(super) fn record_write(&mut self, file: &File, byte_count: usize) -> io::Result<()> {
        self.unsynced_bytes += byte_count;
        if self.unsynced_bytes >= WRITE_STEP_BYTES {
            self.unsynced_bytes = 0;
            file.sync_data()?;
        }
        Ok(())
    }
}

/// Keeps a large file's blocks allocated while its name is removed or replaced.
pub(super) struct RetiredFile(Option<File>);

impl RetiredFile {
    /// Opens `path`, unless it is small or cannot be opened.
    pub(super) fn open(path: &Path) -> Self {
        let is_large = path.metadata().is_ok_and(|metadata| metadata.len() > TRUNCATION_STEP_BYTES);
        Self(is_large.then(|| OpenOptions::new().write(true).open(path).ok()).flatten())
    }

    /// Frees the blocks in steps. A file that still has a name, such as a backup's hard link, is left whole.
    pub(super) fn free_blocks(self) {
        let Some(file) = self.0 else { return };
        let mut length = file.metadata().map_or(0, |metadata| if metadata.nlink() == 0 { metadata.len() } else { 0 });
        while length > 0 {
            length = length.saturating_sub(TRUNCATION_STEP_BYTES);
            if file.set_len(length).and_then(|()| file.sync_data()).is_err() {
                return;
            }
        }
    }
}

/// Deletes `path`. An error is ignored, since the next checkpoint tries again.
pub(super) fn remove_file(path: &Path) {
    let file = RetiredFile::open(path);
    fs::remove_file(path).ok();
    file.free_blocks();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removal_truncates_a_file_only_at_its_last_link() {
        let directory = tempfile::tempdir().unwrap();
        let [path, link_path] = ["file", "link"].map(|name| directory.path().join(name));
        let file = File::create(&path).unwrap();
        file.set_len(2 * TRUNCATION_STEP_BYTES + 1).unwrap();
        fs::hard_link(&path, &link_path).unwrap();
        remove_file(&path);
        assert_eq!((path.exists(), file.metadata().unwrap().len()), (false, 2 * TRUNCATION_STEP_BYTES + 1));
        remove_file(&link_path);
        assert_eq!((link_path.exists(), file.metadata().unwrap().len()), (false, 0));
    }
}
