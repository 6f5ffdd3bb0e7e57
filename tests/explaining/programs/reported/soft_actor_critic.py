"""After google-deepmind/mujoco 1431. Card: 4GiB.

Cause: `max_replay_size` is left unset and falls back to `num_timesteps`, so `replay` has 30 million rows.
Fix: Pass a smaller max_replay_size.
"""

import sys

import jax
import jax.numpy as jnp

FIXED = "fixed" in sys.argv


def critic_loss(weights, rows):
    value = jnp.tanh(rows[:, :-1] @ weights[0]) @ weights[1]
    return jnp.mean((value - rows[:, -1:]) ** 2)


@jax.jit(donate_argnums=(0, 1))
def update(weights, replay, step):
    key = jax.random.key(step)
    replay = jax.lax.dynamic_update_slice(replay, jax.random.normal(key, (128, 96)), (step * 128, 0))
    rows = replay[jax.random.randint(key, (256,), 0, (step + 1) * 128)]
    return jax.tree.map(lambda w, g: w - 1e-3 * g, weights, jax.grad(critic_loss)(weights, rows)), replay


def train(num_timesteps, max_replay_size=None):
    weights = [jnp.full((95, 256), 0.01), jnp.full((256, 1), 0.01)]
    replay = jnp.zeros((max_replay_size or num_timesteps, 96))
    for step in range(10):
        weights, replay = update(weights, replay, step)
    return jax.block_until_ready(weights)


train(30_000_000, max_replay_size=1_000_000 if FIXED else None)
