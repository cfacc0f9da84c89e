"""Encoders: from the raw parts of a structured observation to feature vectors."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from ..envs.preprocessing import is_channels_first
from ..envs.spaces import ObservationPart
from ..envs.spec import EnvironmentSpec
from ..envs.state_index import get_index_coefficients
from ..runtime.backend import keras
from .initializers import InitializerFactory
from .normalization import Standardization

NATURE_FILTERS = (32, 64, 64)
NATURE_KERNELS = ((8, 4), (4, 2), (3, 1))  # the size and stride of each convolution
_GRID_FILTERS = 16
_MAX_GRID_SIDE = 12  # A larger grid gets strided convolutions until it fits.
_IMAGE_FEATURE_COUNT = 256


def split_parts(observation: Any, spec: EnvironmentSpec) -> list[Any]:
    """Slices a packed observation into one float32 tensor [batch_size, size] for each part."""
    offsets = np.cumsum([0, *(part.size for part in spec.parts)]).tolist()
    return [observation[:, start:end] for start, end in pairwise(offsets)]


def encode_state_index(observation: Any, spec: EnvironmentSpec) -> Any:
    """Returns the one-hot encoding of the joint state of categorical parts."""
    starts, strides = (array.astype(np.float32) for array in get_index_coefficients(spec))
    index = keras.ops.sum((observation[:, : len(starts)] - starts) * strides, axis=1)
    return keras.ops.one_hot(keras.ops.cast(index, "int32"), spec.state_count)


def encode_parts(
    observation: Any,
    spec: EnvironmentSpec,
    initializers: InitializerFactory,
    *,
    standardize: bool,
    use_convolutions: bool,
    image_filters: tuple[int, ...],
) -> Any:
    """Encodes each part of a packed observation by its kind, and concatenates the results."""
    features = []
    for index, (part, x) in enumerate(zip(spec.parts, split_parts(observation, spec), strict=True)):
        is_spatial = use_convolutions and part.kind in ("grid", "image")
        if part.kind == "categorical":
            indices = keras.ops.cast(x - np.array(part.starts, np.float32), "int32")
            x = keras.ops.one_hot(indices, max(part.sizes))
        else:
            x = _to_channels_last(x, part) if is_spatial else x
            if standardize:
                x = Standardization(name=f"standardize{index}")(x)
            elif part.kind == "image" and part.dtype == "uint8":
                x = x / 255
        if is_spatial:
            x = _apply_convolutions(x, part, index, image_filters, initializers)
        features.append(_flatten(x))
    return keras.ops.concatenate(features, axis=1) if len(features) > 1 else features[0]


def _flatten(x: Any) -> Any:
    return keras.ops.reshape(x, (-1, math.prod(x.shape[1:]))) if len(x.shape) > 2 else x


def _to_channels_last(x: Any, part: ObservationPart) -> Any:
    shape = part.shape if len(part.shape) == 3 else (*part.shape, 1)
    x = keras.ops.reshape(x, (-1, *shape))
    return keras.ops.transpose(x, (0, 2, 3, 1)) if is_channels_first(shape) else x


def _apply_convolutions(
    x: Any,
    part: ObservationPart,
    part_index: int,
    image_filters: tuple[int, ...],
    initializers: InitializerFactory,
) -> Any:
    convolutions = [(n, *kernel) for n, kernel in zip(image_filters, NATURE_KERNELS, strict=True)]
    if part.kind == "grid":
        halving_count = max(0, math.ceil(math.log2(max(x.shape[1:3]) / _MAX_GRID_SIDE)))
        convolutions = [(_GRID_FILTERS, 3, 1), *[(2 * _GRID_FILTERS, 3, 2)] * halving_count]
    for depth, (filters, size, stride) in enumerate(convolutions, 1):
        # With padding, the convolutions cover every pixel of an input of any size.
        x = keras.layers.Conv2D(
            filters,
            size,
            stride,
            padding="same",
            activation="relu",
            name=f"conv{depth}_part{part_index}",
            **initializers.make_layer_arguments(size * size * x.shape[-1]),
        )(x)
    if part.kind == "grid":
        return x
    x = _flatten(x)
    arguments = initializers.make_layer_arguments(x.shape[-1])
    return keras.layers.Dense(
        _IMAGE_FEATURE_COUNT, "relu", name=f"dense_part{part_index}", **arguments
    )(x)
