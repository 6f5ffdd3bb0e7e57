"""Runs a training step on each GPU, the second one compiled, and prints what TensorFlow counted."""

import json

import tensorflow as tf


def step(weights):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.tanh(tf.random.normal((64, 512)) @ weights) ** 2)
    weights.assign_sub(0.1 * tape.gradient(loss, weights))


peaks = []
for name, function in {"GPU:0": step, "GPU:1": tf.function(step, jit_compile=True)}.items():
    with tf.device(name):
        function(tf.Variable(tf.ones((512, 512))))
    peaks.append(tf.config.experimental.get_memory_info(name)["peak"])
print(json.dumps({"peak_bytes": peaks, "weight_bytes": 512 * 512 * 4}))
