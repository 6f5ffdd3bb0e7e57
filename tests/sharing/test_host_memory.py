"""A card whose memory is the host's, and for which NVML has no figures."""

import json

from harness import programs
from harness.binary import GIB, MIB

TOTAL, OFFERED, CONTEXT = 122548 * MIB, 115994 * MIB, 230 * MIB


def test_the_cards_figures_are_the_hosts_and_jobs_are_placed_by_them(new_machine):
    machine = new_machine("gb10")
    job = machine.job("--gpus", "1").take(100 * GIB)
    (card,) = machine.devices()
    used = 100 * GIB + CONTEXT
    figures = [card[f"{name}_bytes"] for name in ("total", "used", "free", "reserved")]
    assert figures == [TOTAL, used, OFFERED - used, TOTAL - OFFERED]
    assert "100 GiB" in machine.gpualloc("stats").stdout
    assert machine.pick("--need", "10GiB") == "0"
    assert machine.refusal("--need", "20GiB")
    job.finish()


def failure(gpualloc, faults, *arguments):
    (gpualloc.folder / "faults").write_text(faults)
    env = {"GPUALLOC_SIM_FAULTS": str(gpualloc.folder / "faults")}
    run = gpualloc.run(programs.build("sharing/grows.c", driver=True), *arguments, machine="gb10", env=env, status=None)
    assert [doubt["code"] for doubt in run.process["doubts"]] == ["host-memory"]
    return run, (run.usage()["failures"] or [None])[-1]


def test_the_host_is_told_from_a_neighbour_and_from_a_job_that_is_too_large(gpualloc):
    run, found = failure(gpualloc, f"reserved {60 * GIB}", 40, 40)
    assert (found["cause"], found["host_bytes"], found["other_processes_bytes"]) == ("host", 60 * GIB, 0)
    assert "Keep less on the CPU" in run.stderr
    assert failure(gpualloc, "", 40, 40)[1] is None
    assert failure(gpualloc, f"process 9000000 {60 * GIB}", 40, 40)[1]["cause"] == "neighbour"
    assert failure(gpualloc, "", 60, 60)[1]["cause"] == "size"


def test_a_budget_on_nvmls_figure_holds(gpualloc):
    program = programs.build("sharing/grows.c", driver=True)
    gpualloc.run(program, 2, machine="gb10", flags=["--budget", "nvml=3GiB"])
    run = gpualloc.run(program, 2, machine="gb10", flags=["--budget", "nvml=2GiB"], status=None)
    assert run.status != 0 and str(2 * GIB + CONTEXT) in json.dumps(run.usage()["layers"]["nvml"])
