//! Labels whose probability depends on the prediction give a correct measure or an undefined one.

use recallmon::testing::{DAY, HOUR, get_wall_time};
use serde_json::{Value, json};

use crate::assert_near;
use crate::label_generator::{Labelling, Log, assert_selective, find_window};
use crate::support::{
    DaemonProcess, START_TIME, TestDaemon, build_cluster_config, generate_pairs, join_lines, run_eval,
    start_cluster_kafka, wait_until, wait_until_complete,
};

const CONFIG: &str = "[model.m]\nwindows = ['24h', '7d']\nsegments = ['country']\nfields = { value = 'amount' }\n\
    cost = { 1 = { 0 = 10 }, 0 = { 1 = 1 } }\n";

fn create_config(policy: &str) -> String {
    format!("{CONFIG}label_policy = '{policy}'\n")
}

fn generate_log(labelling: Labelling) -> Log {
    Log::generate(3, 8000, |_| (labelling, 0.765))
}

/// Returns 10,000 undated predictions, of which `audited` of the 9,000 negatives have a label, a twentieth of them
/// positive. The 1,000 flagged cases have 900 positives, so the true recall is 900 / 1350.
fn create_audit(audited: usize, prediction_fields: &str, outcome_fields: &str) -> String {
    let negatives = (0..9000).map(|id| {
        let prediction = format!("{{\"id\":{id},\"prediction\":0{prediction_fields}}}\n");
        let outcome = format!("{{\"id\":{id},\"outcome\":{}{outcome_fields}}}\n", id % 20 == 0);
        if id < audited { prediction + &outcome } else { prediction }
    });
    generate_pairs(900, 0, 100, 0) + &negatives.collect::<String>()
}

#[test]
fn chargebacks_keep_recall_and_leave_specificity_undefined() {
    let log = generate_log(Labelling::Chargebacks);
    for config in [CONFIG.to_owned(), create_config("sampled")] {
        for report in log.collect_reports(&config) {
            let window = find_window(&report["models"][0], "7d");
            let positive = &window["classes"][1];
            assert_near(&positive["recall"], log.compute_true_recall(), 0.025);
            assert_near(&positive["precision"], log.truth[1][1] / (log.truth[1][1] + log.truth[0][1]), 0.005);
            assert!(window["cost"].is_number() && positive["value_missed"].is_number());
            assert_selective(positive, "specificity", "default_outcome");
            assert_selective(&window["classes"][0], "precision", "default_outcome");
            for key in ["accuracy", "gmean", "mcc", "roc_auc", "average_precision"] {
                assert_selective(window, key, "default_outcome");
            }
        }
    }
}

#[test]
fn chargebacks_with_default_outcome_give_the_true_specificity() {
    let log = generate_log(Labelling::Chargebacks);
    for report in log.collect_reports(&format!("{CONFIG}horizon = '13h'\ndefault_outcome = 0")) {
        let window = find_window(&report["models"][0], "settled");
        assert_near(&window["classes"][1]["specificity"], log.compute_true_specificity(), 0.002);
        assert_near(&window["gmean"], (log.compute_true_specificity() * log.compute_true_recall()).sqrt(), 0.01);
    }
    let before_horizon = log.evaluate(&format!("{CONFIG}horizon = '60d'\ndefault_outcome = 0"), &[]);
    assert_selective(find_window(&before_horizon["models"][0], "all"), "gmean", "default_outcome");
}

#[test]
fn chargebacks_without_any_review_give_no_false_zero_recall() {
    let events =
        generate_pairs(0, 30, 0, 0) + &join_lines((0..9200).map(|id| json!({ "id": id, "prediction": id < 200 })));
    let report = run_eval("", &events, &["--format", "json"]).parse_json();
    assert_selective(&find_window(&report["models"][0], "all")["classes"][1], "recall", "label_policy");
}

