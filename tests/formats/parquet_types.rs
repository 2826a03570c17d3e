//! Parquet's logical types, in flat columns and inside lists, and damaged files.

use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::ingestion::assert_matrix_everywhere;
use crate::samples::{eval_file, read_sample};
use crate::support::run_command;

#[test]
fn float16_scores_pass_the_threshold_that_their_text_passes() {
    // The nearest 16-bit float to 0.9 is 0.8999.
    for path in ["half", "halves[1]", "halves"] {
        let settings = format!("threshold = 0.9\nfields = {{ score = '{path}' }}");
        assert_matrix_everywhere(&read_sample("logical_types.parquet"), None, &settings, [1.0, 0.0, 1.0, 2.0]);
    }
}

#[test]
fn decimal_ids_past_128_bits_stay_distinct() {
    let id_prefix = format!("-1{}", "0".repeat(59));
    let outcomes = format!("id,outcome\n{id_prefix}0,0\n{id_prefix}1,1\n{id_prefix}2,1\n{id_prefix}3,0\n");
    let table = read_sample("logical_types.parquet");
    for id_field in ["table:id=wide_id", "table:id=items[0].wide_id"] {
        let flags = ["--file-field", id_field, "--file-field", "table:outcome=", "--field", "score=half"];
        let arguments = [&["eval", "table", "outcomes", "--format", "prometheus"], &flags[..]].concat();
        let result = run_command(&arguments, &[("table", &table), ("outcomes", outcomes.as_bytes())]);
        assert_eq!(result.parse_metrics().get_confusion_matrix("window=all"), [1.0, 1.0, 1.0, 1.0], "{id_field}");
    }
}

#[test]
fn nested_timestamps_and_uuids_keep_their_logical_type() {
    for (path, expected_time) in [
        ("items[0].local_ms", "2024-03-01T03:00:00Z"),
        ("items[0].local_ns", "2024-03-01T03:00:00Z"),
        ("times.start[0]", "2024-03-01T03:00:00Z"),
        ("items[0].utc_us", "2024-03-01T12:00:00Z"),
    ] {
        let time_field = format!("time={path}");
        let flags = ["--field", &time_field, "--field", "id=items[0].key", "--field", "score=half"];
        let arguments = [&["check", "file", "--timezone", "Asia/Seoul"], &flags[..]].concat();
        let result = run_command(&arguments, &[("file", &read_sample("logical_types.parquet"))]);
        assert!(result.assert_success().contains(&format!("at {expected_time}")), "{path}: {result:?}");
        assert!(result.stdout.contains("00000000-0000-0000-0000-000000000003"), "{result:?}");
    }
}

#[test]
fn spark_vectors_are_probabilities() {
    let settings = "fields = { score = 'vector' }";
    let expected = [1.0, 0.0, 1.0, 2.0];
    assert_matrix_everywhere(&read_sample("logical_types.parquet"), None, settings, expected);
    let json = r#"{"outcome":1,"vector":{"type":1,"values":[0.1,0.9]}}
        {"outcome":1,"vector":{"type":0,"size":2,"indices":[1],"values":[1.0]}}
        {"outcome":1,"vector":{"type":1,"values":[0.75,0.25]}}
        {"outcome":0,"vector":{"type":0,"size":2,"indices":[0],"values":[1.0]}}"#;
    assert_matrix_everywhere(json.as_bytes(), Some("application/json"), settings, expected);
    let csv = "outcome,vector\n1,\"[0.1,0.9]\"\n1,\"(2,[1],[1.0])\"\n1,\"[0.75,0.25]\"\n0,\"(2,[0],[1.0])\"\n";
    assert_matrix_everywhere(csv.as_bytes(), Some("text/csv"), settings, expected);
    assert_eq!(eval_file(b"outcome,score\n1,\"(2,[5],[1.0])\"\n", &[]).exit_code, 1);
}

#[test]
fn a_damaged_file_prints_no_panic() {
    let intact = read_sample("logical_types.parquet");
    let reader = SerializedFileReader::new(bytes::Bytes::from(intact.clone())).unwrap();
    let columns = reader.metadata().row_group(0).columns();
    let key_column = columns.iter().find(|column| column.column_descr().name() == "key").unwrap();
    let (start, length) = key_column.byte_range();
    let mut caught_panic_count = 0;
    for offset in start..start + length {
        let mut damaged = intact.clone();
        damaged[offset as usize] ^= 1;
        let result = eval_file(&damaged, &["--field", "score=half", "--field", "id=items[0].key"]);
        assert!((0..=2).contains(&result.exit_code) && !result.stderr.contains("panicked"), "{}", result.stderr);
        caught_panic_count += usize::from(result.stderr.contains("it is damaged"));
    }
    assert!(caught_panic_count > 0);
}
