"""What the summary says, and leaves unsaid, about made-up reports."""

import fcntl
import os
import pty
import re
import struct
import termios

import pytest
from harness.binary import GIB, MIB
from harness.reports import counter, failure, frame, pool, process, report, save, site, torch_usage, usage

LEAK = site(5 * MIB, frame("/src/leak.c", 12, "grow", "leak"), layer="driver", library="leak", live=5 * MIB)


def warning(code, message, owner=None):
    return dict(code=code, message=message, process=owner)


def jax_usage(peak, took, gpu=0):
    used = usage(pool(took, "xla_cuda_plugin.so"), gpu=gpu)
    used["layers"]["jax"] = counter(peak, limit_bytes=took)
    return used


def test_a_run_without_cuda_is_one_line(show):
    text = show(report(warnings=[warning("no-cuda-activity", "nothing used CUDA")])).stdout
    assert text == "gpualloc: python train.py exited 0 after 3.0s; no CUDA use was seen\n"


def test_a_run_that_could_not_be_counted_is_not_said_to_have_left_cuda_unused(show):
    text = show({**report(warnings=[warning("state-unavailable", "the folder was full")]), "complete": False}).stdout
    assert text.splitlines()[0].endswith("; nothing could be counted") and "no CUDA use" not in text


@pytest.mark.parametrize(
    "change, words",
    [
        (dict(simulated=True), "simulated"),
        (dict(exit=None), "still running"),
        (dict(exit=dict(code=None, signal=9)), "killed by SIGKILL"),
        (dict(complete=False), "Incomplete"),
    ],
)
def test_what_limits_the_figures_is_said_first(show, change, words):
    assert words not in show(report(process(torch_usage(GIB)))).stdout
    assert words in show(report(process(torch_usage(GIB)), **change)).stdout.split("\n\n")[0]


def test_sites_are_grouped_by_the_users_own_line(show):
    own = frame("/project/train.py", 41, "step")
    inner = [frame(f"/env/site-packages/llm/{name}.py", 3, name) for name in ("mlp", "norm")]
    text = show(report(process(usage(site(3 * GIB, inner[0], own), site(GIB, inner[1], own), pool(4 * GIB))))).stdout
    assert re.search(r"4.00 GiB +train.py:41 +step\n +3.00 GiB +└ llm/mlp.py:3 +mlp\n +1.00 GiB +└ llm/norm.py:3", text)


def test_threads_regions_pinned_memory_and_the_breakdown_are_shown(show):
    threads = [dict(tid=tid, name=f"worker-{tid}", layers={"torch": counter(tid * MIB)}) for tid in (10, 20)]
    regions = [dict(name="forward", count=3, layers={"torch": dict(peak_bytes=25 * MIB)})]
    terms = dict(in_use_bytes=30 * MIB, cached_bytes=2 * MIB, other_libraries_bytes=MIB, unattributed_bytes=GIB)
    breakdown = dict(terms, layer="torch", other_libraries=[dict(name="libnccl.so.2", bytes=MIB)])
    used = torch_usage(30 * MIB, threads=threads, regions=regions, breakdowns=[breakdown])
    text = show(report(process(used, layers={"pinned": counter(7 * MIB)}))).stdout
    assert "30.0 MiB in use + 2.00 MiB cached + 1.00 MiB other libraries (libnccl.so.2) + 1.00 GiB context" in text
    assert re.search(r"20.0 MiB +worker-20 .*\n +10.0 MiB +worker-10", text)
    assert re.search(r"25.0 MiB +forward +entered 3 times", text)
    assert "7.00 MiB pinned" in text


@pytest.mark.parametrize(
    "cause, remedy",
    [
        ("fragmentation", "expandable_segments:True"),
        ("neighbour", "gpualloc devices"),
        ("limit", "set_per_process_memory_fraction"),
        ("size", "at least 82.0 GiB"),
    ],
)
def test_a_fatal_failure_comes_first_with_what_to_try(show, cause, remedy):
    failures = [failure(4 * GIB, 78 * GIB, cause=cause), failure(5 * GIB, 78 * GIB, layer="driver")]
    fatal = process(torch_usage(78 * GIB, failures=failures), rank=3)
    text = show(report(fatal, code=1, warnings=[warning("out-of-memory", "said twice")])).stdout
    assert text.splitlines()[2] == "Out of memory on GPU 0 after 2.0s: thread 7 of rank 3 asked for 4.00 GiB"
    assert remedy in text and "model.py:90" in text and "said twice" not in text


