//! Decompresses input and transcodes it to UTF-8.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// A byte stream of any origin.
pub(crate) type BoxedReader = Box<dyn Read + Send>;

/// The compression format of a file or request body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// Detects the format from the first bytes of the input.
    pub(crate) fn from_magic_bytes(prefix: &[u8]) -> Self {
        match prefix {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // Parallel compressors start with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            _ => Self::None,
        }
    }

    /// Returns a reader of the decompressed content of `reader`.
    pub(crate) fn wrap_reader(self, reader: impl Read + Send + 'static) -> io::Result<BoxedReader> {
        Ok(match self {
            Self::None => Box::new(reader),
            Self::Gzip => Box::new(DecompressingReader {
                format_name: "gzip",
                decoder: flate2::read::MultiGzDecoder::new(reader),
            }),
            Self::Zstd => Box::new(DecompressingReader { format_name: "zstd", decoder: zstd::Decoder::new(reader)? }),
        })
    }
}

/// Adds the format's name to the decoder's errors, such as "unexpected end of file".
struct DecompressingReader<R> {
    format_name: &'static str,
    decoder: R,
}

impl<R: Read> Read for DecompressingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer).map_err(|error| {
            io::Error::new(error.kind(), format!("the {} data is truncated or damaged: {error}", self.format_name))
        })
    }
}

/// Strips a byte-order mark, and transcodes the input if the mark declares UTF-16.
pub(crate) fn transcode_to_utf8(reader: BoxedReader) -> BoxedReader {
    Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader))
}
