//! Starts the daemon's components, reloads the config on SIGHUP, and stops them in order.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tracing::{error, info, warn};

use crate::cluster::Replica;
use crate::config::{Config, ConfigError};
use crate::daemon::handle::DaemonHandle;
use crate::daemon::ingest_loop::{IngestBackend, IngestQueue};
use crate::daemon::notifier::Notifier;
use crate::daemon::notifier::webhook::Webhook;
use crate::daemon::pull_host::DaemonPullHost;
use crate::daemon::root_cause::start_scan_thread;
use crate::daemon::server;
use crate::daemon::server::{SecurityConfig, ServerState};
use crate::daemon::status::Published;
use crate::daemon::writer::StateWriter;
use crate::source::kafka::reader::KafkaConnection;
use crate::source::pull::worker::PullWorkers;
use crate::storage::data_directory::LockedDirectory;
use crate::util::clock::Clock;
use crate::util::system::get_core_count;

/// Closing the Kafka consumer blocks while a broker is down. Its offsets are in the WAL, so it can be abandoned.
const CONSUMER_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
/// A pull source may be blocked on a network file system. Its position is stored, so it can be abandoned too.
const PULL_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
const LISTEN_BACKLOG: u32 = 4096;

/// The settings of [`run_daemon`].
pub(crate) struct DaemonOptions {
    pub config: Config,
    /// Loads the config again on SIGHUP.
    pub reload_config: Box<dyn Fn() -> Result<Config, ConfigError>>,
    pub listen_address: String,
    /// `None` persists no state.
    pub data_dir: Option<PathBuf>,
    /// The models whose stored state is discarded at startup.
    pub reset_models: Vec<String>,
}

/// Runs until SIGTERM or SIGINT. `on_ready` is called with the daemon and its URL once it is ready.
pub(crate) fn run_daemon(options: DaemonOptions, on_ready: impl FnOnce(DaemonHandle, String)) -> anyhow::Result<()> {
    // The writer, the notifier, two threads for reports, one per core for large bodies, and a replica's two workers.
    let blocking_thread_count = 4 + get_core_count() + if options.config.cluster.is_some() { 2 } else { 0 };
    let runtime =
        tokio::runtime::Builder::new_multi_thread().max_blocking_threads(blocking_thread_count).enable_all().build()?;
    let result = runtime.block_on(supervise_daemon(options, on_ready));
    runtime.shutdown_background();
    result
}

