//! Tables and compressed bodies at `POST /v1/events`.

use crate::samples::{TABLE_MATRIX, compress_gzip, read_sample};
use crate::support::{DaemonProcess, generate_pairs};

#[test]
fn tables_and_compressed_bodies_are_accepted() {
    let daemon =
        DaemonProcess::start("[model.m]\nthreshold = 0.7\nwindows = ['30000d']\n[source.sheet]\nformat = 'csv'");
    for (query, headers, name) in [
        ("", &[("content-type", "text/csv; charset=utf-8")][..], "european.csv"),
        ("", &[("content-type", "text/tab-separated-values")], "utf16.txt"),
        ("", &[("content-type", "text/csv"), ("content-encoding", "gzip")], "pandas.csv.gz"),
        ("", &[("content-encoding", "zstd")], "lines.jsonl.zst"),
        ("?source=sheet", &[], "pandas.csv.gz"),
    ] {
        let reply =
            daemon.post_to(&format!("/v1/events{query}"), headers, read_sample(&format!("table/{name}"))).parse_json();
        assert!(reply["accepted"] == 12 && reply["rejected"] == 0, "{name}: {reply}");
        assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=30000d"), TABLE_MATRIX, "{name}");
    }
}

#[test]
fn a_compressed_body_that_is_oversized_or_truncated_stores_nothing() {
    let daemon = DaemonProcess::start("");
    let mebibyte =
        zstd::encode_all(format!("{}{}", generate_pairs(1, 0, 0, 0), " ".repeat(1 << 20)).as_bytes(), 1).unwrap();
    // 100 GiB, which would take minutes to decompress.
    assert_eq!(daemon.post_to("/v1/events", &[("content-encoding", "zstd")], mebibyte.repeat(100 << 10)).status, 413);
    let compressed = compress_gzip(generate_pairs(500, 0, 0, 0).as_bytes());
    let truncated = daemon.post_to("/v1/events", &[("content-encoding", "gzip")], &compressed[..compressed.len() - 9]);
    assert!(truncated.status == 400 && truncated.body.contains("decompressed"), "{truncated:?}");
    assert_eq!(daemon.post_to("/v1/events", &[("content-encoding", "br")], "x").status, 415);
    assert_eq!(daemon.scrape_metrics().sum_values("confusion window=1h"), 0.0);
}
