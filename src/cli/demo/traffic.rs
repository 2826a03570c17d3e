//! Generates the events of a simulated fraud model, whose recall collapses mostly in one country, and of a challenger.

use std::collections::BTreeMap;

use serde_json::json;

use crate::util::time::{Millis, SECOND};

const FRAUD_RATE: f64 = 0.02;
/// Each country with its cumulative probability.
const COUNTRY_CDF: [(&str, f64); 5] = [("BR", 0.35), ("US", 0.65), ("DE", 0.8), ("KR", 0.92), ("NG", 1.0)];
/// The country with the lowest recall during a collapse.
const MOST_AFFECTED_COUNTRY: &str = "BR";
const MAX_LABEL_DELAY: Millis = 2 * SECOND;

/// The behaviour of the simulated model and traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ScenarioPhase {
    Healthy,
    Collapsed,
    NoFraud,
}

/// A seeded generator of predictions and their delayed outcomes.
pub(crate) struct TrafficGenerator {
    rng: fastrand::Rng,
    /// The start time, which makes the ids of each run unique.
    run_id: Millis,
    prediction_count: u64,
    phase: ScenarioPhase,
    version: u32,
    /// Outcome records, by the time at which they become known and the prediction's sequence number.
    pending_outcomes: BTreeMap<(Millis, u64), String>,
}

/// JSON records, one per string.
pub(crate) struct GeneratedEvents {
    predictions: Vec<String>,
    outcomes: Vec<String>,
}

impl GeneratedEvents {
    /// The records with the name of their source or topic, predictions first.
    pub(crate) fn into_sources(self) -> [(&'static str, Vec<String>); 2] {
        [("predictions", self.predictions), ("outcomes", self.outcomes)]
    }
}

impl TrafficGenerator {
    /// Creates a generator whose ids contain `start_time`.
    pub(crate) fn new(start_time: Millis) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(7),
            run_id: start_time,
            prediction_count: 0,
            phase: ScenarioPhase::Healthy,
            version: 1,
            pending_outcomes: BTreeMap::new(),
        }
    }

    /// Generates `count` predictions per model from `start_time` to `end_time`, and the outcomes known by `end_time`.
    pub(crate) fn generate_events(
        &mut self,
        start_time: Millis,
        end_time: Millis,
        count: i64,
        phase: ScenarioPhase,
    ) -> GeneratedEvents {
        // Only a retrained model ends a collapse.
        self.version += u32::from(phase == ScenarioPhase::Healthy && self.phase != phase);
        self.phase = phase;
        let predictions = (1..=count)
            .flat_map(|step| self.generate_predictions(start_time + (end_time - start_time) * step / count))
            .collect();
        let future_outcomes = self.pending_outcomes.split_off(&(end_time + 1, 0));
        GeneratedEvents {
            predictions,
            outcomes: std::mem::replace(&mut self.pending_outcomes, future_outcomes).into_values().collect(),
        }
    }

    /// The model's prediction and the challenger's.
    fn generate_predictions(&mut self, time: Millis) -> [String; 2] {
        self.prediction_count += 1;
        let id = format!("tx-{:x}-{}", self.run_id / SECOND, self.prediction_count);
        let quantile = self.rng.f64();
        let country = COUNTRY_CDF
            .iter()
            .find(|(_, cumulative_probability)| quantile < *cumulative_probability)
            .map_or(MOST_AFFECTED_COUNTRY, |(name, _)| name);
        let is_fraud = self.phase != ScenarioPhase::NoFraud && self.rng.f64() < FRAUD_RATE;
        // The logit has a standard deviation of 1.2, so recall is 0.9 when healthy and about 0.36 when collapsed.
        let mean_logit = match (is_fraud, self.phase) {
            (false, _) => -3.0,
            (true, ScenarioPhase::Collapsed) if country == MOST_AFFECTED_COUNTRY => -2.2,
            (true, ScenarioPhase::Collapsed) => 0.15,
            (true, _) => 1.55,
        };
        // The sum of 12 uniform values approximates a standard normal value.
        let noise: f64 = (0..12).map(|_| self.rng.f64()).sum::<f64>() - 6.0;
        let score = |mean_logit: f64| (1e4 / (1.0 + (-mean_logit - 1.2 * noise).exp())).round() / 1e4;
        let outcome_time = time + self.rng.i64(0..MAX_LABEL_DELAY);
        let outcome = json!({ "id": id, "model": "fraud", "time": outcome_time, "outcome": if is_fraud { "fraud" } else { "legit" } });
        self.pending_outcomes.insert((outcome_time, self.prediction_count), outcome.to_string());
        let amount = self.rng.u32(5..if is_fraud { 900 } else { 300 });
        // The challenger detects the new kind of fraud, but has more false positives.
        let models = [("fraud", self.version, mean_logit), ("fraud-challenger", 1, if is_fraud { 1.7 } else { -2.7 })];
        models.map(|(model, version, mean_logit)| {
            let score = score(mean_logit);
            format!(
                r#"{{"id":"{id}","model":"{model}","model_version":"v{version}","time":{time},"score":{score},"country":"{country}","amount":{amount}}}"#
            )
        })
    }
}
