"""Deletes a few arrays, whose frees Numba only queues. With a number, then keeps that many and ends at once."""

import os
import sys

from numba import cuda

for _ in range(5):
    cuda.device_array(400 << 20, "uint8")
cuda.pinned_array(100 << 20, "uint8")
kept = [cuda.device_array(1 << 20, "uint8") for _ in range(int(sys.argv[1]))]
print(len(cuda.current_context().memory_manager.deallocations), flush=True)
if kept:
    os._exit(0)
