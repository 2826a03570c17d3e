//! Converts the extracted values of a record, in any format, to an event.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};

use super::binding::{FIRST_DIMENSION_SLOT, FieldBinding, FieldSlot, SLOT_COUNT};
use super::field_indexes::FieldIndexes;
use super::paths::ExtractedValue;
use crate::config::Field;
use crate::decode::mapping::field_error::FieldError;
use crate::decode::value::amount::parse_amount;
use crate::decode::value::id::IdHasher;
use crate::decode::value::serial_date::{is_in_serial_date_range, parse_serial_date};
use crate::decode::value::time::{TimeParseError, TimeParser};
use crate::decode::value::{FieldValue, is_na_marker, parse_number, strip_zero_fraction};
use crate::stats::{MAX_VALUE, Weight};
use crate::types::event::{Event, IdHash, NO_CLASS};
use crate::types::label::parse_boolean;
use crate::util::time::Millis;

/// The time information that a source supplies with a record.
#[derive(Clone, Copy, Debug)]
pub struct IngestContext {
    /// Used if the record has no `time`.
    pub fallback_timestamp: FallbackTimestamp,
    /// A record with a later time is rejected. In milliseconds since the Unix epoch.
    pub max_event_time: Millis,
}

/// The event time of a record that has no `time`.
#[derive(Clone, Copy, Debug)]
pub enum FallbackTimestamp {
    /// The time at which the daemon or the Kafka broker received the record, in milliseconds since the Unix epoch.
    IngestionTime(Millis),
    /// The source has no time. This offset plus the record's position orders the records of all input files.
    PositionOffset(u64),
}

impl FallbackTimestamp {
    /// Returns the time of the record at `position`, and the flag of [`Event`] that says where it came from.
    #[inline(always)]
    pub(crate) fn resolve_time(self, position: u64) -> (Millis, u16) {
        match self {
            Self::IngestionTime(time) => (time, Event::HAS_INGESTION_TIME),
            Self::PositionOffset(offset) => ((offset + position) as Millis, Event::MISSING_TIME),
        }
    }
}

/// Returns the value of `dimension` that the trimmed `text` stands for. `None` if it is missing.
#[inline(always)]
pub(crate) fn normalize_segment_value(text: &str, dimension: usize) -> Option<&str> {
    // A version such as `1.0` is not a number, and keeps its fraction.
    (text != "NaN").then(|| if dimension > 0 { strip_zero_fraction(text) } else { text })
}

/// Typed access to the values of one record, by field.
pub struct RecordFields<'r, 'a> {
    /// The mappings of the record's model.
    pub binding: &'r FieldBinding,
    /// All values that were extracted from the record.
    pub values: &'r [ExtractedValue<'a>],
    indexes: &'r FieldIndexes,
    /// Whether a comma in a number is known to be a decimal separator.
    pub decimal_commas: bool,
    /// The last error that did not reject the record. `None` if there was none.
    pub warning: Cell<Option<FieldError>>,
    /// By slot, the texts that cannot be borrowed from the input, such as unescaped strings.
    normalized_texts: OnceCell<Box<[OnceCell<String>; SLOT_COUNT]>>,
}

