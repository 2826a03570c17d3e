//! CSV and TSV dialects: unescaped quotes, R's row names and very wide headers.

use crate::ingestion::assert_matrix_everywhere;
use crate::samples::{assert_exit_and_stderr, eval_file};

const TSV: &str = "text/tab-separated-values";

#[test]
fn quotes_in_unquoted_tsv_are_text() {
    let rows = "\"open\t1\t0\nplain\t1\t1\nclose\"\t0\t0\n\"Quoted\" word\t0\t1\n5\" nail\t1\t1\n\"unclosed\t1\t0\n";
    let table = format!("text\tactual\tpredicted\n{rows}");
    assert_matrix_everywhere(table.as_bytes(), Some(TSV), "", [1.0, 1.0, 2.0, 2.0]);
    for variant in [table.replace('\t', "|"), table.replace('\n', "\r\n")] {
        assert_eq!(
            eval_file(variant.as_bytes(), &[]).parse_metrics().get_confusion_matrix("window=all"),
            [1.0, 1.0, 2.0, 2.0]
        );
    }
    // Several blocks, whose boundaries fall between an opening and a closing quote.
    let long_table = format!("text\tactual\tpredicted\n{}", rows.repeat(20_000));
    assert_matrix_everywhere(long_table.as_bytes(), Some(TSV), "", [2e4, 2e4, 4e4, 4e4]);
}

#[test]
fn stray_quotes_in_two_columns_or_the_last_column_lose_no_row() {
    for table in [
        "question\tactual\tpredicted\tanswer\n\"a\t1\t0\tb\"\nc\t1\t1\td\n",
        "actual\tpredicted\ttext\n1\t0\t\"a\n1\t1\tb\"\n",
    ] {
        assert_eq!(
            eval_file(table.as_bytes(), &[]).parse_metrics().get_confusion_matrix("window=all"),
            [0.0, 0.0, 1.0, 1.0],
            "{table}"
        );
    }
}

#[test]
fn quoted_tsv_cells_keep_their_tabs_and_line_breaks() {
    let table = "actual\tpredicted\ttext\n1\t0\t\"two\nlines\"\n\"1\"\t1\t\"a\tb \"\"c\"\"\"\n0\t0\t\"end\n\"\n";
    assert_matrix_everywhere(table.as_bytes(), Some(TSV), "", [1.0, 0.0, 1.0, 1.0]);
}

#[test]
fn row_names_of_write_table_are_skipped() {
    for table in [
        "actual\tpredicted\n1\t1\t0\n2\t0\t0\n3\t1\t1\n",
        "actual\tpredicted\nMazda RX4\t1\t0\nDatsun\t0\t0\nValiant\t1\t1\n",
        "\"actual\",\"predicted\"\n\"1\",1,0\n\"2\",0,0\n\"3\",1,1\n",
        "\"actual\" \"note\" \"predicted\"\n\"1\" 1 \"a b\" 0\n\"2\" 0 NA 0\n\"3\" 1 \"\" 1\n",
    ] {
        assert_matrix_everywhere(table.as_bytes(), Some(TSV), "", [1.0, 0.0, 1.0, 1.0]);
    }
}

#[test]
fn backfill_keeps_row_names_in_blocks_whose_last_column_is_empty() {
    let rows = (1..=100_000).map(|row| format!("{row}\t1\t0\t{}\n", if row == 1 { "note" } else { "" }));
    let table = format!("actual\tpredicted\tnote\n{}", rows.collect::<String>());
    assert_matrix_everywhere(table.as_bytes(), Some(TSV), "", [0.0, 0.0, 1e5, 0.0]);
}

#[test]
fn trailing_separators_and_decimal_commas_are_not_row_names() {
    let trailing = eval_file(b"id\tactual\tpredicted\n1\t1\t0\t\n2\t0\t0\t\n", &[]);
    assert_eq!(trailing.parse_metrics().get_confusion_matrix("window=all"), [1.0, 0.0, 1.0, 0.0]);
    assert_exit_and_stderr(
        &eval_file(b"id,outcome,score\n1,1,0,1\n2,0,0,1\n", &[]),
        1,
        &["4 cells, but the header has 3"],
    );
}

#[test]
fn a_header_longer_than_256_kib_is_read_whole() {
    let features: String = (0..40_000).map(|index| format!("feature_{index},")).collect();
    let zeros = "0,".repeat(40_000);
    let table = format!("Export\nactual,{features}predicted\n1,{zeros}0\n1,{zeros}1\n");
    assert_matrix_everywhere(table.as_bytes(), Some("text/csv"), "", [0.0, 0.0, 1.0, 1.0]);
}
