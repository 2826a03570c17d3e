//! A cluster converges to a single daemon's metrics although replicas join, leave, pause and lose their disks.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use recallmon::testing::get_wall_time;
use serde_json::{Value, json};

use crate::format_series;
use crate::support::{
    CommandOutput, DaemonProcess, MockKafka, StopOnDrop, build_cluster_config, generate_round, join_lines,
    post_until_accepted, start_cluster_kafka, wait_until, wait_until_complete,
};

const MODEL: &str = "[model.m]\nwindows = ['24h']\nsegments = ['country']\n";
const FAMILIES: [&str; 7] = [
    "confusion",
    "segment_confusion",
    "predictions_waiting",
    "pairs_joined",
    "corrections_total",
    "recall_collapsed",
    "roc_auc_ratio",
];

fn produce_events(kafka: &MockKafka, events: &[Value]) {
    let producer = kafka.create_producer(&[("enable.idempotence", "false")]);
    for (index, event) in events.iter().enumerate() {
        producer.send_payload("events", index as i32 % 4, event.to_string());
    }
    producer.flush();
}

#[track_caller]
fn assert_converges_to(reference: &DaemonProcess, replicas: &[&DaemonProcess]) {
    let expected = format_series(&reference.scrape_metrics(), &FAMILIES);
    let deadline = std::time::Instant::now() + Duration::from_secs(60);
    wait_until("the metrics match", || {
        format_series(&wait_until_complete(replicas), &FAMILIES) == expected || std::time::Instant::now() > deadline
    });
    assert_eq!(format_series(&wait_until_complete(replicas), &FAMILIES), expected);
}

#[test]
fn killed_added_paused_and_wiped_replicas_converge_to_a_single_daemons_metrics() {
    let kafka = start_cluster_kafka();
    let reference = DaemonProcess::start(MODEL);
    let start_time = get_wall_time() - 3_600_000;
    let config = build_cluster_config(&kafka, MODEL);
    let directory = tempfile::tempdir().unwrap();
    let [first, mut second] = [(); 2].map(|()| DaemonProcess::start(&config));
    let mut third = DaemonProcess::start_in(directory.path(), &config);
    wait_until_complete(&[&first, &second, &third]);

    let urls = std::sync::Mutex::new(vec![second.url.clone(), third.url.clone(), first.url.clone()]);
    let stop = AtomicBool::new(false);
    let rounds = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut round_index = 0;
            while round_index < 50 || !stop.load(Ordering::Relaxed) {
                let events = generate_round(round_index, start_time, 9);
                reference.send_events(join_lines(&events));
                let (posted, produced) = events.split_at(events.len() * (round_index as usize % 3) / 2);
                produce_events(&kafka, produced);
                let urls = urls.lock().unwrap().clone();
                // Each request is sent twice, as if the first response had been lost.
                if !posted.is_empty() {
                    for _ in 0..2 {
                        post_until_accepted(&urls, &round_index.to_string(), &join_lines(posted));
                    }
                }
                std::thread::sleep(Duration::from_millis(100));
                round_index += 1;
            }
            round_index
        });
        // Stops the sender even if an assertion fails.
        let stop_guard = StopOnDrop(&stop);

        third.send_signal("KILL");
        let provisional = Cell::new(Value::Null);
        wait_until("the status reports incomplete data", || {
            let mut status = first.get_status();
            provisional.set(status["models"][0]["windows"][0]["provisional"].take());
            status["health"]["cluster"]["behind"] != json!([])
        });
        assert!(provisional.take().as_str().unwrap().starts_with("incomplete"));
        wait_until_complete(&[&first, &second]);
        third = DaemonProcess::start_in(directory.path(), &config);
        wait_until_complete(&[&first, &second, &third]);

        second.send_signal("STOP");
        wait_until_complete(&[&first, &third]);
        second.send_signal("CONT");
        wait_until_complete(&[&first, &second, &third]);

        second.send_signal("KILL");
        second = DaemonProcess::start(&config);
        *urls.lock().unwrap() = vec![third.url.clone(), second.url.clone(), first.url.clone()];
        wait_until_complete(&[&first, &second, &third]);
        drop(stop_guard);
        sender.join().unwrap()
    });
    for events in (rounds..rounds + 10).map(|round_index| generate_round(round_index, start_time, 3)) {
        reference.send_events(join_lines(&events));
        produce_events(&kafka, &events);
    }
    assert_converges_to(&reference, &[&first, &second, &third]);
    assert_eq!(reference.scrape_metrics().get_value("recall_collapsed class=1"), 1.0);
    let scrapes = [&first, &second, &third].map(DaemonProcess::scrape_metrics);
    assert_eq!(scrapes.iter().filter(|scrape| !scrape.select_values("confusion").is_empty()).count(), 1);
    for replica in [&first, &second, &third] {
        wait_until("each replica has the one collapse", || {
            replica.get_status()["collapses"].as_array().unwrap().len() == 1
        });
    }

    // Restart from Kafka alone, without any local state.
    first.send_signal("TERM");
    wait_until("it has stopped", || first.read_log().contains("stopping"));
    drop((first, second, third));
    assert_converges_to(&reference, &[&DaemonProcess::start(&config)]);
}

