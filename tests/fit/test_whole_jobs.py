"""By default `fit` judges the whole job. A plain run of all of it says whether that was right."""

import json

import pytest
from harness import environments, programs

MORE_JOBS = [
    *["equal_batches", "no_loader", "longest_late", "shuffled_by_workers", "accumulation", "inference"],
    *["evaluation_at_a_step", "evaluation_after_epochs", "trainer_with_lengths", "trainer_with_evaluation"],
    *["lightning_with_validation", "curriculum", "second_stage", "larger_in_a_late_epoch"],
    *["longest_batch_after_a_late_change", "trainer_with_a_late_callback", "trainer_with_a_callback_for_an_epoch"],
    *["lightning_with_late_unfreezing", "sampling_at_a_late_step"],
]
JOBS = ["longest_early", *(pytest.param(name, marks=pytest.mark.heavy) for name in MORE_JOBS)]


def command(name, value):
    return environments.python("models"), programs.path("fit/jobs.py"), name, value


def answer(gpualloc, name, value, *flags, status=0):
    done = gpualloc("fit", "--on", "2GiB", "--json", *flags, "--", *command(name, value), status=status, timeout=800)
    return json.loads(done.stdout)["cards"][0]


@pytest.mark.parametrize("name", JOBS)
def test_the_whole_job_fits_with_the_value_found_and_not_with_the_next(gpualloc, name):
    card = answer(gpualloc, name, "{}", "--margin", "0")
    assert (card["verdict"], card["seen"]["whole_job"]) == ("yes", True)
    gpualloc.run(*command(name, card["largest"]), machine="2GiB")
    assert "OutOfMemoryError" in gpualloc.run(*command(name, card["largest"] + 1), machine="2GiB", status=1).stderr


@pytest.mark.parametrize(
    "name, code",
    [
        *[("loader_that_never_runs", "later-loader"), ("ever_other_sizes", "larger-step")],
        *[("evaluation_out_of_reach", "later-step"), ("epoch_out_of_reach", "later-epoch")],
        *[("sequel_out_of_reach", "later-code"), ("larger_for_no_visible_cause", "larger-step")],
    ],
)
def test_what_is_known_to_be_unseen_makes_it_unsure(gpualloc, name, code):
    card = answer(gpualloc, name, 1, status=123)
    assert (card["verdict"], card["fits"], [reason["code"] for reason in card["unsure"]]) == ("unsure", False, [code])


def test_late_logs_checkpoints_and_learning_rates_leave_it_sure(gpualloc):
    assert answer(gpualloc, "long_job", 1)["seen"]["steps"] < 10_000


@pytest.mark.parametrize(
    "name, logits",
    [("second_stage", 3 * 400), ("larger_in_a_late_epoch", 3 * 400), ("trainer_with_a_late_callback", 3 * 500)],
)
def test_what_comes_late_is_reached(gpualloc, name, logits):
    assert answer(gpualloc, name, 2)["peak_bytes"] > 2 * logits * 32_000 * 4 + (256 << 20)


@pytest.mark.parametrize(
    "name, logits", [("trainer_with_evaluation", 5 * 250), ("lightning_with_validation", 10 * 250)]
)
def test_a_trainer_evaluates_before_its_time(gpualloc, name, logits):
    card = answer(gpualloc, name, 2)
    assert card["seen"]["steps"] < 400 and card["peak_bytes"] > 2 * logits * 32_000 * 4 + (256 << 20)


def test_steps_with_no_work_before_them_do_not_count(gpualloc):
    card = answer(gpualloc, "wound_forward", 2, "--steps", "10")
    assert card["seen"]["steps"] == 1 and card["peak_bytes"] > 2 * 400 * 32_000 * 4 + (256 << 20)
