//! The command line: argument parsing, one module per subcommand, and exit codes.

mod backfill;
mod check;
mod demo;
mod eval;
mod input;
mod query;
mod serve;
mod supervisor;
mod token;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::config::{Config, ConfigError, ModelFlags};
use crate::report::escape_controls;

const EXIT_SUCCESS: u8 = 0;
/// A record was rejected, or `eval` found reused ids.
const EXIT_REJECTED: u8 = 1;
/// The command could not run to completion.
const EXIT_ERROR: u8 = 2;
/// A `--fail-under` gate failed.
const EXIT_GATE_FAILED: u8 = 3;

/// The address on which `serve` and `demo` listen, and to which `backfill` and `query` connect.
const DEFAULT_ADDRESS: &str = "127.0.0.1:10172";

/// Joins a classifier's predictions with their late outcomes, exports recall to Prometheus, and alarms when it collapses.
#[derive(Parser)]
#[command(version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    Serve(serve::ServeArgs),
    Eval(eval::EvalArgs),
    Check(check::CheckArgs),
    Backfill(backfill::BackfillArgs),
    Query(query::QueryArgs),
    Demo(demo::DemoArgs),
    /// Print a script that completes commands and flags in a shell
    #[command(
        after_help = "Example:\n  recallmon completions bash > ~/.local/share/bash-completion/completions/recallmon"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// A config file, and the flags that override it.
#[derive(Args, Clone)]
struct ConfigArgs {
    /// A TOML config file
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: ModelFlags,
}

impl ConfigArgs {
    fn load_config(&self) -> Result<Config, ConfigError> {
        Config::load(self.config.as_deref(), &self.flags)
    }
}

/// Parses the process's arguments, runs the subcommand, and returns its exit code.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        CliCommand::Serve(serve) => serve.run(),
        CliCommand::Eval(eval) => eval.run(),
        CliCommand::Check(check) => check.run(),
        CliCommand::Backfill(backfill) => backfill.run(),
        CliCommand::Query(query) => query.run(),
        CliCommand::Demo(demo) => demo.run(),
        CliCommand::Completions { shell } => print_completions(shell),
    };
    result.unwrap_or_else(|error| {
        for line in format!("recallmon: {error:#}").lines() {
            print_stderr(line);
        }
        ExitCode::from(EXIT_ERROR)
    })
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "recallmon", &mut script);
    print_stdout(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

/// Writes `text` to stdout. A broken pipe, as after `| head`, is not an error.
fn print_stdout(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Joins `lines`, each with its control characters escaped and a trailing newline.
fn escape_lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| escape_controls(&line) + "\n").collect()
}

/// Writes `line` to stderr with control characters escaped. Unlike `eprintln!`, it does not panic if stderr is closed.
fn print_stderr(line: &str) {
    writeln!(io::stderr(), "{}", escape_controls(line)).ok();
}
