//! Finds the real cuDNN that the program would have loaded.

use std::path::{Path, PathBuf};
use std::{env, fs};

const FILE: &str = "libcudnn.so.9";
/// Where pip puts it, in the folder of packages.
const PACKAGE: &str = "nvidia/cudnn/lib";
/// From a framework's library up to the `lib` of a conda environment.
const FOLDERS_UP: usize = 5;

/// `ours` is the folder of the simulated libraries.
pub fn find(ours: &Path) -> Option<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let loaded = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    // Libraries are mapped downwards, so the framework's come before the system's.
    let libraries = loaded.filter(|path| path.to_string_lossy().contains(".so"));
    let mut near: Vec<&Path> = libraries.filter_map(Path::parent).collect();
    near.dedup();
    let near = near.iter().flat_map(|folder| folder.ancestors().take(FOLDERS_UP));
    let folders =
        near.clone().map(|folder| folder.join(PACKAGE)).chain(search_path(ours)).chain(near.map(PathBuf::from));
    // The simulator's own is a link to a file of another name.
    let is_real = |file: &PathBuf| file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(FILE));
    folders.filter_map(|folder| folder.join(FILE).canonicalize().ok()).find(is_real)
}

/// `LD_LIBRARY_PATH`, as it would be with no simulator.
pub fn search_path(ours: &Path) -> Vec<PathBuf> {
    env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default()).filter(|folder| folder != ours).collect()
}
