//! Generates the events of one seed.
//!
//! No outcome is within a minute of its prediction's horizon, so the expected metrics do not depend on how long a
//! failover delays it.

use fastrand::Rng;
use serde_json::{Value, json};

use super::inputs::{PARTITION_COUNT, START_TIME};
use crate::util::time::{MINUTE, Millis, SECOND};

/// The virtual time between two steps.
pub(super) const STEP_DURATION: Millis = 10 * SECOND;
/// The steps after which all events have been sent and all defaults are due, but no case has expired.
pub(super) const INPUT_STEP_COUNT: usize = 78;
/// The steps after which every case has expired.
pub(super) const TOTAL_STEP_COUNT: usize = 180;

const CASE_COUNT: usize = 400;
/// The changes of this many pairs do not fit one message, unless they are grouped.
const BULK_PAIR_COUNT: usize = 3500;

/// The inputs that arrive in one step.
#[derive(Clone, Default)]
pub(super) struct StepInputs {
    /// The bodies of POSTs.
    pub requests: Vec<String>,
    /// By partition, the new records of the source topic.
    pub source_records: [Vec<String>; PARTITION_COUNT as usize],
}

/// The time at the end of step `step_index`, in milliseconds after [`START_TIME`].
pub(super) fn compute_elapsed(step_index: usize) -> Millis {
    (step_index as Millis + 1) * STEP_DURATION
}

/// Returns the inputs of [`TOTAL_STEP_COUNT`] steps.
pub(super) fn generate_workload(seed: u64) -> Vec<StepInputs> {
    let mut generator = Generator { rng: Rng::with_seed(seed), steps: vec![StepInputs::default(); TOTAL_STEP_COUNT] };
    for id in 0..CASE_COUNT {
        let elapsed = generator.rng.i64(MINUTE..6 * MINUTE);
        match generator.rng.u8(..10) {
            0 => generator.add_exchange(id, elapsed),
            1 | 2 => generator.add_multiclass_case(id, elapsed),
            _ => generator.add_binary_case(id, elapsed),
        }
    }
    generator.add_bulk_request();
    generator.steps
}

/// Formats a model server's request and response, which together predict `score` for the id `id`.
pub(crate) fn format_exchange(id: usize, elapsed: Millis, score: f64) -> String {
    let format_event = |kind: &str, data: Value| {
        json!({
            "specversion": "1.0",
            "id": format!("call-{id}"),
            "type": format!("org.kubeflow.serving.inference.{kind}"),
            "inferenceservicename": "served",
            "time": format_timestamp(elapsed),
            "data": data,
        })
    };
    let request = format_event("request", json!({"instances": [{"payment": id}]}));
    let response = format_event("response", json!({"predictions": [score]}));
    format!("{request}\n{response}")
}

fn format_timestamp(elapsed: Millis) -> String {
    jiff::Timestamp::from_millisecond(START_TIME + elapsed).unwrap().to_string()
}

fn create_outcome(model: &str, id: usize, elapsed: Millis, class: u8) -> Value {
    json!({"model": model, "id": id, "time": format_timestamp(elapsed), "outcome": class})
}

struct Generator {
    rng: Rng,
    steps: Vec<StepInputs>,
}

impl Generator {
    fn get_step(&mut self, elapsed: Millis) -> &mut StepInputs {
        &mut self.steps[(elapsed / STEP_DURATION) as usize]
    }

    fn send_by_kafka(&mut self, elapsed: Millis, event: &Value) {
        let partition = self.rng.usize(..PARTITION_COUNT as usize);
        self.get_step(elapsed).source_records[partition].push(event.to_string());
    }

    /// Sends `event` at `elapsed` by HTTP or by Kafka, and sometimes a duplicate of it.
    fn send_event(&mut self, elapsed: Millis, event: &Value) {
        let copy_count = if self.rng.u8(..10) == 0 { 2 } else { 1 };
        for _ in 0..copy_count {
            if self.rng.bool() {
                self.send_by_kafka(elapsed, event);
            } else if let Some(body) = self.get_step(elapsed).requests.last_mut() {
                body.push_str(&format!("\n{event}"));
            } else {
                self.get_step(elapsed).requests.push(event.to_string());
            }
        }
    }

