//! The events that one thread has read, in hash partitions by model and id: the first phase of a Grace hash join.

use std::io;
use std::sync::Arc;

use super::packed_event::{PackedEvent, iter_event_offsets, pack_event};
use super::page_arena::{PageArena, PageList};
use crate::engine::{SpillFile, SpillStore, compute_shard_index};
use crate::types::event::Event;

/// The number of partitions that a model has from each number of events on. A partition should fit a core's cache when it
/// is joined, and so should the last page of every partition while they are written.
const PARTITION_COUNTS: [(usize, usize); 3] = [(0, 1), (1 << 14, 16), (1 << 17, 128)];
/// The size at which consecutive pages are written to a spill file as one chunk.
const CHUNK_WORDS: usize = 1 << 15;
/// This many consecutive events without an id go to one partition.
const UNKEYED_RUN_LENGTH: usize = 64;

/// The number of partitions for a model with `event_count` events.
pub(super) fn choose_partition_count(event_count: usize) -> usize {
    PARTITION_COUNTS.iter().rfind(|&&(min_event_count, _)| event_count >= min_event_count).map_or(1, |entry| entry.1)
}

/// One thread's events.
#[derive(Default)]
pub(super) struct EventStore {
    arena: PageArena,
    /// By model index.
    models: Vec<ModelEvents>,
    spill_files: Vec<Arc<dyn SpillFile>>,
}

#[derive(Default)]
struct ModelEvents {
    /// Empty until the first event.
    partitions: Vec<Partition>,
    event_count: usize,
}

/// Events in the order in which they were added.
#[derive(Default)]
struct Partition {
    pages: PageList,
    /// These precede `pages`.
    spilled_chunks: Vec<SpilledChunk>,
}

struct SpilledChunk {
    /// An index into [`EventStore::spill_files`].
    file_index: u32,
    page: u32,
    word_count: u32,
}

impl EventStore {
    /// Prepares for events of the model `model_index`. Call it before each batch, since it adds partitions as they fill.
    #[inline]
    pub(super) fn reserve_model(&mut self, model_index: usize) {
        let partition_count = choose_partition_count(self.count_model_events(model_index));
        if self.models.get(model_index).is_none_or(|model| model.partitions.len() < partition_count) {
            self.ensure_partition_count(model_index, partition_count);
        }
    }

    /// Appends `events`, which came from the input block `block_index`. Their own model indexes are ignored.
    #[inline(always)]
    pub(super) fn push_events(&mut self, model_index: usize, events: &[Event], block_index: u32) {
        let ModelEvents { partitions, event_count } = &mut self.models[model_index];
        let partitions = &mut partitions[..];
        for (event, position) in events.iter().zip(*event_count..) {
            let partition_index = if event.has_flag(Event::HAS_ID) {
                compute_shard_index(event.id, partitions.len())
            } else {
                (position / UNKEYED_RUN_LENGTH) & (partitions.len() - 1)
            };
            let pages = &mut partitions[partition_index].pages;
            pack_event(
                event,
                block_index,
                #[inline(always)]
                |words, word_count| self.arena.push_event(pages, words, word_count),
            );
        }
        *event_count += events.len();
    }

    /// Divides the model's events into `partition_count` partitions, unless it has that many or more.
    pub(super) fn ensure_partition_count(&mut self, model_index: usize, partition_count: usize) {
        if self.models.len() <= model_index {
            self.models.resize_with(model_index + 1, ModelEvents::default);
        }
        if self.models[model_index].partitions.len() >= partition_count {
            return;
        }
        let partitions = std::iter::repeat_with(Partition::default).take(partition_count).collect();
        let old = std::mem::replace(&mut self.models[model_index], ModelEvents { partitions, event_count: 0 });
        let mut words = Vec::new();
        for partition in old.partitions {
            words.clear();
            self.visit_partition(&partition, &mut |chunk| words.extend_from_slice(chunk));
            self.arena.free_pages(partition.pages);
            for event in iter_event_offsets(&words).map(|offset| PackedEvent::new(&words, offset)) {
                self.push_events(model_index, &[event.unpack()], event.get_block_index() as u32);
            }
        }
    }

    /// The number of events of the model, in memory and on disk.
    pub(super) fn count_model_events(&self, model_index: usize) -> usize {
        self.models.get(model_index).map_or(0, |model| model.event_count)
    }

