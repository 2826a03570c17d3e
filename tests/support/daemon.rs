//! Runs `serve` as a child process on a free loopback port.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use ureq::http::HeaderMap;

use super::{Metrics, create_command, wait_until};

pub struct DaemonProcess {
    pub url: String,
    pub process: Child,
    /// Contains `config.toml`, `log` and `data`.
    pub directory: PathBuf,
    temp_directory: Option<TempDir>,
}

#[derive(Debug)]
pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

pub fn create_http_agent() -> ureq::Agent {
    ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into()
}

/// Closes inherited descriptors on exec. Otherwise the child keeps the mock's sockets open, and a stopped broker still
/// accepts connections.
fn set_close_on_exec(command: &mut Command) {
    #[cfg(target_os = "linux")]
    // SAFETY: one system call, which allocates nothing.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, || {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
            Ok(())
        });
    }
}

impl HttpResponse {
    #[track_caller]
    pub fn from_result(result: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> Self {
        let (parts, body) = result.unwrap().into_parts();
        Self {
            status: parts.status.as_u16(),
            headers: parts.headers,
            body: body.into_with_config().read_to_string().unwrap(),
        }
    }

    pub fn parse_json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

impl DaemonProcess {
    #[track_caller]
    pub fn start(config: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut daemon = Self::start_in(directory.path(), config);
        daemon.temp_directory = Some(directory);
        daemon
    }

    #[track_caller]
    pub fn start_in(directory: &Path, config: &str) -> Self {
        Self::spawn(directory, Self::build_command(directory, config))
    }

    pub fn build_command(directory: &Path, config: &str) -> Command {
        std::fs::write(directory.join("config.toml"), config).unwrap();
        let mut command = create_command();
        command
            .args(["serve", "--config", "config.toml", "--data-dir", "data", "--listen", "127.0.0.1:0"])
            .current_dir(directory);
        set_close_on_exec(&mut command);
        command
    }

    /// Returns once the command has printed its URL.
    #[track_caller]
    pub fn spawn(directory: &Path, mut command: Command) -> Self {
        let log = File::create(directory.join("log")).unwrap();
        let process = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let mut daemon = Self { url: String::new(), process, directory: directory.to_owned(), temp_directory: None };
        wait_until("the daemon is ready", || {
            assert!(daemon.process.try_wait().unwrap().is_none(), "the daemon exited: {}", daemon.read_log());
            let log = daemon.read_log();
            let words = log.split_inclusive('\n').filter(|line| line.ends_with('\n')).flat_map(str::split_whitespace);
            let url = words.into_iter().find(|word| word.starts_with("http://") || word.starts_with("https://"));
            daemon.url = url.unwrap_or_default().trim_end_matches('/').to_owned();
            url.is_some()
        });
        daemon
    }

    pub fn address(&self) -> &str {
        self.url.split_once("//").unwrap().1
    }

    pub fn read_log(&self) -> String {
        std::fs::read_to_string(self.directory.join("log")).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> HttpResponse {
        HttpResponse::from_result(create_http_agent().get(format!("{}{path}", self.url)).call())
    }

    #[track_caller]
    pub fn post_to(&self, path: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> HttpResponse {
        let request = create_http_agent().post(format!("{}{path}", self.url));
        HttpResponse::from_result(
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send(body.as_ref()),
        )
    }

    /// Posts `body` and asserts that no record is rejected.
    #[track_caller]
    pub fn send_events(&self, body: impl AsRef<[u8]>) {
        let response = self.post_to("/v1/events", &[], body);
        assert!(response.status == 200 && response.parse_json()["rejected"] == 0, "{response:?}");
    }

    pub fn scrape_metrics(&self) -> Metrics {
        Metrics::parse(&self.get("/metrics").body)
    }

    pub fn get_status(&self) -> serde_json::Value {
        self.get("/v1/status").parse_json()
    }

    /// Scrapes until the series matching `query` exist and sum to `total`, and returns that scrape.
    #[track_caller]
    pub fn wait_for_metric(&self, query: &str, total: f64) -> Metrics {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let metrics = self.scrape_metrics();
            let values = metrics.select_values(query);
            if !values.is_empty() && values.iter().sum::<f64>() == total {
                return metrics;
            }
            assert!(Instant::now() < deadline, "{query} stays at {values:?}, not {total}:\n{}", self.read_log());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Writes `config`, sends SIGHUP, and waits until the daemon has applied or rejected it.
    #[track_caller]
    pub fn reload_config(&self, config: &str) {
        let count_reloads = || self.read_log().matches("reloaded").count();
        let previous_count = count_reloads();
        std::fs::write(self.directory.join("config.toml"), config).unwrap();
        self.send_signal("HUP");
        wait_until("the config is reloaded", || count_reloads() > previous_count);
    }

    pub fn send_signal(&self, name: &str) {
        let status = Command::new("sh").args(["-c", &format!("kill -{name} {}", self.process.id())]).status();
        assert!(status.unwrap().success());
    }
}

/// Kills the process with SIGKILL.
impl Drop for DaemonProcess {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
