//! Whose code a frame is in, as far as its file tells.

use crate::format::Frame;

/// The tracker makes up a frame with this file for a node of the autograd graph.
const BACKWARD_PASS_FILE: &str = "<backward pass>";
/// And one with this for what a JAX executable holds.
const JAX_FILE: &str = "<JAX>";

/// What comes just before a package's name in the path of its files.
const PACKAGE_FOLDERS: &[&str] = &["site-packages/", "dist-packages/", "/huggingface/modules/"];
/// The packages whose frames only say that a tensor was made, not what for.
const FRAMEWORK_PACKAGES: &[&str] = &["torch", "tensorflow", "jax"];
const PYTHON_LIBRARY_PATHS: &[&str] = &["/lib/python3", "/lib64/python3", "<frozen "];
const GENERATED_PATHS: &[&str] =
    &["<eval_with_key>", "/torchinductor_", "/torch_compile_cache/", "/__autograph_generated_file", "/.triton/cache/"];
const TOOLCHAIN_PATHS: &[&str] = &[
    "/rustc/",
    "/rustlib/",
    "/registry/src/",
    "/git/checkouts/",
    "/usr/include/",
    "/usr/lib/gcc/",
    "/include/c++/",
    "/usr/local/cuda",
    "/targets/x86_64-linux/include/",
    "/targets/sbsa-linux/include/",
    "/sysdeps/",
    "/nptl/",
    "/csu/",
    "/gpualloc.h",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    User,
    /// Installed Python code whose frames say what a tensor is for.
    Package,
    Framework,
    PythonLibrary,
    /// Written by a compiler while the program ran, under a name that differs from run to run.
    Generated,
    BackwardPass,
    JaxExecutable,
    /// Native code from a toolchain, a registry, or a library without line numbers.
    Native,
}

impl Origin {
    pub fn of(frame: &Frame) -> Self {
        let Some(file) = frame.file.as_deref() else { return Self::Native };
        let has_any = |parts: &[&str]| parts.iter().any(|part| file.contains(part));
        let package = package_of(file);
        match package {
            _ if frame.library.is_some() => {
                let is_foreign = package.is_some() || has_any(TOOLCHAIN_PATHS) || has_any(GENERATED_PATHS);
                if frame.line.is_none() || is_foreign { Self::Native } else { Self::User }
            }
            _ if file == BACKWARD_PASS_FILE => Self::BackwardPass,
            _ if file == JAX_FILE => Self::JaxExecutable,
            _ if has_any(GENERATED_PATHS) || is_inductors(file) => Self::Generated,
            // Unlike the rest of PyTorch, its optimizers do say what a tensor is for.
            Some(_) if file.contains("/torch/optim/") => Self::Package,
            Some(package) if FRAMEWORK_PACKAGES.contains(&package) => Self::Framework,
            Some(_) => Self::Package,
            None if has_any(PYTHON_LIBRARY_PATHS) => Self::PythonLibrary,
            None => Self::User,
        }
    }
}

pub fn is_users(frame: &Frame) -> bool {
    Origin::of(frame) == Origin::User
}

pub fn passes_through(stack: &[Frame], path: &str) -> bool {
    stack.iter().any(|frame| frame.file.as_deref().is_some_and(|file| file.contains(path)))
}

/// The innermost function that the user's code reached in a package. A framework's own internals do not count.
pub fn package_function(stack: &[Frame]) -> Option<&str> {
    let mut inside = stack.iter().take_while(|frame| !is_users(frame));
    inside.find(|frame| Origin::of(frame) == Origin::Package)?.function.as_deref()
}

pub fn package_of(file: &str) -> Option<&str> {
    within_packages(file)?.split('/').next()
}

/// The part of an installed file's path that starts with its package.
pub fn within_packages(file: &str) -> Option<&str> {
    PACKAGE_FOLDERS.iter().find_map(|folder| Some(file.rsplit_once(folder)?.1))
}

/// Its cache can be in any folder. Each file is named by `c` and a hash, in a folder named by the hash's start.
fn is_inductors(file: &str) -> bool {
    const HASH_CHARACTERS: usize = 51;
    let mut parts = file.rsplit('/');
    let hash = parts.next().and_then(|name| name.strip_prefix('c')?.strip_suffix(".py"));
    let hash =
        hash.filter(|hash| hash.len() == HASH_CHARACTERS && hash.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    hash.is_some_and(|hash| parts.next() == Some(&hash[..2]))
}

/// Whether a stack is of a thread that a Python program started for work of its own: not its main thread, and not one
/// that a package runs by itself, as PyTorch does for the backward pass and Transformers to load weights.
pub fn is_on_programs_thread(stack: &[Frame]) -> bool {
    /// The tracker keeps this many frames of a stack, so the start of a longer one is not known.
    const MOST_FRAMES: usize = 128;
    let Some(start) = stack.last().filter(|start| start.library.is_none() && stack.len() < MOST_FRAMES) else {
        return false;
    };
    let is_main = matches!(start.function.as_deref(), Some("<module>" | "_run_module_as_main" | "spawn_main"));
    let has = |origin| stack.iter().any(|frame| Origin::of(frame) == origin);
    match Origin::of(start) {
        Origin::User => !is_main && !has(Origin::BackwardPass),
        Origin::PythonLibrary => !is_main && (has(Origin::User) || !has(Origin::Package)),
        _ => false,
    }
}

/// Splits a stack into the frames within its outermost call of a PyTorch module, and those outside that.
pub fn split_at_model(stack: &[Frame]) -> (&[Frame], &[Frame]) {
    let is_module =
        |frame: &Frame| frame.file.as_deref().is_some_and(|file| file.ends_with("/torch/nn/modules/module.py"));
    stack.split_at(stack.iter().rposition(is_module).map_or(0, |outermost| outermost + 1))
}
