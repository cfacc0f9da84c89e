"""Derives a spec's observation and action fields from Gymnasium spaces."""

import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from ..errors import InputError
from .preprocessing import is_channels_first
from .spaces import (
    ACTION_MASK_NAME,
    MAX_CATEGORY,
    OBSERVATION_NAME,
    ObservationPart,
    ObservationPath,
    PartKind,
    format_path,
)
from .spec import MAX_ACTIONS, MAX_FRAME_VALUES, MAX_STATES, SIDE_PIXELS, count_states

_MIN_IMAGE_SIDE = 36  # the receptive field of the Nature CNN
_MIN_RESIZED_SIDE = 8
_MIN_GRID_SIDE = 3
_ARRAY_SPACES = (spaces.Box, spaces.MultiBinary)
_CATEGORICAL_SPACES = (spaces.Discrete, spaces.MultiDiscrete)

type SpecFields = dict[str, Any]  # keyword arguments of `EnvironmentSpec`


def get_discrete_ranges(space: Any) -> list[range]:
    """Returns the range of each component of `space`, or [] unless all of them are discrete."""
    if isinstance(space, spaces.Discrete):
        return [range(space.start, int(space.start) + int(space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        components = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        return [range(start, start + size) for start, size in components]
    if isinstance(space, spaces.Tuple) and all(isinstance(s, spaces.Discrete) for s in space):
        return [get_discrete_ranges(subspace)[0] for subspace in space]
    return []


def describe_actions(env_name: str, space: Any) -> tuple[str, ...]:
    """Returns every action of `space` as JSON. The last component varies fastest."""
    if isinstance(space, spaces.MultiBinary):
        ranges = [range(2)] * math.prod(space.shape)
    elif isinstance(space, _CATEGORICAL_SPACES):
        ranges = get_discrete_ranges(space)
    else:
        raise InputError(
            f"{env_name} has {type(space).__name__} actions, and DQN needs Discrete, MultiDiscrete"
            " or MultiBinary ones. Choose another environment, or wrap this one to discretise its"
            " actions."
        )
    if (action_count := math.prod(map(len, ranges))) > MAX_ACTIONS:
        received = f"{action_count:,}" if action_count < 1e30 else "over 1e30"
        raise InputError(f"{env_name} has {received} actions, expected at most {MAX_ACTIONS:,}.")
    actions = np.array(list(itertools.product(*ranges)))
    if np.abs(actions).max() >= 2**31:
        raise InputError(f"{env_name}'s actions must fit in int32, received {space}.")
    actions = actions.reshape(action_count, *(space.shape or ()))
    return tuple(json.dumps(action, separators=(",", ":")) for action in actions.tolist())


def describe_observations(
    env_name: str, space: Any, action_count: int, has_info_mask: bool, observation_kind: str
) -> SpecFields:
    """Selects the kind of a new spec. `observation_kind` is the setting of that name."""
    leaves = dict(_iterate_leaves(space))
    mask_path = _find_action_mask(leaves)
    has_action_mask = has_info_mask or bool(mask_path)
    if not has_action_mask and _is_network_input(space, observation_kind):
        return describe_flattened_observations(env_name, space)

    parts: list[ObservationPart] = []
    skipped_parts = []
    for path, leaf in leaves.items():
        if mask_path and path[: len(mask_path)] == mask_path:
            continue
        if isinstance(leaf, _ARRAY_SPACES + _CATEGORICAL_SPACES) and all(leaf.shape or ()):
            _check_value_count(env_name, spaces.flatdim(leaf))
            name = _make_unique_name(path, [part.name for part in parts])
            parts.append(_describe_part(env_name, name, path, leaf, observation_kind))
        else:
            skipped_parts.append(f"{format_path(path)} ({type(leaf).__name__})")
    if not parts:
        raise InputError(
            f"{env_name} has no numeric observation of a fixed size: expected a Box, Discrete,"
            f" MultiDiscrete or MultiBinary, received {', '.join(skipped_parts) or space}."
        )
    _check_observation_kind(env_name, space, parts, observation_kind)
    length = sum(part.size for part in parts) + has_action_mask * action_count
    _check_value_count(env_name, length)
    return {
        "kind": "structured",
        "frame_shape": (length,),
        "state_count": count_states(parts),
        "parts": tuple(parts),
        "skipped_parts": tuple(skipped_parts),
        "has_action_mask": has_action_mask,
        "action_mask_path": mask_path,
        "observation_kind": observation_kind,
    }


def describe_flattened_observations(env_name: str, space: Any) -> SpecFields:
    """Describes `space` as one image, state index or vector, as format version 1 does for all."""
    try:
        value_count = spaces.flatdim(space)  # Each discrete component counts as a one-hot vector.
    except (NotImplementedError, ValueError) as error:
        raise InputError(
            f"{env_name} has {type(space).__name__} observations, expected images or fixed-size"
            " vectors."
        ) from error
    ranges = get_discrete_ranges(space)
    state_count = math.prod(map(len, ranges))
    fields: SpecFields = {"kind": "vector", "frame_shape": (value_count,)}
    if _has_sides(space, _MIN_RESIZED_SIDE) and _is_bounded_box(space):
        channel_count = math.prod(space.shape) // math.prod(_get_sides(space.shape))
        fields = {"kind": "image", "frame_shape": (SIDE_PIXELS, SIDE_PIXELS, channel_count)}
    elif ranges and state_count <= MAX_STATES:
        fields = {"kind": "discrete", "frame_shape": (1,), "state_count": state_count}
    _check_value_count(env_name, math.prod(fields["frame_shape"]))
    return fields


def _is_network_input(space: Any, observation_kind: str) -> bool:
    """Returns whether `space` needs no packing: a camera image, a vector or a state index."""
    if isinstance(space, spaces.Discrete):
        is_index = space.start == 0 and space.n <= MAX_STATES
        return bool(is_index) and observation_kind in ("auto", "vector", "discrete")
    if not isinstance(space, spaces.Box):
        return False
    if len(space.shape) == 1:
        return observation_kind in ("auto", "vector")
    has_pixel_range = space.dtype == np.uint8 and (space.low.min(), space.high.max()) == (0, 255)
    min_side = {"auto": _MIN_IMAGE_SIDE, "image": _MIN_RESIZED_SIDE}.get(observation_kind)
    return has_pixel_range and min_side is not None and _has_sides(space, min_side)


def _iterate_leaves(
    space: Any, path: ObservationPath = ()
) -> Iterator[tuple[ObservationPath, Any]]:
    if isinstance(space, spaces.Dict) and all(isinstance(key, str | int) for key in space):
        children: Any = space.items()
    elif isinstance(space, spaces.Tuple):
        children = enumerate(space)
    else:
        yield path, space
        return
    for key, subspace in children:
        yield from _iterate_leaves(subspace, (*path, key))


def _find_action_mask(leaves: dict[ObservationPath, Any]) -> ObservationPath:
    """Returns the shortest path that ends with the key "action_mask", or () if there is none."""
    paths = [
        path[: path.index(ACTION_MASK_NAME) + 1] for path in leaves if ACTION_MASK_NAME in path
    ]
    return min(paths, key=len, default=())


def _make_unique_name(path: ObservationPath, used_names: list[str]) -> str:
    name = re.sub("[^A-Za-z0-9]", "_", "_".join(map(str, path))) or OBSERVATION_NAME
    if not name[0].isalpha():
        name = f"{OBSERVATION_NAME}_{name}"
    # TensorFlow's node names are not case-sensitive.
    reserved_names = {ACTION_MASK_NAME, *map(str.lower, used_names)}
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate.lower() not in reserved_names)


def _describe_part(
    env_name: str, name: str, path: ObservationPath, space: Any, observation_kind: str
) -> ObservationPart:
    shape = tuple(map(int, space.shape))
    ranges = get_discrete_ranges(space)
    if not ranges and observation_kind == "discrete":
        ranges = _get_integer_ranges(space)
    if not ranges:
        kind = _select_encoder(space, observation_kind)
        is_uint8 = isinstance(space, spaces.MultiBinary) or space.dtype in (np.uint8, np.bool_)
        dtype = "uint8" if is_uint8 and kind != "features" else "float32"
        return ObservationPart(name, path, kind, shape, dtype)
    if any(max(-values.start, values.stop) > MAX_CATEGORY for values in ranges):
        raise InputError(
            f"{env_name}'s {format_path(path)} must have values within ±{MAX_CATEGORY:,},"
            f" received {space}."
        )
    starts, sizes = tuple(values.start for values in ranges), tuple(map(len, ranges))
    _check_value_count(env_name, sum(sizes))
    return ObservationPart(name, path, "categorical", shape, "int32", starts, sizes)


def _get_integer_ranges(space: Any) -> list[range]:
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * math.prod(space.shape)
    if space.dtype.kind == "f" or not space.is_bounded():
        return []
    bounds = zip(space.low.flat, space.high.flat, strict=True)
    return [range(int(low), int(high) + 1) for low, high in bounds]


def _select_encoder(space: Any, observation_kind: str) -> PartKind:
    if observation_kind == "vector" or not _has_sides(space, _MIN_GRID_SIDE):
        return "features"
    if observation_kind == "grid":
        return "grid"
    is_float = space.dtype.kind == "f"
    if _has_sides(space, _MIN_IMAGE_SIDE):
        has_pixel_range = _is_bounded_box(space) and (
            space.low.min() >= -1 and space.high.max() <= 255
            if is_float
            else space.high.max() >= 255
        )
        if has_pixel_range or observation_kind == "image":
            return "image"
    # A 2-D array of floats is usually a table, whose columns have different meanings.
    return "features" if is_float and len(space.shape) == 2 else "grid"


def _check_observation_kind(
    env_name: str, space: Any, parts: list[ObservationPart], observation_kind: str
) -> None:
    kinds = {part.kind for part in parts}
    if observation_kind == "discrete" and kinds != {"categorical"}:
        expected = "bounded integers"
    elif observation_kind in ("image", "grid") and observation_kind not in kinds:
        min_side = _MIN_IMAGE_SIDE if observation_kind == "image" else _MIN_GRID_SIDE
        expected = f"a 2-D or 3-D array with a height and width of at least {min_side}"
    else:
        return
    raise InputError(
        f"env.observation_kind={observation_kind} requires {expected}, and {env_name}'s"
        f" observations are {space!s:.200}."
    )


def _get_sides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[1:] if is_channels_first(shape) else shape[:2]


def _has_sides(space: Any, min_side: int) -> bool:
    is_planar = isinstance(space, _ARRAY_SPACES) and len(space.shape) in (2, 3)
    return is_planar and min(_get_sides(space.shape)) >= min_side


def _is_bounded_box(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.is_bounded()


def _check_value_count(env_name: str, value_count: int) -> None:
    if not 0 < value_count <= MAX_FRAME_VALUES:
        raise InputError(
            f"{env_name} has observations of {value_count:,} values, expected at least 1 and at"
            f" most {MAX_FRAME_VALUES:,}."
        )
