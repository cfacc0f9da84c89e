"""Converts a Gymnasium environment's observations to the frames that a spec describes.

Each converter raises `InputError` for an observation that its space does not allow.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from ..errors import InputError
from .inspection import get_discrete_ranges
from .preprocessing import move_channels_last, resize_image
from .spaces import (
    ACTION_MASK_NAME,
    check_packed_values,
    convert_action_mask,
    get_nested_value,
    pack_parts,
)
from .spec import EnvironmentSpec, Frame

# Receives an observation, its `info` and whether it is terminal.
type FrameConverter = Callable[[Any, Any, bool], Frame]


def make_frame_converter(spec: EnvironmentSpec, space: Any) -> FrameConverter:
    """Follows `spec.kind`, since format version 1 stores every space as one of the plain kinds."""
    if spec.kind == "structured":
        return _FramePacker(spec)
    convert: Callable[[Any], Frame]
    if spec.kind == "discrete":
        convert = partial(_compute_state_index, get_discrete_ranges(space))
    elif spec.kind == "image" and isinstance(space, spaces.Box):
        convert = partial(_convert_image, float(space.low.min()), float(space.high.max()))
    elif isinstance(space, spaces.Box):
        convert = partial(_flatten_array, space.dtype)
    else:
        convert = partial(_flatten_observation, space)
    return lambda observation, _info, _is_terminal: convert(observation)


class _FramePacker:
    def __init__(self, spec: EnvironmentSpec) -> None:
        self._spec = spec
        max_float = np.finfo(np.float32).max
        # Checking the whole frame at once is several times faster than checking each part.
        bounds = np.array([[-max_float], [max_float]]).repeat(spec.frame_shape[0], axis=1)
        offset = 0
        for part in spec.parts:
            if part.bounds is not None:
                bounds[:, offset : offset + part.size] = part.bounds
            offset += part.size
        self._low, self._high = bounds
        self._template = np.ones(spec.frame_shape, np.float32)

    def __call__(self, observation: Any, info: Any, is_terminal: bool) -> Frame:
        spec = self._spec
        frame = self._template.copy()
        pack_parts(spec.parts, observation, frame)
        if np.count_nonzero((self._low <= frame) & (frame <= self._high)) != frame.size:
            check_packed_values(spec.parts, frame[None])
        if spec.action_mask_path:
            mask = get_nested_value(observation, spec.action_mask_path)
        elif not spec.has_action_mask:
            return frame
        elif isinstance(info, Mapping) and ACTION_MASK_NAME in info:
            mask = info[ACTION_MASK_NAME]
        elif is_terminal:  # No action follows, and there is no bootstrap.
            return frame
        else:
            raise InputError(f"info[{ACTION_MASK_NAME!r}] is required at every step.")
        frame[-spec.action_count :] = convert_action_mask(mask, spec.action_values)
        return frame


def _compute_state_index(ranges: list[range], observation: Any) -> Frame:
    state_index = 0
    try:
        elements = [observation] if type(observation) is int else np.ravel(observation).tolist()
        for value, values in zip(elements, ranges, strict=True):
            state_index = state_index * len(values) + values.index(value)
    except ValueError as error:
        raise InputError(f"{observation!r:.80} is not in the observation space.") from error
    return np.array([state_index], np.int32)


def _flatten_observation(space: Any, observation: Any) -> Frame:
    return _check_finite(np.array(spaces.flatten(space, observation), np.float32))


def _flatten_array(dtype: Any, observation: Any) -> Frame:
    """Equivalent to `_flatten_observation` for a `Box`, in a third of the time."""
    return _check_finite(np.asarray(observation, dtype).astype(np.float32).ravel())


def _convert_image(low: float, high: float, observation: Any) -> Frame:
    image = move_channels_last(np.asarray(observation))
    if (low, high) != (0, 255) or image.dtype != np.uint8:
        scaled = (_check_finite(image) - low) * (255 / (high - low))
        image = scaled.clip(0, 255).round().astype(np.uint8)
    return resize_image(image)


def _check_finite(array: Frame) -> Frame:
    if np.count_nonzero(np.isfinite(array)) != array.size:  # faster than `all` on a small array
        raise InputError("It has a value that is not finite.")
    return array
