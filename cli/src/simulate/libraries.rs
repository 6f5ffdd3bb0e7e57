//! Unpacks the simulated libraries under the names of NVIDIA's.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, process};

use anyhow::{Context, Result};

use crate::embedded::{self, Library};
use crate::embedded_library;

struct File {
    library: &'static Library,
    name: &'static str,
    links: &'static [&'static str],
}

static DRIVER: Library = embedded_library!("gpualloc_sim_driver");
static NVML: Library = embedded_library!("gpualloc_sim_nvml");

const NVML_FILE: &str = "libnvidia-ml.so.1";

static FILES: &[File] = &[
    File { library: &DRIVER, name: "libcuda.so.1", links: &["libcuda.so"] },
    File { library: &NVML, name: NVML_FILE, links: &["libnvidia-ml.so"] },
];

#[derive(Clone, Debug)]
pub struct Libraries {
    folder: PathBuf,
}

impl Libraries {
    pub fn unpack() -> Result<Self> {
        let mut hasher = DefaultHasher::new();
        for file in FILES {
            (file.library.hash, file.name, file.links).hash(&mut hasher);
        }
        let fill = |folder: &Path| {
            FILES.iter().try_for_each(|file| {
                embedded::place(&folder.join(file.name), file.library.bytes)?;
                file.links.iter().try_for_each(|name| link(file.name.as_ref(), &folder.join(name)))
            })
        };
        Ok(Self { folder: embedded::unpack(&format!("sim-{:016x}", hasher.finish()), fill)? })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn preloads(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// NVML shows the machine in whose folder it was opened.
    pub fn link_nvml(&self, machine: &Path) -> Result<PathBuf> {
        let path = machine.join(format!("libnvidia-ml-{}.so", NVML.hash));
        link(&self.folder.join(NVML_FILE), &path).map(|()| path)
    }
}

/// Replaces by rename, since another gpualloc may be using the link.
fn link(target: &Path, path: &Path) -> Result<()> {
    if fs::read_link(path).is_ok_and(|present| present == target) {
        return Ok(());
    }
    let draft = path.with_file_name(format!(".link-{}", process::id()));
    let _ = fs::remove_file(&draft);
    symlink(target, &draft)
        .and_then(|()| fs::rename(&draft, path))
        .with_context(|| format!("cannot make {}", path.display()))
}
