//! The idempotency keys of stored requests.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::source::write_batch::IdempotencyKey;
use crate::types::event::IdHash;
use crate::util::time::{DAY, Millis};

/// A key is kept for at least a day of uptime, or until this many newer ones have come.
const MAX_KEYS_PER_GENERATION: usize = 900_000;

/// The approximate memory of one hash table slot.
const BYTES_PER_KEY: usize = 20;

/// Body checksums by key hash, in two generations. Keys expire a whole generation at a time.
#[derive(Default)]
pub struct IdempotencyKeyStore {
    pub current_generation: HashMap<IdHash, u32>,
    pub previous_generation: HashMap<IdHash, u32>,
    pub generation_start_uptime: Millis,
    /// The oldest first.
    pub before_resets: Vec<KeysBeforeReset>,
}

/// The keys that were stored before one `--reset-model`. They still protect the events of all other models.
pub struct KeysBeforeReset {
    pub keys: HashMap<IdHash, u32>,
    /// The models of that reset and of all later ones.
    pub reset_models: BTreeSet<String>,
    pub reset_uptime: Millis,
}

impl IdempotencyKeyStore {
    /// Returns the checksum of the body that was stored under `key`. `None` if none was since the last reset of a model.
    pub fn get(&self, key: &IdHash) -> Option<u32> {
        self.current_generation.get(key).or_else(|| self.previous_generation.get(key)).copied()
    }

    /// Adds `key` to the current generation.
    pub fn insert(&mut self, key: IdempotencyKey) {
        self.current_generation.insert(key.key_hash, key.body_checksum);
    }

    /// The models that were reset since the request `key` was last stored. `None` if it was not stored before a reset.
    pub fn find_models_reset_since(&self, key: IdempotencyKey) -> Option<&BTreeSet<String>> {
        let stored =
            self.before_resets.iter().rfind(|stored| stored.keys.get(&key.key_hash) == Some(&key.body_checksum))?;
        Some(&stored.reset_models)
    }

    /// Ends the protection that the stored keys give to the events of `models`, whose state is discarded at `uptime`.
    pub fn reset_models(&mut self, models: &[String], uptime: Millis) {
        if models.is_empty() {
            return;
        }
        let mut keys = std::mem::take(&mut self.previous_generation);
        keys.extend(std::mem::take(&mut self.current_generation));
        self.before_resets.push(KeysBeforeReset { keys, reset_models: BTreeSet::new(), reset_uptime: uptime });
        for stored in &mut self.before_resets {
            stored.reset_models.extend(models.iter().cloned());
        }
    }

    /// Starts a new generation if the current one is full or a day old at `uptime`, which drops the previous one.
    pub fn expire_keys(&mut self, uptime: Millis) {
        if uptime - self.generation_start_uptime >= DAY || self.current_generation.len() >= MAX_KEYS_PER_GENERATION {
            self.previous_generation = std::mem::take(&mut self.current_generation);
            self.generation_start_uptime = uptime;
        }
        self.before_resets.retain(|stored| uptime - stored.reset_uptime < DAY);
    }

    /// The approximate memory of the keys, in bytes.
    pub fn memory_size(&self) -> usize {
        let before_resets: usize = self.before_resets.iter().map(|stored| stored.keys.capacity()).sum();
        (self.current_generation.capacity() + self.previous_generation.capacity() + before_resets) * BYTES_PER_KEY
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: IdempotencyKey = IdempotencyKey { key_hash: [1, 2, 3], body_checksum: 42 };

    #[test]
    fn key_expires_at_second_rotation() {
        let mut store = IdempotencyKeyStore::default();
        store.expire_keys(DAY - 1);
        store.insert(KEY);
        for uptime in [DAY, 2 * DAY - 1] {
            store.expire_keys(uptime);
            assert_eq!(store.get(&KEY.key_hash), Some(42));
        }
        store.expire_keys(2 * DAY);
        assert_eq!(store.get(&KEY.key_hash), None);
    }

    #[test]
    fn key_accumulates_reset_models_and_expires_a_day_after_first_reset() {
        let mut store = IdempotencyKeyStore::default();
        store.insert(KEY);
        store.reset_models(&[], 0);
        assert_eq!(store.get(&KEY.key_hash), Some(42));

        store.reset_models(&["a".into()], 10);
        store.reset_models(&["b".into()], 20);
        store.expire_keys(DAY + 9);
        assert_eq!(store.get(&KEY.key_hash), None);
        assert_eq!(store.find_models_reset_since(KEY), Some(&BTreeSet::from(["a".into(), "b".into()])));
        assert_eq!(store.find_models_reset_since(IdempotencyKey { body_checksum: 0, ..KEY }), None);

        store.expire_keys(DAY + 10);
        assert_eq!(store.find_models_reset_since(KEY), None);
    }
}
