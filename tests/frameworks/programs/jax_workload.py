"""Has a short peak, prints JAX's own figures, and ends in the way that argv[1] names."""

import json
import os
import sys
import time

import jax
import numpy

MIB = 1 << 20
ending = sys.argv[1]
devices = jax.devices()[:2]

kept = [jax.device_put(numpy.zeros((3 + n) * MIB, numpy.uint8), device) for n, device in enumerate(devices)]  # kept
jax.device_put(numpy.zeros(40 * MIB, numpy.uint8), devices[0]).block_until_ready().delete()
if ending == "jit":
    kept.append(jax.jit(lambda x: (x * 2 + 1).sum())(numpy.zeros((4096, 4096), numpy.float32)))
jax.block_until_ready(kept)
print(json.dumps([device.memory_stats() for device in devices]), flush=True)

if ending == "exception":
    raise RuntimeError("uncaught")
if ending == "os._exit":
    # The counters are polled every 10 ms, and a loaded machine needs some slack.
    time.sleep(0.5)
    os._exit(0)
if ending == "out-of-memory":
    jax.jit(lambda: jax.numpy.ones(devices[0].memory_stats()["bytes_limit"] // 4 + MIB))().block_until_ready()
