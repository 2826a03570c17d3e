//! Converts a few dozen records to events one column at a time, so that each loop has one parser and no dispatch.
//!
//! A kernel accepts only the usual form of its field. Any other record takes the row path, which alone reports errors.

use std::ops::Range;
use std::slice;

use smallvec::SmallVec;

use super::RecordSink;
use super::column_sampler::ColumnSampler;
use super::record::{ExtractedRecord, RecordContext};
use crate::config::Field;
use crate::decode::mapping::binding::{FIRST_DIMENSION_SLOT, FieldBinding, FieldSlot};
use crate::decode::mapping::field_indexes::FieldIndexes;
use crate::decode::mapping::fields::{IngestContext, RecordFields, normalize_segment_value};
use crate::decode::mapping::path_signature::PathSignature;
use crate::decode::mapping::paths::ExtractedValue;
use crate::decode::value::FieldValue;
use crate::decode::value::serial_date::is_in_serial_date_range;
use crate::decode::value::time::MinuteCache;
use crate::types::event::{Event, NO_CLASS};
use crate::types::model::MAX_DIMENSIONS;
use crate::util::string_map::LastLookup;

/// The maximum number of records in a tile. Their values and events stay in the first-level cache.
pub(crate) const TILE_RECORDS: usize = 64;
/// Fewer records with the same paths take the row path.
const MIN_GROUP_RECORDS: usize = 4;

/// Consecutive records whose values have been extracted.
#[derive(Default)]
pub(crate) struct RecordTile<'a> {
    /// Those of each record, with its metadata values. Any after the last record's belong to the next one.
    pub values: Vec<ExtractedValue<'a>>,
    pub records: SmallVec<TileRecord, TILE_RECORDS>,
}

/// One record of a [`RecordTile`].
pub(crate) struct TileRecord {
    /// In [`RecordTile::values`].
    pub value_range: Range<u32>,
    /// The record's bytes in its input, if the format needs them to list its keys.
    pub text_range: Range<u32>,
    pub position: u64,
    pub signature: PathSignature,
}

/// What all records of a tile share.
#[derive(Clone, Copy)]
pub(crate) struct TileContext<'r> {
    /// Its position is not used.
    pub record_context: &'r RecordContext<'r>,
    pub decimal_commas: bool,
    /// Lists the field names of the record with a [`TileRecord::text_range`].
    pub list_keys: &'r dyn Fn(Range<usize>) -> Vec<String>,
}

impl<'a> RecordTile<'a> {
    /// The number of values that belong to a record.
    #[inline(always)]
    pub(crate) fn count_record_values(&self) -> usize {
        self.records.last().map_or(0, |record| record.value_range.end as usize)
    }

    /// Adds the record whose values are the last ones of [`Self::values`]. Writes the tile to `sink` once it is full.
    #[inline(always)]
    pub(crate) fn push_record(
        &mut self,
        sink: &mut RecordSink,
        (signature, position, text_range): (PathSignature, u64, Range<usize>),
        context: &TileContext<'a>,
    ) {
        let signature = context.record_context.append_metadata_values(&mut self.values, signature);
        let value_range = self.count_record_values() as u32..self.values.len() as u32;
        let text_range = text_range.start as u32..text_range.end as u32;
        self.records.push(TileRecord { value_range, text_range, position, signature });
        if self.records.len() == TILE_RECORDS {
            self.flush_records(sink, context);
        }
    }

    /// Writes the records to `sink`, and empties the tile. Call it before anything else is written to `sink`.
    pub(crate) fn flush_records(&mut self, sink: &mut RecordSink, context: &TileContext) {
        sink.write_tile(&self.values, &self.records, context);
        self.values.clear();
        self.records.clear();
    }
}

/// A record that a kernel is applied to.
#[derive(Clone, Copy)]
struct SelectedRecord<'t, 'a> {
    /// In the tile.
    index: usize,
    values: &'t [ExtractedValue<'a>],
    binding: &'t FieldBinding,
}

/// The events of a tile, while they are being filled in.
struct TileEvents {
    events: [Event; TILE_RECORDS],
    /// For each record that every kernel has accepted, an index into `field_indexes`.
    group_indexes: [Option<u8>; TILE_RECORDS],
    field_indexes: SmallVec<FieldIndexes, 2>,
    /// A bit for each record with a segment value that is new or needs normalizing.
    uncoded_mask: u64,
}

