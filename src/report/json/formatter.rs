//! Compact JSON that is safe to print on a terminal, and has no negative zero.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter};

use crate::report::text::is_control_or_bidi;

/// Escapes control and bidirectional characters, and writes -0.0 as 0.0.
struct TerminalSafeFormatter;

impl Formatter for TerminalSafeFormatter {
    fn write_f64<W: Write + ?Sized>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        CompactFormatter.write_f64(writer, value + 0.0)
    }

    /// JSON itself requires an escape only below U+0020.
    fn write_string_fragment<W: Write + ?Sized>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
        let mut start = 0;
        for (index, character) in fragment.char_indices().filter(|&(_, character)| is_control_or_bidi(character)) {
            write!(writer, "{}\\u{:04x}", &fragment[start..index], u32::from(character))?;
            start = index + character.len_utf8();
        }
        writer.write_all(&fragment.as_bytes()[start..])
    }
}

/// Serializes `value` as one line of JSON, including the line feed.
pub(super) fn format_line(value: &impl Serialize) -> String {
    let mut bytes = Vec::new();
    let mut serializer = serde_json::Serializer::with_formatter(&mut bytes, TerminalSafeFormatter);
    value.serialize(&mut serializer).expect("every map key serializes as a string");
    bytes.push(b'\n');
    String::from_utf8(bytes).expect("JSON is UTF-8")
}