    /// Sends no outcome, a late one, a valid one, or a valid one and its correction.
    fn add_outcomes(&mut self, model: &str, id: usize, prediction_elapsed: Millis, class: u8) {
        let delay = match self.rng.u8(..10) {
            0 | 1 => return,
            2 => self.rng.i64(5 * MINUTE..6 * MINUTE),
            _ => self.rng.i64(0..90 * SECOND),
        };
        let elapsed = prediction_elapsed + delay;
        let mut outcome = create_outcome(model, id, elapsed, class);
        if self.rng.u8(..5) == 0 {
            outcome["sample_weight"] = json!(2.5);
        }
        self.send_event(elapsed, &outcome);
        if delay < 90 * SECOND && self.rng.u8(..6) == 0 {
            let elapsed = elapsed + 80 * SECOND;
            self.send_event(elapsed, &create_outcome(model, id, elapsed, u8::from(class == 0)));
        }
    }

    fn add_binary_case(&mut self, id: usize, elapsed: Millis) {
        let class = u8::from(self.rng.u8(..3) == 0);
        let country = ["KR", "DE", "BR"][self.rng.usize(..3)];
        let version = ["v1", "v2"][self.rng.usize(..2)];
        let weight = [1.0, 1.0, 0.5, 4.0][self.rng.usize(..4)];
        // A delayed prediction can arrive after its outcome.
        let arrival = elapsed + if self.rng.u8(..8) == 0 { MINUTE } else { 0 };
        for model in ["champion", "challenger"] {
            // Without its prediction, an outcome is unmatched.
            if self.rng.u8(..12) == 0 {
                continue;
            }
            let score = f64::from(self.rng.u8(..70) + 30 * class) / 100.0;
            let prediction = json!({
                "model": model, "id": id, "time": format_timestamp(elapsed), "score": score,
                "country": country, "version": version, "sample_weight": weight,
            });
            self.send_event(arrival, &prediction);
        }
        self.add_outcomes("champion", id, elapsed, class);
    }

    fn add_multiclass_case(&mut self, id: usize, elapsed: Millis) {
        let class = self.rng.u8(..3);
        let predicted = if self.rng.bool() { class } else { self.rng.u8(..3) };
        let mut prediction = json!({"model": "plain", "time": format_timestamp(elapsed), "prediction": predicted});
        if self.rng.u8(..3) == 0 {
            // Without an id, only its source position or its request's key identifies a redelivery.
            prediction["outcome"] = json!(class);
        } else {
            prediction["id"] = json!(id);
            self.add_outcomes("plain", id, elapsed, class);
        }
        self.send_event(elapsed, &prediction);
    }

    fn add_exchange(&mut self, id: usize, elapsed: Millis) {
        let body = format_exchange(id, elapsed, f64::from(self.rng.u8(..100)) / 100.0);
        self.get_step(elapsed).requests.insert(0, body);
        let outcome = create_outcome("served", id, elapsed + MINUTE, self.rng.u8(..2));
        self.send_by_kafka(elapsed + MINUTE, &outcome);
    }

    /// Adds a request of pairs without ids, all of which go to one partition. Those of its first half have distinct
    /// weights, so only the others form groups.
    fn add_bulk_request(&mut self) {
        let start = self.rng.i64(2 * MINUTE..6 * MINUTE);
        let format_pair = |index: usize| {
            let time = format_timestamp(start - index as Millis);
            let class = self.rng.u8(..3);
            let weight = 1.0 + BULK_PAIR_COUNT.saturating_sub(index) as f64 / 4096.0;
            json!({"model": "plain", "time": time, "prediction": index % 3, "outcome": class, "sample_weight": weight})
                .to_string()
        };
        let lines: Vec<String> = (0..2 * BULK_PAIR_COUNT).map(format_pair).collect();
        self.get_step(start).requests.push(lines.join("\n"));
    }
}