impl TileEvents {
    /// Applies `kernel` to each of `records`, with its event. `None` sends the record to the row path.
    #[inline(never)]
    fn apply_kernel(&mut self, records: &[SelectedRecord], kernel: impl Fn(&SelectedRecord, &mut Event) -> Option<()>) {
        for record in records {
            let index = record.index % TILE_RECORDS;
            if kernel(record, &mut self.events[index]).is_none() {
                self.group_indexes[index] = None;
            }
        }
    }
}

impl<'s> RecordSink<'s> {
    /// Has the effect of [`Self::write_record`] on each of `records`, of which there are at most [`TILE_RECORDS`].
    pub(crate) fn write_tile(&mut self, values: &[ExtractedValue], mut records: &[TileRecord], context: &TileContext) {
        // The row path fills the caches that the kernels read.
        while let [record, rest @ ..] = records
            && (records.len() < MIN_GROUP_RECORDS || self.builder.events.is_empty() || self.is_tracing())
        {
            self.write_tile_record(values, record, context);
            records = rest;
        }
        if !records.is_empty() {
            self.write_columns(values, records, context);
        }
    }

    #[inline(never)]
    fn write_tile_record(&mut self, values: &[ExtractedValue], record: &TileRecord, context: &TileContext) {
        let TileRecord { text_range, position, signature, .. } = record;
        self.write_record(&ExtractedRecord {
            values: record.get_values(values),
            signature: *signature,
            context: &RecordContext { position: *position, ..*context.record_context },
            decimal_commas: context.decimal_commas,
            list_keys: &|| (context.list_keys)(text_range.start as usize..text_range.end as usize),
        });
    }

    #[inline(never)]
    fn write_columns(&mut self, values: &[ExtractedValue], records: &[TileRecord], context: &TileContext) {
        let blank_event = Event { predicted: NO_CLASS, actual: NO_CLASS, weight: 1.0, ..bytemuck::Zeroable::zeroed() };
        let mut tile = TileEvents {
            events: [blank_event; TILE_RECORDS],
            group_indexes: [None; TILE_RECORDS],
            field_indexes: SmallVec::new(),
            uncoded_mask: 0,
        };
        let mut ungrouped_mask = u64::MAX >> (TILE_RECORDS - records.len());
        while ungrouped_mask != 0 {
            let signature = records[ungrouped_mask.trailing_zeros() as usize].signature;
            let group_mask = if records.iter().all(|record| record.signature == signature) {
                ungrouped_mask
            } else {
                records.iter().rev().fold(0, |mask, record| mask << 1 | u64::from(record.signature == signature))
            };
            ungrouped_mask &= !group_mask;
            if group_mask.count_ones() as usize >= MIN_GROUP_RECORDS {
                self.decode_group(values, records, group_mask, context, &mut tile);
            }
        }
        self.append_events(values, records, context, &tile);
    }

    /// Fills in the events of the records in `group_mask`, which have the same signature. `None` if it can fill in none.
    fn decode_group(
        &mut self,
        values: &[ExtractedValue],
        records: &[TileRecord],
        mut group_mask: u64,
        context: &TileContext,
        tile: &mut TileEvents,
    ) -> Option<()> {
        let plan = self.plan;
        let first_record = &records[group_mask.trailing_zeros() as usize];
        if first_record.get_values(values).iter().any(|value| plan.paths.is_container(value.path)) {
            return None;
        }
        let model_value_index = *self.model_index_cache.get(first_record.signature)?;
        let default_model = self.builder.find_model(&plan.default_model);
        let group_index = Some(tile.field_indexes.len() as u8);
        let mut selection: SmallVec<SelectedRecord, TILE_RECORDS> = SmallVec::new();
        let mut binding_id = None;
        let mut last_model = LastLookup::default();
        while group_mask != 0 {
            let index = group_mask.trailing_zeros() as usize;
            group_mask &= group_mask - 1;
            let values = records[index].get_values(values);
            let model = match model_value_index {
                Some(value_index) => match &values[value_index].value {
                    value @ FieldValue::Text(text) => {
                        last_model.get_or_find(text, || self.builder.find_model(value.as_str()?))
                    }
                    value => value.as_str().and_then(|name| self.builder.find_model(name)),
                },
                None => default_model,
            };
            if let Some((model_index, binding)) = model
                && *binding_id.get_or_insert(binding.binding_id) == binding.binding_id
                && (plan.filter.is_empty() || plan.passes_filter(values))
            {
                tile.events[index].model = model_index;
                selection.push(SelectedRecord { index, values, binding });
            }
        }
        let indexes = *self.field_index_cache.get(first_record.signature.with_binding_id(binding_id?))?;
        tile.field_indexes.push(indexes);
        for record in &selection {
            tile.group_indexes[record.index] = group_index;
        }
        self.apply_kernels(records, &selection, &indexes, context, tile);
        for dimension in 0..MAX_DIMENSIONS {
            if let Some(column) = indexes.find_index(FIRST_DIMENSION_SLOT + dimension) {
                self.encode_segments(&selection, dimension, column, tile);
            }
        }
        Some(())
    }

