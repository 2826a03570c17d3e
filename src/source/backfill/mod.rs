//! The protocol of `recallmon backfill`. The client splits files into requests, and the daemon decodes them with its own
//! config and the [`BackfillOptions`] of each request.
//!
//! A rerun is safe because every row has an id, so the join deduplicates it. The idempotency key covers the retries
//! within one run.

pub(crate) mod client;
mod options;
pub(crate) mod part_id;

pub use self::options::BackfillOptions;
pub(crate) use self::options::{BACKFILL_HEADER, BackfillOptionsError};
