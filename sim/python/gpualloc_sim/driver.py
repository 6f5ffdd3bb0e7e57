"""The simulated driver's own exports, as gpualloc_sim.h declares them."""

import ctypes
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

# Calls keep the GIL: they are short, and none calls back into Python.
_library = ctypes.PyDLL("libcuda.so.1")

Observer = ctypes.CFUNCTYPE(None, c_void_p, c_size_t)


def _export(name: str, *arguments: Any, result: Any = None) -> Any:
    function = getattr(_library, f"gpualloc_sim_{name}")
    function.argtypes, function.restype = arguments, result
    return function


kernels_run = _export("kernels_run", result=c_uint64)
kernels_captured = _export("kernels_captured", result=c_uint64)
hold = _export("hold", c_int, c_int64, result=c_int)
note = _export("note", c_char_p)
attach = _export("attach", c_uint64, c_uint64, c_void_p, c_void_p)
detach = _export("detach", c_uint64, c_void_p)
observe_reads = _export("observe_reads", c_void_p)
