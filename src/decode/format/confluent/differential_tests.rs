//! Compares the readers with the libraries, on random payloads of which some are corrupted.

use fastrand::Rng;
use prost_reflect::Kind;
use protox::prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::{Value as Json, json};

use super::WriterSchema;
use super::avro_plan::{AvroPlan, AvroType};
use super::protobuf_plan::{Cardinality, MessagePlan, ProtobufPlan};
use crate::decode::format::json::template::TemplateCache;
use crate::decode::format::text::decode_message;
use crate::decode::sink::record::RecordContext;
use crate::decode::test_support::{INGEST, capture_output, choose, create_context};

const CONFIGS: [&str; 4] = [
    "",
    "[model.m]\nsegments = ['kind', 'day', 'amount', 'ratio', 'raw']\nfields.model = ''",
    "[model.m]\nsegments = ['a', 'b', 'c']\nfields = { model = '', score = 'scores', a = 'tags.a', b = 'inner.inner.text', c = 'scores.1' }",
    "[model.m]\nfields = { model = '', id = 'inner.text', time = 'count', outcome = 'inner.flag', score = 'tags' }",
];
const TEXTS: [&str; 8] = ["", "a", "m", "1", " é", "\"\\\n", "NULL", "{\"a\":1}"];
const INTEGERS: [i64; 10] = [0, 0, 1, 1, 2, -1, 19_783, 120_000_000, 1_709_294_400, 1_709_294_400_123];
const FLOATS: [f64; 10] = [0.0, -0.0, 1.0, 0.7, 0.25, 0.123_456_789, 1e-7, 1e21, f64::NAN, f64::INFINITY];

fn generate_integer(rng: &mut Rng) -> i64 {
    if rng.u8(..10) == 0 { rng.i64(..) >> rng.u8(..64) } else { choose(rng, &INTEGERS) }
}

/// Checks the JSON and the decoded record of 3,000 payloads from `generate_payload`, a quarter of them corrupted.
fn compare_with_library(schema: &WriterSchema, generate_payload: impl Fn(&mut Rng) -> Vec<u8>) {
    let contexts = CONFIGS.map(create_context);
    let record_context = RecordContext::new(1, INGEST, &[]);
    let mut rng = Rng::with_seed(1);
    let (mut planned_count, mut direct_count, mut accepted_count) = (0, 0, 0);
    for _ in 0..3000 {
        let mut payload = generate_payload(&mut rng);
        let index = rng.usize(..payload.len());
        match rng.u8(..12) {
            0 => payload.truncate(index),
            1 => payload[index] = rng.u8(..),
            2 => payload.insert(index, rng.u8(..)),
            _ => {}
        }
        let context = &contexts[rng.usize(..contexts.len())];
        let is_time_field = &|name: &str| context.get_plan(None).is_time_key(name);
        let library_json = schema.convert_with_library(&payload, is_time_field);
        let planned_json = schema.convert_with_plan(&payload, is_time_field);
        if let Some(json) = &planned_json {
            planned_count += 1;
            // The libraries write the entries of a map in a random order.
            let parse = |json: &[u8]| (json.len(), serde_json::from_slice::<Json>(json).unwrap());
            assert_eq!(Some(parse(json)), library_json.as_deref().map(parse), "{payload:?}");
        }

        let mut is_direct = false;
        let actual = capture_output(context, |sink| {
            is_direct = schema.write_mapped_fields(sink, &payload, &record_context, &mut Vec::new());
        });
        let expected = capture_output(context, |sink| {
            if is_direct {
                let json = planned_json.or(library_json).expect("the library accepts the payload");
                decode_message(sink, &mut TemplateCache::default(), &json, false, &[], record_context).unwrap();
            }
        });
        let is_order_random = schema.convert_with_plan(&payload, is_time_field).is_none();
        assert!(actual == expected || (is_order_random && actual.0 == expected.0), "{actual:?}\n{expected:?}");
        direct_count += u64::from(is_direct);
        accepted_count += actual.0;
    }
    let counts = (planned_count, direct_count, accepted_count);
    assert!(planned_count > 1000 && direct_count > 800 && accepted_count > 150, "{counts:?}");
}

fn write_long(number: i64, datum: &mut Vec<u8>) {
    encode_varint((number << 1 ^ number >> 63) as u64, datum);
}

fn write_avro_bytes(bytes: &[u8], size: Option<usize>, datum: &mut Vec<u8>) {
    if size.is_none() {
        write_long(bytes.len() as i64, datum);
    }
    datum.extend(bytes.iter().chain(std::iter::repeat(&0xc3)).take(size.unwrap_or(bytes.len())));
}

