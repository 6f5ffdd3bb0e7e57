"""Has CuPy or RMM hand out 3 MiB and 5 MiB, and take the first back. With `made-up`, they need no device for that."""

import itertools
import json
import sys

import gpualloc
from gpualloc import _pools

library, is_made_up = sys.argv[1], "made-up" in sys.argv
addresses = itertools.count(1 << 40, 1 << 30)
if library == "cupy":
    from cupy import cuda

    if is_made_up:
        cuda.set_allocator(lambda size: cuda.MemoryPointer(cuda.UnownedMemory(next(addresses), size, None, 0), 0))
    gpualloc.track_cupy()
    gpualloc.track_cupy()
    first, second = cuda.alloc(3 << 20), cuda.alloc(5 << 20)
    del first
else:
    from rmm import mr

    if is_made_up:
        resource = _pools.counting_resource(mr.CallbackMemoryResource(lambda *_: next(addresses), lambda *_: None), 0)
    else:
        gpualloc.track_rmm()
        resource = mr.get_current_device_resource()
    first, second = resource.allocate(3 << 20), resource.allocate(5 << 20)
    resource.deallocate(first, 3 << 20)
print(json.dumps(gpualloc.scalars()))
