//! A spill that fails names the disk.

use recallmon::testing::{EventsRequest, IngestError, MINUTE};

use crate::support::{START_TIME, TestDaemon, join_lines};

#[test]
fn a_failed_spill_names_the_disk_and_clears_storage_writable_until_one_succeeds() {
    let directory = tempfile::tempdir().unwrap();
    let data_dir = directory.path().join("data");
    let moved_dir = directory.path().join("moved");
    let mut daemon = TestDaemon::open("memory_limit = '2MiB'\n[model.m]", Some(&data_dir), START_TIME).unwrap();
    let build_post = |ids: std::ops::Range<u32>| {
        EventsRequest::from_json("http", join_lines(ids.map(|id| format!(r#"{{"id":{id},"score":1}}"#))).into())
    };
    // The open journal stays writable, but no spill file can be created.
    std::fs::rename(&data_dir, &moved_dir).unwrap();
    assert_eq!(daemon.post_request(build_post(0..100_000)), Ok(0));
    let refusal = daemon.post_request(build_post(100_000..100_001)).unwrap_err();
    let message = refusal.to_string();
    assert!(matches!(refusal, IngestError::Spill(_)), "{message}");
    assert!(message.contains(data_dir.to_str().unwrap()) && !message.contains("memory_limit"), "{message}");
    assert_eq!(daemon.scrape_metrics().get_value("storage_writable"), 0.0);

    std::fs::rename(&moved_dir, &data_dir).unwrap();
    daemon.advance_time(MINUTE);
    assert_eq!(daemon.post_request(build_post(100_000..100_001)), Ok(0));
    let metrics = daemon.scrape_metrics();
    assert_eq!(metrics.get_value("storage_writable"), 1.0);
    assert_eq!(metrics.sum_values("predictions_waiting"), 100_001.0);
}