fn generate_avro_value(rng: &mut Rng, plan: &AvroPlan, kind: &AvroType, datum: &mut Vec<u8>) {
    match kind {
        AvroType::Null | AvroType::Unsupported => {}
        AvroType::Boolean => datum.push(rng.u8(..2)),
        AvroType::Int | AvroType::Date => write_long((generate_integer(rng) as i32).into(), datum),
        AvroType::Long | AvroType::LocalTimestamp { .. } => write_long(generate_integer(rng), datum),
        AvroType::Float => datum.extend((choose(rng, &FLOATS) as f32).to_le_bytes()),
        AvroType::Double => datum.extend(choose(rng, &FLOATS).to_le_bytes()),
        AvroType::String => write_avro_bytes(choose(rng, &TEXTS).as_bytes(), None, datum),
        AvroType::Bytes { size } | AvroType::Decimal { size, .. } | AvroType::Uuid { size } => {
            write_avro_bytes(choose(rng, &TEXTS).as_bytes(), *size, datum);
        }
        AvroType::VariableScaleDecimal => {
            write_long(rng.i64(-2..3), datum);
            generate_avro_value(rng, plan, &AvroType::String, datum);
        }
        AvroType::Enum(symbols) => write_long(rng.i64(0..symbols.len() as i64), datum),
        AvroType::Array(item) | AvroType::Map(item) => {
            while rng.bool() {
                let item_count = choose(rng, &[1, 2, -1]);
                write_long(item_count, datum);
                datum.extend((item_count < 0).then_some(0));
                for _ in 0..item_count.abs() {
                    if matches!(kind, AvroType::Map(_)) {
                        generate_avro_value(rng, plan, &AvroType::String, datum);
                    }
                    generate_avro_value(rng, plan, item, datum);
                }
            }
            datum.push(0);
        }
        AvroType::Union(variants) => {
            let index = rng.usize(..variants.len());
            write_long(index as i64, datum);
            generate_avro_value(rng, plan, &variants[index], datum);
        }
        AvroType::Record(fields) => fields.iter().for_each(|(_, kind)| generate_avro_value(rng, plan, kind, datum)),
        AvroType::Reference(index) => generate_avro_value(rng, plan, &plan.named_types[*index], datum),
    }
}

fn build_avro_record(name: &str, types: Json) -> Json {
    let fields = types.as_object().unwrap().iter().map(|(name, kind)| json!({"name": name, "type": kind}));
    json!({"type": "record", "name": name, "fields": Vec::from_iter(fields)})
}

#[test]
fn avro_reader_agrees_with_the_library() {
    let annotate = |kind: &str, logical_type: &str| json!({"type": kind, "logicalType": logical_type});
    let inner = build_avro_record("Inner", json!({"text": "string", "flag": "boolean", "inner": ["null", "Inner"]}));
    let decimal = build_avro_record("VariableScaleDecimal", json!({"scale": "int", "value": "bytes"}));
    let types = json!({
        "ID": ["string", "long", "double", {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}],
        "time": ["null", annotate("long", "local-timestamp-micros"), "string"],
        "score": ["null", "float", "double"],
        "outcome": ["null", "int", "boolean"],
        "op": ["null", "string"],
        "after": ["null", inner],
        "kind": {"type": "enum", "name": "Kind", "symbols": ["a", "b \"c\""]},
        "day": annotate("int", "date"),
        "amount": [decimal, {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}],
        "ratio": "float",
        "raw": ["bytes", {"type": "fixed", "name": "Pair", "size": 2}],
        "count": annotate("long", "timestamp-millis"),
        "scores": {"type": "array", "items": "double"},
        "tags": {"type": "map", "values": ["double", "Kind"]},
        "inner": "Inner",
    });
    let schema = WriterSchema::parse("AVRO", &build_avro_record("shop.Event", types).to_string(), Vec::new()).unwrap();
    let WriterSchema::Avro(schemas) = &schema else { unreachable!() };
    compare_with_library(&schema, |rng| {
        let mut datum = Vec::new();
        generate_avro_value(rng, &schemas.plan, &schemas.plan.root, &mut datum);
        datum
    });
}

fn generate_protobuf_value(rng: &mut Rng, kind: &Kind, bytes: &mut Vec<u8>) {
    match kind.wire_type() {
        WireType::Varint => encode_varint(generate_integer(rng) as u64, bytes),
        WireType::ThirtyTwoBit => bytes.extend((choose(rng, &FLOATS) as f32).to_le_bytes()),
        WireType::SixtyFourBit => bytes.extend(choose(rng, &FLOATS).to_le_bytes()),
        _ => bytes.extend(choose(rng, &TEXTS).as_bytes()),
    }
}

