"""Each cause is named for at least two programs, and each remedy makes its program fit."""

import re

import pytest
from harness import programs
from harness.binary import GIB, MIB

CARD, SCRIPT = "2x4GiB", "torch_failures.py"
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
# Each program's cause, and the words of the remedy that its cure applies.
CURED = {
    "large_batch": ("size", "a smaller batch"),
    "deep_model": ("size", "activation checkpointing"),
    "full_precision": ("size", "lower precision"),
    "large_model": ("size", "a smaller batch will not help"),
    "sharded": ("size", "it over several cards"),
    "huge_request": ("size", "split it"),
    "few_large_results": ("size", "already held 3.00 GiB when it asked for more"),
    "piled_up": ("unknown", "Keep only what you need"),
    "piled_by_two_lines": ("unknown", "Keep only what you need"),
    "piled_products": ("unknown", "Keep only what you need"),
    "kept_losses": ("growth", ".item()"),
    "evaluation": ("growth", "torch.no_grad()"),
    "kept_outputs": ("growth", ".cpu()"),
    "detached_outputs": ("growth", ".cpu()"),
    "short_graphs": ("growth", ".item()"),
    "evaluation_in_training": ("growth", "torch.no_grad()"),
    "kept_graphs": ("growth", ".detach()"),
    "concatenation": ("growth", "Keep only what you need"),
    "retry_in_handler": ("earlier-failure", "after the `except` block"),
    "kept_exceptions": ("earlier-failure", "no reference to the exception"),
    "graphs": ("private-pools", "graph_pool_handle"),
    "unused_graph": ("private-pools", "Delete the CUDA graphs"),
    "outside_memory_pool": ("private-pools", "make this allocation in it"),
    "memory_pool": ("private-pools", "Delete the `MemPool`"),
    "second_library": ("other-library", "libsecond_library.so held 3.00 GiB"),
    "cache_starves_library": ("other-library", "torch.cuda.empty_cache()"),
    "tensors_starve_library": ("other-library", "Delete those tensors and call `torch.cuda.empty_cache()`"),
    "fraction": ("limit", "set_per_process_memory_fraction"),
}
FRAGMENTED = ["pinned_segments", "other_stream"]
LOADING = ["loaded_state", "loaded_experts", "loaded_cache", "loaded_then_large", "loaded_checkpoint", "loaded_by_hand"]


@pytest.fixture(scope="module")
def failed(play):
    library = programs.build("frameworks/second_library.c", shared=True, driver=True)
    names = [
        *CURED,
        *FRAGMENTED,
        *LOADING,
        "filled_then_thinned",
        "small_cache_in_first_pass",
        "churn",
        "nearly_fits",
        *(f"{name}+cure" for name in CURED),
    ]
    return play(SCRIPT, names, CARD, env={"SECOND_LIBRARY": str(library)})


@pytest.fixture(scope="module")
def expandable(play):
    return play(SCRIPT, [*FRAGMENTED, "churn", "pinned_pages", "pinned_pages+cure"], CARD, env=EXPANDABLE)


@pytest.mark.parametrize("name", CURED)
def test_the_cause_is_named_and_its_remedy_makes_the_program_fit(failed, name):
    cause, remedy = CURED[name]
    assert failed[name].facts["ran_out"] and failed[name].failure["cause"] == cause
    assert remedy in failed[name].summary
    assert not failed[f"{name}+cure"].facts["ran_out"]


def test_a_larger_card_cures_a_batch_or_a_model_that_is_too_large(failed, play):
    for name, scenario in play(SCRIPT, ["large_batch", "large_model"], "80GiB").items():
        assert "a larger card" in failed[name].summary and not scenario.facts["ran_out"]


@pytest.mark.parametrize("name", FRAGMENTED)
def test_fragmentation_is_cured_by_expandable_segments(failed, expandable, name):
    assert failed[name].failure["cause"] == "fragmentation" and "expandable_segments:True" in failed[name].summary
    assert not expandable[name].facts["ran_out"]


