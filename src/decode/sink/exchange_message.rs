//! The stored form of a model server's request or response: the event fields that it supplies, and no payload.
//!
//! An exchange is a request and its response. The decoder reads each alone, and `source::correlation` merges them.
//! Models, classes and dimensions are stored by name, so a message stays valid when the config changes.

use crate::decode::rejection::RejectionReason;
use crate::types::event::{Event, IdHash};
use crate::types::score::Score;
use crate::util::time::Millis;

/// The upper bound of [`ExchangeRow::size_bytes`], so that any row fits a Kafka message.
pub(crate) const MAX_ROW_BYTES: usize = 256 << 10;
/// The memory of a message's entry in a buffer, and of its index entry.
const ENTRY_OVERHEAD_BYTES: usize = 192;

/// A request or a response, or a fragment of one that has consecutive rows.
#[derive(Clone, Debug)]
pub struct ExchangeMessage {
    /// The keyed hash of the service name and the request id.
    pub key: IdHash,
    pub side: ExchangeSide,
    /// The record's line or row number in its input.
    pub position: u64,
    /// When the outcomes in a backfilled response became known. With `None`, each row's own time says so.
    pub known_at: Option<Millis>,
    /// The number of rows in the whole request or response.
    pub row_count: usize,
    pub rows: Vec<ExchangeRow>,
}

/// Whether a message is a request or a response, with the data that only this side has.
#[derive(Clone, Debug)]
pub enum ExchangeSide {
    Request {
        /// The fields outside the rows, for a response with a different row count. `None` if there are none.
        body: Option<ExchangeRow>,
    },
    Response {
        /// The request path that `id` is mapped to, for an error message. `None` if the response supplies the id.
        id_path: Option<String>,
        /// Whether the source's filter has a request path, so that a row without a request is filtered out.
        filters_on_request: bool,
    },
}

/// One row of a request or response.
#[derive(Clone, Debug)]
pub struct ExchangeRow {
    /// Counted from 0 in the whole request or response.
    pub index: usize,
    /// `None` if this side does not name the model.
    pub model: Option<Box<str>>,
    /// The id that a backfill gives a response row, for use if it has none.
    pub fallback_id: Option<IdHash>,
    /// Whether the source's filter excludes this request row.
    pub is_filtered_out: bool,
    /// One reading for each model and version that the other side may select. Usually there is one.
    pub variants: Vec<PartialEvent>,
    /// The memory of the row when it was decoded. It is stored, so that a replay evicts the same messages.
    pub size_bytes: usize,
}

/// The event fields that one side supplies. `None` is a field that it does not supply.
#[derive(Clone, Debug, Default)]
pub struct PartialEvent {
    /// The model whose mapping was applied. `None` matches any model.
    pub for_model: Option<Box<str>>,
    /// The version whose threshold was applied. `None` matches any version.
    pub for_version: Option<Box<str>>,
    /// The reason and the cause for which this row is rejected. The cause quotes no value.
    pub error: Option<(RejectionReason, String)>,
    pub id: Option<IdHash>,
    /// The hashes of `ID#0`, `ID#1` and so on, for a request whose row count is unknown.
    pub numbered_ids: Vec<IdHash>,
    pub time: Option<Millis>,
    /// The flags of [`Event`], except `HAS_ID`.
    pub flags: u16,
    /// A class name.
    pub predicted: Option<Box<str>>,
    /// Whether `predicted` was given as a label, and not derived from a score.
    pub has_predicted_label: bool,
    /// A class name.
    pub actual: Option<Box<str>>,
    pub score: Option<Score>,
    pub weight: Option<f64>,
    pub value: Option<f64>,
    /// Dimension names and their values. A value of `None` exceeded the length limit.
    pub segments: Vec<(Box<str>, Option<Box<str>>)>,
    /// The id as written, if the decode context retains id text. Never stored.
    pub id_text: Option<Box<str>>,
    /// Each field's name, path and value, if the decoder traces this record. Never stored.
    pub traced_fields: Vec<(String, String, String)>,
}

impl ExchangeMessage {
    /// Whether this is a request, and not a response.
    pub(crate) fn is_request(&self) -> bool {
        matches!(self.side, ExchangeSide::Request { .. })
    }

