//! Collects the fields of a binary record that a source's paths refer to, and writes them to the record sink.

use smallvec::SmallVec;

use crate::decode::format::json::is_plain_record;
use crate::decode::format::json::table::is_event_key;
use crate::decode::mapping::json_extractor::extract_edge_values;

use crate::decode::mapping::paths::{PathEdge, PathNode};
use crate::decode::sink::RecordSink;
use crate::decode::sink::record::{ExtractedRecord, RecordContext};
use crate::decode::value::raw_json::RawJson;

/// The mapped fields of one record. Their values are consecutive JSON texts in a buffer that the reader fills.
#[derive(Default)]
pub(super) struct MappedFields<'a> {
    fields: SmallVec<MappedField<'a>, 12>,
    may_be_envelope: bool,
}

struct MappedField<'a> {
    /// The node of the object that has the field.
    parent: &'a PathNode,
    edge: &'a PathEdge,
    key: &'a [u8],
    /// The end offset of the value in the buffer. It starts at the end of the previous one.
    end_offset: usize,
}

impl<'a> MappedFields<'a> {
    /// Records that there is a field at `edge`. Returns false if no path refers to it, so that it can be skipped.
    #[inline(always)]
    pub(super) fn select_edge(&mut self, edge: &PathEdge) -> bool {
        self.may_be_envelope |= edge.is_envelope_key;
        edge.is_mapped()
    }

    /// Adds the field `key`, whose value has just been appended to `json`.
    #[inline(always)]
    pub(super) fn add_field(&mut self, parent: &'a PathNode, edge: &'a PathEdge, key: &'a [u8], json: &[u8]) {
        self.fields.push(MappedField { parent, edge, key, end_offset: json.len() });
    }

    /// Writes the fields, whose values are in `json`, to `sink` as one record.
    ///
    /// Returns false and writes nothing if the record may be an envelope or a table, which needs its other fields.
    pub(super) fn write_record(
        &self,
        sink: &mut RecordSink,
        json: &str,
        context: &RecordContext,
        list_keys: &dyn Fn() -> Vec<String>,
    ) -> bool {
        let plan = sink.plan;
        let mut values = Vec::with_capacity(self.fields.len() + context.metadata_values.len());
        let mut is_event = false;
        let mut start_offset = 0;
        for &MappedField { parent, edge, key, end_offset } in &self.fields {
            let value = RawJson::from_text(&json[start_offset..end_offset]);
            start_offset = end_offset;
            is_event = is_event
                || (std::ptr::eq(parent, &plan.paths.root) && !value.is_container() && is_event_key(edge, key));
            extract_edge_values(edge, key, value, &mut values);
        }
        if !is_event || !is_plain_record(plan, self.may_be_envelope, &values) {
            return false;
        }
        values.extend_from_slice(context.metadata_values);
        sink.write_record(&ExtractedRecord::new(&values, context, list_keys));
        true
    }
}
