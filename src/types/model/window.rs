//! Window definitions, and the parser of their config syntax.

use std::str::FromStr;

use crate::util::time::{DurationParseError, Millis, SECOND, parse_duration};

/// The name of the window that is added if the config sets `horizon`.
pub(crate) const SETTLED_WINDOW: &str = "settled";
/// The name of the window of all pairs.
pub(crate) const ALL_WINDOW: &str = "all";
/// The maximum `N` in `last N`.
const MAX_LAST_N_PAIRS: usize = 10_000;

/// One window of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WindowSpec {
    /// The text of the definition with normalized white space, such as `7d offset 30d`. Reports use it as the label.
    pub name: String,
    /// Which pairs the window contains.
    pub kind: WindowKind,
}

/// The rule that selects the prediction-outcome pairs of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    /// The pairs whose outcome became known in the last `length`.
    OutcomeTime {
        /// In milliseconds.
        length: Millis,
    },
    /// The pairs that were predicted in an interval of `length` that ended `offset` ago.
    PredictionTime {
        /// In milliseconds.
        length: Millis,
        /// In milliseconds.
        offset: Millis,
    },
    /// For each actual class, the `count` pairs whose outcome became known last.
    LastN {
        /// The number of pairs per class.
        count: usize,
    },
    /// All pairs. Only `eval` has this window.
    All,
}

impl WindowKind {
    /// The length in milliseconds. `None` if the window is not bounded by time.
    pub fn length(self) -> Option<Millis> {
        match self {
            Self::OutcomeTime { length } | Self::PredictionTime { length, .. } => Some(length),
            Self::LastN { .. } | Self::All => None,
        }
    }
}

/// Why a window definition is invalid. Each `String` is the definition.
#[derive(Debug, thiserror::Error)]
pub enum WindowParseError {
    /// The name of a window that is added automatically.
    #[error("{0:?} is not listed: `eval` adds `all`, and setting `horizon` adds `settled`")]
    ReservedName(String),
    /// The `N` of `last N` is not an integer in the valid range.
    #[error("{0:?} needs a whole number from 1 to {MAX_LAST_N_PAIRS}, as in \"last 200\"")]
    InvalidCount(String),
    /// The text matches no window syntax.
    #[error("{0:?} is not a window; write \"1h\", \"7d offset 30d\" or \"last 200\"")]
    InvalidSyntax(String),
    /// The length is less than one second.
    #[error("{0:?} is too short; a window lasts at least 1s")]
    TooShort(String),
    /// The length or the offset is not a duration.
    #[error(transparent)]
    InvalidDuration(#[from] DurationParseError),
}

impl FromStr for WindowSpec {
    type Err = WindowParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let kind = match words[..] {
            [ALL_WINDOW | SETTLED_WINDOW] => return Err(WindowParseError::ReservedName(text.to_owned())),
            ["last", count] => match count.parse() {
                Ok(count @ 1..=MAX_LAST_N_PAIRS) => WindowKind::LastN { count },
                _ => return Err(WindowParseError::InvalidCount(text.to_owned())),
            },
            [length] => WindowKind::OutcomeTime { length: parse_duration(length)? },
            [length, "offset", offset] => {
                WindowKind::PredictionTime { length: parse_duration(length)?, offset: parse_duration(offset)? }
            }
            _ => return Err(WindowParseError::InvalidSyntax(text.to_owned())),
        };
        if kind.length().is_some_and(|length| length < SECOND) {
            return Err(WindowParseError::TooShort(text.to_owned()));
        }
        Ok(Self { name: words.join(" "), kind })
    }
}
