//! Generates the events of a simulated fraud model, with several patterns of label delay.

use recallmon::testing::{DAY, HOUR, MINUTE, Millis};
use serde_json::{Value, json};

use crate::support::{START_TIME, TestDaemon, join_lines, run_eval};

pub const CONFIG: &str = "[model.m]\nclasses = ['legit', 'fraud']\npositive = 'fraud'\n";

/// Which cases get a label, and when.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LabelDelay {
    /// This fraction of all cases, within 20 minutes.
    Prompt(f64),
    /// Predicted positives within 20 minutes, false negatives at night after 1 to 6 days, true negatives never.
    LateFalseNegatives,
    /// Predicted negatives within 20 minutes, predicted positives at night after 1 to 6 days.
    LateTruePositives,
    /// All labels of a day at 02:00 on the next day, sorted by class.
    Nightly,
}

/// The parameters that one case is drawn with.
#[derive(Clone)]
pub struct Conditions {
    pub prevalence: f64,
    pub recall: f64,
    /// Additional fields of the prediction event.
    pub fields: Value,
}

pub fn create_conditions(recall: f64) -> Conditions {
    Conditions { prevalence: 0.05, recall, fields: json!({}) }
}

/// Returns events sorted by time. `conditions` receives the fractional day and a uniform random number in [0, 1).
pub fn generate_events(
    label_delay: LabelDelay,
    days: i64,
    per_day: i64,
    seed: u64,
    conditions: impl Fn(f64, f64) -> Conditions,
) -> Vec<Value> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut events = Vec::new();
    let get_next_night = |time: Millis| (time / DAY + 1) * DAY + 2 * HOUR;
    for id in 0..days * per_day {
        let time = START_TIME + id * DAY / per_day;
        let Conditions { prevalence, recall, mut fields } = conditions(id as f64 / per_day as f64, rng.f64());
        let is_fraud = rng.f64() < prevalence;
        let is_flagged = rng.f64() < if is_fraud { recall } else { 0.01 };
        let prompt_time = time + rng.i64(1..20 * MINUTE);
        let delayed_time = get_next_night(time + rng.i64(DAY..5 * DAY));
        let outcome_time = match label_delay {
            LabelDelay::Prompt(share) => (rng.f64() < share).then_some(prompt_time),
            LabelDelay::LateFalseNegatives => {
                if is_flagged {
                    Some(prompt_time)
                } else {
                    is_fraud.then_some(delayed_time)
                }
            }
            LabelDelay::LateTruePositives => Some(if is_flagged { delayed_time } else { prompt_time }),
            LabelDelay::Nightly => Some(get_next_night(time)),
        };
        let get_class_name = |is_fraud: bool| if is_fraud { "fraud" } else { "legit" };
        fields["id"] = json!(id);
        fields["time"] = json!(time);
        fields["prediction"] = json!(get_class_name(is_flagged));
        events.push((time, false, fields));
        if let Some(outcome_time) = outcome_time {
            let outcome = json!({ "id": id, "time": outcome_time, "outcome": get_class_name(is_fraud) });
            events.push((outcome_time, is_fraud, outcome));
        }
    }
    events.sort_by_key(|&(time, is_fraud, _)| (time, is_fraud));
    events.into_iter().filter(|&(time, ..)| time < START_TIME + days * DAY).map(|(.., event)| event).collect()
}

pub fn get_event_time(event: &Value) -> Millis {
    event["time"].as_i64().unwrap()
}

/// Converts an RFC 3339 timestamp to fractional days since `START_TIME`.
pub fn parse_day_offset(time: &Value) -> f64 {
    (time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond() - START_TIME) as f64 / DAY as f64
}

/// Returns the JSON report of `eval`.
pub fn evaluate_batch(config: &str, events: &[Value]) -> Value {
    run_eval(config, &join_lines(events), &["--format", "json"]).parse_json()
}

/// Advances the clock to each event's time and sends batches of at most 50, so that the detector also runs on a partly
/// delivered nightly batch.
pub fn send_in_real_time(daemon: &mut TestDaemon, events: &[Value]) {
    for hour in events.chunk_by(|a, b| get_event_time(a) / HOUR == get_event_time(b) / HOUR) {
        for batch in hour.chunks(50) {
            daemon.advance_time_to(get_event_time(&batch[batch.len() - 1]));
            daemon.send_events(join_lines(batch));
        }
    }
}

/// Sends `count` labelled positives with `fields`, ten per second.
pub fn send_positives(daemon: &mut TestDaemon, count: usize, true_positives_per_ten: usize, fields: Value) {
    for _ in 0..count / 10 {
        daemon.advance_time(1000);
        daemon.send_events(join_lines((0..10).map(|case| {
            let mut event = fields.clone();
            event["prediction"] = json!(if case < true_positives_per_ten { "fraud" } else { "legit" });
            event["outcome"] = json!("fraud");
            event
        })));
    }
}

/// Returns 240 pre-joined positives a day, in ten shops. Each day's recall is drawn around 0.85, with an intraclass
/// correlation of about 0.07, and multiplied by `get_remaining_ratio(fractional day, shop)`.
pub fn generate_bursty_pairs(days: i64, seed: u64, get_remaining_ratio: impl Fn(f64, u32) -> f64) -> Vec<Value> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut pairs = Vec::new();
    for day in 0..days {
        let daily_recall = 0.97 - 0.3 * rng.f64().powi(2) - 0.04 * rng.f64();
        for offset in (day * DAY..(day + 1) * DAY).step_by(6 * MINUTE as usize) {
            let shop = rng.u32(0..10);
            let is_true_positive = rng.f64() < daily_recall * get_remaining_ratio(offset as f64 / DAY as f64, shop);
            let prediction = if is_true_positive { "fraud" } else { "legit" };
            pairs.push(
                json!({ "time": START_TIME + offset, "prediction": prediction, "outcome": "fraud", "shop": shop }),
            );
        }
    }
    pairs
}
