"""The simulated driver is as strict as cuda.h, and its NVML agrees with it."""

import json
import sys

import pytest
from harness import programs, symbols
from harness.binary import GIB, MIB

FIRST_BUS = 16


def strictness():
    return programs.build("simulate/strictness.c", driver=True)


@pytest.mark.parametrize(
    "case", ["lookup", "plain", "contexts", "pools", "mappings", "capture", "neighbours", "forked"]
)
def test_the_driver_keeps_the_rules_of_its_header(gpualloc, case):
    programs.run_untracked(gpualloc, strictness(), case)


def test_256_processes_and_a_million_blocks_from_64_threads_add_up(gpualloc):
    programs.run_untracked(gpualloc, strictness(), "crowd", machine="8x80GiB")


def test_no_two_exports_share_an_address():
    driver = programs.simulated_libraries() / "libcuda.so.1"
    listing = symbols.tool("nm", "--dynamic", "--defined-only", driver)
    addresses = [line.split()[0] for line in listing.splitlines()]
    assert len(set(addresses)) == len(addresses) > 100


@pytest.mark.parametrize(
    ("variables", "faults", "indexes"),
    [
        ({}, "", [0, 1, 2]),
        ({"CUDA_VISIBLE_DEVICES": "2,0"}, "", [2, 0]),
        ({"CUDA_VISIBLE_DEVICES": "1,7,0"}, "", [1]),
        ({"CUDA_VISIBLE_DEVICES": ""}, "", []),
        ({"CUDA_VISIBLE_DEVICES": "{uuids[2]},{uuids[1]:.10}"}, "", [2, 1]),
        ({}, "reversed", [2, 1, 0]),
        ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, "reversed", [0, 1, 2]),
        ({}, "lost@1", [0, 2]),
        ({}, "mig@1 2", [1]),
    ],
)
def test_a_process_sees_the_cards_that_its_environment_names(gpualloc, tmp_path, variables, faults, indexes):
    devices = json.loads(gpualloc("devices", "--json", "--simulate", "3x8GiB").stdout)["devices"]
    env = {name: value.format(uuids=[device["uuid"] for device in devices]) for name, value in variables.items()}
    (tmp_path / "faults").write_text(faults)
    env["GPUALLOC_SIM_FAULTS"] = str(tmp_path / "faults")
    buses = programs.run_untracked(gpualloc, strictness(), "buses", machine="3x8GiB", env=env).stdout.split()
    assert [int(bus) - FIRST_BUS for bus in buses] == indexes


@pytest.mark.parametrize("cuda", [12, 13])
def test_each_runtime_has_the_layouts_of_its_own_headers(gpualloc, cuda):
    program = programs.build("simulate/runtime.c", runtime=True, cuda=cuda)
    account = json.loads(programs.run_untracked(gpualloc, program).stdout)
    assert account == {
        "major": cuda,
        "total": 16 * GIB,
        "processors": 108,
        "bus": FIRST_BUS + 1,
        "pools": 1,
        "device": 1,
    }


HOLD = """
import ctypes, sys
runtime, block = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p()
print(runtime.cudaMalloc(ctypes.byref(block), ctypes.c_size_t(1 << 30)), flush=True)
sys.stdin.read()
"""


def test_nvml_shows_a_process_with_its_context_until_it_is_killed(gpualloc):
    def first_card():
        return json.loads(gpualloc("devices", "--json", "--simulate", "2x16g").stdout)["devices"][0]

    holder = gpualloc.start("-c", HOLD, binary=sys.executable, env=programs.untracked_environment(gpualloc))
    assert holder.stdout.readline() == "0\n"
    assert [(row["pid"], row["used_bytes"]) for row in first_card()["processes"]] == [(holder.pid, GIB + 256 * MIB)]
    holder.kill()
    holder.wait()
    assert first_card()["used_bytes"] == 0


def test_no_memory_of_the_program_passes_for_a_devices(gpualloc):
    assert gpualloc.run(programs.build("simulate/host_addresses.c", driver=True), status=None).status == 0
