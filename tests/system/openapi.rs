//! The daemon conforms to `config/openapi.yaml`.

use serde_json::Value;

use crate::repository::{as_array, as_str, read_file, read_yaml, run_program};
use crate::schema::{resolve_reference, validate};
use crate::support::{DaemonProcess, HttpResponse, MockKafka, create_http_agent, join_lines, wait_until};
use crate::traffic::generate_cases;

const ACCEPT: &str = "/v1/accept";
const EVENTS: &str = "/v1/events";

struct Api {
    description: Value,
    daemon: DaemonProcess,
}

impl Api {
    fn new(daemon: DaemonProcess) -> Self {
        Self { description: read_yaml("config/openapi.yaml").remove(0), daemon }
    }

    /// Sends a POST if there is a `body`, else a GET. Asserts that the response conforms to the description, and
    /// returns its status.
    #[track_caller]
    fn call(&self, path: &str, headers: &[(&str, &str)], body: Option<&str>) -> u16 {
        let get = create_http_agent().get(format!("{}{path}", self.daemon.url));
        let (method, response) = match body {
            Some(body) => ("post", self.daemon.post_to(path, headers, body)),
            None => (
                "get",
                HttpResponse::from_result(
                    headers.iter().fold(get, |get, &(name, value)| get.header(name, value)).call(),
                ),
            ),
        };
        let operation = &self.description["paths"][path.split('?').next().unwrap()][method];
        let content =
            &resolve_reference(&self.description, &operation["responses"][response.status.to_string()])["content"];
        let media_type = response.headers["content-type"].to_str().unwrap().split(';').next().unwrap();
        let described =
            content.get(media_type).unwrap_or_else(|| panic!("{method} {path}: {response:?} is not described"));
        let response_body =
            if media_type == "application/json" { response.parse_json() } else { response.body.as_str().into() };
        assert_eq!(validate(&self.description, &described["schema"], &response_body), Ok(()), "{method} {path}");
        response.status
    }
}

fn iter_members(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().unwrap().iter().map(|(name, value)| (name.as_str(), value))
}

#[test]
#[ignore = "needs PyYAML"]
fn every_operation_responds_and_requires_its_documented_token() {
    let directory = tempfile::tempdir().unwrap();
    let mut serve = DaemonProcess::build_command(directory.path(), &read_file("config/recallmon.toml"));
    serve.envs([("RECALLMON_READ_TOKEN", "readToken"), ("RECALLMON_WRITE_TOKEN", "writeToken")]);
    let api = Api::new(DaemonProcess::spawn(directory.path(), serve));
    for (path, operations) in iter_members(&api.description["paths"]) {
        for (method, operation) in iter_members(operations) {
            let required_token =
                operation.get("security").and_then(|choices| iter_members(&choices[0]).next()).map(|item| item.0);
            for token in ["readToken", "writeToken", "neither"] {
                let status =
                    api.call(path, &[("Authorization", &format!("Bearer {token}"))], (method == "post").then_some(""));
                let expected = match (required_token, method) {
                    (Some(required_token), _) if required_token != token => 401,
                    (_, "post") => 400,
                    _ => 200,
                };
                assert_eq!(status, expected, "{method} {path} with {token}");
            }
        }
    }
}

#[test]
#[ignore = "needs PyYAML"]
fn the_examples_are_accepted_and_bad_requests_are_refused_as_described() {
    let api = Api::new(DaemonProcess::start(&read_file("config/recallmon.toml")));
    // Nothing has collapsed, so there is nothing to accept.
    for (path, status) in [(EVENTS, 200), (ACCEPT, 409)] {
        for (media_type, content) in iter_members(&api.description["paths"][path]["post"]["requestBody"]["content"]) {
            for (name, example) in iter_members(&content["examples"]) {
                assert_eq!(validate(&api.description, &content["schema"], &example["value"]), Ok(()), "{name}");
                let body = example["value"].as_str().map_or_else(|| example["value"].to_string(), String::from);
                assert_eq!(api.call(path, &[("Content-Type", media_type)], Some(&body)), status, "{name}");
            }
        }
    }
    assert_eq!(api.daemon.scrape_metrics().get_confusion_matrix("window=1h"), [2.0, 0.0, 1.0, 2.0]);

    let valid = r#"{"score":0.1,"outcome":"legit"}"#;
    let invalid = r#"{"score":0.1,"outcome":"maybe"}"#;
    let key = [("Idempotency-Key", "k")];
    assert_eq!(api.call(EVENTS, &key, Some(&join_lines([valid, invalid]))), 200);
    assert_eq!(api.call(EVENTS, &key, Some(valid)), 422);
    assert_eq!(api.call(EVENTS, &[], Some(invalid)), 400);
    assert_eq!(api.call("/v1/events?source=a%20b", &[], Some(valid)), 400);
    assert_eq!(api.call(EVENTS, &[("Origin", "null")], Some(valid)), 403);
    assert_eq!(api.call(EVENTS, &[("Content-Encoding", "br")], Some(valid)), 415);
    assert_eq!(api.call(EVENTS, &[], Some(&" ".repeat((16 << 20) + 1))), 413);
    assert_eq!(api.call(ACCEPT, &[], Some(r#"{"model":"fraud","class":"maybe"}"#)), 404);
    assert_eq!(api.call("/v1/status?model=fraud", &[], None), 200);
}

#[test]
#[ignore = "needs PyYAML"]
fn the_status_matches_its_schema_during_a_collapse_and_after_acceptance() {
    let kafka = MockKafka::new(&[("events", 1)]);
    let api = Api::new(DaemonProcess::start(&format!(
        "[model.m]\nsegments = ['country']{}",
        kafka.build_config("['events']")
    )));
    api.daemon.send_events(join_lines(generate_cases("m", 2000, 9, (7200, 600))));
    api.daemon.send_events(join_lines(generate_cases("m", 400, 1, (590, 0))));
    wait_until("the status has something in each list", || {
        let status = api.daemon.get_status();
        [&status["segment_collapses"], &status["kafka"]["partitions"]].iter().all(|value| !as_array(value).is_empty())
    });
    assert_eq!(api.call("/v1/status", &[], None), 200);
    assert_eq!(api.call(ACCEPT, &[], Some(r#"{"model":"m","class":1}"#)), 200);
    assert_eq!(api.daemon.scrape_metrics().get_value("recall_collapsed class=1"), 0.0);
    assert_eq!(api.call("/v1/status", &[], None), 200);
}

#[test]
#[ignore = "needs PyYAML"]
fn the_description_has_this_version_and_all_its_routes_and_rejection_codes() {
    let Api { description, daemon } = Api::new(DaemonProcess::start(""));
    assert_eq!(description["info"]["version"], env!("CARGO_PKG_VERSION"));
    // A router cannot list its routes.
    let literals = run_program("grep", &["-rhoE", "--include=*.rs", r#""/v1/[^" ]*""#, "src/daemon/server"], "");
    let routes = Vec::from_iter(literals.lines().map(|literal| literal.trim_matches('"')));
    assert!(routes.contains(&EVENTS), "the routes have moved");
    for route in routes.iter() {
        assert!(description["paths"][route].is_object(), "{route} is not described");
    }

    let metrics = daemon.scrape_metrics();
    let counted = metrics.0.iter().filter(|sample| sample.name == "events_rejected_total");
    let described = as_array(&description["components"]["schemas"]["RejectionCode"]["enum"]).iter().map(as_str);
    assert_eq!(Vec::from_iter(counted.map(|sample| &sample.labels["reason"])), Vec::from_iter(described));
}
