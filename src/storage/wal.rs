//! The write-ahead log. Each entry is one frame, which is synced before it is acknowledged.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crc32fast::Hasher;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::StoreError;
use super::frame;
use super::frame::{FRAME_OVERHEAD, FileHeader, FrameStatus, HEADER_BYTES};
use crate::util::msgpack;

const MAX_REQUIRED_FREE_BYTES: u64 = 4 << 20;
/// After this many consecutive small entries, the file is extended with zeros. A sync that does not change the file's
/// size takes half as long.
const PREALLOCATION_MIN_SMALL_ENTRIES: u32 = 256;
const SMALL_ENTRY_BYTES: u64 = 32 << 10;
const PREALLOCATION_BYTES: usize = 1 << 20;

const IO_BUFFER_BYTES: usize = 64 << 10;

/// A write-ahead log that is open for appending.
pub(crate) struct Wal {
    file: File,
    generation: u64,
    /// The end offset of the last entry.
    length: u64,
    /// The size of the largest entry that has failed since the last success. Appends fail until that much space is free,
    /// so that a small entry does not signal recovery from a full disk.
    required_free_bytes: u64,
    consecutive_small_entries: u32,
    /// The end offset of the preallocated zeros.
    preallocated_end: u64,
}

/// What replay found at the end of a write-ahead log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecoveryInfo {
    /// The end offset of the last valid entry.
    pub valid_bytes: u64,
    /// The bytes of an incomplete append after `valid_bytes`. They were never acknowledged.
    pub torn_bytes: u64,
    /// The bytes that had been synced, but were lost because the file was truncated.
    pub missing_bytes: u64,
}

impl Wal {
    /// Creates an empty log for the snapshot of `generation`.
    pub(crate) fn create(path: &Path, generation: u64) -> io::Result<Self> {
        Self::from_file(frame::create_private_file(path)?, generation, HEADER_BYTES)
    }

    /// Opens a log that [`replay_wal`] has read, and truncates it to its valid entries.
    pub(crate) fn reopen(path: &Path, generation: u64, recovery_info: RecoveryInfo) -> io::Result<Self> {
        Self::from_file(OpenOptions::new().write(true).open(path)?, generation, recovery_info.valid_bytes)
    }

    fn from_file(file: File, generation: u64, length: u64) -> io::Result<Self> {
        // The entries of a killed process may still be only in the page cache.
        file.set_len(length)?;
        file.sync_all()?;
        FileHeader::write(&file, generation, length)?;
        file.sync_all()?;
        Ok(Self { file, generation, length, required_free_bytes: 0, consecutive_small_entries: 0, preallocated_end: 0 })
    }

