//! An event packed into 3 to 8 words, the form in which `eval` holds its input.
//!
//! | Word | Content |
//! |---|---|
//! | 0, 1 | The id; then the flags, the number of words and the index of the input block |
//! | 2 | 44 bits of time, then the predicted and the actual class, each plus 1 |
//! | 3 | The score, and the codes of dimensions 0 and 1 |
//! | 4 to 7 | The value; the codes of dimensions 2 to 5; the weight; the codes of dimensions 6 and 7 |
//!
//! A field's default is stored as 0, and trailing words that are 0 are left out. So an outcome usually takes 24 bytes, and
//! a prediction 32.

use crate::types::event::{Event, IdHash, NO_CLASS, NO_SEGMENT};
use crate::types::model::ClassIndex;
use crate::types::score::Score;
use crate::util::time::{MIN_TIMESTAMP, Millis};

pub(super) const MIN_EVENT_WORDS: usize = 3;
/// An event without a value, a weight or a second segment has at most this many words.
pub(super) const USUAL_EVENT_WORDS: usize = 4;
const MAX_PLAIN_EVENT_WORDS: usize = 6;
pub(super) const MAX_EVENT_WORDS: usize = 8;

const CLASS_BITS: u32 = 10;
const FLAG_BITS: u32 = 5;
const WORD_COUNT_BITS: u32 = 4;
const BLOCK_INDEX_SHIFT: u32 = FLAG_BITS + WORD_COUNT_BITS;
/// Later blocks share this index.
pub(super) const MAX_BLOCK_INDEX: usize = (u32::MAX >> BLOCK_INDEX_SHIFT) as usize;
const DEFAULT_WEIGHT_BITS: u64 = 1_f64.to_bits();

#[inline(always)]
fn join_halves(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << u32::BITS
}

#[inline(always)]
fn split_halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> u32::BITS) as u32]
}

/// Passes the words of `event` without its model to `store`, with the number of them that must be stored.
///
/// `store` is inlined twice, so that the usual event's words stay in registers.
#[inline(always)]
pub(super) fn pack_event(event: &Event, block_index: u32, mut store: impl FnMut(&[u64; MAX_EVENT_WORDS], usize)) {
    let codes: [u32; 4] = bytemuck::cast(event.segments);
    let [predicted, actual] = [event.predicted, event.actual].map(|class| u64::from(class.wrapping_add(1)));
    let mut words = [
        join_halves(event.id[0], event.id[1]),
        0,
        (((event.time - MIN_TIMESTAMP) as u64) << CLASS_BITS | predicted) << CLASS_BITS | actual,
        join_halves(event.score.0, codes[0]),
        event.value.to_bits(),
        join_halves(codes[1], codes[2]),
        event.weight.to_bits() ^ DEFAULT_WEIGHT_BITS,
        codes[3].into(),
    ];
    let pack_second_word = |word_count: usize| {
        let tag = block_index << BLOCK_INDEX_SHIFT | (word_count as u32) << FLAG_BITS | u32::from(event.flags);
        join_halves(event.id[2], tag)
    };
    let [first, _, third, score, value, middle_codes, weight, last_codes] = words;
    if value | middle_codes | weight | last_codes == 0 {
        let word_count = MIN_EVENT_WORDS + usize::from(score != 0);
        store(&[first, pack_second_word(word_count), third, score, 0, 0, 0, 0], word_count);
    } else {
        let word_count = MAX_EVENT_WORDS - words.iter().rev().take_while(|&&word| word == 0).count();
        words[1] = pack_second_word(word_count);
        store(&words, word_count);
    }
}

/// Iterates over the offset of each event in `words`, which has only complete events.
#[inline(always)]
pub(super) fn iter_event_offsets(words: &[u64]) -> impl Iterator<Item = usize> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let start = offset;
        offset += get_word_count(*words.get(start + 1)?);
        Some(start)
    })
}

#[inline(always)]
fn get_word_count(second_word: u64) -> usize {
    (split_halves(second_word)[1] >> FLAG_BITS) as usize % (1 << WORD_COUNT_BITS)
}

/// A view of one packed event.
#[derive(Clone, Copy)]
pub(super) struct PackedEvent<'a> {
    head: &'a [u64; MIN_EVENT_WORDS],
    /// The event's other words, and then those of later events.
    tail: &'a [u64],
}

impl<'a> PackedEvent<'a> {
    /// An event must start at `words[offset]`.
    #[inline(always)]
    pub(super) fn new(words: &'a [u64], offset: usize) -> Self {
        let (head, tail) = words[offset..].split_first_chunk().expect("the event is complete");
        Self { head, tail }
    }

    #[inline(always)]
    pub(super) fn get_id(self) -> IdHash {
        let [first, second] = split_halves(self.head[0]);
        [first, second, self.head[1] as u32]
    }

    #[inline(always)]
    fn get_tag(self) -> u32 {
        split_halves(self.head[1])[1]
    }

