//! Where frameworks keep their downloads and compiled code.

use std::collections::VecDeque;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::places::entries;

/// Beyond this, a folder is linked as a whole, and so can only be read.
const MOST_LINKS: usize = 5000;

/// Where a cache is when its variable is not set.
enum Usually {
    InHome(&'static str),
    InCache(&'static str),
    /// Within another of these, or in the temporary folder.
    Elsewhere,
}

const CACHE_HOME: &str = "XDG_CACHE_HOME";
const CACHES: [(&str, Usually); 13] = [
    (CACHE_HOME, Usually::InHome(".cache")),
    ("HF_HOME", Usually::InCache("huggingface")),
    ("HF_HUB_CACHE", Usually::Elsewhere),
    ("HF_DATASETS_CACHE", Usually::Elsewhere),
    ("HUGGINGFACE_HUB_CACHE", Usually::Elsewhere),
    ("TRANSFORMERS_CACHE", Usually::Elsewhere),
    ("TORCH_HOME", Usually::InCache("torch")),
    ("TORCH_EXTENSIONS_DIR", Usually::Elsewhere),
    ("TORCHINDUCTOR_CACHE_DIR", Usually::InCache("torchinductor")),
    ("TRITON_CACHE_DIR", Usually::InHome(".triton/cache")),
    ("KERAS_HOME", Usually::InHome(".keras")),
    ("TFDS_DATA_DIR", Usually::InHome("tensorflow_datasets")),
    ("CUPY_CACHE_DIR", Usually::InHome(".cupy/kernel_cache")),
];

/// Each variable with the folder that it names or stands for.
fn located() -> impl Iterator<Item = (&'static str, PathBuf)> {
    let given = |name| env::var_os(name).and_then(|value| std::path::absolute(value).ok());
    let in_home = move |path| Some(given("HOME")?.join(path));
    let usual = move |usually: &Usually| match *usually {
        Usually::InHome(path) => in_home(path),
        Usually::InCache(path) => Some(given(CACHE_HOME).or_else(|| in_home(".cache"))?.join(path)),
        Usually::Elsewhere => None,
    };
    CACHES.iter().filter_map(move |(name, usually)| Some((*name, given(name).or_else(|| usual(usually))?)))
}

pub fn real_folders() -> impl Iterator<Item = PathBuf> {
    located().map(|(_, folder)| folder)
}

/// They lead a program to what [`mirror_into`] made in `folder`.
pub fn variables(folder: &Path) -> impl Iterator<Item = (&'static str, PathBuf)> {
    located().map(|(name, _)| (name, folder.join(name)))
}

/// Copies each cache's folders and links to its files, so that what is there is not fetched again.
pub fn mirror_into(folder: &Path) -> io::Result<()> {
    for (name, real) in located() {
        let (mut pending, mut left) = (VecDeque::from([(real, folder.join(name))]), MOST_LINKS);
        while let Some((real, copy)) = pending.pop_front() {
            let inside: Vec<PathBuf> = entries(&real).take(left + 1).collect();
            if inside.len() > left {
                fs::create_dir_all(folder)?;
                symlink(real, copy)?;
                continue;
            }
            left -= inside.len();
            fs::create_dir_all(&copy)?;
            for path in inside {
                let copy = copy.join(path.file_name().unwrap_or_default());
                if path.is_dir() {
                    pending.push_back((path, copy));
                // A lock is opened for writing, so the program must make its own.
                } else if path.extension().is_none_or(|extension| extension != "lock") {
                    symlink(path, copy)?;
                }
            }
        }
    }
    Ok(())
}
