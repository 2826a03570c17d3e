//! Decodes JSON Lines and JSON streams.

mod byte_pattern;
#[cfg(test)]
mod differential_tests;
mod index_template;
mod literal_matcher;
pub(super) mod stream;
pub(crate) mod table;
pub(crate) mod template;
mod template_list;

use jiter::JiterError;

use self::stream::RecordSplitter;
use self::template::TemplateCache;
use super::utf8_slice::Utf8Slice;
use crate::decode::envelope::{PayloadDecoder, decode_envelope};
use crate::decode::mapping::json_extractor::{
    classify_error, extract_json_values, extract_values, format_error, list_key_paths,
};
use crate::decode::mapping::path_signature::PathSignature;
use crate::decode::mapping::paths::ExtractedValue;
use crate::decode::mapping::source_plan::SourcePlan;
use crate::decode::rejection::RejectionReason;
use crate::decode::sink::RecordSink;
use crate::decode::sink::record::{ExtractedRecord, RecordContext};
use crate::decode::sink::tile::{RecordTile, TileContext};
use crate::decode::value::json_index::JsonIndex;
use crate::decode::value::raw_json::RawJson;

/// Most records have at most this many mapped values.
const TYPICAL_VALUE_COUNT: usize = 8;

/// The buffers that consecutive records of one input reuse.
#[derive(Default)]
pub(super) struct RecordBuffers<'a> {
    values: Vec<ExtractedValue<'a>>,
    index: JsonIndex<'a>,
}

/// Decodes the JSON inside an envelope with the templates of the enclosing input.
pub(super) struct JsonPayloadDecoder<'t> {
    pub templates: &'t mut TemplateCache,
}

impl PayloadDecoder for JsonPayloadDecoder<'_> {
    fn decode_document(&mut self, sink: &mut RecordSink, bytes: &[u8], context: &RecordContext) {
        decode_document(sink, self.templates, bytes, *context);
    }

    fn decode_object(&mut self, sink: &mut RecordSink, json: RawJson, context: &RecordContext) {
        if json.is_indexed() {
            decode_indexed_record(sink, self.templates, json, context);
        } else {
            decode_record(sink, self.templates, Some(json.0), context, &mut RecordBuffers::default());
        }
    }
}

/// Detects whether `bytes` are JSON Lines or a JSON stream, and writes their records to `sink`.
pub(super) fn decode_document<'a>(
    sink: &mut RecordSink,
    templates: &mut TemplateCache,
    bytes: &'a [u8],
    context: RecordContext<'a>,
) {
    if stream::has_multiline_records(bytes) {
        decode_stream(sink, templates, bytes, context);
    } else {
        decode_lines(sink, templates, bytes, context);
    }
}

/// Writes each line of `bytes` to `sink`. Only a line that matches none of `templates` is parsed.
pub(super) fn decode_lines<'a>(
    sink: &mut RecordSink,
    templates: &mut TemplateCache,
    bytes: &'a [u8],
    context: RecordContext<'a>,
) {
    let block = Utf8Slice::new(bytes);
    let list_keys = &|range| block.get_str(range).map(list_key_paths).unwrap_or_default();
    let tile_context = TileContext { record_context: &context, decimal_commas: false, list_keys };
    let mut tile = RecordTile::default();
    let mut buffers = RecordBuffers::default();
    let mut position = context.position;
    let mut offset = 0;
    while offset < bytes.len() {
        let values = &mut tile.values;
        let template_match = block.validated.and_then(|text| templates.lines.match_record(text.get(offset..)?, values));
        let line_end = match template_match {
            Some((line_len, signature)) => {
                tile.push_record(sink, (signature, position, offset..offset + line_len), &tile_context);
                offset + line_len
            }
            None => {
                tile.flush_records(sink, &tile_context);
                parse_line(sink, templates, block, offset, &RecordContext { position, ..context }, &mut buffers)
            }
        };
        offset = line_end + 1;
        position += 1;
    }
    tile.flush_records(sink, &tile_context);
}

/// Writes each record of `bytes`, which hold an array or objects that span lines, to `sink`.
pub(super) fn decode_stream<'a>(
    sink: &mut RecordSink,
    templates: &mut TemplateCache,
    bytes: &'a [u8],
    context: RecordContext<'a>,
) {
    let block = Utf8Slice::new(bytes);
    let list_keys = &|range| block.get_str(range).map(list_key_paths).unwrap_or_default();
    let tile_context = TileContext { record_context: &context, decimal_commas: false, list_keys };
    let mut tile = RecordTile::default();
    let mut buffers = RecordBuffers::default();
    let mut position = context.position;
    let mut splitter = RecordSplitter::default();
    let mut offset = 0;
    while let Some(start) = stream::find_record_start(bytes, offset) {
        let values = &mut tile.values;
        let template_match =
            block.validated.and_then(|text| templates.stream_records.match_record(text.get(start..)?, values));
        if let Some((record_len, signature)) = template_match {
            offset = start + record_len;
            tile.push_record(sink, (signature, position, start..offset), &tile_context);
        } else {
            tile.flush_records(sink, &tile_context);
            let context = RecordContext { position, ..context };
            offset = splitter.find_next_record(bytes, start, true).map_or(bytes.len(), |range| range.end);
            if decode_record(sink, templates, block.get_str(start..offset), &context, &mut buffers) {
                templates.stream_records.record_miss(&bytes[start..offset], &sink.plan.paths.root);
            }
        }
        position += 1;
    }
    tile.flush_records(sink, &tile_context);
}

