"""Noisy dense layers (Fortunato et al. 2018), which explore by perturbing their weights."""

import math
from typing import Any

from ..runtime.backend import keras, tf
from .layers import FlattenDense, register_layer

_INITIAL_DEVIATION = 0.5  # times 1/sqrt(fan in)


@register_layer
class NoisyDense(FlattenDense):
    """A dense layer with learnt, factorised Gaussian noise, drawn for each row of a batch.

    It uses only its mean weights until `enable_noise`, so evaluation and export are deterministic.
    """

    def __init__(self, *args: Any, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.seed, self.seed_generator = seed, keras.random.SeedGenerator(seed)
        self._has_noise = False

    def build(self, input_shape: tuple[Any, ...]) -> None:
        super().build(input_shape)
        deviation = keras.initializers.Constant(
            _INITIAL_DEVIATION / math.sqrt(self.kernel.shape[0])
        )
        self.kernel_sigma = self.add_weight(self.kernel.shape, deviation, name="kernel_sigma")
        self.bias_sigma = self.add_weight(self.bias.shape, deviation, name="bias_sigma")

    def enable_noise(self, stream_index: int) -> None:
        """Copies of the layer need different values of `stream_index`. Call it before tracing."""
        self._has_noise = True
        self.seed_generator.state.assign([self.seed ^ stream_index, 0])

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        outputs = super().call(inputs)
        if not self._has_noise:
            return outputs
        fan_in = self.kernel.shape[0]
        flat = tf.reshape(inputs, [-1, fan_in])
        shape = tf.shape(flat)[0], fan_in + self.units
        normal = tf.random.stateless_normal(shape, self.seed_generator.next())
        noise = tf.cast(tf.sign(normal) * tf.sqrt(tf.abs(normal)), outputs.dtype)
        deviations = tf.matmul(flat * noise[:, :fan_in], self.kernel_sigma) + self.bias_sigma
        return outputs + deviations * noise[:, fan_in:]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}


def get_noisy_layers(network: keras.Model) -> list[NoisyDense]:
    return [layer for layer in network.layers if isinstance(layer, NoisyDense)]
