"""Descendants that escape the tracker or outlive the command, and other processes that must not be taken for them."""

import os
from pathlib import Path

import pytest
from harness import programs, system
from harness.binary import BINARY, MIB
from harness.checks import codes
from harness.processes import eventually
from harness.tracking import build, finish, hear, resume, sampled_stats, script, stats

# The simulated driver is found without the tracker.
BARE = 'env -i LD_LIBRARY_PATH="$LD_LIBRARY_PATH" GPUALLOC_SIM_MACHINE="$GPUALLOC_SIM_MACHINE"'


def messages(report, code):
    return [warning["message"] for warning in report["warnings"] if warning["code"] == code]


@pytest.mark.parametrize(
    ("escape", "fault"),
    [
        (f'{BARE} "$0" device=1 mib=744 print hold', ""),
        (f'(setsid {BARE} "$0" device=1 mib=744 check <&0 &); exec sleep 600 >&- 2>&-', ""),
        (f'exec "$0" mib=1 exec {BARE} "$0" device=1 mib=744 print hold', ""),
        (f'{BARE} "$0" device=1 mib=744 print hold', "no-process-memory"),
    ],
    ids=["cleared environment", "double fork and new session", "exec of a tracked process", "no figure from NVML"],
)
def test_a_descendant_on_a_card_without_the_tracker_makes_the_report_incomplete(gpualloc, tmp_path, escape, fault):
    (tmp_path / "faults").write_text(fault)
    run = gpualloc.start_run(*script(escape), env={"GPUALLOC_SIM_FAULTS": str(tmp_path / "faults")})
    pid = hear(run)["pid"]
    held = "memory on GPU" if fault else "1000 MiB on GPU 1"
    eventually(lambda: f"steps (pid {pid}) held {held}" in "".join(messages(stats(gpualloc), "untracked-process")))
    run.terminate()
    run.wait(timeout=120)
    run.stdin.close()
    assert not gpualloc.report()["complete"] and len(messages(gpualloc.report(), "untracked-process")) == 1


def test_a_neighbour_and_a_child_from_before_gpualloc_raise_no_alarm(gpualloc):
    env = programs.untracked_environment(gpualloc)
    neighbour = gpualloc.start("mib=5", "print", "hold", binary=build("steps"), env=env)
    hear(neighbour)
    arguments = gpualloc.run_arguments([build("steps"), "mib=1", "check"])
    run = gpualloc.start(
        *script('"$0" mib=7 print hold 2>&- & exec "$@"')[1:], BINARY, *arguments, binary="bash", env=env
    )
    hear(run), hear(run)
    sampled_stats(gpualloc)
    resume(run)
    assert run.wait(timeout=120) == 0
    assert gpualloc.report()["complete"] and codes(gpualloc.report()) == set()


def test_a_host_pid_that_equals_a_descendants_in_a_container_raises_no_alarm(gpualloc, tmp_path):
    # The shell has loaded the driver and holds nothing, and NVML lists a neighbour of its number.
    steps = 'printf "pid-offset 4000000\\nprocess $$ 1000\\n" > new; mv new faults; "$0" mib=1 check; exit'
    unshare, *container = system.own_pids("--mount-proc")
    arguments = gpualloc.run_arguments(
        ["sh", "-c", 'LD_PRELOAD="$LD_PRELOAD:libcuda.so.1" exec "$@"', "sh", *script(steps)]
    )
    env = {"GPUALLOC_SIM_FAULTS": str(tmp_path / "faults")}
    run = gpualloc.start(*container, BINARY, *arguments, binary=unshare, env=env)
    hear(run)
    sampled_stats(gpualloc)
    report = finish(gpualloc, run)
    assert report["complete"] and codes(report) == set()


def test_a_tracked_process_in_a_pid_namespace_of_its_own_raises_no_alarm(gpualloc, tmp_path):
    # The simulator lists the number that the process knows itself by, and NVIDIA's driver the one outside.
    steps = 'read -r pid _ < /proc/self/stat; echo "process $pid 1000" > new; exec "$0" mib=1 check'
    run = gpualloc.start_run(*system.own_pids(), *script(steps), env={"GPUALLOC_SIM_FAULTS": str(tmp_path / "faults")})
    hear(run)
    (tmp_path / "new").rename(tmp_path / "faults")
    sampled_stats(gpualloc)
    report = finish(gpualloc, run)
    assert report["complete"], report["warnings"]


@pytest.mark.parametrize("first", ['"$0" mib=1', "true"])
def test_a_descendant_that_outlives_the_command_is_told_of_before_it_uses_cuda(gpualloc, first):
    run = gpualloc.start_run(*script(f'{first}; (setsid env -i cat <&0 & echo "$!")'))
    pid = int(run.stdout.readline())
    assert run.wait(timeout=120) == 0
    run.stdin.close()
    (message,) = messages(gpualloc.report(), "still-running")
    assert f"(pid {pid})" in message


def test_an_orphan_that_ends_leaves_no_zombie_and_its_status_is_not_the_commands(gpualloc):
    os.mkfifo(gpualloc.folder / "go")
    run = gpualloc.start_run(*script('("$0" mib=1 check exit=9 <&0 &); read -r < go'))
    pid = hear(run)["pid"]
    resume(run)
    eventually(lambda: not Path(f"/proc/{pid}").exists())
    (gpualloc.folder / "go").write_text("\n")
    report = finish(gpualloc, run)
    assert codes(report) == set() and report["devices"][0]["layers"]["driver"]["peak_bytes"] == MIB
