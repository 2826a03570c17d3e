//! Gives each record of a backfill a deterministic id, for use where it has none.

use crate::decode::value::id::IdHasher;
use crate::types::event::{Event, IdHash};

/// Derives ids from one part of a file and the positions of its records, independently of the config.
pub struct RowIdGenerator {
    part_hash: IdHash,
    last_position: u64,
    /// The number of earlier records at `last_position`; one line can hold a batch of them.
    index_in_position: u64,
}

impl RowIdGenerator {
    /// Creates a generator for one part. `part_id` identifies the file and the part's content.
    pub(crate) fn new(id_hasher: &IdHasher, part_id: &[u8]) -> Self {
        Self { part_hash: id_hasher.hash_bytes(part_id), last_position: u64::MAX, index_in_position: 0 }
    }

    /// Sets the id of `event`, which is the next record's, unless it has its own. Call it for rejected records too.
    #[inline(always)]
    pub(crate) fn assign_id(&mut self, id_hasher: &IdHasher, position: u64, event: &mut Event) {
        let row_id = self.next_id(id_hasher, position);
        if !event.has_flag(Event::HAS_ID) {
            event.id = row_id;
        }
    }

    /// Returns the id of the next record, which is at `position`. Call it for rejected records too.
    #[cold]
    pub(crate) fn next_id(&mut self, id_hasher: &IdHasher, position: u64) -> IdHash {
        self.index_in_position = if position == self.last_position { self.index_in_position + 1 } else { 0 };
        self.last_position = position;
        // The byte 0xff never occurs in UTF-8, so the hash input differs from every user-supplied id.
        let mut bytes = [0xff; 32];
        bytes[4..16].copy_from_slice(bytemuck::bytes_of(&self.part_hash));
        bytes[16..24].copy_from_slice(&position.to_le_bytes());
        bytes[24..].copy_from_slice(&self.index_in_position.to_le_bytes());
        id_hasher.hash_bytes(&bytes)
    }
}
