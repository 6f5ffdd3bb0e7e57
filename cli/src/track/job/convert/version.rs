//! Reads a framework's version from the `version.py` that PyTorch and JAX's plugin keep near their libraries.

use std::fs;
use std::path::Path;

const LARGEST_FILE_BYTES: u64 = 1 << 20;

/// `library` is in its package's folder, or in a folder directly within it.
pub fn of_library(library: &Path) -> Option<String> {
    let is_small = |path: &Path| fs::metadata(path).is_ok_and(|one| one.is_file() && one.len() <= LARGEST_FILE_BYTES);
    let file = library.ancestors().skip(1).take(2).map(|folder| folder.join("version.py")).find(|one| is_small(one))?;
    fs::read_to_string(file).ok()?.lines().find_map(assigned_version).map(str::to_owned)
}

fn assigned_version(line: &str) -> Option<&str> {
    let value = line.strip_prefix("__version__ = ").or_else(|| line.strip_prefix("_version = "))?;
    value.strip_prefix(['"', '\''])?.split(['"', '\'']).next()
}
