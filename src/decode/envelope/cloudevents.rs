//! CloudEvents, in binary mode over HTTP or Kafka and in structured mode.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

use super::rows::is_status_reply;
use super::{PayloadDecoder, exchange, serving};
use crate::config::Field;
use crate::decode::mapping::json_extractor::{classify_error, format_error};
use crate::decode::mapping::paths::ExtractedValue;
use crate::decode::metadata::{extract_metadata_values, find_metadata_edge};
use crate::decode::rejection::RejectionReason;
use crate::decode::sink::RecordSink;
use crate::decode::sink::record::{RecordContext, RecordError};
use crate::decode::value::FieldValue;
use crate::decode::value::json_index::JsonIndex;
use crate::decode::value::raw_json::RawJson;

const EVENT_PATH_PREFIX: &[u8] = b"@event";
const KSERVE_TYPE_PREFIX: &str = "org.kubeflow.serving.";
const SELDON_TYPE_PREFIX: &str = "io.seldon.serving.";

/// An attribute that the decoding of an event depends on. Any other is read only at a path below `@event`.
#[derive(Clone, Copy)]
enum Attribute {
    Type,
    Time,
    Id,
    RequestId,
    Service,
    Component,
}

impl Attribute {
    const COUNT: usize = Self::Component as usize + 1;

    #[inline(always)]
    fn from_name(name: &str) -> Option<Self> {
        Some(match name {
            "type" => Self::Type,
            "time" => Self::Time,
            "id" => Self::Id,
            "requestid" => Self::RequestId,
            "inferenceservicename" => Self::Service,
            "component" => Self::Component,
            _ => return None,
        })
    }
}

/// The values of an event's attributes. The names have no transport prefix such as `ce-`.
#[derive(Default)]
pub(crate) struct CloudEventAttributes<'a> {
    /// By [`Attribute`], its first value that is not empty.
    known: [Option<Cow<'a, str>>; Attribute::COUNT],
    /// The names and values of the attributes that a path may refer to.
    mapped: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

impl<'a> CloudEventAttributes<'a> {
    /// Reads the attributes of a binary-mode event. `None` if `headers` belong to any other message.
    pub(crate) fn from_headers(headers: &[(&'a str, &'a str)]) -> Option<Self> {
        if headers.is_empty() {
            return None;
        }
        let has_header = |expected_name: &str, value_prefix: &str| {
            headers.iter().any(|&(name, value)| name == expected_name && value.starts_with(value_prefix))
        };
        // A structured event may repeat its attributes as headers.
        if has_header("content-type", "application/cloudevents") {
            return None;
        }
        // Seldon's Kafka logger writes the attributes without a prefix.
        let is_unprefixed = has_header("type", SELDON_TYPE_PREFIX);
        let attributes = headers.iter().filter_map(|&(name, value)| match name.split_at_checked(3) {
            Some(("ce-", name)) => Some((name.into(), percent_decode_str(value).decode_utf8_lossy())),
            Some(("ce_", name)) => Some((name.into(), value.into())),
            _ => is_unprefixed.then(|| (name.into(), value.into())),
        });
        let mut event = Self { mapped: attributes.collect(), ..Self::default() };
        for (name, value) in event.mapped.iter().filter(|(_, value)| !value.is_empty()) {
            if let Some(attribute) = Attribute::from_name(name) {
                event.known[attribute as usize].get_or_insert_with(|| value.clone());
            }
        }
        event.get(Attribute::Type).is_some().then_some(event)
    }

    /// `None` if `attribute` is missing or empty.
    #[inline(always)]
    fn get(&self, attribute: Attribute) -> Option<&str> {
        self.known[attribute as usize].as_deref()
    }
}

/// The data of an event.
#[derive(Clone, Copy)]
pub(crate) enum EventData<'a> {
    /// Bytes of any format.
    Bytes(&'a [u8]),
    /// An object of a structured event, which has been validated with it.
    Object(RawJson<'a>),
}

impl<'a> EventData<'a> {
    fn as_bytes(self) -> &'a [u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Object(object) => object.0.as_bytes(),
        }
    }

    /// Returns the data as one JSON value. `index` is used if it has not been parsed yet.
    fn parse_json<'i>(self, index: &'i mut JsonIndex<'a>) -> Result<RawJson<'i>, RecordError> {
        let bytes = match self {
            Self::Object(object) => return Ok(object),
            Self::Bytes(bytes) => bytes,
        };
        let Ok(text) = simdutf8::basic::from_utf8(bytes) else {
            return Err(RecordError::new(
                RejectionReason::Encoding,
                "not UTF-8 text; a model server must answer in JSON",
            ));
        };
        index.parse_document(text).map_err(|error| RecordError::new(classify_error(&error), format_error(&error)))
    }
}

/// Returns `attribute` as the envelope's value of `field`.
fn to_field_value(field: Field, attribute: Option<&str>) -> Option<ExtractedValue<'_>> {
    attribute.map(|text| ExtractedValue::from_envelope(field, FieldValue::Text(text)))
}

/// Returns the suffix of a model server's `event_type`, such as `inference.response`. `None` for any other type.
fn strip_serving_prefix(event_type: &str) -> Option<&str> {
    event_type.strip_prefix(KSERVE_TYPE_PREFIX).or_else(|| event_type.strip_prefix(SELDON_TYPE_PREFIX))
}

/// Whether `event_type` is one that KServe's or Seldon's logger sends.
pub(crate) fn is_serving_type(event_type: &str) -> bool {
    strip_serving_prefix(event_type).is_some()
}

