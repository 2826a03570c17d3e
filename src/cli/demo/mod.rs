//! `recallmon demo`

mod reporter;
mod scenario;
mod traffic;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord};

use self::reporter::DemoReporter;
use self::scenario::run_scenario;
use self::traffic::GeneratedEvents;
use super::serve::init_logging;
use super::supervisor::{DaemonOptions, run_daemon};
use super::{DEFAULT_ADDRESS, print_stderr, print_stdout};
use crate::config::{Config, ModelFlags};
use crate::daemon::handle::DaemonHandle;
use crate::source::http::EventsRequest;

const DEMO_CONFIG: &str = r#"
[model.fraud]
classes = ["legit", "fraud"]
positive = "fraud"
windows = ["10s", "1m", "10m", "1h"]
segments = ["country"]
fields = { value = "amount" }

[model.fraud-challenger]
outcomes_of = "fraud"
segments = ["country"]
fields = { value = "amount" }
"#;

/// Run the daemon on a simulated model whose recall collapses; keeps nothing
#[derive(clap::Args)]
pub(crate) struct DemoArgs {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// Run no daemon; write the traffic to the topics `predictions` and `outcomes` of these brokers
    #[arg(long, value_name = "BROKERS", conflicts_with = "listen")]
    kafka: Option<String>,
    /// Run the scenario this many times faster
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(i64).range(1..=20))]
    speed: i64,
}

impl DemoArgs {
    /// Runs the scenario until the process is stopped.
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        init_logging("warn");
        match &self.kafka {
            Some(brokers) => produce_to_kafka(brokers, self.speed)?,
            None => self.run_daemon()?,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn run_daemon(self) -> anyhow::Result<()> {
        let load_config = || Config::parse(DEMO_CONFIG, &ModelFlags::default());
        let options = DaemonOptions {
            config: load_config()?,
            reload_config: Box::new(load_config),
            listen_address: self.listen,
            data_dir: None,
            reset_models: Vec::new(),
        };
        run_daemon(options, |daemon, url| {
            let runtime = tokio::runtime::Handle::current();
            std::thread::spawn(move || {
                if let Err(error) = send_to_daemon(&daemon, &url, &runtime, self.speed) {
                    print_stderr(&format!("The simulation has stopped: {error:#}"));
                }
            });
        })
    }
}

/// Runs the scenario against the in-process `daemon`, which listens at `url`.
fn send_to_daemon(
    daemon: &DaemonHandle,
    url: &str,
    runtime: &tokio::runtime::Handle,
    speed: i64,
) -> anyhow::Result<()> {
    let banner = format!(
        "recallmon is watching a simulated fraud model, with an hour of history.\n  \
         Page     {url}/\n  Metrics  {url}/metrics\n  Status   {url}/v1/status\nCtrl-C stops it; nothing is kept.\n"
    );
    let send_events = |events: GeneratedEvents| {
        for (source, lines) in events.into_sources() {
            let request = EventsRequest::from_json(source, lines.join("\n").into());
            runtime.block_on(daemon.http_ingestor.ingest_request(request, None))?;
        }
        Ok(())
    };
    let mut reporter = DemoReporter::default();
    run_scenario(speed, &banner, send_events, |step| print_stdout(&reporter.format_updates(daemon, step)))
}

/// Runs the scenario against the topics `predictions` and `outcomes` of `brokers`.
fn produce_to_kafka(brokers: &str, speed: i64) -> anyhow::Result<()> {
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", brokers).set("queue.buffering.max.messages", "500000").create()?;
    let send_events = |events: GeneratedEvents| {
        for (topic, lines) in events.into_sources() {
            for line in lines {
                let result = producer.send(BaseRecord::<(), str>::to(topic).payload(&line));
                result.map_err(|(error, _)| error).with_context(|| format!("cannot produce to {brokers}"))?;
                producer.poll(Duration::ZERO);
            }
        }
        Ok(())
    };
    let banner = format!("Writing a simulated fraud model's traffic to {brokers}.\n");
    run_scenario(speed, &banner, send_events, |_| Ok(()))
}
