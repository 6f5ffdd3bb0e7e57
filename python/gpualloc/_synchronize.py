"""Waits for work that is still on its way to, or running on, a GPU."""

import sys

from . import _driver


def synchronize() -> None:
    """Waits for all pending work of the frameworks that are imported, on every device that they have used.

    It imports none of them, and starts none that has not started.
    """
    # These two queue work on the host, where the driver does not know of it yet. Their public calls would start them.
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge and bridge.backends_are_initialized():
        jax = sys.modules["jax"]
        jax.effects_barrier()
        jax.block_until_ready(jax.live_arrays())
    eager = sys.modules.get("tensorflow.python.eager.context")
    if eager and getattr(eager.context_safe(), "_initialized", False):
        eager.async_wait()

    driver = _driver.started()
    if driver:
        driver.synchronize()
