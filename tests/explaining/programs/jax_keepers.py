"""Keeps JAX's arrays in a few ways. Then it drops some, or keeps more until the pool is full."""

import ctypes
import json
import sys

import jax
import jax.numpy as jnp

MIB = 1 << 20


def in_use():
    return jax.devices()[0].memory_stats()["bytes_in_use"]


def collect(history, count):
    for step in range(count):
        history.append({"loss": (jnp.zeros(16 * MIB, jnp.float32) + step).block_until_ready()})


weights = {"dense": jnp.ones((2048, 1024))}
history = []
collect(history, 3 if sys.argv[1] == "drop" else 1000)
before = in_use()
assert ctypes.PyDLL(None).gpualloc_v1_keepers()
history.clear()
print(json.dumps({"live": before, "freed": before - in_use()}))