    #[inline(always)]
    fn get_class(self, shift: u32) -> ClassIndex {
        (((self.head[2] >> shift) % (1 << CLASS_BITS)) as ClassIndex).wrapping_sub(1)
    }

    #[inline(always)]
    pub(super) fn has_prediction(self) -> bool {
        self.get_class(CLASS_BITS) != NO_CLASS
    }

    #[inline(always)]
    pub(super) fn has_outcome(self) -> bool {
        self.get_class(0) != NO_CLASS
    }

    #[inline(always)]
    pub(super) fn has_id(self) -> bool {
        self.get_tag() & u32::from(Event::HAS_ID) != 0
    }

    /// Whether the event has an id and a time, but no weight, no censoring and no code of dimension 6 or 7.
    #[inline(always)]
    pub(super) fn is_plain(self) -> bool {
        self.get_flags() == Event::HAS_ID && get_word_count(self.head[1]) <= MAX_PLAIN_EVENT_WORDS
    }

    /// Like [`Self::unpack`], if [`Self::is_plain`]. The compiler then knows the fields that are absent.
    #[inline(always)]
    pub(super) fn unpack_plain(self) -> Event {
        let mut event = Event { flags: Event::HAS_ID, weight: 1.0, ..self.unpack() };
        event.segments[6..].fill(NO_SEGMENT);
        event
    }

    #[inline(always)]
    fn get_flags(self) -> u16 {
        (self.get_tag() % (1 << FLAG_BITS)) as u16
    }

    /// The index of the input block that had the event.
    #[inline(always)]
    pub(super) fn get_block_index(self) -> usize {
        (self.get_tag() >> BLOCK_INDEX_SHIFT) as usize
    }

    /// Returns the event, with 0 as its model.
    #[inline(always)]
    pub(super) fn unpack(self) -> Event {
        let stored_count = get_word_count(self.head[1]) - MIN_EVENT_WORDS;
        let get_word = |index: usize| if index < stored_count { self.tail[index] } else { 0 };
        let [value, middle_codes, weight, last_codes] =
            if stored_count > 1 { [1, 2, 3, 4].map(get_word) } else { [0; 4] };
        let [score, first_codes] = split_halves(get_word(0));
        let [second_codes, third_codes] = split_halves(middle_codes);
        Event {
            id: self.get_id(),
            model: 0,
            flags: self.get_flags(),
            time: (self.head[2] >> (2 * CLASS_BITS)) as Millis + MIN_TIMESTAMP,
            predicted: self.get_class(CLASS_BITS),
            actual: self.get_class(0),
            score: Score(score),
            segments: bytemuck::cast([first_codes, second_codes, third_codes, last_codes as u32]),
            weight: f64::from_bits(weight ^ DEFAULT_WEIGHT_BITS),
            value: f64::from_bits(value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::model::{MAX_CLASSES, MAX_DIMENSIONS};
    use crate::util::time::MAX_TIMESTAMP;

    #[test]
    fn every_field_survives_packing() {
        let mut rng = fastrand::Rng::with_seed(1);
        let classes = [NO_CLASS, 0, 1, MAX_CLASSES as ClassIndex - 1];
        for _ in 0..2000 {
            let dimension_count = rng.usize(..=MAX_DIMENSIONS);
            let event = Event {
                id: [rng.u32(..), rng.u32(..), rng.u32(..)],
                model: 0,
                flags: if rng.bool() { Event::HAS_ID } else { rng.u16(..2 * Event::ROW_ID) },
                time: rng.choice([MIN_TIMESTAMP, -1, 0, 1_700_000_000_123, MAX_TIMESTAMP]).unwrap(),
                predicted: rng.choice(classes).unwrap(),
                actual: rng.choice(classes).unwrap(),
                score: if rng.bool() { Score(rng.u32(..)) } else { Score::NONE },
                segments: std::array::from_fn(|dimension| if dimension < dimension_count { rng.u16(..) } else { 0 }),
                weight: rng.choice([1.0, 1.0, 0.0, 2.5]).unwrap(),
                value: rng.choice([0.0, 0.0, 7.25]).unwrap(),
            };
            let mut sequence = Vec::new();
            pack_event(&event, MAX_BLOCK_INDEX as u32, |words, word_count| sequence = words[..word_count].repeat(2));
            let word_count = sequence.len() / 2;
            assert_eq!(Vec::from_iter(iter_event_offsets(&sequence)), [0, word_count]);
            let packed = PackedEvent::new(&sequence, word_count);
            assert_eq!(bytemuck::bytes_of(&packed.unpack()), bytemuck::bytes_of(&event), "{event:?}");
            assert_eq!(packed.get_block_index(), MAX_BLOCK_INDEX);
            let keeps_all_fields = bytemuck::bytes_of(&packed.unpack_plain()) == bytemuck::bytes_of(&event);
            assert_eq!(packed.is_plain(), keeps_all_fields, "{event:?}");
        }
    }
}
