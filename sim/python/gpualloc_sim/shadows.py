"""Host copies of the storages of small integer and bool CUDA tensors. The driver's copies read and write them too."""

from __future__ import annotations

import ctypes

import torch

from gpualloc_sim import driver

INTEGERS = frozenset((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bool))

MAX_BYTES = 16 << 20
# A quantised model's weights are integers too. They must not fill the host, nor crowd out flags and counters.
MAX_TOTAL_BYTES = 128 << 20
ALWAYS_KEPT_BYTES = 256 << 10


def _address(buffer: bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


class Shadow:
    """It is an attribute of its storage, and so ends with it."""

    total_bytes = 0

    def __init__(self, address: int, size: int) -> None:
        self.place = (address, size)
        self.values = bytearray(size)
        # A 1 for each byte that a GPU would hold too. The others come from floats, which are never computed.
        self.exact = bytearray(size)
        self.host_address = _address(self.values)
        self.detach = driver.detach
        type(self).total_bytes += size
        driver.attach(address, size, self.host_address, _address(self.exact))

    def __del__(self) -> None:
        type(self).total_bytes -= self.place[1]
        self.detach(self.place[0], self.host_address)


class View:
    """A CUDA tensor's part of its storage's shadow."""

    def __init__(self, tensor: torch.Tensor, shadow: Shadow) -> None:
        self.tensor, self.shadow = tensor, shadow
        reach = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
        self.start = int(tensor.storage_offset()) * tensor.element_size()
        self.end = self.start + reach * tensor.element_size()
        self.has_gaps = reach != tensor.numel()

    def on_host(self) -> torch.Tensor:
        tensor = self.tensor
        count = (self.end - self.start) // tensor.element_size()
        span = torch.frombuffer(self.shadow.values, dtype=tensor.dtype, count=count, offset=self.start)
        return span.as_strided(tensor.shape, tensor.stride())

    def _marks(self) -> torch.Tensor:
        size = self.tensor.element_size()
        strides = [stride * size for stride in self.tensor.stride()]
        marks = torch.frombuffer(self.shadow.exact, dtype=torch.uint8)
        return marks.as_strided((*self.tensor.shape, size), (*strides, 1), self.start)

    def is_exact(self) -> bool:
        return self.shadow.exact.find(0, self.start, self.end) < 0 or (self.has_gaps and bool(self._marks().all()))

    def mark(self, exact: bool) -> None:
        if self.has_gaps:
            self._marks().fill_(exact)
        else:
            self.shadow.exact[self.start : self.end] = bytes([exact]) * (self.end - self.start)

    def store(self, values: torch.Tensor, exact: bool) -> None:
        self.on_host().copy_(values)
        self.mark(exact)


def view(tensor: torch.Tensor, create: bool = True) -> View | None:
    """None for a tensor that is empty, or whose values are not kept."""
    if not (tensor.is_cuda and tensor.dtype in INTEGERS and tensor.layout == torch.strided and tensor.numel()):
        return None
    storage = tensor.untyped_storage()
    address, size = storage.data_ptr(), storage.nbytes()
    shadow = vars(storage).get("_gpualloc_shadow")
    if shadow is None or shadow.place != (address, size):
        # A storage that was resized has moved.
        had_one = vars(storage).pop("_gpualloc_shadow", None) is not None
        has_room = size <= ALWAYS_KEPT_BYTES or (size <= MAX_BYTES and Shadow.total_bytes + size <= MAX_TOTAL_BYTES)
        if not (size and has_room and (create or had_one)):
            return None
        shadow = vars(storage)["_gpualloc_shadow"] = Shadow(address, size)
    found = View(tensor, shadow)
    return found if found.end <= size else None


def forget(tensor: torch.Tensor) -> None:
    """For a tensor that a kernel has written unknown values to."""
    if found := view(tensor, create=False):
        found.on_host().zero_()
        found.mark(False)


def is_small(tensor: torch.Tensor) -> bool:
    """Whether it is worth computing."""
    return tensor.is_cuda and tensor.dtype in INTEGERS and 0 < tensor.numel() * tensor.element_size() <= MAX_BYTES
