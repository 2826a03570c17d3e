//! Generates a fraud model's log under several ways of labelling, with the true confusion matrix.

use recallmon::testing::{DAY, HOUR, MINUTE, Millis};
use serde_json::{Value, json};

use crate::support::{START_TIME, TestDaemon, join_lines, run_eval};

/// Which predicted negatives get a label, and when. Every flagged case is reviewed within 10 minutes.
#[derive(Clone, Copy, Debug)]
pub enum Labelling {
    /// The actual positives, within 12 hours.
    Chargebacks,
    /// A random share, within 2 hours.
    Audit(f64),
    /// None.
    FlaggedOnly,
    /// All, after 1 to 3 days.
    Slow,
}

/// A log with 10% positives and a specificity of 0.98.
pub struct Log {
    /// In order of time.
    pub events: Vec<Value>,
    /// The counts of all cases, by actual and then predicted class.
    pub truth: [[f64; 2]; 2],
}

fn get_time(event: &Value) -> Millis {
    event["time"].as_i64().unwrap()
}

impl Log {
    /// Generates `cases_per_day` cases on each of `day_count` days. `get_conditions` maps a day to its labelling and
    /// recall. Labels that are due after the last day are omitted.
    pub fn generate(day_count: i64, cases_per_day: i64, get_conditions: impl Fn(i64) -> (Labelling, f64)) -> Self {
        let mut rng = fastrand::Rng::with_seed(12);
        let mut log = Self { events: Vec::new(), truth: [[0.0; 2]; 2] };
        for id in 0..day_count * cases_per_day {
            let time = START_TIME + id * DAY / cases_per_day;
            let (labelling, recall) = get_conditions(id / cases_per_day);
            let is_positive = rng.f64() < 0.1;
            let is_flagged = rng.f64() < if is_positive { recall } else { 0.02 };
            let score = 0.5 * f64::from(is_flagged) + 0.2 * f64::from(is_positive) + 0.29 * rng.f64();
            log.truth[usize::from(is_positive)][usize::from(is_flagged)] += 1.0;
            let delay = match labelling {
                _ if is_flagged => Some(rng.i64(1..10 * MINUTE)),
                Labelling::Chargebacks => is_positive.then(|| rng.i64(HOUR..12 * HOUR)),
                Labelling::Audit(share) => (rng.f64() < share).then(|| rng.i64(1..2 * HOUR)),
                Labelling::FlaggedOnly => None,
                Labelling::Slow => Some(rng.i64(DAY..3 * DAY)),
            };
            log.events.push(json!({ "id": id, "time": time, "score": score, "country": id % 2, "amount": 10 }));
            log.events.extend(delay.map(|delay| json!({ "id": id, "time": time + delay, "outcome": is_positive })));
        }
        log.events.retain(|event| get_time(event) < START_TIME + day_count * DAY);
        log.events.sort_by_key(get_time);
        log
    }

    /// Returns the recall over all cases, labelled or not.
    pub fn compute_true_recall(&self) -> f64 {
        self.truth[1][1] / (self.truth[1][0] + self.truth[1][1])
    }

    /// Returns the specificity over all cases, labelled or not.
    pub fn compute_true_specificity(&self) -> f64 {
        self.truth[0][0] / (self.truth[0][0] + self.truth[0][1])
    }

    /// Returns the JSON report of `eval`.
    pub fn evaluate(&self, config: &str, arguments: &[&str]) -> Value {
        run_eval(config, &join_lines(&self.events), &[&["--format", "json"], arguments].concat()).parse_json()
    }

    /// Sends the events to a new daemon hour by hour, and calls `inspect` after each hour.
    pub fn replay(&self, config: &str, mut inspect: impl FnMut(&TestDaemon)) -> TestDaemon {
        let mut daemon = TestDaemon::new(config);
        for batch in self.events.chunk_by(|a, b| get_time(a) / HOUR == get_time(b) / HOUR) {
            daemon.advance_time_to(get_time(&batch[batch.len() - 1]));
            daemon.send_events(join_lines(batch));
            inspect(&daemon);
        }
        daemon
    }

    /// Returns the JSON reports of `eval` and of the daemon.
    pub fn collect_reports(&self, config: &str) -> [Value; 2] {
        [self.evaluate(config, &[]), self.replay(config, |_| {}).get_status()]
    }
}

/// Returns the window called `name` of a model's or a segment's JSON.
pub fn find_window<'a>(owner: &'a Value, name: &str) -> &'a Value {
    owner["windows"].as_array().unwrap().iter().find(|window| window["window"] == name).unwrap()
}

/// Asserts that `key` of `object` is undefined with the code `selective_labels`, and that the reason names `setting`.
#[track_caller]
pub fn assert_selective(object: &Value, key: &str, setting: &str) {
    assert!(object[key].is_null(), "{key} is {}", object[key]);
    assert_eq!(object["undefined_codes"][key], "selective_labels", "{key}: {}", object["undefined"]);
    let reason = object["undefined"][key].as_str().unwrap();
    assert!(reason.starts_with("selective_labels: ") && reason.contains(setting), "{reason}");
}
