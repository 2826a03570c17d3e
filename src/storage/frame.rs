//! The layout of a snapshot or a write-ahead log: a header, then frames that each carry a length and a checksum.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use crc32fast::Hasher;

use super::FORMAT_VERSION;
use super::error::StoreError;

const MAGIC: [u8; 12] = *b"recallmon\0\r\n";
/// The size of a [`FileHeader`], which is the offset of the first frame.
pub(crate) const HEADER_BYTES: u64 = size_of::<FileHeader>() as u64;
/// The size in bytes of a frame's header: the payload's length and its checksum, as two `u32`.
pub(crate) const FRAME_OVERHEAD: usize = 8;

/// The first bytes of a file.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct FileHeader {
    magic: [u8; 12],
    pub version: u32,
    /// Matches a write-ahead log with the snapshot that it continues.
    pub generation: u64,
    /// The file is known to have been synced up to this length. An invalid frame before it is corruption, not a torn write.
    pub synced_length: u64,
    checksum: u32,
}

impl FileHeader {
    /// Writes a header of the current format version at offset 0, without a sync.
    pub(crate) fn write(file: &File, generation: u64, synced_length: u64) -> io::Result<()> {
        let mut header = Self { magic: MAGIC, version: FORMAT_VERSION, generation, synced_length, checksum: 0 };
        header.checksum = header.compute_checksum();
        file.write_all_at(bytemuck::bytes_of(&header), 0)
    }

    /// Reads and validates a header. `path` is used in errors.
    pub(crate) fn read(reader: &mut impl Read, path: &Path) -> Result<Self, StoreError> {
        let mut header = Self::zeroed();
        match reader.read_exact(bytemuck::bytes_of_mut(&mut header)) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(StoreError::map_io_error(path)(error)),
            Ok(()) if header.magic == MAGIC && header.version > FORMAT_VERSION => {
                Err(StoreError::UnsupportedVersion { path: path.to_owned(), version: header.version })
            }
            Ok(()) if header.magic == MAGIC && header.checksum == header.compute_checksum() => Ok(header),
            _ => Err(StoreError::corrupt_file(path, "its header is not valid")),
        }
    }

    fn compute_checksum(&self) -> u32 {
        crc32fast::hash(&bytemuck::bytes_of(self)[..size_of::<Self>() - 4])
    }
}

/// Creates or truncates `path`. A new file has mode 0600.
pub(crate) fn create_private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// Resets `frame` to a placeholder header. The caller appends the payload, then calls [`seal_frame`].
pub(crate) fn begin_frame(frame: &mut Vec<u8>) {
    frame.clear();
    frame.resize(FRAME_OVERHEAD, 0);
}

/// Fills in the header of a `frame` that was started with [`begin_frame`].
pub(crate) fn seal_frame(frame: &mut [u8]) {
    let (frame_header, payload) = frame.split_at_mut(FRAME_OVERHEAD);
    frame_header.copy_from_slice(&compute_frame_header(payload));
}

fn compute_frame_header(payload: &[u8]) -> [u8; FRAME_OVERHEAD] {
    let mut hasher = Hasher::new();
    hasher.update(payload);
    encode_frame_header(payload.len() as u32, hasher)
}

/// Encodes the header of a payload of `length` bytes, which `hasher` has consumed.
///
/// The checksum covers the length too, so that a run of zeros is not a valid frame.
pub(crate) fn encode_frame_header(length: u32, mut hasher: Hasher) -> [u8; FRAME_OVERHEAD] {
    hasher.update(&length.to_le_bytes());
    bytemuck::cast([length, hasher.finalize()])
}

/// The result of [`read_frame`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum FrameStatus {
    Valid,
    /// The file ends inside the frame, or before it.
    Truncated,
    /// The checksum does not match.
    Corrupt,
}

/// Reads the next frame into `payload`. `remaining_bytes` is the distance from `reader` to the end of the file.
pub(crate) fn read_frame(
    reader: &mut impl Read,
    remaining_bytes: u64,
    payload: &mut Vec<u8>,
) -> io::Result<FrameStatus> {
    let mut frame_header = [0; FRAME_OVERHEAD];
    let Some(max_payload_bytes) = remaining_bytes.checked_sub(FRAME_OVERHEAD as u64) else {
        return Ok(FrameStatus::Truncated);
    };
    reader.read_exact(&mut frame_header)?;
    let [length, _checksum]: [u32; 2] = bytemuck::cast(frame_header);
    if u64::from(length) > max_payload_bytes {
        return Ok(FrameStatus::Truncated);
    }
    payload.resize(length as usize, 0);
    reader.read_exact(payload)?;
    Ok(if compute_frame_header(payload) == frame_header { FrameStatus::Valid } else { FrameStatus::Corrupt })
}
