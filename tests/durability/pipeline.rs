//! One group of requests is applied while the next is synced to the journal.

use recallmon::testing::{
    DaemonState, EventsRequest, IngestBackend, IngestError, IngestRequest, OffsetTracker, TopicMetadata, WriteBatch,
    recover_state,
};
use tokio::sync::oneshot::Receiver;

use crate::support::{START_TIME, TestDaemon, generate_pairs};

type ResultReceiver = Receiver<(Result<(), IngestError>, WriteBatch)>;

fn decode_pairs(daemon: &TestDaemon, pair_count: usize, idempotency_key: &str) -> WriteBatch {
    let request = EventsRequest {
        idempotency_key: Some(idempotency_key.into()),
        ..EventsRequest::from_json("http", generate_pairs(pair_count, 0, 0, 0).into())
    };
    let shared = daemon.writer.shared();
    request.decode_body(shared.decode_context.borrow().clone(), shared.clock.read_time()).unwrap().0
}

fn submit_batch(daemon: &mut TestDaemon, batch: WriteBatch) -> ResultReceiver {
    let (request, result_receiver) = IngestRequest::new(batch);
    daemon.writer.submit_requests(vec![request]);
    result_receiver
}

/// `None` if the request has not been answered.
fn take_result(receiver: &mut ResultReceiver) -> Option<Result<(), IngestError>> {
    receiver.try_recv().ok().map(|(result, _)| result)
}

fn count_pairs(daemon: &TestDaemon) -> f64 {
    daemon.scrape_metrics().sum_values("confusion window=1h")
}

#[test]
fn a_post_is_answered_once_it_is_applied_and_its_key_counts_before_that() {
    let directory = tempfile::tempdir().unwrap();
    let mut daemon = TestDaemon::open("", Some(directory.path()), START_TIME).unwrap();
    let batches = [(2000, "a"), (3000, "b"), (7, "b"), (3000, "b")];
    let [first, second, conflict, retry] = batches.map(|(pair_count, key)| decode_pairs(&daemon, pair_count, key));
    let mut first = submit_batch(&mut daemon, first);
    assert_eq!(take_result(&mut first), None);
    let mut second = submit_batch(&mut daemon, second);
    assert_eq!((take_result(&mut first), take_result(&mut second), count_pairs(&daemon)), (Some(Ok(())), None, 2000.0));

    let (requests, mut receivers): (Vec<_>, Vec<_>) = [conflict, retry].into_iter().map(IngestRequest::new).unzip();
    daemon.writer.submit_requests(requests);
    let results = Vec::from_iter(receivers.iter_mut().chain([&mut second]).filter_map(take_result));
    assert_eq!((results, count_pairs(&daemon)), (vec![Err(IngestError::IdempotencyKeyReused), Ok(()), Ok(())], 5000.0));
    drop(daemon);
    assert_eq!(count_pairs(&TestDaemon::open("", Some(directory.path()), START_TIME).unwrap()), 5000.0);
}

#[test]
fn a_kafka_batch_is_answered_once_it_is_in_the_journal() {
    let directory = tempfile::tempdir().unwrap();
    let mut daemon = TestDaemon::open("", Some(directory.path()), START_TIME).unwrap();
    let mut tracker = OffsetTracker::new(vec!["events".into()], []);
    tracker
        .apply_metadata(&TopicMetadata { offset_ranges: [((0, 0), Some((0, 42)))].into(), ..TopicMetadata::default() });
    let batch = WriteBatch { offsets: tracker.take_dirty_offsets(), ..decode_pairs(&daemon, 2000, "a") };
    let mut receiver = submit_batch(&mut daemon, batch);
    assert_eq!((take_result(&mut receiver), count_pairs(&daemon)), (Some(Ok(())), 0.0));
    let DaemonState(stored, _) = recover_state(directory.path(), |_| Ok(())).unwrap().unwrap().state;
    assert_eq!((stored.list_offsets().len(), stored.sources["http"].accepted_count), (1, 2000));
    daemon.advance_time(0);
    assert_eq!(count_pairs(&daemon), 2000.0);
}

#[test]
fn a_snapshot_includes_the_entry_that_made_it_due() {
    let directory = tempfile::tempdir().unwrap();
    let config = "compact_after = '1KiB'";
    let mut daemon = TestDaemon::open(config, Some(directory.path()), START_TIME).unwrap();
    let batch = decode_pairs(&daemon, 2000, "a");
    submit_batch(&mut daemon, batch);
    drop(daemon);
    assert!(!directory.path().join("journal-1").exists());
    assert_eq!(count_pairs(&TestDaemon::open(config, Some(directory.path()), START_TIME).unwrap()), 2000.0);
}
