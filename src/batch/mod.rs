//! The driver of `eval`: it joins a finite input on all cores, and aggregates each case once, at the end.

pub(crate) mod engine;
mod evaluation;
mod event_store;
pub(crate) mod explanation;
mod id_groups;
pub(crate) mod labelled_sample;
mod model_group;
mod packed_event;
mod page_arena;
pub(crate) mod partial_aggregate;
mod partition_join;
