//! No crate's top-level modules import each other in a circle.

mod imports;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use imports::Imports;
use serde_json::Value;

/// Such as `a -> b -> a`.
fn circle(imports: &Imports) -> Option<String> {
    fn from<'a>(imports: &'a Imports, module: &'a str, trail: &[&'a str]) -> Option<String> {
        let longer = [trail, &[module]].concat();
        match trail.iter().position(|earlier| *earlier == module) {
            Some(start) => Some(longer[start..].join(" -> ")),
            None => imports[module].iter().find_map(|next| from(imports, next, &longer)),
        }
    }
    imports.keys().find_map(|module| from(imports, module, &[]))
}

/// The `lib.rs` or `main.rs` of every crate of the workspace.
fn crate_roots() -> Vec<PathBuf> {
    let output = Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--format-version=1"]).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let targets = metadata["packages"].as_array().unwrap().iter().flat_map(|one| one["targets"].as_array().unwrap());
    let shipped =
        targets.filter(|target| !["test", "example", "custom-build"].map(Value::from).contains(&target["kind"][0]));
    shipped.map(|target| target["src_path"].as_str().unwrap().into()).collect()
}

#[test]
fn no_crate_has_a_circle() {
    let crates: Vec<_> = crate_roots().into_iter().map(|root| (imports::of_crate(&root), root)).collect();
    let (command, _) = crates.iter().find(|(_, root)| root.ends_with("cli/src/main.rs")).unwrap();
    assert!(command["commands"].contains("track"), "the imports were not found");
    let circles: Vec<_> = crates.iter().filter_map(|(imports, root)| Some((root, circle(imports)?))).collect();
    assert!(circles.is_empty(), "{circles:#?}");
}

/// In a crate where `a` uses `b`, and this is the source of a module within `b`.
fn circle_with(inner: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("b")).unwrap();
    let files = [
        ("lib.rs", "mod a; mod b; mod c { pub use crate::a::One; } pub use a::One as Renamed; pub use a::*;"),
        ("a.rs", "use crate::b; pub struct One; pub fn two() {} #[macro_export] macro_rules! three { () => {} }"),
        ("b/mod.rs", "mod inner;"),
        ("b/inner.rs", inner),
    ];
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    circle(&imports::of_crate(&folder.path().join("lib.rs")))
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    for inner in [
        "use crate::a::One;",
        "use crate::{b, a::{self as other}};",
        "use super::super::a;",
        "use crate::Renamed;",
        "use crate::three;",
        "fn f() { crate::two() }",
        "fn f(_: Vec<crate::a::One>) {}",
        "fn f() { println!(\"{:?}\", [crate::a::One]) }",
        "macro_rules! m { () => { $crate::a::two() } }",
        "use crate::*; fn f() { two() }",
    ] {
        assert_eq!(circle_with(inner).as_deref(), Some("a -> b -> a"), "{inner}");
    }
    assert_eq!(circle_with("use crate::c::One;").as_deref(), Some("a -> b -> c -> a"));
}

#[test]
fn what_only_looks_like_an_import_makes_no_circle() {
    for inner in ["// use crate::a;", "const TEXT: &str = \"crate::a\";", "use super::a;", "use other::a;"] {
        assert_eq!(circle_with(inner), None, "{inner}");
    }
}
