"""Jobs in gVisor's sandbox, on whose overlay a lock does not show through a hard link."""

import json

import pytest
from harness import system
from harness.binary import BINARY, MACHINE, MIB
from harness.checks import assert_counted, live_and_peak
from harness.tracking import build

# Two processes hold memory together. The first is looked at before it grows, and must not be taken for ended then.
JOB = """
mkfifo go
"$STEPS" mib=1 check mib=1024 print < go | {
    exec 3> go
    read -r _
    "$GPUALLOC" stats --json > live.json
    "$STEPS" mib=2000
    echo >&3
    cat
}
"""


@pytest.fixture
def sandboxed(gpualloc, tmp_path):
    """Runs a script with no network, and gives the JSON lines that it prints. Its writes end with the sandbox."""

    def run(script):
        options = ["--root", tmp_path / "runsc", "--network=none", "--ignore-cgroups", "--rootless", "do", "--quiet"]
        env = {"GPUALLOC": str(BINARY), "STEPS": str(build("steps")), "MACHINE": MACHINE, "JOB": JOB}
        done = gpualloc(*options, "bash", "-ec", script, binary=system.program("runsc"), env=env)
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


@pytest.mark.parametrize("depth", [1, 2], ids=["alone", "nested"])
def test_a_job_is_counted_as_anywhere_else(sandboxed, depth):
    runs = " ".join(
        f'"$GPUALLOC" run -q --simulate $MACHINE --no-protect -o run{level}.json --' for level in range(depth)
    )
    count, *reports, live = sandboxed(f'{runs} bash -ec "$JOB"; cat run?.json; tr -d "\\n" < live.json')
    assert len(reports) == len(live) == depth
    for report in live:
        assert [process["running"] for process in report["processes"]] == [True]
    for report in reports:
        assert_counted(report, count)
        assert live_and_peak(report["devices"][0]) == [0, 2001 * MIB] and report["warnings"] == []
        assert all(process["peak_rss_bytes"] >= process["rss_bytes"] > 0 for process in report["processes"])


def test_a_list_that_gives_the_sandboxs_own_pid_names_nobody(sandboxed):
    job = 'echo pid-1 > faults; "$STEPS" mib=1 check < go | '
    job += '{ exec 3> go; read -r _; "$GPUALLOC" devices --json --simulate $MACHINE; }'
    run = 'GPUALLOC_SIM_FAULTS=$PWD/faults "$GPUALLOC" run -q --simulate $MACHINE --no-protect --'
    (survey,) = sandboxed(f"mkfifo go; {run} bash -ec '{job}' | tr -d '\\n'")
    assert survey["devices"][0]["used_bytes"] > MIB and survey["devices"][0]["processes"] == []


def test_doctor_passes(sandboxed):
    (diagnosis,) = sandboxed('"$GPUALLOC" doctor --json --simulate $MACHINE | tr -d "\\n"')
    assert diagnosis["ok"] and {check["verdict"] for check in diagnosis["checks"]} == {"ok"}
