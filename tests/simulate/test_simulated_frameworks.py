"""Unmodified frameworks run under `--simulate`, with nothing else set."""

import pytest
from harness import environments
from harness.binary import GIB, MIB
from harness.cache import ROOT

SCRIPTS = ROOT / "tests" / "simulate" / "programs"


@pytest.mark.parametrize(
    ("packages", "allocator"),
    [("torch", "backend:cudaMallocAsync"), ("torch-old", "expandable_segments:True"), ("torch-full", "")],
)
def test_pytorch_trains_a_transformer(gpualloc, packages, allocator):
    script = SCRIPTS / "torch_training.py"
    account = gpualloc.run(environments.python(packages), script, env={"PYTORCH_CUDA_ALLOC_CONF": allocator}).printed
    # Weights, gradients and Adam's two moments.
    assert account["live_bytes"] >= 4 * account["parameter_bytes"]
    assert account["profiled"] == ("Async" not in allocator)
    assert account["refused"]
    assert account["loss"] == 0
    assert account["copied"] == [1, 2, 3]
    assert account["card"] == [16 * GIB, 8, 108]


def test_torchrun_trains_two_ranks_over_gloo(gpualloc, torchrun):
    run = gpualloc.run(*torchrun("torch", "torch_ranks.py"))
    assert sorted(run.stdout.split()) == ["cuda:0", "cuda:1"]


def test_gpt2_resnet50_and_a_7b_model_take_a_step_in_under_1_gib_of_host_memory(gpualloc):
    script = SCRIPTS / "models.py"
    account = gpualloc.run(environments.python("models"), script, machine="80GiB", env={"HF_HUB_OFFLINE": "1"}).printed
    for parameter_bytes, peak_bytes in account["models"].values():
        assert peak_bytes >= 4 * parameter_bytes
    assert account["models"]["llama7b"][0] > 12 * GIB
    assert account["host_bytes"] < GIB


@pytest.mark.parametrize(
    ("packages", "allocator", "card"),
    [
        ("jax", "default", "h100"),
        ("jax", "cuda_async", "16GiB"),
        ("jax", "vmm", "b200"),
        ("jax-new", "default", "h100"),
        ("jax-old", "default", "t4"),
        ("jax-old", "platform", "16GiB"),
    ],
)
def test_jax_compiles_and_runs_a_step(gpualloc, packages, allocator, card):
    script = SCRIPTS / "jax_training.py"
    env = {"XLA_PYTHON_CLIENT_ALLOCATOR": allocator}
    run = gpualloc.run(environments.python(packages), script, machine=f"2x{card}", env=env)
    account = run.printed
    assert account["platforms"] == ["gpu", "gpu"]
    assert account["copied"] == [0, 1, 2]
    if allocator in ("default", "cuda_async"):
        assert account["stats"]["peak_bytes_in_use"] >= 2 * account["weight_bytes"]
        assert [doubt["code"] for doubt in run.process["doubts"]] == ["convolution", "xla"]


def test_tensorflow_runs_a_step_on_each_of_two_cards(gpualloc):
    account = gpualloc.run(
        environments.python("tensorflow"), SCRIPTS / "tensorflow_training.py", machine="2xh100"
    ).printed
    assert [peak >= account["weight_bytes"] for peak in account["peak_bytes"]] == [True, True]


def test_cuda_bindings_and_numba_allocate(gpualloc):
    account = gpualloc.run(environments.python("clients"), SCRIPTS / "clients.py").printed
    assert account == {"bindings_bytes": 3 * MIB, "numba_bytes": 5 * MIB, "copied": [0, 1, 2]}
