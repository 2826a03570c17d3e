//! Small pages of packed events, cut from large allocations so that they can use the kernel's huge pages.

use super::packed_event::{MAX_EVENT_WORDS, USUAL_EVENT_WORDS};
use crate::util::prefetch::prefetch;
use crate::util::system::request_huge_pages;

const PAGE_WORDS: u32 = 256;
const CACHE_LINE_WORDS: usize = 8;
/// 32 MiB. Memory becomes resident only when it is written.
const SLAB_WORDS: usize = 1 << 22;
/// A small input stays below this many words, and needs no huge page.
const SMALL_INPUT_WORDS: usize = 1 << 17;
/// Half of what the address of a word can cover.
pub(super) const MAX_ARENA_BYTES: usize = (1 << 31) * size_of::<u64>();

/// The pages of one thread.
#[derive(Default)]
pub(super) struct PageArena {
    slabs: Vec<Box<[u64; SLAB_WORDS]>>,
    /// The address of the first word that no page has had.
    end_address: u32,
    free_pages: Vec<u32>,
}

/// A growing sequence of events in a [`PageArena`]. No event spans two pages.
#[derive(Default)]
pub(super) struct PageList {
    /// For each page but the last, the address after its last event.
    full_pages: Vec<u32>,
    /// The address after the last event, which is never at the end of a page. `None` without a page.
    end_address: Option<u32>,
}

impl PageList {
    fn iter_end_addresses(&self) -> impl Iterator<Item = u32> {
        self.full_pages.iter().copied().chain(self.end_address)
    }

    /// The number of words that the events take.
    pub(super) fn count_words(&self) -> usize {
        self.iter_end_addresses().map(|address| (address % PAGE_WORDS) as usize).sum()
    }
}

impl PageArena {
    /// Appends the first `word_count` of `words` to `list`.
    #[inline(always)]
    pub(super) fn push_event(&mut self, list: &mut PageList, words: &[u64; MAX_EVENT_WORDS], word_count: usize) {
        let address = match list.end_address {
            Some(address) if address % PAGE_WORDS < PAGE_WORDS - word_count.max(USUAL_EVENT_WORDS) as u32 => address,
            _ => self.append_page(list),
        };
        list.end_address = Some(address + word_count as u32);
        let (slab, offset) = (&mut self.slabs[address as usize / SLAB_WORDS], address as usize % SLAB_WORDS);
        // Too many lists grow at once for the hardware to predict the next line of each.
        prefetch(&slab[(offset + USUAL_EVENT_WORDS + CACHE_LINE_WORDS) % SLAB_WORDS]);
        let free_words = &mut slab[offset..];
        // A copy of constant length needs no call.
        free_words[..USUAL_EVENT_WORDS].copy_from_slice(&words[..USUAL_EVENT_WORDS]);
        for index in USUAL_EVENT_WORDS..MAX_EVENT_WORDS {
            if index >= word_count {
                break;
            }
            free_words[index] = words[index];
        }
    }

    /// Ends the last page of `list`, and returns the address of a new one.
    #[inline(never)]
    fn append_page(&mut self, list: &mut PageList) -> u32 {
        list.full_pages.extend(list.end_address);
        self.free_pages.pop().unwrap_or_else(|| {
            if self.end_address as usize == self.slabs.len() * SLAB_WORDS {
                let slab: Box<[u64; SLAB_WORDS]> = vec![0; SLAB_WORDS].try_into().expect("the length is SLAB_WORDS");
                request_huge_pages(&slab[if self.slabs.is_empty() { SMALL_INPUT_WORDS } else { 0 }..]);
                self.slabs.push(slab);
            }
            self.end_address += PAGE_WORDS;
            self.end_address - PAGE_WORDS
        })
    }

    /// The words of the page in which `end_address` lies, up to that address.
    fn get_page(&self, end_address: u32) -> &[u64] {
        let end = end_address as usize % SLAB_WORDS;
        &self.slabs[end_address as usize / SLAB_WORDS][end - end % PAGE_WORDS as usize..end]
    }

    /// Iterates over the events of each page of `list`.
    pub(super) fn iter_pages(&self, list: &PageList) -> impl Iterator<Item = &[u64]> {
        list.iter_end_addresses().enumerate().map(|(index, end_address)| {
            if let Some(&next_end_address) = list.full_pages.get(index + 1) {
                self.get_page(next_end_address).iter().step_by(CACHE_LINE_WORDS).for_each(prefetch);
            }
            self.get_page(end_address)
        })
    }

    /// Makes the pages of `list` available for reuse.
    pub(super) fn free_pages(&mut self, list: PageList) {
        self.free_pages.extend(list.iter_end_addresses().map(|address| address - address % PAGE_WORDS));
    }

    /// The size of the pages in use, in bytes.
    pub(super) fn memory_size(&self) -> usize {
        (self.end_address as usize - self.free_pages.len() * PAGE_WORDS as usize) * size_of::<u64>()
    }
}
