//! Matches a model server's responses with their requests, and merges each pair into events.
//!
//! The state is a function of the inserted messages and the times that are passed in, so a replay reproduces it.

pub(crate) mod buffer;
mod merge;
mod output;
pub(crate) mod results;

use self::buffer::{BufferedMessage, MessageBuffer};
use self::output::CorrelatorOutput;
use crate::decode::{DecodeOutput, ExchangeMessage};
use crate::engine::TimeContext;
use crate::types::model::ModelSpecs;
use crate::util::time::{DAY, HOUR, MINUTE, Millis};

/// How long a response waits for its request, both in uptime and by the watermark.
const RESPONSE_TIMEOUT: Millis = MINUTE;
/// The uptime after which a response times out although the watermark has not advanced.
const MAX_RESPONSE_TIMEOUT: Millis = HOUR;
/// The uptime for which a request waits for its response.
const REQUEST_TIMEOUT: Millis = DAY;
/// The uptime for which a matched request is kept, for a response that is sent again.
const MATCHED_REQUEST_RETENTION: Millis = HOUR;
const MAX_MATCHED_REQUEST_BYTES: usize = 16 << 20;

/// Requests and responses, with the memory limit under which they were received.
#[derive(Clone, Debug, Default)]
pub struct ExchangeBatch {
    pub messages: Vec<ExchangeMessage>,
    /// The limit of each buffer, in bytes. It is stored with the messages, so that a replay evicts the same ones.
    pub capacity_bytes: usize,
}

impl ExchangeBatch {
    /// `memory_limit` is in bytes. The three buffers together fit the eighth of it that the join leaves free.
    pub fn new(messages: Vec<ExchangeMessage>, memory_limit: u64) -> Self {
        Self { messages, capacity_bytes: (memory_limit / 32) as usize }
    }

    /// Whether there are no messages.
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// The number of response rows, each of which becomes at most one event.
    pub fn count_response_rows(&self) -> usize {
        self.messages.iter().filter(|message| !message.is_request()).map(|message| message.rows.len()).sum()
    }
}

/// When a message reached the correlator. `eval` has no clock, and uses the default.
#[derive(Clone, Copy, Default)]
pub struct ArrivalTime {
    pub wall: Millis,
    pub uptime: Millis,
}

impl From<TimeContext> for ArrivalTime {
    fn from(time: TimeContext) -> Self {
        Self { wall: time.now, uptime: time.uptime }
    }
}

/// Merged events and rejected rows, grouped by the origin of their responses. `accepted_count` is 0, because the
/// decoder has counted each row.
pub(crate) type CorrelatedBatches<O> = Vec<(O, DecodeOutput)>;

/// The requests and responses that wait for each other. `O` identifies where a message came from.
pub struct Correlator<O> {
    pub responses: MessageBuffer<O>,
    pub requests: MessageBuffer<O>,
    pub matched_requests: MessageBuffer<O>,
}

impl<O> Default for Correlator<O> {
    fn default() -> Self {
        Self {
            responses: MessageBuffer::default(),
            requests: MessageBuffer::default(),
            matched_requests: MessageBuffer::default(),
        }
    }
}

impl<O: Clone + PartialEq> Correlator<O> {
    /// Returns the responses that now have their request, and those that are evicted without one.
    pub fn insert_batch(
        &mut self,
        origin: &O,
        batch: ExchangeBatch,
        arrival: ArrivalTime,
        models: &ModelSpecs,
    ) -> CorrelatedBatches<O> {
        let mut output = CorrelatorOutput::new(models);
        for message in batch.messages {
            let entry = BufferedMessage { origin: origin.clone(), arrival, message };
            let key = entry.message.key;
            if entry.message.is_request() {
                self.insert_request(entry);
            } else {
                self.responses.push_entry(entry);
            }
            let request = self.requests.find_entry(key).or_else(|| self.matched_requests.find_entry(key));
            if let Some(BufferedMessage { message: request, .. }) = request
                && request.rows.len() == request.row_count
                && self.responses.find_entry(key).is_some()
            {
                while let Some(response) = self.responses.remove_entry(key) {
                    output.add_response(&response, Some(request));
                }
                if let Some(request) = self.requests.remove_entry(key) {
                    self.matched_requests.push_entry(BufferedMessage { arrival, ..request });
                }
            }
        }
        while let Some(response) = self.responses.evict_entry(batch.capacity_bytes) {
            output.add_response(&response, None);
        }
        while self.requests.evict_entry(batch.capacity_bytes).is_some() {}
        while self.matched_requests.evict_entry(batch.capacity_bytes.min(MAX_MATCHED_REQUEST_BYTES)).is_some() {}
        output.into_batches()
    }

