//! Holds the column kernels to the row path's results.

use fastrand::Rng;

use crate::decode::sink::row_ids::RowIdGenerator;
use crate::decode::test_support::{INGEST, choose, create_context};
use crate::decode::{DecodeContext, Decoder, FallbackTimestamp, IngestContext, RecordMetadata, TextFormat};

const CONFIGS: [&str; 5] = [
    "",
    "[model.a]\nsegments = ['country']\n[model.b]\nthreshold = 0.8\nsegments = ['country']",
    "[model.a]\nclasses = [0, 1, 2]\n[model.b]\nsegments = ['country']\nnumeric_segments = ['amount']",
    "[model.a]\nscore_type = 'logit'\nignore_labels = ['unsure']\nabstain_labels = ['']",
    "[model.a]\nsegments = ['country']\n[source.filtered]\nfilter = { country = ['KR'] }",
];
/// Each field with its usual values, and then with unusual ones, as JSON.
const FIELDS: [(&str, &[&str], &[&str]); 13] = [
    ("id", &["\"a1\"", "\"b22\"", "7", "70.0"], &["\"NaN\"", "\" x \"", "null", "1e20", "\"\"", "\"NULL\""]),
    ("model", &["\"a\"", "\"a\"", "\"b\""], &["\"c\"", "null", "\" a\"", "\"default\""]),
    (
        "time",
        &["\"2024-03-01T12:00:00.5Z\"", "1709294400123", "\"2024-03-01 12:00\""],
        &["\"NaT\"", "null", "45000", "\"2290-01-01\"", "\"soon\"", "12", "\"03/04/2026\""],
    ),
    ("prediction", &["0", "1", "\"true\""], &["2", "null", "\"1.0\"", "\"maybe\"", "\"NA\""]),
    ("score", &["0.25", "0.9", "0.5"], &["1.5", "null", "\"0,7\"", "\"high\"", "\"NaN\"", "-3"]),
    ("outcome", &["0", "1", "false"], &["2", "null", "\"unsure\"", "1.0", "\"None\"", "\" 1\""]),
    ("sample_weight", &["1", "2.5"], &["-1", "null", "\"x\"", "0"]),
    ("value", &["10", "-3.5"], &["\"$5\"", "\"lots\"", "null", "1e300"]),
    ("amount", &["4", "9.5"], &["null", "\"lots\""]),
    ("censored", &["false", "true"], &["null", "\"perhaps\""]),
    ("model_version", &["\"v1\"", "1.0"], &["null", "\"NaN\""]),
    ("country", &["\"KR\"", "\"DE\"", "7.0"], &["null", "\" KR\"", "\"\""]),
    ("label", &["0", "1"], &["null", "\"LABEL_0\""]),
];

/// Returns JSON Lines with two sets of keys, or CSV with one.
fn generate_log(rng: &mut Rng, is_csv: bool) -> String {
    let mut choose_fields = || {
        let is_chosen = |index: &usize| rng.u8(..8) < if *index < 6 { 6 } else { 2 };
        Vec::from_iter((0..FIELDS.len()).filter(is_chosen).map(|index| FIELDS[index]))
    };
    let field_sets = [choose_fields(), choose_fields()];
    let mut lines = Vec::new();
    if is_csv {
        lines.push(Vec::from_iter(field_sets[0].iter().map(|field| field.0)).join(","));
    }
    for _ in 0..rng.usize(100..300) {
        let fields = &field_sets[usize::from(!is_csv && rng.bool())];
        let cells = fields.iter().map(|&(name, usual, unusual)| {
            let values = if rng.u8(..16) == 0 { unusual } else { usual };
            match choose(rng, values) {
                "null" if is_csv => String::new(),
                value if is_csv => value.to_owned(),
                value => format!("\"{name}\":{value}"),
            }
        });
        let cells = Vec::from_iter(cells).join(",");
        lines.push(if is_csv { cells } else { format!("{{{cells}}}") });
    }
    lines.join("\n")
}

/// Returns the number of accepted records, and the whole output without traces. Tracing sends every record to the row path.
fn decode_log(context: &DecodeContext, log: &str, seed: u64, trace_limit: usize) -> Option<(u64, String)> {
    let mut rng = Rng::with_seed(seed);
    let mut decoder = Decoder::new(context, Some("filtered"));
    decoder.set_trace_limit(trace_limit);
    decoder.collect_diagnostics();
    decoder.sample_columns(rng.u32(1..100));
    if rng.bool() {
        decoder.set_row_ids(RowIdGenerator::new(&context.id_hasher, b"part"));
    }
    let fallback_timestamp = choose(&mut rng, &[INGEST.fallback_timestamp, FallbackTimestamp::PositionOffset(9)]);
    let ingest = IngestContext { fallback_timestamp, max_event_time: 4_000_000_000_000 };
    let metadata = RecordMetadata::default();
    let format = TextFormat::detect_format(log.as_bytes(), decoder.plan(), &metadata).ok()?;
    decoder.decode_text(&format, &log.as_bytes()[format.measure_preamble(log.as_bytes()).0..], 1, &metadata, ingest);
    let fields = decoder.take_resolved_fields();
    let mut output = decoder.finish();
    output.traces.clear();
    Some((output.accepted_count, format!("{fields:?} {output:?}")))
}

#[test]
fn a_log_decodes_the_same_by_columns_and_by_rows() {
    let contexts = CONFIGS.map(create_context);
    let mut rng = Rng::with_seed(1);
    let mut accepted_count = 0;
    for seed in 0..600 {
        let log = generate_log(&mut rng, seed % 2 == 0);
        let context = &contexts[rng.usize(..contexts.len())];
        let [by_columns, by_rows] = [0, usize::MAX].map(|trace_limit| decode_log(context, &log, seed, trace_limit));
        assert_eq!(by_columns, by_rows, "{log}");
        accepted_count += by_columns.map_or(0, |output| output.0);
    }
    assert!(accepted_count > 30_000, "{accepted_count}");
}
