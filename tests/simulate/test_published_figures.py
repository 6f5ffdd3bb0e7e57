"""The simulator gives the peaks that people have published for real cards. docs/accuracy.md names the sources."""

import pytest
from harness import environments, programs
from harness.binary import GIB


def test_a_124m_gpt_on_an_a100_is_within_1_percent(scenarios):
    published = {"float32": 26.2617 * GIB, "bfloat16": 13.7871 * GIB, "fused": 5.9004 * GIB}
    reserved, doubts, _ = scenarios("torch-old", "published_gpt.py", *published, machine="a100-80gb")
    assert reserved == pytest.approx(published, rel=0.01)
    assert not any(doubts.values())


def test_llama_8b_under_fsdp_on_8_cards_is_within_1_percent(gpualloc):
    # The published run had H100s of 96 GB. An H200 is the same chip with room enough.
    command = [environments.python("torch-old"), programs.path("simulate/published_llama.py"), "8b"]
    account = gpualloc.run(*command, machine="h200", flags=["--world", 8]).printed
    assert account["bytes"] == pytest.approx(82.4 * GIB, rel=0.01)


def test_llama_70b_under_fsdp_as_one_of_64_ranks_needs_little_of_the_host(gpualloc):
    command = [environments.python("torch-old"), programs.path("simulate/published_llama.py"), "70b"]
    account = gpualloc.run(*command, machine="h100", flags=["--world", 64]).printed
    assert account["parameters"] > 70e9
    # Weights, gradients and Adam's two moments.
    assert account["bytes"] > 16 * account["parameters"] / 64
    assert account["host_bytes"] < 4 * GIB