    /// Sets the code of `dimension` in each prediction of `selection` whose value at `column` has one already.
    #[inline(never)]
    fn encode_segments(&self, selection: &[SelectedRecord], dimension: usize, column: usize, tile: &mut TileEvents) {
        for record in selection {
            let index = record.index % TILE_RECORDS;
            let (event, value) = (&mut tile.events[index], &record.values[column].value);
            if event.predicted == NO_CLASS || matches!(value, FieldValue::Null) {
                continue;
            }
            let text = value.as_str().and_then(|text| normalize_segment_value(text, dimension));
            match text.and_then(|text| self.builder.find_segment_code(event.model, dimension, text)) {
                Some(code) => event.segments[dimension] = code,
                None => tile.uncoded_mask |= 1 << index,
            }
        }
    }

    fn apply_kernels(
        &self,
        records: &[TileRecord],
        selection: &[SelectedRecord],
        indexes: &FieldIndexes,
        &TileContext { record_context, decimal_commas, .. }: &TileContext,
        tile: &mut TileEvents,
    ) {
        let find_column = |field: Field| indexes.find_index(field as FieldSlot);
        let IngestContext { fallback_timestamp, max_event_time } = record_context.ingest;
        let (id_hasher, time_parser) = (&self.context.id_hasher, &self.plan.time_parser);
        if let Some(column) = find_column(Field::Id) {
            tile.apply_kernel(selection, |record, event| {
                let value = &record.values[column].value;
                let id = value.as_str().filter(|&id| id != "NaN")?;
                event.id = id_hasher.hash_id(id, matches!(value, FieldValue::Number(_))).ok()?;
                event.flags = Event::HAS_ID;
                Some(())
            });
        }
        if let Some(column) = find_column(Field::Time) {
            let cache = MinuteCache::default();
            tile.apply_kernel(selection, |record, event| {
                let time = match &record.values[column].value {
                    FieldValue::Instant(time) => time_parser.convert_millis(*time, false),
                    FieldValue::LocalTime(time) => time_parser.convert_millis(*time, true),
                    // A shorter text may be a marker of a missing value.
                    value => time_parser.parse_with_cache(value.as_str().filter(|text| text.len() > 4)?, &cache),
                };
                event.time = time.ok().filter(|&time| time <= max_event_time && !is_in_serial_date_range(time))?;
                Some(())
            });
        } else {
            tile.apply_kernel(selection, |record, event| {
                let (time, flag) = fallback_timestamp.resolve_time(records[record.index].position);
                event.time = time;
                event.flags |= flag;
                Some(())
            });
        }
        if let Some(column) = find_column(Field::Outcome) {
            tile.apply_kernel(selection, |record, event| {
                if let value = &record.values[column].value
                    && !matches!(value, FieldValue::Null)
                {
                    let labels = record.binding.get_labels(Field::Outcome);
                    event.actual = labels.find_class(value.as_str().or_else(|| value.as_binary_digit())?)?;
                }
                Some(())
            });
        }
        if find_column(Field::Prediction).or(find_column(Field::Score)).is_some() {
            tile.apply_kernel(selection, |record, event| {
                let fields = RecordFields::new(record.binding, record.values, indexes, decimal_commas);
                (event.predicted, event.score) = fields.read_prediction().ok()?;
                fields.warning.get().is_none().then_some(())
            });
        }
        if [Field::Weight, Field::Value, Field::Censored].into_iter().any(|field| find_column(field).is_some()) {
            tile.apply_kernel(selection, |record, event| {
                let fields = RecordFields::new(record.binding, record.values, indexes, decimal_commas);
                event.flags |= fields.populate_optional_fields(event.predicted != NO_CLASS, event).ok()?;
                fields.warning.get().is_none().then_some(())
            });
        }
    }

