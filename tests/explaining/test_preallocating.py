"""The pools of JAX and TensorFlow as a cause, each time with the setting that cures it."""

import re

import pytest
from harness import programs
from harness.binary import MIB

JAX_GROWS, TF_GROWS = "XLA_PYTHON_CLIENT_PREALLOCATE=false", "TF_FORCE_GPU_ALLOW_GROWTH=true"
JAX_ASYNC, TF_ASYNC = "XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async", "TF_GPU_ALLOCATOR=cuda_malloc_async"
FRACTION, NEWER_FRACTION = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"
OWN_PROCESS = "run that part in a process of its own"
# For each scenario that runs out: the cause, the words of the remedy, and the scenario that applies it.
CASES = {
    "jax": {
        f"pieces {JAX_GROWS}": ("fragmentation", f"Remove {JAX_GROWS}", "pieces"),
        "holes": ("fragmentation", f"Try {JAX_ASYNC}", f"holes {JAX_ASYNC}"),
        f"large {FRACTION}=0.1": ("limit", f"Raise {FRACTION}", f"large {FRACTION}=0.5"),
        f"large {NEWER_FRACTION}=0.1": ("limit", f"Raise {NEWER_FRACTION}", f"large {NEWER_FRACTION}=0.5"),
        f"overfull {FRACTION}=0.85": ("limit", "may need a larger card even then", f"overfull {FRACTION}=0.92"),
        "starves": ("other-library", f"Set {JAX_GROWS}", f"starves {JAX_GROWS}"),
        f"starves_later {JAX_GROWS}": ("other-library", OWN_PROCESS, f"starves_later {JAX_GROWS} cure=1"),
        "piles_up": ("unknown", "Keep only what you need of these arrays", "piles_up cure=1"),
    },
    "tensorflow": {
        f"pieces {TF_GROWS}": ("fragmentation", f"Remove {TF_GROWS}", "pieces"),
        "holes": ("fragmentation", f"Try {TF_ASYNC}", f"holes {TF_ASYNC}"),
        "large memory_limit=512": ("limit", "Raise memory_limit", "large memory_limit=2048"),
        "starves": ("other-library", f"Set {TF_GROWS}", f"starves {TF_GROWS}"),
        "starves_later memory_growth=1": ("other-library", OWN_PROCESS, f"starves_later {TF_GROWS} cure=1"),
        "piles_up": ("unknown", "Keep only what you need of these arrays", "piles_up cure=1"),
    },
}
# From 0.12 on, JAX's pool grows beyond what it took at the start, unless it is given a fraction.
# It also gives back a piece that is wholly free.
CASES["jax-new"] = {name: case for name, case in CASES["jax"].items() if not name.startswith("pieces")} | {
    f"pieces_in_use {JAX_GROWS}": ("fragmentation", f"Remove {JAX_GROWS}", "pieces_in_use"),
    "larger_than_the_pool": ("fragmentation", f"Try {JAX_ASYNC}", f"larger_than_the_pool {JAX_ASYNC}"),
}
MODEST = "modest CUDA_VISIBLE_DEVICES=12,13"
ON_HOST = "piles_up_on_the_host"
MORE = dict.fromkeys(["jax", "jax-new"], [MODEST, "keeps", "pieces"]) | {"tensorflow": [MODEST]}


def enough(scenario):
    """The limit that the summary says would be enough."""
    return re.search(r"(\w+=[\d.]+)\)? would be enough", scenario.summary)[1]


def before_and_after(play, framework):
    """Its scenarios, and then their cures on the one card that `--gpus 1` gives."""
    env = {"SECOND_LIBRARY": str(programs.build("frameworks/second_library.c", shared=True, driver=True))}
    before = play("pool_failures.py", [*CASES[framework], *MORE[framework]], "14x4GiB", framework, env)
    cures = [*(cure for _, _, cure in CASES[framework].values()), f"modest {enough(before[MODEST])}", ON_HOST]
    return before, play("pool_failures.py", cures, "14x4GiB", framework, env, flags=["--gpus", "1"])


@pytest.fixture(scope="module")
def jax(play):
    return before_and_after(play, "jax")


@pytest.fixture(scope="module", name="jax-new")
def new_jax(play):
    return before_and_after(play, "jax-new")


@pytest.fixture(scope="module")
def tensorflow(play):
    return before_and_after(play, "tensorflow")


@pytest.mark.parametrize("framework, name", [(framework, name) for framework in CASES for name in CASES[framework]])
def test_the_cause_is_named_and_its_remedy_makes_the_program_fit(request, framework, name):
    (before, after), (cause, remedy, cure) = request.getfixturevalue(framework), CASES[framework][name]
    assert before[name].facts["ran_out"] and before[name].failure["cause"] == cause
    assert remedy in before[name].summary
    assert not after[cure].facts["ran_out"]


@pytest.mark.parametrize("framework", CASES)
def test_arrays_that_are_copied_to_the_host_do_not_fill_the_card(request, framework):
    before, after = request.getfixturevalue(framework)
    assert "copy them to the host" in before["piles_up"].summary and not after[ON_HOST].facts["ran_out"]


@pytest.mark.parametrize("framework", CASES)
def test_the_limit_that_is_said_to_be_enough_is_and_one_card_is_all_that_is_opened(request, framework):
    before, after = request.getfixturevalue(framework)
    limited = after[f"modest {enough(before[MODEST])}"]
    assert not limited.facts["ran_out"] and limited.usage["layers"]["driver"]["peak_bytes"] < 720 * MIB
    assert "`gpualloc run --gpus 1`" in before[MODEST].summary and len(limited.process["devices"]) == 1
    assert "would be enough" not in limited.summary


@pytest.mark.parametrize("framework", ["jax", "jax-new"])
def test_advice_on_jaxs_pool_survives_another_librarys_failure(request, framework):
    summary = request.getfixturevalue(framework)[0]["starves"].summary
    assert "JAX holds 3.00 GiB" in summary and "can fragment" in summary and f"{FRACTION}=0.07" in summary


def test_a_pool_that_is_mostly_used_is_not_told_to_grow_in_pieces(jax):
    summary = jax[0]["pieces"].summary
    assert "would be enough" in summary and JAX_GROWS not in summary


def test_memory_growth_that_a_call_has_set_is_not_advised(tensorflow):
    assert TF_GROWS not in tensorflow[0]["starves_later memory_growth=1"].summary


def test_jax_arrays_that_are_kept_are_growth(jax):
    keeps = jax[0]["keeps"]
    (growth,) = keeps.usage["growth"]
    assert growth["layer"] == "jax" and growth["grown_bytes"] == pytest.approx(60 * 4 * MIB, rel=0.1)
    assert keeps.line("kept") in keeps.lines(growth["stack"])


@pytest.mark.parametrize(
    "framework, end", [("jax", "JAX reaches its own limit of 3.00 GiB in"), ("jax-new", "the card is full in")]
)
def test_a_leak_is_told_what_it_will_fill_and_not_to_shrink_its_pool(request, framework, end):
    summary = request.getfixturevalue(framework)[0]["keeps"].summary
    assert f"At this rate {end}" in summary and FRACTION not in summary
