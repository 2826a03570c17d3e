//! Posts each collapse and recovery to a webhook; see `docs/notifications.md`.
//!
//! A thread compares the open collapses with the announced incidents, stores a notification for each difference, and
//! delivers the stored notifications in order. In a cluster, only the exporting replica does.

mod incidents;
pub(crate) mod webhook;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::runtime::Handle;
use tracing::{info, warn};

use self::incidents::list_transitions;
use self::webhook::Webhook;
use super::handle::DaemonHandle;
use super::status::Published;
use crate::engine::ViewScope;
use crate::storage::state::outbox::OutboxUpdate;
use crate::storage::state::wal_entry::Command;

/// One notification is sent in this time, which is also Slack's rate limit.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// After a comparison, the next one waits this multiple of its duration, which bounds its share of a core.
const COMPARISON_PAUSE_FACTOR: u32 = 20;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// With this many undelivered notifications, no more are stored. Incidents that are still open are announced later.
const MAX_PENDING_COUNT: usize = 1000;

/// The state of the notifying thread.
pub(crate) struct Notifier {
    daemon: DaemonHandle,
    /// The supervisor replaces it when the config is reloaded. `None` without a webhook.
    webhook: Arc<Published<Option<Arc<Webhook>>>>,
    /// The page's URL if `external_url` is not set.
    listen_url: String,
    /// The sequence number after that of the last notification that this process has delivered.
    delivered_count: u64,
    next_comparison_time: Instant,
    /// `None` unless the last delivery failed.
    retry: Option<(ExponentialBackoff, Instant)>,
}

impl Notifier {
    /// Creates a notifier that has sent nothing.
    pub(crate) fn new(daemon: DaemonHandle, webhook: Arc<Published<Option<Arc<Webhook>>>>, listen_url: String) -> Self {
        Self { daemon, webhook, listen_url, delivered_count: 0, next_comparison_time: Instant::now(), retry: None }
    }

    /// Runs until the process exits. Call it on a blocking thread of the runtime.
    pub(crate) fn run(mut self) {
        loop {
            std::thread::sleep(POLL_INTERVAL);
            let Some(webhook) = self.webhook.get().filter(|_| self.is_sender()) else {
                self.set_delivery_error(None);
                continue;
            };
            if Instant::now() >= self.next_comparison_time {
                self.enqueue_transitions();
            }
            if self.retry.as_ref().is_none_or(|&(_, retry_time)| Instant::now() >= retry_time) {
                self.deliver_next(&webhook);
            }
        }
    }

    fn is_sender(&self) -> bool {
        let shared = &self.daemon.shared;
        shared.config().cluster.is_none() || shared.liveness.lock().should_export(shared.clock.read_time().elapsed)
    }

    /// Stores a notification for each incident that has begun or ended.
    fn enqueue_transitions(&mut self) {
        let start_time = Instant::now();
        let shared = &self.daemon.shared;
        let state = shared.read_state();
        let capacity = MAX_PENDING_COUNT.saturating_sub(state.outbox.pending.len());
        let first_sequence_number = state.outbox.get_next_sequence_number();
        let announced = state.outbox.open_incidents.clone();
        let collapsed = state.aggregator.models.iter().filter(|(_, model)| model.detector.has_latched_collapse());
        let model_names: BTreeSet<String> =
            collapsed.map(|(name, _)| name).chain(announced.keys().map(|(model, _)| model)).cloned().collect();
        drop(state);

        let config = shared.config();
        let page_url = config.external_url.as_ref().unwrap_or(&self.listen_url);
        let transitions = model_names.iter().flat_map(|name| {
            let view = shared.build_scoped_report(ViewScope::Model(name)).models.pop();
            list_transitions(name, view.as_ref(), &announced, shared.clock.read_time().wall_time, page_url)
        });
        let transitions: Vec<_> = transitions.take(capacity).collect();
        self.next_comparison_time = Instant::now() + start_time.elapsed() * COMPARISON_PAUSE_FACTOR;
        for (sequence_number, transition) in (first_sequence_number..).zip(transitions) {
            if !self.store_update(transition.into_update(sequence_number)) {
                break;
            }
        }
    }

    fn deliver_next(&mut self, webhook: &Webhook) {
        let state = self.daemon.shared.read_state();
        let sequence_number = state.outbox.delivered_count;
        let body = state.outbox.pending.front().cloned();
        drop(state);
        let Some(body) = body else { return self.set_delivery_error(None) };
        // If only the acknowledgement is outstanding, the notification is not sent again.
        if sequence_number >= self.delivered_count {
            if let Err(error) = webhook.send_notification(&body) {
                return self.set_delivery_error(Some(error.to_string()));
            }
            self.delivered_count = sequence_number + 1;
            self.set_delivery_error(None);
            info!("the webhook accepted notification {sequence_number}");
        }
        self.store_update(OutboxUpdate::Acknowledge { sequence_number });
    }

    /// Publishes `error`, logs it if it is new, and schedules the next attempt.
    fn set_delivery_error(&mut self, error: Option<String>) {
        let status = &self.daemon.shared.statuses.webhook_error;
        if let Some(message) = &error
            && status.get() != error
        {
            warn!("a notification was not delivered, and will be retried: {message}");
        }
        let backoff = self.retry.take().map(|(backoff, _)| backoff);
        if error.is_some() {
            let builder = ExponentialBuilder::new().with_min_delay(POLL_INTERVAL).with_max_delay(MAX_RETRY_DELAY);
            let mut backoff = backoff.unwrap_or_else(|| builder.without_max_times().build());
            let retry_time = Instant::now() + backoff.next().unwrap_or(MAX_RETRY_DELAY);
            self.retry = Some((backoff, retry_time));
        }
        status.publish(error);
    }

    /// Returns whether `update` was stored. If not, the backend reports the cause, and the next poll repeats the update.
    fn store_update(&self, update: OutboxUpdate) -> bool {
        let task =
            self.daemon.ingest_queue.run_task(|backend| Ok(backend.submit_command(Command::UpdateOutbox(update))?));
        Handle::current().block_on(task).is_ok()
    }
}
