"""The rules of --budget and --max-leak, on made-up reports."""

import os

import pytest
from harness.binary import GIB, MIB
from harness.reports import counter, failure, frame, pool, process, report, save, site, torch_usage, usage

GOOD = report(process(torch_usage(GIB)))


def test_a_budget_holds_to_the_byte(show):
    assert show(GOOD, flags=["--budget", f"{GIB}B"]).stderr == ""
    broken = show(GOOD, flags=["--budget", f"{GIB - 1}B", "--budget", "torch=1G"], status=123)
    assert broken.stderr == f"gpualloc: --budget {GIB - 1}B is broken: driver peaked at 1.00 GiB (GPU 0), 1 B over\n"


def test_the_driver_budget_is_for_the_job_and_the_others_for_each_process(show):
    both = report(process(torch_usage(2 * GIB), pid=1), process(torch_usage(3 * GIB), pid=2))
    show(both, flags=["--budget", "torch=3G"])
    assert "5.00 GiB" in show(both, flags=["--budget", "4G"], status=123).stderr
    assert "pid 2" in show(both, flags=["--budget", "torch=2G"], status=123).stderr


def test_a_cache_is_no_leak_but_tensors_and_other_libraries_are(show):
    tensors = site(GIB, frame("a.py", 4, "keep"), live=3 * MIB)
    leaky = report(process(usage(tensors, pool(GIB), site(MIB, layer="driver", library="libx.so", live=MIB))))
    show(GOOD, flags=["--max-leak", "0"])
    show(leaky, flags=["--max-leak", "4M", "--max-leak", "driver=1M", "--max-leak", "torch=3M"])
    assert "3.00 MiB came from a.py:4 keep" in show(leaky, flags=["--max-leak", "3M"], status=123).stderr
    show(leaky, flags=["--max-leak", "driver=0"], status=123)


def test_pinned_memory_has_gates_of_its_own(show):
    sites = [site(MIB, layer="pinned", library=library, live=MIB) for library in ("libtorch_cuda.so", "app")]
    pinning = report(process(torch_usage(GIB), layers={"pinned": counter(2 * MIB, 2 * MIB)}, sites=sites))
    show(pinning, flags=["--budget", "pinned=2M", "--max-leak", "pinned=1M", "--max-leak", "0"])
    broken = show(pinning, flags=["--budget", "pinned=1M", "--max-leak", "pinned=0"], status=123)
    assert broken.stderr.count("is broken") == 2


@pytest.mark.parametrize("flag", ["--budget", "--max-leak"])
@pytest.mark.parametrize(
    "doubtful, limit, reason",
    [
        (GOOD | dict(complete=False), "1T", "not counted completely"),
        (report(), "1T", "no use of CUDA"),
        (GOOD, "jax=1T", "never used the jax layer"),
        (report(process(torch_usage(GIB), running=True)), "1T", "had not ended"),
        (report(process(torch_usage(GIB, failures=[failure(GIB, GIB)]))), "1T", "ran out of memory"),
        (GOOD | dict(warnings=[dict(code="out-of-memory", message="of a folded process")]), "1T", "ran out of memory"),
        (report(process(torch_usage(GIB)), process(usage(pool(GIB)), pid=7)), "torch=1T", "not be seen (pid 7)"),
    ],
)
def test_a_gate_that_cannot_be_checked_does_not_pass(show, flag, doubtful, limit, reason):
    message = show(doubtful, flags=[flag, limit], status=123).stderr
    assert "cannot be checked" in message and reason in message


def test_leaks_are_not_judged_after_a_kill_or_inside_a_pool_that_cannot_be_seen_into(show):
    opaque = report(process(usage(pool(GIB))), warnings=[dict(code="layer-missing", message="no torch layer")])
    for doubtful in opaque, GOOD | dict(exit=dict(signal=9)):
        assert "cannot be checked" in show(doubtful, flags=["--max-leak", "1T"], status=123).stderr
    show(opaque, flags=["--max-leak", "driver=0"])


def test_a_refusal_that_a_retry_absorbed_stops_no_gate(show):
    retried = report(process(torch_usage(GIB, failures=[failure(GIB, GIB, recovered=True)])))
    show(retried, flags=["--budget", "1T", "--max-leak", "1T"])


def test_a_run_that_failed_has_not_shown_its_peak_but_one_that_was_asked_to_stop_has(show):
    for ending in dict(code=1), dict(signal=9):
        assert "reached its peak" in show(GOOD | dict(exit=ending), flags=["--budget", "1T"], status=123).stderr
    show(GOOD | dict(exit=dict(signal=15)), flags=["--budget", "1T"])


@pytest.mark.parametrize("settings, status", [({}, 123), ({"XLA_PYTHON_CLIENT_ALLOCATOR": "vmm"}, 0)])
def test_growth_is_not_judged_inside_a_pool_that_cannot_be_seen_into(gpualloc, show, settings, status):
    def run():
        only = process(usage(pool(GIB, "xla_cuda_plugin.so") | dict(live_blocks=1)), settings=settings)
        return report(only, warnings=[dict(code="layer-missing", message="no jax layer", process=only["id"])])

    show(run(), flags=["--max-growth", "1T"], status=status)
    gpualloc("diff", *save(gpualloc.folder, run(), run()), "--max-growth", "5%", status=status)


@pytest.mark.parametrize("at_s, status", [(2.0, 0), (4.0, 123)])
def test_between_two_moments_only_a_failure_after_the_first_counts(gpualloc, at_s, status):
    later = GOOD | dict(duration_s=5.0, processes=[process(torch_usage(GIB, failures=[failure(GIB, GIB, at_s=at_s)]))])
    gpualloc("diff", *save(gpualloc.folder, GOOD, later), "--max-growth", "5%", status=status)


def test_a_mistyped_layer_is_wrong_usage(show):
    assert "one of driver, torch" in show(GOOD, flags=["--budget", "troch=1G"], status=2).stderr


def test_a_closed_pipe_neither_fails_a_report_nor_passes_a_gate(show):
    reader, writer = os.pipe()
    os.close(reader)
    assert show(GOOD, stdout=writer).stderr == ""
    show(GOOD, flags=["--budget", "1M"], stdout=writer, status=123)
    os.close(writer)