    /// A request's fields outside its rows. `None` if there are none, or if this is a response.
    pub(crate) fn get_request_body(&self) -> Option<&ExchangeRow> {
        match &self.side {
            ExchangeSide::Request { body } => body.as_ref(),
            ExchangeSide::Response { .. } => None,
        }
    }

    /// The latest event time in a response's rows. `None` for a request.
    pub(crate) fn get_latest_time(&self) -> Option<Millis> {
        if self.is_request() {
            return None;
        }
        self.rows.iter().flat_map(|row| &row.variants).filter_map(|variant| variant.time).max()
    }

    /// The approximate memory of this message in a buffer, in bytes. It is the same after deserialization.
    pub(crate) fn memory_size(&self) -> usize {
        let rows = self.rows.iter().chain(self.get_request_body());
        size_of::<Self>() + ENTRY_OVERHEAD_BYTES + rows.map(|row| row.size_bytes).sum::<usize>()
    }

    /// A checksum of the decoded fields, without times of arrival.
    pub(crate) fn compute_checksum(&self) -> u32 {
        let mut message = self.clone();
        for variant in message.rows.iter_mut().flat_map(|row| &mut row.variants) {
            if variant.flags & Event::HAS_INGESTION_TIME != 0 {
                variant.time = None;
            }
        }
        crc32fast::hash(&rmp_serde::to_vec(&message).expect("a message can be written to memory"))
    }

    /// Drops the rows of a response for whose model `is_retained` is false. A request keeps all its rows.
    pub(crate) fn retain_models(&mut self, is_retained: impl Fn(&str) -> bool) {
        if !self.is_request() {
            self.rows.retain(|row| row.model.as_deref().is_none_or(&is_retained));
        }
    }

    /// Splits the message into fragments whose rows take at most [`MAX_ROW_BYTES`] together.
    pub(crate) fn split_rows(&self) -> Vec<Self> {
        let create_fragment = |rows: &[ExchangeRow]| Self { side: self.side.clone(), rows: rows.to_vec(), ..*self };
        let mut fragments = Vec::new();
        let mut start = 0;
        let mut size_bytes = 0;
        for (index, row) in self.rows.iter().enumerate() {
            if size_bytes + row.size_bytes > MAX_ROW_BYTES {
                fragments.push(create_fragment(&self.rows[start..index]));
                start = index;
                size_bytes = 0;
            }
            size_bytes += row.size_bytes;
        }
        fragments.push(create_fragment(&self.rows[start..]));
        fragments
    }
}

impl ExchangeRow {
    /// Creates a row. If `variants` exceed [`MAX_ROW_BYTES`], they are replaced by an error.
    pub(crate) fn new(index: usize, model: Option<Box<str>>, mut variants: Vec<PartialEvent>) -> Self {
        let measure = |variants: &[PartialEvent]| {
            let model_bytes = model.as_deref().map_or(0, estimate_allocation_size);
            size_of::<Self>() + model_bytes + variants.iter().map(PartialEvent::memory_size).sum::<usize>()
        };
        if measure(&variants) > MAX_ROW_BYTES {
            let cause = "too many models could match this row; set the source's `model`, or use a source per model";
            variants = vec![PartialEvent::from_error(RejectionReason::Limit, cause.into())];
        }
        variants.shrink_to_fit();
        Self { index, size_bytes: measure(&variants), model, fallback_id: None, is_filtered_out: false, variants }
    }
}

impl PartialEvent {
    /// Creates a variant that rejects its row if it is selected.
    pub(crate) fn from_error(reason: RejectionReason, cause: String) -> Self {
        Self { error: Some((reason, cause)), ..Self::default() }
    }

    fn memory_size(&self) -> usize {
        let names = [&self.for_model, &self.for_version, &self.predicted, &self.actual, &self.id_text];
        let segments = self.segments.iter().flat_map(|(name, value)| [Some(&**name), value.as_deref()]);
        let cause = self.error.as_ref().map(|(_, cause)| cause.as_str());
        let texts = names.into_iter().map(Option::as_deref).chain(segments).chain([cause]).flatten();
        size_of::<Self>()
            + size_of_val(self.segments.as_slice())
            + size_of_val(self.numbered_ids.as_slice())
            + texts.map(estimate_allocation_size).sum::<usize>()
    }
}

/// The size of a heap allocation for `text`, in bytes.
fn estimate_allocation_size(text: &str) -> usize {
    (text.len() + 8).next_multiple_of(16).max(32)
}
