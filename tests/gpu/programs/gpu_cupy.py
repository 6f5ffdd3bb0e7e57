"""Prints what CuPy's pool has taken from the driver."""

import json

import cupy

kept = [cupy.ones(size, cupy.uint8) for size in (1000, 3 << 20, 50 << 20)]
assert int(kept[-1][-1]) == 1
print(json.dumps({"taken": cupy.get_default_memory_pool().total_bytes()}), flush=True)