#[test]
fn an_audit_without_a_policy_is_undefined_with_both_readings() {
    let log = generate_log(Labelling::Audit(0.02));
    for report in log.collect_reports(CONFIG) {
        let model = &report["models"][0];
        assert_eq!(model["notices"][0]["code"], "selective_labels");
        assert_selective(&model["alarm"]["classes"][1], "baseline", "label_policy");
        assert_selective(&model["scores"], "sweep", "label_policy");
        assert_selective(&find_window(&model["segments"][0], "7d")["classes"][1], "recall", "label_policy");
        assert!(model["estimate"]["estimated_recall"].is_null());
        let window = find_window(model, "7d");
        assert_selective(&window["classes"][1], "recall", "label_policy");
        assert_selective(&window["classes"][1], "value_missed", "label_policy");
        assert_selective(window, "cost", "label_policy");
        assert!(window["classes"][1]["recall_interval"].is_null());
        assert_near(&window["classes"][1]["precision"], 0.81, 0.02);
        assert_near(&window["coverage"][0]["coverage"], 0.02, 0.003);
        assert_near(&window["readings"]["complete"]["classes"][1]["recall"], 0.994, 0.005);
        assert_near(&window["readings"]["sampled"]["classes"][1]["recall"], log.compute_true_recall(), 0.1);
    }
}

#[test]
fn a_sampled_audit_gives_the_true_measures_in_every_part_of_the_report() {
    let log = Log::generate(3, 16_000, |_| (Labelling::Audit(0.1), 0.765));
    let false_negative_count = log.truth[1][0];
    for report in log.collect_reports(&create_config("sampled")) {
        let model = &report["models"][0];
        let window = find_window(model, "7d");
        let positive = &window["classes"][1];
        assert_near(&positive["recall"], log.compute_true_recall(), 0.04);
        assert_near(&positive["specificity"], log.compute_true_specificity(), 0.002);
        assert_near(&positive["value_missed"], 10.0 * false_negative_count, 2.0 * false_negative_count);
        assert_near(&window["cost"], 10.0 * false_negative_count + log.truth[0][1], 2.0 * false_negative_count);
        assert_near(&positive["support"], log.truth[1][1] + 0.1 * false_negative_count, 50.0);
        assert_near(&model["alarm"]["classes"][1]["baseline"], positive["recall"].as_f64().unwrap(), 0.02);
        assert_near(&find_window(model, "24h")["classes"][1]["recall"], 0.765, 0.07);
        assert_near(&find_window(&model["segments"][0], "7d")["classes"][1]["recall"], 0.765, 0.06);
        let sweep = model["scores"]["sweep"].as_array().unwrap();
        let configured = sweep.iter().find(|row| row["threshold"] == 0.5).unwrap();
        assert_near(&configured["recall"], positive["recall"].as_f64().unwrap(), 1e-9);
    }
}

#[test]
fn flagged_only_labels_leave_recall_undefined_under_either_assumption() {
    let log = generate_log(Labelling::FlaggedOnly);
    for config in [CONFIG.to_owned(), create_config("sampled")] {
        for report in log.collect_reports(&config) {
            let model = &report["models"][0];
            assert_selective(&model["alarm"]["classes"][1], "baseline", "label_policy");
            assert!(model["summary"].as_str().unwrap().contains("selective_labels"), "{}", model["summary"]);
            for window in ["24h", "7d"].map(|name| find_window(model, name)) {
                assert_selective(&window["classes"][1], "recall", "label_policy");
                assert_near(&window["classes"][1]["precision"], 0.81, 0.03);
            }
        }
    }
    let complete = log.evaluate(CONFIG, &["--label-policy", "complete"]);
    assert_eq!(find_window(&complete["models"][0], "all")["classes"][1]["recall"], 1.0);
}

