"""Allocates through cuda-bindings and Numba, and prints what the card lost to each."""

import json

import numpy as np
from cuda.bindings import driver
from numba import cuda

context = cuda.current_context()


def free_bytes():
    return context.get_memory_info().free


at_start = free_bytes()
status, address = driver.cuMemAlloc(3 << 20)
after_bindings = free_bytes()
arrays = [cuda.device_array(5 << 20, np.uint8), cuda.pinned_array(100), cuda.managed_array(100)]
account = {
    "bindings_bytes": at_start - after_bindings,
    "numba_bytes": after_bindings - free_bytes(),
    "copied": cuda.to_device(np.arange(3)).copy_to_host().tolist(),
}
print(json.dumps(account))
