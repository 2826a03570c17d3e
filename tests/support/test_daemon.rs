//! Runs the daemon's state writer, storage and reports in-process, on a virtual clock.

use std::path::Path;
use std::sync::{Arc, Mutex};

use recallmon::testing::{
    Clock, Config, EventsRequest, IngestBackend, IngestError, IngestRequest, LockedDirectory, Millis, ModelFlags,
    ReportFormat, StateWriter,
};

use super::Metrics;

/// 2026-01-01T00:00:00Z
pub const START_TIME: Millis = 1_767_225_600_000;

pub struct TestDaemon {
    pub writer: StateWriter,
    /// The wall-clock time and the monotonic time, in milliseconds.
    clock_state: Arc<Mutex<(Millis, Millis)>>,
}

impl TestDaemon {
    /// Starts at [`START_TIME`], without a data directory.
    pub fn new(config: &str) -> Self {
        Self::open(config, None, START_TIME).unwrap()
    }

    pub fn open(config: &str, data_dir: Option<&Path>, now: Millis) -> anyhow::Result<Self> {
        let clock_state = Arc::new(Mutex::new((now, 0)));
        let shared_state = clock_state.clone();
        let clock = Arc::new(Clock::new(move || *shared_state.lock().unwrap()));
        let directory = data_dir.map(LockedDirectory::lock).transpose()?;
        Ok(Self {
            writer: StateWriter::open(Config::parse(config, &ModelFlags::default())?, directory, &[], clock)?,
            clock_state,
        })
    }

    pub fn now(&self) -> Millis {
        self.clock_state.lock().unwrap().0
    }

    pub fn advance_time(&mut self, duration: Millis) {
        self.clock_state.lock().unwrap().1 += duration;
        self.step_wall_clock(duration);
    }

    pub fn advance_time_to(&mut self, time: Millis) {
        self.advance_time(time - self.now());
    }

    /// Steps the wall clock by `offset` without advancing the monotonic clock.
    pub fn step_wall_clock(&mut self, offset: Millis) {
        self.clock_state.lock().unwrap().0 += offset;
        self.writer.advance_time();
    }

    /// Ingests `events_request` and returns the number of rejected records.
    pub fn post_request(&mut self, events_request: EventsRequest) -> Result<u64, IngestError> {
        let shared = self.writer.shared();
        let (batch, response) =
            events_request.decode_body(shared.decode_context.borrow().clone(), shared.clock.read_time()).unwrap();
        let (request, result_receiver) = IngestRequest::new(batch);
        self.writer.ingest_requests(vec![request]);
        result_receiver.blocking_recv().unwrap().0.map(|()| response.rejected_count)
    }

    /// Posts `body` and asserts that no record is rejected.
    #[track_caller]
    pub fn send_events_from(&mut self, source: &str, body: impl ToString) {
        assert_eq!(self.post_request(EventsRequest::from_json(source, body.to_string().into_bytes())), Ok(0));
    }

    #[track_caller]
    pub fn send_events(&mut self, body: impl ToString) {
        self.send_events_from("http", body);
    }

    pub fn reload_config(&mut self, config: &str) -> anyhow::Result<()> {
        self.writer.reload_config(Arc::new(Config::parse(config, &ModelFlags::default())?))
    }

    pub fn scrape_metrics(&self) -> Metrics {
        Metrics::parse(&self.writer.shared().build_report().render(ReportFormat::Prometheus))
    }

    pub fn get_status(&self) -> serde_json::Value {
        serde_json::from_str(&self.writer.shared().build_report().render(ReportFormat::Json)).unwrap()
    }
}
