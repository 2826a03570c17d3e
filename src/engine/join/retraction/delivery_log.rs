//! The recent deliveries, by which the join tells a resent file from another file that repeats some of its events.

use std::collections::BTreeMap;

use super::copies::CopyTracking;
use crate::types::event::{Event, EventBatch, NO_CLASS};
use crate::types::retraction::DeliveryId;
use crate::util::time::Millis;

/// At least this many of the latest requests are known, and at most twice as many.
const REQUEST_CAPACITY: usize = 1024;
/// The same for the blocks of backfills, which live traffic must not displace.
const BACKFILL_CAPACITY: usize = 8192;

/// What is known of one delivery.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub summary: PairSummary,
    /// No event met an earlier one of its id, so each pair is exactly what its row says.
    pub is_exclusive: bool,
    pub is_retracted: bool,
}

/// Describes the events of a batch that have both a prediction and an outcome.
#[derive(Clone, Copy)]
pub struct PairSummary {
    /// Of the decoded events without their ingestion times. It changes if the config decodes them differently.
    pub checksum: u32,
    /// The time of those that have none of their own; 0 if there are none.
    pub ingestion_time: Millis,
}

impl PairSummary {
    /// Summarizes `batch`.
    pub fn from_batch(batch: &EventBatch) -> Self {
        let mut ingestion_time = 0;
        let mut hash = 0_u64;
        for event in batch.events.iter().filter(|event| event.predicted != NO_CLASS && event.actual != NO_CLASS) {
            let mut event = *event;
            if event.has_flag(Event::HAS_INGESTION_TIME) {
                ingestion_time = std::mem::take(&mut event.time);
            }
            // Summing the words first leaves one multiplication per event.
            let words = bytemuck::cast_slice::<_, u64>(std::slice::from_ref(&event)).iter().zip(0..);
            let sum = words.fold(0_u64, |sum, (word, index)| sum.wrapping_add(word.rotate_left(7 * index)));
            hash = (hash.rotate_left(29) ^ sum).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        if hash == 0 {
            return Self { checksum: 0, ingestion_time };
        }
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&hash.to_le_bytes());
        hasher.update(&batch.origin.as_ref().and_then(|origin| origin.known_at).unwrap_or(0).to_le_bytes());
        for value in batch.models.iter().flat_map(|model| model.segments.iter().flatten()) {
            hasher.update(value.as_bytes());
        }
        Self { checksum: hasher.finalize(), ingestion_time }
    }
}

/// A bounded map from the value of a [`DeliveryId`] to its delivery.
#[derive(Clone, Default)]
pub struct DeliveryLog {
    /// The current generation, and the previous one, which is dropped when the current one is full.
    pub requests: [BTreeMap<u64, Delivery>; 2],
    pub backfills: [BTreeMap<u64, Delivery>; 2],
}

impl DeliveryLog {
    /// `None` if the delivery never arrived, or is no longer among the latest.
    pub fn get(&self, id: DeliveryId) -> Option<Delivery> {
        let generations = if id.is_backfill() { &self.backfills } else { &self.requests };
        generations.iter().find_map(|generation| generation.get(&id.0)).copied()
    }

    /// Stores `delivery` as the latest.
    pub fn insert(&mut self, id: DeliveryId, delivery: Delivery) {
        let ([current, previous], capacity) = if id.is_backfill() {
            (&mut self.backfills, BACKFILL_CAPACITY)
        } else {
            (&mut self.requests, REQUEST_CAPACITY)
        };
        if current.len() == capacity {
            *previous = std::mem::take(current);
        }
        current.insert(id.0, delivery);
    }

    /// How the events of the delivery `id` count if it arrives now. `id` is `None` for Kafka's records.
    pub fn get_copy_tracking(&self, id: Option<DeliveryId>) -> CopyTracking {
        match id.and_then(|id| self.get(id)) {
            Some(delivery) if !delivery.is_retracted => CopyTracking::RepeatedDelivery,
            _ => CopyTracking::NewDelivery,
        }
    }

    /// Records that `batch` has been joined as the delivery `id`. `has_duplicates` says that an event met an earlier one.
    pub fn record_delivery(&mut self, id: DeliveryId, batch: &EventBatch, has_duplicates: bool) {
        let summary = PairSummary::from_batch(batch);
        let is_exclusive = match self.get(id).filter(|earlier| !earlier.is_retracted) {
            Some(earlier) => earlier.is_exclusive && earlier.summary.checksum == summary.checksum,
            None => !has_duplicates,
        };
        self.insert(id, Delivery { summary, is_exclusive, is_retracted: false });
    }

    /// In bytes, with B-tree nodes taken as two thirds full.
    pub fn memory_size(&self) -> usize {
        let entry_count: usize = self.requests.iter().chain(&self.backfills).map(BTreeMap::len).sum();
        entry_count * size_of::<(u64, Delivery)>() * 3 / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_displace_older_requests_but_no_backfill() {
        let mut log = DeliveryLog::default();
        let backfill_id = DeliveryId::new(0, true);
        log.record_delivery(backfill_id, &EventBatch::default(), false);
        let request_ids =
            Vec::from_iter((0..=2 * REQUEST_CAPACITY as u64).map(|index| DeliveryId::new(2 * index, false)));
        for &id in &request_ids {
            log.record_delivery(id, &EventBatch::default(), false);
        }
        let ids = [backfill_id, request_ids[REQUEST_CAPACITY - 1], request_ids[REQUEST_CAPACITY]];
        assert_eq!(ids.map(|id| log.get(id).is_some()), [true, false, true]);
    }
}
