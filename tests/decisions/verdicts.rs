//! The sentence that heads a report, and the table of `eval`.

use recallmon::testing::DAY;
use serde_json::{Value, json};

use crate::support::{START_TIME, generate_pairs, join_lines, run_eval};

const CONFIG: &str = "[model.m]\nsegments = ['country']";

/// Returns 200 positives and 400 negatives a day in five countries. Each stage is a number of days and their recall.
fn generate_log(stages: &[(i64, f64)]) -> String {
    let mut rng = fastrand::Rng::with_seed(5);
    let recalls = stages.iter().flat_map(|&(day_count, recall)| (0..day_count * 600).map(move |_| recall));
    join_lines(recalls.zip(0..).map(|(recall, index)| {
        let is_positive = index % 3 == 0;
        json!({
            "time": START_TIME + index * DAY / 600,
            "prediction": u8::from(is_positive && rng.f64() < recall),
            "outcome": u8::from(is_positive),
            "country": format!("c{}", index % 5),
        })
    }))
}

fn evaluate_model(config: &str, events: &str) -> Value {
    run_eval(config, events, &["--format", "json"]).parse_json()["models"][0].take()
}

#[test]
fn a_past_collapse_heads_the_report_once_with_the_recall_of_the_report() {
    let events = generate_log(&[(20, 0.9), (4, 0.1), (20, 0.9)]);
    let report = run_eval(CONFIG, &events, &["--format", "json"]).parse_json();
    assert!(report["segment_collapses"].as_array().unwrap().len() > 1);
    let model = &report["models"][0];
    assert_eq!(model["summary_code"], "recovered");
    let recall = model["windows"][3]["classes"][1]["recall"].as_f64().unwrap();
    let table = run_eval(CONFIG, &events, &[]);
    let lines = Vec::from_iter(table.assert_success().lines());
    assert!(lines[1].starts_with(&format!("  Past collapse. Recall of 1 is {recall:.3} (")), "{}", table.stdout);
    assert!(lines[1].contains("It fell from 0.") && !lines[1].contains("worst of"), "{}", table.stdout);
    assert_eq!(lines[4], "Collapses: 0 open, 1 ended");
}

#[test]
fn a_healthy_verdict_quotes_the_recall_of_the_lead_window() {
    let model = evaluate_model(CONFIG, &generate_log(&[(10, 0.9)]));
    let recall = model["windows"][3]["classes"][1]["recall"].as_f64().unwrap();
    let summary = model["summary"].as_str().unwrap();
    assert!(summary.starts_with(&format!("No collapse. Recall of 1 is {recall:.3} (")), "{summary}");
    assert!(summary.ends_with("on 2,000 cases in window all."), "{summary}");
}

#[test]
fn recall_is_low_only_if_its_whole_interval_is_under_the_limit() {
    for (config, events, code) in [
        ("", generate_pairs(7, 1028, 14, 9271), "low_recall"),
        ("", generate_log(&[(10, 0.3)]), "low_recall"),
        ("", generate_pairs(100, 0, 900, 10), "low_recall"),
        ("", generate_pairs(0, 5, 0, 95), "no_baseline"),
        ("", generate_pairs(45, 55, 0, 900), "no_baseline"),
        ("[model.m]\nmin_recall = 0.2", generate_log(&[(10, 0.3)]), "healthy"),
    ] {
        let model = evaluate_model(config, &events);
        assert_eq!(model["summary_code"], code, "{}", model["summary"]);
    }
    let table = run_eval("", &generate_pairs(7, 1028, 14, 9271), &[]);
    let verdict = table.assert_success().lines().nth(1).unwrap();
    assert!(
        verdict.starts_with("  Low recall. Recall of 1 is only 0.007 (0.003 to 0.014) on 1,035 cases"),
        "{verdict}"
    );
}

#[test]
fn the_table_lists_the_open_collapse_first() {
    let table = run_eval(CONFIG, &generate_log(&[(20, 0.9), (3, 0.0), (20, 0.9), (3, 0.0)]), &[]);
    let lines = Vec::from_iter(table.assert_success().lines());
    assert!(lines[1].starts_with("  Recall collapsed."), "{}", table.stdout);
    assert_eq!(lines[4], "Collapses: 1 open, 1 ended");
    assert!(lines[6].contains("not yet") && !lines[7].contains("not yet"), "{}", table.stdout);
}

