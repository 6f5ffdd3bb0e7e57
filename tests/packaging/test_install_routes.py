"""Each way to install gpualloc gives one that runs the main job, outside the checkout.

The routes build a copy of the working tree. To save time they leave the command itself unoptimised, and all but the
wheel take turns on one target folder, which starts with the dependencies that `cargo build --release` has compiled.
"""

import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
import tomllib
from harness import conda, environments, system
from harness.binary import MACHINE, MIB
from harness.cache import ROOT

TARGET = ROOT / "target" / "packaging"
UNOPTIMISED = [f"--config=profile.release.package.{name}.opt-level=0" for name in ("gpualloc", "gpualloc-report")]

# They wait for each other.
pytestmark = pytest.mark.timeout(1800)


def call(*command, cwd=None, **env):
    shared = dict(
        CARGO_TARGET_DIR=TARGET,
        GPUALLOC_EMBEDDED_TARGET_DIR=TARGET / "libraries",
        MATURIN_PEP517_ARGS=" ".join(UNOPTIMISED),
    )
    env = {name: str(value) for name, value in {**os.environ, **shared, **env}.items()}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=1500)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A repository that holds the working tree as its one commit."""
    git, copy = system.program("git"), tmp_path / "source"
    # Other workers make and rename files in the caches meanwhile.
    ignored = shutil.ignore_patterns(".git", "target", "dist", ".*_cache", "__pycache__", ".venv")
    shutil.copytree(ROOT, copy, ignore=ignored)
    call(git, "init", "--quiet", cwd=copy)
    call(git, "add", "--all", cwd=copy)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    call(git, *author, "commit", "--quiet", "--message=Copy", cwd=copy)
    return copy


@pytest.fixture
def locked_target():
    TARGET.mkdir(parents=True, exist_ok=True)
    with open(TARGET / "routes.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name in ("release", "libraries"):
            if (TARGET.parent / name).exists() and not (TARGET / name).exists():
                shutil.copytree(TARGET.parent / name, TARGET / name, symlinks=True)
        # Cargo goes by dates, and could take what another route built as up to date.
        for name in ("release", "libraries"):
            for record in list((TARGET / name).glob("**/.fingerprint/gpualloc-*")):
                shutil.rmtree(record)
        yield


def assert_runs_the_main_job(gpualloc, binary):
    example = shutil.copy(ROOT / "examples" / "test-threads.py", gpualloc.folder)
    # A cache of its own, so that the libraries are those inside this binary.
    cache = {"XDG_CACHE_HOME": str(gpualloc.folder / "cache")}
    run = gpualloc.run(environments.python("torch"), example, binary=binary, env=cache)
    own = int(re.search(r"max_memory_allocated: (\d+)", run.stdout)[1])
    assert run.usage()["layers"]["torch"]["peak_bytes"] == own == 30 * MIB

    command = ["fit", "--on", MACHINE, "--json", "--", environments.python("torch"), example]
    (card,) = json.loads(gpualloc(*command, binary=binary, env=cache).stdout)["cards"]
    assert card["fits"] and card["peak_bytes"] >= own


def pip_install(gpualloc, requirement):
    """Gives the bin folder of a new environment that has nothing else."""
    venv = gpualloc.folder / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    call(sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", "--no-cache-dir", requirement)
    return venv / "bin"


def assert_package_works(gpualloc, programs):
    """With its programs not on PATH, as in an environment that was never activated."""
    program = f"""if True:
        import ctypes, gpualloc, importlib.metadata, json
        with gpualloc.region("one") as region:
            ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t({2 * MIB}))
        gpualloc.synchronize()
        package = importlib.metadata.distribution("gpualloc")
        print(json.dumps(dict(
            peaks=[region.peak_bytes(), gpualloc.stats().device(0).layers["driver"].peak_bytes],
            picked=gpualloc.pick()[0].ordinal, requires=package.requires,
            plugins=[entry.value for entry in package.entry_points if entry.group == "pytest11"],
        )))
    """
    python = programs / "python"
    done = gpualloc("-m", "gpualloc", "run", "--simulate", MACHINE, "--", python, "-c", program, binary=python)
    expected = dict(peaks=[2 * MIB] * 2, picked=1, requires=None, plugins=["gpualloc.pytest_plugin"])
    assert json.loads(done.stdout) == expected


def newest_glibc(path):
    needs = call(system.program("readelf"), "--version-info", "--wide", path)
    assert not re.search(r"Name: GLIBC_\D", needs), needs
    return max((tuple(map(int, found.split("."))) for found in re.findall(r"Name: GLIBC_([\d.]+)", needs)), default=())


@pytest.mark.heavy
def test_the_wheel_runs_on_the_oldest_python_and_needs_no_newer_glibc_than_it_claims(gpualloc, source):
    # Another linker makes cargo build everything again, which is quickest in the dev profile.
    quick = dict(CARGO_TARGET_DIR=TARGET / "manylinux", CARGO_PROFILE_DEV_DEBUG="false", CARGO_INCREMENTAL=0)
    call(source / "scripts" / "wheel", "--profile", "dev", **quick)
    (wheel,) = (source / "dist").iterdir()
    assert set(wheel.stem.partition("-py3-none-")[2].split(".")) == {"manylinux2014_x86_64", "manylinux_2_17_x86_64"}
    assert "gpualloc/py.typed" in zipfile.ZipFile(wheel).namelist()
    shutil.move(wheel, gpualloc.folder)
    shutil.rmtree(source)

    oldest = conda.python("3.9")
    venv = gpualloc.folder / "venv"
    call(oldest, "-m", "venv", venv)
    call(venv / "bin" / "pip", "install", "--no-index", gpualloc.folder / wheel.name)
    assert_runs_the_main_job(gpualloc, venv / "bin" / "gpualloc")
    assert_package_works(gpualloc, venv / "bin")

    # Auditing a wheel cannot see inside the binary. The run above has unpacked what it carries.
    unpacked = {path.resolve() for path in (gpualloc.folder / "cache").rglob("*.so*")}
    assert {"libgpualloc_interpose.so", "libcuda.so.1", "libnvidia-ml.so.1"} <= {path.name for path in unpacked}
    needed = {path.name: newest_glibc(path) for path in [venv / "bin" / "gpualloc", *unpacked]}
    assert (2, 2, 5) <= max(needed.values()) <= (2, 17), needed


@pytest.mark.heavy
def test_the_source_distribution_builds(gpualloc, source, locked_target):
    call(environments.python("wheel").with_name("maturin"), "sdist", "--out", gpualloc.folder, cwd=source)
    shutil.rmtree(source)
    (archive,) = gpualloc.folder.glob("gpualloc-*.tar.gz")
    with tarfile.open(archive) as contents:
        assert any(name.endswith("/include/gpualloc.h") for name in contents.getnames())
    programs = pip_install(gpualloc, archive)
    assert_runs_the_main_job(gpualloc, programs / "gpualloc")
    assert_package_works(gpualloc, programs)


def test_pip_installs_from_a_git_url(gpualloc, source, locked_target):
    programs = pip_install(gpualloc, f"git+{source.as_uri()}")
    shutil.rmtree(source)
    assert_runs_the_main_job(gpualloc, programs / "gpualloc")
    assert_package_works(gpualloc, programs)


@pytest.mark.heavy
@pytest.mark.parametrize("route", ["path", "git"])
def test_cargo_installs_one_binary(gpualloc, source, locked_target, route):
    origin = ["--path", "cli"] if route == "path" else ["--git", source.as_uri()]
    call("cargo", "install", "--locked", *UNOPTIMISED, *origin, "--root", gpualloc.folder, cwd=source)
    shutil.rmtree(source)
    (binary,) = (gpualloc.folder / "bin").iterdir()
    assert_runs_the_main_job(gpualloc, binary)


@pytest.mark.heavy
def test_the_oldest_rust_that_is_promised_accepts_the_source(source):
    version = tomllib.loads((source / "Cargo.toml").read_text())["workspace"]["package"]["rust-version"]
    rust, target = conda.prefix("rust-oldest", f"rust={version}") / "bin", TARGET / "oldest"
    folders = dict(CARGO_TARGET_DIR=target, GPUALLOC_EMBEDDED_TARGET_DIR=target / "libraries")
    call(rust / "cargo", "check", "--locked", "--package=gpualloc", cwd=source, RUSTC=rust / "rustc", **folders)
    assert f"rustc {version}." in (target / ".rustc_info.json").read_text()


@pytest.mark.parametrize("target", ["riscv64gc-unknown-linux-gnu", "x86_64-unknown-linux-musl"])
def test_the_build_refuses_another_platform_by_name(tmp_path, target):
    call(system.program("rustc"), "--edition=2024", ROOT / "cli" / "build.rs", "-o", tmp_path / "build")
    (said,) = call(tmp_path / "build", TARGET=target).splitlines()
    assert said.startswith("cargo::error=") and "aarch64 Linux" in said and target in said
