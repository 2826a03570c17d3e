//! The whole state in one file, streamed through checksummed frames.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Serialize;

use super::error::StoreError;
use super::frame::{FRAME_OVERHEAD, FileHeader, FrameStatus, HEADER_BYTES};
use super::paced_io::WritePacer;
use super::{StateMachine, frame};
use crate::util::msgpack;

const FRAME_BYTES: usize = 256 << 10;

/// A state that was read from a snapshot file.
pub(crate) struct Snapshot<S> {
    pub state: S,
    pub generation: u64,
    pub file_bytes: u64,
}

/// A state that can be written as a snapshot.
pub(crate) trait SnapshotContent {
    /// Writes the state as one MessagePack value.
    fn encode(&self, writer: &mut impl Write) -> io::Result<()>;
}

impl<T: Serialize> SnapshotContent for T {
    fn encode(&self, writer: &mut impl Write) -> io::Result<()> {
        rmp_serde::encode::write_named(writer, self).map_err(io::Error::other)
    }
}

/// Writes `state` to `path`, and syncs the file. Returns its size in bytes.
pub(crate) fn write_snapshot(path: &Path, generation: u64, state: &impl SnapshotContent) -> io::Result<u64> {
    let mut writer = FrameWriter {
        file: frame::create_private_file(path)?,
        length: HEADER_BYTES,
        frame: Vec::new(),
        pacer: WritePacer::default(),
        error_kind: None,
    };
    frame::begin_frame(&mut writer.frame);
    state.encode(&mut writer).map_err(|error| writer.error_kind.map_or(error, io::Error::from))?;
    writer.flush()?;
    FileHeader::write(&writer.file, generation, writer.length)?;
    writer.file.sync_all()?;
    Ok(writer.length)
}

/// Reads the snapshot at `path`, and migrates it if it has format 1.
pub(crate) fn read_snapshot<S: StateMachine>(path: &Path) -> Result<Snapshot<S>, StoreError> {
    let mut file = File::open(path).map_err(StoreError::map_io_error(path))?;
    let header = FileHeader::read(&mut file, path)?;
    let length = file.metadata().map_err(StoreError::map_io_error(path))?.len();
    let mut reader = FrameReader {
        file,
        remaining_bytes: length - HEADER_BYTES,
        payload: Vec::new(),
        payload_offset: 0,
        failure: None,
    };
    let decoded = match header.version {
        1 => msgpack::from_reader::<S::Format1>(&mut reader).map(Into::into),
        _ => msgpack::from_reader(&mut reader),
    };
    let state = decoded.map_err(|error| match reader.failure {
        Some(cause) => StoreError::corrupt_file(path, cause),
        None => StoreError::undecodable(path, error),
    })?;
    Ok(Snapshot { state, generation: header.generation, file_bytes: length })
}

/// Splits a byte stream into frames of about `FRAME_BYTES`.
struct FrameWriter {
    file: File,
    length: u64,
    frame: Vec<u8>,
    pacer: WritePacer,
    /// The encoder's own error hides the cause, such as a full disk.
    error_kind: Option<io::ErrorKind>,
}

impl Write for FrameWriter {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.frame.len() >= FRAME_BYTES {
            self.flush().inspect_err(|error| self.error_kind = Some(error.kind()))?;
        }
        let byte_count = bytes.len().min(FRAME_BYTES);
        self.frame.extend_from_slice(&bytes[..byte_count]);
        Ok(byte_count)
    }

    fn flush(&mut self) -> io::Result<()> {
        frame::seal_frame(&mut self.frame);
        self.file.write_all_at(&self.frame, self.length)?;
        self.pacer.record_write(&self.file, self.frame.len())?;
        self.length += self.frame.len() as u64;
        frame::begin_frame(&mut self.frame);
        Ok(())
    }
}

/// Reads the payloads of consecutive frames as one byte stream.
struct FrameReader {
    file: File,
    remaining_bytes: u64,
    payload: Vec<u8>,
    payload_offset: usize,
    /// Why a frame could not be read. If it is `None`, an error came from the decoder.
    failure: Option<String>,
}

impl FrameReader {
    fn read_next_frame(&mut self) -> io::Result<()> {
        match frame::read_frame(&mut self.file, self.remaining_bytes, &mut self.payload)? {
            FrameStatus::Valid => self.remaining_bytes -= (FRAME_OVERHEAD + self.payload.len()) as u64,
            FrameStatus::Truncated => return Err(io::Error::other("the file ends early")),
            FrameStatus::Corrupt => return Err(io::Error::other("a checksum does not match")),
        }
        self.payload_offset = 0;
        Ok(())
    }
}

impl Read for FrameReader {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.payload_offset == self.payload.len() {
            self.read_next_frame().inspect_err(|error| self.failure = Some(error.to_string()))?;
        }
        let byte_count = (&self.payload[self.payload_offset..]).read(buffer)?;
        self.payload_offset += byte_count;
        Ok(byte_count)
    }
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;
    use crate::storage::test_support::{EntryList, assert_undecodable, edit_file};

    fn create_snapshot(state: &impl Serialize) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        write_snapshot(file.path(), 7, state).unwrap();
        file
    }

    fn expect_read_error(file: &NamedTempFile) -> StoreError {
        read_snapshot::<EntryList>(file.path()).map(|snapshot| snapshot.state).unwrap_err()
    }

    #[test]
    fn state_of_several_frames_round_trips() {
        let state = EntryList((0..150_000).collect());
        let snapshot = read_snapshot::<EntryList>(create_snapshot(&state).path()).unwrap();
        assert!(snapshot.file_bytes > 2 * FRAME_BYTES as u64);
        assert_eq!((snapshot.state, snapshot.generation), (state, 7));
    }

    #[test]
    fn changed_or_truncated_frame_is_corruption() {
        let file = create_snapshot(&EntryList(vec![1, 2, 3]));
        edit_file(file.path(), |bytes| *bytes.last_mut().unwrap() ^= 1);
        assert!(expect_read_error(&file).to_string().contains("is damaged: a checksum does not match"));
        edit_file(file.path(), |bytes| bytes.truncate(bytes.len() - 1));
        assert!(expect_read_error(&file).to_string().contains("is damaged: the file ends early"));
    }

    #[test]
    fn state_of_unknown_type_is_undecodable() {
        assert_undecodable(&expect_read_error(&create_snapshot(&["not an integer"])));
    }
}
