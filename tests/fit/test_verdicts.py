"""A "yes" needs evidence, and a "no" says what would help."""

import json
import shlex
import sys

import pytest
from harness import environments, package, programs, system
from harness.binary import BINARY, GIB, MIB

LOOP = programs.path("fit/loop.py")
TAKE = """
import ctypes, os, sys, time
runtime, block = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p()
def take(mib, how=runtime.cudaMalloc):
    assert how(ctypes.byref(block), ctypes.c_size_t(mib << 20), 1) == 0
"""


@pytest.fixture
def fit(gpualloc):
    def fit(flags, *command, status=0, env=None):
        env = {"PYTHONPATH": str(package.SOURCE), **(env or {})}
        return gpualloc("fit", *flags.split(), "--", *command, status=status, env=env)

    return fit


def card(done):
    return json.loads(done.stdout)["cards"][0]


def plain(source):
    return sys.executable, "-c", TAKE + source


@pytest.mark.parametrize("ending", ["1 / 0", "os.kill(os.getpid(), 9)", "os._exit(3)"])
def test_a_shell_does_not_hide_a_crash(fit, ending):
    done = fit("--on 1GiB", "sh", "-c", shlex.join(plain(f"take(100); {ending}")) + " 2>&1 | tee log", status=125)
    assert "crashed or was killed" in done.stderr


def test_a_worker_that_ends_well_is_no_crash(fit):
    source = "from multiprocessing import Process; Process(target=take, args=[100]).start()"
    assert card(fit("--on 1GiB --json", *plain(source)))["verdict"] == "yes"


def test_a_process_that_has_not_begun_its_work_makes_it_unsure(fit):
    loading = shlex.join(plain("take(100); print(flush=True); time.sleep(600)"))
    done = fit("--on 1GiB --json --steps 5", "sh", "-c", f"{loading} | (read _; {sys.executable} {LOOP})", status=123)
    assert [reason["code"] for reason in card(done)["unsure"]] == ["still-starting"]


def test_an_optimizer_that_never_steps_makes_it_unsure(fit):
    source = "import torch; torch.optim.AdamW(torch.nn.Linear(8, 8, device='cuda').parameters())"
    assert "took no step" in fit("--on 1GiB", environments.python("torch"), "-c", source, status=123).stdout


def test_a_caught_failure_is_no_without_pytorchs_cache_too(fit):
    source = """import torch
try: torch.empty(1100 << 20, dtype=torch.uint8, device="cuda")
except RuntimeError: torch.empty(600 << 20, dtype=torch.uint8, device="cuda")"""
    env = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    done = fit("--on 1GiB --json", environments.python("torch"), "-c", source, status=124, env=env)
    assert [warning["code"] for warning in card(done)["warnings"]] == ["caught-out-of-memory"]


def test_managed_memory_counts(fit):
    command = plain("take(100); take(int(sys.argv[1]), runtime.cudaMallocManaged)")
    assert card(fit("--on 1GiB --json --margin 0", *command, "{}"))["largest"] == 1024 - 128 - 100
    assert card(fit("--on 1GiB --json", *command, "2000", status=123))["unsure"][0]["code"] == "paging"


@pytest.mark.parametrize("flags, free_mib", [("", 21), ("--margin 100MiB", 100), ("--margin 25%", 256)])
def test_the_margin_stays_free(fit, flags, free_mib):
    found = card(fit(f"--on 1GiB --json --steps 3 {flags}", sys.executable, LOOP, "--batch", "{}"))
    assert found["largest"] == 1024 - 128 - 100 - free_mib
    assert (found["total_bytes"], found["peak_bytes"]) == (GIB, GIB - free_mib * MIB)


def test_a_value_that_lowers_memory_gets_its_smallest(fit):
    found = card(fit("--on 1GiB --json --margin 0", *plain("take(8000 // int(sys.argv[1]))"), "{}"))
    assert (found["verdict"], found["largest"], found["smallest"]) == ("yes", None, 9)


def test_a_no_has_its_cause_and_the_smallest_card_that_fits(fit):
    answer = json.loads(fit("--on l4 --json", *plain("take(25_000)"), status=124).stdout)
    assert (answer["cards"][0]["cause"]["code"], answer["smallest_card"]) == ("size", "rtx5090")
    assert "No named card" in fit("--on l4", *plain("take(500_000)"), status=124).stdout


def test_a_larger_card_that_gives_no_answer_is_not_said_to_be_too_small(fit):
    command = plain("take(25_000); 1 / 0")
    text = fit("--on l4", *command, status=124).stdout
    assert "unsure whether a larger card" in text and "No named card" not in text
    assert json.loads(fit("--on l4 --json", *command, status=124).stdout)["smallest_card"] is None


def test_a_setting_that_would_help_is_tried(fit):
    source = """import torch
empty = lambda mib: torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
kept, fillers = [], []
for _ in range(6):
    empty(256); kept.append(empty(2)); fillers.append(empty(254))
fillers.clear(); empty(1024)"""
    text = fit("--on 2GiB", environments.python("torch"), "-c", source, status=124).stdout
    assert "with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True it fits" in text
    text = fit("--on 2GiB", environments.python("torch"), "-c", f"{source}; 1 / 0", status=124).stdout
    assert "expandable_segments:True it may fit" in text


def test_a_try_that_would_exhaust_the_host_is_ended(gpualloc):
    memory = gpualloc.folder / "meminfo"
    with open("/proc/meminfo") as real:
        memory.write_text("".join("MemAvailable: 1024 kB\n" if "MemAvailable" in line else line for line in real))
    fit = shlex.join([str(BINARY), "fit", "--no-protect", "--on", "1GiB", "--", *plain("take(1); time.sleep(600)")])
    script = f"mount --bind {memory} /proc/meminfo && exec {fit}"
    done = gpualloc("--mount", "--map-root-user", "sh", "-c", script, binary=system.program("unshare"), status=125)
    assert "of this host's memory and little was left" in done.stderr
