//! The requests that share one entry of the write-ahead log, and one sync.

use super::shared::SharedState;
use crate::source::write_batch::{IdempotencyKey, IngestError, IngestRequest, WriteBatch};
use crate::storage::state::wal_entry::{Command, EntryTime, WalEntry};
use crate::util::time::Millis;

/// Admitted requests, whose source batches have been moved into `entry` to avoid a copy.
pub(super) struct CommitGroup {
    pub entry: WalEntry,
    pub event_count: usize,
    members: Vec<GroupMember>,
}

struct GroupMember {
    /// `None` once it has been answered.
    request: Option<IngestRequest>,
    source_batch_count: usize,
}

impl CommitGroup {
    pub(super) fn new(requests: Vec<IngestRequest>, time: EntryTime) -> Self {
        let mut batches = Vec::new();
        let mut offsets = Vec::new();
        let mut idempotency_keys = Vec::new();
        let mut event_count = 0;
        let mut members = Vec::with_capacity(requests.len());
        for mut request in requests {
            let source_batch_count = request.batch.source_batches.len();
            event_count += request.batch.count_events();
            batches.append(&mut request.batch.source_batches);
            offsets.extend(request.batch.offsets.iter().cloned());
            idempotency_keys.extend(request.batch.idempotency_key);
            members.push(GroupMember { request: Some(request), source_batch_count });
        }
        Self {
            entry: WalEntry { time, command: Command::Ingest { batches, offsets, idempotency_keys } },
            event_count,
            members,
        }
    }

    /// Whether the entry would store nothing.
    pub(super) fn is_empty(&self) -> bool {
        matches!(&self.entry.command, Command::Ingest { batches, offsets, idempotency_keys }
            if batches.is_empty() && offsets.is_empty() && idempotency_keys.is_empty())
    }

    /// The keys that the entry stores.
    pub(super) fn get_idempotency_keys(&self) -> &[IdempotencyKey] {
        match &self.entry.command {
            Command::Ingest { idempotency_keys, .. } => idempotency_keys,
            _ => &[],
        }
    }

    /// Whether a request has been answered before the entry was applied.
    pub(super) fn has_answered_request(&self) -> bool {
        self.members.iter().any(|member| member.request.is_none())
    }

    /// Logs the requests' rejections once the entry is durable. Returns the last Kafka watermark among them, if any.
    ///
    /// Kafka's consumer is answered now, so that its next batch can be logged while this one is applied. An HTTP client
    /// expects to read its own writes, so it waits for [`Self::answer_requests`].
    pub(super) fn confirm_durable(&mut self, shared: &SharedState) -> Option<Millis> {
        let mut watermark = None;
        for GroupMember { request, .. } in &mut self.members {
            let Some(IngestRequest { batch, .. }) = request else { continue };
            watermark = batch.watermark.or(watermark);
            shared.log_batch_rejections(batch, self.entry.time.wall_time, self.entry.time.uptime);
            if let Some(IngestRequest { batch, result_sender }) =
                request.take_if(|request| is_from_kafka(&request.batch))
            {
                result_sender.send((Ok(()), batch)).ok();
            }
        }
        watermark
    }

    /// Sends `result` to each request that has none yet, with its source batches.
    pub(super) fn answer_requests(self, result: &Result<(), IngestError>) {
        let Command::Ingest { batches, .. } = self.entry.command else { return };
        let mut batches = batches.into_iter();
        for GroupMember { request, source_batch_count } in self.members {
            let source_batches = batches.by_ref().take(source_batch_count).collect();
            if let Some(IngestRequest { batch, result_sender }) = request {
                result_sender.send((result.clone(), WriteBatch { source_batches, ..batch })).ok();
            }
        }
    }
}

fn is_from_kafka(batch: &WriteBatch) -> bool {
    !batch.offsets.is_empty()
}
