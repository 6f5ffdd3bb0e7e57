"""The C functions of the library that `gpualloc run` injects."""

from __future__ import annotations

import ctypes
import functools
from typing import NamedTuple

from ._errors import Error, NotTrackedError

#: The most devices that the library counts, and the host.
_PLACES = 65


class Reading(NamedTuple):
    peak_bytes: int
    live_bytes: int


class _Peak(ctypes.Structure):
    _fields_ = (
        ("layer", ctypes.c_char_p),
        ("ordinal", ctypes.c_int32),
        ("peak_bytes", ctypes.c_uint64),
        ("live_bytes", ctypes.c_uint64),
    )


@functools.cache
def _library() -> ctypes.CDLL | None:
    # Calls keep the GIL. They are short, and giving it up would let a busy thread delay each by milliseconds.
    library = ctypes.PyDLL(None)
    if not (hasattr(library, "gpualloc_v1_tracked") and library.gpualloc_v1_tracked()):
        return None
    library.gpualloc_v1_region_begin.argtypes = (ctypes.c_char_p,)
    library.gpualloc_v1_region_begin.restype = ctypes.c_uint64
    for function in (library.gpualloc_v1_region_peaks, library.gpualloc_v1_region_end):
        function.argtypes = (ctypes.c_uint64, ctypes.POINTER(_Peak), ctypes.c_size_t)
        function.restype = ctypes.c_size_t
    return library


def is_tracked() -> bool:
    """Whether `gpualloc run` started this process, so that `stats` and `region` work."""
    return _library() is not None


def step() -> None:
    """Ends a training step, for a program with no PyTorch optimizer. It does nothing in a process that is not tracked."""
    library = _library()
    if library is not None:
        library.gpualloc_v1_step()


def require() -> ctypes.CDLL:
    library = _library()
    if library is None:
        raise NotTrackedError(
            "this process is not tracked; start it with `gpualloc run -- python ...`, "
            "or for a notebook use the kernel that `python -m gpualloc.kernel install` adds"
        )
    return library


@functools.cache
def layers() -> dict[str, bool]:
    """Whether each layer is a pool, innermost first. Without `nvml`, which is sampled from outside the process."""
    library, is_pool = _library(), ctypes.c_bool()
    found: dict[str, bool] = {}
    if library is not None:
        library.gpualloc_v1_layer.restype = ctypes.c_char_p
        while name := library.gpualloc_v1_layer(ctypes.c_size_t(len(found)), ctypes.byref(is_pool)):
            found[name.decode()] = is_pool.value
    return found


def layer_order(layer: str) -> int:
    return [*layers(), layer].index(layer)


def layer_named(name: str) -> str:
    layer = str(name).strip().lower()
    if is_tracked() and layer not in layers():
        raise ValueError(f"{name!r} is not a layer that a region measures; use one of {', '.join(layers())}")
    return layer


def begin(name: str) -> int:
    handle: int = require().gpualloc_v1_region_begin(name.replace("\0", " ").encode(errors="replace"))
    if handle == 0:
        raise Error("cannot measure a region: too many are open, or the folder for live state is full or gone")
    return handle


def read(handle: int, *, end: bool = False) -> dict[tuple[str, int | None], Reading]:
    """By layer and device."""
    library, peaks = require(), (_Peak * (len(layers()) * _PLACES))()
    function = library.gpualloc_v1_region_end if end else library.gpualloc_v1_region_peaks
    count = function(handle, peaks, len(peaks))
    return {
        (peak.layer.decode(), peak.ordinal if peak.ordinal >= 0 else None): Reading(peak.peak_bytes, peak.live_bytes)
        for peak in peaks[:count]
    }