    /// The size in bytes, without preallocated space.
    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    /// Syncs the header, so that recovery detects the loss of any entry of a log that a later one continues.
    pub(crate) fn sync_header(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    /// Appends and syncs `entry`. On an error, the log is unchanged.
    pub(crate) fn append_entry(&mut self, entry: &impl Serialize) -> io::Result<()> {
        let mut payload = PayloadWriter::new(&self.file, self.length + FRAME_OVERHEAD as u64);
        let mut buffered = BufWriter::with_capacity(IO_BUFFER_BYTES, &mut payload);
        let encode_result = rmp_serde::encode::write_named(&mut buffered, entry).map_err(io::Error::other);
        drop(buffered);
        let PayloadWriter { length: payload_bytes, hasher, result: write_result, .. } = payload;
        match encode_result.and(write_result).and_then(|()| self.commit_frame(payload_bytes, hasher)) {
            Ok(end_offset) => {
                self.length = end_offset;
                self.required_free_bytes = 0;
                // The synced length is only a hint for recovery, so it can wait for the next sync.
                FileHeader::write(&self.file, self.generation, self.length).ok();
                self.preallocate_if_due(payload_bytes);
                Ok(())
            }
            Err(error) => {
                self.roll_back_append(payload_bytes);
                Err(error)
            }
        }
    }

    /// Writes the header of the frame whose payload has been written, and syncs. Returns the frame's end offset.
    fn commit_frame(&self, payload_bytes: u64, hasher: Hasher) -> io::Result<u64> {
        let end_offset = self.length + FRAME_OVERHEAD as u64 + payload_bytes;
        self.check_free_space(end_offset)?;
        let frame_header = frame::encode_frame_header(payload_bytes.try_into().map_err(io::Error::other)?, hasher);
        self.file.write_all_at(&frame_header, self.length)?;
        self.file.sync_data()?;
        Ok(end_offset)
    }

    fn roll_back_append(&mut self, payload_bytes: u64) {
        self.required_free_bytes = self.required_free_bytes.max(payload_bytes).min(MAX_REQUIRED_FREE_BYTES);
        self.consecutive_small_entries = 0;
        self.preallocated_end = 0;
        // If this fails too, the next entry overwrites the partial frame.
        self.file.set_len(self.length).and_then(|()| self.file.sync_data()).ok();
    }

    /// `payload_bytes` is the size of the entry that was just appended.
    fn preallocate_if_due(&mut self, payload_bytes: u64) {
        self.consecutive_small_entries =
            if payload_bytes < SMALL_ENTRY_BYTES { self.consecutive_small_entries.saturating_add(1) } else { 0 };
        if self.consecutive_small_entries >= PREALLOCATION_MIN_SMALL_ENTRIES
            && self.preallocated_end < self.length + SMALL_ENTRY_BYTES
        {
            // Preallocation is only an optimisation, so a full disk is not an error here.
            self.file.write_all_at(&vec![0; PREALLOCATION_BYTES], self.length).ok();
            self.preallocated_end = self.length + PREALLOCATION_BYTES as u64;
        }
    }

    /// Checks that `required_free_bytes` fit after the last entry, by writing zeros at `end_offset` and truncating them.
    fn check_free_space(&self, end_offset: u64) -> io::Result<()> {
        if self.required_free_bytes == 0 {
            return Ok(());
        }
        let probe_bytes = (self.length + self.required_free_bytes).saturating_sub(end_offset);
        self.file.write_all_at(&vec![0; probe_bytes as usize], end_offset)?;
        self.file.set_len(end_offset)
    }
}

/// Writes an entry straight to the file, since a copy of a large one would double its memory.
struct PayloadWriter<'f> {
    file: &'f File,
    start_offset: u64,
    length: u64,
    hasher: Hasher,
    /// The first I/O error, which the encoder's error type would hide. Later writes only add to `length`.
    result: io::Result<()>,
}

impl<'f> PayloadWriter<'f> {
    fn new(file: &'f File, start_offset: u64) -> Self {
        Self { file, start_offset, length: 0, hasher: Hasher::new(), result: Ok(()) }
    }
}

impl Write for PayloadWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.result.is_ok() {
            self.hasher.update(bytes);
            self.result = self.file.write_all_at(bytes, self.start_offset + self.length);
        }
        self.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Calls `apply` with each valid entry of the log at `path`, which must belong to `generation`. The file is not changed.
pub(crate) fn replay_wal<Entry: DeserializeOwned>(
    path: &Path,
    generation: u64,
    mut apply: impl FnMut(Entry),
) -> Result<RecoveryInfo, StoreError> {
    let to_store_error = StoreError::map_io_error(path);
    let file = File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => StoreError::corrupt_file(path, "the file is missing"),
        _ => to_store_error(error),
    })?;
    let length = file.metadata().map_err(&to_store_error)?.len();
    let mut reader = BufReader::with_capacity(IO_BUFFER_BYTES, file);
    let header = FileHeader::read(&mut reader, path)?;
    if header.generation != generation {
        return Err(StoreError::corrupt_file(path, "it belongs to another snapshot"));
    }
    let mut valid_bytes = HEADER_BYTES;
    let mut payload = Vec::new();
    loop {
        match frame::read_frame(&mut reader, length - valid_bytes, &mut payload).map_err(&to_store_error)? {
            FrameStatus::Valid => {
                apply(msgpack::from_slice(&payload).map_err(|error| StoreError::undecodable(path, error))?)
            }
            _ if valid_bytes >= header.synced_length => {
                return Ok(RecoveryInfo {
                    valid_bytes,
                    torn_bytes: measure_torn_bytes(reader, valid_bytes).map_err(&to_store_error)?,
                    missing_bytes: 0,
                });
            }
            FrameStatus::Truncated if length < header.synced_length => {
                return Ok(RecoveryInfo {
                    valid_bytes,
                    torn_bytes: 0,
                    missing_bytes: header.synced_length - valid_bytes,
                });
            }
            _ => return Err(StoreError::CorruptEntry { path: path.to_owned(), offset: valid_bytes }),
        }
        valid_bytes += (FRAME_OVERHEAD + payload.len()) as u64;
    }
}

