//! Builds the libraries that the binary carries inside it.
//!
//! Cargo cannot depend on a cdylib's file, so this runs a second cargo with a target folder of its own.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Each group is one build, so that the simulator's features never reach the injected library.
const GROUPS: &[&[&str]] = &[
    &["gpualloc-interpose"],
    &[
        "gpualloc-sim-driver",
        "gpualloc-sim-nccl",
        "gpualloc-sim-nvml",
        "gpualloc-sim-preload",
        "gpualloc-sim-runtime",
        "gpualloc-sim-runtime-12",
        "gpualloc-sim-stubs",
    ],
];

/// Folders that the groups are built from.
const SOURCES: &[&str] = &["account", "interpose", "model", "stats", "sim"];

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"));
    let target = variable("TARGET");
    if !(["x86_64-", "aarch64-"].iter().any(|start| target.starts_with(start)) && target.contains("-linux-gnu")) {
        println!(
            "cargo::error=gpualloc supports x86-64 and aarch64 Linux with glibc only, and this build is for {target}"
        );
        return;
    }
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("..");
    let out = PathBuf::from(variable("OUT_DIR"));
    // Several builds of the CLI (debug, release, clippy) can share the work by naming one folder.
    println!("cargo::rerun-if-env-changed=GPUALLOC_EMBEDDED_TARGET_DIR");
    let target_dir = env::var_os("GPUALLOC_EMBEDDED_TARGET_DIR").map_or_else(|| out.join("target"), PathBuf::from);

    for source in SOURCES.iter().chain(&["Cargo.toml"]) {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    for packages in GROUPS {
        build(&workspace, &target, &target_dir, packages);
        for package in *packages {
            let name = package.replace('-', "_");
            let built = target_dir.join(&target).join("embedded").join(format!("lib{name}.so"));
            let bytes = fs::read(&built).unwrap_or_else(|error| panic!("cannot read {}: {error}", built.display()));
            let mut hasher = DefaultHasher::new();
            hasher.write(&bytes);
            println!("cargo::rustc-env=HASH_{name}={:016x}", hasher.finish());
            fs::write(out.join(format!("lib{name}.so")), bytes).expect("cannot write to OUT_DIR");
        }
    }
}

fn build(workspace: &Path, target: &str, target_dir: &Path, packages: &[&str]) {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(workspace).args(["build", "--profile", "embedded", "--target", target]);
    cargo.arg("--target-dir").arg(target_dir);
    for package in packages {
        cargo.args(["--package", package]);
    }
    // Flags meant for the CLI (coverage, sanitizers, clippy) must not reach code that runs in other programs.
    for name in ["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CLIPPY_ARGS"] {
        cargo.env_remove(name);
    }
    // A C++ exception, such as PyTorch's out-of-memory, must be able to pass through a hook.
    cargo.env("RUSTFLAGS", "-Cforce-unwind-tables=yes");
    let status = cargo.status().expect("cannot start cargo");
    assert!(status.success(), "building {packages:?} failed");
}
