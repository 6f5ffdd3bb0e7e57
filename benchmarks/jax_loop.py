"""For each line of input, times a round of small jitted calls and prints the nanoseconds of one."""

import sys
import time

import jax
import numpy

CALLS = 200

double = jax.jit(lambda array: array * 2)
small = jax.device_put(numpy.ones(256, numpy.float32))


def calls() -> float:
    start = time.perf_counter_ns()
    for _ in range(CALLS):
        result = double(small)
    result.block_until_ready()
    return (time.perf_counter_ns() - start) / CALLS


print(calls(), flush=True)
for _ in sys.stdin:
    print(calls(), flush=True)
