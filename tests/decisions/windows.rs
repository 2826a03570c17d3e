//! `last N` windows, the cumulative counters, and the series count of a scrape.

use recallmon::testing::DAY;
use serde_json::json;

use crate::support::{TestDaemon, join_lines, run_eval};

#[test]
fn a_last_n_window_never_expires_and_applies_corrections() {
    let config = "[model.m]\nwindows = ['last 3']";
    let mut daemon = TestDaemon::new(config);
    let mut events = Vec::new();
    for (id, (prediction, outcome)) in
        [(1, 1), (0, 1), (1, 1), (1, 1), (1, 0), (0, 0), (0, 0), (0, 0)].into_iter().enumerate()
    {
        daemon.advance_time(10 * DAY);
        events.push(json!({ "id": id, "time": daemon.now(), "prediction": prediction, "outcome": outcome }));
        daemon.send_events(&events[id]);
    }
    assert_eq!(daemon.scrape_metrics().get_confusion_matrix("window=last~3"), [3.0, 0.0, 1.0, 2.0]);
    events.push(json!({ "id": 1, "time": daemon.now() + 1, "outcome": 0 }));
    daemon.send_events(&events[8]);
    for metrics in
        [daemon.scrape_metrics(), run_eval(config, &join_lines(&events), &["--format", "prometheus"]).parse_metrics()]
    {
        assert_eq!(metrics.get_confusion_matrix("window=last~3"), [3.0, 0.0, 0.0, 3.0]);
        assert_eq!(metrics.get_value("gmean_ratio window=last~3"), 1.0);
        assert!(metrics.get_value("precision_ratio class=1 window=last~3").is_nan());
    }
    assert_eq!(daemon.scrape_metrics().select_values("pairs_added_total"), [4.0, 1.0, 1.0, 3.0]);
    assert_eq!(daemon.scrape_metrics().select_values("pairs_retracted_total"), [0.0, 0.0, 1.0, 0.0]);
}

#[test]
fn a_default_model_has_as_many_series_as_the_docs_say() {
    let series_count =
        TestDaemon::new("").scrape_metrics().0.iter().filter(|sample| sample.labels.contains_key("model")).count();
    assert!(include_str!("../../docs/metrics.md").contains(&format!("{series_count} series")), "{series_count}");
}
