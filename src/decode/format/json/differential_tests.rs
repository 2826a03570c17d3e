//! Holds the index of an envelope and the templates of an array to the parser's results, on mutated records.

use fastrand::Rng;

use super::*;
use crate::decode::format::text_format::TextFormat;
use crate::decode::mapping::paths::PathTrie;
use crate::decode::test_support::{INGEST, capture_output, choose, create_context};
use crate::decode::value::raw_json::{create_parser, read_value};

const ENVELOPES: [&str; 11] = [
    r#"{"specversion":"1.0","id":"a","type":"org.kubeflow.serving.inference.response","time":"2024-03-01T12:00:00Z",
        "inferenceservicename":"m","country":"KR","data":{"predictions":[[0.25,0.75],[0.9,0.1]]}}"#,
    r#"{"specversion":"1.0","id":"a","type":"org.kubeflow.serving.inference.request","data":{"instances":[["KR",2.5]]}}"#,
    r#"{"specversion":"1.0","id":"a","type":"shop.review","data":{"id":"b","outcome":1,"country":"DE"}}"#,
    r#"{"model_name":"m","id":"a","parameters":{"country":"KR"},"outputs":[{"name":"p","shape":[1,2],"data":[0.25,0.75]}]}"#,
    r#"{"id":"a","outputs":[{"name":"label","shape":[2],"data":[1,0]},{"name":"scores","shape":[2,2],"data":[[0.1, 0.9],[1,0]]}]}"#,
    r#"{"data":{"names":["0","1"],"ndarray":[[0.25,0.75]]},"meta":{"puid":"a","tags":{"country":"KR"}}}"#,
    r#"{"request":{"data":{"ndarray":[["KR"]]}},"response":{"meta":{"puid":"a"}},"truth":{"data":{"tensor":{"shape":[1,2],"values":[0,1]}}}}"#,
    r#"{"captureData":{"endpointInput":{"data":"KR,1.5","encoding":"CSV"},"endpointOutput":{"data":"[0.25,0.75]"}},
        "eventMetadata":{"eventId":"a","inferenceTime":"2024-03-01T12:00:00Z"}}"#,
    r#"{"groundTruthData":{"data":"MQ==","encoding":"BASE64"},"eventMetadata":{"eventId":"a"}}"#,
    r#"{"before":null,"after":{"id":7,"outcome":true,"time":19783},"source":{"ts_ms":1709294400000},"op":"u"}"#,
    r#"{"schema":{"fields":[{"field":"time","name":"io.debezium.time.Date"}]},"payload":{"id":"a","outcome":0,"time":19783}}"#,
];
const CONFIGS: [&str; 4] = [
    "",
    "[model.m]\nsegments = ['country']\nfields.country = '@event.country'",
    "[model.m]\nsegments = ['country']\nfields.country = '@request.0'",
    "[model.m]\nsegments = ['country', 'p']\nfields = { country = 'meta.tags.country', p = 'p.0', score = '1' }",
];
const VALUES: [&str; 16] = [
    "null",
    "true",
    "0",
    "1",
    "2",
    "-0.5e-3",
    "NaN",
    "[]",
    "{}",
    "[1, 0]",
    r#""""#,
    r#"" é""#,
    r#""\u0031""#,
    r#""data""#,
    r#"{"label":1}"#,
    "0.1234567890123456789012345678901234",
];
const FRAGMENTS: [&str; 14] = ["", "\"", "\\", "\n", " ", "\0", "0", "-", ",", ":", "{", "}", "[", "]"];

/// Replaces one key or scalar of `text` by another value, or a few bytes by a fragment.
fn mutate_text(rng: &mut Rng, text: &str) -> String {
    let index = text.floor_char_boundary(rng.usize(..text.len()));
    let mut mutated = text.to_owned();
    if rng.u8(..4) == 0 {
        mutated.replace_range(index..text.ceil_char_boundary(index + rng.usize(..3)), choose(rng, &FRAGMENTS));
    } else {
        let start = text[..index].rfind(['{', '[', ',', ':']).map_or(0, |delimiter| delimiter + 1);
        let length = text[start..].find(['{', '[', ',', ':', ']', '}']).unwrap_or(0);
        mutated.replace_range(start..start + length, choose(rng, &VALUES));
    }
    mutated
}

fn generate_envelope(rng: &mut Rng) -> String {
    let envelope = choose(rng, &ENVELOPES).to_owned();
    (0..rng.usize(..3)).fold(envelope, |text, _| mutate_text(rng, &text))
}

/// Lists the key and the field value of `json` and of each value inside it.
fn list_values(key: &str, json: RawJson, values: &mut Vec<String>) {
    let mut parser = create_parser(json.0.as_bytes());
    let parsed = parser.peek().and_then(|peek| read_value(&mut parser, json.0, peek)).unwrap();
    assert_eq!(format!("{:?}", json.to_value()), format!("{parsed:?}"));
    values.push(format!("{key}: {parsed:?}"));
    json.iter_members().for_each(|(key, value)| list_values(&key, value, values));
    json.iter_items().for_each(|item| list_values("", item, values));
}

