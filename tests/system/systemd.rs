//! The unit is valid, and its commands work. No systemd runs it here.

use std::process::Command;

use crate::repository::{read_file, read_with_replacements};
use crate::support::{CommandOutput, DaemonProcess, wait_until};

#[test]
#[ignore = "needs systemd-analyze"]
fn the_unit_is_valid_and_its_commands_start_reload_and_stop_the_daemon() {
    let directory = tempfile::tempdir().unwrap();
    let [unit_file, config_file, data] =
        ["recallmon.service", "recallmon.toml", "data"].map(|name| directory.path().join(name).display().to_string());
    let unit = read_with_replacements(
        "config/recallmon.service",
        &[
            ("/usr/local/bin/recallmon", env!("CARGO_BIN_EXE_recallmon")),
            ("/etc/recallmon/recallmon.toml", &config_file),
            ("/var/lib/recallmon", &data),
        ],
    );
    std::fs::write(&unit_file, &unit).unwrap();
    // An unknown key is only a warning.
    let verified = CommandOutput::from_command(Command::new("systemd-analyze").args(["verify", &unit_file]));
    assert!(verified.exit_code == 0 && !verified.stderr.contains("recallmon.service"), "{verified:?}");

    let parse_commands = |key: &'static str, main_pid: u32| {
        unit.lines().filter_map(move |line| line.strip_prefix(key)).map(move |line| {
            let line = line.replace("$MAINPID", &main_pid.to_string());
            let mut words = line.split_whitespace();
            let mut command = Command::new(words.next().unwrap());
            command.args(words);
            command
        })
    };
    let config = format!("listen = '127.0.0.1:0'\n{}", read_file("config/recallmon.toml"));
    std::fs::write(&config_file, &config).unwrap();
    let mut daemon = DaemonProcess::spawn(directory.path(), parse_commands("ExecStart=", 0).next().unwrap());
    let reload_with = |addition: &str| {
        std::fs::write(&config_file, format!("{config}\n{addition}")).unwrap();
        parse_commands("ExecReload=", daemon.process.id())
            .all(|mut command| CommandOutput::from_command(&mut command).exit_code == 0)
    };
    assert!(!reload_with("[model.second]\nhorizn = '1d'"));
    assert!(reload_with("[model.second]"));
    wait_until("the new model is exported", || {
        !daemon.scrape_metrics().select_values("support model=second").is_empty()
    });
    daemon.send_signal("TERM");
    assert!(daemon.process.wait().unwrap().success(), "`Restart=on-failure` would undo a stop");
}
