//! A seeded log of synthetic flights, in which a fault can be injected.

use recallmon::testing::{HOUR, Millis, format_time};
use serde_json::{Value, json};

/// Each period of the log has this many predictions.
const PERIOD_CASE_COUNT: i64 = 2400;
/// The fault begins this long before the log's end, and the log is twice as long.
pub const PERIOD_LENGTH: Millis = 8 * HOUR;

pub struct Flight {
    pub id: String,
    pub time: Millis,
    pub carrier: &'static str,
    pub distance: u32,
    pub temperature: Option<f64>,
    pub prediction: u8,
    pub outcome: u8,
}

impl Flight {
    /// The prediction, without its outcome.
    pub fn to_prediction(&self) -> Value {
        json!({
            "id": self.id,
            "time": format_time(self.time),
            "prediction": self.prediction,
            "carrier": self.carrier,
            "distance": self.distance,
            "weather": { "temperature": self.temperature },
        })
    }

    pub fn to_outcome(&self) -> Value {
        json!({ "id": self.id, "time": format_time(self.time + 1000), "outcome": self.outcome })
    }
}

/// Generates flights until `end_time`, two thirds of them late, with a recall of 0.85. `inject_fault` is applied to those
/// of the last [`PERIOD_LENGTH`], and returns whether the model misses the flight.
pub fn generate_flights(end_time: Millis, inject_fault: impl Fn(&mut Flight) -> bool) -> Vec<Flight> {
    let mut rng = fastrand::Rng::with_seed(3);
    let create_flight = |index: i64| {
        let outcome = u8::from(rng.u8(..3) > 0);
        let mut flight = Flight {
            id: format!("flight-{index}"),
            time: end_time + (index - 2 * PERIOD_CASE_COUNT) * PERIOD_LENGTH / PERIOD_CASE_COUNT,
            carrier: ["UA", "AA", "DL", "B6"][rng.usize(..4)],
            distance: rng.u32(1..=30) * 100,
            temperature: Some(rng.f64() * 30.0),
            prediction: if rng.f64() < 0.85 { outcome } else { 1 - outcome },
            outcome,
        };
        if index >= PERIOD_CASE_COUNT && inject_fault(&mut flight) {
            flight.prediction = 0;
        }
        flight
    };
    (0..2 * PERIOD_CASE_COUNT).map(create_flight).collect()
}

/// The fault that most tests inject.
pub fn is_long_united_flight(flight: &mut Flight) -> bool {
    flight.carrier == "UA" && flight.distance > 1500
}

/// Asserts that `answer` names exactly the slice of [`is_long_united_flight`], with the metrics that `flights` give.
#[track_caller]
pub fn assert_names_long_united_flights(answer: &Value, flights: &[Flight]) {
    let [cause] = &answer["root_causes"].as_array().unwrap()[..] else { panic!("{}", answer["explanations"]) };
    let conditions = json!([{ "field": "carrier", "equals": "UA" }, { "field": "distance", "above": 1500.0 }]);
    assert_eq!((&cause["class"], &cause["conditions"]), (&json!("1"), &conditions));
    let since: jiff::Timestamp = cause["since"].as_str().unwrap().parse().unwrap();
    let positives =
        flights.iter().filter(|flight| flight.outcome == 1 && flight.carrier == "UA" && flight.distance > 1500);
    let (before, after): (Vec<&Flight>, Vec<&Flight>) =
        positives.partition(|flight| flight.time < since.as_millisecond());
    for (period, flights) in [("before", before), ("after", after)] {
        let true_positive_count = flights.iter().filter(|flight| flight.prediction == 1).count();
        assert_eq!(cause[format!("support_{period}")], flights.len() as f64);
        let recall = cause[format!("recall_{period}")].as_f64().unwrap();
        assert!((recall - true_positive_count as f64 / flights.len() as f64).abs() < 1e-9, "{cause}");
    }
}
