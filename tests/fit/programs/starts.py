"""Says on a pipe each time that it starts. What it does before and after it reads its arguments is given as code.

It then needs 100 MiB for each unit of its argument.
"""

import ctypes
import os
import sys

os.write(int(os.environ["STARTS"]), b"s")
runtime = ctypes.CDLL("libcudart.so.13")


def allocate(mib):
    if runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(mib << 20)):
        raise MemoryError


exec(os.environ["BEFORE"])
value = int(sys.argv[-1])
exec(os.environ["AFTER"])
allocate(100 * value)