#[test]
fn weeks_start_on_monday() {
    let report = run_eval("", &generate_log(&[(10, 0.9)]), &["--every", "1w", "--format", "json"]).parse_json();
    let periods = report["models"][0]["timeline"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(periods.iter().map(|period| json!([period["start"], period["pairs"]]))),
        [json!(["2025-12-29T00:00:00Z", 2400.0]), json!(["2026-01-05T00:00:00Z", 3600.0])]
    );
}

#[test]
fn each_threshold_of_the_sweep_gives_its_counts() {
    let mut rng = fastrand::Rng::with_seed(9);
    // Ties at scores with many digits, in exact bins and in widened ones.
    for (distinct_count, sign, config) in
        [(300, 1.0, ""), (30_000, 1.0, ""), (300, -1.0, "threshold = -0.5\npositive_score = 'low'")]
    {
        let values = Vec::from_iter((0..distinct_count).map(|_| rng.f64()));
        let scores = Vec::from_iter((0..30_000).map(|_| values[rng.usize(..distinct_count)]));
        let events =
            join_lines(scores.iter().map(|&score| json!({ "score": sign * score, "outcome": rng.f64() < score })));
        let model = evaluate_model(&format!("[model.m]\n{config}"), &events);
        let sweep = model["scores"]["sweep"].as_array().unwrap();
        assert!(sweep.len() > 50);
        for point in sweep.iter().chain([&model["scores"]["suggested"]]) {
            let threshold = sign * point["threshold"].as_f64().unwrap();
            assert_eq!(point["flagged"], scores.iter().filter(|&&score| score >= threshold).count() as f64, "{point}");
        }
    }
}

#[test]
fn the_table_fits_one_screen_unless_full_is_given() {
    let events = generate_log(&[(20, 0.9), (3, 0.0), (20, 0.9), (3, 0.0)]);
    let [short, full] = [&[][..], &["--full"]].map(|arguments| run_eval(CONFIG, &events, arguments));
    assert!(short.assert_success().lines().count() <= 40 && short.stdout.contains("--full"), "{}", short.stdout);
    for heading in ["\nWindows\n", "\nSegments in window all", "\nCollapses by segment"] {
        assert!(full.assert_success().contains(heading) && !short.stdout.contains(heading), "{heading}");
    }

    let create_events = |index| {
        generate_pairs(usize::from(index != 7) * 50, 20, 0, 50).replace('{', &format!("{{\"model\":\"m{index}\","))
    };
    let many = run_eval("", &String::from_iter((0..10).map(create_events)), &[]);
    assert!(many.assert_success().starts_with("Model m7\n  Low recall."), "{}", many.stdout);
    assert!(many.stdout.lines().count() <= 40 && many.stdout.matches("Model m").count() == 10, "{}", many.stdout);
}

#[test]
fn inverted_scores_lead_the_report_unless_chance_explains_them() {
    let create_events = |scores: [f64; 7]| {
        join_lines(scores.iter().zip(0..).map(|(score, index)| json!({ "score": score, "outcome": index < 3 })))
    };
    let inverted = create_events([0.1, 0.2, 0.45, 0.4, 0.7, 0.8, 0.9]);
    let table = run_eval("", &inverted, &[]);
    let first_line = table.assert_success().lines().nth(1).unwrap();
    assert!(
        ["0.083", "--classes", "--positive-score low"].iter().all(|text| first_line.contains(text)),
        "{first_line}"
    );
    assert_eq!(run_eval("", &inverted, &["--format", "json"]).parse_json()["models"][0]["status"], "warning");
    assert_eq!(
        run_eval("", &inverted, &["--format", "prometheus"]).parse_metrics().get_value("inverted_scores_info"),
        1.0
    );
    let by_chance = create_events([0.1, 0.5, 0.75, 0.4, 0.7, 0.8, 0.3]);
    assert_eq!(run_eval("", &by_chance, &["--format", "json"]).parse_json()["models"][0]["notices"], json!([]));
}
