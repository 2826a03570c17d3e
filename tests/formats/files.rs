//! A table gives the same result in every file format.

use std::fs::File;
use std::sync::Arc;

use parquet::data_type::Int64Type;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::samples::{
    PROMETHEUS_FLAGS, TABLE_MATRIX, assert_exit_and_stderr, compress_gzip, eval_file, get_sample_path,
    list_table_samples, read_sample,
};
use crate::support::{CommandOutput, Metrics, create_command, run_command};

const FLAGS: [&str; 4] = ["--threshold", "0.7", "--segment", "country"];

#[test]
fn every_format_that_pandas_and_pyarrow_write_gives_the_same_report() {
    let run_report =
        |file| CommandOutput::from_command(create_command().arg("eval").arg(file).args(FLAGS).args(PROMETHEUS_FLAGS));
    let reference = run_report(get_sample_path("table/pandas.csv"));
    let metrics = reference.parse_metrics();
    assert_eq!(metrics.get_confusion_matrix("window=all"), TABLE_MATRIX);
    assert_eq!(metrics.sum_values("predictions_waiting"), 2.0);
    assert_eq!(metrics.sum_values("segment_confusion window=all segment=Côte~d'Ivoire"), 3.0);
    assert_eq!(metrics.get_value("last_prediction_timestamp_seconds"), 1_709_299_020.25);
    for table in list_table_samples() {
        let output = run_report(table.clone());
        let differing: Vec<_> = output
            .assert_success()
            .lines()
            .zip(reference.stdout.lines())
            .filter(|(actual, expected)| actual != expected)
            .collect();
        assert!(output.stdout == reference.stdout, "{table:?}: {differing:?}");
    }
}

#[test]
fn every_format_is_read_from_stdin_and_inside_gzip() {
    for table in list_table_samples().into_iter().filter(|table| table.is_file()) {
        let piped = CommandOutput::from_command(
            create_command().args(["eval", "-"]).args(FLAGS).args(PROMETHEUS_FLAGS).stdin(File::open(&table).unwrap()),
        );
        assert_eq!(piped.parse_metrics().get_confusion_matrix("window=all"), TABLE_MATRIX, "{table:?}");
    }
    for name in ["table/pandas.parquet", "table/utf16.txt", "table/indented.json"] {
        assert_eq!(
            eval_file(&compress_gzip(&read_sample(name)), &FLAGS).parse_metrics().get_confusion_matrix("window=all"),
            TABLE_MATRIX,
            "{name}"
        );
    }
}

#[test]
fn the_exports_of_databases_and_spreadsheets_agree() {
    for (writer, text) in [
        (
            "Excel",
            "\u{feff}sep=;\r\nFraud report;;;\r\n;;;\r\nId;Time;Score;Outcome\r\n1;01.03.2024 12:00;0,9;TRUE\r\n;;;\r\n\
             2;01.03.2024 12:00;0,1;TRUE\r\n3;01.03.2024 12:00;0,1;\r\n",
        ),
        (
            "PostgreSQL as CSV",
            "id,time,score,outcome\n1,2024-03-01 12:00:00+00,\"{0.1,0.9}\",t\n2,2024-03-01 13:00:00+01,\"{0.9,0.1}\",t\n\
             3,2024-03-01 12:00:00+00,\"{0.9,0.1}\",\n",
        ),
        (
            "PostgreSQL as text",
            "id\ttime\tscore\toutcome\n1\t2024-03-01 12:00:00+00\t0.9\tt\n2\t2024-03-01 12:00:00+00\t0.1\tt\n\
             3\t2024-03-01 12:00:00+00\t0.1\t\\N\n",
        ),
        (
            "Spark",
            "id,note,time,score,outcome\n1,\"said \\\"no\\\", twice\",2024-03-01T12:00:00.000Z,0.9,true\n\
             2,\"\",2024-03-01T12:00:00.000Z,1.0E-4,true\n3,\"{\\\"a\\\":\\\"b\\\",\\\"c\\\":1}\",2024-03-01T12:00:00.000Z,0.1,\n",
        ),
        (
            "BigQuery",
            "{\"id\":\"1\",\"time\":\"2024-03-01 12:00:00 UTC\",\"score\":0.9,\"outcome\":\"1\"}\n\
             {\"id\":\"2\",\"time\":\"2024-03-01 12:00:00 UTC\",\"score\":0.1,\"outcome\":\"1\"}\n\
             {\"id\":\"3\",\"time\":\"2024-03-01 12:00:00 UTC\",\"score\":0.1}\n",
        ),
        (
            "NumPy",
            "id,ts,score,outcome\n1,1709294400,[0.1 0.9],1\n2,1709294400,[0.9  0.1 ],1\n3,1709294400,[1. 0.],nan",
        ),
    ] {
        let metrics = eval_file(text.as_bytes(), &[]).parse_metrics();
        assert_eq!(metrics.get_confusion_matrix("window=all"), [0.0, 0.0, 1.0, 1.0], "{writer}");
        assert_eq!(metrics.sum_values("predictions_waiting"), 1.0, "{writer}");
        assert_eq!(metrics.get_value("last_prediction_timestamp_seconds"), 1_709_294_400.0, "{writer}");
    }
}

#[test]
fn an_unnamed_last_column_and_a_line_above_json_lose_no_record() {
    assert_eq!(eval_file(b"y_pred,y_true,\n1,1,0\n1,1\n", &[]).parse_metrics().sum_values("confusion window=all"), 2.0);
    for name in ["table/indented.json", "table/array.json", "table/lines.jsonl"] {
        let output = eval_file(&[b"// exported by hand\n", &read_sample(name)[..]].concat(), &FLAGS);
        assert_exit_and_stderr(&output, 1, &[" 1: "]);
        assert_eq!(Metrics::parse(&output.stdout).get_confusion_matrix("window=all"), TABLE_MATRIX, "{name}");
    }
}

