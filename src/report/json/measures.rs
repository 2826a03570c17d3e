//! The JSON form of measures. An undefined measure is `null`, and its object lists the reason under the same key.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::stats::{Measure, MeasureDefinition, UndefinedReason};

/// The lower and upper limit of a 95% confidence interval; `None` if the measure is undefined.
pub(super) type IntervalJson = Option<(f64, f64)>;

/// A JSON object whose keys are in insertion order.
pub(super) struct OrderedMap<V>(pub(super) Vec<(&'static str, V)>);

impl<V: Serialize> Serialize for OrderedMap<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// The reasons for the undefined measures of one object, to be flattened into that object.
///
/// Serializes as `undefined` (the message of each reason) and, unless that is empty, `undefined_codes` (its code).
#[derive(Default)]
pub(super) struct UndefinedReasons(Vec<(&'static str, UndefinedReason)>);

impl UndefinedReasons {
    /// Returns the value of `measure`, or records its reason under `key` and returns `None`.
    pub(super) fn record<T>(&mut self, key: &'static str, measure: Result<T, UndefinedReason>) -> Option<T> {
        measure.inspect_err(|&reason| self.0.push((key, reason))).ok()
    }

    /// Computes each of `definitions` from `counts`, and passes it through [`Self::record`].
    pub(super) fn record_all<T>(
        &mut self,
        definitions: &[MeasureDefinition<T>],
        counts: &T,
    ) -> OrderedMap<Option<f64>> {
        let entries = definitions.iter().map(|definition| {
            let key = definition.json_key();
            let measure: Measure = (definition.compute)(counts);
            (key, self.record(key, measure))
        });
        OrderedMap(entries.collect())
    }

    fn map_reasons<V>(&self, convert: impl Fn(UndefinedReason) -> V) -> OrderedMap<V> {
        OrderedMap(self.0.iter().map(|&(key, reason)| (key, convert(reason))).collect())
    }
}

impl Serialize for UndefinedReasons {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("undefined", &self.map_reasons(|reason| reason.to_string()))?;
        if !self.0.is_empty() {
            map.serialize_entry("undefined_codes", &self.map_reasons(|reason| reason.code()))?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_undefined_measure_has_a_message_and_a_code() {
        let mut reasons = UndefinedReasons::default();
        assert_eq!(reasons.record("recall", Ok(0.0)), Some(0.0));
        assert_eq!(serde_json::to_string(&reasons).unwrap(), r#"{"undefined":{}}"#);

        assert_eq!(reasons.record::<f64>("precision", Err(UndefinedReason::NeverPredicted)), None);
        let expected =
            r#"{"undefined":{"precision":"never predicted"},"undefined_codes":{"precision":"never_predicted"}}"#;
        assert_eq!(serde_json::to_string(&reasons).unwrap(), expected);
    }
}