    /// Stores a request, replacing an earlier one with its key, or appends it if it is the next fragment of that one.
    fn insert_request(&mut self, mut entry: BufferedMessage<O>) {
        let key = entry.message.key;
        // A predictor's request, logged after its transformer's, has lost the caller's fields.
        let is_empty = entry.message.rows.is_empty() && entry.message.get_request_body().is_none();
        let first_index = entry.message.rows.first().map_or(0, |row| row.index);
        let stored = self.requests.find_entry(key).or_else(|| self.matched_requests.find_entry(key));
        let is_next_fragment = stored.is_some_and(|BufferedMessage { message, .. }| {
            message.row_count == entry.message.row_count && message.rows.len() == first_index
        });
        if (is_empty && stored.is_some()) || (first_index > 0 && !is_next_fragment) {
            return;
        }
        let stored = self.requests.remove_entry(key).or_else(|| self.matched_requests.remove_entry(key));
        if let Some(mut stored) = stored.filter(|_| first_index > 0) {
            stored.message.rows.append(&mut entry.message.rows);
            entry.message = stored.message;
        }
        self.requests.push_entry(entry);
    }

    /// Whether [`Self::expire_messages`] would return a response at `time`.
    pub fn has_timed_out_response(&self, time: &TimeContext) -> bool {
        self.responses.get_oldest_arrival().is_some_and(|arrival| is_timed_out(arrival, time))
    }

    /// Drops old requests, and returns the responses that have timed out, merged with no request.
    pub fn expire_messages(&mut self, time: &TimeContext, models: &ModelSpecs) -> CorrelatedBatches<O> {
        let is_older_than = |age: Millis| move |arrival: ArrivalTime| time.uptime - arrival.uptime >= age;
        while self.requests.pop_entry_if(is_older_than(REQUEST_TIMEOUT)).is_some() {}
        while self.matched_requests.pop_entry_if(is_older_than(MATCHED_REQUEST_RETENTION)).is_some() {}
        self.release_responses(|arrival| is_timed_out(arrival, time), models)
    }

    /// Returns all waiting responses, merged with no request. Call it at the end of the input.
    pub fn flush_responses(&mut self, models: &ModelSpecs) -> CorrelatedBatches<O> {
        self.release_responses(|_| true, models)
    }

    fn release_responses(&mut self, is_due: impl Fn(ArrivalTime) -> bool, models: &ModelSpecs) -> CorrelatedBatches<O> {
        let mut output = CorrelatorOutput::new(models);
        while let Some(response) = self.responses.pop_entry_if(&is_due) {
            output.add_response(&response, None);
        }
        output.into_batches()
    }

    /// Drops the waiting response rows of the models in `names`.
    pub fn discard_models(&mut self, names: &[String]) {
        for mut entry in std::mem::take(&mut self.responses).into_entries() {
            entry.message.retain_models(|model| !names.iter().any(|name| name == model));
            if !entry.message.rows.is_empty() {
                self.responses.push_entry(entry);
            }
        }
    }

    /// All buffered messages with their origins, requests first.
    pub fn into_messages(self) -> impl Iterator<Item = (O, ExchangeMessage)> {
        let entries =
            [self.matched_requests, self.requests, self.responses].into_iter().flat_map(MessageBuffer::into_entries);
        entries.map(|entry| (entry.origin, entry.message))
    }

    /// The approximate memory of the buffered messages, in bytes.
    pub fn memory_size(&self) -> usize {
        [&self.responses, &self.requests, &self.matched_requests].map(MessageBuffer::memory_size).iter().sum()
    }
}

/// Uptime excludes the daemon's downtime, and the watermark excludes a Kafka outage or backlog.
fn is_timed_out(arrival: ArrivalTime, time: &TimeContext) -> bool {
    let elapsed_uptime = time.uptime - arrival.uptime;
    elapsed_uptime >= MAX_RESPONSE_TIMEOUT
        || (elapsed_uptime >= RESPONSE_TIMEOUT && time.watermark >= arrival.wall + RESPONSE_TIMEOUT)
}
