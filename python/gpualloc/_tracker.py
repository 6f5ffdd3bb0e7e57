"""The C functions of the library that `gpualloc run` injects."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from typing import NamedTuple, Optional

from ._errors import Error, NotTrackedError

#: The most devices that the library counts, and the host.
_PLACES = 65


#: A layer or a category, and the N of `cuda:N`, which is None for the host.
Key = tuple[str, Optional[int]]


class Reading(NamedTuple):
    peak_bytes: int
    live_bytes: int


#: The library's `Peak`: the address of a name, a device, and a reading.
_PEAK = struct.Struct("PiQQ")
#: Enough for a few devices.
_USUAL_PEAKS = 64


@functools.cache
def _library() -> ctypes.CDLL | None:
    # Calls keep the GIL. They are short, and giving it up would let a busy thread delay each by milliseconds.
    library = ctypes.PyDLL(None)
    if not (hasattr(library, "gpualloc_v1_tracked") and library.gpualloc_v1_tracked()):
        return None
    library.gpualloc_v1_region_begin.argtypes = (ctypes.c_char_p,)
    library.gpualloc_v1_region_begin.restype = ctypes.c_uint64
    for function in (library.gpualloc_v1_region_peaks, library.gpualloc_v1_region_end):
        function.argtypes = (ctypes.c_uint64, ctypes.c_void_p, ctypes.c_size_t)
        function.restype = ctypes.c_size_t
    # The package may be newer than the command that has started this process.
    if hasattr(library, "gpualloc_v1_figures"):
        library.gpualloc_v1_figures.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
        library.gpualloc_v1_figures.restype = ctypes.c_size_t
        library.gpualloc_v1_failures.restype = ctypes.c_uint64
    if hasattr(library, "gpualloc_v1_pool_freed"):
        library.gpualloc_v1_pool_freed.argtypes = (ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p)
        library.gpualloc_v1_pool_allocated.argtypes = (*library.gpualloc_v1_pool_freed.argtypes, ctypes.c_size_t)
    return library


def is_tracked() -> bool:
    """Whether `gpualloc run` started this process, so that `stats` and `region` work."""
    return _library() is not None


def step() -> None:
    """Ends a training step, for a program with no PyTorch optimizer. It does nothing in an untracked process."""
    library = _library()
    if library is not None:
        library.gpualloc_v1_step()


def pool_allocated(name: str, device: int, address: int, size_bytes: int) -> None:
    """Counts a block that a pool has handed out, in the layer `name`. It does nothing in an untracked process."""
    library = _library()
    if library is not None:
        library.gpualloc_v1_pool_allocated(name.encode(), device, address, size_bytes)


def pool_freed(name: str, device: int, address: int) -> None:
    """Call it before the pool can hand the block out again."""
    library = _library()
    if library is not None:
        library.gpualloc_v1_pool_freed(name.encode(), device, address)


def require() -> ctypes.CDLL:
    library = _library()
    if library is None:
        raise NotTrackedError(
            "this process is not tracked; start it with `gpualloc run -- python ...`, "
            "or for a notebook use the kernel that `python -m gpualloc.kernel install` adds"
        )
    return library


_layers: dict[str, bool] = {}
# A child names its pools anew.
os.register_at_fork(after_in_child=_layers.clear)


def layers() -> dict[str, bool]:
    """Whether each layer is a pool: innermost first, then the program's own. `nvml` is sampled from outside."""
    library, is_pool, found = _library(), ctypes.c_bool(), _layers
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


def read(handle: int, *, end: bool = False) -> dict[Key, Reading]:
    """A region's peaks, by layer and device."""
    library, capacity = require(), len(layers()) * _PLACES
    peaks = ctypes.create_string_buffer(capacity * _PEAK.size)
    function = library.gpualloc_v1_region_end if end else library.gpualloc_v1_region_peaks
    return _readings(peaks, function(handle, peaks, capacity))


def figures() -> dict[Key, Reading]:
    """Of each layer, and of each category, whose "peak" is what it held at its layer's. Empty if untracked."""
    function, capacity = getattr(_library(), "gpualloc_v1_figures", None), _USUAL_PEAKS
    while function:
        peaks = ctypes.create_string_buffer(capacity * _PEAK.size)
        count = function(peaks, capacity)
        if count <= capacity:
            return _readings(peaks, count)
        capacity = count
    return {}


def failures() -> int:
    """A number that rises when an allocation of this process fails."""
    count: int = getattr(_library(), "gpualloc_v1_failures", lambda: 0)()
    return count


def search_for_keepers() -> bool:
    return bool(getattr(require(), "gpualloc_v1_keepers", lambda: 0)())


def _readings(peaks: ctypes.Array[ctypes.c_char], count: int) -> dict[Key, Reading]:
    rows = _PEAK.iter_unpack(peaks.raw[: count * _PEAK.size])
    return {_key(name, ordinal): Reading(peak_bytes, live_bytes) for name, ordinal, peak_bytes, live_bytes in rows}


@functools.cache
def _key(name_address: int, ordinal: int) -> Key:
    return ctypes.string_at(name_address).decode(), ordinal if ordinal >= 0 else None
