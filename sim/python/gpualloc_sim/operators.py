"""Runs an operator on the host as well, when all its CUDA tensors have shadows.

The CUDA kernel still runs, with the same arguments, so every allocation is as it would have been.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

from gpualloc_sim import reads, shadows

# These overwrite their first argument, whatever it held.
OVERWRITING = frozenset(("copy_", "fill_", "zero_", "random_", "bernoulli_"))
# These read from the device how long their result is.
COUNTING = frozenset(("nonzero", "_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"))

_CPU = torch.device("cpu")
# Random integers must not use up the program's own generator.
_generator = torch.Generator()


class Uncomputable(Exception):
    """An argument's values are not kept."""


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


class HostCall:
    """One call's arguments, with shadows in place of CUDA tensors."""

    def __init__(self) -> None:
        self.exact = True

    def convert(self, value: Any, is_read: bool) -> Any:
        if isinstance(value, (list, tuple)):
            return [self.convert(item, is_read) for item in value]
        if isinstance(value, torch.device):
            return _CPU
        if not (isinstance(value, torch.Tensor) and value.is_cuda):
            return value
        if value.numel() == 0:
            return torch.empty(value.shape, dtype=value.dtype, device=_CPU)
        view = shadows.view(value)
        if view is None:
            raise Uncomputable
        self.exact = self.exact and (not is_read or view.is_exact())
        return view.on_host()


class Operator:
    def __init__(self, overload: Any) -> None:
        self.overload = overload
        self.name = overload._schema.name.partition("::")[2]
        arguments = overload._schema.arguments
        self.names = [argument.name for argument in arguments]
        self.written = [each.name for each in arguments if each.alias_info and each.alias_info.is_write]
        self.outputs = [each.name for each in arguments if each.name in self.written and each.kwarg_only]
        self.unread = {*self.outputs, *(["self"] if self.name in OVERWRITING else [])}
        takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name)
        self.tensor_places = [
            at for at, each in enumerate(arguments) if str(each.type) == "Tensor" and not takes_numbers
        ]

    def with_tensors_for_numbers(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """PyTorch hands Python a number that it had wrapped in a tensor, and few operators take it back so."""
        converted = list(args)
        for at in self.tensor_places:
            if at < len(args) and isinstance(args[at], (int, float, complex)):
                *_, other = tensors_in(args)
                converted[at] = torch.tensor(args[at], dtype=torch.result_type(other, args[at]), device=_CPU)
        return tuple(converted)

    def on_host(self, given: dict[str, Any]) -> tuple[Any, bool] | None:
        """The result, and whether it is exact. Tensors that the operator changes are changed in their shadows."""
        if any(each.is_cuda and each.dtype not in shadows.INTEGERS for each in tensors_in(list(given.values()))):
            return None
        call = HostCall()
        try:
            # An output may still have to be resized, which only the CUDA kernel may do.
            fresh = {name: torch.empty(0, dtype=given[name].dtype, device=_CPU) for name in self.outputs}
            twins = {name: call.convert(given[name], name not in self.unread) for name in given if name not in fresh}
            if "generator" in self.names:
                twins["generator"] = _generator
            return self.overload(**twins, **fresh), call.exact
        # The CPU may lack the operator, or refuse values that were only guessed. The result is then unknown.
        except Exception:
            return None

    def __call__(self, run: Callable[[], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = {**dict(zip(self.names, args)), **kwargs}
        if self.name == "copy_" and not args[0].is_cuda:
            return copy_to_host(run, *args[:2])
        if self.name in COUNTING:
            return self.count(run, given)
        if self.name in ("_local_scalar_dense", "equal"):
            return self.read(run, given)
        result = reading(run, reads.SHAPE)
        changed = list(tensors_in([given.get(name) for name in self.written]))
        returned = list(tensors_in(result))
        if self.name.startswith("resize_"):
            shadows.view(result, create=False)
        elif any(shadows.is_small(tensor) for tensor in (*returned, *changed)):
            # A kernel that is captured runs only when its graph is replayed, which is not seen here.
            self.keep(None if torch._C._cuda_isCurrentStreamCapturing() else self.on_host(given), returned, changed)
        return result

    def read(self, run: Callable[[], Any], given: dict[str, Any]) -> Any:
        """For an operator that gives Python a number. As part of another operator, it reads on that one's behalf."""
        if reads.pending.count is not None:
            return run()
        kind = reads.STEERING_READ if reads.pending.kind == reads.FLOAT_READ else reads.pending.kind
        result, computed = reading(run, None), self.on_host(given)
        if kind and not (computed and computed[1]):
            reads.note(kind)
        return computed[0] if computed else result

    def keep(
        self, computed: tuple[Any, bool] | None, returned: list[torch.Tensor], changed: list[torch.Tensor]
    ) -> None:
        if computed is None:
            for tensor in changed:
                shadows.forget(tensor)
            return
        twins, exact = computed
        if self.written and not self.outputs:
            for view in filter(None, map(shadows.view, changed)):
                view.mark(exact)
            return
        for tensor, twin in zip(returned, tensors_in(twins)):
            if tensor.shape == twin.shape and (found := shadows.view(tensor)):
                found.store(twin, exact)

    def count(self, run: Callable[[], Any], given: dict[str, Any]) -> Any:
        """Computes first, so that the CUDA kernel can be told the true length of its result."""
        computed = self.on_host(given)
        if not (computed and computed[1]):
            reads.note(reads.SHAPE)
        if computed is None:
            return reading(run, None)
        first = next(tensors_in(computed[0]))
        result = reading(run, None, first.shape[(given.get("dim") or 0) if first.dim() > 1 else 0])
        if next(tensors_in(result)).shape != first.shape:
            reads.note(reads.SHAPE)
        self.keep(computed, list(tensors_in(result)), [])
        return result


def reading(run: Callable[[], Any], kind: str | None, count: int | None = None) -> Any:
    """Runs a CUDA kernel, and says what it would mean if that read inexact values."""
    pending = reads.pending
    before = pending.kind, pending.count
    pending.kind, pending.count = kind, count
    try:
        return run()
    finally:
        pending.kind, pending.count = before


def copy_to_host(run: Callable[[], Any], target: torch.Tensor, source: torch.Tensor) -> Any:
    """The driver serves it from the shadow. PyTorch saves any storage as bytes, so those are not taken to steer."""
    return reading(run, reads.FLOAT_READ if source.dtype == torch.uint8 else reads.STEERING_READ)


def collective(name: str, run: Callable[[], Any], args: tuple[Any, ...]) -> Any:
    """The simulated NCCL reads and writes the shadows, so they must be there first."""
    for tensor in tensors_in(args):
        shadows.view(tensor)
    result = run()
    if name == "gather_" and "GPUALLOC_SIM_WORLD" in os.environ:
        # The root gives NCCL nothing of its own for the mirror images to copy.
        own = shadows.view(args[1][0])
        for part in filter(None, map(shadows.view, tensors_in(args[0]))):
            if own:
                part.store(own.on_host(), own.is_exact())
    return result