#[test]
fn an_undated_audit_is_weighted_exactly_and_fails_its_gate() {
    let events = create_audit(180, "", "");
    let run_gate = |policy: &[&str]| run_eval("", &events, &[&["--fail-under", "recall=0.95"], policy].concat());
    let unset = run_gate(&[]);
    assert!(unset.exit_code == 3 && unset.stderr.contains("--label-policy"), "{unset:?}");
    let reading = unset.stdout.lines().find(|line| line.trim().starts_with("recall of 1")).unwrap();
    assert!(reading.contains("0.990") && reading.contains("0.667"), "{reading}");
    assert_eq!(["sampled", "complete"].map(|policy| run_gate(&["--label-policy", policy]).exit_code), [3, 0]);

    let metrics = run_eval("", &events, &["--format", "prometheus"]).parse_metrics();
    assert!(metrics.get_value("recall_ratio window=all class=1").is_nan());
    assert_eq!(metrics.get_value("undefined_info window=all reason=selective_labels cause=unequal_coverage"), 1.0);
    metrics.assert_near("reading_ratio window=all label_policy=sampled measure=recall class=1", 2.0 / 3.0, 1e-9);
    let metrics = run_eval("", &events, &["--format", "prometheus", "--label-policy", "sampled"]).parse_metrics();
    metrics.assert_near("recall_ratio window=all class=1", 2.0 / 3.0, 1e-9);
    assert_eq!(metrics.get_confusion_matrix("window=all"), [171.0, 100.0, 9.0, 900.0]);
    assert_eq!(metrics.get_value("precision_ratio window=all class=1"), 0.9);
}

#[test]
fn a_sparse_audit_that_finds_no_miss_does_not_verify_a_recall_of_one() {
    let events = create_audit(40, "", "").replace("\"outcome\":true", "\"outcome\":false");
    let report = run_eval("", &events, &["--format", "json"]).parse_json();
    let classes = &find_window(&report["models"][0], "all")["classes"];
    assert_selective(&classes[1], "recall", "label_policy");
    assert_eq!([&classes[0]["precision"], &classes[1]["precision"]], [1.0, 0.9]);
}

#[test]
fn only_the_measures_that_unequal_coverage_moves_are_undefined() {
    let report = run_eval("", &create_audit(7200, "", ""), &["--format", "json"]).parse_json();
    let window = find_window(&report["models"][0], "all");
    assert_selective(&window["classes"][1], "recall", "label_policy");
    assert_near(&window["accuracy"], 7740.0 / 8200.0, 1e-9);
}

#[test]
fn weights_that_compensate_for_coverage_are_applied_once() {
    let weight = ",\"sample_weight\":50";
    for events in [create_audit(180, weight, ""), create_audit(180, "", weight)] {
        for config in ["", "[model.m]\nlabel_policy = 'sampled'"] {
            let metrics = run_eval(config, &events, &["--format", "prometheus"]).parse_metrics();
            metrics.assert_near("recall_ratio window=all class=1", 2.0 / 3.0, 1e-9);
        }
    }
    // Logging a tenth of the negatives does not compensate for auditing 2% of those.
    let events = create_audit(180, ",\"sample_weight\":10", "");
    let metrics = run_eval("", &events, &["--format", "prometheus", "--label-policy", "sampled"]).parse_metrics();
    metrics.assert_near("recall_ratio window=all class=1", 900.0 / 5400.0, 1e-9);
}

#[test]
fn a_backfill_whose_labels_all_arrive_at_once_is_detected() {
    let log = generate_log(Labelling::Audit(0.02));
    let mut daemon = TestDaemon::new(CONFIG);
    daemon.advance_time_to(START_TIME + 3 * DAY);
    let mut events = log.events.clone();
    for event in events.iter_mut().filter(|event| event["outcome"].is_boolean()) {
        event["time"] = json!(daemon.now());
    }
    daemon.send_events(join_lines(events));
    assert_selective(&find_window(&daemon.get_status()["models"][0], "24h")["classes"][1], "recall", "label_policy");
    daemon.reload_config(&create_config("sampled")).unwrap();
    daemon.scrape_metrics().assert_near("recall_ratio window=24h class=1", log.compute_true_recall(), 0.1);
}

