//! Reading, recording and comparing the lists of released names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::support::create_command;

/// If set, the path of a released binary whose names are added to the lists.
const RECORD_VARIABLE: &str = "RECALLMON_RECORD_INTERFACE";

pub type NameSet = BTreeSet<String>;

/// Returns the binary in [`RECORD_VARIABLE`] if that is set, else the binary of this build.
pub fn create_command_under_test() -> Command {
    env::var_os(RECORD_VARIABLE).map_or_else(create_command, Command::new)
}

pub fn resolve_repository_path(relative_path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative_path)
}

pub fn read_repository_file(relative_path: &str) -> String {
    fs::read_to_string(resolve_repository_path(relative_path)).unwrap()
}

/// Asserts that `observed` contains each line of `released/{file_name}`.
#[track_caller]
pub fn assert_contains_released_names(file_name: &str, observed: &NameSet) {
    let path = resolve_repository_path("tests/interface/released").join(file_name);
    let mut released: NameSet = fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
    if env::var_os(RECORD_VARIABLE).is_some() {
        released.extend(observed.iter().cloned());
        fs::write(&path, crate::support::join_lines(&released)).unwrap();
    }
    assert!(!released.is_empty(), "{file_name} is empty");
    let missing: Vec<&String> = released.difference(observed).collect();
    assert!(missing.is_empty(), "these names in {file_name} no longer exist: {missing:#?}");
}
