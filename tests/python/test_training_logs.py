"""`gpualloc.scalars()`, and the callbacks that send it to a trainer's loggers."""

import os

from harness import environments, frameworks, package, programs
from harness.binary import MIB


def test_scalars_equal_pytorchs_figures_and_the_report(tracked):
    run = tracked("""
        import torch
        before = gpualloc.scalars()
        model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(3))).to("cuda:1")
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            model(torch.empty(4096, 512, device="cuda:1")).sum().backward()
            optimizer.step()
        pinned = torch.empty(MIB, dtype=torch.uint8, pin_memory=True)
        own = {
            "cuda1/torch/live_bytes": torch.cuda.memory_allocated(1),
            "cuda1/torch/peak_bytes": torch.cuda.max_memory_allocated(1),
            "cuda1/driver/live_bytes": torch.cuda.memory_reserved(1),
            "cuda1/parameters/live_bytes": sum(parameter.nbytes for parameter in model.parameters()),
            "cuda1/gradients/live_bytes": sum(parameter.grad.nbytes for parameter in model.parameters()),
            "host/pinned/live_bytes": torch.cuda.host_memory_stats()["allocated_bytes.current"],
        }
        show(before=before, own=own, scalars=gpualloc.scalars())
        sys.stdout.flush()
        os._exit(0)
    """)
    scalars, own = run.printed["scalars"], run.printed["own"]
    assert run.printed["before"] == {} and {name: scalars[f"gpualloc/{name}"] for name in own} == own
    categories = run.usage(1)["categories"]
    assert scalars["gpualloc/cuda1/activations/at_peak_bytes"] > 8 * MIB
    for figure in ("live_bytes", "at_peak_bytes"):
        assert [scalars[f"gpualloc/cuda1/{one['name']}/{figure}"] for one in categories] == [
            one[figure] for one in categories
        ]


def test_scalars_cover_many_devices(gpualloc, script):
    program = script("""
        for device in range(16): allocate((device + 1) * MIB, device)
        gpualloc._tracker._USUAL_PEAKS = 4
        show(**gpualloc.scalars())
    """)
    run = gpualloc.run(package.python(), program, env=package.environment(), machine="16x4GiB")
    assert [run.printed[f"gpualloc/cuda{n}/driver/peak_bytes"] for n in range(16)] == [n * MIB for n in range(1, 17)]


def test_an_untracked_process_has_no_scalars_and_imports_no_framework(untracked):
    shown = untracked("show(scalars=gpualloc.scalars(), modules=list(sys.modules), error=error_of(lambda: gpualloc.x))")
    assert shown["scalars"] == {} and shown["error"].startswith("AttributeError")
    assert not {"torch", "transformers", "lightning", "pytorch_lightning"} & set(shown["modules"])


def test_real_trainers_write_pytorchs_figures_to_tensorboard(gpualloc):
    path = os.pathsep.join(map(str, [package.SOURCE, environments.site_packages("logs")]))
    scenarios = {"with_transformers": "train/", "with_lightning": "", "with_pytorch_lightning": ""}
    others = "beside_transformers", "with_two_optimizers"
    command = environments.python("models"), programs.path("python/trainers.py"), *scenarios, *others
    run = gpualloc.run(*command, machine="16GiB", env={"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"})
    accounts = {name: account for name, (account, _) in frameworks.accounts(run).items()}
    for name, prefix in scenarios.items():
        files, own = accounts[name]["files"], accounts[name]["own"]
        assert {step for step, _ in own} == {step for step, _ in files[f"{prefix}loss"]} and len(own) >= 2
        # Multiples of 512 of this size are exact in TensorBoard's float32.
        for figure in own[0][1]:
            assert files[f"{prefix}gpualloc/cuda0/{figure}"] == [[step, values[figure]] for step, values in own]

    files = accounts["with_two_optimizers"]["files"]
    steps = {name: {step for step, _ in events} for name, events in files.items()}
    assert steps["gpualloc/cuda0/torch/live_bytes"] == steps["loss_step"] | steps["loss_epoch"] | steps["validation"]

    without, beside = (accounts["beside_transformers"][name] for name in ("without", "with"))
    assert beside["trainer"] == without["trainer"]
    assert [[key for key in call if "gpualloc/" not in key] for call in beside["calls"]] == without["calls"]
    assert all("gpualloc/cuda0/torch/live_bytes" in call for call in beside["calls"])
    assert not [line for line in run.stdout.splitlines() if "gpualloc/" in line and not line.startswith('{"name"')]
