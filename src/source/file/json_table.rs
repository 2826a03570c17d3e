//! Rewrites a file that is one JSON table, such as an object of column arrays, as an array of records.

use std::io::{self, Cursor, Read};

use crate::decode::{JsonTable, SourcePlan};
use crate::source::compression::BoxedReader;

/// Every row may have a value at the end of the file, so the whole file is held in memory.
const MAX_TABLE_BYTES: u64 = 1 << 30;

/// Reads the rest of a file that starts with `prefix`, and returns all its content: as records if it is a table, else unchanged.
pub(crate) fn transpose_table(prefix: &[u8], mut reader: BoxedReader, plan: &SourcePlan) -> io::Result<BoxedReader> {
    let mut document = prefix.to_vec();
    // The document is checked after each doubling, so JSON Lines with a long first record are not read entirely.
    loop {
        if !JsonTable::matches_prefix(&document, plan) {
            return Ok(Box::new(Cursor::new(document).chain(reader)));
        }
        let length = document.len() as u64;
        if length > MAX_TABLE_BYTES {
            return Err(io::Error::other("a single JSON object is limited to 1 GiB; save it as JSON Lines or Parquet"));
        }
        if reader.by_ref().take(length.min(MAX_TABLE_BYTES + 1 - length)).read_to_end(&mut document)? == 0 {
            break;
        }
    }
    let records = JsonTable::parse(&document, plan).map(|rows| {
        let mut records = b"[".to_vec();
        for row in rows {
            if records.len() > 1 {
                records.extend(b",\n");
            }
            records.extend(row.as_bytes());
        }
        records.push(b']');
        records
    });
    Ok(Box::new(Cursor::new(records.unwrap_or(document))))
}
