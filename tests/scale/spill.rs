//! Spilled cases join, default and expire like in-memory cases.

use std::path::Path;
use std::time::Duration;

use recallmon::testing::{DAY, HOUR, MINUTE, Millis};
use serde_json::{Value, json};

use crate::format_series;
use crate::support::{
    CommandOutput, DaemonProcess, START_TIME, TestDaemon, create_command, create_http_agent, join_lines, run_eval,
};

/// The compared families. The first two depend on arrival order, which varies between `eval`'s threads.
const FAMILIES: [&str; 12] = [
    "duplicates_total",
    "corrections_total",
    "confusion",
    "segment_confusion",
    "value_missed",
    "predictions_waiting",
    "predictions_expired_total",
    "outcomes_waiting",
    "outcomes_late_total",
    "outcomes_unmatched_total",
    "defaults_total",
    "comparison_difference",
];
const STEP_DURATION: Millis = 5 * MINUTE;
const IDS_PER_STEP: i64 = 3000;

fn build_config(memory_limit: &str, horizon: &str) -> String {
    format!(
        "memory_limit = '{memory_limit}'\ncompact_after = '1MiB'\n[model.m]\nhorizon = '{horizon}'\ndefault_outcome = 0\nwindows = ['2d']\n\
         segments = ['country']\nfields = {{ value = 'amount' }}\n[model.shadow]\noutcomes_of = 'm'\n[source.http]\nexpect_every = 'never'"
    )
}

/// Returns new predictions, and outcomes, corrections and duplicates for ids of any age.
fn generate_step(step_index: i64, rng: &mut fastrand::Rng) -> Vec<Value> {
    let time = START_TIME + step_index * STEP_DURATION;
    let ids = step_index * IDS_PER_STEP..(step_index + 1) * IDS_PER_STEP;
    let create_prediction = |id: i64, model: &str| {
        let time = START_TIME + id / IDS_PER_STEP * STEP_DURATION - id % 1000;
        json!({ "id": id, "model": model, "time": time, "prediction": id % 7 == 0, "country": id % 3, "amount": id % 5, "censored": id % 50 == 0 })
    };
    let mut events: Vec<Value> = ids.clone().map(|id| create_prediction(id, "m")).collect();
    for _ in 0..IDS_PER_STEP / 10 {
        events.push(json!({ "id": rng.i64(0..ids.end + 500), "model": "m", "time": time, "outcome": rng.bool() }));
        events.push(create_prediction(
            rng.i64(0.max(ids.end - 20 * IDS_PER_STEP)..ids.end),
            if rng.bool() { "m" } else { "shadow" },
        ));
    }
    events
}

fn list_spill_files(directory: &Path) -> Vec<std::path::PathBuf> {
    let files = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("ids-")).collect()
}

fn write_corrupted(spill_file: &Path, mut bytes: Vec<u8>) {
    let block_offset = memchr::memmem::find(&bytes, b"records").unwrap();
    bytes[block_offset + 100] ^= 1;
    std::fs::write(spill_file, bytes).unwrap();
}

#[test]
fn a_spilling_daemon_gives_the_same_metrics_across_restarts_and_a_horizon_change() {
    let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut rng = fastrand::Rng::with_seed(1);
    let open_daemons = |now: Millis, horizon: &str| {
        [(0, "4MiB"), (1, "1GiB")].map(|(index, limit)| {
            TestDaemon::open(&build_config(limit, horizon), Some(directories[index].path()), now).unwrap()
        })
    };
    let mut daemons = open_daemons(START_TIME, "3h");
    let mut max_cases_on_disk = 0.0_f64;
    for step_index in 0..70 {
        let events = join_lines(generate_step(step_index, &mut rng));
        for daemon in &mut daemons {
            daemon.send_events(&events);
        }
        for daemon in &mut daemons {
            daemon.advance_time(STEP_DURATION);
        }
        let [small, large] = daemons.each_ref().map(TestDaemon::scrape_metrics);
        assert_eq!(format_series(&small, &FAMILIES), format_series(&large, &FAMILIES), "step {step_index}");
        assert!(small.get_value("state_bytes") < 4.0 * 1024.0 * 1024.0 && large.get_value("cases_on_disk") == 0.0);
        max_cases_on_disk = max_cases_on_disk.max(small.get_value("cases_on_disk"));
        if step_index % 9 == 8 {
            drop(daemons);
            daemons =
                open_daemons(START_TIME + (step_index + 1) * STEP_DURATION, if step_index < 50 { "3h" } else { "2h" });
        }
    }
    assert!(
        max_cases_on_disk > 50_000.0 && daemons[0].scrape_metrics().sum_values("defaults_total") > 50_000.0,
        "{max_cases_on_disk}"
    );
    for _ in 0..8 {
        for daemon in &mut daemons {
            daemon.advance_time(HOUR);
        }
    }
    assert_eq!(
        format_series(&daemons[0].scrape_metrics(), &FAMILIES),
        format_series(&daemons[1].scrape_metrics(), &FAMILIES)
    );
    // The fingerprints of expired ids are deleted after `retention`.
    daemons[0].advance_time(401 * DAY);
    assert_eq!(list_spill_files(directories[0].path()).len(), 0);
}

