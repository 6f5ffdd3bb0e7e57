"""What stands for the integers and bools that come from floats, where zeros would mislead most."""

from __future__ import annotations

from typing import Any

import torch

from gpualloc_sim import shadows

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
    view.mark(False)
