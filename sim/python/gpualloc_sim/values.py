"""Has PyTorch compute the small CUDA tensors by which programs steer: integers, bools, and floats that are known.

Kernels that are registered for the key of such tensors see no operator on others alone, and autograd, modes and the
compiler see nothing of them.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet

from gpualloc_sim import guesses, marks, operators, shadows
from gpualloc_sim.marks import KEY, KEY_NAME

Action = Callable[[str, Callable[[], Any], tuple[Any, ...], dict[str, Any]], Any]

# Operators that may take integers but give only floats, or that only make a view or a blank tensor.
UNCOMPUTED = re.compile(
    r"embedding|loss|attention|backward|conv|norm|_foreach_|_fused_|sparse|nested|mm$|dropout|record_stream|"
    r"^(empty|set_|is_set_to|view|as_strided|_reshape_alias|unfold|_assert_async)"
)

# These have no CUDA kernel. They make a blank tensor and fill it: from a tensor's values, or from nothing.
DERIVING = ["_to_copy", "clone", "bernoulli", "repeat", "constant_pad_nd"]
MAKING = [
    "rand",
    "rand.generator",
    "rand_like",
    "full",
    "full_like",
    "linspace",
    "arange",
    "arange.start",
    "arange.start_step",
]

# These wrap their number in a CUDA tensor of a kind that PyTorch cannot hand to Python, so nothing inside them may.
WRAPPING = re.compile(r"aten::(pow|searchsorted|bucketize|isin)\.Scalar|aten::isin\.Tensor_Scalar")

_eval_frame = torch._C._dynamo.eval_frame
# Registrations last as long as these.
_libraries: list[Any] = []


def _hide_from_compiler(function: Callable[..., Any]) -> None:
    """`torch.compile` would trace any Python that runs between its graphs."""
    if hasattr(_eval_frame, "set_code_exec_strategy"):
        action = _eval_frame._FrameAction
        _eval_frame.set_code_exec_strategy(function.__code__, _eval_frame._FrameExecStrategy(action.SKIP, action.SKIP))
    else:
        _eval_frame.skip_code(function.__code__)


@functools.cache
def _overload(name: str) -> Any:
    namespace, _, name = name.partition("::")
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


@functools.cache
def _operator(name: str) -> operators.Operator:
    return operators.Operator(_overload(name))


def _next_kernel(name: str, keys: DispatchKeySet) -> Callable[..., Any]:
    """A kernel is called directly where that is possible, since `redispatch` refuses a number in a tensor's place."""
    generic = (DispatchKey.CompositeExplicitAutograd, DispatchKey.CompositeImplicitAutograd)
    for key in (keys.highestPriorityTypeId(), *generic):
        if torch._C._dispatch_has_kernel_for_dispatch_key(name, key):
            return functools.partial(_overload(name)._op_dk, key)
    return functools.partial(_overload(name).redispatch, keys)


