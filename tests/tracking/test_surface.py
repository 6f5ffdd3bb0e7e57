"""Random operations over the whole of the driver's memory interface equal the simulator's own count."""

import os

import pytest
from harness.checks import assert_counted
from harness.tracking import build, finish, hear, resume, stats

SEEDS = range(int(os.environ.get("GPUALLOC_TEST_SEEDS", "6")))
ROUNDS = 8


@pytest.mark.parametrize("order", ["in-turn", "at-once"])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_operations_equal_the_simulators_count_at_every_check(gpualloc, seed, order):
    flags = ["--no-stacks"] * (seed % 3 == 2)
    run = gpualloc.start_run(build("surface"), seed, 2 + seed % 5, order, machine="3x16GiB", flags=flags)
    for _ in range(ROUNDS):
        count = hear(run)
        assert_counted(stats(gpualloc), count, peaks=order == "in-turn")
        resume(run)
    assert_counted(finish(gpualloc, run), count, peaks=order == "in-turn")
    assert all(peak for layer in ["driver", "managed", "graph", "pinned"] for _, peak in count[layer])