#[test]
fn a_spilling_eval_gives_the_same_metrics() {
    let mut rng = fastrand::Rng::with_seed(2);
    let events = join_lines((0..40).flat_map(|step_index| generate_step(step_index, &mut rng)));
    let [small, large] = ["2MiB", "1GiB"]
        .map(|limit| run_eval(&build_config(limit, "2h"), &events, &["--format", "prometheus"]).parse_metrics());
    assert_eq!(format_series(&small, &FAMILIES[2..]), format_series(&large, &FAMILIES[2..]));

    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("config.toml"), build_config("2MiB", "2h")).unwrap();
    std::fs::write(directory.path().join("events"), events).unwrap();
    let mut command = create_command();
    command.args(["eval", "events", "--config", "config.toml"]).env("TMPDIR", "missing").current_dir(directory.path());
    let output = CommandOutput::from_command(&mut command);
    assert!(output.exit_code == 2 && output.stderr.contains("set TMPDIR"), "{output:?}");
}

#[test]
fn a_missing_spill_file_fails_startup_and_a_corrupt_one_fails_its_checksum() {
    let directory = tempfile::tempdir().unwrap();
    let config = "memory_limit = '2MiB'\ncompact_after = '1KiB'";
    let generate_events = |field: &str| join_lines((0..100_000).map(|id| json!({ "id": id, field: 1 })));
    TestDaemon::open(config, Some(directory.path()), START_TIME).unwrap().send_events(generate_events("prediction"));
    let spill_file = list_spill_files(directory.path()).remove(0);
    let bytes = std::fs::read(&spill_file).unwrap();
    std::fs::remove_file(&spill_file).unwrap();
    let error_message = TestDaemon::open(config, Some(directory.path()), START_TIME).err().unwrap().to_string();
    assert!(error_message.contains(spill_file.to_str().unwrap()), "{error_message}");

    write_corrupted(&spill_file, bytes);
    let join_result = std::panic::catch_unwind(|| {
        TestDaemon::open(config, Some(directory.path()), START_TIME).unwrap().send_events(generate_events("outcome"))
    });
    assert!(join_result.unwrap_err().downcast_ref::<String>().unwrap().contains("a checksum does not match"));
}

#[test]
fn check_verifies_spill_files_and_deletes_none() {
    let directory = tempfile::tempdir().unwrap();
    let config = "memory_limit = '2MiB'\ncompact_after = '1KiB'";
    let data = directory.path().join("data");
    std::fs::write(directory.path().join("config.toml"), config).unwrap();
    let mut daemon = TestDaemon::open(config, Some(&data), START_TIME).unwrap();
    daemon.send_events(join_lines((0..100_000).map(|id| json!({ "id": id, "prediction": 1 }))));
    daemon.send_events(join_lines((0..5).map(|id| json!({ "id": id, "outcome": 1 }))));
    drop(daemon);
    let run_check = || {
        let arguments = ["check", "--config", "config.toml", "--data-dir", "data"];
        CommandOutput::from_command(create_command().args(arguments).current_dir(directory.path()))
    };
    let spill_files = list_spill_files(&data);
    assert!(run_check().assert_success().contains("is whole"));
    assert_eq!(list_spill_files(&data), spill_files);

    write_corrupted(&spill_files[0], std::fs::read(&spill_files[0]).unwrap());
    let output = run_check();
    assert!(output.exit_code == 2 && output.stderr.contains("a checksum does not match"), "{output:?}");
}

#[test]
fn kills_during_spilling_lose_no_id() {
    const BATCH_SIZE: u64 = 4000;
    let directory = tempfile::tempdir().unwrap();
    let config = "memory_limit = '2MiB'\ncompact_after = '512KiB'";
    let generate_events = |batch: u64, field: &str| {
        join_lines((batch * BATCH_SIZE..(batch + 1) * BATCH_SIZE).map(|id| json!({ "id": id, field: 1 })))
    };
    // Alternate a batch of predictions with the outcomes of a batch that was spilled earlier.
    let mut bodies = (0..60)
        .flat_map(|batch| [generate_events(batch, "prediction"), generate_events(batch / 3, "outcome")])
        .peekable();
    let mut rng = fastrand::Rng::with_seed(3);
    let mut kill_count = 0;
    while bodies.peek().is_some() {
        let daemon = DaemonProcess::start_in(directory.path(), config);
        let url = format!("{}/v1/events", daemon.url);
        let lifetime = Duration::from_millis(rng.u64(20..250));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while bodies
                    .next_if(|body| {
                        create_http_agent().post(&url).send(body).is_ok_and(|response| response.status() == 200)
                    })
                    .is_some()
                {}
            });
            std::thread::sleep(lifetime);
            daemon.send_signal("KILL");
        });
        kill_count += 1;
    }
    let metrics = DaemonProcess::start_in(directory.path(), config).scrape_metrics();
    let counts = ["pairs_joined", "predictions_waiting", "outcomes_waiting"].map(|name| metrics.sum_values(name));
    assert_eq!(counts, [20.0, 40.0, 0.0].map(|batches| batches * BATCH_SIZE as f64), "after {kill_count} kills");
    assert!(metrics.get_value("cases_on_disk") > 100_000.0 && kill_count > 2, "{kill_count}");
}
