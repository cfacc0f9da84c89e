"""The weight initialisation schemes."""

import math

import numpy as np

from ..errors import InputError
from ..runtime.backend import keras

# The scale, mode and distribution of a kernel's `VarianceScaling`.
_SCHEMES = {
    "nature": (1 / 3, "fan_in", "uniform"),
    "he": (2, "fan_in", "uniform"),
    "he_normal": (2, "fan_in", "untruncated_normal"),
    "glorot": (1, "fan_avg", "uniform"),
}


class InitializerFactory:
    """Creates each layer's Keras initialisers, with seeds drawn from one generator."""

    def __init__(self, scheme: str, rng: np.random.Generator) -> None:
        if scheme not in _SCHEMES:
            raise InputError(
                f"`initializer` must be one of {', '.join(_SCHEMES)}, received {scheme!r}."
            )
        self._scheme, self._rng = scheme, rng

    def draw_seed(self) -> int:
        return int(self._rng.integers(2**31))

    def make_layer_arguments(
        self, fan_in: int, is_output: bool = False, has_random_bias: bool = False
    ) -> dict[str, keras.Initializer]:
        """Returns the initialiser arguments of a `Dense` or `Conv2D` layer."""
        scale, mode, distribution = _SCHEMES[self._scheme]
        if self._scheme == "he" and is_output:
            scale /= 100**2  # Otherwise the first TD targets are mostly the head's noise.
        kernel_seed, bias_seed = self._rng.integers(2**31, size=2).tolist()
        kernel = keras.initializers.VarianceScaling(scale, mode, distribution, kernel_seed)
        bias = keras.initializers.Zeros()
        if self._scheme == "nature" or has_random_bias:
            limit = 1 / math.sqrt(fan_in)
            bias = keras.initializers.RandomUniform(-limit, limit, bias_seed)
        return {"kernel_initializer": kernel, "bias_initializer": bias}
