"""Compiles and runs a training step, and prints what JAX counted."""

import json

import jax
import jax.numpy as jnp
import numpy as np


def loss(weights, inputs):
    images = jnp.tanh(inputs @ weights).reshape(8, 4, 32, 32)
    return jnp.mean(jax.lax.conv(images, weights[:8, :36].reshape(8, 4, 3, 3), (1, 1), "SAME") ** 2)


@jax.jit
def step(weights, inputs):
    return weights - 0.1 * jax.grad(loss)(weights, inputs)


copied = jax.device_put(np.arange(3), jax.devices()[1]).tolist()
weights = step(jax.device_put(np.ones((512, 512), np.float32)), np.ones((64, 512), np.float32)).block_until_ready()
account = {
    "platforms": [device.platform for device in jax.devices()],
    "copied": copied,
    "weight_bytes": weights.nbytes,
    "stats": jax.devices()[0].memory_stats(),
}
print(json.dumps(account))
