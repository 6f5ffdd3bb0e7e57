"""What a pool without a layer keeps is cache: neither a leak nor the context."""

import shutil
import sys

import pytest
from harness import environments, frameworks, programs
from harness.binary import GIB, MIB
from harness.tracking import build, finish, hear, sampled_stats


def breakdown_of(report):
    ((usage,),) = (process["devices"] for process in report["processes"])
    (breakdown,) = usage["breakdowns"]
    return breakdown, usage["layers"]["nvml"]["live_bytes"]


@pytest.mark.parametrize("case", ["kept", "trimmed", "destroyed", "released"])
def test_what_a_stream_ordered_pool_keeps_is_cache(gpualloc, case):
    process = gpualloc.start_run(build("stream_pools"), case)
    kept_bytes = hear(process)
    assert (kept_bytes > 0) == (case in ("kept", "trimmed"))
    breakdown, whole_bytes = breakdown_of(sampled_stats(gpualloc))
    assert (breakdown["in_use_bytes"], breakdown["cached_bytes"]) == (GIB, kept_bytes)
    # No call tells when a synchronisation has emptied a pool, so then the context is unknown.
    assert breakdown["unattributed_bytes"] == (None if case == "released" else whole_bytes - GIB - kept_bytes)
    finish(gpualloc, process)


def test_pytorch_on_the_drivers_pool_adds_up_and_its_pinned_memory_has_its_line(gpualloc):
    script = frameworks.SCRIPTS / "torch_other_pools.py"
    env = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    process = gpualloc.start_run(environments.python("torch"), script, env=env)
    account = hear(process)
    breakdown, whole_bytes = breakdown_of(sampled_stats(gpualloc))
    assert breakdown["in_use_bytes"] == account["allocated"]
    assert breakdown["cached_bytes"] == account["reserved"] - account["allocated"] > 0
    assert breakdown["unattributed_bytes"] == whole_bytes - account["reserved"]

    assert finish(gpualloc, process)["processes"][0]["layers"]["pinned"]["peak_bytes"] == account["pinned"] == 768 * MIB
    (site,) = (site for site in gpualloc.report()["processes"][0]["sites"] if site["largest"])
    assert site["largest"] == {"bytes": 256 * MIB, "shape": [18944, 3584], "dtype": "float16"}
    _, pinned = gpualloc("report", gpualloc.report_path).stdout.split("768 MiB pinned")
    assert f"768 MiB  {script.name}:{frameworks.line_of(script.name, 'pinned')}" in pinned


def numba(gpualloc, kept, status):
    command = environments.python("clients"), programs.path("tracking/numba_queue.py"), kept
    return gpualloc.run(*command, flags=["--max-leak", "0", "--max-leak", "pinned=0"], status=status)


def test_numbas_queue_of_frees_is_no_leak(gpualloc):
    run = numba(gpualloc, 0, status=0)
    assert run.printed == 6 and run.usage()["layers"]["driver"]["peak_bytes"] == 2000 * MIB
    assert "Never freed" not in run.stderr
    assert "not counted as a leak: 1.95 GiB in Numba's arrays, used or in its queue of frees" in run.stderr


def test_more_arrays_than_numba_queues_are_a_leak(gpualloc):
    assert "Never freed: 30.0 MiB" in numba(gpualloc, 30, status=123).stderr


@pytest.mark.parametrize(
    "path, title",
    [
        ("cupy_backends/cuda/api/runtime.cpython-311-x86_64-linux-gnu.so", "CuPy's pool"),
        ("librmm/lib64/librmm.so", "RMM's pool"),
        ("mine/runtime.cpython-311-x86_64-linux-gnu.so", None),
    ],
)
def test_the_pools_of_cupy_and_rmm_are_known_by_their_files(gpualloc, tmp_path, path, title):
    library = tmp_path / path
    library.parent.mkdir(parents=True)
    shutil.copy(build("pool_library", shared=True), library)
    load = f"import ctypes; ctypes.CDLL({str(library)!r})"
    run = gpualloc.run(sys.executable, "-c", load, flags=["--max-leak", "0"], status=0 if title else 123)
    (breakdown,) = run.usage()["breakdowns"]
    assert breakdown["other_libraries_bytes"] == (300 * MIB if title else 0)
    assert ("Never freed" in run.stderr) == (title is None)
    assert (f"300 MiB in {title}, used or cached" in run.stderr) == (title is not None)
