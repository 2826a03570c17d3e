//! Statistics over a model's whole history, as opposed to one window.

pub(crate) mod id_reuse;
pub(crate) mod join_counters;
pub(crate) mod versions;
