//! Input that exceeds each limit, and overload, with the daemon's address space capped at 1 GiB.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::{Duration, Instant};

use recallmon::testing::{EventsRequest, HOUR, IngestError};
use rlimit::Resource;
use serde_json::json;

use crate::raw_http::RawConnection;
use crate::support::{
    DaemonProcess, HttpResponse, MockKafka, TestDaemon, create_http_agent, generate_pairs, join_lines, wait_until,
};

const MIB: usize = 1 << 20;
const MEMORY_CAP: (Resource, u64) = (Resource::AS, 1 << 30);

fn start_with_rlimit(directory: &Path, config: &str, (resource, limit): (Resource, u64)) -> DaemonProcess {
    let mut command = DaemonProcess::build_command(directory, config);
    // Otherwise glibc reserves 64 MiB of addresses for each thread, and the cap would depend on the number of cores.
    command.env("MALLOC_ARENA_MAX", "2");
    // SAFETY: `setrlimit` is one system call, and allocates nothing.
    unsafe { command.pre_exec(move || resource.set(limit, limit)) };
    DaemonProcess::spawn(directory, command)
}

/// Prints the duration of `operation`, for `--nocapture`. An assertion on it would be flaky on a busy machine.
fn measure_duration<T>(description: &str, operation: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = operation();
    println!("{description}: {:.0?}", start.elapsed());
    result
}

fn print_peak_memory(description: &str, daemon: &DaemonProcess) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.process.id())).unwrap_or_default();
    for line in status.lines().filter(|line| line.starts_with("VmHWM")) {
        println!("{description}: {line}");
    }
}