#[test]
fn each_period_is_weighted_by_its_own_audit_rate() {
    let log = Log::generate(6, 8000, |day| (Labelling::Audit(if day < 3 { 0.8 } else { 0.2 }), 0.6));
    let config = create_config("sampled");
    let report = log.evaluate(&config, &["--every", "1d"]);
    let timeline = report["models"][0]["timeline"].as_array().unwrap();
    assert_eq!(timeline.len(), 6);
    for period in timeline {
        assert_near(&period["classes"][1]["recall"], 0.6, 0.08);
    }
    let metrics = log.replay(&config, |_| {}).scrape_metrics();
    metrics.assert_near("recall_ratio window=24h class=1", 0.6, 0.08);
    metrics.assert_near("label_coverage_ratio window=24h predicted=0", 0.2, 0.02);
}

#[test]
fn slow_labels_do_not_make_a_warm_daemon_undefined() {
    let log = Log::generate(10, 2000, |_| (Labelling::Slow, 0.765));
    let mut check_count = 0;
    log.replay("[model.m]\nwindows = ['1h', '24h', '7d', '1d offset 1d', 'last 100']", |daemon| {
        if daemon.now() > START_TIME + 4 * DAY && daemon.now() / HOUR % 3 == 0 {
            assert_eq!(
                daemon.scrape_metrics().select_values("undefined_info"),
                [0.0; 0],
                "hour {}",
                (daemon.now() - START_TIME) / HOUR
            );
            check_count += 1;
        }
    });
    assert_eq!(check_count, 48);
    assert_eq!(log.evaluate("", &[])["models"][0]["notices"], json!([]));
}

#[test]
fn a_challenger_is_weighted_by_the_coverage_of_its_champion() {
    // Each entry is the actual class, both predictions, the number of cases and the number that have a label.
    let groups = [
        (1, 1, 1, 300, 300),
        (1, 1, 0, 100, 100),
        (0, 1, 0, 100, 100),
        (1, 0, 1, 400, 40),
        (1, 0, 0, 200, 20),
        (0, 0, 0, 4000, 400),
    ];
    let mut events = Vec::new();
    for (group, (actual, champion, challenger, count, labelled)) in groups.into_iter().enumerate() {
        for index in 0..count {
            let id = format!("{group}-{index}");
            let outcome = (index < labelled).then_some(actual);
            events.push(json!({ "id": id, "model": "old", "prediction": champion, "outcome": outcome }));
            events.push(json!({ "id": id, "model": "new", "prediction": challenger }));
        }
    }
    let evaluate_challenger = |policy: &str| -> Value {
        let config = format!("[model.old]\n{policy}\n[model.new]\noutcomes_of = 'old'\n");
        run_eval(&config, &join_lines(&events), &["--format", "json"]).parse_json()["models"][0].take()
    };
    let sampled = evaluate_challenger("label_policy = 'sampled'");
    assert_near(&find_window(&sampled, "all")["classes"][1]["recall"], 0.7, 1e-9);
    assert_near(&sampled["comparisons"][0]["measures"][1]["difference"], 0.3, 1e-9);
    assert_near(&sampled["comparisons"][0]["extra_flagged"], 200.0, 1e-6);
    assert_selective(&evaluate_challenger("")["comparisons"][0]["measures"][1], "difference", "label_policy");
}

#[test]
fn a_cluster_weights_an_audit_as_a_single_daemon_does() {
    let kafka = start_cluster_kafka();
    let config = build_cluster_config(&kafka, "[model.m]\nwindows = ['24h']\nlabel_policy = 'sampled'\n");
    let replicas = [(); 2].map(|()| DaemonProcess::start(&config));
    wait_until_complete(&replicas.each_ref());
    let time_field = format!(",\"time\":{}", get_wall_time() - HOUR);
    replicas[0].send_events(create_audit(180, &time_field, &time_field));
    wait_until("every event is counted", || {
        let metrics = wait_until_complete(&replicas.each_ref());
        metrics.get_value("pairs_joined") == 1180.0 && metrics.sum_values("predictions_waiting") == 8820.0
    });
    let metrics = wait_until_complete(&replicas.each_ref());
    metrics.assert_near("recall_ratio class=1", 2.0 / 3.0, 1e-9);
    assert_eq!(metrics.get_confusion_matrix("window=24h"), [171.0, 100.0, 9.0, 900.0]);
}
