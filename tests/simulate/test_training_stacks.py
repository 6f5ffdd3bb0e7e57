"""The libraries that people train with run unchanged, and the tracker's account of them is PyTorch's."""

import pytest
from harness import environments, frameworks, programs, system
from harness.binary import Gpualloc

TRAINED = ["qlora", "compiled", "diffusion", "experts", "zero"]
ONE_RANK = dict(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")


@pytest.fixture(scope="module")
def accounts(tmp_path_factory):
    gpualloc = Gpualloc(tmp_path_factory.mktemp("stacks"))
    command = *system.only_loopback(), environments.python("stack"), programs.path("simulate/training_stacks.py")
    env = dict(ONE_RANK, **frameworks.FORKABLE, HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0", HOME=str(gpualloc.folder))
    run = gpualloc.run(*command, *TRAINED, "detector", "schedules", machine="l4", env=env, timeout=800)
    assert run.report["complete"]
    yield {name: (account["result"], process) for name, (account, process) in frameworks.accounts(run).items()}
    gpualloc.close()


def test_peaks_steps_and_categories_are_pytorchs(accounts):
    found, expected = {}, {}
    for name in TRAINED:
        truth, process = accounts[name]
        (usage,) = process["devices"]
        live = {row["name"]: row["live_bytes"] for row in usage["categories"]}
        found[name] = (
            usage["layers"]["torch"]["peak_bytes"],
            process.get("steps"),
            {key: live.get(key, 0) for key in truth["live"]},
        )
        expected[name] = truth["peak"], truth["steps"], truth["live"]
        assert "gap" not in [doubt["code"] for doubt in process.get("doubts", [])], name
    assert found == expected

    truth, process = accounts["compiled"]
    assert truth["has_graphs"] and "timed-choice" in [doubt["code"] for doubt in process["doubts"]]
    # A detector samples 512 boxes from each image.
    assert (accounts["detector"][0], accounts["schedules"][0]) == (2 * 512, [3, 3])
