"""`--simulate` as a user meets it."""

import json
import sys

import pytest
from harness import programs
from harness.binary import BINARY, GIB, MIB


@pytest.mark.parametrize(
    ("steps", "values", "warned"),
    [(["read", "launch"], ["7"], False), (["launch", "read"], ["0"], True)],
)
def test_a_run_is_warned_only_if_it_reads_what_no_kernel_computed(gpualloc, steps, values, warned):
    run = gpualloc.run(programs.build("simulate/read_back.c", driver=True), *steps)
    assert run.stdout.split() == values
    assert ("uncomputed-read" in run.warnings) == warned


def test_a_command_inside_a_simulated_run_sees_that_machine_and_says_so(gpualloc):
    shown = json.loads(gpualloc.run(BINARY, "devices", "--json", machine="3x24GiB").stdout)
    assert shown["simulated"]
    assert [device["total_bytes"] for device in shown["devices"]] == [24 * GIB] * 3


def test_the_flag_of_an_inner_command_names_another_machine(gpualloc):
    shown = json.loads(gpualloc.run(BINARY, "devices", "--json", "--simulate", "8GiB").stdout)
    assert [device["total_bytes"] for device in shown["devices"]] == [8 * GIB]


def test_a_script_that_replaces_the_library_path_stays_on_the_simulated_machine(gpualloc):
    load = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    assert gpualloc.run("env", "LD_LIBRARY_PATH=/nowhere", sys.executable, "-c", load).stdout == "0\n"


@pytest.mark.parametrize(
    ("value", "advice"),
    [("2x80", "80MiB"), ("0x8G", "2x80GiB"), ("2x2TiB", "1TiB"), ("2xA100", "a100-40gb or a100-80gb")],
)
def test_an_impossible_machine_is_refused_in_one_line(gpualloc, value, advice):
    (line,) = gpualloc("devices", "--simulate", value, status=2).stderr.splitlines()
    assert advice in line


def test_a_named_card_has_its_real_name_and_offers_less_than_its_board_holds(gpualloc):
    devices = json.loads(gpualloc("devices", "--json", "--simulate", "2 x NVIDIA L4").stdout)["devices"]
    assert [(device["name"], device["total_bytes"], device["free_bytes"]) for device in devices] == [
        ("NVIDIA L4", 23034 * MIB, 22558 * MIB)
    ] * 2


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--world", "8", "--", "true"], "--simulate h100"),
        (["--world", "8", "--simulate", "l4", "--", "python", "-m", "torch.distributed.run"], "python train.py"),
    ],
)
def test_a_world_needs_a_simulated_machine_and_no_launcher(gpualloc, arguments, advice):
    assert advice in gpualloc("run", *arguments, status=2).stderr
