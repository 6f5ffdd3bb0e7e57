//! Where frameworks keep their downloads and their compiled code.

use std::env;
use std::path::PathBuf;

/// Each names a cache of compiled or tuned code. A simulated program gets empty ones, even when its other files are
/// real, because it tunes by times that mean nothing and compiles for a card that is not there.
pub const COMPILED: [&str; 10] = [
    "CUDA_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "DG_JIT_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
    "JAX_COMPILATION_CACHE_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
    "VLLM_CACHE_ROOT",
];

/// Each names a framework's folder of downloads, in which a file's name says what it holds. A folder of the script's own
/// does not count: it may have data that was cut to one try's length.
const DOWNLOADS: [&str; 8] = [
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "TRANSFORMERS_CACHE",
    "TORCH_HOME",
    "KERAS_HOME",
    "TFDS_DATA_DIR",
];
/// Where those are when their variables are not set.
const DOWNLOADS_IN_CACHE: [&str; 2] = ["huggingface", "torch"];
const DOWNLOADS_IN_HOME: [&str; 2] = [".keras", "tensorflow_datasets"];

pub fn download_folders() -> impl Iterator<Item = PathBuf> {
    let given = |name| env::var_os(name).and_then(|value| std::path::absolute(value).ok());
    let cache = given("XDG_CACHE_HOME").or_else(|| Some(given("HOME")?.join(".cache")));
    let in_cache = DOWNLOADS_IN_CACHE.into_iter().filter_map(move |name| Some(cache.as_ref()?.join(name)));
    let in_home = DOWNLOADS_IN_HOME.into_iter().filter_map(move |name| Some(given("HOME")?.join(name)));
    DOWNLOADS.into_iter().filter_map(given).chain(in_cache).chain(in_home)
}