#[test]
fn a_single_daemons_pending_predictions_and_offsets_migrate_to_the_cluster() {
    let kafka = start_cluster_kafka();
    let reference = DaemonProcess::start(MODEL);
    let start_time = get_wall_time() - 3_600_000;
    let directory = tempfile::tempdir().unwrap();
    let other_directory = tempfile::tempdir().unwrap();
    let send_rounds = |rounds: std::ops::Range<i64>| {
        let events: Vec<Value> = rounds.flat_map(|round_index| generate_round(round_index, start_time, 9)).collect();
        reference.send_events(join_lines(&events));
        produce_events(&kafka, &events);
        events.len() as f64
    };
    let standalone = DaemonProcess::start_in(directory.path(), &format!("{MODEL}{}", kafka.build_config("['events']")));
    standalone.wait_for_metric("events_accepted_total source=events", send_rounds(0..30));
    drop(standalone);

    let config = build_cluster_config(&kafka, MODEL);
    let first = DaemonProcess::start_in(directory.path(), &config);
    let second = DaemonProcess::start(&config);
    send_rounds(30..35);
    assert_converges_to(&reference, &[&first, &second]);

    drop(DaemonProcess::start_in(other_directory.path(), MODEL));
    let late_start = CommandOutput::from_command(&mut DaemonProcess::build_command(other_directory.path(), &config));
    assert!(late_start.exit_code == 2 && late_start.stderr.contains("was founded without it"), "{late_start:?}");
}

#[test]
fn defaults_are_applied_once_and_a_stopped_replica_resumes_from_its_snapshot() {
    let kafka = start_cluster_kafka();
    let directory = tempfile::tempdir().unwrap();
    let config = build_cluster_config(&kafka, "[model.m]\nhorizon = '2s'\ndefault_outcome = 0\n");
    let mut replica = DaemonProcess::start_in(directory.path(), &config);
    wait_until_complete(&[&replica]);
    replica.send_events(join_lines((0..100).map(|id| json!({ "id": id, "prediction": id < 10 }))));
    replica.wait_for_metric("defaults_total", 100.0);
    replica.send_signal("TERM");
    assert!(replica.process.wait().unwrap().success());

    let replica = DaemonProcess::start_in(directory.path(), &config);
    let predicted = wait_until_complete(&[&replica]).get_value("last_prediction_timestamp_seconds");
    replica.send_events(json!({ "id": 0, "time": predicted + 1.0, "outcome": 1 }).to_string());
    replica.wait_for_metric("pairs_joined", 1.0);
    assert_eq!(
        (
            replica.scrape_metrics().get_confusion_matrix("window=1h"),
            replica.scrape_metrics().get_value("defaults_total")
        ),
        (vec![90.0, 9.0, 0.0, 1.0], 100.0)
    );
}

#[test]
fn a_missing_or_wrongly_partitioned_internal_topic_fails_startup_with_advice() {
    for (topics, advice) in [
        (&[("c-events", 2)][..], "has 2 partitions, but it needs 6"),
        (&[], "create it yourself: it needs 6 partitions"),
    ] {
        let kafka = MockKafka::new(topics);
        let directory = tempfile::tempdir().unwrap();
        let output = CommandOutput::from_command(&mut DaemonProcess::build_command(
            directory.path(),
            &build_cluster_config(&kafka, ""),
        ));
        assert!(output.exit_code == 2 && output.stderr.contains(advice), "{output:?}");
    }
}

