//! Decides whether the writer stores a batch, acknowledges it as a duplicate, or refuses it.

use std::collections::HashMap;
use std::sync::Arc;

use super::memory_budget::MemoryUsage;
use super::shared::SharedState;
use crate::source::write_batch::{IdempotencyKey, IngestError, WriteBatch};
use crate::types::event::{IdHash, NO_CLASS};

/// The result for a batch that is not refused.
pub(super) enum Admission {
    New,
    /// The batch was stored before, under the same `Idempotency-Key`.
    Duplicate,
}

/// Checks the batches of one group commit, in order.
pub(super) struct AdmissionControl<'a> {
    shared: &'a SharedState,
    memory: &'a MemoryUsage,
    spill_error: Option<&'a str>,
    /// The body checksums of the admitted batches that have not been applied to the state, by key hash.
    pending_keys: HashMap<IdHash, u32>,
}

impl<'a> AdmissionControl<'a> {
    /// `spill_error` is the error of the last spill, which is reported in place of the memory limit.
    ///
    /// `unapplied_keys` are in the log, but not yet in the state.
    pub(super) fn new(
        shared: &'a SharedState,
        memory: &'a MemoryUsage,
        spill_error: Option<&'a str>,
        unapplied_keys: &[IdempotencyKey],
    ) -> Self {
        let pending_keys = unapplied_keys.iter().map(|key| (key.key_hash, key.body_checksum)).collect();
        Self { shared, memory, spill_error, pending_keys }
    }

    /// Checks `batch`. If it was stored before a model was reset, only the events of the reset models are retained.
    pub(super) fn admit_batch(&mut self, batch: &mut WriteBatch) -> Result<Admission, IngestError> {
        if !Arc::ptr_eq(&batch.decode_context, &self.shared.decode_context.borrow()) {
            return Err(IngestError::ConfigChanged);
        }
        if self.is_duplicate(batch)? {
            return Ok(Admission::Duplicate);
        }
        if !self.shared.has_capacity_for_sources(batch) {
            return Err(IngestError::TooManySources);
        }
        if !self.has_memory_for(batch) {
            return Err(self.spill_error.map_or(IngestError::MemoryLimit, |error| IngestError::Spill(error.into())));
        }
        if let Some(key) = batch.idempotency_key {
            self.pending_keys.insert(key.key_hash, key.body_checksum);
        }
        Ok(Admission::New)
    }

    fn is_duplicate(&self, batch: &mut WriteBatch) -> Result<bool, IngestError> {
        let Some(key) = batch.idempotency_key else { return Ok(false) };
        let state = self.shared.read_state();
        let stored_keys = &state.idempotency_keys;
        match self.pending_keys.get(&key.key_hash).copied().or_else(|| stored_keys.get(&key.key_hash)) {
            Some(checksum) if checksum == key.body_checksum => Ok(true),
            Some(_) => Err(IngestError::IdempotencyKeyReused),
            None => Ok(stored_keys.find_models_reset_since(key).is_some_and(|models| !batch.retain_models(models))),
        }
    }

    fn has_memory_for(&self, batch: &WriteBatch) -> bool {
        if self.memory.accepts_predictions() || batch.get_retraction().is_some() {
            return true;
        }
        let mut events = batch.source_batches.iter().flat_map(|source_batch| &source_batch.batch.events);
        !batch.has_exchanges() && events.all(|event| event.predicted == NO_CLASS && self.memory.accepts_outcomes())
    }
}
