//! The `recallmon` command.

fn main() -> std::process::ExitCode {
    recallmon::main()
}
