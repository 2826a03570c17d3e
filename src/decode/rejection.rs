//! Rejected records: a count per reason, and a bounded sample of error messages.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// The maximum number of rejections of one request or run for which a message is formatted.
pub const MAX_REJECTION_SAMPLES: usize = 100;

/// The category of a rejection: the `reason` label in metrics, and the `code` in HTTP responses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RejectionReason {
    /// The record is not valid in its format.
    Syntax,
    /// The record's text or binary encoding is invalid.
    Encoding,
    /// The record exceeds a size or count limit.
    Limit,
    /// A required field is missing.
    MissingField,
    /// A field's path or meaning cannot be determined.
    AmbiguousField,
    /// A field has an invalid value, and no other reason applies.
    BadField,
    /// The model is not configured.
    UnknownModel,
    /// A label matches no class.
    UnknownLabel,
    /// The score is invalid.
    BadScore,
    /// The time is invalid or ambiguous.
    BadTime,
    /// The time is in the future.
    FutureTime,
}

impl RejectionReason {
    /// All reasons, in declaration order.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The name in metrics and HTTP responses.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The error of one record.
#[derive(Clone, Debug)]
pub struct Rejection {
    /// The record's line number, array index or offset, depending on the source.
    pub position: u64,
    /// The category of the error.
    pub reason: RejectionReason,
    /// The error message. It contains field names but no values from the record, so it may be logged.
    pub cause: String,
    /// The quoted invalid value, which is shown only to the sender. `None` if the error is not about a single value.
    pub value: Option<String>,
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.cause)?;
        if let Some(value) = &self.value {
            write!(formatter, " (got {value})")?;
        }
        Ok(())
    }
}

/// The rejections, or the warnings, of one request or run.
#[derive(Clone, Debug, Default)]
pub struct Rejections {
    /// The number of records by reason.
    pub counts: BTreeMap<RejectionReason, u64>,
    /// The first [`MAX_REJECTION_SAMPLES`] errors.
    pub samples: Vec<Rejection>,
}

impl Rejections {
    /// Counts a rejection. `format_cause` returns the cause and the value, and is called only if `samples` is not full.
    #[cold]
    pub fn add_rejection(
        &mut self,
        position: u64,
        reason: RejectionReason,
        format_cause: impl FnOnce() -> (String, Option<String>),
    ) {
        *self.counts.entry(reason).or_default() += 1;
        if self.samples.len() < MAX_REJECTION_SAMPLES {
            let (cause, value) = format_cause();
            self.samples.push(Rejection { position, reason, cause, value });
        }
    }

    /// The number of records over all reasons.
    pub fn total_count(&self) -> u64 {
        self.counts.values().sum()
    }
}

/// Quotes `text` for a message. It is truncated and escaped, so the result is one line without control characters.
pub(crate) fn quote_value(text: &str) -> String {
    const MAX_QUOTED_CHARS: usize = 48;
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Formats `names` as a comma-separated list of quoted values, truncated if it is long.
pub(crate) fn quote_names<T: AsRef<str>>(names: &[T]) -> String {
    const MAX_LISTED_NAMES: usize = 24;
    let quoted: Vec<String> = names.iter().take(MAX_LISTED_NAMES).map(|name| quote_value(name.as_ref())).collect();
    match names.len() {
        0 => "none".into(),
        1..=MAX_LISTED_NAMES => quoted.join(", "),
        count => format!("{} and {} more", quoted.join(", "), count - MAX_LISTED_NAMES),
    }
}
