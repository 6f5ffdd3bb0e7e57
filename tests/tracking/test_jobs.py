"""Jobs of several processes: forks, ranks, devices, and the peak that they reach together."""

import os
import signal
import sys

import pytest
from harness.binary import MIB
from harness.checks import assert_counted, live_and_peak
from harness.processes import eventually, state_of
from harness.tracking import build, hear, run_both_ways, sampled_stats, script, stats

# Its parent never waits for it.
ZOMBIE = '("$0" mib=5 print raise=9 & exec "$0" hold)'
AWAIT_ZOMBIE = 'read -r _ pid _; until grep -q ") Z" /proc/${pid%,}/stat; do sleep 0.01; done'


def test_children_forked_while_threads_allocate_neither_hang_nor_show_their_parents_bytes(gpualloc):
    run = run_both_ways(gpualloc, build("forks"), peaks=False)
    assert live_and_peak(run.usage())[0] == 16 * MIB


def test_every_rank_under_a_launcher_is_listed_and_exec_ends_a_programs_bytes(gpualloc):
    launcher = 'for r in 0 1 2; do RANK=$r "$0" mib=$((r + 1)) & done; wait; RANK=3 "$0" mib=9 exec "$0" mib=4 check'
    run = gpualloc.start_run("sh", "-c", '"$@"; exit', "sh", *script(launcher))
    hear(run)
    report = stats(gpualloc)
    rows = [(row["rank"], row["running"], live_and_peak(row["devices"][0])[1] // MIB) for row in report["processes"]]
    assert rows == [(0, False, 1), (1, False, 2), (2, False, 3), (3, False, 9), (3, True, 4)]
    before, after = report["processes"][3:]
    assert before["pid"] == after["pid"] and before["id"] != after["id"]
    assert live_and_peak(report["devices"][0]) == [4 * MIB, 9 * MIB]


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ("", None),
        ("SLURM_PROCID=7", 7),
        ("PMIX_RANK=6", 6),
        ("PMI_RANK=5 SLURM_PROCID=0", 5),
        ("OMPI_COMM_WORLD_RANK=4 SLURM_PROCID=0", 4),
        ("RANK=3 LOCAL_RANK=1 OMPI_COMM_WORLD_RANK=0 SLURM_PROCID=0", 3),
        ("RANK=captain SLURM_PROCID=2", 2),
        ("RANK=-1", None),
        ("LOCAL_RANK=1 SLURM_PROCID=0", 1),
        ("LOCAL_RANK=1 SLURM_PROCID=5 SLURM_NTASKS=8 WORLD_SIZE=8", 5),
        ("LOCAL_RANK=1 NODE_RANK=2 WORLD_SIZE=12", None),
    ],
)
def test_the_rank_is_the_innermost_launchers(gpualloc, variables, rank):
    assert gpualloc.run("env", *variables.split(), build("steps"), "mib=1").process["rank"] == rank


@pytest.mark.parametrize("node", [0, 1])
@pytest.mark.parametrize("inherited", ["", "SLURM_PROCID=0", "SLURM_PROCID=$1 SLURM_NTASKS=2"])
def test_each_process_that_is_told_only_its_node_and_local_rank_has_its_own(gpualloc, node, inherited):
    variables = f"{inherited} NODE_RANK=$1 WORLD_SIZE=6 LOCAL_RANK=$local"
    run = gpualloc.run(*script(f'for local in 2 0 1; do {variables} "$0" mib=$((local + 1)); done'), node)
    found = [(process["rank"], live_and_peak(process["devices"][0])[1]) for process in run.report["processes"]]
    assert found == [(3 * node + local, (local + 1) * MIB) for local in range(3)]


def test_a_first_rank_that_uses_a_gpu_before_it_starts_the_others_has_its_rank(gpualloc):
    program = """
import ctypes, os, subprocess, sys
assert ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(ctypes.c_void_p()), 1) == 0
subprocess.run([sys.argv[1], "mib=1"], env={**os.environ, "NODE_RANK": "1", "LOCAL_RANK": "1"}, check=True)
"""
    run = gpualloc.run(sys.executable, "-c", program, build("steps"))
    assert [process["rank"] for process in run.report["processes"]] == [2, 3]


def test_devices_are_joined_by_uuid_whatever_each_process_calls_them(gpualloc):
    steps = (
        'CUDA_VISIBLE_DEVICES=1 "$0" mib=1 print hold & CUDA_VISIBLE_DEVICES=1,0 "$0" mib=2 device=1 mib=4 print hold'
    )
    run = gpualloc.start_run(*script(steps))
    hear(run), hear(run)
    devices = sampled_stats(gpualloc)["devices"]
    assert [(device["nvml_index"], live_and_peak(device)[1]) for device in devices] == [(0, 4 * MIB), (1, 3 * MIB)]


@pytest.mark.parametrize(
    ("steps", "peak_mib"),
    [
        ('"$0" mib=5; "$0" mib=3', 5),
        ('"$0" mib=5 raise=9; "$0" mib=3 mib=3', 6),
        (f'{ZOMBIE} | {{ {AWAIT_ZOMBIE}; "$0" mib=3 mib=3; kill -USR1 $$; }} & wait', 6),
        ('"$0" mib=5 print hold | { read -r; "$0" mib=3 mib=1; kill -USR1 $$; } & wait', 9),
        ('"$0" mib=5 free mib=1 print hold | { read -r; "$0" mib=6; kill -USR1 $$; } & wait', 7),
    ],
    ids=["in turn", "after a kill", "after a zombie", "together", "together after a free"],
)
def test_a_jobs_peak_is_what_its_processes_held_at_once(gpualloc, steps, peak_mib):
    run = gpualloc.start_run(*script("trap 'exit 0' USR1; " + steps))
    assert run.wait(timeout=120) == 0
    assert live_and_peak(gpualloc.report()["devices"][0])[1] == peak_mib * MIB


def test_processes_go_on_when_others_are_killed_or_stopped(gpualloc):
    steps = 'for n in $(seq 64); do "$0" mib=1 check mib=2 print hold <&0 & done; wait'
    run = gpualloc.start_run(*script(steps), machine="80GiB")
    pids = [hear(run)["pid"] for _ in range(64)]
    killed, stopped, going = pids[:16], pids[16:32], pids[32:]
    for victims, number, state in [(killed, signal.SIGKILL, "Z"), (stopped, signal.SIGSTOP, "T")]:
        for pid in victims:
            os.kill(pid, number)
            eventually(lambda pid=pid, state=state: state_of(pid) == state)
    run.stdin.close()
    counts = [hear(run) for _ in going]
    report = stats(gpualloc)
    for count in counts:
        assert_counted(report, count)
    rows = {row["pid"]: (row["running"], live_and_peak(row["devices"][0])[1]) for row in report["processes"]}
    assert {rows[pid] for pid in killed} == {(False, MIB)} and {rows[pid] for pid in stopped} == {(True, MIB)}
    assert live_and_peak(report["devices"][0]) == [(16 + 32 * 3) * MIB] * 2
