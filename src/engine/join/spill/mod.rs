//! Storage for what does not fit in memory: the interface to spill files, Bloom filters, and the fingerprints of expired ids.

pub(crate) mod bloom_filter;
pub(crate) mod expired_ids;
pub(crate) mod store;