#[test]
fn a_directory_is_read_without_sparks_marker_files() {
    let both_members = [compress_gzip(b"id,outcome\n1,1\n"), compress_gzip(b"2,1\n")].concat();
    let files: [(&str, &[u8]); 6] = [
        ("out/_SUCCESS", b"done"),
        ("out/.part-0.csv.crc", b"crc\0\0"),
        ("out/_temporary/part-9.csv", b"id,outcome\n1,0\n"),
        ("out/empty.csv", b""),
        ("out/labels/part-0.csv.gz", &both_members),
        ("out/scores.jsonl", b"{\"id\":1,\"score\":0.9}\n{\"id\":2,\"score\":0.1}\n"),
    ];
    let output = run_command(&["eval", "out", "--format", "prometheus"], &files);
    assert_eq!(output.parse_metrics().get_confusion_matrix("window=all"), [0.0, 0.0, 1.0, 1.0]);
}

#[test]
fn a_naive_parquet_time_takes_the_zone_and_an_aware_one_keeps_its_own() {
    let get_last_prediction_time = |name| {
        eval_file(&read_sample(name), &["--timezone", "Europe/Berlin"])
            .parse_metrics()
            .get_value("last_prediction_timestamp_seconds")
    };
    assert_eq!(get_last_prediction_time("table/pandas.parquet"), get_last_prediction_time("table/pandas.csv"));
    assert_eq!(
        get_last_prediction_time("table/narrow.parquet") - get_last_prediction_time("table/pandas.parquet"),
        3600.0
    );
}

#[test]
fn field_paths_resolve_into_parquet_structs_and_lists() {
    let run_check = |field: &str| {
        let flags =
            ["check", "file", "--classes", "a,b", "--positive", "b", "--field", "id=key", "--field", "time=day"];
        run_command(&[&flags[..], &["--field", field]].concat(), &[("file", &read_sample("nested.parquet"))])
    };
    for field in ["prediction=output.top.label", "score=output.all", "score=output.all[1]"] {
        let output = run_check(field);
        assert!(output.stdout.contains("row 1: model default, predicted b, at 2024-03-01T00:00:00Z"), "{output:?}");
        assert!(output.stdout.contains("00000000-0000-0000-0000-000000000001"), "{output:?}");
        assert_exit_and_stderr(&output, 1, &["row 2"]);
    }
    assert_exit_and_stderr(&run_check("score=missing"), 2, &["\"output.top.label\"", "--field"]);
}

#[test]
fn threads_share_row_groups_and_a_rejection_names_its_row() {
    let schema = parse_message_type("message m { required int64 id; required int64 y_pred; required int64 y_true; }");
    let mut file = Vec::new();
    let mut writer = SerializedFileWriter::new(&mut file, Arc::new(schema.unwrap()), Arc::default()).unwrap();
    for rows in [0..20_000, 20_000..20_000, 20_000..30_000] {
        let mut group = writer.next_row_group().unwrap();
        let columns: [fn(i64) -> i64; 3] = [|row| row, |row| row % 2, |row| if row == 25_000 { 7 } else { 1 }];
        for value in columns {
            let mut column = group.next_column().unwrap().unwrap();
            column.typed::<Int64Type>().write_batch(&rows.clone().map(value).collect::<Vec<_>>(), None, None).unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    writer.close().unwrap();
    let output = eval_file(&file, &[]);
    assert_exit_and_stderr(&output, 1, &["row 25001: `outcome`", "(got \"7\")"]);
    assert_eq!(Metrics::parse(&output.stdout).get_confusion_matrix("window=all"), [0.0, 0.0, 14_999.0, 15_000.0]);
}

#[test]
fn a_column_that_is_not_needed_is_not_read() {
    let mut file = read_sample("table/lists.parquet");
    let reader = parquet::file::serialized_reader::SerializedFileReader::new(bytes::Bytes::from(file.clone())).unwrap();
    let columns = parquet::file::reader::FileReader::metadata(&reader).row_group(0).columns();
    let (start, length) = columns.iter().find(|column| column.column_path().string() == "note").unwrap().byte_range();
    file[start as usize..][..length as usize].fill(0xee);
    assert_eq!(eval_file(&file, &FLAGS).parse_metrics().get_confusion_matrix("window=all"), TABLE_MATRIX);
    assert_exit_and_stderr(&eval_file(&file, &["--segment", "note"]), 2, &["Parquet file cannot be read"]);
}

#[test]
fn an_unreadable_file_is_reported_with_its_cause() {
    let read_truncated = |name: &str| read_sample(name)[..read_sample(name).len() - 20].to_vec();
    for (content, exit_code, cause) in [
        (read_truncated("table/pandas.parquet"), 2, "is it whole?"),
        (read_truncated("table/pandas.csv.gz"), 2, "gzip"),
        (read_truncated("table/lines.jsonl.zst"), 2, "zstd"),
        (b"PK\x03\x04\x14\0".to_vec(), 2, "Excel workbook"),
        (b"id,time,outcome\n1,03/04/2026,1\n".to_vec(), 1, "--time-format"),
        (b"id,score\n1.23457E+11,0.5\n".to_vec(), 1, "rounded"),
    ] {
        assert_exit_and_stderr(&eval_file(&content, &[]), exit_code, &[cause]);
    }
    assert_eq!(
        eval_file(b"PARENT,y_pred,y_true\nx,1,1\n", &[]).parse_metrics().sum_values("confusion window=all"),
        1.0
    );
}
