"""What stands for the integers and bools that come from unknown floats, where zeros would mislead most."""

from __future__ import annotations

from typing import Any

import torch

from gpualloc_sim import reads, shadows

# Checks of a loss or of a distribution's arguments, and their answers in a healthy run. They count as exact.
HEALTHY = {"aten::isnan": False, "aten::isinf": False, "aten::isfinite": True, "aten::_is_all_true": True}

# Operators that choose indices, each with the dimension that it chooses along by default.
CHOOSING = {"aten::argmax": None, "aten::max.dim": None, "aten::topk": -1, "aten::multinomial": -1}


def assume_healthy(name: str, result: torch.Tensor) -> None:
    if (view := shadows.view(result)) and not view.is_exact():
        view.store(torch.tensor(HEALTHY[name]), True)


def spread(name: str, given: dict[str, Any], result: Any) -> None:
    """Indices in turn, so that experts get equal loads. They start far from 0, where the tokens that end a text are."""
    scores, dim = given["self"], given.get("dim", CHOOSING[name])
    view = shadows.view(result if isinstance(result, torch.Tensor) else result[1])
    if view is None or scores.dim() == 0 or not scores.is_floating_point():
        return
    choices = scores.numel() if dim is None else scores.shape[dim]
    indices = view.on_host()
    if dim is not None and indices.dim() == scores.dim():
        indices = indices.transpose(dim, -1)
    indices.copy_((torch.arange(indices.numel()).view(indices.shape) + choices * 3 // 7) % choices)
    view.mark(False, is_guessed=True)


def select_all(mask: torch.Tensor) -> None:
    """A mask of which nothing is known needs the most memory if it selects everything.

    Native code that clears a mask and selects by it, in one call, has had a kernel of its own write it in between.
    """
    if (view := shadows.view(mask)) and (not view.is_known() or view.shadow.cleared_by == (reads.running_call() or 0)):
        view.store(torch.tensor(1), False, is_guessed=True)


class Permutations:
    """Every second one is the last in reverse. Two samples from one pool then overlap as little as they can, so what a
    detector takes as its positives and its negatives is as large as it would be from two pools."""

    def __init__(self) -> None:
        self.last: torch.Tensor | None = None

    def __call__(self, n: int, generator: torch.Generator, out: torch.Tensor) -> torch.Tensor:
        last, self.last = self.last, None
        if last is not None and len(last) == n:
            return last.flip(0)
        self.last = torch.randperm(n, generator=generator, out=out)
        return self.last
