"""Whichever of the tracker's system calls or allocations fails, the program's results stay the same."""

import json
import re
from collections import defaultdict

import pytest
from harness import programs, system
from harness.checks import assert_counted, live_and_peak
from harness.tracking import build, plugin

#: A system call that is made more often than this fails in a few patterns, which together cover each of its uses.
MOST_TAKEN_SINGLY = 32


@pytest.fixture
def command():
    # The second's slots are sealed, so that the tracker must unprotect them to tell the two runtimes apart.
    return build("every_way", "-rdynamic"), plugin(1), plugin(2, "-Wl,-z,now,-z,relro")


@pytest.fixture
def results(gpualloc, command):
    return programs.run_untracked(gpualloc, *command).stdout.splitlines()[:-1]


def traced(gpualloc, *arguments):
    """The run, and each of its system calls: the name, the line, and whether the tracker made it, even through libc."""
    run = gpualloc.run(system.program("strace"), "--stack-traces", "-o", "trace", *arguments, status=None)
    calls = re.findall(r"^(\w+)(\(.*)\n((?: > .*\n)*)", (gpualloc.folder / "trace").read_text(), re.M)

    def is_trackers(stack):
        return programs.TRACKER in next((frame for frame in stack.splitlines() if "/libc.so" not in frame), "")

    return run, [(name, line, is_trackers(stack)) for name, line, stack in calls]


def trackers_calls(gpualloc, command):
    """For each system call that the tracker makes: its positions among those of that name."""
    made, positions = defaultdict(int), defaultdict(list)
    for name, _, is_trackers in traced(gpualloc, *command)[1]:
        made[name] += 1
        if is_trackers:
            positions[name].append(made[name])
    return positions


def assert_right_or_incomplete(run, must_be_complete):
    if must_be_complete or run.report["complete"]:
        assert_counted(run.report, run.printed)
        assert live_and_peak(run.report["devices"][0])[1] == run.printed["driver"][0][1]


@pytest.mark.parametrize("error", ["EINTR", "ENOMEM", "ENOSYS"])
def test_each_system_call_fails_in_turn(gpualloc, command, results, error):
    calls = trackers_calls(gpualloc, command)
    assert {"process_vm_readv", "gettid", "flock", "fallocate", "mmap", "mprotect", "madvise"} <= set(calls)
    failed = set()
    for name, positions in calls.items():
        for when in positions if len(positions) <= MOST_TAKEN_SINGLY else ["1+2", "2+2", "1+"]:
            print(f"{name} fails at {when}")
            run, made = traced(gpualloc, f"--trace={name}", f"--inject={name}:error={error}:when={when}", *command)
            # The tracker opens the ended child's file only if gpualloc has yet to remove it, which shifts later calls.
            if {is_trackers for _, line, is_trackers in made if "(INJECTED)" in line} in (set(), {False}):
                continue
            failed.add(name)
            assert run.status == 0 and run.stdout.splitlines()[:-1] == results
            assert_right_or_incomplete(run, name == "process_vm_readv" or (error == "EINTR" and when != "1+"))
    assert failed == set(calls)


def test_the_trackers_memory_runs_out_at_each_request_in_turn(gpualloc, command, results):
    requests = int(gpualloc.run(*command, flags=["--quiet"], env={"FAIL_FROM": "1000000"}).stderr.split()[-1])
    assert requests > 20
    script = f'for first in $(seq {requests}); do FAIL_FROM=$first "$@" || exit; done'
    run = gpualloc.run("sh", "-c", script, "sh", *command)
    assert [line for line in run.stdout.splitlines() if line[0] != "{"] == results * requests
    assert not run.report["complete"] and json.loads(run.stdout.splitlines()[-1])["driver"][0][0] > 0


def test_a_process_that_has_no_memory_for_its_counts_makes_the_report_incomplete(gpualloc, command):
    for first in 1, 3, 5:
        assert not gpualloc.run("env", f"FAIL_FROM={first}", *command).report["complete"]
