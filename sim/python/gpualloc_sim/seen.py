"""What a try of `gpualloc fit` has seen of its job. cli/src/fit/seen.rs reads it from a file for each process."""

from __future__ import annotations

import collections
import functools
import json
import os
from typing import Any

from gpualloc_sim import driver

# The try is to stand for the whole job, and may be shortened.
IS_WHOLE_JOB = "GPUALLOC_SIM_WHOLE_JOB" in os.environ

# A program of unknown schedule takes its steps one by one until it has had this many, or its kernels have run out.
# Neither depends on the machine's speed. cli/src/fit/watch.rs has the same steps, for programs without PyTorch.
MOST_STEPS = 2_000
MOST_KERNELS = 1_000_000
FEWEST_STEPS = 20
# Logging, accumulation and the like give steps of equal inputs up to this many sizes.
USUAL_SIZES = 8
# The largest step is no rare one if it has come this often.
COMMON_COUNT = 3


class Evidence:
    def __init__(self) -> None:
        self.steps = 0
        # Those with no kernel since the last, as when a script winds its scheduler forward.
        self.idle_steps = 0
        self.evaluations = 0
        self.epochs = 0
        self.skipped_batches = 0
        # This process decides when the try has seen enough.
        self.is_enough = False
        # By kind: what was not seen and is known to differ, and what would settle it.
        self.unseen: dict[str, str] = {}
        self.saved = "", ""

    def save(self) -> None:
        """The try may be killed at any moment, so each change is saved at once."""
        fields = {name: value for name, value in vars(self).items() if name not in ("steps", "saved")}
        path, text = os.path.join(os.environ["GPUALLOC_SIM_MACHINE"], f"seen-{os.getpid()}"), json.dumps(fields)
        if (path, text) != self.saved:
            self.saved = path, text
            with open(f"{path}.new", "w") as file:
                file.write(text)
            os.replace(f"{path}.new", path)

    def set_unseen(self, kind: str, sentence: str | None) -> None:
        if sentence is None:
            self.unseen.pop(kind, None)
        else:
            self.unseen[kind] = sentence


evidence = Evidence()


def has_spent(part: float) -> bool:
    """Whether it has had that part of the steps that are taken one by one."""
    is_spent = evidence.steps >= part * MOST_STEPS or driver.kernels_run() >= part * MOST_KERNELS
    return IS_WHOLE_JOB and evidence.steps >= FEWEST_STEPS and is_spent


class Sizes:
    """The bytes that each round of work has asked for."""

    def __init__(self) -> None:
        self.counts: collections.Counter[int] = collections.Counter()
        self.before: int | None = None

    def end_round(self) -> None:
        import torch

        stats = torch.cuda.memory_stats_as_nested_dict()
        now = stats.get("requested_bytes", {}).get("all", {}).get("allocated", 0)
        if self.before is not None:
            self.counts[now - self.before] += 1
        self.before = now

    def may_get_larger(self) -> bool:
        return len(self.counts) > USUAL_SIZES and self.counts[max(self.counts)] < COMMON_COUNT


class Steps:
    def __init__(self) -> None:
        # By the optimizer's id: how many kernels had run when its last step ended.
        self.kernels_after: dict[int, int] = {}
        self.sizes = Sizes()
        # Whether a data loader feeds the steps. It then knows what is left to see.
        self.has_loader = False

    def before(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        has_closure = any(map(callable, (*args[1:], *kwargs.values())))
        if not has_closure and self.kernels_after.get(id(optimizer)) == driver.kernels_run():
            evidence.idle_steps += 1
        elif next(iter(self.kernels_after), id(optimizer)) == id(optimizer):
            evidence.steps += 1
            self.sizes.end_round()

    def after(self, optimizer: Any, *_arguments: Any) -> None:
        self.kernels_after[id(optimizer)] = driver.kernels_run()
        evidence.set_unseen("no-steps", None)
        if has_spent(2 if self.has_loader else 1):
            evidence.is_enough = True
            if not self.has_loader and self.sizes.may_get_larger():
                evidence.unseen["larger-step"] = (
                    "its steps differ in size, and a later one may be larger; give --steps the length of the job"
                )
        evidence.save()


steps = Steps()


def watch_optimizers(module: Any) -> None:
    make = module.Optimizer.__init__

    @functools.wraps(make)
    def noting(*args: Any, **kwargs: Any) -> None:
        make(*args, **kwargs)
        if not steps.kernels_after:
            evidence.unseen["no-steps"] = (
                "it made an optimizer and took no step, as when it resumes from a finished checkpoint; let it train"
            )
            evidence.save()

    module.Optimizer.__init__ = noting
    module.register_optimizer_step_pre_hook(steps.before)
    module.register_optimizer_step_post_hook(steps.after)
