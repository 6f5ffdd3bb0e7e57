"""Any pool can become a layer."""

import sys

import pytest
from harness import environments, package, programs
from harness.binary import MIB
from harness.cache import ROOT

STARTS_CUDA = "import ctypes, gpualloc; ctypes.CDLL('libcuda.so.1').cuInit(0)\n"


@pytest.fixture
def pool():
    return programs.build("python/own_pool.c", "-g", f"-I{ROOT / 'include'}", runtime=True)


def test_a_pool_in_c_has_its_peak_its_sites_and_its_cache(gpualloc, pool):
    run = gpualloc.run(pool, 0, flags=["--budget", "arena=8MiB", "--max-leak", "arena=0", "--max-growth", "0"])
    usage = run.usage()
    assert (usage["layers"]["arena"]["peak_bytes"], usage["layers"]["arena"]["allocs"]) == (8 * MIB, 30)
    (breakdown,) = usage["breakdowns"]
    assert (breakdown["layer"], breakdown["in_use_bytes"], breakdown["cached_bytes"]) == ("arena", 8 * MIB, 56 * MIB)
    (site,) = (site for site in usage["sites"] if site["layer"] == "arena")
    assert [frame["function"] for frame in site["stack"]][:3] == ["gpualloc_pool_allocated", "take", "main"]
    assert "own_pool.c:11" in run.stderr


@pytest.mark.parametrize("gate", ["--budget arena=20MiB", "--max-leak arena=1MiB", "--max-growth 10MiB"])
def test_gates_see_a_leak_within_it(gpualloc, pool, gate):
    assert "is broken" in gpualloc.run(pool, 30, flags=gate.split(), status=123).stderr


def test_the_calls_do_nothing_untracked(gpualloc, pool):
    programs.run_untracked(gpualloc, pool, 30)
    source = "import gpualloc as g; g.pool_allocated('a', 0, 1, 1); g.pool_freed('a', 0, 1)"
    source += "; g.track_cupy(); g.track_rmm()"
    gpualloc("-c", source, binary=sys.executable, env={"PYTHONPATH": str(package.SOURCE)})


def test_a_pool_in_python_has_regions_and_a_name_that_cannot_serve_is_said(gpualloc):
    source = """with gpualloc.region("r") as region:
    for number, name in enumerate(["a", "b", "torch", "a b", "c", "d", "fifth"], 1):
        gpualloc.pool_allocated(name, 1, 4096, number)
print(region.peak_bytes("b"))"""
    run = gpualloc.run(sys.executable, "-c", STARTS_CUDA + source, env={"PYTHONPATH": str(package.SOURCE)})
    peaks = {name: layer["peak_bytes"] for name, layer in run.usage(1)["layers"].items() if name != "nvml"}
    assert (run.printed, peaks) == (2, {"a": 1, "b": 2, "c": 5, "d": 6})
    assert "the pool 'torch' is not counted" in run.stderr


@pytest.mark.parametrize("library", ["cupy", "rmm"])
def test_cupy_and_rmm_report_the_blocks_of_a_made_up_allocator(gpualloc, library):
    script = f"{STARTS_CUDA}exec(open('{programs.path('python/other_pools.py')}').read())"
    command = environments.python("pools"), "-c", script, library, "made-up"
    run = gpualloc.run(*command, env={"PYTHONPATH": str(package.SOURCE)})
    figures = {name.rpartition("/")[2]: size for name, size in run.printed.items() if f"/{library}/" in name}
    assert figures == {"live_bytes": 5 * MIB, "peak_bytes": 8 * MIB}