/// Encodes a message with its fields in a random order. It seldom sets a field twice, and may have an unknown one.
fn generate_protobuf_message(rng: &mut Rng, plan: &ProtobufPlan, message: &MessagePlan, depth: usize) -> Vec<u8> {
    let mut entries = vec![if rng.bool() { b"\x98\x06\x01".to_vec() } else { Vec::new() }];
    for field in message.fields.iter().filter(|_| depth < 5) {
        let entry_count = match field.cardinality {
            Cardinality::List | Cardinality::Map => choose(rng, &[0, 0, 1, 2]),
            _ if rng.u8(..) == 0 => 2,
            _ if field.oneof_mask != 0 => usize::from(rng.usize(..2 * message.fields.len()) == 0),
            _ => rng.usize(..2),
        };
        for _ in 0..entry_count {
            let is_packed = field.cardinality == Cardinality::List && rng.bool();
            let wire_type = if is_packed { WireType::LengthDelimited } else { field.kind.wire_type() };
            let mut value = Vec::new();
            match field.message_index {
                Some(index) => value = generate_protobuf_message(rng, plan, &plan.messages[index], depth + 1),
                None if is_packed => {
                    (0..rng.u8(..3)).for_each(|_| generate_protobuf_value(rng, &field.kind, &mut value))
                }
                None => generate_protobuf_value(rng, &field.kind, &mut value),
            }
            let mut entry = Vec::new();
            encode_key(field.number, wire_type, &mut entry);
            if wire_type == WireType::LengthDelimited {
                encode_varint(value.len() as u64, &mut entry);
            }
            entries.push([entry, value].concat());
        }
    }
    rng.shuffle(&mut entries);
    entries.concat()
}

#[test]
fn protobuf_reader_agrees_with_the_library() {
    let imports = ["any", "duration", "struct", "timestamp", "wrappers"]
        .map(|stem| format!("import 'google/protobuf/{stem}.proto';"));
    let declarations = "import 'google/type/date.proto'; import 'confluent/type/decimal.proto';
        message Event {
            string id = 1; google.protobuf.Timestamp time = 2; optional double score = 3; int32 outcome = 4; Kind kind = 5;
            google.type.Date day = 6; confluent.type.Decimal amount = 7; google.protobuf.FloatValue ratio = 8; bytes raw = 9;
            int64 count = 30; repeated float scores = 11; map<string, double> tags = 12; Inner inner = 13;
            map<sint32, Inner> by_number = 14; repeated string names = 15; google.protobuf.Struct payload = 16;
            google.protobuf.Any extra = 17; google.protobuf.Duration delay = 18; repeated Kind kinds = 19;
            uint32 a = 20; uint64 b = 21; sint64 c = 22; fixed32 d = 23; fixed64 e = 24; sfixed32 f = 25; sfixed64 g = 26;
            enum Kind { ZERO = 0; ONE = 1; }
        }
        message Inner { string text = 1; bool flag = 2; Inner inner = 3; repeated int32 time = 4; oneof choice { int32 x = 5; string y = 6; } }";
    let text = format!("syntax = 'proto3'; {}{declarations}", imports.concat());
    let schema = WriterSchema::parse("PROTOBUF", &text, Vec::new()).unwrap();
    let WriterSchema::Protobuf(plan) = &schema else { unreachable!() };
    let event = plan.read_message_type(&mut &[0][..]).unwrap();
    compare_with_library(&schema, |rng| [vec![0], generate_protobuf_message(rng, plan, event, 0)].concat());
}

#[test]
fn avro_reader_accepts_no_depth_or_size_that_the_library_refuses() {
    let types = json!({"nulls": {"type": "array", "items": "null"}, "next": ["null", "Node"]});
    let schema = WriterSchema::parse("AVRO", &build_avro_record("Node", types).to_string(), Vec::new()).unwrap();
    let deep_datums = (0..20).map(|depth| [b"\0\x02".repeat(depth), b"\0\0".to_vec()].concat());
    let long_datums = [16_000, 1_000_000, i64::MIN].map(|item_count| {
        let mut datum = Vec::new();
        write_long(item_count, &mut datum);
        [datum, vec![0, 0]].concat()
    });
    for datum in deep_datums.chain(long_datums) {
        assert_eq!(
            schema.to_json(datum[..].into(), &|_| false).as_deref(),
            schema.convert_with_library(&datum, &|_| false).as_deref()
        );
    }
}

#[test]
fn a_payload_that_holds_a_table_is_not_read_as_one_event() {
    let column = json!({"type": "array", "items": "int"});
    let record = build_avro_record("Table", json!({"model": "string", "prediction": column, "outcome": column}));
    let schema = WriterSchema::parse("AVRO", &record.to_string(), Vec::new()).unwrap();
    capture_output(&create_context(""), |sink| {
        let datum = b"\x02m\x04\x02\x02\0\x04\x02\x02\0";
        assert!(schema.convert_with_plan(datum, &|_| false).is_some());
        assert!(!schema.write_mapped_fields(sink, datum, &RecordContext::new(1, INGEST, &[]), &mut Vec::new()));
    });
}