#[test]
fn index_and_parser_find_the_same_values() {
    let mut paths = PathTrie::new();
    for path in ["ID", "id", "data", "data.predictions.1.0", "outputs.0.name", "meta.tags", "after.id"] {
        paths.add_path(path);
    }
    let mut rng = Rng::with_seed(1);
    let mut indexed_count = 0;
    for _ in 0..5000 {
        let text = generate_envelope(&mut rng);
        let mut index = JsonIndex::default();
        let Some(indexed) = index.index_document(&text) else {
            assert!(RawJson::parse(&text).is_err() || text.contains('\\'), "{text}");
            continue;
        };
        indexed_count += 1;
        let [actual, expected] = [indexed, RawJson::parse(&text).expect(&text)].map(|json| {
            let (mut all_values, mut mapped_values) = (Vec::new(), Vec::new());
            list_values("", json, &mut all_values);
            let may_be_envelope = if json.is_indexed() {
                extract_json_values(json, &paths.root, &mut mapped_values)
            } else {
                extract_values(json.0, &paths.root, &mut mapped_values).unwrap()
            };
            format!("{all_values:?} {mapped_values:?} {may_be_envelope}")
        });
        assert_eq!(actual, expected, "{text}");
    }
    assert!(indexed_count > 2500, "{indexed_count}");
}

#[test]
fn templates_build_the_same_index_as_a_scan() {
    let mut rng = Rng::with_seed(4);
    let mut hit_count = 0;
    for _ in 0..200 {
        let envelope = generate_envelope(&mut rng);
        let mut templates = index_template::IndexTemplates::default();
        for record_index in 0..25 {
            let text = match record_index {
                ..5 => envelope.clone(),
                5 => envelope.clone() + choose(&mut rng, &FRAGMENTS),
                _ => mutate_text(&mut rng, &envelope),
            };
            assert_eq!(
                format!("{:?}", templates.index_document(&mut JsonIndex::default(), &text)),
                format!("{:?}", JsonIndex::default().index_document(&text)),
                "{envelope}\n{text}"
            );
        }
        hit_count += templates.hit_count;
    }
    assert!(hit_count > 500, "{hit_count}");
}

#[test]
fn envelopes_decode_the_same_with_and_without_an_index() {
    let contexts = CONFIGS.map(create_context);
    let mut rng = Rng::with_seed(2);
    let mut accepted_count = 0;
    for _ in 0..5000 {
        let text = generate_envelope(&mut rng);
        let context = &contexts[rng.usize(..contexts.len())];
        let mut index = JsonIndex::default();
        let Some(indexed) = index.index_document(&text) else { continue };
        let [actual, expected] = [indexed, RawJson::from_text(indexed.0)].map(|record| {
            capture_output(context, |sink| {
                let payload_decoder = &mut JsonPayloadDecoder { templates: &mut TemplateCache::default() };
                decode_envelope(sink, payload_decoder, record, &RecordContext::new(1, INGEST, &[]));
            })
        });
        assert_eq!(actual, expected, "{text}");
        accepted_count += actual.0;
    }
    assert!(accepted_count > 2000, "{accepted_count}");
}

#[test]
fn arrays_decode_and_split_the_same_with_and_without_templates() {
    let context = create_context(CONFIGS[1]);
    let record_context = RecordContext::new(1, INGEST, &[]);
    let mut rng = Rng::with_seed(3);
    for _ in 0..200 {
        let indent = choose(&mut rng, &["", " ", "\n                    "]);
        let generate_record = |_| {
            let (id, score) = (rng.u32(..20), rng.f32());
            let record = format!(r#"{{{indent}"id":"a{id}",{indent}"unused":[1,{{}}],"score":{score}{indent}}}"#);
            match rng.u8(..16) {
                0 => generate_envelope(&mut rng),
                1 | 2 => mutate_text(&mut rng, &record),
                _ => record,
            }
        };
        let array = format!("[{}]", (0..24).map(generate_record).collect::<Vec<_>>().join(&format!(",{indent}")));
        let bytes = &array.as_bytes()[..array.len() - rng.usize(..40)];
        // A new splitter or cache has no template.
        let split_records = |is_last| {
            let find_record = |offset| RecordSplitter::default().find_next_record(bytes, offset, is_last);
            Vec::from_iter(std::iter::successors(find_record(0), |range| find_record(range.end)))
        };
        let complete_records = split_records(false);
        let expected_extent = (complete_records.last().map_or(0, |range| range.end), complete_records.len() as u64);
        assert_eq!(TextFormat::JsonStream.measure_complete_records(bytes), expected_extent, "{array}");

        let expected = capture_output(&context, |sink| {
            for (range, position) in split_records(true).into_iter().zip(1..) {
                let text = str::from_utf8(&bytes[range]).ok();
                let record_context = RecordContext { position, ..record_context };
                decode_record(
                    sink,
                    &mut TemplateCache::default(),
                    text,
                    &record_context,
                    &mut RecordBuffers::default(),
                );
            }
        });
        let actual =
            capture_output(&context, |sink| decode_stream(sink, &mut TemplateCache::default(), bytes, record_context));
        assert_eq!(actual, expected, "{array}");
    }
}

#[test]
fn an_indented_array_builds_a_template_that_no_line_uses() {
    let context = create_context("");
    let record = "{\n  \"id\": 1,\n  \"outcome\": 0\n}\n";
    let mut templates = TemplateCache::default();
    capture_output(&context, |sink| {
        decode_stream(sink, &mut templates, record.repeat(8).as_bytes(), RecordContext::new(1, INGEST, &[]));
    });
    assert!(templates.stream_records.match_record(record, &mut Vec::new()).is_some());
    assert!(templates.lines.match_record(record, &mut Vec::new()).is_none());
}
