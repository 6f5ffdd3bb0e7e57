"""Totals stay exact under load, past the limits on rows, and when a process is killed in the middle of counting."""

import os

from harness.binary import KIB
from tracked import assert_adds_up, assert_counted, build, codes, hear, live_and_peak, stats

KILLS = int(os.environ.get("GPUALLOC_TEST_KILLS", "100"))


def load(gpualloc, case, number, peaks=True, **options):
    run = gpualloc.run(build("load"), case, number, **options)
    assert_counted(run.report, run.printed, peaks)
    return run


def test_processes_killed_at_random_instants_leave_sums_that_add_up(gpualloc):
    report = gpualloc.run(build("load", "-lrt"), "kills", KILLS, timeout=800).report
    assert report["complete"] and len(report["processes"]) == KILLS
    for process in report["processes"]:
        assert_adds_up(process)
    for device in report["devices"]:
        usages = [usage for row in report["processes"] for usage in row["devices"] if usage["uuid"] == device["uuid"]]
        assert live_and_peak(device) == [0, max(live_and_peak(usage)[1] for usage in usages)]


def test_stats_adds_up_while_threads_allocate_at_full_speed(gpualloc):
    hear(gpualloc.start_run(build("load"), "for_ever", 3))
    seen = set()
    while len(seen) < 20:
        report = stats(gpualloc)
        assert codes(report) <= {"stray-context"}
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


def test_10000_short_lived_threads_keep_exact_totals_past_the_limit_on_rows(gpualloc):
    run = load(gpualloc, "short_threads", 10_000)
    *named, others = run.usage()["threads"]
    assert (len(named), others["tid"], others["layers"]["driver"]["allocs"]) == (4096, None, 10_000 - 4096)
    assert run.warnings == {"too-many-threads"}


def test_a_million_live_blocks_keep_exact_totals(gpualloc):
    assert load(gpualloc, "blocks", 1_000_000).usage()["layers"]["driver"]["allocs"] == 1_000_000


def test_sites_past_the_limit_keep_their_library_and_exact_totals(gpualloc):
    run = load(gpualloc, "sites", 17_000, flags=["--quiet"])
    (others,) = (site for site in run.usage()["sites"] if not site["stack"])
    assert (others["library"], others["allocs"]) == ("load", 17_000 - 16_384)
    assert run.warnings == {"too-many-sites"}
