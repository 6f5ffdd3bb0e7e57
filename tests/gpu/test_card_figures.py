"""NVML's figures and a refused allocation, against what the driver and NVML tell the program itself."""

import sys

import pytest
from harness import frameworks, programs
from harness.binary import BINARY
from harness.cache import ROOT


def workload(gpualloc, name):
    script = programs.path("gpu/gpu_workloads.py")
    run = gpualloc.run(sys.executable, script, "ctypes", name, machine=frameworks.WHERE)
    figures, process = frameworks.accounts(run)[name]
    assert "error" not in figures
    return run, figures, process["devices"][0]


def test_the_nvml_layer_is_what_nvml_tells_the_process(gpualloc):
    run, figures, usage = workload(gpualloc, "rounding")
    listed = figures["NVML's own figure at the end_bytes"]
    if listed is None:
        pytest.skip("NVML's PIDs are not this container's")
    assert usage["layers"]["nvml"]["peak_bytes"] == listed > usage["layers"]["driver"]["peak_bytes"]
    assert run.report["complete"]


def test_a_refused_allocation_is_recorded_with_its_size_and_what_was_held(gpualloc):
    run, figures, usage = workload(gpualloc, "driver_out_of_memory")
    (failure,) = usage["failures"]
    assert (failure["requested_bytes"], failure["live_bytes"]) == (figures["refused_bytes"], figures["held_bytes"])
    assert "out-of-memory" in run.warnings


@frameworks.simulated
def test_the_script_compares_two_cards_and_goes_on_after_a_failed_step(gpualloc, tmp_path):
    binary = tmp_path / "gpualloc"
    binary.write_text(f'#!/bin/sh\n[ "$1" != doctor ] && exec "{BINARY}" "$@"\n')
    binary.chmod(0o755)
    script, env = ROOT / "scripts" / "test-gpu", {"PYTHON": sys.executable}
    lines = gpualloc("--simulate", "2x4GiB", binary, binary=script, env=env, status=1).stdout.splitlines()
    assert lines[-1] == "Failed: doctor"
    (card,) = (line.split()[-3:] for line in lines if "card as CUDA sees it" in line)
    assert card[0] == card[1] and card[2] == "+0.00" and 3500 < float(card[0]) <= 4096
