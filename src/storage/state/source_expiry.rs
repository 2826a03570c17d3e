//! Expires source names that are no longer used, so that one-off names do not fill `MAX_SOURCES`.

use std::collections::BTreeMap;

use crate::util::time::{MINUTE, Millis};

/// With this many stored source names, a new one must be declared in the config.
pub(crate) const MAX_SOURCES: usize = 1000;
/// Up to this source count, no name expires.
const SOFT_SOURCE_LIMIT: usize = MAX_SOURCES / 2;
const MIN_IDLE_TIME: Millis = 10 * MINUTE;

/// By source name, the uptimes of its first and of its last batch.
#[derive(Default)]
pub struct SourceUsage(pub BTreeMap<String, (Millis, Millis)>);

impl SourceUsage {
    /// Records that a batch of `source` was stored at `uptime`.
    pub fn record_batch(&mut self, source: &str, uptime: Millis) {
        match self.0.get_mut(source) {
            Some((_, last)) => *last = uptime,
            None => _ = self.0.insert(source.to_owned(), (uptime, uptime)),
        }
    }

    /// Removes and returns those of `sources` that have been idle for longer than they were in use, so that a
    /// long-running source outlasts an outage. Returns none while `sources` are within `SOFT_SOURCE_LIMIT`.
    pub fn take_expired<'a>(
        &mut self,
        sources: impl ExactSizeIterator<Item = &'a String>,
        is_declared: impl Fn(&str) -> bool,
        uptime: Millis,
    ) -> Vec<String> {
        let mut expired = Vec::new();
        if sources.len() <= SOFT_SOURCE_LIMIT {
            return expired;
        }
        for source in sources.filter(|source| !is_declared(source)) {
            // Format 1 stored no activity, so such a source counts as in use since uptime 0.
            let (first, last) = *self.0.entry(source.clone()).or_insert((0, uptime));
            if uptime - last > MIN_IDLE_TIME.max(last - first) {
                self.0.remove(source);
                expired.push(source.clone());
            }
        }
        expired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns `source_count` names, each with one batch at uptime 0.
    fn create_sources(source_count: usize) -> (SourceUsage, Vec<String>) {
        let names: Vec<String> = (0..source_count).map(|index| index.to_string()).collect();
        let mut activity = SourceUsage::default();
        for name in &names {
            activity.record_batch(name, 0);
        }
        (activity, names)
    }

    #[test]
    fn no_source_expires_within_soft_limit() {
        let (mut activity, names) = create_sources(SOFT_SOURCE_LIMIT);
        assert!(activity.take_expired(names.iter(), |_| false, 100 * MIN_IDLE_TIME).is_empty());
    }

    #[test]
    fn undeclared_sources_expire_after_min_idle_time() {
        let (mut activity, names) = create_sources(SOFT_SOURCE_LIMIT + 1);
        assert!(activity.take_expired(names.iter(), |_| false, MIN_IDLE_TIME).is_empty());
        assert_eq!(activity.take_expired(names.iter(), |name| name == "0", MIN_IDLE_TIME + 1), names[1..]);
        assert_eq!(activity.0.len(), 1);
    }

    #[test]
    fn source_may_be_idle_for_as_long_as_it_was_in_use() {
        let (mut activity, names) = create_sources(SOFT_SOURCE_LIMIT + 1);
        activity.record_batch("0", 60 * MINUTE);
        let is_declared = |name: &str| name != "0";
        assert!(activity.take_expired(names.iter(), is_declared, 120 * MINUTE).is_empty());
        assert_eq!(activity.take_expired(names.iter(), is_declared, 120 * MINUTE + 1), ["0"]);
    }
}
