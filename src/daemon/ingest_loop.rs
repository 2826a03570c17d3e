//! Merges the daemon's inputs into the backend's thread. The queues are bounded, so a busy backend applies backpressure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;
use tokio_stream::wrappers::{IntervalStream, ReceiverStream};
use tokio_stream::{Stream, StreamExt};

use super::shared::SharedState;
use crate::config::Config;
use crate::engine::BaselineReset;
use crate::source::write_batch::{IngestError, IngestRequest};
use crate::storage::state::wal_entry::Command;

const TICK_INTERVAL: Duration = Duration::from_millis(250);
const HTTP_QUEUE_CAPACITY: usize = 4096;
/// A group is closed once it has this many events.
const GROUP_COMMIT_MAX_EVENTS: usize = 256 << 10;
/// The fixed cost of a request, in events. It also bounds a group of empty requests.
const REQUEST_OVERHEAD_EVENTS: usize = 16;
/// After a group of at least this many requests, the next commit starts `GROUP_COMMIT_INTERVAL` after that one did.
/// Each sync then covers more requests, which takes less CPU.
const GROUP_COMMIT_MIN_REQUESTS: usize = 8;
const GROUP_COMMIT_INTERVAL: Duration = Duration::from_micros(800);

/// The destination of the inputs: a single daemon's writer, or a cluster's router.
pub trait IngestBackend: Send {
    /// The state that reports read.
    fn shared(&self) -> &Arc<SharedState>;
    /// Stores the requests, and sends each its result.
    fn ingest_requests(&mut self, requests: Vec<IngestRequest>);
    /// As [`Self::ingest_requests`], but it may leave work to overlap with the next call of any method.
    ///
    /// Returns how long to wait for more requests before [`Self::complete_requests`]. `None` if no work is left.
    fn submit_requests(&mut self, requests: Vec<IngestRequest>) -> Option<Duration> {
        self.ingest_requests(requests);
        None
    }
    /// Does the work that [`Self::submit_requests`] has left.
    fn complete_requests(&mut self) {}
    /// From now on, snapshots and spills may continue in other threads after a method has returned.
    fn enable_background_work(&mut self) {}
    /// Does the work that is due at the current time. It is called every 250 ms.
    fn advance_time(&mut self);
    /// Applies `config`. On an error, the previous config stays in effect.
    fn reload_config(&mut self, config: Arc<Config>) -> anyhow::Result<()>;
    /// Stores and applies `command`, which must be a baseline reset or an update of the outbox.
    fn submit_command(&mut self, command: Command) -> Result<(), IngestError>;
    /// Stores and applies `reset`, which makes a collapsed recall the new baseline.
    fn reset_baseline(&mut self, reset: BaselineReset) -> Result<(), IngestError> {
        self.submit_command(Command::ResetBaseline(reset))
    }
}

type BackendTask = Box<dyn FnOnce(&mut dyn IngestBackend) + Send>;

enum QueueMessage {
    Request(IngestRequest),
    Tick,
    Task(BackendTask),
    Stop,
}

/// The sending ends of the backend's queues.
#[derive(Clone)]
pub(crate) struct IngestQueue {
    pub http_sender: mpsc::Sender<IngestRequest>,
    pub kafka_sender: mpsc::Sender<IngestRequest>,
    control_sender: mpsc::Sender<QueueMessage>,
}

impl IngestQueue {
    /// Runs `backend` on a blocking thread. The returned handle completes after [`Self::stop`].
    pub(crate) fn start(mut backend: Box<dyn IngestBackend>) -> (Self, JoinHandle<()>) {
        let (http_sender, http_receiver) = mpsc::channel(HTTP_QUEUE_CAPACITY);
        let (kafka_sender, kafka_receiver) = mpsc::channel(1);
        let (control_sender, control_receiver) = mpsc::channel(1);
        let mut interval = tokio::time::interval(TICK_INTERVAL);
        interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let ticks = IntervalStream::new(interval).map(|_| QueueMessage::Tick);
        let messages = ReceiverStream::new(http_receiver)
            .merge(ReceiverStream::new(kafka_receiver))
            .map(QueueMessage::Request)
            .merge(ticks.merge(ReceiverStream::new(control_receiver)));
        let runtime = Handle::current();
        let thread = tokio::task::spawn_blocking(move || run_ingest_loop(&mut *backend, messages, &runtime));
        (Self { http_sender, kafka_sender, control_sender }, thread)
    }

    /// Runs `task` on the backend's thread, between two groups of requests.
    pub(crate) async fn run_task<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut dyn IngestBackend) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (result_sender, result_receiver) = oneshot::channel();
        let message = QueueMessage::Task(Box::new(|backend| drop(result_sender.send(task(backend)))));
        self.control_sender.send(message).await.ok();
        result_receiver.await?
    }

    /// Ends the backend's thread after its current group.
    pub(crate) async fn stop(&self) {
        self.control_sender.send(QueueMessage::Stop).await.ok();
    }
}

fn run_ingest_loop(
    backend: &mut dyn IngestBackend,
    mut messages: impl Stream<Item = QueueMessage> + Unpin,
    runtime: &Handle,
) {
    backend.enable_background_work();
    let mut next_message = None;
    while let Some(message) = next_message.take().or_else(|| runtime.block_on(messages.next())) {
        match message {
            QueueMessage::Request(first_request) => {
                let mut group = vec![first_request];
                next_message = fill_group(&mut group, &mut messages);
                let start_time = Instant::now();
                let request_count = group.len();
                let overlap_timeout = backend.submit_requests(group);
                next_message = next_message.or_else(|| receive_message(&mut messages, overlap_timeout?, runtime));
                // With many requests, the next group gains more from the interval than from the overlap.
                if request_count >= GROUP_COMMIT_MIN_REQUESTS && start_time.elapsed() < GROUP_COMMIT_INTERVAL {
                    backend.complete_requests();
                    std::thread::sleep(GROUP_COMMIT_INTERVAL.saturating_sub(start_time.elapsed()));
                } else if !matches!(next_message, Some(QueueMessage::Request(_))) {
                    backend.complete_requests();
                }
            }
            QueueMessage::Tick => backend.advance_time(),
            QueueMessage::Task(task) => task(backend),
            QueueMessage::Stop => return,
        }
    }
}

/// Returns the next message. `None` if none arrives within `timeout`.
fn receive_message(
    messages: &mut (impl Stream<Item = QueueMessage> + Unpin),
    timeout: Duration,
    runtime: &Handle,
) -> Option<QueueMessage> {
    if timeout.is_zero() {
        return messages.next().now_or_never()?;
    }
    runtime.block_on(async { tokio::time::timeout(timeout, messages.next()).await.ok()? })
}

/// Adds the requests that are already queued to `group`, so that they share one sync.
///
/// Returns the message that ended the group, or `None` if the group is full or the queues are empty.
fn fill_group(
    group: &mut Vec<IngestRequest>,
    messages: &mut (impl Stream<Item = QueueMessage> + Unpin),
) -> Option<QueueMessage> {
    let compute_cost = |request: &IngestRequest| request.batch.count_events() + REQUEST_OVERHEAD_EVENTS;
    let mut event_count: usize = group.iter().map(compute_cost).sum();
    while event_count < GROUP_COMMIT_MAX_EVENTS {
        match messages.next().now_or_never().flatten()? {
            QueueMessage::Request(request) => {
                event_count += compute_cost(&request);
                group.push(request);
            }
            other => return Some(other),
        }
    }
    None
}
