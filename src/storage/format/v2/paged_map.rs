//! A [`PagedMap`] is stored as one map, without its pages.

use std::collections::BTreeMap;

use serde::ser::{SerializeMap, SerializeSeq};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::engine::join::paged_map::PagedMap;

impl<K: Ord + Copy + Serialize, V: Clone + Serialize> Serialize for PagedMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.len()))?;
        self.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        map.end()
    }
}

impl<'de, K: Ord + Copy + Deserialize<'de>, V: Clone + Deserialize<'de>> Deserialize<'de> for PagedMap<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(deserializer).map(Self::from_iter)
    }
}

/// Writes `length` `items` as a sequence. Without a length, the encoder would buffer all of them.
pub(super) fn serialize_sequence<S: Serializer>(
    length: usize,
    mut items: impl Iterator<Item: Serialize>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut sequence = serializer.serialize_seq(Some(length))?;
    items.try_for_each(|item| sequence.serialize_element(&item))?;
    sequence.end()
}

/// Stores a map without values as the sequence of its keys.
pub(super) mod keys {
    use super::{Deserialize, Deserializer, PagedMap, Serialize, Serializer, serialize_sequence};

    pub(crate) fn serialize<K: Ord + Copy + Serialize, S: Serializer>(
        map: &PagedMap<K, ()>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serialize_sequence(map.len(), map.iter().map(|(key, _)| key), serializer)
    }

    pub(crate) fn deserialize<'de, K: Ord + Copy + Deserialize<'de>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<PagedMap<K, ()>, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().map(|key| (key, ())).collect())
    }
}
