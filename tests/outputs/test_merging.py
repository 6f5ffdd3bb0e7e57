"""Several reports as one job."""

import copy

import pytest
from harness.binary import GIB
from harness.reports import failure, process, report, torch_usage


def rank(number, size=GIB, second=0, host="node", gpu=0, **more):
    own = process(torch_usage(size, gpu=gpu), rank=number, pid=100 + number, host=host)
    return report(own, started_at=f"2026-01-01T00:00:{second:02}Z", **more)


def test_times_count_from_the_earliest_start(merged):
    late = rank(0, second=2, host="a")
    late["processes"][0]["devices"][0]["failures"] = [failure(1, 1, at_s=0.5)]
    job = merged(rank(1, host="b"), late)
    assert (job["started_at"], job["duration_s"]) == ("2026-01-01T00:00:00Z", 5.0)
    assert [(one["rank"], one["started_s"], one["ended_s"]) for one in job["processes"]] == [(0, 2, 5), (1, 0, 3)]
    (used,) = job["processes"][0]["devices"]
    assert (used["timeline"]["start_s"], used["failures"][0]["at_s"], used["layers"]["torch"]["peak_at_s"]) == (
        2,
        2.5,
        3,
    )
    assert [device["host"] for device in job["devices"]] == ["a", "b"]


def test_a_report_counts_once_however_it_comes_again(merged):
    first, second = rank(0), rank(1, second=1)
    earlier = copy.deepcopy(first) | dict(exit=None, duration_s=1.0)
    job = merged(first, second)
    assert len(job["processes"]) == 2
    assert merged(first, first) == merged(earlier, first) == merged(first)
    assert merged(first, second, first, earlier) == merged(second, job) == job


def test_containers_with_the_same_names_stay_apart(merged):
    twin = rank(1, warnings=[dict(code="x", message="y", process="node:100")])
    twin["processes"][0] |= dict(id="node:100", pid=100)
    job = merged(rank(0), twin)
    ids = [one["id"] for one in job["processes"]]
    assert len(set(ids)) == 2 and job["warnings"][0]["process"] == ids[1]


@pytest.mark.parametrize("second, peak, exact", [(0, 5 * GIB, False), (10, 3 * GIB, True)])
def test_ranks_on_one_card_add_up_only_while_both_run(merged, second, peak, exact):
    (device,) = merged(rank(0, 2 * GIB), rank(1, 3 * GIB, second))["devices"]
    assert (device["layers"]["driver"]["peak_bytes"], device["layers"]["driver"]["exact"]) == (peak, exact)


def test_the_job_has_the_worst_of_its_parts(merged):
    job = merged(rank(0), rank(1, gpu=1, code=3, complete=False), rank(2, gpu=2, simulated=True))
    assert (job["exit"]["code"], job["complete"], job["simulated"]) == (3, False, True)


def test_a_missing_rank_and_runs_far_apart_are_pointed_out(show):
    assert "warning" not in show(rank(0), rank(1)).stdout
    assert "no CUDA use by rank 1;" in show(rank(0), rank(2)).stdout
    assert "gpualloc diff" in show(rank(0), rank(1) | dict(started_at="2026-02-01T00:00:00Z")).stdout