/// Counts the bytes from `offset` to the last non-zero byte. Trailing zeros are preallocated space.
fn measure_torn_bytes(mut reader: BufReader<File>, offset: u64) -> io::Result<u64> {
    reader.seek(SeekFrom::Start(offset))?;
    let mut torn_bytes = 0;
    for (byte, byte_count) in reader.bytes().zip(1..) {
        if byte? != 0 {
            torn_bytes = byte_count;
        }
    }
    Ok(torn_bytes)
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;
    use crate::storage::test_support::{assert_undecodable, edit_file};

    const GENERATION: u64 = 3;
    /// The frame size of an integer under 128, which MessagePack encodes in one byte.
    const ENTRY_BYTES: u64 = FRAME_OVERHEAD as u64 + 1;

    fn create_wal(entries: &[u32]) -> (NamedTempFile, Wal) {
        let file = NamedTempFile::new().unwrap();
        let mut wal = Wal::create(file.path(), GENERATION).unwrap();
        for entry in entries {
            wal.append_entry(entry).unwrap();
        }
        (file, wal)
    }

    fn replay_entries(file: &NamedTempFile) -> Result<(Vec<u32>, RecoveryInfo), StoreError> {
        let mut entries = Vec::new();
        let recovery_info = replay_wal(file.path(), GENERATION, |entry| entries.push(entry))?;
        Ok((entries, recovery_info))
    }

    #[test]
    fn appended_entries_replay_in_order() {
        let (file, wal) = create_wal(&[1, 2, 3]);
        let expected = RecoveryInfo { valid_bytes: wal.length(), torn_bytes: 0, missing_bytes: 0 };
        assert_eq!(replay_entries(&file).unwrap(), (vec![1, 2, 3], expected));
    }

    #[test]
    fn torn_tail_is_reported_and_truncated_on_reopen() {
        let (file, _) = create_wal(&[1, 2]);
        edit_file(file.path(), |bytes| bytes.extend(b"an incomplete append"));
        let (entries, recovery_info) = replay_entries(&file).unwrap();
        assert_eq!((entries, recovery_info.torn_bytes, recovery_info.missing_bytes), (vec![1, 2], 20, 0));

        Wal::reopen(file.path(), GENERATION, recovery_info).unwrap().append_entry(&3).unwrap();
        let (entries, recovery_info) = replay_entries(&file).unwrap();
        assert_eq!((entries, recovery_info.torn_bytes), (vec![1, 2, 3], 0));
    }

    #[test]
    fn preallocated_zeros_are_not_a_torn_tail() {
        let (file, mut wal) = create_wal(&[]);
        wal.consecutive_small_entries = PREALLOCATION_MIN_SMALL_ENTRIES - 1;
        wal.append_entry(&1).unwrap();
        assert_eq!(file.path().metadata().unwrap().len(), wal.length() + PREALLOCATION_BYTES as u64);
        let (entries, recovery_info) = replay_entries(&file).unwrap();
        assert_eq!((entries, recovery_info.torn_bytes), (vec![1], 0));
    }

    #[test]
    fn truncation_of_synced_entry_is_reported_as_missing_bytes() {
        let (file, _) = create_wal(&[1, 2]);
        edit_file(file.path(), |bytes| bytes.truncate(bytes.len() - 1));
        let (entries, recovery_info) = replay_entries(&file).unwrap();
        assert_eq!((entries, recovery_info.missing_bytes), (vec![1], ENTRY_BYTES));
    }

    #[test]
    fn checksum_failure_in_synced_entry_reports_its_offset() {
        let (file, _) = create_wal(&[1, 2, 3]);
        let entry_offset = HEADER_BYTES + ENTRY_BYTES;
        edit_file(file.path(), |bytes| bytes[entry_offset as usize + FRAME_OVERHEAD] ^= 1);
        let error = replay_entries(&file).unwrap_err();
        assert!(matches!(error, StoreError::CorruptEntry { offset, .. } if offset == entry_offset), "{error}");
    }

    #[test]
    fn entry_of_unknown_type_is_undecodable() {
        let (file, mut wal) = create_wal(&[1]);
        wal.append_entry(&"not an integer").unwrap();
        assert_undecodable(&replay_entries(&file).unwrap_err());
    }

    #[test]
    fn log_of_other_generation_is_refused() {
        let (file, _) = create_wal(&[1]);
        let error = replay_wal(file.path(), GENERATION + 1, |_: u32| {}).unwrap_err();
        assert!(error.to_string().contains("it belongs to another snapshot"), "{error}");
    }
}
