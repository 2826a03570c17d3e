//! Runs the real binary to completion.

use std::process::Command;

use super::Metrics;

#[derive(Debug)]
pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Returns a command for the binary under test, without the environment variables that affect it.
pub fn create_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_recallmon"));
    for variable in [
        "RECALLMON_READ_TOKEN",
        "RECALLMON_WRITE_TOKEN",
        "RECALLMON_LOGGER_TOKEN",
        "RECALLMON_WEBHOOK_URL",
        "RECALLMON_LOG",
        "CLICOLOR_FORCE",
    ] {
        command.env_remove(variable);
    }
    command
}

/// Runs the binary in a temporary directory that contains `files`, given as relative path and content.
pub fn run_command(arguments: &[&str], files: &[(&str, &[u8])]) -> CommandOutput {
    let directory = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    CommandOutput::from_command(create_command().args(arguments).current_dir(directory.path()))
}

/// Runs `eval` on `events` with `config` and additional `arguments`.
pub fn run_eval(config: &str, events: &str, arguments: &[&str]) -> CommandOutput {
    let files = [("config.toml", config.as_bytes()), ("events", events.as_bytes())];
    run_command(&[&["eval", "events", "--config", "config.toml"], arguments].concat(), &files)
}

impl CommandOutput {
    pub fn from_command(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { exit_code: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    /// Asserts exit code 0 and returns stdout.
    #[track_caller]
    pub fn assert_success(&self) -> &str {
        assert_eq!(self.exit_code, 0, "{}{}", self.stdout.lines().take(40).collect::<Vec<_>>().join("\n"), self.stderr);
        &self.stdout
    }

    #[track_caller]
    pub fn parse_metrics(&self) -> Metrics {
        Metrics::parse(self.assert_success())
    }

    #[track_caller]
    pub fn parse_json(&self) -> serde_json::Value {
        serde_json::from_str(self.assert_success()).unwrap()
    }
}
