"""The pooled torso against a NumPy convolution."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import dqn_tf
from dqn_tf.runtime.backend import keras

SPEC = dqn_tf.EnvironmentSpec("test", "atari", (84, 84, 1), ("a", "b"), 4, 4)


def test_input_pooling_averages_pixels_and_keeps_later_shapes():
    torso = dqn_tf.ConvTorso((3, 4, 5), hidden_units=6, input_pooling=True)
    network = dqn_tf.build_q_network(SPEC, torso, seed=0)
    observation = np.random.default_rng(0).integers(256, size=(84, 84, 4), dtype=np.uint8)
    pooled = observation.reshape(42, 2, 42, 2, 4).mean(axis=(1, 3)) / 255
    patches = sliding_window_view(pooled, (4, 4), axis=(0, 1))[::2, ::2]
    kernel, bias = network.get_layer("conv1").get_weights()
    expected = np.maximum(0, np.einsum("yxcij,ijcf->yxf", patches, kernel) + bias)
    first_layer = keras.Model(network.input, network.get_layer("conv1").output)
    np.testing.assert_allclose(first_layer(np.stack([observation] * 2))[0], expected, atol=1e-5)
    assert network.get_layer("conv3").output.shape == (None, 7, 7, 5)