/// Whether `event_type` is that of a model server's request.
pub(crate) fn is_request_type(event_type: &str) -> bool {
    strip_serving_prefix(event_type) == Some("inference.request")
}

/// Whether `event_type` is that of a model server's request or response, whose body may be empty.
pub(crate) fn is_inference_type(event_type: &str) -> bool {
    matches!(strip_serving_prefix(event_type), Some("inference.request" | "inference.response"))
}

/// Decodes a structured-mode `event`, which has its attributes and its data in one JSON object.
pub(super) fn decode_structured_event(
    sink: &mut RecordSink,
    payload_decoder: &mut impl PayloadDecoder,
    event: RawJson,
    context: &RecordContext,
) -> Result<(), RecordError> {
    let event_node = sink.plan.paths.root.find_child(EVENT_PATH_PREFIX).map(|(edge, _)| &edge.node);
    let mut attributes = CloudEventAttributes::default();
    let mut bytes: Cow<[u8]> = Cow::default();
    let mut object = None;
    for (name, value) in event.iter_members() {
        match &*name {
            "data" if value.is_object() => object = Some(value),
            // A producer that does not know that its data is JSON sends it as a string.
            "data" => match value.to_text() {
                Some(Cow::Borrowed(text)) => (bytes, object) = (text.as_bytes().into(), None),
                Some(Cow::Owned(text)) => (bytes, object) = (text.into_bytes().into(), None),
                None => {}
            },
            "data_base64" => match value.to_text().map(|text| BASE64_STANDARD.decode(&*text)) {
                Some(Ok(decoded)) => (bytes, object) = (decoded.into(), None),
                Some(Err(_)) => return Err(RecordError::new(RejectionReason::Encoding, "`data_base64` is not Base64")),
                None => {}
            },
            _ => {
                if let Some(attribute) = Attribute::from_name(&name)
                    && let known @ None = &mut attributes.known[attribute as usize]
                {
                    *known = value.to_text();
                }
                if event_node.is_some_and(|node| find_metadata_edge(node, &name).is_some())
                    && let Some(text) = value.to_text()
                {
                    attributes.mapped.push((name, text));
                }
            }
        }
    }
    decode_event(
        sink,
        payload_decoder,
        &attributes,
        object.map_or(EventData::Bytes(&bytes), EventData::Object),
        context,
    )
}

/// Decodes the `data` of an event in either mode. The caller rejects the record on an error.
pub(crate) fn decode_event(
    sink: &mut RecordSink,
    payload_decoder: &mut impl PayloadDecoder,
    attributes: &CloudEventAttributes,
    data: EventData,
    context: &RecordContext,
) -> Result<(), RecordError> {
    let plan = sink.plan;
    let mut metadata_values = context.copy_metadata_values();
    if let Some((edge, _)) = plan.paths.root.find_child(EVENT_PATH_PREFIX) {
        for (name, text) in &attributes.mapped {
            extract_metadata_values(&edge.node, name, text, &mut metadata_values);
        }
    }
    metadata_values.extend(to_field_value(Field::Time, attributes.get(Attribute::Time)));
    let event_type = attributes.get(Attribute::Type).unwrap_or_default();
    let is_empty = data.as_bytes().trim_ascii().is_empty();
    let Some(serving_type) = strip_serving_prefix(event_type) else {
        if is_empty {
            return Err(RecordError::new(RejectionReason::MissingField, "the CloudEvent has no data"));
        }
        let context = &context.with_metadata(&metadata_values);
        match data {
            EventData::Bytes(bytes) => payload_decoder.decode_document(sink, bytes, context),
            EventData::Object(object) => payload_decoder.decode_object(sink, object, context),
        }
        return Ok(());
    };

    let service = attributes.get(Attribute::Service);
    if plan.source.model.is_none() {
        metadata_values.extend(to_field_value(Field::Model, service));
    }
    // Seldon gives the request and the response different event ids.
    let id = if event_type.starts_with(SELDON_TYPE_PREFIX) {
        attributes.get(Attribute::RequestId)
    } else {
        attributes.get(Attribute::Id)
    };
    metadata_values.extend(to_field_value(Field::Id, id));
    let model = plan.source.model.as_deref().or(service);
    let needs_request = plan.reads_requests
        && plan.get_binding(model.unwrap_or(&plan.default_model)).is_none_or(|binding| binding.reads_requests());
    let mut index = JsonIndex::default();
    let exchange_key = match id {
        Some(id) if needs_request => {
            Some(sink.context.id_hasher.hash_bytes([service.unwrap_or_default(), id].join("\n").as_bytes()))
        }
        _ => None,
    };
    let skip_description = match serving_type {
        _ if attributes.get(Attribute::Component) == Some("explainer") => "an explainer's event",
        "inference.request" => {
            if let Some(key) = exchange_key {
                let body = data.parse_json(&mut index).unwrap_or(RawJson::NULL);
                exchange::add_request(sink, key, model, body, &context.with_metadata(&metadata_values));
            }
            "a model server's request"
        }
        // A V2 server may answer a health check with only a status code.
        "inference.response" if is_empty => "a model server's empty reply",
        "inference.response" => {
            let body = data.parse_json(&mut index)?;
            if !is_status_reply(body) {
                return serving::decode_response(sink, body, exchange_key, metadata_values, context);
            }
            "a model server's metadata or health reply"
        }
        "feedback" => return serving::decode_feedback(sink, data.parse_json(&mut index)?, metadata_values, context),
        _ => "a model server's event that is no response or feedback",
    };
    sink.skip_record(context.position, skip_description);
    Ok(())
}
