//! A FIFO queue of requests or responses, with an index by exchange key and a running size.

use std::collections::{BTreeMap, BTreeSet};

use super::ArrivalTime;
use crate::decode::ExchangeMessage;
use crate::types::event::IdHash;

/// A request or response, with its origin and arrival time.
pub struct BufferedMessage<O> {
    pub origin: O,
    pub arrival: ArrivalTime,
    pub message: ExchangeMessage,
}

/// Messages in arrival order, with an index by exchange key.
pub struct MessageBuffer<O> {
    /// By sequence number. Boxed, because the nodes of a tree that grows at one end are half empty.
    pub entries: BTreeMap<u64, Box<BufferedMessage<O>>>,
    /// The exchange key and the sequence number of each entry.
    index: BTreeSet<(IdHash, u64)>,
    size_bytes: usize,
}

impl<O> Default for MessageBuffer<O> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), index: BTreeSet::new(), size_bytes: 0 }
    }
}

impl<O> MessageBuffer<O> {
    /// Appends `entry` as the newest.
    pub fn push_entry(&mut self, entry: BufferedMessage<O>) {
        let sequence_number = self.entries.last_key_value().map_or(0, |(last, _)| last + 1);
        self.size_bytes += entry.message.memory_size();
        self.index.insert((entry.message.key, sequence_number));
        self.entries.insert(sequence_number, Box::new(entry));
    }

    /// The oldest entry with this key.
    pub fn find_entry(&self, key: IdHash) -> Option<&BufferedMessage<O>> {
        self.entries.get(&self.find_sequence_number(key)?).map(Box::as_ref)
    }

    /// Removes the oldest entry with this key.
    pub fn remove_entry(&mut self, key: IdHash) -> Option<BufferedMessage<O>> {
        self.remove_at(self.find_sequence_number(key)?)
    }

    /// The arrival time of the oldest entry; `None` if the buffer is empty.
    pub fn get_oldest_arrival(&self) -> Option<ArrivalTime> {
        self.entries.values().next().map(|entry| entry.arrival)
    }

    /// Removes the oldest entry if `is_due` holds for its arrival time.
    pub fn pop_entry_if(&mut self, is_due: impl Fn(ArrivalTime) -> bool) -> Option<BufferedMessage<O>> {
        let (&sequence_number, _) = self.entries.first_key_value().filter(|(_, entry)| is_due(entry.arrival))?;
        self.remove_at(sequence_number)
    }

    /// Removes the oldest entry if the buffer exceeds `capacity_bytes`. The newest entry stays, whatever its size.
    pub fn evict_entry(&mut self, capacity_bytes: usize) -> Option<BufferedMessage<O>> {
        let is_over_capacity = self.size_bytes > capacity_bytes && self.entries.len() > 1;
        self.pop_entry_if(|_| is_over_capacity)
    }

    /// Returns all entries in arrival order.
    pub fn into_entries(self) -> impl Iterator<Item = BufferedMessage<O>> {
        self.entries.into_values().map(|entry| *entry)
    }

    /// The approximate memory of the messages, in bytes.
    pub fn memory_size(&self) -> usize {
        self.size_bytes
    }

    fn find_sequence_number(&self, key: IdHash) -> Option<u64> {
        self.index.range((key, 0)..=(key, u64::MAX)).next().map(|&(_, sequence_number)| sequence_number)
    }

    fn remove_at(&mut self, sequence_number: u64) -> Option<BufferedMessage<O>> {
        let entry = self.entries.remove(&sequence_number)?;
        self.index.remove(&(entry.message.key, sequence_number));
        self.size_bytes -= entry.message.memory_size();
        Some(*entry)
    }
}
