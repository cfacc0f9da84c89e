"""The layers of the built-in networks. Each can also express itself in stock Keras layers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime.backend import keras, tf

_MIN_TRANSPOSED_BATCH_SIZE = 8  # one AVX2 register
_MIN_CENTERING_RATE = 0.01

register_layer = keras.saving.register_keras_serializable("dqn_tf")


def apply_with_weights(layer: keras.Layer, inputs: Any, weights: list[Any]) -> Any:
    """Applies a new `layer` to symbolic `inputs`, and assigns it `weights`."""
    outputs = layer(inputs)
    layer.set_weights(weights)
    return outputs


def apply_normalization(inputs: Any, mean: NDArray[Any], variance: Any, name: str) -> Any:
    """Applies a stock layer that standardises each element of symbolic `inputs`."""
    layer = keras.layers.Normalization(axis=tuple(range(1, mean.ndim + 1)), name=name)
    weights = [mean, np.broadcast_to(variance, mean.shape), np.array(1)]
    outputs = apply_with_weights(layer, keras.ops.cast(inputs, "float32"), weights)
    layer.finalize_state()
    return outputs


@register_layer
class BackgroundSubtraction(keras.layers.Layer):
    """Subtracts one background frame from each of the stacked frames."""

    def __init__(self, stacked_frames: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stacked_frames = stacked_frames

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.background = self.add_weight(
            input_shape[1:], "zeros", trainable=False, name="background"
        )

    def adapt(self, inputs: NDArray[Any]) -> None:
        """Sets the background to the mean newest frame. Integers subtract exactly in bfloat16."""
        if self.background.numpy().any():  # Trained weights depend on their background.
            return
        newest = np.split(inputs, self.stacked_frames, axis=-1)[-1]
        self.background.assign(np.tile(newest.mean(axis=0).round(), self.stacked_frames))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.cast(inputs, self.compute_dtype) - self.background

    def apply_stock_layers(self, inputs: Any) -> Any:
        return apply_normalization(inputs, self.background.numpy(), 1, self.name)


@register_layer
class MixedConv2D(keras.layers.Conv2D):
    """An unpadded convolution with ReLU, applied to `inputs @ channel_mix` if that is given.

    The input width and the kernel width must be multiples of the stride.
    """

    def __init__(
        self, *args: Any, channel_mix: list[list[float]] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.channel_mix = None if channel_mix is None else np.array(channel_mix, np.float32)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        kernel = self._compute_mixed_kernel()
        # Viewing `stride` adjacent pixels as one pixel with more channels copies no data, and
        # oneDNN's gradient kernels are fastest on deep inputs.
        _, height, width, channels = inputs.shape
        stride = self.strides[1]
        inputs = tf.reshape(inputs, [-1, height, width // stride, channels * stride])
        kernel = tf.reshape(kernel, [self.kernel_size[0], -1, channels * stride, self.filters])
        outputs = tf.nn.conv2d(tf.cast(inputs, kernel.dtype), kernel, [self.strides[0], 1], "VALID")
        return tf.nn.relu(tf.nn.bias_add(outputs, self.bias))

    def get_config(self) -> dict[str, Any]:
        channel_mix = None if self.channel_mix is None else self.channel_mix.tolist()
        return {**super().get_config(), "channel_mix": channel_mix}

    def apply_stock_layers(self, inputs: Any) -> Any:
        layer = keras.layers.Conv2D(
            self.filters, self.kernel_size, self.strides, activation="relu", name=self.name
        )
        weights = [self._compute_mixed_kernel().numpy(), self.bias.numpy()]
        return apply_with_weights(layer, keras.ops.cast(inputs, "float32"), weights)

    def _compute_mixed_kernel(self) -> tf.Tensor:
        """The kernel is much smaller than a batch, so the mix is folded into it."""
        if self.channel_mix is None:
            return self.kernel
        mixed = tf.matmul(self.channel_mix, tf.cast(self.kernel, tf.float32))
        return tf.cast(mixed, self.compute_dtype)


@register_layer
class MeanCentering(keras.layers.Layer):
    """Subtracts the running mean of each input element, which training calls update.

    A ReLU's output has a large constant part, whose gradient would dominate the next layer's.
    """

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.mean = self.add_weight(input_shape[1:], "zeros", trainable=False, name="mean")
        self.count = self.add_weight((), "zeros", trainable=False, name="count")

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        outputs = inputs - self.mean
        if training:
            self.count.assign_add(1)
            rate = tf.maximum(1 / self.count, _MIN_CENTERING_RATE)
            self.mean.assign_add(rate * tf.reduce_mean(outputs, axis=0))
        return outputs

    def apply_stock_layers(self, inputs: Any) -> Any:
        return apply_normalization(inputs, self.mean.numpy(), 1, self.name)


@register_layer
class FlattenObservation(keras.layers.Layer):
    """Flattens observations to scaled float vectors, one-hot encoded if `state_count` is set."""

    def __init__(self, state_count: int, scale: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.state_count, self.scale = state_count, scale

    def call(self, inputs: Any) -> Any:
        if self.state_count:
            inputs = keras.ops.one_hot(inputs, self.state_count)
        flat = keras.ops.reshape(inputs, (-1, math.prod(inputs.shape[1:])))
        flat = keras.ops.cast(flat, "float32")
        return flat if self.scale == 1 else flat * self.scale

    apply_stock_layers = call


@register_layer
class FlattenDense(keras.layers.Dense):
    """A dense layer over all axes but the batch axis."""

    def build(self, input_shape: tuple[Any, ...]) -> None:
        super().build((input_shape[0], math.prod(input_shape[1:])))
        self.input_spec = None

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (input_shape[0], self.units)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(inputs, [-1, self.kernel.shape[0]])
        # Only the train step has a static batch size. In float32, oneDNN multiplies such a batch
        # by a large kernel 17% faster, forward and backward, with the kernel on the left.
        is_train_step = (
            inputs.shape.rank == 4 and (inputs.shape[0] or 0) >= _MIN_TRANSPOSED_BATCH_SIZE
        )
        if is_train_step and self.compute_dtype == "float32":
            product = tf.transpose(tf.matmul(self.kernel, tf.transpose(flat), transpose_a=True))
        else:
            product = tf.matmul(flat, self.kernel)
        return self.activation(tf.nn.bias_add(product, self.bias))

    def apply_stock_layers(self, inputs: Any) -> Any:
        layer = keras.layers.Dense(self.units, self.activation, name=self.name)
        weights = [self.kernel.numpy(), self.bias.numpy()]
        return apply_with_weights(layer, keras.layers.Flatten()(inputs), weights)


@register_layer
class DuelingAggregation(keras.layers.Layer):
    """Combines a state value, at index 0 of axis 1, with the advantages that follow it."""

    def call(self, inputs: Any) -> Any:
        value, advantages = keras.ops.split(inputs, [1], axis=1)
        return value + advantages - keras.ops.mean(advantages, axis=1, keepdims=True)

    apply_stock_layers = call


@register_layer
class ExpectedValue(keras.layers.Layer):
    """Converts logits over the atoms of a return distribution to its mean."""

    def __init__(self, max_value: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_value = max_value

    def call(self, logits: Any) -> Any:
        support = make_support(logits.shape[-1], self.max_value)
        return keras.ops.sum(keras.ops.softmax(logits) * support, axis=-1)

    apply_stock_layers = call


def make_support(atom_count: int, max_value: float) -> NDArray[np.float32]:
    """Returns the evenly spaced returns of a categorical distribution."""
    return np.linspace(-max_value, max_value, atom_count, dtype=np.float32)
