"""Torsos: from observations to feature vectors. Layer names belong to format version 1."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..envs.spec import EnvironmentSpec
from ..errors import InputError
from ..runtime.backend import keras
from .encoders import NATURE_FILTERS, NATURE_KERNELS, encode_parts, encode_state_index
from .initializers import InitializerFactory
from .layers import (
    BackgroundSubtraction,
    FlattenDense,
    FlattenObservation,
    MeanCentering,
    MixedConv2D,
)
from .noisy import NoisyDense
from .normalization import Standardization


@dataclass(frozen=True)
class ConvTorso:
    """Convolutions and one dense layer, for 84x84 images. The defaults give the Nature CNN.

    Attributes:
        filters: The width of each convolution. The 2013 paper has (16, 32).
        hidden_units: The width of the dense layer.
        layer_norm: Whether to normalise the dense layer before its ReLU.
        motion_gain: If not 0, each frame but the newest is replaced by its difference from the
            next, times this factor. A small moving sprite then dominates the static background.
        foreground_gain: If not 0, the background that `Learner.adapt` estimates is subtracted,
            and the newest frame is multiplied by this factor.
        input_pooling: Whether to average 2x2 pixels first. The first kernel and stride are
            halved, so that the later layers keep their shapes.
        center_activations: Whether to subtract each convolution's running mean output.
        noisy: Whether the dense layer has learnt noise during training.
    """

    filters: tuple[int, ...] = NATURE_FILTERS
    hidden_units: int = 512
    layer_norm: bool = False
    motion_gain: float = 0.0
    foreground_gain: float = 0.0
    input_pooling: bool = False
    center_activations: bool = False
    noisy: bool = False

    def __call__(self, x: Any, spec: EnvironmentSpec, initializers: InitializerFactory) -> Any:
        if not spec.has_pixels:
            raise InputError(f"ConvTorso expects images, received the kind {spec.kind!r}.")
        if self.input_pooling:
            x = keras.layers.AveragePooling2D(2, name="pool")(keras.ops.cast(x, "float32"))
        if self.foreground_gain:
            x = BackgroundSubtraction(spec.stacked_frames, name="foreground")(x)
        for index, filters in enumerate(self.filters):
            size, stride = NATURE_KERNELS[index]
            if self.input_pooling and not index:
                size, stride = size // 2, stride // 2
            x = MixedConv2D(
                filters,
                size,
                strides=stride,
                channel_mix=None if index else self._compute_channel_mix(spec).tolist(),
                name=f"conv{index + 1}",
                **initializers.make_layer_arguments(size * size * x.shape[-1]),
            )(x)
            if self.center_activations:
                x = MeanCentering(name=f"conv{index + 1}_center")(x)
        return _apply_hidden_layer(x, 1, self, initializers)

    def _compute_channel_mix(self, spec: EnvironmentSpec) -> NDArray[np.float64]:
        """Returns the invertible matrix that applies both gains, and divides pixels by 255."""
        frame_mix = np.eye(spec.stacked_frames)
        if self.motion_gain:
            frame_mix[:, :-1] = self.motion_gain * np.diff(frame_mix, axis=1)
        frame_mix[:, -1] *= self.foreground_gain or 1
        return np.kron(frame_mix, np.eye(spec.frame_shape[-1])) / 255


@dataclass(frozen=True)
class DenseTorso:
    """Dense layers on encoded observations.

    Discrete values are one-hot encoded. In a structured observation, each grid or image first
    passes through its own convolutions, unless there are no hidden layers.

    Attributes:
        hidden_layer_count: The number of layers. With 0, the Q-function is linear.
        hidden_units: The width of each layer.
        layer_norm: Whether to normalise each layer before its ReLU.
        standardize: Whether to standardise continuous inputs with their running moments.
        filters: The widths of the three convolutions for an image part. Empty is the Nature CNN's.
        noisy: Whether each layer has learnt noise during training.
    """

    hidden_layer_count: int = 2
    hidden_units: int = 128
    layer_norm: bool = False
    standardize: bool = False
    filters: tuple[int, ...] = ()
    noisy: bool = False

    def __call__(self, x: Any, spec: EnvironmentSpec, initializers: InitializerFactory) -> Any:
        if spec.kind == "structured":
            use_convolutions = self.hidden_layer_count > 0
            x = encode_parts(
                x,
                spec,
                initializers,
                standardize=self.standardize,
                use_convolutions=use_convolutions,
                image_filters=self.filters or NATURE_FILTERS,
            )
        else:
            scale = 1 / 255 if spec.has_pixels else 1
            x = FlattenObservation(spec.state_count, scale, name="flat")(x)
            if self.standardize and spec.kind == "vector":
                x = Standardization(name="standardize")(x)
        for depth in range(1, self.hidden_layer_count + 1):
            # With zero biases, normalising the first layer would discard the input's magnitude.
            has_random_bias = self.layer_norm and depth == 1
            x = _apply_hidden_layer(x, depth, self, initializers, has_random_bias)
        return x


def encode_table_row(x: Any, spec: EnvironmentSpec, initializers: InitializerFactory) -> Any:
    """The torso of a Q-table: it selects one row of the head's kernel."""
    if spec.kind == "structured":
        return encode_state_index(x, spec)
    return FlattenObservation(spec.state_count, 1, name="flat")(x)


def _apply_hidden_layer(
    x: Any,
    depth: int,
    torso: ConvTorso | DenseTorso,
    initializers: InitializerFactory,
    has_random_bias: bool = False,
) -> Any:
    fan_in, name = math.prod(x.shape[1:]), f"dense{depth}"
    arguments = initializers.make_layer_arguments(fan_in, has_random_bias=has_random_bias)
    if torso.noisy:
        x = NoisyDense(torso.hidden_units, seed=initializers.draw_seed(), name=name, **arguments)(x)
    else:
        x = FlattenDense(torso.hidden_units, name=name, **arguments)(x)
    if torso.layer_norm:
        x = keras.layers.LayerNormalization(epsilon=1e-5, name=f"norm{depth}")(x)
    return keras.layers.ReLU(name=f"relu{depth}")(x)
