"""The CUDA driver, if this process has started it. Nothing here loads it, starts it or makes a context."""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_int, c_uint, c_void_p

from ._errors import Error


class Driver:
    def __init__(self, library: ctypes.CDLL, count: int) -> None:
        self._library = library
        self._devices = [c_int() for _ in range(count)]
        for ordinal, device in enumerate(self._devices):
            self._call("cuDeviceGet", byref(device), ordinal)

    def uuids(self) -> list[str]:
        """In hexadecimal, by ordinal."""
        function = "cuDeviceGetUuid_v2" if hasattr(self._library, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
        uuids = [ctypes.create_string_buffer(16) for _ in self._devices]
        for uuid, device in zip(uuids, self._devices):
            self._call(function, uuid, device)
        return [uuid.raw.hex() for uuid in uuids]

    def synchronize(self) -> None:
        """Waits for each device's primary context, which all the frameworks share."""
        for device in self._devices:
            active, context = c_int(), c_void_p()
            self._call("cuDevicePrimaryCtxGetState", device, byref(c_uint()), byref(active))
            if not active:
                continue
            self._call("cuDevicePrimaryCtxRetain", byref(context), device)
            try:
                self._call("cuCtxPushCurrent_v2", context)
                try:
                    self._call("cuCtxSynchronize")
                finally:
                    self._call("cuCtxPopCurrent_v2", byref(context))
            finally:
                self._call("cuDevicePrimaryCtxRelease_v2", device)

    def _call(self, name: str, *arguments: object) -> None:
        code = getattr(self._library, name)(*arguments)
        if code != 0:
            raise Error(f"{name} failed with CUDA error {code}")


def started() -> Driver | None:
    try:
        library = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return None
    count = c_int()
    return Driver(library, count.value) if library.cuDeviceGetCount(byref(count)) == 0 else None
