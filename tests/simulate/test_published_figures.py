"""The simulator gives the peaks that people have published for real cards. docs/accuracy.md names the sources."""

import pytest
from harness import environments, programs, published
from harness.binary import GIB


@pytest.mark.parametrize("group", ["gpt", "vae"])
def test_these_are_within_1_percent_and_raise_no_doubt(gpualloc, group):
    found = published.GROUPS[group].simulate(gpualloc)
    assert {name: size for name, (size, _) in found.items()} == pytest.approx(
        published.GROUPS[group].published_bytes, rel=0.01
    )
    assert not any(doubts for _, doubts in found.values())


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
