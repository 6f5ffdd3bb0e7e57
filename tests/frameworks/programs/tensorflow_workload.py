"""Workloads whose figures TensorFlow itself gives."""

import threading

import forking
import tensorflow as tf

MIB = 1 << 20


def filled(size, device=0):
    with tf.device(f"/GPU:{device}"):
        return tf.raw_ops.Empty(shape=[size // 4], dtype=tf.float32)


def info(device=0):
    return tf.config.experimental.get_memory_info(f"GPU:{device}")


def threads():
    kept, held, devices = [], {}, range(min(len(tf.config.list_logical_devices("GPU")), 2))
    raced, turn = threading.Barrier(3), threading.Lock()
    # The first operation on a device takes some scratch space.
    filled(MIB)

    def work(number):
        for size in range(1, 200):
            filled(size * 40_000 * number, size % len(devices))
        # While threads race, a tensor can get a larger chunk than it asked for, or even another thread's shape.
        raced.wait()
        with turn:
            before = info()["current"]
            kept.append(filled(number * 16 * MIB))
            held[threading.get_native_id()] = info()["current"] - before

    workers = [threading.Thread(target=work, args=(number,)) for number in (1, 2, 3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return kept, {"devices": [info(device) for device in devices], "held": held}


def second_card_only():
    tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[1], "GPU")
    kept = filled(24 * MIB)
    return kept, info()


def reset():
    filled(100 * MIB)
    before = info()["peak"]
    tf.config.experimental.reset_memory_stats("GPU:0")
    kept = filled(MIB)
    assert info()["peak"] < before
    return kept, {**info(), "peak": before}


def out_of_memory():
    limit = tf.config.LogicalDeviceConfiguration(memory_limit=1024)
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("GPU")[0], [limit])
    kept = filled(512 * MIB)
    try:
        filled(768 * MIB)
    except tf.errors.ResourceExhaustedError:
        return kept, {**info(), "requested": 768 * MIB, "limit": 1024 * MIB}


forking.run(globals(), lambda result: result[1])
