//! Unpacks the simulated libraries under the names of NVIDIA's.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, process};

use anyhow::{Context, Result};

use crate::embedded::Library;
use crate::{embedded, embedded_library};

static DRIVER: Library = embedded_library!("gpualloc_sim_driver");
static NCCL: Library = embedded_library!("gpualloc_sim_nccl");
static NVML: Library = embedded_library!("gpualloc_sim_nvml");
static PRELOAD: Library = embedded_library!("gpualloc_sim_preload");
static RUNTIME_12: Library = embedded_library!("gpualloc_sim_runtime_12");
static RUNTIME_13: Library = embedded_library!("gpualloc_sim_runtime");
static STUBS: Library = embedded_library!("gpualloc_sim_stubs");

const NVML_FILE: &str = "libnvidia-ml.so.1";
const PRELOAD_FILE: &str = "libgpualloc_sim_preload.so";

#[rustfmt::skip]
const STUBBED: &[&str] = &[
    "libcublas.so.12", "libcublas.so.13", "libcublasLt.so.12", "libcublasLt.so.13", "libcudnn.so.8", "libcudnn.so.9",
    "libcufft.so.11", "libcufft.so.12", "libcufile.so.0", "libcupti.so.12", "libcupti.so.13", "libcurand.so.10",
    "libcusolver.so.11", "libcusolver.so.12", "libcusparse.so.12", "libcusparseLt.so.0",
    "libnvrtc.so.12", "libnvrtc.so.13", "libnvshmem_host.so.3", "libnvToolsExt.so.1",
];

macro_rules! python_files {
    ($($path:literal),*) => { &[$(($path, include_str!(concat!("../../../sim/python/", $path)))),*] };
}

/// They go in the folder `python`, which the preloaded library puts on `PYTHONPATH`.
const PYTHON: &[(&str, &str)] = python_files![
    "sitecustomize.py",
    "gpualloc_sim/__init__.py",
    "gpualloc_sim/batches.py",
    "gpualloc_sim/caches.py",
    "gpualloc_sim/compiler.py",
    "gpualloc_sim/driver.py",
    "gpualloc_sim/formulas.py",
    "gpualloc_sim/guesses.py",
    "gpualloc_sim/loaders.py",
    "gpualloc_sim/marks.py",
    "gpualloc_sim/operators.py",
    "gpualloc_sim/reads.py",
    "gpualloc_sim/schedule.py",
    "gpualloc_sim/seen.py",
    "gpualloc_sim/shadows.py",
    "gpualloc_sim/shared_start.py",
    "gpualloc_sim/source.py",
    "gpualloc_sim/steps.py",
    "gpualloc_sim/trainers.py",
    "gpualloc_sim/values.py",
    "gpualloc_sim/vllm_engine.py",
    "gpualloc_sim/vllm_worker.py",
    "gpualloc_sim/weights.py",
    "gpualloc_sim/world.py",
    "gpualloc_sim/wrapping.py"
];

struct File {
    library: &'static Library,
    name: &'static str,
    links: &'static [&'static str],
}

// No runtime's file is called libcudart: if PyTorch finds that in its memory map, it loads NVIDIA's libraries by path.
static FILES: &[File] = &[
    File { library: &DRIVER, name: "libcuda.so.1", links: &["libcuda.so"] },
    File { library: &NCCL, name: "libnccl.so.2", links: &[] },
    File { library: &NVML, name: NVML_FILE, links: &["libnvidia-ml.so"] },
    File { library: &PRELOAD, name: PRELOAD_FILE, links: &[] },
    File { library: &RUNTIME_13, name: "runtime-13.so", links: &["libcudart.so.13", "libcudart.so"] },
    File { library: &RUNTIME_12, name: "runtime-12.so", links: &["libcudart.so.12"] },
    File { library: &STUBS, name: "stubs.so", links: STUBBED },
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
        PYTHON.hash(&mut hasher);
        let fill = |folder: &Path| {
            let python = folder.join("python");
            fs::create_dir_all(python.join("gpualloc_sim"))?;
            PYTHON.iter().try_for_each(|(path, text)| embedded::place(&python.join(path), text.as_bytes()))?;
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

    pub fn preload(&self) -> PathBuf {
        self.folder.join(PRELOAD_FILE)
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
