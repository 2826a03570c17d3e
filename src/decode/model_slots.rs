//! Limits the number of model names that decoders admit.

use std::collections::HashMap;

use crate::config::MAX_MODELS;

/// An admitted name that the engine has not stored keeps its slot for this many calls of [`ModelSlots::synchronize_models`],
/// about a minute, since its request may still be queued.
const PENDING_SYNC_COUNT: u8 = 240;

/// The admitted model names. Each maps to the number of further synchronizations that it survives without being stored,
/// which is 0 once the engine has stored it.
pub(crate) struct ModelSlots(HashMap<String, u8>);

impl ModelSlots {
    /// Creates a slot for each of `stored_models`.
    pub(crate) fn new<'a>(stored_models: impl Iterator<Item = &'a str>) -> Self {
        Self(stored_models.map(|name| (name.to_owned(), 0)).collect())
    }

    /// Reserves a slot for `model` unless it has one. Returns false if all [`MAX_MODELS`] slots are in use.
    pub(crate) fn admit_model(&mut self, model: &str) -> bool {
        if !self.0.contains_key(model) {
            if self.0.len() >= MAX_MODELS {
                return false;
            }
            self.0.insert(model.to_owned(), PENDING_SYNC_COUNT);
        }
        true
    }

    /// Keeps a slot for each of `stored_models`, and frees those of expired models and of refused requests.
    pub(crate) fn synchronize_models<'a>(&mut self, stored_models: impl Iterator<Item = &'a str>) {
        for name in stored_models {
            match self.0.get_mut(name) {
                Some(remaining) => *remaining = 1,
                None => _ = self.0.insert(name.to_owned(), 1),
            }
        }
        self.0.retain(|_, remaining| *remaining > 0);
        for remaining in self.0.values_mut() {
            *remaining -= 1;
        }
    }
}
