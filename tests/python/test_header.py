"""Regions from C, C++ and Rust."""

import json
import subprocess

import pytest
from harness import programs, system
from harness.binary import MIB
from harness.cache import ROOT

INCLUDE = ROOT / "include"
EXAMPLE_PEAKS = {"load": 64 * MIB, "solve": 256 * MIB}


def peaks(usage):
    return {region["name"]: region["layers"]["driver"]["peak_bytes"] for region in usage["regions"]}


@pytest.mark.parametrize("linking", [[], ["-fno-pie", "-no-pie"]], ids=["pie", "no-pie"])
def test_the_c_example_runs_with_and_without_the_tracker(gpualloc, linking):
    program = programs.build(str(ROOT / "examples" / "regions.c"), "-I", INCLUDE, *linking, runtime=True)
    run = gpualloc.run(program)
    assert peaks(run.usage()) == EXAMPLE_PEAKS and run.stdout == "solve peaked at 256 MiB\n"
    assert programs.run_untracked(gpualloc, program).stdout == "solve peaked at 0 MiB\n"


def test_a_cpp_region_ends_with_its_scope(gpualloc):
    program = programs.build("python/regions.cpp", "-I", INCLUDE, runtime=True, driver=True)
    run = gpualloc.run(program)
    assert run.printed["tracked"] and run.printed["peaks"] == [*run.printed["own"], 0]
    assert peaks(run.usage(1)) == {"outer": 24 * MIB, "inner": 8 * MIB}
    alone = json.loads(programs.run_untracked(gpualloc, program).stdout)
    assert not alone["tracked"] and alone["peaks"] == [0, 0, 0]


def test_the_rust_example_runs_with_and_without_the_tracker(gpualloc, tmp_path):
    program = tmp_path / "regions"
    command = [system.program("rustc"), "--edition=2024", "-Dwarnings", ROOT / "examples" / "regions.rs", "-o", program]
    command += ["-L", programs.simulated_libraries(), "-l", "dylib:+verbatim=libcudart.so.13"]
    subprocess.run(command, check=True, timeout=300)
    assert peaks(gpualloc.run(program).usage()) == EXAMPLE_PEAKS
    programs.run_untracked(gpualloc, program, status=0)


@pytest.mark.parametrize("flags", ["-xc -std=c99", "-xc++ -std=c++11", "-xc -std=c99 -U__linux__"])
def test_the_header_compiles_without_a_warning(flags):
    command = [system.program("g++"), *flags.split(), "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow"]
    command += ["-O2", "-S", "-o", "-", "-I", INCLUDE, "-"]
    source = '#include "gpualloc.h"\nint main(void) { return !gpualloc_region_peak_bytes(1, "driver", 0); }\n'
    done = subprocess.run(command, input=source, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