impl<'r, 'a> RecordFields<'r, 'a> {
    /// Creates a view of `values`, which `indexes` assigns to slots.
    #[inline(always)]
    pub fn new(
        binding: &'r FieldBinding,
        values: &'r [ExtractedValue<'a>],
        indexes: &'r FieldIndexes,
        decimal_commas: bool,
    ) -> Self {
        Self { binding, values, indexes, decimal_commas, warning: Cell::new(None), normalized_texts: OnceCell::new() }
    }

    /// Returns the value in `slot`, which may be null. `None` if the record has no such key.
    #[inline(always)]
    pub fn get_value(&self, slot: FieldSlot) -> Option<&ExtractedValue<'a>> {
        self.indexes.get_value(slot, self.values)
    }

    /// Returns the trimmed text of `field`. `None` if it is absent, empty or null.
    #[inline(always)]
    pub fn get_text(&self, field: Field) -> Option<&str> {
        self.get_slot_text(field as FieldSlot)
    }

    #[inline(always)]
    fn get_slot_text(&self, slot: FieldSlot) -> Option<&str> {
        let value = &self.get_value(slot)?.value;
        value.as_str().or_else(|| self.normalize_text(slot, value))
    }

    #[inline(never)]
    fn normalize_text(&self, slot: FieldSlot, value: &FieldValue<'a>) -> Option<&str> {
        Some(match value.to_text()? {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => self.normalized_texts.get_or_init(Box::default)[slot].get_or_init(|| text),
        })
    }

    /// Like [`Self::get_text`], but also `None` for `NaN`, `N/A` and other missing-value markers.
    #[inline(always)]
    fn get_non_na_text(&self, field: Field) -> Option<&str> {
        self.get_text(field).filter(|text| text.len() > 4 || !is_na_marker(text))
    }

    /// Returns `None` if `field` is missing, and `Some(None)` if it is not a number.
    #[inline(always)]
    fn read_number(&self, field: Field) -> Option<Option<f64>> {
        match self.get_value(field as FieldSlot)?.value {
            FieldValue::Float(number) => Some(Some(number)),
            _ => Some(parse_number(self.get_non_na_text(field)?, self.decimal_commas)),
        }
    }

    /// Parses `time`. `None` if it is missing.
    #[inline(always)]
    fn read_time(&self, time_parser: &TimeParser) -> Option<Result<Millis, TimeParseError>> {
        match self.get_value(Field::Time as FieldSlot)?.value {
            FieldValue::Instant(time) => Some(time_parser.convert_millis(time, false)),
            FieldValue::LocalTime(time) => Some(time_parser.convert_millis(time, true)),
            _ => Some(time_parser.parse_text(self.get_non_na_text(Field::Time)?)),
        }
    }

    /// Returns the value of `dimension`, where 0 is `model_version`. `None` if it is missing.
    #[inline(always)]
    pub fn get_segment_value(&self, dimension: usize) -> Option<&str> {
        normalize_segment_value(self.get_slot_text(FIRST_DIMENSION_SLOT + dimension)?, dimension)
    }

    /// The record's `sample_weight`; 1 if it has none.
    #[inline(always)]
    pub fn read_weight(&self) -> Result<f64, FieldError> {
        let weight = self.read_number(Field::Weight).unwrap_or(Some(1.0));
        weight.filter(|weight| (0.0..=Weight::MAX_SAMPLE).contains(weight)).ok_or(FieldError::InvalidWeight)
    }

    /// Parses a `value` that is not a plain number. Returns 0 and sets a warning if it is invalid.
    #[cold]
    fn read_formatted_value(&self) -> f64 {
        let amount = self.get_text(Field::Value).and_then(|text| parse_amount(text, self.decimal_commas));
        if amount.is_none() {
            self.warning.set(Some(FieldError::InvalidValue));
        }
        amount.unwrap_or(0.0)
    }

    /// The hash of the record's id. `None` if it has no id.
    #[inline(always)]
    fn read_id(&self, id_hasher: &IdHasher) -> Result<Option<IdHash>, FieldError> {
        let Some(id) = self.get_text(Field::Id).filter(|&id| id != "NaN") else { return Ok(None) };
        let is_number = matches!(
            self.get_value(Field::Id as FieldSlot),
            Some(ExtractedValue { value: FieldValue::Number(_) | FieldValue::Float(_), .. })
        );
        id_hasher.hash_id(id, is_number).map(Some).map_err(FieldError::InvalidId)
    }

    /// The absolute amount in `value`; 0 if the record has none. `weight` is the record's sample weight.
    #[inline(always)]
    fn read_amount(&self, weight: f64) -> Result<f64, FieldError> {
        let Some(number) = self.read_number(Field::Value) else { return Ok(0.0) };
        let amount = number.unwrap_or_else(|| self.read_formatted_value()).abs();
        if amount * weight.max(1.0) <= MAX_VALUE { Ok(amount) } else { Err(FieldError::InvalidValue) }
    }

    /// The record's `censored`; false if it has none.
    #[inline(always)]
    fn read_censored(&self) -> Result<bool, FieldError> {
        match self.get_non_na_text(Field::Censored) {
            Some(text) => parse_boolean(text).ok_or(FieldError::InvalidCensored),
            None => Ok(false),
        }
    }

    /// Sets a warning if `time`, which is in the range of misread serial dates, was written as a plain number.
    ///
    /// This applies only to streams. Files may use elapsed seconds as times, so `eval` checks each file as a whole.
    #[cold]
    fn warn_about_serial_date(&self, time_parser: &TimeParser, ingest: IngestContext) {
        let is_stream = matches!(ingest.fallback_timestamp, FallbackTimestamp::IngestionTime(_));
        let is_number = self.get_text(Field::Time).and_then(parse_serial_date).is_some();
        if is_stream && is_number && !time_parser.expects_epoch_seconds() {
            self.warning.set(Some(FieldError::PossibleSerialDate));
        }
    }

    /// Fills in the zeroed `event`, except for its model and segments. `position` is that of the record in its input.
    ///
    /// Returns false if the record is valid but is no event, because it has only an id and a missing outcome.
    #[inline(always)]
    pub fn populate_event(
        &self,
        id_hasher: &IdHasher,
        time_parser: &TimeParser,
        ingest: IngestContext,
        position: u64,
        event: &mut Event,
    ) -> Result<bool, FieldError> {
        let (predicted, score) = self.read_prediction()?;
        let actual = self.read_label(Field::Outcome)?;
        event.predicted = predicted;
        event.actual = actual;
        event.score = score;
        // Accumulated in a local, since reading a field back from `event` would cause a store-forwarding stall.
        let mut flags = 0;
        if let Some(id) = self.read_id(id_hasher)? {
            event.id = id;
            flags = Event::HAS_ID;
        }
        let has_id = flags == Event::HAS_ID;
        let has_prediction = predicted != NO_CLASS;
        let has_outcome_field = self.get_value(Field::Outcome as FieldSlot).is_some();
        match (has_id, has_prediction, has_outcome_field) {
            (_, false, false) => return Err(FieldError::MissingJoinField),
            (true, false, true) if actual == NO_CLASS => return Ok(false),
            (false, false, true) => return Err(FieldError::MissingId(Field::Outcome)),
            (false, true, false) => return Err(FieldError::MissingId(Field::Prediction)),
            _ => {}
        }
        event.time = match self.read_time(time_parser) {
            Some(time) => {
                let time = time.map_err(FieldError::InvalidTime)?;
                if time > ingest.max_event_time {
                    return Err(FieldError::FutureTime);
                }
                if is_in_serial_date_range(time) {
                    self.warn_about_serial_date(time_parser, ingest);
                }
                time
            }
            None => {
                let (time, flag) = ingest.fallback_timestamp.resolve_time(position);
                flags |= flag;
                time
            }
        };
        event.flags = flags | self.populate_optional_fields(has_prediction, event)?;
        Ok(true)
    }

    /// Sets the weight of `event` and, with `has_prediction`, its value. Returns [`Event::CENSORED`] or 0.
    #[inline(always)]
    pub fn populate_optional_fields(&self, has_prediction: bool, event: &mut Event) -> Result<u16, FieldError> {
        let weight = self.read_weight()?;
        event.weight = weight;
        if !has_prediction {
            return Ok(0);
        }
        event.value = self.read_amount(weight)?;
        Ok(if self.read_censored()? { Event::CENSORED } else { 0 })
    }
}
