//! The two operators composed in one process, as `serve` runs them.

use super::TimeContext;
use super::aggregate::aggregator::Aggregator;
use super::join::operator::JoinOperator;
use crate::types::event::EventBatch;
use crate::types::model::ModelSpecs;

/// A join whose sink is an aggregator. They are borrowed apart, so that reports need to lock only the aggregator.
pub struct StreamingEngine<'a> {
    /// Turns events into changes.
    pub join: &'a mut JoinOperator,
    /// Applies the join's changes.
    pub aggregator: &'a mut Aggregator,
}

impl StreamingEngine<'_> {
    /// Sets the time of the calls that follow.
    pub fn set_time(&mut self, time: TimeContext) {
        self.join.set_time(time);
        self.aggregator.time = time;
    }

    /// Joins and aggregates a batch that was decoded under the current settings.
    pub fn process_batch(&mut self, batch: &EventBatch) {
        self.join.process_batch(batch, self.aggregator);
        if self.join.is_spill_check_due(batch.events.len()) {
            self.join.spill_if_over_budget(self.aggregator.memory_size());
        }
    }

    /// Applies all that is due at the current time: defaults, expiry, the sliding of windows, alarms and spilling.
    pub fn advance_time(&mut self) {
        self.join.advance_time(self.aggregator);
        self.aggregator.advance_time();
        self.aggregator.release_unused_segments(self.join);
        self.aggregator.remove_unconfigured_models(|name| self.join.has_cases(name));
        self.aggregator.expire_models(|name| self.join.has_cases(name));
        self.join.remove_empty_models(|name| self.aggregator.models.contains_key(name));
        self.join.spill_if_over_budget(self.aggregator.memory_size());
    }

    /// Switches to `settings`, which have passed [`Aggregator::check_settings`]. Discards all state of `reset_models`.
    pub fn configure(&mut self, settings: ModelSpecs, reset_models: &[String]) {
        self.join.configure(settings.clone(), reset_models, self.aggregator);
        self.aggregator.configure(settings, reset_models, Some(self.join));
        self.join.remove_empty_models(|name| self.aggregator.models.contains_key(name));
    }
}
