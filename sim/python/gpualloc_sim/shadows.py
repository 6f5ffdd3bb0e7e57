"""Host copies of the storages of small marked CUDA tensors. The driver's copies read and write them too."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

import torch

from gpualloc_sim import driver, marks

INTEGERS = frozenset((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bool))
FLOATS = frozenset((torch.float16, torch.bfloat16, torch.float32, torch.float64))

MAX_BYTES = 16 << 20
# Enough for a random number for each token of a batch.
MAX_FLOATS = 1 << 19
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
        # A 1 for each byte that a GPU would hold too. The others come from what was never computed.
        self.exact = bytearray(size)
        # The others follow from a deliberate guess. Otherwise they are just zeros.
        self.is_guessed = False
        # The call that cleared it, if nothing has been seen to change it since.
        self.cleared_by: object = None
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

    def is_known(self) -> bool:
        return self.shadow.is_guessed or self.is_exact()

    def mark(self, exact: bool, is_guessed: bool = False) -> None:
        self.shadow.cleared_by = None
        if not exact:
            self.shadow.is_guessed = is_guessed
        if self.has_gaps:
            self._marks().fill_(exact)
        else:
            self.shadow.exact[self.start : self.end] = bytes([exact]) * (self.end - self.start)

    def store(self, values: torch.Tensor, exact: bool, is_guessed: bool = False) -> None:
        self.on_host().copy_(values)
        self.mark(exact, is_guessed)


def view(tensor: torch.Tensor, create: bool = True) -> View | None:
    """None for a tensor that is empty, or whose values are not kept."""
    if not _may_have_shadow(tensor):
        return None
    storage = tensor.untyped_storage()
    address, size = storage.data_ptr(), storage.nbytes()
    shadow = vars(storage).get("_gpualloc_shadow")
    if shadow is None or shadow.place != (address, size):
        # A storage that was resized has moved.
        had_one = vars(storage).pop("_gpualloc_shadow", None) is not None
        fill = vars(storage).pop("_gpualloc_fill", None)
        has_room = size <= ALWAYS_KEPT_BYTES or (size <= MAX_BYTES and Shadow.total_bytes + size <= MAX_TOTAL_BYTES)
        # No change to a float tensor is seen unless it has the key.
        is_watched = tensor.dtype in INTEGERS or ((create or had_one) and is_small(tensor) and marks.has_key(tensor))
        if not (size and has_room and is_watched and (create or had_one or fill)):
            return None
        shadow = vars(storage)["_gpualloc_shadow"] = Shadow(address, size)
        if fill and fill.size == size:
            torch.frombuffer(shadow.values, dtype=fill.dtype).fill_(fill.value)
            shadow.exact[:] = b"\1" * size
    found = View(tensor, shadow)
    return found if found.end <= size else None


class Fill(NamedTuple):
    size: int
    dtype: torch.dtype
    value: int | float


def fill_later(tensor: torch.Tensor, value: object) -> bool:
    """Puts off the filling of a large storage until it is read. Most are a kernel's workspace, and never are."""
    size = tensor.numel() * tensor.element_size()
    if not (size > ALWAYS_KEPT_BYTES and tensor.dtype in INTEGERS and isinstance(value, (int, float))):
        return False
    storage = tensor.untyped_storage()
    if is_whole := storage.nbytes() == size and tensor.is_contiguous():
        vars(storage).pop("_gpualloc_shadow", None)
        vars(storage)["_gpualloc_fill"] = Fill(size, tensor.dtype, value)
    return bool(is_whole)


def forget(tensor: torch.Tensor) -> None:
    """For a tensor that a kernel has written unknown values to."""
    if found := view(tensor, create=False):
        found.on_host().zero_()
        found.mark(False)


def is_small(tensor: torch.Tensor) -> bool:
    """Whether it is worth computing."""
    most = MAX_BYTES // tensor.element_size() if tensor.dtype in INTEGERS else MAX_FLOATS
    return _may_have_shadow(tensor) and tensor.numel() <= most


def is_exact(tensor: torch.Tensor) -> bool:
    """What requires a gradient never is, since an optimizer's kernels change it unseen."""
    found = None if tensor.requires_grad else view(tensor, create=False)
    return found is not None and found.is_exact()


def _may_have_shadow(tensor: torch.Tensor) -> bool:
    is_real = tensor.dtype in INTEGERS or tensor.dtype in FLOATS
    return bool(is_real and tensor.is_cuda and tensor.layout == torch.strided and tensor.numel())
