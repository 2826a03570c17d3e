//! Compact encodings of vectors of fixed-size records, for `#[serde(with = "...")]`.

/// Stores a vector of fixed-size values as its bytes.
pub(crate) mod plain_bytes {
    use bytemuck::Pod;
    use serde::{Deserializer, Serializer, de::Error};

    const _: () = assert!(cfg!(target_endian = "little"), "the stored format is little-endian");

    pub(crate) fn serialize<T: Pod, S: Serializer>(values: &[T], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(values))
    }

    pub(crate) fn deserialize<'de, T: Pod, List, D: Deserializer<'de>>(deserializer: D) -> Result<List, D::Error>
    where
        List: From<Vec<T>> + std::ops::Deref<Target = [T]>,
    {
        let bytes: std::borrow::Cow<[u8]> = serde_bytes::deserialize(deserializer)?;
        if !bytes.len().is_multiple_of(size_of::<T>()) {
            return Err(D::Error::custom("a list of records ends inside a record"));
        }
        Ok(bytemuck::pod_collect_to_vec(&bytes).into())
    }
}

/// Stores events in chunks. A chunk has a count of 32-bit words, and that many leading words of each event.
/// The omitted words equal those of `DEFAULT_WORDS`.
pub(crate) mod trimmed {
    use std::borrow::Cow;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    use bytemuck::Pod;

    use crate::types::event::Event;

    /// Chunks are small, since a trimmed copy of a whole large batch would add 50% to its memory.
    const EVENTS_PER_CHUNK: usize = 1024;
    const EVENT_WORD_COUNT: usize = size_of::<Event>() / size_of::<u32>();
    /// The words of an event up to and including the first segment code after the version.
    const PREFIX_WORD_COUNT: usize = 9;
    /// An event with a weight of 1, and zeros in all other fields.
    const DEFAULT_WORDS: [u32; EVENT_WORD_COUNT] = {
        let mut words = [0; EVENT_WORD_COUNT];
        let weight_index = std::mem::offset_of!(Event, weight) / size_of::<u32>();
        words[weight_index + 1] = (1_f64.to_bits() >> u32::BITS) as u32;
        words
    };

    /// The number of words stored for each event, and the bytes of those words.
    #[derive(Serialize, Deserialize)]
    struct EncodedEventChunk<'e>(usize, #[serde(borrow, with = "serde_bytes")] Cow<'e, [u8]>);

    impl<'e> EncodedEventChunk<'e> {
        fn from_events<Record: Pod>(events: &'e [Record]) -> Self {
            let event_words: &[[u32; EVENT_WORD_COUNT]] = bytemuck::cast_slice(events);
            if event_words.iter().any(|words| words[PREFIX_WORD_COUNT..] != DEFAULT_WORDS[PREFIX_WORD_COUNT..]) {
                return Self(EVENT_WORD_COUNT, Cow::Borrowed(bytemuck::cast_slice(event_words)));
            }
            let mut prefixes = Vec::with_capacity(events.len() * PREFIX_WORD_COUNT * size_of::<u32>());
            for words in event_words {
                prefixes.extend_from_slice(bytemuck::cast_slice(&words[..PREFIX_WORD_COUNT]));
            }
            Self(PREFIX_WORD_COUNT, Cow::Owned(prefixes))
        }
    }

    pub(crate) fn serialize<Record: Pod, S: Serializer>(events: &[Record], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(events.chunks(EVENTS_PER_CHUNK).map(EncodedEventChunk::from_events))
    }

    pub(crate) fn deserialize<'de, Record: Pod, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<Record>, D::Error> {
        let chunks = Vec::<EncodedEventChunk>::deserialize(deserializer)?;
        let count_events = |EncodedEventChunk(words, bytes): &EncodedEventChunk| {
            bytes.len() / size_of::<u32>() / words.max(&PREFIX_WORD_COUNT)
        };
        let mut events = Vec::with_capacity(chunks.iter().map(count_events).sum());
        for EncodedEventChunk(words, bytes) in chunks {
            match words {
                PREFIX_WORD_COUNT => {
                    decode_event_prefixes::<Record, { PREFIX_WORD_COUNT * size_of::<u32>() }>(&bytes, &mut events)
                }
                EVENT_WORD_COUNT => decode_event_prefixes::<Record, { size_of::<Event>() }>(&bytes, &mut events),
                _ => None,
            }
            .ok_or_else(|| D::Error::custom("a list of events ends inside an event"))?;
        }
        Ok(events)
    }

    /// Appends an event for each `LENGTH` bytes. `None` if the length of `bytes` is not a multiple of `LENGTH`.
    fn decode_event_prefixes<Record: Pod, const LENGTH: usize>(bytes: &[u8], events: &mut Vec<Record>) -> Option<()> {
        let (prefixes, []) = bytes.as_chunks::<LENGTH>() else { return None };
        events.extend(prefixes.iter().map(|prefix| {
            let mut event: Record = bytemuck::cast(DEFAULT_WORDS);
            bytemuck::bytes_of_mut(&mut event)[..LENGTH].copy_from_slice(prefix);
            event
        }));
        Some(())
    }
}
