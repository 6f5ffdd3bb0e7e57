"""Two ranks under the launchers that people use."""

import json
import re
import signal

import pytest
from harness import environments, system
from harness.binary import BINARY, MACHINE
from harness.cache import ROOT

EXAMPLE = ROOT / "examples" / "ranks.py"
EACH_RANK = [BINARY, "run", "--quiet", "--simulate", MACHINE, "-o", "run-%h-%r.json", "--"]


@pytest.fixture
def isolated(gpualloc):
    unshare, *arguments = system.only_loopback()
    return lambda *command: gpualloc.start(*arguments, *command, binary=unshare)


def mpirun():
    options = ["--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]
    # By default a rank has one second between SIGTERM and SIGKILL, which a loaded machine can use up.
    options += ["--mca", "odls_base_sigkill_timeout", "5"]
    return [system.program("mpirun.openmpi"), *options, "-n", "2"]


def own_peaks(printed):
    peaks = {int(rank): int(size) for rank, size in re.findall(r"rank (\d+) max_memory_allocated: (\d+)", printed)}
    assert sorted(peaks) == [0, 1], printed
    return peaks


def reported_peaks(report):
    return {each["rank"]: each["devices"][0]["layers"]["torch"]["peak_bytes"] for each in report["processes"]}


def finish(process):
    printed, complaints = process.communicate(timeout=600)
    assert process.returncode == 0, printed + complaints
    return printed, complaints


def test_one_run_around_torchrun_reports_every_local_rank(gpualloc, isolated):
    torchrun = [environments.python("torch").with_name("torchrun"), "--standalone", "--nproc-per-node", "2"]
    printed, summary = finish(isolated(BINARY, *gpualloc.run_arguments([*torchrun, EXAMPLE])))
    report = gpualloc.report()
    assert reported_peaks(report) == own_peaks(printed)
    assert report["complete"] and len(report["devices"]) == 2
    assert re.search(r"[Rr]ank \d", summary.rpartition(" exited 0 ")[2])[0].endswith("1")


def test_the_reports_of_mpiruns_ranks_make_one_job(gpualloc, isolated):
    printed, _ = finish(isolated(*mpirun(), *EACH_RANK, environments.python("torch"), EXAMPLE))
    files = sorted(path.name for path in gpualloc.folder.glob("run-*.json"))
    assert files == ["run-localhost-0.json", "run-localhost-1.json"]
    assert reported_peaks(json.loads(gpualloc("report", "--json", *files).stdout)) == own_peaks(printed)
    assert re.search(r"[Rr]ank \d", gpualloc("report", *files).stdout)[0].endswith("1")


def test_ranks_that_mpirun_ends_still_leave_their_reports(gpualloc, isolated):
    job = isolated(*mpirun(), *EACH_RANK, environments.python("torch"), EXAMPLE, "--hold", "600")
    own = own_peaks(job.stdout.readline() + job.stdout.readline())
    job.send_signal(signal.SIGTERM)
    job.communicate(timeout=120)
    report = json.loads(gpualloc("report", "--json", *gpualloc.folder.glob("run-*.json")).stdout)
    assert reported_peaks(report) == own
