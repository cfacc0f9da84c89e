"""Copying weights between networks, and to and from named arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..runtime.backend import keras, tf
from ..types import Arrays
from .layers import BackgroundSubtraction, FlattenDense, MixedConv2D


def copy_weights(source: keras.Model, destination: keras.Model) -> None:
    """Assigns all weights of `source` to `destination`, in the destination's dtypes."""
    for source_weight, weight in zip(source.weights, destination.weights, strict=True):
        weight.assign(tf.cast(source_weight.value, weight.dtype))


def update_moving_average(source: keras.Model, average: keras.Model, decay: Any) -> None:
    """Moves each weight of `average` towards that of `source`, by the fraction `1 - decay`."""
    for source_weight, weight in zip(source.weights, average.weights, strict=True):
        weight.assign(source_weight + decay * (weight - source_weight))


def clone_network(network: keras.Model, precision: str) -> keras.Model:
    """Returns a copy whose torso stores its weights, and computes, in `precision`.

    The head stays in float32, because bfloat16 cannot distinguish close Q-values.
    """

    def clone_layer(layer: keras.Layer) -> keras.Layer:
        config = layer.get_config()
        is_large = isinstance(layer, BackgroundSubtraction | MixedConv2D | FlattenDense)
        if is_large and layer.name != "head":
            config["dtype"] = precision
        return type(layer).from_config(config)

    clone = keras.models.clone_model(network, clone_function=clone_layer)
    copy_weights(network, clone)
    return clone


def get_named_weights(network: keras.Model) -> dict[str, keras.Variable]:
    """Returns weights by stored name. A user's are numbered, since Keras's names vary by build."""
    return {
        f"user.{i}" if isinstance(layer, keras.Model) else f"{layer.name}.{weight.name}": weight
        for layer in network.layers
        for i, weight in enumerate(layer.weights)
    }


def get_values(variables: Mapping[str, keras.Variable]) -> Arrays:
    """Returns the variables as NumPy arrays, with bfloat16 widened losslessly to float32."""
    return {
        name: np.asarray(variable.numpy(), "float32" if variable.dtype == "bfloat16" else None)
        for name, variable in variables.items()
    }


def set_values(variables: Mapping[str, keras.Variable], values: Arrays) -> None:
    """Assigns `values` by name. Raises `ValueError`, before any assignment, on a mismatch."""
    for name in sorted(variables.keys() | values.keys()):
        expected = tuple(variables[name].shape) if name in variables else "no such weight"
        received = values[name].shape if name in values else "nothing"
        if expected != received:
            raise ValueError(
                f"shape mismatch for weight {name}: expected {expected}, received {received}"
            )
    for name, variable in variables.items():
        variable.assign(tf.cast(values[name], variable.dtype))
