"""Makes and drops buffers in each way that JAX has, prints JAX's own figures, and ends without freeing anything."""

import contextlib
import json
import os

import jax
import jax.numpy as jnp
import numpy
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

import gpualloc

MIB = 1 << 20
first, second = jax.devices()[:2]


def loss(weights, batch):
    for layer in weights:
        batch = jnp.tanh(batch[:, :, None] * layer[None]).sum(1)
    return batch.sum()


def step(weights, batch):
    return jax.tree.map(lambda weight, gradient: weight - gradient, weights, jax.grad(loss)(weights, batch))


def ones(*shape):
    return numpy.ones(shape, numpy.float32)


weights = jax.device_put([ones(512, 512), ones(512, 512)], first)  # weights
batch = jax.device_put(ones(64, 512), first)  # batch
donated = weights
train = jax.jit(step, donate_argnums=0).lower(weights, batch).compile()
jax.block_until_ready((weights, batch))
for _ in range(3):
    weights = jax.block_until_ready(train(weights, batch))  # train

odd = jax.device_put(numpy.ones(1001, numpy.int8), first)  # odd
deleted = batch + batch  # deleted
deleted.delete()
copied = jax.device_put(batch, second)  # copied
offloaded = jax.device_put(batch, SingleDeviceSharding(first, memory_kind="pinned_host"))  # offloaded
halves = NamedSharding(Mesh(numpy.array([first, second]), "x"), PartitionSpec("x"))
sharded = jax.device_put(ones(2, MIB), halves)  # sharded
doubled = jax.jit(lambda array: array * 2)(sharded)  # doubled
shared = jnp.from_dlpack(batch)  # shared
jax.block_until_ready((odd, copied, offloaded, doubled, shared))


refusals = [RuntimeError("refused")]


def refuse_once(array):
    if refusals:
        raise refusals.pop()
    return array


retry = jax.jit(lambda array: jax.pure_callback(refuse_once, array, array) + 1)
with contextlib.suppress(Exception):
    retry(batch).block_until_ready()
retried = retry(batch).block_until_ready()  # retried

spare = jax.block_until_ready(jax.tree.map(jnp.copy, weights))
ballast = jax.device_put(ones(4, MIB), first).block_until_ready()
spare = jax.block_until_ready(train(spare, batch))  # again
ballast.delete()
with gpualloc.region("below the peak"):
    jax.block_until_ready(train(spare, batch))

account = {"stats": [first.memory_stats(), second.memory_stats()]}
account["temporaries"] = train.memory_analysis().temp_size_in_bytes
account["weights"] = sum(weight.nbytes for weight in weights)
account["batch"] = batch.nbytes
account["donated"] = all(weight.is_deleted() for weight in donated)
# A region's boundary reads JAX's counters, which an exit of this kind would not.
with gpualloc.region("end"):
    print(json.dumps(account), flush=True)
os._exit(0)
