//! A stream of positives, one every 10 seconds with prediction and outcome in one event, fed directly to the engine.

use recallmon::testing::{
    Aggregator, BatchModel, Config, DEFAULT_MODEL, Event, EventBatch, JoinOperator, Millis, ModelFlags, SECOND,
    StreamingEngine, TimeContext, ViewScope,
};

const START_TIME: Millis = 1_767_225_600_000;
const EVENT_INTERVAL: Millis = 10 * SECOND;

/// An engine, and a seeded generator of its input.
pub struct Stream {
    join: JoinOperator,
    aggregator: Aggregator,
    batch: EventBatch,
    rng: fastrand::Rng,
    sent_count: i64,
}

fn create_time_context(now: Millis) -> TimeContext {
    TimeContext { now, uptime: now - START_TIME, watermark: now, filtered_time: now }
}

impl Stream {
    pub fn new(seed: u64) -> Self {
        let config = Config::parse("", &ModelFlags::default()).expect("the defaults are valid");
        let batch = EventBatch {
            models: vec![BatchModel { name: DEFAULT_MODEL.into(), segments: vec![Vec::new()] }],
            events: vec![Event { actual: 1, weight: 1.0, ..bytemuck::Zeroable::zeroed() }],
            ..EventBatch::default()
        };
        Self {
            join: JoinOperator::new(config.models.clone(), create_time_context(START_TIME)),
            aggregator: Aggregator::new(config.models, create_time_context(START_TIME)),
            batch,
            rng: fastrand::Rng::with_seed(seed),
            sent_count: 0,
        }
    }

    /// Sends one positive, which is predicted correctly with probability `recall`.
    pub fn send_positive(&mut self, recall: f64) {
        self.sent_count += 1;
        let now = START_TIME + self.sent_count * EVENT_INTERVAL;
        let event = &mut self.batch.events[0];
        event.time = now;
        event.predicted = u16::from(self.rng.f64() < recall);
        let mut engine = StreamingEngine { join: &mut self.join, aggregator: &mut self.aggregator };
        engine.set_time(create_time_context(now));
        engine.process_batch(&self.batch);
    }

    /// For each alarm so far, how many positives had been sent when it fired.
    pub fn list_alarm_positions(&self) -> Vec<i64> {
        let collapses = self.aggregator.create_views(&self.aggregator.time, ViewScope::All).remove(0).alarm.collapses;
        collapses.iter().map(|(.., collapse)| (collapse.fired_at - START_TIME) / EVENT_INTERVAL).collect()
    }

    /// Returns how many positives at `recall_after` it takes to fire, after `healthy_count` at `recall_before`.
    /// `None` if a false alarm fired before the drop.
    pub fn measure_detection_delay(
        seed: u64,
        healthy_count: i64,
        recall_before: f64,
        recall_after: f64,
    ) -> Option<i64> {
        let mut stream = Self::new(seed);
        (0..healthy_count).for_each(|_| stream.send_positive(recall_before));
        while stream.list_alarm_positions().is_empty() {
            (0..100).for_each(|_| stream.send_positive(recall_after));
        }
        Some(stream.list_alarm_positions()[0] - healthy_count).filter(|&delay| delay > 0)
    }
}
