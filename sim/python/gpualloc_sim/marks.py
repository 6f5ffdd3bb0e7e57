"""The dispatch key that the preloaded library gives to each CUDA tensor whose values may be known."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import torch

# PyTorch does not otherwise use it. It lies just above the CUDA kernels.
KEY_NAME = "CustomRNGKeyId"
KEY = torch._C._dispatch_key_parse(KEY_NAME)

_preloaded = ctypes.PyDLL(None)
_mark_floats = _preloaded.gpualloc_sim_mark_floats
_mark_floats.argtypes, _mark_floats.restype = [ctypes.c_bool], ctypes.c_bool


def start() -> None:
    bits = (ctypes.c_uint64(torch._C.DispatchKeySet(key).raw_repr()) for key in (torch._C.DispatchKey.CUDA, KEY))
    _preloaded.gpualloc_sim_mark_tensors(*bits)


def has_key(tensor: torch.Tensor) -> bool:
    return bool(torch._C._dispatch_keys(tensor).has(KEY))


def with_floats(are_marked: bool, run: Callable[[], Any]) -> Any:
    """Runs a kernel, and says whether the float tensors that it makes get the key too."""
    before = _mark_floats(are_marked)
    try:
        return run()
    finally:
        _mark_floats(before)
