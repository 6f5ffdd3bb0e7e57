import json
import os
import re
import signal

import pytest
from harness import frameworks
from harness.binary import MIB
from harness.cache import ROOT
from harness.checks import assert_adds_up
from harness.frameworks import ON_GPU, WHERE, simulated, versions

EXAMPLE = ROOT / "examples" / "test-threads.py"
WORKLOADS = [
    "four_bytes",
    "three_mib",
    "reuse",
    "empty_cache",
    "reset_peak",
    "random_threads",
    "transformer",
    "data_loader",
    "profiled",
]


def devices_of(run):
    """Each workload's devices, as PyTorch's figures and as the report's."""
    accounts = frameworks.accounts(run)
    assert len(accounts) == len(run.report["processes"]), "a fork worker or the launcher is listed"
    assert run.report["complete"]
    for name, (account, process) in accounts.items():
        usages = {str(usage["ordinal"]): usage for usage in process["devices"]}
        assert account["devices"]
        for ordinal, expected in account["devices"].items():
            yield name, expected, usages[ordinal]


def assert_torch_layer(name, expected, usage):
    counter = usage["layers"]["torch"]
    counted = counter["live_bytes"], counter["peak_bytes"], counter["allocs"]
    assert counted == (expected["live"], expected["peak"], expected["allocs"]), name
    assert_adds_up(usage, "torch")
    assert_adds_up(usage, "driver")


def assert_pool(name, expected, usage):
    (pool,) = (library for library in usage["libraries"] if library["name"] == "libc10_cuda.so")
    assert pool["live_bytes"] == expected["reserved"], name
    # On a GPU, cuBLAS takes memory of its own.
    if not ON_GPU or usage["libraries"] == [pool]:
        assert usage["layers"]["driver"]["peak_bytes"] == expected["peak_reserved"], name


@versions("torch", "torch-old", "torch-full")
@pytest.mark.parametrize("flags, peaks", [([], [30]), pytest.param(["--two-devices"], [10, 20], marks=simulated)])
def test_the_example_agrees_with_what_it_prints(gpualloc, environment, flags, peaks):
    run = gpualloc.run(frameworks.python(environment), EXAMPLE, *flags, machine=WHERE)
    printed = [int(number) for number in re.findall(r"max_memory_allocated: (\d+)", run.stdout)]
    usages = run.process["devices"]
    assert [usage["layers"]["torch"]["peak_bytes"] for usage in usages] == printed == [peak * MIB for peak in peaks]
    threads = {row["name"]: row["layers"]["torch"]["peak_bytes"] for usage in usages for row in usage["threads"]}
    assert threads == {"small": 10 * MIB, "large": 20 * MIB}
    assert f"{peaks[0]}.0 MiB" in run.stderr


@versions("torch", "torch-old")
def test_every_workload_equals_pytorch_to_the_byte(gpualloc, environment):
    run = frameworks.run(gpualloc, environment, "torch_counts.py", *WORKLOADS)
    for name, expected, usage in devices_of(run):
        assert_torch_layer(name, expected, usage)
        assert_pool(name, expected, usage)
    (smallest,) = frameworks.accounts(run)["four_bytes"][1]["devices"]
    assert [smallest["layers"][layer]["peak_bytes"] for layer in ("torch", "driver")] == [512, 2 * MIB]


@versions("torch", "torch-old")
def test_expandable_segments_are_counted_through_virtual_memory(gpualloc, environment):
    env = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    run = frameworks.run(
        gpualloc, environment, "torch_counts.py", "empty_cache", "random_threads", "transformer", env=env
    )
    for name, expected, usage in devices_of(run):
        assert_torch_layer(name, expected, usage)
        assert_pool(name, expected, usage)


@simulated
@versions("torch", "torch-old")
def test_the_async_backend_shows_each_tensor_in_the_driver_layer(gpualloc, environment):
    env = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    run = frameworks.run(gpualloc, environment, "torch_counts.py", "three_mib", "empty_cache", "transformer", env=env)
    for name, expected, usage in devices_of(run):
        driver = usage["layers"]["driver"]
        # PyTorch reads the pool's counters here, which round each of the transformer's scalars up.
        rounding = 512 * (driver["allocs"] - driver["frees"]) if name == "transformer" else 0
        assert 0 <= expected["live"] - driver["live_bytes"] <= rounding, name
        assert 0 <= expected["peak"] - driver["peak_bytes"] <= rounding, name
        assert "torch" not in usage["layers"]
    assert "there is no torch layer" in run.stderr


@versions("torch")
def test_a_running_job_is_shown_and_a_killed_one_reported_in_full(gpualloc, environment):
    job = gpualloc.start_run(frameworks.python(environment), frameworks.SCRIPTS / "torch_waits.py", machine=WHERE)
    for size in (5 * MIB, 40 * MIB + 1):
        print(size, file=job.stdin, flush=True)
        expected = json.loads(job.stdout.readline())
        (live,) = json.loads(gpualloc("stats", expected["pid"], "--json").stdout)
        counter = live["processes"][0]["devices"][0]["layers"]["torch"]
        assert (counter["live_bytes"], counter["peak_bytes"]) == (expected["live"], expected["peak"])
        assert live["exit"] is None and live["processes"][0]["running"]

    os.kill(expected["pid"], signal.SIGKILL)
    assert job.wait(60) == -signal.SIGKILL
    report = gpualloc.report()
    assert report["exit"] == {"code": None, "signal": signal.SIGKILL} and report["complete"]
    (usage,) = report["processes"][0]["devices"]
    assert usage["layers"]["torch"] == counter
    assert_adds_up(usage, "torch")
    assert report["processes"][0]["peak_rss_bytes"] > 100 * MIB
