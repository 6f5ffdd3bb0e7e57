"""Allocates through Numba, and ends at once, so that nothing is freed after the count."""

import gc
import os

from numba import cuda
from simulator_count import print_count

kept = [cuda.device_array(1 << 20, "float32"), cuda.pinned_array(1000, "uint8"), cuda.managed_array(2000, "uint8")]
cuda.device_array(3 << 20, "uint8")
gc.collect()
cuda.current_context().memory_manager.deallocations.clear()
print_count()
os._exit(0)
