//! What becomes of the files that a protected program wrote.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpualloc_report::wording;
use walkdir::WalkDir;

use super::layer::Layer;
use super::places;
use crate::system::Destination;

const NAMES_SHOWN: usize = 3;

/// Saves the files that the list `outputs` names, and gives the lines to print. `temporary` is a moved `TMPDIR`.
pub fn conclude(layer: &Layer, outputs: &Path, temporary: &Path) -> Vec<String> {
    let listed = fs::read(outputs).unwrap_or_default();
    let outputs: BTreeSet<&Path> =
        listed.split(|&byte| byte == 0).map(|path| OsStr::from_bytes(path).as_ref()).collect();
    let (kept, mut lost): (Vec<_>, Vec<_>) = layer.written().into_iter().partition(|path| outputs.contains(&**path));
    let in_temporary = WalkDir::new(temporary).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    lost.extend(
        in_temporary.filter_map(|file| Some(Path::new("$TMPDIR").join(file.path().strip_prefix(temporary).ok()?))),
    );
    let errors = kept.iter().filter_map(|path| save(layer, path).err()).map(|error| format!("{error:#}"));
    errors.chain((!lost.is_empty()).then(|| thrown_away(&lost))).collect()
}

fn save(layer: &Layer, path: &Path) -> Result<()> {
    let content = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::read(layer.path_of(path)));
    Destination::prepare(path)?.write(&content.with_context(|| format!("cannot write {}", path.display()))?)
}

fn thrown_away(files: &[PathBuf]) -> String {
    let here = places::working_folder();
    let short = |path: &PathBuf| path.strip_prefix(&here).unwrap_or(path).display().to_string();
    // A cache's files have the longest names, and mean least to the user.
    let mut files: Vec<&PathBuf> = files.iter().collect();
    files.sort_by_key(|path| (!path.starts_with(&here), path.as_os_str().len()));
    let mut names: Vec<String> = files.iter().copied().take(NAMES_SHOWN).map(short).collect();
    names.extend((files.len() > NAMES_SHOWN).then(|| "…".to_owned()));
    let (count, were) = (wording::count(files.len(), "file"), if files.len() == 1 { "was" } else { "were" });
    format!("{count} that the program wrote {were} thrown away ({}); --no-protect keeps such files", names.join(", "))
}
