"""many_lines.py LINES STEPS: in each step, each of so many lines keeps 64 KiB."""

import ctypes
import sys

runtime, address = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p()
lines, steps = map(int, sys.argv[1:])
step = compile("runtime.cudaMalloc(ctypes.byref(address), 64 << 10)\n" * lines, "model.py", "exec")
for _ in range(steps):
    exec(step)
    ctypes.CDLL(None).gpualloc_v1_step()
