//! The thread of each pull source, and its schedule.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tracing::{error, info};

use super::command::pull_command;
use super::directory::DirectoryFollower;
use super::error::PullError;
use super::run::{PullHost, PullRun};
use super::status::PullStatus;
use super::stop_signal::{StopGuard, StopSignal};
use crate::config::Config;
use crate::config::pull::{PullConfig, PullKind};
use crate::source::write_batch::IngestError;
use crate::util::time::Millis;

/// A failed run is repeated after this interval, or after `every` if that is shorter.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
/// How often a replica checks whether it is the leader.
const LEADER_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The running pull sources of a daemon.
pub(crate) struct PullWorkers {
    host: Arc<dyn PullHost>,
    /// By source name. A stopped worker stays until a successor has joined its thread.
    workers: BTreeMap<String, WorkerHandle>,
}

struct WorkerHandle {
    /// `None` once the worker was told to stop.
    active: Option<(PullConfig, StopGuard)>,
    thread: JoinHandle<()>,
}

impl PullWorkers {
    /// Starts the pull sources of `config`.
    pub(crate) fn start(host: Arc<dyn PullHost>, config: &Config) -> Self {
        let mut workers = Self { host, workers: BTreeMap::new() };
        workers.apply_config(config);
        workers
    }

    /// Starts, restarts and stops the sources whose schedule, path or command differs in `config`. It does not block.
    pub(crate) fn apply_config(&mut self, config: &Config) {
        for (name, handle) in &mut self.workers {
            let configured = config.sources.get(name).and_then(|source| source.pull.as_ref());
            handle.active.take_if(|(running, _)| Some(&*running) != configured);
        }
        for (name, source) in &config.sources {
            let Some(pull_config) = &source.pull else { continue };
            if self.workers.get(name).is_some_and(|handle| handle.active.is_some()) {
                continue;
            }
            let predecessor = self.workers.remove(name);
            let (stop_signal, stop_guard) = StopSignal::new();
            let worker = Worker {
                source: name.clone(),
                config: pull_config.clone(),
                host: self.host.clone(),
                stop_signal,
                follower: DirectoryFollower::default(),
                status: PullStatus::default(),
            };
            let thread = thread::spawn(move || {
                let is_reconfigured = predecessor.map(|predecessor| predecessor.thread.join()).is_some();
                worker.run_until_stopped(is_reconfigured);
            });
            self.workers.insert(name.clone(), WorkerHandle { active: Some((pull_config.clone(), stop_guard)), thread });
        }
    }

    /// Stops all sources, and blocks until their commands are killed and their threads have ended.
    pub(crate) fn stop(self) {
        let threads: Vec<_> = self.workers.into_values().map(|handle| handle.thread).collect();
        for thread in threads {
            thread.join().ok();
        }
    }
}

struct Worker {
    source: String,
    config: PullConfig,
    host: Arc<dyn PullHost>,
    stop_signal: StopSignal,
    follower: DirectoryFollower,
    status: PullStatus,
}

impl Worker {
    /// With `is_reconfigured`, the first run starts at once, so that the effect of the change shows.
    fn run_until_stopped(mut self, is_reconfigured: bool) {
        let mut next_run_time = is_reconfigured.then(Instant::now);
        let mut delay = Duration::ZERO;
        while self.stop_signal.sleep(delay.min(LEADER_POLL_INTERVAL)).is_ok() {
            next_run_time = match next_run_time {
                _ if !self.host.is_leader() => {
                    self.host.publish_status(&self.source, None);
                    None
                }
                None => Some(Instant::now() + self.resume_schedule()),
                Some(time) if time <= Instant::now() => Some(self.run_and_publish_status()),
                Some(time) => Some(time),
            };
            delay = next_run_time.map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()));
        }
        self.host.publish_status(&self.source, None);
    }

    /// Returns the time until the first run. A restart does not repeat a command before it is due.
    fn resume_schedule(&mut self) -> Duration {
        let is_command = matches!(self.config.kind, PullKind::Command(_));
        let last_success_time = self.host.get_position(&self.source).last_run_time.filter(|_| is_command);
        self.status = PullStatus { last_success_time, ..PullStatus::default() };
        self.publish_status();
        let elapsed = last_success_time.map(|time| self.host.read_time().wall_time - time);
        elapsed
            .filter(|&elapsed| elapsed >= 0)
            .map_or(Duration::ZERO, |elapsed| to_duration(self.config.interval - elapsed))
    }

    /// Returns when the next run is due.
    fn run_and_publish_status(&mut self) -> Instant {
        let start_time = Instant::now();
        self.status.run_start_time = Some(self.host.read_time().wall_time);
        self.publish_status();
        let mut interval = to_duration(self.config.interval);
        match self.run_once() {
            Ok(()) => {
                self.status.last_success_time = self.status.run_start_time;
                if self.status.error.take().is_some() {
                    info!("source {}: a run has succeeded after a failure", self.source);
                }
            }
            Err(PullError::Stopped | PullError::Ingest(IngestError::ConfigChanged)) => interval = Duration::ZERO,
            Err(run_error) => {
                // Only the first of equal failures is logged.
                if self.status.error.replace(run_error.to_string()) != self.status.error {
                    error!("source {}: {}", self.source, run_error.format_with_stderr());
                }
                self.status.failed_run_count += 1;
                interval = interval.min(start_time.elapsed() + RETRY_INTERVAL);
            }
        }
        self.status.run_start_time = None;
        self.status.pending_file_count = self.follower.pending_file_count;
        self.publish_status();
        self.follower.next_ready_time.into_iter().fold(start_time + interval, Instant::min)
    }

    fn run_once(&mut self) -> Result<(), PullError> {
        let position = self.host.get_position(&self.source);
        let mut run = PullRun {
            source: &self.source,
            host: &*self.host,
            stop_signal: &self.stop_signal,
            sequence: position.sequence,
        };
        let result = match &self.config.kind {
            PullKind::Path { path, min_age } => {
                self.follower.read_files(&mut run, &position, path, to_duration(*min_age))
            }
            PullKind::Command(command) => pull_command(&mut run, command, position.last_run_time),
        };
        result.and(run.wait_for_position())
    }

    fn publish_status(&self) {
        self.host.publish_status(&self.source, Some(self.status.clone()));
    }
}

/// A negative `duration` becomes zero.
fn to_duration(duration: Millis) -> Duration {
    Duration::from_millis(duration.max(0) as u64)
}