    fn find_partition(&self, model_index: usize, partition_index: usize) -> Option<&Partition> {
        self.models.get(model_index)?.partitions.get(partition_index)
    }

    /// The number of words of one partition, in memory and on disk.
    pub(super) fn count_partition_words(&self, model_index: usize, partition_index: usize) -> usize {
        self.find_partition(model_index, partition_index).map_or(0, |partition| {
            partition.pages.count_words()
                + partition.spilled_chunks.iter().map(|chunk| chunk.word_count as usize).sum::<usize>()
        })
    }

    /// Passes the events of one partition to `visit`, in order, and in chunks of complete events.
    pub(super) fn for_each_chunk(&self, model_index: usize, partition_index: usize, visit: &mut dyn FnMut(&[u64])) {
        if let Some(partition) = self.find_partition(model_index, partition_index) {
            self.visit_partition(partition, visit);
        }
    }

    fn visit_partition(&self, partition: &Partition, visit: &mut dyn FnMut(&[u64])) {
        for chunk in &partition.spilled_chunks {
            visit(&bytemuck::pod_collect_to_vec(&self.spill_files[chunk.file_index as usize].read_page(chunk.page)));
        }
        self.arena.iter_pages(&partition.pages).for_each(visit);
    }

    /// Moves all events in memory to a new file of `spill_store`, if they take more than `max_bytes`.
    ///
    /// After an error, the store must not be read.
    pub(super) fn spill_if_over_budget(&mut self, spill_store: &dyn SpillStore, max_bytes: usize) -> io::Result<()> {
        if self.arena.memory_size() <= max_bytes {
            return Ok(());
        }
        let file_index = self.spill_files.len() as u32;
        let mut words: Vec<u64> = Vec::new();
        let file = spill_store.write_file(&mut |write_page| {
            for Partition { pages, spilled_chunks } in self.models.iter_mut().flat_map(|model| &mut model.partitions) {
                let mut unwritten_count = pages.count_words();
                for page in self.arena.iter_pages(pages) {
                    words.extend_from_slice(page);
                    unwritten_count -= page.len();
                    if words.len() >= CHUNK_WORDS || unwritten_count == 0 {
                        let page = write_page(bytemuck::cast_slice(&words))?;
                        spilled_chunks.push(SpilledChunk { file_index, page, word_count: words.len() as u32 });
                        words.clear();
                    }
                }
                self.arena.free_pages(std::mem::take(pages));
            }
            Ok(())
        })?;
        self.spill_files.push(file);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::join::spill::store::MemorySpillStore;
    use crate::engine::test_support::create_prediction_event;

    #[test]
    fn each_event_stays_in_order_in_the_partition_of_its_id_through_growth_and_spills() {
        const EVENT_COUNT: usize = 140_000;
        let mut rng = fastrand::Rng::with_seed(1);
        let mut store = EventStore::default();
        for index in 0..EVENT_COUNT {
            if index % 1000 == 0 {
                store.reserve_model(3);
                store.spill_if_over_budget(&MemorySpillStore, 300_000).unwrap();
            }
            let (id, value) = ([0, 0, rng.u32(..)], if rng.bool() { index as f64 } else { 0.0 });
            let event = Event { id, time: index as i64, value, ..create_prediction_event(1, 0, 1) };
            store.push_events(3, &[event], 0);
        }
        assert!(store.spill_files.len() > 10);
        let partition_count = choose_partition_count(store.count_model_events(3));
        assert_eq!(partition_count, 128);
        let mut event_count = 0;
        for partition_index in 0..partition_count {
            let mut words = Vec::new();
            store.for_each_chunk(3, partition_index, &mut |chunk| words.extend_from_slice(chunk));
            assert_eq!(words.len(), store.count_partition_words(3, partition_index));
            let events =
                Vec::from_iter(iter_event_offsets(&words).map(|offset| PackedEvent::new(&words, offset).unpack()));
            assert!(events.is_sorted_by(|earlier, later| earlier.time < later.time));
            assert!(events.iter().all(|event| compute_shard_index(event.id, partition_count) == partition_index));
            assert!(events.iter().all(|event| event.value == 0.0 || event.value == event.time as f64));
            event_count += events.len();
        }
        assert_eq!(event_count, EVENT_COUNT);
    }
}