fn generate_predictions(ids: std::ops::Range<u64>) -> String {
    join_lines(ids.map(|id| format!(r#"{{"id":{id},"score":1}}"#)))
}

#[test]
fn input_over_each_limit_is_rejected_and_input_at_the_limit_is_accepted() {
    let directory = tempfile::tempdir().unwrap();
    let daemon = start_with_rlimit(directory.path(), "", MEMORY_CAP);
    let post =
        |description: &str, body: String| measure_duration(description, || daemon.post_to("/v1/events", &[], body));
    let create_pair = |field: &str, value: String| format!(r#"{{"prediction":1,"outcome":1,"{field}":{value}}}"#);
    let create_string = |bytes: usize| format!("\"{}\"", "x".repeat(bytes));
    let create_nested_array = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);

    let padding_bytes = 16 * MIB - create_pair("pad", create_string(0)).len();
    assert_eq!(post("body at the limit", create_pair("pad", create_string(padding_bytes))).status, 200);
    assert_eq!(post("body past the limit", create_pair("pad", create_string(padding_bytes + 1))).status, 413);
    for (field, at_limit, over_limit) in [
        ("id", create_string(1024), create_string(1025)),
        ("model", create_string(256), create_string(257)),
        ("deep", create_nested_array(199), create_nested_array(4 * MIB)),
    ] {
        assert_eq!(post(&format!("{field} at the limit"), create_pair(field, at_limit)).status, 200);
        assert_eq!(
            post(&format!("{field} past the limit"), create_pair(field, over_limit)).parse_json()["errors"][0]["code"],
            "limit"
        );
    }
    assert_eq!(post("16 MiB of brackets", "[".repeat(16 * MIB)).status, 400);
    assert_eq!(post("16 MiB of bad lines", "x\n".repeat(8 * MIB)).parse_json()["rejected"], 8 * MIB);

    let head = "POST /v1/events HTTP/1.1\r\nHost: localhost\r\n";
    let oversized_head = format!("{head}Content-Length: 100000000000\r\n\r\n");
    assert_eq!(
        measure_duration("100 GB announced", || RawConnection::open(&daemon, &oversized_head).read_status()),
        413
    );
    let send_unbounded_body = || {
        let mut connection = RawConnection::open(&daemon, &format!("{head}Transfer-Encoding: chunked\r\n\r\n"));
        for _ in 0..17 {
            connection.write(format!("{MIB:x}\r\n{}\r\n", " ".repeat(MIB)));
        }
        connection.read_status()
    };
    assert_eq!(measure_duration("endless body", send_unbounded_body), 413);
    let long_header = format!("{head}Padding: {}", "x".repeat(64 << 10));
    assert_eq!(
        measure_duration("long header", || RawConnection::open(&daemon, &long_header[..64 << 10]).read_status()),
        431
    );
    assert_eq!(daemon.scrape_metrics().sum_values("confusion window=1h"), 4.0);

    // `default` and the model with the long name already exist.
    let models =
        post("2,100 models", join_lines((0..2100).map(|model| create_pair("model", model.to_string())))).parse_json();
    assert_eq!((&models["accepted"], &models["errors"][0]["code"]), (&json!(1998), &json!("limit")));
    print_peak_memory("limits", &daemon);
}

#[test]
fn segment_values_past_the_limit_fold_into_one_and_totals_stay_exact() {
    let daemon = DaemonProcess::start("[model.m]\nsegments = ['user']\nmax_segment_values = 50\nwindows = ['1h']");
    // This also exceeds the number of distinct values that one request's dictionary can encode.
    daemon.send_events(join_lines(
        (0..70_000).map(|user| format!(r#"{{"prediction":1,"outcome":{},"user":{user}}}"#, user % 2)),
    ));
    let metrics = daemon.scrape_metrics();
    assert_eq!(metrics.get_confusion_matrix("window=1h"), [0.0, 35_000.0, 0.0, 35_000.0]);
    assert_eq!(metrics.sum_values("segment_confusion dimension=user"), 70_000.0);
    assert_eq!(metrics.sum_values("segment_confusion segment=(other)"), 69_950.0);
}

#[test]
fn source_names_are_limited() {
    let mut daemon = TestDaemon::new("[source.declared]");
    for source in 0..1000 {
        daemon.send_events_from(&source.to_string(), generate_pairs(1, 0, 0, 0));
    }
    assert_eq!(
        daemon.post_request(EventsRequest::from_json("more", generate_pairs(1, 0, 0, 0).into())),
        Err(IngestError::TooManySources)
    );
    for source in ["7", "declared"] {
        daemon.send_events_from(source, generate_pairs(1, 0, 0, 0));
    }
    assert_eq!(daemon.scrape_metrics().sum_values("confusion window=1h"), 1002.0);
}

#[track_caller]
fn assert_retry_after(response: &HttpResponse, status: u16) {
    assert!(response.status == status && response.headers.contains_key("retry-after"), "{response:?}");
}

#[test]
fn unspillable_state_at_the_memory_limit_gives_503_and_pauses_kafka_until_the_limit_is_raised() {
    let kafka = MockKafka::new(&[("events", 1)]);
    let build_config = |limit: &str| {
        format!(
            "memory_limit = '{limit}'\n[model.m]\nsegments = ['user']\nfields = {{ id = 'id', user = 'id' }}{}",
            kafka.build_config("['events']")
        )
    };
    let daemon = DaemonProcess::start(&build_config("2MiB"));
    let post_batch =
        |batch: u64| daemon.post_to("/v1/events", &[], generate_predictions(batch * 500..(batch + 1) * 500));
    let accepted_count = (0..1000).take_while(|&batch| post_batch(batch).status == 200).count() as f64 * 500.0;
    assert_retry_after(&post_batch(1000), 503);
    daemon.send_events(json!({ "id": 0, "outcome": 1 }).to_string());
    kafka.send_records("events", 0, generate_predictions(1_000_000..1_000_100).lines());
    // The consumer reports a lag of 0 once it has fetched the records, so wait for the offset.
    wait_until("the records are read", || daemon.get_status()["kafka"]["partitions"][0]["next_offset"] == 100);
    assert_eq!(daemon.scrape_metrics().sum_values("predictions_waiting"), accepted_count - 1.0);

    daemon.reload_config(&build_config("64MiB"));
    assert_eq!(post_batch(1000).status, 200);
    daemon.wait_for_metric("predictions_waiting", accepted_count - 1.0 + 500.0 + 100.0);
}

#[test]
fn without_a_data_directory_cases_past_the_memory_limit_spill_and_expire() {
    let mut daemon = TestDaemon::new("memory_limit = '2MiB'\n[model.m]\nhorizon = '1h'");
    daemon.send_events(generate_predictions(0..100_000));
    daemon.send_events(generate_predictions(0..1));
    let metrics = daemon.scrape_metrics();
    assert!(metrics.get_value("state_bytes") < f64::from(2 << 20));
    assert_eq!(metrics.sum_values("predictions_waiting"), 100_000.0);
    daemon.advance_time(2 * HOUR);
    daemon.send_events(generate_predictions(0..1));
    assert_eq!(daemon.scrape_metrics().sum_values("predictions_expired_total"), 100_000.0);
}

#[test]
fn concurrent_maximum_size_bodies_are_throttled_and_counted_exactly() {
    const SENDER_COUNT: usize = 3;
    let directory = tempfile::tempdir().unwrap();
    let daemon = start_with_rlimit(directory.path(), "", MEMORY_CAP);
    let row_count = 4 * MIB - 8;
    let body = "prediction,outcome\n".to_owned() + &"1,1\n".repeat(row_count);
    let send_until_accepted = || loop {
        let request = create_http_agent().post(format!("{}/v1/events", daemon.url)).header("Content-Type", "text/csv");
        match request.send(&body) {
            Ok(response) if response.status() == 200 => break,
            Ok(response) => assert_retry_after(&HttpResponse::from_result(Ok(response)), 429),
            // The daemon may close the connection before a rejected body is fully sent.
            Err(error) => assert_eq!(daemon.get("/-/healthy").status, 200, "{error}"),
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(100..500)));
    };
    std::thread::scope(|scope| {
        for _ in 0..SENDER_COUNT {
            scope.spawn(send_until_accepted);
        }
    });
    assert!(daemon.scrape_metrics().get_value("http_requests_refused_total code=429") > 0.0);
    print_peak_memory("concurrent senders", &daemon);
    drop(daemon);
    let restarted = start_with_rlimit(directory.path(), "", MEMORY_CAP);
    assert_eq!(restarted.scrape_metrics().sum_values("confusion window=1h"), (SENDER_COUNT * row_count) as f64);
}

#[test]
fn connections_past_the_limit_get_503() {
    let directory = tempfile::tempdir().unwrap();
    let daemon = start_with_rlimit(directory.path(), "", (Resource::NOFILE, 128));
    let idle: Vec<RawConnection> = (0..64).map(|_| RawConnection::open(&daemon, "")).collect();
    assert_retry_after(&measure_duration("one connection too many", || daemon.post_to("/v1/events", &[], "{}")), 503);
    drop(idle);
    wait_until("a connection is accepted again", || {
        daemon.post_to("/v1/events", &[], generate_pairs(1, 0, 0, 0)).status == 200
    });
    assert_eq!(daemon.scrape_metrics().sum_values("events_accepted_total"), 1.0);
}

#[test]
fn memory_for_unread_responses_is_bounded() {
    let directory = tempfile::tempdir().unwrap();
    let daemon = start_with_rlimit(directory.path(), "", MEMORY_CAP);
    daemon.send_events(join_lines(
        (0..400).map(|version| json!({ "score": 1, "outcome": 1, "model_version": format!("{version:0250}") })),
    ));
    let report_bytes = daemon.get("/metrics").body.len();
    let mut readers = Vec::new();
    let is_rejected = (0..=200 * MIB / report_bytes).any(|_| {
        readers.push(RawConnection::open(&daemon, "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"));
        readers.last_mut().unwrap().read_status() == 503
    });
    assert!(is_rejected, "{} readers hold {report_bytes} bytes each", readers.len());
    daemon.send_events(generate_pairs(1, 0, 0, 0));
    drop(readers);
    wait_until("reports are served again", || daemon.get("/metrics").status == 200);
}

#[test]
fn stalled_clients_time_out_and_block_no_other_client() {
    let daemon = DaemonProcess::start("");
    let mut stalled_in_headers = RawConnection::open(&daemon, "POST /v1/events HTTP/1.1\r\nHost: loc");
    let mut stalled_in_body = RawConnection::begin_post(&daemon, 16 * MIB);
    stalled_in_body.write(generate_pairs(5, 0, 0, 0));
    daemon.send_events(generate_pairs(1, 0, 0, 0));
    assert_eq!(stalled_in_body.read_status(), 408);
    assert_eq!(stalled_in_headers.read_head(), "");
    assert_eq!(daemon.scrape_metrics().sum_values("events_accepted_total"), 1.0);
}
