//! A hash map that is optimized for short string keys, such as the labels and names in every record.

use std::hash::Hash;

use foldhash::HashMap;

/// A map from strings to `V`, with a separate set of keys for each `Scope`. A key of up to 15 bytes is stored inline as
/// two words, so its lookup needs no pointer dereference or `memcmp` call.
#[derive(Clone, Debug, Default)]
pub(crate) struct StringMap<V, Scope = ()> {
    short_keys: HashMap<((u64, u64), Scope), V>,
    long_keys: HashMap<Scope, HashMap<Box<str>, V>>,
}

/// Packs the first and last bytes of `text`, which may overlap, and its length into two words. `None` if `text` has
/// more than 15 bytes.
#[inline(always)]
fn pack_short_key(text: &str) -> Option<(u64, u64)> {
    let bytes = text.as_bytes();
    let (low, high) = match bytes.len() {
        0 => (0, 0),
        1..4 => (u32::from_le_bytes([bytes[0], bytes[bytes.len() / 2], bytes[bytes.len() - 1], 0]).into(), 0),
        4..8 => (u32::from_le_bytes(*bytes.first_chunk()?).into(), u32::from_le_bytes(*bytes.last_chunk()?).into()),
        8..16 => (u64::from_le_bytes(*bytes.first_chunk()?), u64::from_le_bytes(*bytes.last_chunk()?) >> 8),
        _ => return None,
    };
    Some((low, high | (bytes.len() as u64) << 56))
}

impl<V: Copy> StringMap<V> {
    /// Returns the value of the key `text`, or `None` if it is absent.
    #[inline(always)]
    pub(crate) fn get(&self, text: &str) -> Option<V> {
        self.get_in_scope((), text)
    }

    /// Sets the value of the key `text`, replacing any previous one.
    pub(crate) fn insert(&mut self, text: &str, value: V) {
        self.insert_in_scope((), text, value);
    }
}

impl<V: Copy, Scope: Eq + Hash> StringMap<V, Scope> {
    /// Returns the value of the key `text` in `scope`, or `None` if it is absent.
    #[inline(always)]
    pub(crate) fn get_in_scope(&self, scope: Scope, text: &str) -> Option<V> {
        match pack_short_key(text) {
            Some(key) => self.short_keys.get(&(key, scope)).copied(),
            None => self.long_keys.get(&scope)?.get(text).copied(),
        }
    }

    /// Sets the value of the key `text` in `scope`, replacing any previous one.
    pub(crate) fn insert_in_scope(&mut self, scope: Scope, text: &str, value: V) {
        match pack_short_key(text) {
            Some(key) => self.short_keys.insert((key, scope), value),
            None => self.long_keys.entry(scope).or_default().insert(text.into(), value),
        };
    }
}

/// The result of the last lookup in a series of short keys, which are often all the same.
pub(crate) struct LastLookup<V>(Option<((u64, u64), V)>);

impl<V> Default for LastLookup<V> {
    fn default() -> Self {
        Self(None)
    }
}

impl<V: Copy> LastLookup<V> {
    /// Returns the last result if its key was `text`, and otherwise that of `find_value`.
    #[inline(always)]
    pub(crate) fn get_or_find(&mut self, text: &str, find_value: impl FnOnce() -> Option<V>) -> Option<V> {
        let key = pack_short_key(text);
        match self.0 {
            Some((last_key, value)) if Some(last_key) == key => Some(value),
            _ => find_value().inspect(|&value| self.0 = key.zip(Some(value))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_in_one_byte_or_in_length_are_distinct() {
        let mut keys = Vec::new();
        for length in 0..20 {
            keys.push("a".repeat(length));
            for index in 0..length {
                keys.push(format!("{}b{}", "a".repeat(index), "a".repeat(length - index - 1)));
            }
        }
        let mut map = StringMap::default();
        for (index, key) in keys.iter().enumerate() {
            map.insert(key, index);
        }
        for (index, key) in keys.iter().enumerate() {
            assert_eq!(map.get(key), Some(index), "{key}");
        }
        assert_eq!(map.get("\0"), None);
    }
}
