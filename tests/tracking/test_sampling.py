"""The whole process as NVML shows it, where NVML is costly and so misses things."""

import time

from harness.binary import GIB, MIB
from harness.checks import live_and_peak
from harness.processes import eventually
from harness.shared_machine import CONTEXT
from harness.tracking import build, finish, hear, resume, stats


def sampled(report):
    (usage,) = report["processes"][0]["devices"]
    return live_and_peak(usage, "nvml")


def test_a_rise_is_sampled_though_nvml_is_slow_to_start_and_nobody_asks(gpualloc, tmp_path):
    (tmp_path / "faults").write_text("start-us 200000\nlisting-us 2000")
    steps = [build("steps"), "mib=1", "check", "mib=8192", "check", "free"]
    run = gpualloc.start_run(*steps, env={"GPUALLOC_SIM_FAULTS": str(tmp_path / "faults")})
    hear(run)
    eventually(lambda: sampled(stats(gpualloc))[1])
    resume(run)
    peak = hear(run)["driver"][0][1]
    # Asking would force a sample, so this only leaves time for one.
    time.sleep(2.5)
    report = finish(gpualloc, run)
    assert sampled(report)[1] == peak + CONTEXT
    assert report["processes"][0]["devices"][0]["breakdowns"][0]["unattributed_bytes"] == CONTEXT


def test_a_spike_that_no_sample_caught_is_neither_shown_below_driver_nor_added_to(gpualloc, tmp_path):
    faults = tmp_path / "faults"
    steps = [build("steps"), "mib=1", "check", "mib=8192", "free", "check"]
    run = gpualloc.start_run(*steps, env={"GPUALLOC_SIM_FAULTS": str(faults)})
    hear(run)
    eventually(lambda: sampled(stats(gpualloc))[1])
    faults.write_text("no-process-memory")
    stats(gpualloc)
    resume(run)
    assert hear(run)["driver"][0] == [MIB, 8 * GIB + MIB]
    faults.unlink()
    report = finish(gpualloc, run)
    (usage,) = report["processes"][0]["devices"]
    assert sampled(report) == [MIB + CONTEXT, 8 * GIB + MIB]
    assert usage["breakdowns"][0]["unattributed_bytes"] is None
    assert "≥8.00 GiB" in gpualloc("report", gpualloc.report_path).stdout
    layers = usage["timeline"]["layers"]
    assert all(whole is None or whole >= driver for whole, driver in zip(layers["nvml"], layers["driver"]))