def test_a_failure_that_was_absorbed_or_caught_is_not_a_death(show):
    absorbed = torch_usage(GIB, failures=[failure(GIB, GIB, recovered=True)])
    assert "of memory" not in show(report(process(absorbed), code=1)).stdout
    caught = torch_usage(GIB, failures=[failure(GIB, GIB, cause="size", step=1)])
    for went_on in report(process(caught)), report(process(caught, steps=2), code=1):
        text = show(went_on).stdout
        assert "which the program survived" in text and "Likely cause" not in text


def test_a_few_pinned_bytes_get_no_line(show):
    assert "Host memory" not in show(report(process(torch_usage(GIB), layers={"pinned": counter(1)}))).stdout


def test_a_leak_is_named_and_a_cache_or_a_kill_is_not_one(show):
    leaky = process(usage(LEAK, pool(GIB)))
    assert re.search(r"Never freed: 5.00 MiB on GPU 0\n +5.00 MiB +leak.c:12 +grow\n$", show(report(leaky)).stdout)
    killed, running = report(leaky, exit=dict(signal=9)), report(leaky | dict(running=True), exit=None)
    for innocent in killed, running, report(process(torch_usage(GIB))):
        assert "Never freed" not in show(innocent).stdout


def test_tensors_held_at_exit_are_not_called_a_leak(show):
    text = show(report(process(usage(site(GIB, frame("a.py", 1, "f"), live=GIB), pool(2 * GIB))))).stdout
    assert "need not be a leak: 1.00 GiB" in text and "Never freed" not in text


def test_jax_gets_the_fraction_that_would_be_enough(show):
    both = process(jax_usage(8 * GIB, 60 * GIB), jax_usage(0, 0, gpu=1))
    text = show(report(both, warnings=[warning("stray-context", "said twice")])).stdout
    assert "JAX took 60.0 GiB and used at most 8.00 GiB. XLA_PYTHON_CLIENT_MEM_FRACTION=0.13 " in text
    assert "really used only GPU 0, but also opened GPU 1" in text and "said twice" not in text
    assert "JAX took" not in show(report(process(jax_usage(55 * GIB, 60 * GIB)))).stdout


def test_a_thousand_ranks_fit_a_screen_with_the_worst_first(show):
    def rank(number):
        used = torch_usage((50 if number == 700 else 40) * GIB, gpu=number % 8)
        return process(used, rank=number, pid=number, host=f"node{number // 8}")

    ranks = [rank(number) for number in range(1024)]
    warnings = [warning("stray-context", f"context {one['pid']}", one["id"]) for one in ranks]
    lines = show(report(*ranks, warnings=warnings)).stdout.splitlines()
    assert lines[2] == "Imbalance: rank 700 on GPU 4 of node87 peaks at 50.0 GiB, 25% above the median rank (40.0 GiB)."
    assert lines[5].split()[:4] == ["rank", "700", "node87", "4"]
    assert len(lines) < 40


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_a_terminal_gets_colour_unless_refused_and_no_line_wider_than_it(gpualloc, no_colour):
    long = site(GIB, frame("/project/" + "long_" * 30 + ".py", 1, "name_" * 30))
    used = usage(long, pool(GIB), failures=[failure(GIB, GIB, cause="neighbour", other_processes_bytes=70 * GIB)])
    (path,) = save(gpualloc.folder, report(process(used), code=1))
    terminal, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    gpualloc("report", path, stdout=device, env=dict(NO_COLOR=no_colour, TERM="xterm"))
    os.write(device, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(terminal, 4096)
    plain, escapes = re.subn(r"\x1b\[\d+m", "", shown.decode())
    assert bool(escapes) != bool(no_colour)
    assert 70 < max(map(len, plain.splitlines())) <= 80
    assert "\x1b" not in gpualloc("report", path).stdout