/// Decodes the line that starts at `offset` with the parser. Returns the offset of its end.
#[inline(never)]
fn parse_line<'a>(
    sink: &mut RecordSink,
    templates: &mut TemplateCache,
    block: Utf8Slice<'a>,
    offset: usize,
    context: &RecordContext<'a>,
    buffers: &mut RecordBuffers<'a>,
) -> usize {
    let end = memchr::memchr(b'\n', &block.bytes[offset..]).map_or(block.bytes.len(), |length| offset + length);
    let line = block.get_str(offset..end);
    if !block.bytes[offset..end].trim_ascii().is_empty() && decode_record(sink, templates, line, context, buffers) {
        templates.lines.record_miss(&block.bytes[offset..end], &sink.plan.paths.root);
    }
    end
}

/// Parses one record and writes it to `sink`. `text` is `None` if it is not UTF-8.
///
/// Returns whether the record is valid JSON whose keys rule out an envelope.
pub(super) fn decode_record<'a>(
    sink: &mut RecordSink,
    templates: &mut TemplateCache,
    text: Option<&'a str>,
    context: &RecordContext<'a>,
    RecordBuffers { values, index }: &mut RecordBuffers<'a>,
) -> bool {
    let plan = sink.plan;
    let Some(text) = text else {
        sink.reject_record(context.position, RejectionReason::Encoding, || "not UTF-8 text".into());
        return false;
    };
    // The pass that indexes an envelope also validates it.
    if templates.expects_envelope
        && let Some(record) = templates.envelopes.index_document(index, text).filter(|json| json.is_object())
    {
        let is_plain = decode_indexed_record(sink, templates, record, context);
        templates.expects_envelope = !is_plain;
        return is_plain;
    }
    values.clear();
    values.reserve(TYPICAL_VALUE_COUNT);
    let may_be_envelope = match extract_values(text, &plan.paths.root, values) {
        Ok(may_be_envelope) => may_be_envelope,
        Err(error) => {
            sink.reject_record(context.position, classify_error(&error), || format_syntax_error(text, &error));
            return false;
        }
    };
    let is_plain = is_plain_record(plan, may_be_envelope, values);
    let is_envelope = !is_plain && {
        let record = if templates.expects_envelope { None } else { index.index_document(text) };
        let record = record.unwrap_or(RawJson::from_text(text.trim_ascii()));
        decode_envelope(sink, &mut JsonPayloadDecoder { templates }, record, context)
    };
    if !is_envelope {
        write_values(sink, || Some(text), PathSignature::EMPTY.with_values(values), context, values);
    }
    templates.expects_envelope = !is_plain;
    is_plain
}

/// Like [`decode_record`], for an object that has been indexed.
fn decode_indexed_record<'a>(
    sink: &mut RecordSink,
    templates: &mut TemplateCache,
    record: RawJson<'a>,
    context: &RecordContext<'a>,
) -> bool {
    let plan = sink.plan;
    let mut values = Vec::with_capacity(context.metadata_values.len() + TYPICAL_VALUE_COUNT);
    let may_be_envelope = extract_json_values(record, &plan.paths.root, &mut values);
    let is_plain = is_plain_record(plan, may_be_envelope, &values);
    if is_plain || !decode_envelope(sink, &mut JsonPayloadDecoder { templates }, record, context) {
        write_values(sink, || Some(record.0), PathSignature::EMPTY.with_values(&values), context, &mut values);
    }
    is_plain
}

/// Whether a record with `values` is known not to be an envelope. `may_be_envelope` says that it has an envelope's key.
#[inline(always)]
pub(super) fn is_plain_record(plan: &SourcePlan, may_be_envelope: bool, values: &[ExtractedValue]) -> bool {
    !may_be_envelope || values.iter().any(|value| plan.get_path_usage(value).is_join_field)
}

fn format_syntax_error(text: &str, error: &JiterError) -> String {
    if !text.trim_ascii_start().starts_with("[[") {
        return format_error(error);
    }
    "not a JSON object: rows that are arrays have no field names; write one object for each row, \
     as to_json(orient=\"records\") does"
        .into()
}

/// Writes `values` and the metadata values to `sink` as one record. `get_text` is called only for an error message.
#[inline(always)]
fn write_values<'a>(
    sink: &mut RecordSink,
    get_text: impl Fn() -> Option<&'a str>,
    signature: PathSignature,
    context: &RecordContext<'a>,
    values: &mut Vec<ExtractedValue<'a>>,
) {
    let signature = context.append_metadata_values(values, signature);
    let list_keys = &|| get_text().map(list_key_paths).unwrap_or_default();
    sink.write_record(&ExtractedRecord { values, signature, context, decimal_commas: false, list_keys });
}
