"""Makes CuPy's and RMM's pools report their blocks."""

from __future__ import annotations

import importlib
from typing import Any

from ._tracker import is_tracked, pool_allocated, pool_freed


class _CupyBlock:
    """Owns a block of the pool for as long as arrays use it."""

    def __init__(self, pointer: Any) -> None:
        self.pointer = pointer
        pool_allocated("cupy", pointer.device_id, pointer.ptr, pointer.mem.size)

    # Python may have cleared this module's names when the last array goes.
    def __del__(self, freed: Any = pool_freed) -> None:
        freed("cupy", self.pointer.device_id, self.pointer.ptr)


def track_cupy() -> None:
    """Counts CuPy's later arrays in the layer `cupy`. Call it after any `set_allocator`."""
    if not is_tracked():
        return
    cuda = importlib.import_module("cupy.cuda")
    allocate = cuda.get_allocator()

    def allocate_and_count(size_bytes: int) -> Any:
        pointer = allocate(size_bytes)
        if not pointer.ptr:
            return pointer
        memory = cuda.UnownedMemory(pointer.ptr, pointer.mem.size, _CupyBlock(pointer), pointer.device_id)
        return cuda.MemoryPointer(memory, 0)

    # A notebook's cell may be run twice.
    if getattr(allocate, "__code__", None) is not allocate_and_count.__code__:
        pool_allocated("cupy", 0, 0, 0)
        cuda.set_allocator(allocate_and_count)


_rmm_resources: dict[int, Any] = {}


def track_rmm(device: int = 0) -> None:
    """Counts RMM's later blocks on a device in the layer `rmm`. Call it after any `rmm.reinitialize`."""
    if not is_tracked():
        return
    resources = importlib.import_module("rmm.mr")
    upstream = resources.get_per_device_resource(device)
    if upstream is not _rmm_resources.get(device):
        _rmm_resources[device] = counting_resource(upstream, device)
        resources.set_per_device_resource(device, _rmm_resources[device])


def counting_resource(upstream: Any, device: int) -> Any:
    def allocate(size_bytes: int, *stream: Any) -> int:
        address: int = upstream.allocate(size_bytes, *stream)
        pool_allocated("rmm", device, address, size_bytes)
        return address

    def deallocate(address: int, size_bytes: int, *stream: Any) -> None:
        pool_freed("rmm", device, address)
        upstream.deallocate(address, size_bytes, *stream)

    pool_allocated("rmm", device, 0, 0)
    return importlib.import_module("rmm.mr").CallbackMemoryResource(allocate, deallocate)
