//! Groups the events of one partition by id, and sets apart the ids whose events may repeat or correct each other.

use super::packed_event::{PackedEvent, iter_event_offsets};

/// The value of an unused entry of the hash table, and of [`IdGroup::outcome_offset`] without a separate outcome.
const NO_ENTRY: u32 = u32::MAX;

/// The offsets of the events of an id that has at most one prediction and one outcome.
#[derive(Clone, Copy)]
pub(super) struct IdGroup {
    /// The event with the prediction, or else the only event. [`NO_ENTRY`] once the id has become irregular.
    first_offset: u32,
    outcome_offset: u32,
    /// An event with the id.
    id_offset: u32,
}

/// The groups of one partition. Its buffers are reused for the next.
#[derive(Default)]
pub(super) struct IdGroups {
    /// Open addressing with linear probing. An entry is an index into `groups`.
    table: Vec<u32>,
    groups: Vec<IdGroup>,
    /// The offsets of the events of all other ids, in no order.
    pub irregular_offsets: Vec<u32>,
}

impl IdGroups {
    /// Replaces the groups with those of the events in `words`, which must be fewer than `u32::MAX` words.
    #[inline(never)]
    pub(super) fn group_events(&mut self, words: &[u64]) {
        let Self { table, groups, irregular_offsets } = self;
        table.clear();
        // At a low load factor, few probes meet another id, each of which costs a branch misprediction.
        table.resize(words.len().next_power_of_two(), NO_ENTRY);
        groups.clear();
        irregular_offsets.clear();
        let mask = table.len() - 1;
        for offset in iter_event_offsets(words) {
            let event = PackedEvent::new(words, offset);
            let offset = offset as u32;
            let new_group = IdGroup { first_offset: offset, outcome_offset: NO_ENTRY, id_offset: offset };
            if !event.has_id() {
                groups.push(new_group);
                continue;
            }
            let mut position = event.get_id()[0] as usize & mask;
            loop {
                let Some(group) = groups.get_mut(table[position] as usize) else {
                    table[position] = groups.len() as u32;
                    groups.push(new_group);
                    break;
                };
                let other = PackedEvent::new(words, group.id_offset as usize);
                if other.get_id() == event.get_id() {
                    let is_single = group.first_offset != NO_ENTRY && group.outcome_offset == NO_ENTRY;
                    if is_single && !other.has_outcome() && !event.has_prediction() {
                        group.outcome_offset = offset;
                    } else if is_single && !other.has_prediction() && !event.has_outcome() {
                        group.outcome_offset = std::mem::replace(&mut group.first_offset, offset);
                    } else {
                        let offsets = [group.first_offset, group.outcome_offset, offset];
                        irregular_offsets.extend(offsets.into_iter().filter(|&offset| offset != NO_ENTRY));
                        group.first_offset = NO_ENTRY;
                        group.outcome_offset = NO_ENTRY;
                    }
                    break;
                }
                position = (position + 1) & mask;
            }
        }
    }

    /// For each regular id, the offset of its prediction or only event, and that of its separate outcome.
    #[inline(always)]
    pub(super) fn iter_groups(&self) -> impl Iterator<Item = (usize, Option<usize>)> {
        let groups = self.groups.iter().filter(|group| group.first_offset != NO_ENTRY);
        groups.map(|group| {
            (group.first_offset as usize, (group.outcome_offset != NO_ENTRY).then_some(group.outcome_offset as usize))
        })
    }
}
