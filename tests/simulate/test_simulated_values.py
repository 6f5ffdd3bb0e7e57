"""Integers, bools and known floats are really computed, and what was not computed is said."""

import sys

import pytest
from harness import frameworks, programs

PROGRAM = "torch_values.py"


def place(marker):
    return f"({PROGRAM}:{frameworks.line_of(programs.path(f'simulate/{PROGRAM}'), marker)})"


@pytest.mark.parametrize("environment", ["torch", "torch-old"])
def test_values_are_those_of_the_cpu_and_only_unknown_ones_are_doubted(scenarios, environment):
    exact, doubted = ["arithmetic", "floats", "transforms"], ["branching", "spoilt", "selecting", "convolving"]
    others = "training", "training_without_values", "random_shares", "own_kernels", "timing"
    results, doubts, run = scenarios(environment, PROGRAM, *exact, *others, *doubted)
    for name in exact:
        on_card, on_cpu = results[name]
        assert on_card == on_cpu
    assert results["training"] == results["training_without_values"]
    assert results["random_shares"] == pytest.approx([0.15 * 4096] * 2, rel=0.15)
    assert (results["selecting"], results["own_kernels"], results["timing"]) == (8, 1, [1, 3])

    assert [doubts[name] for name in (*exact, "training")] == [{}] * 4
    assert [list(doubts[name]) for name in doubted] == [
        ["uncomputed-value"],
        ["uncomputed-value"],
        ["value-dependent-shape"],
        ["convolution"],
    ]
    assert place("branches") in doubts["branching"]["uncomputed-value"]
    assert place("selects") in doubts["selecting"]["value-dependent-shape"]
    assert any(place("logs") in warning["message"] for warning in run.report["warnings"])
    assert "doubt: cuDNN's workspace" in run.stderr
    assert "gpualloc_sim/" not in str(run.report)


def test_generation_ends_at_its_limit_and_mask_checks_see_the_padding(scenarios):
    results, doubts, _ = scenarios("models", "hugging_face.py", "generating", "masking")
    assert results == {"generating": [7, 7, 7], "masking": [False, True]}
    assert doubts["masking"] == {}


def test_a_distribution_accepts_arguments_that_were_not_computed(scenarios):
    assert scenarios("torch", "torch_features.py", "sampling")[0] == {"sampling": [2]}


def test_a_users_own_sitecustomize_still_runs_and_the_search_path_is_unchanged(gpualloc, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "sitecustomize.py").write_text("OWN = True")
    show = "from sys import *; import json\n"
    show += "print(json.dumps([modules['sitecustomize'].OWN, path, 'gpualloc_sim' in modules]))"
    command = ["env", f"PYTHONPATH={tmp_path / 'own'}", sys.executable, "-c", show]
    *simulated, is_loaded = gpualloc.run(*command).printed
    assert is_loaded
    assert gpualloc.run(*command, machine=None).printed == [*simulated, False]
