"""Runs an operator on the host as well, when all its CUDA tensors have shadows.

The CUDA kernel still runs, with the same arguments, so every allocation is as it would have been.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from gpualloc_sim import guesses, marks, reads, shadows

# These overwrite their first argument, whatever it held.
OVERWRITING = frozenset(("copy_", "fill_", "zero_", "random_", "bernoulli_", "uniform_"))
# These read from the device how long their result is.
COUNTING = frozenset(("nonzero", "_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"))

_CPU = torch.device("cpu")
# Random values must not use up the program's own generator.
_generator = torch.Generator()


class Uncomputable(Exception):
    """An argument's values are not kept."""


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def are_exact(values: Any) -> bool:
    """Whether floats that are computed from them can be known. A kernel's host arguments always are."""
    on_card = [tensor for tensor in tensors_in(values) if tensor.is_cuda and tensor.numel()]
    # Floats come first, since they are the likeliest to be unknown.
    on_card.sort(key=lambda tensor: not tensor.is_floating_point())
    return all(map(shadows.is_exact, on_card))


def count_into_bins(self: torch.Tensor, *_: Any, **options: Any) -> torch.Tensor:
    """The CPU's `histc` takes no integers."""
    options.pop("out", None)
    return torch.histc(self.double(), **options).to(self.dtype)


# By name: what stands in for the CPU's own kernel.
REPLACED: dict[str, Callable[..., Any]] = {"histc": count_into_bins, "randperm": guesses.Permutations()}


class Computed(NamedTuple):
    result: Any
    exact: bool
    # No argument was wholly unknown.
    is_known: bool


class HostCall:
    """One call's arguments, with shadows in place of CUDA tensors."""

    def __init__(self) -> None:
        self.exact = self.is_known = True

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
        if is_read and not view.is_exact():
            self.exact, self.is_known = False, self.is_known and view.shadow.is_guessed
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

    def inputs(self, given: dict[str, Any]) -> list[torch.Tensor]:
        return list(tensors_in([value for name, value in given.items() if name not in self.unread]))

    def on_host(self, given: dict[str, Any]) -> Computed | None:
        """Tensors that the operator changes are changed in their shadows."""
        if not are_exact([each for each in self.inputs(given) if each.dtype not in shadows.INTEGERS]):
            return None
        call = HostCall()
        try:
            # An output may still have to be resized, which only the CUDA kernel may do.
            fresh = {name: torch.empty(0, dtype=given[name].dtype, device=_CPU) for name in self.outputs}
            twins = {name: call.convert(given[name], name not in self.unread) for name in given if name not in fresh}
            if "generator" in self.names:
                twins["generator"] = _generator
            return Computed(REPLACED.get(self.name, self.overload)(**twins, **fresh), call.exact, call.is_known)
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
        if self.name in ("zero_", "fill_") and not is_captured() and shadows.fill_later(args[0], given.get("value", 0)):
            return run()
        has_floats = are_exact(self.inputs(given)) and not self.written
        result = reading(functools.partial(marks.with_floats, has_floats, run), reads.SHAPE)
        changed = list(tensors_in([given.get(name) for name in self.written]))
        returned = list(tensors_in(result))
        if self.name.startswith("resize_"):
            shadows.view(result, create=False)
        elif any(shadows.is_small(tensor) and marks.has_key(tensor) for tensor in (*returned, *changed)):
            self.keep(None if is_captured() else self.on_host(given), returned, changed)
            if self.name == "zero_" and (cleared := shadows.view(result)):
                cleared.shadow.cleared_by = reads.running_call()
        else:
            self.keep(None, returned, changed)
        return result

    def read(self, run: Callable[[], Any], given: dict[str, Any]) -> Any:
        """For an operator that gives Python a number. As part of another operator, it reads on that one's behalf."""
        if reads.pending.count is not None:
            return run()
        steers = reads.pending.kind == reads.FLOAT_READ and (
            self.name == "equal" or given["self"].dtype in shadows.INTEGERS
        )
        kind = reads.STEERING_READ if steers else reads.pending.kind
        result, computed = reading(run, None), self.on_host(given)
        if kind and not (computed and computed.exact):
            reads.note(kind)
        return computed.result if computed else result

    def keep(self, computed: Computed | None, returned: list[torch.Tensor], changed: list[torch.Tensor]) -> None:
        if computed is None:
            for tensor in changed:
                shadows.forget(tensor)
            return
        twins, exact, is_known = computed
        if self.written and not self.outputs:
            for view in filter(None, map(shadows.view, changed)):
                view.mark(exact, is_known)
            return
        for tensor, twin in zip(returned, tensors_in(twins)):
            if tensor.shape == twin.shape and (found := shadows.view(tensor)):
                found.store(twin, exact, is_known)

    def count(self, run: Callable[[], Any], given: dict[str, Any]) -> Any:
        """Computes first, so that the CUDA kernel can be told the true length of its result."""
        if self.name == "nonzero" and given["self"].dtype in shadows.INTEGERS:
            guesses.select_all(given["self"])
        computed = self.on_host(given)
        if not (computed and computed.exact):
            reads.note(reads.SHAPE)
        if not (computed and computed.is_known):
            return reading(run, None, given["self"].numel() if given.get("dim") is None else None)
        first = next(tensors_in(computed.result))
        result = reading(run, None, first.shape[(given.get("dim") or 0) if first.dim() > 1 else 0])
        if next(tensors_in(result)).shape != first.shape:
            reads.note(reads.SHAPE)
        self.keep(computed, list(tensors_in(result)), [])
        return result


def is_captured() -> bool:
    """A kernel that is captured runs only when its graph is replayed, which is not seen here."""
    return bool(torch._C._cuda_isCurrentStreamCapturing())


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
    shadows.view(source, create=False)
    steers = source.dtype in shadows.INTEGERS and source.dtype != torch.uint8
    return reading(run, reads.STEERING_READ if steers else reads.FLOAT_READ)


def collective(name: str, run: Callable[[], Any], args: tuple[Any, ...]) -> Any:
    """The simulated NCCL reads and writes the shadows, so they must be there first."""
    for tensor in tensors_in(args):
        shadows.view(tensor, create=tensor.dtype in shadows.INTEGERS)
    result = run()
    if name == "gather_" and "GPUALLOC_SIM_WORLD" in os.environ:
        # The root gives NCCL nothing of its own for the mirror images to copy.
        own = shadows.view(args[1][0])
        for part in filter(None, map(shadows.view, tensors_in(args[0]))):
            if own:
                part.store(own.on_host(), own.is_exact())
    return result
