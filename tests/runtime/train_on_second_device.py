"""Trains with a second logical CPU device in place of the GPU, and prints what it observed.

Logical devices must be configured before TensorFlow initialises, which takes a new process.
"""

import json
import os
import threading
from contextlib import closing
from dataclasses import replace
from unittest import mock

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # the default on an older CPU
import keras
import numpy as np
import tensorflow as tf

del os.environ["TF_ENABLE_ONEDNN_OPTS"]
from tensorflow.python.framework.config import is_op_determinism_enabled

import dqn_tf
from dqn_tf.learning import input_pipeline
from dqn_tf.replay.buffer import make_row_dtype
from dqn_tf.replay.compression import compress_frame
from dqn_tf.runtime import determinism, hardware, notices
from dqn_tf.training import builders

DEVICE = "/CPU:1"
SETTINGS = {
    "env.count": 2,
    "replay.warmup_steps": 64,
    "compute.round_steps": 64,
    "evaluation.every_steps": 0,
}


class DeterminismRecorder(dqn_tf.Callback):
    def on_iteration(self, steps, updates, mean_return):
        self.was_enabled = is_op_determinism_enabled()


def build_max_pooling_network(observation_shape, action_count):
    layers = keras.layers
    hidden = [layers.Dense(8), layers.Reshape((4, 2)), layers.MaxPooling1D(), layers.Flatten()]
    return keras.Sequential([keras.Input(observation_shape), *hidden, layers.Dense(action_count)])


def train(settings, **options):
    recorder = DeterminismRecorder()
    with mock.patch.object(tf, "function", wraps=tf.function) as function:
        info = dqn_tf.train(
            "CartPole-v1",
            steps=192,
            settings=SETTINGS | settings,
            callbacks=[recorder],
            progress=False,
            **options,
        )
    calls = function.call_args_list
    return {
        "update_count": info.updates,
        "compiled": [
            call.args[0].func.__name__ for call in calls if call.kwargs.get("jit_compile")
        ],
        "determinism": [recorder.was_enabled, is_op_determinism_enabled()],
    }


def read_prefetched_batches():
    """Each chunk has 4 batches, so only the prefetching of chunks decodes the fourth chunk."""
    spec = dqn_tf.EnvironmentSpec("test", "atari", (84, 84, 1), ("a", "b"), 4, 4)
    frames = [compress_frame(np.zeros(spec.frame_shape, np.uint8))] * 4
    transitions = [dqn_tf.Transition(frames, 0, index, 1, frames) for index in range(16)]
    rows = np.array(transitions, make_row_dtype(4))[:, None].repeat(32, axis=1)
    decode_rows, has_decoded_last_chunk = input_pipeline.decode_rows, threading.Event()

    def decode_and_record(chunk_rows, *args):
        if chunk_rows["reward"].max() == 15:
            has_decoded_last_chunk.set()
        return decode_rows(chunk_rows, *args)

    with (
        determinism.enable_op_determinism(),
        mock.patch.object(input_pipeline, "decode_rows", decode_and_record),
        closing(input_pipeline.BatchPrefetcher(spec, 32, DEVICE)) as prefetcher,
    ):
        iterator = prefetcher.enqueue(rows, np.ones(rows.shape, np.float32))
        batches = [next(iterator) for _ in range(5)]
        is_ahead = has_decoded_last_chunk.wait(timeout=20)
        batches += [next(iterator) for _ in range(11)]
    return {
        "is_ahead": is_ahead,
        "rewards": [float(batch.reward[0]) for batch in batches],
        "device": batches[0].observation.device,
    }


[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
cpu_hardware = replace(hardware.select_hardware(2, "float32", is_convolutional=False), gpu=None)
builders.select_hardware = lambda *_: replace(cpu_hardware, gpu=DEVICE)
results = {
    "max_pooling": train({}, network=build_max_pooling_network),
    "built_in": train({"compute.determinism": "never"}),
    "without_xla": train({"compute.xla": "never"}),
    "prefetching": read_prefetched_batches(),
    "fingerprint": hardware.get_machine_fingerprint(cpu_hardware),
    "notices": notices.get_hardware_notices(cpu_hardware),
    "memory_growth": os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH"),
}
tf.random.uniform([])  # Under op determinism, this raises because no seed is set.
print(json.dumps(results))
