//! Labelled cases of a model with the classes 0 and 1.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

/// Every fifth case is a positive, with a recall of `true_positives_per_ten` / 10. Timestamps are evenly spaced between
/// the two `ages`, in seconds before now.
pub fn generate_cases(model: &str, positive_count: u64, true_positives_per_ten: u64, ages: (u64, u64)) -> Vec<Value> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let count = positive_count * 5;
    let start = now.as_millis() as u64 - ages.0 * 1000;
    let create_case = |index: u64| {
        let is_positive = index.is_multiple_of(5);
        let is_flagged = is_positive && index / 5 % 10 < true_positives_per_ten;
        json!({
            "id": format!("{}-{index}", now.as_nanos()),
            "model": model,
            "time": start + (ages.0 - ages.1) * 1000 * index / count,
            "score": if is_flagged { 0.9 } else { 0.1 },
            "outcome": u8::from(is_positive),
            "country": "BR",
        })
    };
    (0..count).map(create_case).collect()
}
