"""Real clients of the driver, on the simulator."""

import subprocess

from harness import environments, programs, system
from harness.binary import MIB
from harness.cache import ROOT
from harness.checks import assert_adds_up, assert_counted, live_and_peak


def client(gpualloc, name):
    script = programs.path(f"tracking/{name}")
    run = gpualloc.run(environments.python("clients"), "-B", script)
    assert_counted(run.report, run.printed)
    assert all(any(frame["file"] == str(script) for frame in site["stack"]) for site in run.usage()["sites"])
    return run


def test_cuda_bindings_is_counted(gpualloc):
    assert live_and_peak(client(gpualloc, "bindings_client.py").usage(0))[0] == 2 * MIB


def test_numba_is_counted(gpualloc):
    assert live_and_peak(client(gpualloc, "numba_client.py").usage()) == [4 * MIB, 7 * MIB]


def test_each_thread_of_the_cudarc_example_has_the_peak_that_it_printed(gpualloc):
    # This builds the examples too, and has nothing left to do after the unit tests.
    command = [system.program("cargo"), "test", "--workspace", "--no-run"]
    subprocess.run(command, cwd=ROOT, check=True, timeout=800)
    run = gpualloc.run(ROOT / "target" / "debug" / "examples" / "threads")
    rows = [(usage["ordinal"], thread) for usage in run.process["devices"] for thread in usage["threads"]]
    found = [f"{thread['name']} held {live_and_peak(thread)[1] // MIB} MiB" for _, thread in rows]
    assert sorted(found) == sorted(run.stdout.splitlines()) and len(found) == 4
    assert all(thread["name"].endswith(f"-{ordinal}") and live_and_peak(thread)[0] == 0 for ordinal, thread in rows)
    assert_adds_up(run.process)
