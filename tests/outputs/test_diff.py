"""`gpualloc diff` on made-up reports."""

import json
import re

import pytest
from harness.binary import GIB, MIB
from harness.reports import frame, pool, process, report, save, site, torch_usage, usage


@pytest.fixture
def diff(gpualloc):
    return lambda old, new, *flags, **options: gpualloc("diff", *save(gpualloc.folder, old, new), *flags, **options)


def model(sizes, folder="/a", gpu=0, **more):
    """`sizes` is MiB by line of one function."""
    sites = [site(size * MIB, frame(f"{folder}/model.py", line, "forward")) for line, size in sizes.items()]
    return report(process(usage(*sites, pool(sum(sizes.values()) * MIB), gpu=gpu), **more))


def changed_lines(done):
    (part,) = json.loads(done.stdout)["parts"]
    sites = [one for one in part["sites"] if one["layer"] == "torch"]
    return {(one["old_line"], one["new_line"]): one["at_peak_bytes"]["change"] // MIB for one in sites}


def test_another_card_host_pid_and_checkout_change_nothing(diff):
    moved = model({15: 100, 16: 200}, folder="/b", gpu=3, pid=7, host="other", rank=0)
    assert diff(model({10: 100, 11: 200}), moved, "--max-growth", "0").stdout.endswith("Nothing changed.\n")


@pytest.mark.parametrize(
    "new, expected",
    [
        ({10: 200, 11: 400}, {(10, 10): 100, (11, 11): 200}),
        ({11: 100, 12: 250}, {(11, 12): 50}),
        ({10: 7, 11: 100, 12: 200}, {(None, 10): 7}),
        ({10: 200}, {(10, None): -100}),
    ],
)
def test_lines_are_followed_through_edits(diff, new, expected):
    assert changed_lines(diff(model({10: 100, 11: 200}), model(new), "--json")) == expected


def test_the_text_shows_layers_libraries_and_sites(diff):
    text = diff(model({10: 100}), model({10: 150})).stdout
    assert re.search(r"torch tensors.* 100 MiB +150 MiB +\+50.0 MiB +\+50.0%", text)
    assert re.search(r"\+50.0 MiB +libc10_cuda.so", text)
    assert re.search(r"\+50.0 MiB +model.py:10 +forward", text)


@pytest.mark.parametrize("sampled", [(True, True), (True, False), (False, True)])
def test_nvml_is_compared_only_if_both_runs_were_sampled(diff, sampled):
    runs = [model({1: 100}), model({1: 110})]
    for run, is_sampled in zip(runs, sampled):
        layers = run["processes"][0]["devices"][0]["layers"]
        if is_sampled:
            layers["nvml"] = {**layers["driver"], "peak_bytes": GIB}
    (part,) = json.loads(diff(*runs, "--json").stdout)["parts"]
    assert ("nvml" in [one["layer"] for one in part["layers"]]) == all(sampled)
    assert ("nvidia-smi" in diff(*runs).stdout) == all(sampled)


@pytest.mark.parametrize(
    "limit, status", [("10MiB", 0), ("9MiB", 123), ("10%", 0), ("9.9 %", 123), ("10", 2), ("-1%", 2)]
)
def test_growth_is_limited_by_size_or_by_percentage(diff, limit, status):
    done = diff(model({1: 100}), model({1: 110}), f"--max-growth={limit}", status=status)
    assert ("grew by 10.0 MiB" in done.stderr) == (status == 123)


def test_between_two_moments_growth_below_the_peak_counts(diff):
    def moment(live, duration_s):
        used = usage(site(GIB, frame("a.py", 3, "log"), live=live), pool(GIB))
        return report(process(used, running=True), run_id="one", exit=None, duration_s=duration_s)

    before, after = moment(MIB, 1), moment(9 * MIB, 2)
    assert re.search(r"\+8.00 MiB +a.py:3", diff(before, after, "--max-growth", "1M", status=123).stdout)
    assert "swap" in diff(after, before, "--max-growth", "1M", status=123).stderr


def test_ranks_are_compared_with_themselves(diff):
    def job(*sizes):
        return report(
            *(process(torch_usage(size * GIB, gpu=rank), rank=rank, pid=rank) for rank, size in enumerate(sizes))
        )

    assert "rank 1 on GPU 1" in diff(job(9, 1), job(9, 2), "--max-growth", "5%", status=123).stderr


@pytest.mark.parametrize(
    "new",
    [
        model({1: 1}) | dict(complete=False),
        model({1: 1}) | dict(exit=dict(code=1)),
        model({1: 1}) | dict(exit=None),
        report(process(usage(pool(MIB)))),
        report(),
    ],
)
def test_growth_is_not_passed_on_a_run_that_proves_nothing(diff, new):
    assert "cannot be checked" in diff(model({1: 100}), new, "--max-growth", "1T", status=123).stderr
