"""Categories, modules and steps equal what PyTorch's own objects say."""

import collections

import pytest
from harness import frameworks, programs
from harness.checks import assert_adds_up
from harness.frameworks import simulated, versions

EXACT = ["parameters", "buffers", "gradients", "optimizer", "inputs"]
ONE_PROCESS = [
    "plain",
    "on-device+tied",
    "small+fused",
    "small+sgd+kept",
    "small+adagrad+two",
    "small+own",
    "small+rare",
    "mixed+lora",
    "half+copied+direct",
    "checkpoint",
    "reentrant+on-device",
    "accumulated",
    "resumed",
    "inference",
    "convolutions",
    "compiled",
]


def train(gpualloc, environment, *names, **options):
    env = {"LD_PRELOAD": str(programs.build("frameworks/allocator_log.c", shared=True))}
    run = frameworks.run(gpualloc, environment, "torch_categories.py", *names, env=env, **options)
    assert run.report["complete"]
    return frameworks.accounts(run)


def differences(truth, usage, exact_at_peak=EXACT):
    """Each is an instant, a category, and the bytes found and expected."""
    assert_adds_up(usage, "torch")
    assert all(row["exact"] for row in usage["categories"])
    for instant, exact in [("at_peak", exact_at_peak), ("live", EXACT)]:
        found = collections.Counter({row["name"]: row[f"{instant}_bytes"] for row in usage["categories"]})
        expected = collections.Counter(truth[instant])
        assert found.total() == expected.total()
        yield from ((instant, name, found[name], expected[name]) for name in exact if found[name] != expected[name])
        if found["activations"] != pytest.approx(expected["activations"], rel=0.01):
            yield instant, "activations", found["activations"], expected["activations"]


@versions("torch", "torch-old")
def test_categories_modules_and_steps_equal_pytorchs_own_objects(gpualloc, environment):
    wrong = {}
    for name, (truth, process) in train(gpualloc, environment, *ONE_PROCESS).items():
        (usage,) = process["devices"]
        wrong[name] = list(differences(truth, usage))
        owners = collections.Counter()
        for module in usage["modules"]:
            owners[module["path"]] += module["at_peak_bytes"].get("parameters", 0)
        # The model that was copied is never called, so its modules are another's.
        if +owners != truth["owners"] and "copied" not in name:
            wrong[name].append((owners, truth["owners"]))
        if process.get("steps") != {"inference": None, "small+rare": 8}.get(name, 2):
            wrong[name].append(("steps", process.get("steps")))
    assert len(wrong) == len(ONE_PROCESS)
    assert [f"{name}: {one}" for name, found in wrong.items() for one in found] == []


@simulated
@versions("torch", "torch-old")
def test_sharded_and_replicated_training_have_the_same_categories(gpualloc, environment):
    accounts = train(gpualloc, environment, "ddp", "ddp+views", "fsdp1", "fsdp2", flags=["--world", "2"])
    wrong = {name: list(differences(truth, process["devices"][0])) for name, (truth, process) in accounts.items()}
    assert [f"{name}: {one}" for name, found in wrong.items() for one in found] == []

    truth, process = accounts["ddp"]
    (buckets,) = (row for row in process["devices"][0]["categories"] if row["name"] == "communication")
    assert buckets["live_bytes"] == pytest.approx(truth["live"]["gradients"], rel=0.1)