    /// Adds the events to the batch in input order, and writes each record that has none through the row path.
    #[inline(never)]
    fn append_events(
        &mut self,
        values: &[ExtractedValue],
        records: &[TileRecord],
        context: &TileContext,
        tile: &TileEvents,
    ) {
        let mut index = 0;
        while index < records.len() {
            index += self.append_complete_events(&records[index..], tile, index);
            let Some(record) = records.get(index) else { break };
            let event = &tile.events[index];
            match tile.group_indexes[index] {
                Some(group_index) if is_joinable(event) && self.try_skip_column_sample(event) => self
                    .append_and_complete_event(
                        values,
                        record,
                        event,
                        &tile.field_indexes[usize::from(group_index)],
                        context,
                    ),
                _ => self.write_tile_record(values, record, context),
            }
            index += 1;
        }
    }

    /// Adds the events from `first_index` on, up to the first that needs its record's values. Returns their number.
    #[inline(always)]
    fn append_complete_events(&mut self, records: &[TileRecord], tile: &TileEvents, first_index: usize) -> usize {
        let coded_count = (tile.uncoded_mask >> first_index).trailing_zeros() as usize;
        let max_count = records.len().min(coded_count).min(self.builder.count_unsampled_events());
        let candidates = tile.events[first_index..][..max_count].iter().zip(&tile.group_indexes[first_index..]);
        let is_complete = |&(event, group_index): &(&Event, &Option<u8>)| {
            group_index.is_some()
                && is_joinable(event)
                && !self.builder.needs_fields(event.model)
                && self.try_skip_column_sample(event)
        };
        let count = candidates.take_while(is_complete).count();
        self.push_events(&tile.events[first_index..][..count], records);
        count
    }

    /// Adds `event`, and reads from its `record` what no kernel does.
    fn append_and_complete_event(
        &mut self,
        values: &[ExtractedValue],
        record: &TileRecord,
        event: &Event,
        indexes: &FieldIndexes,
        context: &TileContext,
    ) {
        self.push_events(slice::from_ref(event), slice::from_ref(record));
        let binding = self.builder.get_binding(event.model);
        let fields = RecordFields::new(binding, record.get_values(values), indexes, context.decimal_commas);
        self.builder.complete_last_event(event.model, &fields);
        let text_range = &record.text_range;
        self.add_warning(&fields, record.position, &|| {
            (context.list_keys)(text_range.start as usize..text_range.end as usize)
        });
    }

    /// Adds `events` to the batch. They belong to the first of `records`.
    #[inline(always)]
    fn push_events(&mut self, events: &[Event], records: &[TileRecord]) {
        let first_index = self.builder.events.len();
        self.builder.events.extend_from_slice(events);
        self.accepted_count += events.len() as u64;
        if let Some(row_ids) = &mut self.row_ids {
            for (event, record) in self.builder.events[first_index..].iter_mut().zip(records) {
                row_ids.assign_id(&self.context.id_hasher, record.position, event);
            }
        }
    }

    /// Returns false if the names of the columns of `event` are due to be sampled, which only the row path does.
    #[inline(always)]
    fn try_skip_column_sample(&mut self, event: &Event) -> bool {
        event.predicted == NO_CLASS || self.column_sampler.as_mut().is_none_or(ColumnSampler::try_skip_prediction)
    }
}

/// Whether `event` has two of an id, a prediction and an outcome.
#[inline(always)]
fn is_joinable(event: &Event) -> bool {
    let (has_prediction, has_outcome) = (event.predicted != NO_CLASS, event.actual != NO_CLASS);
    if event.has_flag(Event::HAS_ID) { has_prediction || has_outcome } else { has_prediction && has_outcome }
}

impl TileRecord {
    #[inline(always)]
    fn get_values<'t, 'a>(&self, tile_values: &'t [ExtractedValue<'a>]) -> &'t [ExtractedValue<'a>] {
        &tile_values[self.value_range.start as usize..self.value_range.end as usize]
    }
}

#[cfg(test)]
mod tests;
