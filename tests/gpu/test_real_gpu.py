"""What cannot be simulated. Only scripts/test-gpu collects it."""

import subprocess

import pytest
from harness import frameworks, programs, system
from harness.binary import MIB


@pytest.mark.parametrize("workload", ["cudnn", "cuda_graph", "compiled"])
def test_pytorch_is_unharmed_and_equalled_to_the_byte(gpualloc, workload):
    run = frameworks.run(gpualloc, "torch", programs.path("gpu/gpu_torch.py"), workload)
    expected, process = frameworks.accounts(run)[workload]
    usage = process["devices"][0]
    counter = usage["layers"]["torch"]
    assert (counter["live_bytes"], counter["peak_bytes"]) == (expected["live"], expected["peak"])
    assert {row["name"]: row["live_bytes"] for row in usage["libraries"]}["libc10_cuda.so"] == expected["reserved"]
    assert run.report["complete"]


def test_cupy_is_counted_through_its_static_runtime(gpualloc):
    run = frameworks.run(gpualloc, "cupy", programs.path("gpu/gpu_cupy.py"))
    assert run.usage()["layers"]["driver"]["peak_bytes"] == run.printed["taken"]


@pytest.mark.parametrize("flags", [[], ["-g"]], ids=["default", "-g"])
def test_an_nvcc_program_is_counted_through_its_static_runtime(gpualloc, tmp_path, flags):
    source, program = programs.path("gpu/kernel.cu"), tmp_path / "kernel"
    subprocess.run([system.program("nvcc"), *flags, "-arch=native", source, "-o", program], check=True, timeout=120)
    usage = gpualloc.run(program, machine=None).usage()
    driver = usage["layers"]["driver"]
    assert (driver["live_bytes"], driver["peak_bytes"]) == (5 * MIB, 70 * MIB)
    assert {(site["library"], site["stack"][0]["function"]) for site in usage["sites"]} == {("kernel", "main")}