#[test]
fn combined_changes_give_the_same_metrics_as_individual_changes() {
    let model = "[model.m]\nwindows = ['24h', 'last 5000']\nsegments = ['country']\nfields = { value = 'amount' }\n";
    let kafka = start_cluster_kafka();
    let reference = DaemonProcess::start(model);
    let start_time = get_wall_time() - 3_600_000;
    let replica = DaemonProcess::start(&build_cluster_config(&kafka, model));
    let mut rng = fastrand::Rng::with_seed(1);
    wait_until_complete(&[&replica]);
    let mut events = Vec::new();
    for id in 0..30_000 {
        events.push(json!({
            "id": id,
            "time": start_time + id / 3000 * 1000,
            "score": f64::from(rng.u8(..)) / 256.0,
            "sample_weight": 1 + id % 2,
            "amount": id % 3,
            "country": if id < 27_000 { 0 } else { id % 500 },
        }));
    }
    // Some outcomes are corrected within the same changelog message.
    let ids = (0..30_000).chain((0..30_000).step_by(7));
    events.extend(
        ids.zip(0..).map(|(id, n)| json!({ "id": id, "time": start_time + 60_000 + n / 5000, "outcome": rng.bool() })),
    );
    for daemon in [&reference, &replica] {
        daemon.send_events(join_lines(&events));
    }
    assert_converges_to(&reference, &[&replica]);
    let additional_families = [
        "value_missed",
        "pairs_added_total",
        "pairs_retracted_total",
        "recall_lower_ratio",
        "label_delay_median_seconds",
    ];
    let [actual, expected] = [replica, reference]
        .map(|daemon| additional_families.map(|family| format_series(&daemon.scrape_metrics(), &[family])));
    assert_eq!(actual, expected);
    assert!(expected.iter().all(|series| !series.is_empty()), "{expected:?}");
}

#[test]
fn outcomes_just_before_their_predictions_do_not_set_nothing_joins() {
    let kafka = start_cluster_kafka();
    let reference = DaemonProcess::start("[model.m]\n");
    let replica = DaemonProcess::start(&build_cluster_config(&kafka, "[model.m]\n"));
    wait_until_complete(&[&replica]);
    let time = get_wall_time() - 60_000;
    let create_case_events =
        |id| [json!({ "id": id, "time": time, "outcome": 1 }), json!({ "id": id, "time": time, "score": 0.9 })];
    for daemon in [&reference, &replica] {
        daemon.send_events(join_lines((0..6000).flat_map(create_case_events)));
        daemon.send_events(join_lines((6000..6200).map(|id| json!({ "id": id, "time": time + 1, "score": 0.9 }))));
    }
    assert_converges_to(&reference, &[&replica]);
    assert_eq!(replica.scrape_metrics().get_value("nothing_joins"), 0.0);
}

#[test]
fn a_replica_that_starts_after_the_changes_topic_was_cut_recovers_with_or_without_a_leader() {
    let kafka = start_cluster_kafka();
    let reference = DaemonProcess::start(MODEL);
    let start_time = get_wall_time() - 3_600_000;
    let config = build_cluster_config(&kafka, MODEL);
    let send_rounds_and_cut_changes = |rounds: std::ops::Range<i64>, replicas: &[&DaemonProcess]| {
        let events: Vec<Value> = rounds.flat_map(|round_index| generate_round(round_index, start_time, 9)).collect();
        reference.send_events(join_lines(&events));
        produce_events(&kafka, &events);
        assert_converges_to(&reference, replicas);
        let admin: rdkafka::producer::BaseProducer =
            rdkafka::ClientConfig::new().set("bootstrap.servers", &kafka.brokers).create().unwrap();
        let client = rdkafka::producer::Producer::client(&admin);
        let (_, end_offset) = client.fetch_watermarks("c-changes", 0, Duration::from_secs(60)).unwrap();
        // A replica that has not read a deleted offset exits.
        wait_until_complete(replicas);
        std::thread::sleep(Duration::from_secs(6));
        wait_until_complete(replicas);
        kafka.delete_records("c-changes", 0, end_offset);
    };
    let get_confusion = |replica: &DaemonProcess| replica.get_status()["models"][0]["windows"][0]["confusion"].take();

    let first = DaemonProcess::start(&config);
    send_rounds_and_cut_changes(0..10, &[&first]);
    let second = DaemonProcess::start(&config);
    assert!(second.read_log().contains("continuing from the checkpoint"), "{}", second.read_log());
    assert!(get_confusion(&second).is_array());
    assert_eq!(get_confusion(&second), get_confusion(&reference));
    assert_eq!(second.scrape_metrics().get_value("cluster_gaps_total"), 0.0);

    send_rounds_and_cut_changes(10..20, &[&first, &second]);
    drop((first, second));
    let third = DaemonProcess::start(&config);
    assert_converges_to(&reference, &[&third]);
    assert_eq!(third.scrape_metrics().get_value("cluster_gaps_total"), 1.0);
}
