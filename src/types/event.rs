//! The fixed-size event representation that every source is decoded to, and that the write-ahead log stores.

use bytemuck::{Pod, Zeroable};

use super::feature::FeatureRows;
use super::model::{ClassIndex, MAX_DIMENSIONS};
use super::retraction::{DeliveryId, Retraction};
use super::score::Score;
use crate::util::time::Millis;

/// 96 bits of a keyed hash of an id. Ids themselves are never stored.
pub(crate) type IdHash = [u32; 3];

/// The code of a segment value in a dictionary: that of a batch or that of a model.
pub(crate) type SegmentCode = u16;
/// One code for each of a model's dimensions.
pub(crate) type SegmentCodes = [SegmentCode; MAX_DIMENSIONS];

/// The code of a missing segment value.
pub(crate) const NO_SEGMENT: SegmentCode = 0;
/// The code that is shared by all values beyond a dimension's cardinality limit.
pub(crate) const OVERFLOW_SEGMENT: SegmentCode = SegmentCode::MAX;
/// The value of [`Event::predicted`] or [`Event::actual`] if the event has no such class.
pub const NO_CLASS: ClassIndex = ClassIndex::MAX;

/// A prediction, an outcome, or both.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Event {
    /// The join key. See [`Self::HAS_ID`] and [`Self::ROW_ID`].
    pub id: IdHash,
    /// An index into [`EventBatch::models`].
    pub model: u16,
    /// A bit set of the associated constants, such as [`Self::HAS_ID`].
    pub flags: u16,
    /// In milliseconds since the Unix epoch, unless [`Self::MISSING_TIME`] is set.
    pub time: Millis,
    /// The predicted class, or [`NO_CLASS`].
    pub predicted: ClassIndex,
    /// The actual class, or [`NO_CLASS`].
    pub actual: ClassIndex,
    /// The positive class's score, or [`Score::NONE`].
    pub score: Score,
    /// By dimension. Code `n` refers to index `n - 1` in [`BatchModel::segments`].
    pub segments: SegmentCodes,
    /// The sample weight; 1 if the record has none.
    pub weight: f64,
    /// The amount at stake, such as that of a payment; 0 if the record has none.
    pub value: f64,
}

impl Event {
    /// The record had an id.
    pub const HAS_ID: u16 = 1;
    /// Acting on the prediction prevented the outcome from being observed.
    pub const CENSORED: u16 = 2;
    /// The record had no time; `time` is when its source received it.
    pub const HAS_INGESTION_TIME: u16 = 4;
    /// Neither the record nor its source had a time; `time` is the record's position in the input.
    pub const MISSING_TIME: u16 = 8;
    /// The record had no id, and `id` is derived from its row in a backfill. It identifies one decision in every join
    /// mode.
    pub const ROW_ID: u16 = 16;

    /// Whether any bit of `flag` is set.
    pub fn has_flag(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

/// A self-contained list of events: it includes the model names and segment values that they refer to.
#[derive(Clone, Debug, Default)]
pub struct EventBatch {
    /// Indexed by [`Event::model`].
    pub models: Vec<BatchModel>,
    /// In input order.
    pub events: Vec<Event>,
    /// The text of each event's id. Empty unless the decoder retains id text, and never stored.
    pub ids: IdTexts,
    /// By event index, the encoded features of each prediction whose model has any.
    pub features: FeatureRows,
    /// Set when a daemon receives the batch. `None` in `eval`, and in a batch that was stored in format 1.
    pub origin: Option<BatchOrigin>,
}

/// Identifies the [`EventBatch::models`] of a decoder that keeps them from batch to batch, and only appends to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DictionaryVersion {
    /// Unique in this process.
    pub dictionary_id: u64,
    /// The number of models and segment values.
    pub entry_count: usize,
}

/// Metadata from the sender of a batch.
#[derive(Clone, Debug, Default)]
pub struct BatchOrigin {
    /// The name of the source. `None` for a backfill without `--source`, whose files may come from any system.
    pub source: Option<String>,
    /// The time at which the outcomes became known. With `None`, it is each event's own time.
    pub known_at: Option<Millis>,
    /// `None` for Kafka's records, and for the events that the correlator merges.
    pub delivery_id: Option<DeliveryId>,
    /// With `Some`, the events are withdrawn instead of added.
    pub retraction: Option<Retraction>,
}

impl BatchOrigin {
    /// The origin of events that the source `name` adds, with their own times.
    pub fn from_source(name: &str) -> Self {
        Self { source: Some(name.to_owned()), ..Self::default() }
    }
}

impl EventBatch {
    /// `None` unless the events are to be withdrawn.
    pub fn get_retraction(&self) -> Option<&Retraction> {
        self.origin.as_ref()?.retraction.as_ref()
    }
    /// Removes the events for which `predicate` is false, and their ids and features.
    pub fn retain(&mut self, predicate: impl Fn(&Event) -> bool) {
        self.retain_indexes(&Vec::from_iter((0..self.events.len()).filter(|&index| predicate(&self.events[index]))));
    }

    /// Keeps only the events at the ascending `indexes`, with their ids and features.
    pub fn retain_indexes(&mut self, indexes: &[usize]) {
        if indexes.len() == self.events.len() {
            return;
        }
        let ids = std::mem::take(&mut self.ids);
        let features = std::mem::take(&mut self.features);
        for (new_index, &old_index) in indexes.iter().enumerate() {
            self.events[new_index] = self.events[old_index];
            self.features.copy_row(new_index, features.get_row(old_index));
            if let Some(id) = ids.get(old_index) {
                self.ids.push(id);
            }
        }
        self.events.truncate(indexes.len());
    }
}

/// The original ids of a batch's events, concatenated in one buffer.
#[derive(Clone, Debug, Default)]
pub struct IdTexts {
    text: String,
    end_offsets: Vec<u32>,
}

impl IdTexts {
    /// Appends the id of the next event.
    #[inline]
    pub fn push(&mut self, id: &str) {
        self.text.push_str(id);
        self.end_offsets.push(self.text.len() as u32);
    }

    /// Returns the id of the event at `event_index`. `None` if the index is out of range.
    pub fn get(&self, event_index: usize) -> Option<&str> {
        let end = *self.end_offsets.get(event_index)? as usize;
        let start = if event_index == 0 { 0 } else { self.end_offsets[event_index - 1] as usize };
        Some(&self.text[start..end])
    }
}

/// The name and the segment dictionaries of one model in a batch.
#[derive(Clone, Debug)]
pub struct BatchModel {
    /// The model name.
    pub name: String,
    /// The segment values, by dimension.
    pub segments: Vec<Vec<Box<str>>>,
}
