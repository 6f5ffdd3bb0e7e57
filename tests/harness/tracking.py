"""Builds the programs of tests/programs/tracking, talks to them, and holds reports against the simulator's count."""

import functools
import json
import re
import subprocess
import time
from pathlib import Path

from harness import programs, system


@functools.cache
def tracker_exports():
    return exports(programs.tracker_library())


def driver_hooks():
    return {name for name in tracker_exports() if re.match("cu[A-Z]", name)}


def base_name(export):
    return export.partition("_")[0]


def tool(name, *arguments):
    return subprocess.run(
        [system.program(name), *arguments], capture_output=True, text=True, check=True, timeout=60
    ).stdout


def exports(library):
    return {line.split()[-1] for line in tool("nm", "--dynamic", "--defined-only", library).splitlines()}


def build(source, *flags, driver=True, **options):
    return programs.build(f"tracking/{source}.c", *flags, driver=driver, **options)


def hear(process):
    """What the program printed at its next check."""
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return json.loads(line)


def resume(process):
    process.stdin.write("\n")
    process.stdin.flush()


def finish(gpualloc, process, status=0):
    """Lets a run go past all its checks, and gives its report."""
    stdout, stderr = process.communicate(timeout=120)
    assert process.returncode == status, stdout + stderr
    return gpualloc.report()


def stats(gpualloc):
    (report,) = json.loads(gpualloc("stats", "--json").stdout)
    return report


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def state_of(pid):
    """As ps shows it: T is stopped, and Z has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def codes(report):
    return {warning["code"] for warning in report["warnings"]}


def live_and_peak(owner, layer="driver"):
    counter = owner["layers"].get(layer, {"live_bytes": 0, "peak_bytes": 0})
    return [counter["live_bytes"], counter["peak_bytes"]]


def assert_adds_up(process):
    """Sites, threads and libraries account for every byte of each layer."""
    for owner in [process, *process["devices"]]:
        for layer, counter in owner["layers"].items():
            if layer == "nvml":
                continue
            sites = [site for site in owner["sites"] if site["layer"] == layer]
            for rows in [sites, owner["libraries"]] if layer == "driver" else [sites]:
                assert sum(row["live_bytes"] for row in rows) == counter["live_bytes"]
                assert sum(row["at_peak_bytes"] for row in rows) == counter["peak_bytes"]
            assert sum(site["allocs"] for site in sites) == counter["allocs"]
            if owner is not process:
                threads = [thread["layers"][layer] for thread in owner["threads"] if layer in thread["layers"]]
                for figure in ["live_bytes", "allocs", "frees"]:
                    assert sum(thread[figure] for thread in threads) == counter[figure]
                assert max(owner["timeline"]["layers"][layer]) == counter["peak_bytes"]


def assert_counted(report, count, peaks=True):
    """`count` is what print_count() gave. Where threads race, the two may see different peaks."""
    (process,) = (process for process in report["processes"] if process["pid"] == count["pid"])
    devices = {usage["ordinal"]: usage for usage in process["devices"]}
    for layer in ["driver", "managed", "graph", "pinned"]:
        for ordinal, expected in enumerate(count[layer]):
            found = live_and_peak(process if layer == "pinned" else devices.get(ordinal, {"layers": {}}), layer)
            assert found[: 1 + peaks] == expected[: 1 + peaks], f"{layer} on {ordinal}"
    assert report["complete"], report["warnings"]
    assert_adds_up(process)


def run_both_ways(gpualloc, program, *arguments, peaks=True, **options):
    """Runs a program that ends by printing its count. All else that it prints is the same without the tracker."""
    plain = programs.run_untracked(gpualloc, program, *arguments, **options)
    run = gpualloc.run(program, *arguments, **options)
    assert run.stdout.splitlines()[:-1] == plain.stdout.splitlines()[:-1]
    assert_counted(run.report, run.printed, peaks)
    return run
