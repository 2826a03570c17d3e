//! Each top-level module imports only the layers that precede it in the crate's documentation.

use std::collections::BTreeSet;
use std::fs;

use walkdir::WalkDir;

use crate::names::{read_repository_file, resolve_repository_path};

/// Returns the layer names from the line of `src/lib.rs` that lists them, lowest first.
fn parse_layer_order(crate_root: &str) -> Vec<&str> {
    let line = crate_root.lines().find(|line| line.starts_with("//! `util`")).expect("src/lib.rs lists the layers");
    line.split('`').skip(1).step_by(2).collect()
}

/// Returns the first segment of each `crate::` path in `source`, outside comments.
fn find_imported_modules(source: &str) -> Vec<&str> {
    let code_lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code_lines.flat_map(|line| line.split("crate::").skip(1));
    paths.map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()).collect()
}

#[test]
fn no_module_imports_a_higher_layer() {
    let crate_root = read_repository_file("src/lib.rs");
    let layers = parse_layer_order(&crate_root);
    let declared_modules = crate_root.lines().filter_map(|line| line.strip_circumfix("mod ", ';'));
    assert_eq!(BTreeSet::from_iter(declared_modules), layers.iter().copied().collect(), "each module is a layer");

    let mut violations = BTreeSet::new();
    for (index, layer) in layers.iter().enumerate() {
        for entry in WalkDir::new(resolve_repository_path("src").join(layer)) {
            let path = entry.unwrap().into_path();
            if path.extension().is_none_or(|extension| extension != "rs") {
                continue;
            }
            let source = fs::read_to_string(&path).unwrap();
            // A grouped import, `crate::{a, b}`, has an empty first segment and is reported too.
            for module in find_imported_modules(&source) {
                if !layers[..=index].contains(&module) {
                    violations.insert(format!("{} imports crate::{module}", path.display()));
                }
            }
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}
