"""Finds and compiles the tests' programs, and gives the simulated machine without the tracker."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import environments, system
from harness.binary import MACHINE, Gpualloc
from harness.cache import ROOT, cached

RUN_FOLDER = "GPUALLOC_TEST_RUN_FOLDER"
TRACKER = "libgpualloc_interpose.so"


def path(name):
    """Where the program `AREA/FILE` is: in tests/AREA/programs. An absolute path stays as it is."""
    area, _, file = str(name).partition("/")
    return ROOT / "tests" / area / "programs" / file if area else Path(name)


def untracked_environment(gpualloc, machine=MACHINE):
    """The whole environment of a program on the test's simulated machine, with no tracker in it."""
    flags = "--quiet", "--simulate", machine, "--no-protect", "--network"
    listing = gpualloc("run", *flags, "--", "env", "-0").stdout
    env = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)
    preloads = env.get("LD_PRELOAD", "").replace(":", " ").split()
    env["LD_PRELOAD"] = ":".join(path for path in preloads if Path(path).name != TRACKER)
    # That run's job and scratch folder are gone.
    return {name: value for name, value in env.items() if name != "GPUALLOC_JOB" and "gpualloc-scratch-" not in value}


def run_untracked(gpualloc, program, *arguments, machine=MACHINE, env=None, **options):
    """Runs a program to its end on the simulated machine alone. The options are those of calling `gpualloc`."""
    return gpualloc(
        *arguments, binary=program, env={**untracked_environment(gpualloc, machine), **(env or {})}, **options
    )


@functools.cache
def run_folder():
    """A folder that lasts for one test run. Workers inherit it from the process that started them."""
    if RUN_FOLDER not in os.environ:
        os.environ[RUN_FOLDER] = tempfile.mkdtemp(prefix="gpualloc-programs-")
        atexit.register(shutil.rmtree, os.environ[RUN_FOLDER], ignore_errors=True)
    return Path(os.environ[RUN_FOLDER])


@functools.cache
def _scratch():
    return Path(tempfile.mkdtemp(dir=run_folder()))


@functools.cache
def simulated_libraries():
    """The folder that holds the simulated libcuda.so.1, libcudart.so.13 and the rest."""
    return Path(untracked_environment(Gpualloc(_scratch()))["LD_LIBRARY_PATH"].split(os.pathsep)[0])


@functools.cache
def tracker_library():
    preloads = Gpualloc(_scratch())("run", "--quiet", "--", "printenv", "LD_PRELOAD").stdout.strip().split(":")
    (library,) = (Path(path) for path in preloads if Path(path).name == TRACKER)
    return library


def headers(cuda=13):
    """The folder of NVIDIA's cuda.h. That of CUDA 13 also has all that cuda_runtime.h needs, and nvml.h."""
    return next(environments.site_packages(f"cuda{cuda}").glob("nvidia/*/include/cuda.h")).parent


def build(source, *flags, shared=False, driver=False, runtime=False, cuda=13, name=None):
    """The program, or with `shared` the library, made from `path(source)`. Each is made once in a test run.

    `driver` and `runtime` link it to the simulated ones, which it finds at run time only under `--simulate`.
    `flags` go to the compiler after the source, and `name` is the name of the file made.
    """
    libraries = ["libcuda.so.1"] * driver + [f"libcudart.so.{cuda}"] * runtime
    stem = Path(source).stem
    return _build(
        source, tuple(map(str, flags)), shared, tuple(libraries), cuda, name or (f"lib{stem}.so" if shared else stem)
    )


@functools.cache
def _build(source, flags, shared, libraries, cuda, name):
    command = [system.program("gcc" if source.endswith(".c") else "g++"), path(source)]
    command += ["-g", "-O1", "-Wall", "-Wno-deprecated-declarations", "-pthread", *["-shared", "-fPIC"] * shared]
    # CUDA 12's package lacks the crt folder, which comes from CUDA 13's.
    command += ["-isystem", headers(cuda), "-idirafter", headers(13), "-I", ROOT / "sim" / "include"]
    command += [*flags, *(f"-l:{library}" for library in libraries), "-ldl"]

    def make(folder):
        folder.mkdir()
        search = ["-L", simulated_libraries()] if libraries else []
        done = subprocess.run([*command, *search, "-o", folder / name], capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr

    return cached(name, repr(command), make, within=run_folder()) / name
