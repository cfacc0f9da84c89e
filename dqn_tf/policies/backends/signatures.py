"""The named inputs of an exported model, which all of its formats share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...envs.spaces import ACTION_MASK_NAME
from ...envs.spec import EnvironmentSpec

BYTES_SUFFIX = "_bytes"  # of each input name in the `from_bytes` signature


class InputLayout(NamedTuple):
    """The shape, without the batch axis, and the dtype name of one model input."""

    shape: tuple[int, ...]
    dtype: str


def get_input_layouts(spec: EnvironmentSpec) -> dict[str, InputLayout]:
    """Returns the inputs of `serving_default`, in the order of the packed observation."""
    inputs = spec.unpack_observations(
        np.zeros((0, *spec.observation_shape), spec.observation_dtype)
    )
    return {name: InputLayout(array.shape[1:], array.dtype.name) for name, array in inputs.items()}


class ValueRange(NamedTuple):
    """The inclusive integer bounds of an input. Each is a scalar, or has the shape of a row."""

    low: NDArray[Any]
    high: NDArray[Any]


def get_value_ranges(spec: EnvironmentSpec) -> dict[str, ValueRange]:
    """Returns the range of each input that takes only integers. Others take any finite value."""
    if limit := spec.observation_limit:
        (name,) = get_input_layouts(spec)
        return {name: ValueRange(np.array(0), np.array(limit - 1))}
    ranges = {
        part.name: ValueRange(*(x.reshape(part.shape if x.size > 1 else ()) for x in part.bounds))
        for part in spec.parts
        if part.bounds is not None
    }
    if spec.has_action_mask:
        ranges[ACTION_MASK_NAME] = ValueRange(np.array(0), np.array(1))
    return ranges


def covers_dtype(value_range: ValueRange, dtype: np.dtype[Any]) -> bool:
    """Whether every value of `dtype` is in `value_range`, as for pixels, so no check is needed."""
    if dtype.kind not in "iu":
        return False
    limits = np.iinfo(dtype)
    return bool(value_range.low.max() <= limits.min and limits.max <= value_range.high.min())


def has_index_actions(spec: EnvironmentSpec) -> bool:
    """Whether each of the environment's own actions equals its index."""
    return np.array_equal(spec.action_values, np.arange(spec.action_count))


def encode_inputs(inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[np.object_]]:
    """Returns the inputs of `from_bytes`: one byte string for each row of each input."""
    return {
        name + BYTES_SUFFIX: np.array([row.tobytes() for row in batch], object)
        for name, batch in inputs.items()
    }


def sample_observations(spec: EnvironmentSpec, batch_size: int) -> NDArray[Any]:
    """Returns the same valid, packed, pseudorandom observations on every call."""
    rng, shape = np.random.default_rng(0), (batch_size, *spec.observation_shape)
    if limit := spec.observation_limit:
        return rng.integers(limit, size=shape).astype(spec.observation_dtype)
    batch, offset = rng.normal(size=shape).astype(np.float32), 0
    for part in spec.parts:
        if part.bounds is not None:
            low, high = part.bounds if part.kind == "categorical" else (0, 255)
            values = rng.integers(low, high, (batch_size, part.size), endpoint=True)
            batch[:, offset : offset + part.size] = values
        offset += part.size
    if spec.has_action_mask:
        scores = batch[:, offset:]
        batch[:, offset:] = scores >= np.median(scores, axis=1, keepdims=True)
    return batch


def check_tensor_shapes(
    spec: EnvironmentSpec, input_shapes: Mapping[str, tuple[int, ...]], q_shape: tuple[int, ...]
) -> None:
    """Raises `ValueError` unless a model's shapes, without their batch axes, match `spec`."""
    expected_inputs = {name: layout.shape for name, layout in get_input_layouts(spec).items()}
    expected, actual = [expected_inputs, (spec.action_count,)], [dict(input_shapes), q_shape]
    if actual != expected:
        raise ValueError(f"its metadata gives the shapes {expected}, but it has {actual}")
