"""Keras networks as functions of NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime.backend import keras, tf
from ..types import QFunction

type ArrayFunction = Callable[[NDArray[Any]], NDArray[np.float32]]


def make_q_function(network: keras.Model) -> QFunction:
    """Returns a function from observations to Q-values [batch_size, action_count]."""
    return _trace(network, lambda observations: network(observations)["q_values"])


def make_feature_function(network: keras.Model) -> ArrayFunction:
    """Returns a function from observations to the flattened input of the last trainable layer."""
    last_layer = [layer for layer in network.layers if layer.trainable_weights][-1]
    features = last_layer.input
    if isinstance(last_layer, keras.Model):  # a user's model
        inner_layer = [layer for layer in last_layer.layers if layer.trainable_weights][-1]
        # Keras has no public accessor for the inputs of a nested model's call.
        (inputs,) = last_layer._inbound_nodes[-1].arguments.args
        model_inputs = last_layer.input if isinstance(inputs, dict) else last_layer.inputs[0]
        features = keras.Model(model_inputs, inner_layer.input)(inputs)
    extractor = keras.Model(network.input, keras.layers.Flatten(dtype="float32")(features))
    return _trace(network, extractor)


def _trace(network: keras.Model, forward: Callable[[tf.Tensor], tf.Tensor]) -> ArrayFunction:
    """Traces `forward` once, for every batch size."""
    signature = tf.TensorSpec(network.input.shape, network.input.dtype)
    function = tf.function(lambda x: forward(x), autograph=False).get_concrete_function(signature)

    def call(observations: NDArray[Any]) -> NDArray[np.float32]:
        # For batch size 1, TensorFlow selects a kernel layout that only oneDNN's reference
        # implementation supports on AVX2. Batch size 2 is over 100 times faster.
        batch = observations.repeat(2, axis=0) if len(observations) == 1 else observations
        return function(tf.constant(batch, signature.dtype)).numpy()[: len(observations)]

    return call
