//! The file of `eval --format html`, and what it shares with a daemon's page.

use serde_json::{Value, json};

use crate::browser_driver::Browser;
use crate::support::{DaemonProcess, generate_pairs, join_lines, run_eval};
use crate::traffic::generate_cases;

const MARKUP: &str = r#"</script><!--<img src=x onerror="document.title=1">&amp;#'"#;

/// Sends `batches` to `daemon`, and returns the URLs of its page and of an `eval` report on the same events.
fn create_live_and_static_pages(
    browser: &Browser,
    daemon: &DaemonProcess,
    config: &str,
    batches: &[String],
) -> [String; 2] {
    for batch in batches.iter() {
        daemon.send_events(batch);
    }
    [
        daemon.url.clone(),
        browser.write_html_file(run_eval(config, &batches.concat(), &["--format", "html"]).assert_success()),
    ]
}

#[test]
#[ignore = "needs Chromium"]
fn markup_in_names_is_escaped() {
    let name = json!(MARKUP);
    let config =
        format!("[model.other]\n[model.{name}]\nclasses = ['fine', {name}]\npositive = {name}\nsegments = ['country']");
    let false_negative = json!({ "id": name, "model": name, "prediction": "fine", "outcome": name, "country": name });
    let daemon = DaemonProcess::start(&config);
    let mut browser = Browser::start();
    for (url, ids) in create_live_and_static_pages(&browser, &daemon, &config, &[join_lines([false_negative])])
        .iter()
        .zip([&[MARKUP][..], &[]])
    {
        browser.open(url);
        assert_eq!(browser.get_texts(".models h2"), [MARKUP, "other"]);
        browser.call_element_method(".models a", "click");
        browser.wait_for("#recall h2", MARKUP);
        assert_eq!(browser.get_texts("h1"), [MARKUP]);
        assert_eq!(browser.get_texts("#segments td.name"), [format!("country = {MARKUP}")]);
        assert_eq!(browser.get_texts("#misses code"), ids);
        assert_eq!(browser.get_texts("img").len(), 0);
        browser.assert_no_error_or_external_request();
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_report_marks_the_onset_and_prints_every_model() {
    let events = [
        generate_cases("b", 2000, 9, (7200, 600)),
        generate_cases("b", 200, 2, (590, 0)),
        generate_cases("a", 500, 9, (7200, 0)),
    ];
    let mut browser = Browser::start();
    let url =
        browser.write_html_file(run_eval("", &join_lines(events.concat()), &["--format", "html"]).assert_success());
    browser.open(&url);
    assert_eq!(browser.get_texts(".models :is(h2, .badge)"), ["b", "Recall collapsed", "a", "Healthy"]);
    browser.evaluate("dispatchEvent(new Event('beforeprint'))");
    assert_eq!(browser.get_texts("article h1"), ["b", "a"]);

    for (view, onsets) in [("", 1), ("&window=24h", 0)] {
        browser.open(&format!("{url}#model=b{view}"));
        assert_eq!(browser.get_texts("#recall .figure")[0], "0.836");
        assert_eq!(browser.get_texts(".tall .onset").len(), onsets);
    }
    browser.assert_no_error_or_external_request();
}

#[test]
#[ignore = "needs Chromium"]
fn a_report_needs_no_times_no_scores_and_no_events() {
    let mut browser = Browser::start();
    // `eval` refuses an empty input, so `--at` excludes the only event.
    let later_event = join_lines([json!({ "time": "2023-01-01T00:00:00Z", "prediction": 1, "outcome": 1 })]);
    for (events, arguments, selector, text) in [
        (generate_pairs(15, 5, 10, 70), &[][..], "#recall .figure", "0.750"),
        (later_event, &["--at", "2020-01-01T00:00:00Z"], "h2", "Nothing to show"),
    ] {
        let report = run_eval("", &events, &[&["--format", "html"], arguments].concat());
        browser.open(&browser.write_html_file(report.assert_success()));
        assert_eq!(browser.get_texts(selector)[0], text);
        browser.assert_no_error_or_external_request();
    }
}

#[test]
#[ignore = "needs Chromium"]
fn fifty_models_of_200_segments_are_usable_within_a_second() {
    let config = String::from_iter((0..50).map(|model| format!("[model.m{model}]\nsegments = ['country']\n")));
    let batches = Vec::from_iter((0..50).map(|model| {
        join_lines(generate_cases(&format!("m{model}"), 400, 9, (3000, 0)).into_iter().zip(0..).map(
            |(mut case, index)| {
                case["country"] = format!("c{}", index / 5 % 200).into();
                case
            },
        ))
    }));
    let daemon = DaemonProcess::start(&config);
    let mut browser = Browser::start();
    for url in create_live_and_static_pages(&browser, &daemon, &config, &batches) {
        for (view, selector, count) in [("", ".models li", 50), ("#model=m7", "#segments tbody tr", 8)] {
            let measure_load = |_| {
                browser.open(&format!("{url}{view}"));
                assert_eq!(browser.get_texts(selector).len(), count);
                // Reading a height makes the browser lay the page out first.
                browser.evaluate("document.body.offsetHeight, Math.ceil(performance.now())").as_u64().unwrap()
            };
            // Use the minimum of several loads, since other tests share the CPU.
            let millis = Vec::from_iter((0..7).map(measure_load));
            println!("{url}{view}: {millis:?} ms");
            assert!(millis.iter().any(|&millis| millis < 1000), "{url}{view}: {millis:?} ms");
        }
        browser.call_element_method("#segments button", "click");
        assert_eq!(browser.get_texts("#segments tbody tr").len(), 200);
        browser.assert_no_error_or_external_request();
    }
}

#[test]
fn a_report_uses_round_periods_unless_every_is_given() {
    let create_event =
        |minute: u64| json!({ "time": 1_700_006_400 + 60 * minute, "prediction": 1, "outcome": minute % 2 });
    let events = join_lines((0..30 * 24 * 60).step_by(7).map(create_event));
    for (arguments, count, first_end) in
        [(&[][..], 60, "2023-11-15T12:00:00Z"), (&["--every", "1d"], 30, "2023-11-16T00:00:00Z")]
    {
        let report = run_eval("", &events, &[&["--format", "html"], arguments].concat());
        let block = report.assert_success().rsplit("<script type=\"application/json\">").next().unwrap();
        let detail: Value = serde_json::from_str(block.split_once("</script>").unwrap().0).unwrap();
        let periods = detail["windows"][3]["periods"].as_array().unwrap();
        assert_eq!((periods.len(), periods[0]["end"].as_str()), (count, Some(first_end)));
    }
}

#[test]
fn a_replaced_version_does_not_keep_a_recovered_model_in_alarm() {
    let stages = [("v1", 2000, 9, (9000, 3000)), ("v1", 200, 2, (2990, 2400)), ("v2", 800, 9, (2390, 0))];
    let events = stages.into_iter().flat_map(|(version, positives, true_positives_per_ten, ages)| {
        generate_cases("m", positives, true_positives_per_ten, ages).into_iter().map(move |mut case| {
            case["model_version"] = version.into();
            case
        })
    });
    let report = run_eval("", &join_lines(events), &["--format", "json"]).parse_json();
    let segment_collapse = &report["segment_collapses"][0];
    assert!(report["collapses"][0]["cleared_at"].is_string());
    assert!(segment_collapse["segment"] == "v1" && segment_collapse["cleared_at"].is_string(), "{segment_collapse}");
    assert_eq!(report["models"][0]["status"], "healthy");
}
