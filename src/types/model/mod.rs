//! The settings of the monitored models, and their limits.

mod options;
mod spec;
mod spec_set;
mod window;

pub(crate) use self::options::{DefaultOutcome, JoinMode, LabelPolicy, PositiveScore, ScoreType, Sensitivity};
pub(crate) use self::spec::{ModelSpec, ReferenceRecall};
pub(crate) use self::spec_set::ModelSpecs;
pub(crate) use self::window::{ALL_WINDOW, SETTLED_WINDOW, WindowKind, WindowParseError, WindowSpec};

use crate::util::time::{DAY, Millis};

/// An index into [`ModelSpec::classes`]. Between conflicting predictions with equal times, the higher index wins.
pub(crate) type ClassIndex = u16;

/// The maximum number of classes of one model.
pub(crate) const MAX_CLASSES: usize = 1000;
/// The maximum number of dimensions of one model: `model_version` and up to seven segment fields.
pub(crate) const MAX_DIMENSIONS: usize = 8;
/// The upper limit of the config key `max_segment_values`.
pub(crate) const MAX_SEGMENT_VALUES: u16 = 65_000;
/// The name of every model's first dimension.
pub(crate) const VERSION_DIMENSION: &str = "model_version";
/// The model of an event without a `model` field, unless the config has a single model or the source sets one.
pub const DEFAULT_MODEL: &str = "default";
/// The decision threshold if the config does not set `threshold`.
pub(crate) const DEFAULT_THRESHOLD: f64 = 0.5;

/// The value of `retention` if the config does not set it: 400 days.
pub(crate) const fn get_default_retention() -> Millis {
    400 * DAY
}