@pytest.mark.parametrize(
    "environment, advised",
    [
        ("torch", "PYTORCH_ALLOC_CONF=garbage_collection_threshold:0.9,expandable_segments:True"),
        ("torch-old", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"),
    ],
)
def test_expandable_segments_join_the_options_that_this_pytorch_reads(play, environment, advised):
    own = {"PYTORCH_ALLOC_CONF": "garbage_collection_threshold:0.9,expandable_segments:False"}
    (before,) = play(SCRIPT, ["pinned_segments"], CARD, environment, own).values()
    assert f"Try {advised}." in before.summary
    (after,) = play(SCRIPT, ["pinned_segments"], CARD, environment, own | dict([advised.split("=")])).values()
    assert not after.facts["ran_out"] and after.facts["collects_at"] == before.facts["collects_at"]


def test_what_a_program_needed_is_more_than_the_card_and_a_card_of_that_size_is_enough(failed, play):
    needed = float(re.search(r"needed at least ([\d.]+) GiB", failed["nearly_fits"].summary)[1])
    assert needed > 4
    # The figure is rounded to a hundredth.
    assert not play(SCRIPT, ["nearly_fits"], f"{needed + 0.01:.2f}GiB")["nearly_fits"].facts["ran_out"]


def test_tensors_that_are_detached_already_are_not_taken_for_graphs(failed):
    detached = failed["detached_outputs"]
    assert detached.failure["growth"][0]["category"] == "activations"
    assert "saved for a backward pass" not in detached.summary and ".detach()`" not in detached.summary


def test_with_expandable_segments_in_force_the_order_of_allocation_is_the_remedy(expandable):
    pinned = expandable["pinned_pages"]
    assert pinned.failure["cause"] == "fragmentation" and "that last longest first" in pinned.summary
    assert "expandable_segments" not in pinned.summary and not expandable["pinned_pages+cure"].facts["ran_out"]


@pytest.mark.parametrize("name", LOADING)
def test_loading_that_fills_the_card_is_no_growth(failed, name):
    # Only its function's name tells `loaded_by_hand` from `piled_up`.
    cause = "unknown" if name == "loaded_by_hand" else "size"
    assert (failed[name].failure["cause"], failed[name].failure["growth"]) == (cause, [])


def test_every_line_of_a_loop_that_only_keeps_is_named(failed):
    piled = failed["piled_by_two_lines"]
    lines = [piled.lines(growth["stack"])[1] for growth in piled.failure["possible_growth"]]
    assert lines == [piled.line("piled values"), piled.line("piled keys")]


def test_a_first_pass_that_fills_the_card_is_size_whatever_is_cached(failed):
    filled = failed["small_cache_in_first_pass"]
    assert filled.failure["cause"] == "size" and "498 MiB was cached" in filled.summary


@pytest.mark.parametrize(
    "case, cause, remedy",
    [("two_large", "size", "freeing earlier"), ("retries", "earlier-failure", "Free what the failed attempt took")],
)
def test_a_native_program_is_cured_by_its_remedy_or_by_a_larger_card(gpualloc, native, case, cause, remedy):
    run = gpualloc.run(native, case, machine="4GiB", status=1)
    assert run.usage()["failures"][-1]["cause"] == cause and remedy in run.stderr
    gpualloc.run(native, case, "cure", machine="4GiB")
    gpualloc.run(native, case, machine="8GiB")


def test_memory_that_no_process_is_seen_to_hold_gives_no_cause(gpualloc, native):
    (faults := gpualloc.folder / "faults").write_text(f"process 9000000 {3 * GIB}\nno-process-memory\nno-memory\n")
    run = gpualloc.run(native, "ask", machine="4GiB", env={"GPUALLOC_SIM_FAULTS": str(faults)}, status=1)
    assert run.usage()["failures"][-1]["cause"] == "unknown" and "could not see" in run.stderr


def test_holders_add_up_to_what_pytorch_had_in_use(failed):
    for name in [*CURED.keys() - {"cache_starves_library", "tensors_starve_library"}, *FRAGMENTED]:
        held = sum(holder["live_bytes"] for holder in failed[name].failure["holders"])
        assert held == failed[name].failure["live_bytes"], name
    assert failed["large_model"].failure["live_bytes"] > 3 * GIB
    assert failed["pinned_segments"].failure["live_bytes"] == failed["pinned_segments"].facts["live"]


def test_a_failure_has_its_step_its_phase_and_the_growing_line(failed):
    assert "in the forward pass of step 1" in failed["large_batch"].summary
    outputs, gathered = failed["kept_outputs"], failed["concatenation"]
    (growth,) = outputs.failure["growth"]
    assert outputs.line("kept outputs") in outputs.lines(growth["stack"]) and growth["bytes_per_step"] == 128 * MIB
    (growth,) = gathered.failure["growth"]
    assert gathered.lines(growth["stack"])[0] == gathered.line("concatenated") and growth["live_blocks"] == 1


def test_only_the_failed_attempt_is_laid_to_an_earlier_failure(failed):
    retried = failed["retry_in_handler"]
    earlier = retried.failure["earlier_failure"]
    (holder,) = earlier["holders"]
    assert earlier["held_bytes"] == 2 * GIB and retried.line("the attempt") in retried.lines(holder["stack"])


def test_blocks_that_the_program_went_on_to_thin_out_are_no_failed_attempts(failed):
    thinned = failed["filled_then_thinned"].failure
    assert (thinned["cause"], thinned["earlier_failure"]) == ("fragmentation", None)


def figures(failure):
    return {key: value for key, value in failure["pool"].items() if isinstance(value, int) and key != "joinable_bytes"}


def test_the_pools_map_equals_pytorchs_snapshot(failed, expandable):
    for name in [*FRAGMENTED, "graphs", "memory_pool"]:
        assert figures(failed[name].failure) == failed[name].facts["map"], name
    for churned in failed["churn"], expandable["churn"]:
        maps = [figures(failure) for failure in churned.usage["failures"] if failure["layer"] == "torch"]
        assert maps == churned.facts["maps"] and len(maps) == 12


def test_the_lines_that_pin_segments_or_keep_private_pools_are_named(failed):
    pinned, captured = failed["pinned_segments"], failed["graphs"]
    (pin,) = pinned.failure["pool"]["pinned_by"]
    assert (pin["pinned_bytes"], pin["live_bytes"]) == (13 * 256 * MIB, 13 * 2 * MIB)
    assert pinned.line("the pinning line") in pinned.lines(pin["stack"])
    assert f"torch_failures.py:{captured.line('captured')}" in captured.summary


def test_the_older_pytorch_has_the_same_map(play):
    old = play(SCRIPT, ["churn", "graphs"], CARD, environment="torch-old")
    assert [figures(one) for one in old["churn"].usage["failures"] if one["pool"]] == old["churn"].facts["maps"]
    assert figures(old["graphs"].failure) == old["graphs"].facts["map"]
