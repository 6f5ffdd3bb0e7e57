"""The job's own processes are told from its neighbours."""

import json

from harness import frameworks, programs
from harness.processes import eventually, read_line
from harness.tracking import finish, hear

RANKS = programs.path("explaining/torch_ranks.py")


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


def test_ranks_that_never_chose_a_card_are_told_to(gpualloc):
    run = ranks(gpualloc, 2600, "unplaced", status=1)
    assert set(causes(run.report)) == {"own-job"} and "Give each rank its own card" in run.stderr


def test_a_child_of_the_job_is_no_neighbour_and_another_card_cures_it(gpualloc, native):
    run = gpualloc.run(native, "crowded_by_child", machine="2x4GiB", status=1)
    assert causes(run.report) == ["own-job"] and "give each its own" in " ".join(run.stderr.split())
    gpualloc.run(native, "crowded_by_child", "cure", machine="2x4GiB")


def test_a_process_that_uses_two_cards_is_kept_off_a_third_by_hiding_it(gpualloc, native):
    run = gpualloc.run(native, "opens_all", machine="3x4GiB")
    assert "CUDA_VISIBLE_DEVICES to the cards that it needs" in run.stderr and "choose the device" not in run.stderr
    assert not gpualloc.run(native, "opens_all", machine="3x4GiB", env={"CUDA_VISIBLE_DEVICES": "0,1"}).warnings


def all_are_sampled(gpualloc):
    reports = json.loads(gpualloc("stats", "--json").stdout)
    return all("nvml" in report["processes"][0]["devices"][0]["layers"] for report in reports)


def beside_a_holder(gpualloc, native, machine, holders_env=None, env=None):
    """A job that holds most of the first card, and the report of another that then runs out there."""
    holder = gpualloc.start("run", "--simulate", machine, "-o", "holder.json", "--", native, "holds", env=holders_env)
    hear(holder)
    run = gpualloc.start_run(native, "ask_later", machine=machine, env=env)
    hear(run)
    eventually(lambda: all_are_sampled(gpualloc))
    return holder, finish(gpualloc, run, status=1)


def test_a_job_that_a_neighbour_crowds_out_fits_once_it_has_waited(gpualloc, native):
    holder, report = beside_a_holder(gpualloc, native, "4GiB")
    summary = gpualloc("report", gpualloc.report_path).stdout
    assert causes(report) == ["neighbour"] and "--need SIZE --wait" in summary and "other ranks" not in summary
    assert "idle" not in summary
    waiter = gpualloc.start_run(native, "ask", machine="4GiB", flags=["--need", "2.5GiB", "--wait"])
    assert "waiting for" in read_line(waiter.stderr)
    holder.communicate(timeout=120)
    assert causes(finish(gpualloc, waiter)) == []


def test_a_job_that_a_neighbour_crowds_out_is_told_of_an_idle_card_and_fits_there(gpualloc, native):
    busy = gpualloc.start("run", "--simulate", "3x4GiB", "--", native, "holds", env={"CUDA_VISIBLE_DEVICES": "2"})
    hear(busy)
    beside_a_holder(gpualloc, native, "3x4GiB")
    summary = " ".join(gpualloc("report", gpualloc.report_path).stdout.split())
    assert "GPU 1 is idle. `gpualloc run --gpus N`" in summary and "GPU 2" not in summary
    run = gpualloc.run(native, "ask", machine="3x4GiB", flags=["--gpus", "1"])
    assert [device["nvml_index"] for device in run.report["devices"]] == [1]


def test_a_rank_in_another_report_is_no_neighbour_once_they_are_merged(gpualloc, native):
    holder, alone = beside_a_holder(gpualloc, native, "2x4GiB", {"RANK": "0"}, {"RANK": "1"})
    assert causes(alone) == ["neighbour"] and "other ranks" in gpualloc("report", gpualloc.report_path).stdout
    gpualloc("run", "--simulate", "2x4GiB", "--", native, "ask", env={"RANK": "1", "CUDA_VISIBLE_DEVICES": "1"})
    holder.communicate(timeout=120)

    files = [gpualloc.report_path, "holder.json"]
    assert causes(json.loads(gpualloc("report", *files, "--json").stdout)) == ["own-job"]
    summary = gpualloc("report", *files).stdout
    assert "this job's own ranks" in summary and "CUDA_VISIBLE_DEVICES" in summary and "--wait" not in summary
