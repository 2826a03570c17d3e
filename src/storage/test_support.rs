//! A minimal state machine and file helpers for the unit tests of storage.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize};

use super::StateMachine;
use super::error::StoreError;
use crate::util::msgpack;

/// A state that is the list of its entries.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct EntryList(pub Vec<u32>);

impl super::Migratable for EntryList {
    type Format1 = Self;
}

impl StateMachine for EntryList {
    type Entry = u32;

    fn on_restore(&mut self) {}

    fn apply_entry(&mut self, entry: &u32) {
        self.0.push(*entry);
    }
}

/// A MessagePack value whose maps are sorted, so that equality does not depend on the iteration order of hash maps.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(untagged)]
pub(super) enum CanonicalValue {
    Nil,
    Boolean(bool),
    Signed(i64),
    Unsigned(u64),
    FloatBits(#[serde(deserialize_with = "deserialize_float_bits")] u64),
    List(Vec<Self>),
    Map(BTreeMap<Self, Self>),
    Text(String),
    Bytes(serde_bytes::ByteBuf),
}

impl CanonicalValue {
    /// Returns everything that a snapshot stores of `state`.
    pub(super) fn from_state(state: &impl Serialize) -> Self {
        msgpack::from_slice(&rmp_serde::to_vec_named(state).unwrap()).unwrap()
    }
}

fn deserialize_float_bits<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    f64::deserialize(deserializer).map(f64::to_bits)
}

/// Replaces the content of `path` by the result of `edit`.
pub(super) fn edit_file(path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Asserts that `error` is `Undecodable`, and that its message advises nothing that would discard data.
#[track_caller]
pub(super) fn assert_undecodable(error: &StoreError) {
    assert!(matches!(error, StoreError::Undecodable { .. }), "{error}");
    let message = error.to_string();
    assert!(message.contains("The data is intact"), "{message}");
    for advice in ["truncat", "damaged", "start empty"] {
        assert!(!message.contains(advice), "{message}");
    }
}