def _kernel(act: Action, name: str, key: DispatchKey, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
    compiler = _eval_frame.set_eval_frame(None)
    try:
        with torch._C.DisableTorchFunction():
            args = _operator(name).with_tensors_for_numbers(args)
            below = _next_kernel(name, keys & torch._C._dispatch_keyset_full_after(key))
            return act(name, functools.partial(below, *args, **kwargs), args, kwargs)
    finally:
        _eval_frame.set_eval_frame(compiler)


def _compute(name: str, run: Callable[[], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if name.startswith("c10d::"):
        return operators.collective(name.partition("::")[2], run, args)
    return _operator(name)(run, args, kwargs)


def _compute_whole(_name: str, run: Callable[[], Any], *_: Any) -> Any:
    """With an integer tensor, `run` is still the kernel that computes: that was chosen before the key was excluded."""
    with torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(KEY)):
        return run()


def _derive(_name: str, run: Callable[[], Any], args: tuple[Any, ...], _kwargs: dict[str, Any]) -> Any:
    return marks.with_floats(args[0].numel() <= shadows.MAX_FLOATS and operators.are_exact(args[0]), run)


def _make(name: str, /, *args: Any, **kwargs: Any) -> Any:
    compiler = _eval_frame.set_eval_frame(None)
    try:
        with torch._C.DisableTorchFunction():
            shape = getattr(args[0], "shape", args[0])
            is_small = not isinstance(shape, (list, tuple)) or math.prod(shape) <= shadows.MAX_FLOATS
            run = functools.partial(_overload(name)._op_dk, DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
            return marks.with_floats(is_small, run)
    finally:
        _eval_frame.set_eval_frame(compiler)


def _guess(name: str, run: Callable[[], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = run()
    # The compiler's tensors, and those of `torch.func`, have no memory of their own.
    if all(type(each) is torch.Tensor and _is_marked(each) for each in [*operators.tensors_in(result)][-1:]):
        with torch._C._DisableTorchDispatch():
            if name in guesses.HEALTHY:
                guesses.assume_healthy(name, result)
            else:
                guesses.spread(name, {**dict(zip(_operator(name).names, args)), **kwargs}, result)
    return result


def _is_marked(tensor: torch.Tensor) -> bool:
    keys = torch._C._dispatch_keys(tensor)
    return keys.has(KEY) and not keys.has(DispatchKey.Functionalize) and not keys.has(DispatchKey.FuncTorchGradWrapper)


@functools.cache
def _keep_cuda_kernel(name: str) -> None:
    """Otherwise the key would choose the operator's generic kernel, where it has one, over its CUDA kernel."""
    namespace, _, short = name.partition("::")
    _libraries.append(torch.library.Library(namespace, "IMPL"))
    _libraries[-1].m.impl(short, KEY_NAME, torch.library.fallthrough_kernel, False)


def _follow_registrations() -> None:
    """For the operators of packages that are imported later, such as bitsandbytes."""
    register = torch.library.Library.impl

    @functools.wraps(register)
    def impl(self: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        register(self, op_name, fn, dispatch_key, **options)
        name = op_name if isinstance(op_name, str) else op_name.name()
        if (dispatch_key or self.dispatch_key) == "CUDA" and self.ns not in ("aten", "c10d"):
            _keep_cuda_kernel(f"{self.ns}::{name.rpartition('::')[2]}")

    torch.library.Library.impl = impl


def _register() -> None:
    """An operator that is made of others keeps its own kernel, and is seen through those others."""
    libraries = {name: torch.library.Library(name, "IMPL") for name in ("_", "aten", "c10d")}
    _libraries.extend(libraries.values())
    libraries["_"].fallback(torch.library.fallthrough_kernel, KEY_NAME)
    for name in {*torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"), "aten::copy_"}:
        namespace, _, short = name.partition("::")
        is_computed = namespace == "c10d" or (namespace == "aten" and not UNCOMPUTED.search(short.partition(".")[0]))
        if is_computed:
            libraries[namespace].m.impl(short, KEY_NAME, functools.partial(_kernel, _compute, name, KEY), True)
        else:
            _keep_cuda_kernel(name)
        if WRAPPING.match(name):
            kernel = functools.partial(_kernel, _compute_whole, name, DispatchKey.BackendSelect)
            libraries["aten"].m.impl(short, "BackendSelect", kernel, True)
    for short in DERIVING:
        libraries["aten"].m.impl(short, KEY_NAME, functools.partial(_kernel, _derive, f"aten::{short}", KEY), True)
    for short, key_name in itertools.product(MAKING, ("CUDA", KEY_NAME)):
        libraries["aten"].m.impl(short, key_name, functools.partial(_make, f"aten::{short}"), False)
    # These take floats alone, so they need a key that every call has. Autograd takes `isfinite` apart before that one.
    places = [(name, DispatchKey.BackendSelect) for name in (*guesses.HEALTHY, *guesses.CHOOSING)]
    for name, key in (*places, ("aten::isfinite", DispatchKey.AutogradCUDA)):
        libraries["aten"].m.impl(name, key.name, functools.partial(_kernel, _guess, name, key), True)


def _wrap_legacy_constructor(name: str) -> None:
    """`Tensor.new` and `Tensor.new_tensor` take a tensor's highest key for its device."""
    original = getattr(torch.Tensor, name)

    @functools.wraps(original)
    def method(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if marks.has_key(self):
            self = torch.empty(0, dtype=torch.float64, device=self.device).view(self.dtype)
        return original(self, *args, **kwargs)

    _hide_from_compiler(method)
    setattr(torch.Tensor, name, method)


def start() -> None:
    _hide_from_compiler(_kernel)
    _hide_from_compiler(_make)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _register()
    _follow_registrations()
    _wrap_legacy_constructor("new")
    _wrap_legacy_constructor("new_tensor")
    marks.start()