async fn supervise_daemon(options: DaemonOptions, on_ready: impl FnOnce(DaemonHandle, String)) -> anyhow::Result<()> {
    let DaemonOptions { config, reload_config, listen_address, data_dir, reset_models } = options;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // With a handler for SIGXFSZ, exceeding the file size limit is a write error and does not kill the process.
    let _file_size_signal = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
    let directory = data_dir.as_deref().map(LockedDirectory::lock).transpose()?;
    let listener = bind_listener(&listen_address).await.with_context(|| {
        format!("cannot listen on {listen_address}; choose another address with --listen HOST:PORT")
    })?;
    let address = listener.local_addr()?;
    let (security, connection) = load_security_and_kafka(&config, address)?;
    let url = format!("{}://{address}", if security.tls_acceptor.is_some() { "https" } else { "http" });
    let webhook = Arc::new(Published::default());
    webhook.publish(Webhook::load(&config)?.map(Arc::new));
    let server_state = Arc::new(ServerState::new(security));
    let (shutdown_sender, shutdown_receiver) = oneshot::channel::<()>();
    let server = tokio::spawn(server::listener::serve_http(listener, server_state.clone(), async {
        shutdown_receiver.await.unwrap_or(())
    }));

    let open_task = tokio::task::spawn_blocking(move || open_backend(config, directory, &reset_models));
    // A replica blocks here until Kafka is reachable.
    let (backend, mut replica) = tokio::select! {
        result = open_task => result??,
        _ = terminate.recv() => return Ok(()),
        _ = interrupt.recv() => return Ok(()),
    };
    let shared = backend.shared().clone();
    start_scan_thread(&shared)?;
    let (ingest_queue, mut writer_task) = IngestQueue::start(backend);
    let handle = DaemonHandle::new(shared, ingest_queue);
    let mut kafka = handle.start_kafka_consumer(connection, replica.as_ref().map(Replica::assignment));
    let spool_directory = data_dir.clone().unwrap_or_else(std::env::temp_dir);
    let pull_host = Arc::new(DaemonPullHost { daemon: handle.clone(), spool_directory });
    let mut pull_workers = PullWorkers::start(pull_host, &handle.shared.config());
    server_state.daemon.set(handle.clone()).ok();
    // The demo stores no state, and its collapses must not page anyone.
    let notifier =
        Notifier::new(handle.clone(), if data_dir.is_some() { webhook.clone() } else { Arc::default() }, url.clone());
    let mut notifier_task = tokio::task::spawn_blocking(|| notifier.run());
    on_ready(handle.clone(), url);

    loop {
        let consumer_exit = async {
            match &mut kafka {
                Some(consumer) => (&mut consumer.exit_receiver).await.ok(),
                None => std::future::pending().await,
            }
        };
        let reassignment = async {
            match &mut replica {
                Some(replica) => replica.wait_for_reassignment().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            assignment = reassignment => {
                let connection = handle.shared.config().kafka.as_ref().map(KafkaConnection::new).transpose()?;
                kafka = handle.start_kafka_consumer(connection, Some(assignment?));
                continue;
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = &mut writer_task => anyhow::bail!("the writer failed; all that was acknowledged is in the journal"),
            _ = consumer_exit => anyhow::bail!("the Kafka reader failed; a restart resumes from the journal's offsets"),
            _ = &mut notifier_task => anyhow::bail!("the notifier failed; a restart resumes from the stored notifications"),
            _ = hangup.recv() => {}
        }
        let reload_error = match apply_config(reload_config(), &handle, &server_state, &webhook, address).await {
            Ok(connection) => {
                kafka = handle.start_kafka_consumer(connection, replica.as_ref().map(Replica::assignment));
                pull_workers.apply_config(&handle.shared.config());
                info!("reloaded the config");
                None
            }
            Err(error) => {
                error!("the config was not reloaded, and the old one stays active: {error:#}");
                Some(format!("{error:#}"))
            }
        };
        handle.shared.statuses.reload_error.publish(reload_error);
    }

    info!("stopping");
    if let Some(consumer) = &kafka {
        consumer.request_stop();
    }
    drop(shutdown_sender);
    tokio::time::timeout(PULL_SHUTDOWN_TIMEOUT, tokio::task::spawn_blocking(|| pull_workers.stop())).await.ok();
    server.await?;
    if let Some(consumer) = &mut kafka {
        tokio::time::timeout(CONSUMER_SHUTDOWN_TIMEOUT, &mut consumer.exit_receiver).await.ok();
    }
    handle.ingest_queue.stop().await;
    if let Some(replica) = replica {
        replica.leave_cluster().await;
    }
    Ok(writer_task.await?)
}

/// Switches the running daemon to a reloaded `config`. Returns the new Kafka clients; `None` without `[kafka]`.
async fn apply_config(
    config: Result<Config, ConfigError>,
    handle: &DaemonHandle,
    server_state: &ServerState,
    webhook: &Published<Option<Arc<Webhook>>>,
    address: SocketAddr,
) -> anyhow::Result<Option<KafkaConnection>> {
    let config = config?;
    let (security, connection) = load_security_and_kafka(&config, address)?;
    let new_webhook = Webhook::load(&config)?;
    let old_config = handle.shared.config();
    if old_config.listen != config.listen || old_config.data_dir != config.data_dir {
        warn!("`listen` and `data_dir` change only at a restart");
    }
    anyhow::ensure!(old_config.cluster == config.cluster, "`[cluster]` changes only at a restart");
    handle.ingest_queue.run_task(|backend| backend.reload_config(Arc::new(config))).await?;
    server_state.set_security_config(security);
    webhook.publish(new_webhook.map(Arc::new));
    Ok(connection)
}

/// Recovers the stored state. The [`Replica`] is `None` unless `config` has `[cluster]`.
fn open_backend(
    config: Config,
    directory: Option<LockedDirectory>,
    reset_models: &[String],
) -> anyhow::Result<(Box<dyn IngestBackend>, Option<Replica>)> {
    let clock = Arc::new(Clock::system());
    match directory {
        Some(directory) if config.cluster.is_some() => {
            anyhow::ensure!(
                reset_models.is_empty(),
                "--reset-model does not work in a cluster; give the model a new name"
            );
            let (router, replica) = Replica::start(config, directory, clock)?;
            Ok((Box::new(router), Some(replica)))
        }
        _ => Ok((Box::new(StateWriter::open(config, directory, reset_models, clock)?), None)),
    }
}

/// Loads and validates what `config` refers to: tokens, certificates and Kafka client properties.
fn load_security_and_kafka(
    config: &Config,
    address: SocketAddr,
) -> Result<(SecurityConfig, Option<KafkaConnection>), ConfigError> {
    let security = SecurityConfig::new(&config.access, address)?;
    if let Some(reason) = security.access_policy.get_writes_disabled_reason() {
        warn!("POSTs are refused: {reason}");
    }
    Ok((security, config.kafka.as_ref().map(KafkaConnection::new).transpose()?))
}

async fn bind_listener(listen_address: &str) -> anyhow::Result<TcpListener> {
    let address = tokio::net::lookup_host(listen_address).await?.min().context("the name has no address")?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(LISTEN_BACKLOG)?)
}
