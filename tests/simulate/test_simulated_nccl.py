"""Distributed programs run unchanged: under `torchrun`, and with `--world` as one rank of many."""

import json

import pytest
from harness import environments, programs, system
from harness.binary import MIB

WEIGHTS = 2 * 256 * 512
TRAINERS = ["with_trainer", "with_trainer_and_fsdp", "with_accelerate", "with_lightning"]


def accounts(run):
    return [json.loads(line) for line in run.stdout.splitlines() if line.startswith('{"')]


def doubts(run):
    return {doubt["code"] for process in run.report["processes"] for doubt in process.get("doubts", [])}


def test_two_ranks_exchange_their_own_values_and_shard_a_model(gpualloc, torchrun):
    run = gpualloc.run(*torchrun("torch", "torch_nccl.py"), machine="2xl4")
    first, second = sorted(accounts(run), key=lambda account: account["rank"])
    assert first["objects"] == [["", "x"], ["from 0"], [{"rank": 0}, {"rank": 1}]]
    assert second["objects"] == [["", "x"], ["from 0"], None]
    assert [first["exchanged"], second["exchanged"]] == [[0, 10], [1, 11]]
    for account in first, second:
        assert account["total"] == 3
        assert [account["ddp"], account["fsdp1"], account["fsdp2"]] == [WEIGHTS, WEIGHTS // 2, WEIGHTS // 2]
        assert account["two_dimensional"] == [WEIGHTS // 2, 3]
        assert account["saved"] == ["__0_0.distcp", "__1_0.distcp"]
    assert doubts(run) == {"nccl"}


@pytest.mark.parametrize("environment", ["torch", "torch-old"])
def test_one_process_stands_for_64_ranks_and_opens_no_port(gpualloc, environment):
    command = [*system.only_loopback(), environments.python(environment), programs.path("simulate/torch_nccl.py")]
    run = gpualloc.run(*command, machine="h100", flags=["--world", 64])
    assert run.printed == {
        "rank": 0,
        "total": 64,
        "objects": [[""] * 64, ["from 0"], [{"rank": 0}] * 64],
        "on_gloo": [[""] * 64, ["from 0"]],
        "exchanged": [0] * 64,
        "ddp": WEIGHTS,
        "fsdp1": WEIGHTS // 64,
        "fsdp2": WEIGHTS // 64,
        "two_dimensional": [WEIGHTS // 64, 2],
        "saved": ["__0_0.distcp"],
        "listening": 0,
    }
    (nccl,) = (library for library in run.usage()["libraries"] if library["name"] == "libnccl.so.2")
    # The whole world, and the two dimensions of the mesh.
    assert nccl["at_peak_bytes"] == (688 + 688 + 544) * MIB
    assert doubts(run) == {"nccl"}


def test_an_exchange_with_one_mirrored_rank_is_doubted(scenarios):
    results, doubts, _ = scenarios("torch", "torch_features.py", "pipelining", flags=["--world", 4])
    assert results["pipelining"] == [0, 1, 2]
    assert list(doubts["pipelining"]) == ["nccl", "mirrored-peer"]


def test_a_rank_that_waits_for_one_that_has_ended_fails(gpualloc):
    assert gpualloc.run(environments.python("clients"), programs.path("simulate/lost_rank.py")).printed == [0, 6]


def test_trainer_accelerate_and_lightning_run_as_one_of_16_ranks(scenarios):
    results, doubts, _ = scenarios("models", "hugging_face.py", *TRAINERS, machine="16xl4", flags=["--world", 16])
    assert results == {name: [16, 3] for name in TRAINERS}
    assert [list(codes) for codes in doubts.values()] == [["nccl"]] * len(TRAINERS)


def test_trainer_accelerate_and_lightning_run_under_torchrun(gpualloc, torchrun):
    command = torchrun("models", "hugging_face.py", "with_each")
    run = gpualloc.run(*command, machine="2xl4", env={"HF_HUB_OFFLINE": "1"})
    assert [account["result"] for account in accounts(run)] == [[[2, 3]] * 3] * 2
