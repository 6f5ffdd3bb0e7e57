"""jax_failures.py NAME: JAX leaks, runs out of memory, or makes another library do so."""

import ctypes
import os
import sys

import jax.numpy as jnp

MIB = 1 << 20


def zeros(size):
    return jnp.zeros(size // 4, jnp.float32).block_until_ready()


def pieces():
    kept = [zeros(256 * MIB) for _ in range(8)]
    kept.clear()
    zeros(1400 * MIB)


def large():
    zeros(1024 * MIB)


def keeps():
    weights, kept = [zeros(MIB) + layer for layer in range(40)], []
    for _ in range(60):
        batch = zeros(4 * MIB)
        kept.append((batch + 1).block_until_ready())  # kept
    return weights


def starves():
    kept = zeros(MIB)  # wakes JAX
    sys.exit(ctypes.CDLL(os.environ["SECOND_LIBRARY"]).take(ctypes.c_size_t(2048 * kept.nbytes)) != 0)


globals()[sys.argv[1]]()
