"""The job's own processes are told from its neighbours."""

import pytest
from harness import frameworks, programs
from harness.tracking import hear

RANKS = programs.path("explaining/torch_ranks.py")


@pytest.fixture
def native():
    return programs.build("explaining/native.c", driver=True)


def causes(report):
    usages = [usage for process in report["processes"] for usage in process["devices"]]
    return [failure["cause"] for usage in usages for failure in usage["failures"] if not failure["recovered"]]


def ranks(gpualloc, *arguments, status=0):
    return gpualloc.run(frameworks.python("torch"), RANKS, *arguments, machine="3x4GiB", status=status)


def test_ranks_that_load_onto_the_first_card_are_named_and_map_location_cures_it(gpualloc):
    run = ranks(gpualloc, 2600, status=1)
    summary = " ".join(run.stderr.split("gpualloc: ")[-1].split())
    assert causes(run.report) == ["own-job"] and "this job's own ranks" in summary and "--wait" not in summary
    assert "of rank 0 asked for" in summary and f"torch_ranks.py:{frameworks.line_of(RANKS, 'loaded')}" in summary
    by_id = {process["id"]: process["rank"] for process in run.report["processes"]}
    assert [by_id[one["process"]] for one in run.report["warnings"] if one["code"] == "off-device"] == [1, 2]
    assert "map_location" in summary and "off-device" not in ranks(gpualloc, 2600, "cure").warnings


def test_a_child_of_the_job_is_no_neighbour_and_another_card_cures_it(gpualloc, native):
    run = gpualloc.run(native, "crowded_by_child", machine="2x4GiB", status=1)
    assert causes(run.report) == ["own-job"] and "give each its own" in " ".join(run.stderr.split())
    gpualloc.run(native, "crowded_by_child", "elsewhere", machine="2x4GiB")


def test_a_neighbour_is_blamed_only_where_it_was_seen(gpualloc, native):
    hear(gpualloc.start("run", "--simulate", "4GiB", "--", native, "holds"))
    (failure,) = gpualloc.run(native, "ask", machine="4GiB", status=1).usage()["failures"]
    assert failure["cause"] == ("unknown" if failure["other_processes_bytes"] is None else "neighbour")
