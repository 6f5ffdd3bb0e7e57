"""JAX or TensorFlow, whichever is installed, leaks, runs out of a 4 GiB card, or makes another library do so.

Each argument is a program's name and its settings, such as `pieces NAME=value`. A setting in small letters is no
variable: `cure=1` changes the program, and `memory_limit=MIB` and `memory_growth=1` are TensorFlow's calls.
"""

import ctypes
import functools
import importlib.util
import os
import sys

import forking
import numpy

MIB = 1 << 20

if importlib.util.find_spec("jax"):
    import jax

    OutOfMemory = (jax.errors.JaxRuntimeError, ValueError)

    def block(size):
        return jax.numpy.zeros(size // 4, "float32").block_until_ready()

else:
    import tensorflow as tf

    OutOfMemory = (tf.errors.ResourceExhaustedError,)

    def block(size):
        return tf.raw_ops.Empty(shape=[size // 4], dtype=tf.float32)


def pieces():
    kept = [block(256 * MIB) for _ in range(8)]
    del kept[:-1]
    block(1400 * MIB)


def pieces_in_use():
    kept = [block(256 * MIB) for _ in range(8)]
    del kept[5:], kept[3]
    block(1400 * MIB)


def holes():
    kept = [block(256 * MIB) for _ in range(8)]
    del kept[::2]
    block(1200 * MIB)


def large():
    block(1024 * MIB)


def larger_than_the_pool():
    block(3200 * MIB)


def overfull():
    return block(3300 * MIB), block(256 * MIB)


def modest():
    return [block(100 * MIB) for _ in range(4)]


def keeps():
    weights, kept = [block(MIB) + layer for layer in range(40)], []
    for _ in range(60):
        batch = block(4 * MIB)
        kept.append((batch + 1).block_until_ready())  # kept
    return weights


def piles_up():
    kept = []
    for _ in range(40):
        kept.append(block(128 * MIB))
        del kept[: -1 if "cure" in os.environ else 0]


def piles_up_on_the_host():
    return [numpy.array(block(128 * MIB))[:8].copy() for _ in range(40)]


def ask_library():
    if ctypes.CDLL(os.environ["SECOND_LIBRARY"]).take(ctypes.c_size_t(2048 * MIB)) != 0:
        raise MemoryError


def starves():
    return block(MIB), ask_library()


def starves_later():
    if "cure" not in os.environ:
        block(2048 * MIB)
    elif os.fork() == 0:
        block(2048 * MIB)
        os._exit(0)
    else:
        assert os.wait()[1] == 0
    return block(MIB), ask_library()


def outcome(scenario):
    name, *settings = scenario.split()
    settings = dict(setting.split("=") for setting in settings)
    os.environ.update(settings)
    if "memory_limit" in settings:
        limit = tf.config.LogicalDeviceConfiguration(memory_limit=int(settings["memory_limit"]))
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("GPU")[0], [limit])
    if "memory_growth" in settings:
        for device in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(device, True)
    try:
        globals()[name]()
    except (*OutOfMemory, MemoryError):
        return {"ran_out": True}
    return {"ran_out": False}


def start(card, scenario):
    """Each on a card of its own, and all at once: both frameworks wait for ten seconds before they give up."""
    if (pid := os.fork()) == 0:
        os.environ["CUDA_VISIBLE_DEVICES"], sys.argv[1:] = str(card), [scenario]
        forking.run(SCENARIOS, dict)
        os._exit(0)
    return pid


SCENARIOS = {scenario: functools.partial(outcome, scenario) for scenario in sys.argv[1:]}
if "CUDA_VISIBLE_DEVICES" in os.environ:
    forking.run(SCENARIOS, dict)
else:
    sys.exit(any([os.waitpid(pid, 0)[1] for pid in [start(*one) for one in enumerate(SCENARIOS)]]))
