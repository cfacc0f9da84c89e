"""Layers that make training independent of the units of observations and rewards."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime.backend import keras, tf
from .layers import register_layer

# Relative to the mean. A smaller deviation is mostly float32 rounding error.
_MIN_RELATIVE_DEVIATION = 1e-5


@register_layer
class Standardization(keras.layers.Layer):
    """Standardises each feature on the last axis, with the moments of all training batches."""

    def build(self, input_shape: tuple[Any, ...]) -> None:
        shape = input_shape[-1:]
        self.mean = self.add_weight(shape, "zeros", trainable=False, name="mean")
        self.variance = self.add_weight(shape, "zeros", trainable=False, name="variance")
        self.count = self.add_weight((), "zeros", trainable=False, name="count")

    def adapt(self, inputs: NDArray[Any]) -> None:
        """Adds `inputs` to the moments, as one batch."""
        self._update_moments(tf.constant(inputs))

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if training:
            self._update_moments(inputs)
        return (inputs - self.mean) / self._compute_deviation()

    def apply_stock_layers(self, inputs: Any) -> Any:
        return (inputs - self.mean.numpy()) / self._compute_deviation().numpy()

    def _compute_deviation(self) -> tf.Tensor:
        deviation = tf.maximum(tf.sqrt(self.variance), _MIN_RELATIVE_DEVIATION * tf.abs(self.mean))
        return tf.where(deviation > 0, deviation, 1.0)

    def _update_moments(self, inputs: tf.Tensor) -> None:
        mean, variance = tf.nn.moments(inputs, list(range(inputs.shape.rank - 1)))
        self.count.assign_add(1)
        rate, shift = 1 / self.count, mean - self.mean
        between_batches = (1 - rate) * tf.square(shift)
        self.variance.assign_add(rate * (variance + between_batches - self.variance))
        self.mean.assign_add(rate * shift)


@register_layer
class ValueScaling(keras.layers.Layer):
    """Converts Q-values to the environment's units. Also outputs the scale, for the loss."""

    def build(self, input_shape: tuple[Any, ...]) -> None:
        # 0 until a non-zero reward has been seen.
        self.scale = self.add_weight((), "zeros", trainable=False, name="scale")

    def adapt_to_rewards(self, rewards: NDArray[np.float32]) -> None:
        """Sets the scale, once, to the root mean square of the non-zero `rewards`."""
        if not self.scale.numpy() and rewards.any():
            self.scale.assign(np.sqrt(np.square(rewards[rewards != 0], dtype=np.float64).mean()))

    def call(self, q_values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        scale = tf.where(self.scale > 0, self.scale, 1.0)
        return q_values * scale, tf.zeros_like(q_values[:, 0]) + scale

    def apply_stock_layers(self, q_values: Any) -> tuple[Any, Any]:
        scale = float(self.scale.numpy()) or 1.0
        return q_values * scale, keras.ops.zeros_like(q_values[:, 0]) + scale
