//! The rejections that are kept for the log and the status.

use serde::Serialize;

use crate::decode::{Rejection, RejectionReason};

/// A rejection that may be logged and shown in the status.
#[derive(Clone, Debug, Serialize)]
pub struct RejectionSample {
    pub source: String,
    pub position: String,
    pub reason: RejectionReason,
    pub cause: String,
}

impl RejectionSample {
    /// Copies the reason and cause of `rejection`, but not the offending value. `position` is text such as `line 7`.
    pub fn new(source: &str, position: String, rejection: &Rejection) -> Self {
        Self { source: source.to_owned(), position, reason: rejection.reason, cause: rejection.cause.clone() }
    }
}
