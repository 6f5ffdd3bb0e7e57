"""Totals stay exact under load, past the limits on rows, and when a process is killed in the middle of counting."""

import itertools
import json
import os

from harness.binary import KIB, MIB
from harness.checks import assert_adds_up, assert_counted, codes, live_and_peak
from harness.tracking import build, hear, stats

KILLS = int(os.environ.get("GPUALLOC_TEST_KILLS", "100"))


def load(gpualloc, case, number, peaks=True, **options):
    run = gpualloc.run(build("load"), case, number, **options)
    assert_counted(run.report, run.printed, peaks)
    return run


def assert_within_the_unfinished_calls(found, count):
    """A call that the kill cut short may be counted or not. Nothing else may differ from the simulator's count."""
    (live, peak), calls = found, count["calls"]
    if count["threads"] == 1:
        before, after = count["live"], count["live"] + sum(calls)
        assert [live, peak] in ([before, count["peak"]], [after, max(after, count["peak"])]), count
    else:
        # The count that one thread took may already include the other's call. Racing calls also blur the peak.
        signs = itertools.product([-1, 0, 1], repeat=len(calls))
        assert live - count["live"] in {sum(sign * call for sign, call in zip(row, calls)) for row in signs}, count
        assert abs(peak - count["peak"]) <= 2 * count["largest"], count


def test_processes_killed_at_random_instants_keep_what_the_simulator_had_counted(gpualloc):
    run = gpualloc.run(build("kills", "-lrt"), KILLS, timeout=800)
    report, printed = run.report, [json.loads(line) for line in run.stdout.splitlines()]
    assert report["complete"] and len(report["processes"]) == len(printed) == KILLS
    processes = {process["pid"]: process for process in report["processes"]}
    for child in printed:
        assert_adds_up(processes[child["pid"]])
        usages = {usage["ordinal"]: usage for usage in processes[child["pid"]]["devices"]}
        for ordinal, count in enumerate(child["devices"]):
            assert_within_the_unfinished_calls(live_and_peak(usages.get(ordinal, {"layers": {}})), count)
    for device in report["devices"]:
        usages = [usage for row in report["processes"] for usage in row["devices"] if usage["uuid"] == device["uuid"]]
        assert live_and_peak(device) == [0, max(live_and_peak(usage)[1] for usage in usages)]


def test_stats_adds_up_while_threads_allocate_at_full_speed(gpualloc):
    hear(gpualloc.start_run(build("load"), "for_ever", 3))
    seen = set()
    while len(seen) < 20:
        report = stats(gpualloc)
        # The sizes creep up, which is growth.
        assert codes(report) <= {"stray-context", "growing"}
        assert_adds_up(report["processes"][0])
        seen.add(report["devices"][0]["layers"]["driver"]["allocs"])


def test_64_threads_on_8_devices_keep_exact_totals(gpualloc):
    run = load(gpualloc, "threads", 64, peaks=False, machine="8x16GiB")
    assert [len(usage["threads"]) for usage in run.process["devices"]] == [8] * 8
    assert {usage["layers"]["driver"]["allocs"] for usage in run.process["devices"]} == {8 * 2000}


def test_256_processes_keep_exact_totals(gpualloc):
    report = gpualloc.run(build("load"), "processes", 256, machine="80GiB").report
    sizes = [number * KIB for number in range(1, 257)]
    assert sorted(live_and_peak(process["devices"][0])[1] for process in report["processes"]) == sizes
    assert live_and_peak(report["devices"][0]) == [0, sum(sizes)] and report["complete"]


def test_of_many_ended_processes_the_largest_and_the_leaking_keep_their_sites_and_all_their_counts(gpualloc):
    sizes = []
    for number in [70, 140]:
        run = gpualloc.run(build("load"), "in_turn", number)
        sizes.append(gpualloc.report_path.stat().st_size)
        counts = [json.loads(line) for line in run.stdout.splitlines()]
        for count in counts:
            assert_counted(run.report, count)
        whole = {process["pid"]: process for process in run.report["processes"] if not process.get("folded")}
        for count in [counts[number // 2], counts[number // 2 + 1], counts[-1]]:
            assert len(whole[count["pid"]]["devices"][0]["sites"]) >= 2
        assert 4 <= len(whole) < 8
        assert run.warnings == {"processes-folded"} and f"{number - len(whole)} of the {number}" in run.stderr
        assert live_and_peak(run.report["devices"][0]) == [0, 64 * MIB]
    assert sizes[1] - sizes[0] <= 70 * 2 * KIB


def test_10000_short_lived_threads_keep_exact_totals_past_the_limit_on_rows(gpualloc):
    run = load(gpualloc, "short_threads", 10_000)
    *named, others = run.usage()["threads"]
    assert (len(named), others["tid"], others["layers"]["driver"]["allocs"]) == (4096, None, 10_000 - 4096)
    # Each thread leaves its block behind, which is growth if it goes on for a second.
    assert run.warnings - {"growing"} == {"too-many-threads"}


def test_a_million_live_blocks_keep_exact_totals(gpualloc):
    assert load(gpualloc, "blocks", 1_000_000).usage()["layers"]["driver"]["allocs"] == 1_000_000


def test_sites_past_the_limit_keep_their_library_and_exact_totals(gpualloc):
    run = load(gpualloc, "sites", 17_000, flags=["--quiet"])
    (others,) = (site for site in run.usage()["sites"] if not site["stack"])
    assert (others["library"], others["allocs"]) == ("load", 17_000 - 16_384)
    assert run.warnings - {"growing"} == {"too-many-sites"}
