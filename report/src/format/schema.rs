//! Keeps `docs/report.schema.json` equal to the types.

use std::{env, fs};

use schemars::generate::SchemaSettings;

#[test]
fn the_published_schema_is_current() {
    let schema = SchemaSettings::draft2020_12().into_generator().into_root_schema_for::<super::Report>();
    let current = serde_json::to_string_pretty(&schema).unwrap() + "\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/report.schema.json");
    if env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(path, &current).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == current, "run: UPDATE_SCHEMA=1 cargo test schema");
}
