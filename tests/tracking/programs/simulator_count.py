"""The simulator's own count, as the C programs print it."""

import ctypes
import json
import os


def print_count():
    count_of = ctypes.CDLL("libcuda.so.1").gpualloc_sim_count
    live, peak = ctypes.c_uint64(), ctypes.c_uint64()
    count = {"pid": os.getpid()}
    for kind, layer in enumerate(["driver", "managed", "pinned", "graph"]):
        count[layer] = []
        for ordinal in range(1 if layer == "pinned" else 2):
            assert count_of(ordinal, kind, ctypes.byref(live), ctypes.byref(peak)) == 0
            count[layer].append([live.value, peak.value])
    print(json.dumps(count), flush=True)
