//! Tracks which models the joins have cases of, so that the aggregator expires no model that can still change.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::ChangeBatch;
use crate::util::time::{Millis, SECOND};

/// A join lists the models that it holds cases of once in this much uptime.
pub(crate) const REPORT_INTERVAL: Millis = 10 * SECOND;

/// By partition, the models of its last report, and those that it has changed since.
#[derive(Default)]
pub(crate) struct ModelsWithCases(pub BTreeMap<i32, BTreeSet<String>>);

impl ModelsWithCases {
    /// Records the `changes` that the join of `partition` emitted, before they are applied.
    pub(crate) fn record_changes(&mut self, partition: i32, changes: &ChangeBatch) {
        if let Some(models) = &changes.models_with_cases {
            self.0.insert(partition, models.iter().cloned().collect());
        }
        let Some(models) = self.0.get_mut(&partition) else { return };
        for model in &changes.changes.models {
            if !models.contains(&model.name) {
                models.insert(model.name.clone());
            }
        }
    }

    /// Whether any of `partition_count` joins may hold a case of `model`. One that has not reported yet may.
    pub(crate) fn may_contain(&self, model: &str, partition_count: usize) -> bool {
        self.0.len() < partition_count || self.0.values().any(|models| models.contains(model))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::event::BatchModel;

    #[test]
    fn a_model_has_no_cases_only_while_every_partition_reports_so() {
        let empty_report = ChangeBatch { models_with_cases: Some(Vec::new()), ..ChangeBatch::default() };
        let mut models = ModelsWithCases::default();
        models.record_changes(0, &empty_report);
        assert!(models.may_contain("fraud", 2));
        models.record_changes(1, &empty_report);
        assert!(!models.may_contain("fraud", 2));

        let mut changes = ChangeBatch::default();
        changes.changes.models.push(BatchModel { name: "fraud".into(), segments: Vec::new() });
        models.record_changes(1, &changes);
        assert!(models.may_contain("fraud", 2));
    }
}
