"""The environment spec: its identity, observations and actions."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..types import Arrays
from .spaces import (
    ACTION_MASK_NAME,
    OBSERVATION_NAME,
    ObservationPart,
    ObservationPath,
    check_packed_values,
    convert_action_mask,
    get_nested_value,
    pack_parts,
)

SIDE_PIXELS = 84
MAX_FRAME_VALUES = 1_000_000
MAX_STATES = 100_000
MAX_ACTIONS = 10_000
FACTORY_NAME = "custom"  # the name of every environment that comes from a factory
SCREEN_MODES = ("nature", "nips")
_IMAGE_KINDS = ("atari", "image")
_KINDS = (*_IMAGE_KINDS, "vector", "discrete", "structured")

# One step's preprocessed output: uint8 [84, 84, channels], float32 [features] or int32 [1].
type Frame = NDArray[Any]


def _is_positive_integer(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def count_states(parts: Sequence[ObservationPart]) -> int:
    """Returns the number of rows of a Q-table over `parts`, or 0 if they do not allow one."""
    state_count = math.prod(size for part in parts for size in part.sizes)
    is_categorical = all(part.kind == "categorical" for part in parts)
    return state_count if is_categorical and state_count <= MAX_STATES else 0


@dataclass(frozen=True)
class EnvironmentSpec:
    """An environment's identity, preprocessing and actions. Every run and model stores one.

    Get one from `make_env_spec` or `Policy.spec`, and vary it with `dataclasses.replace`.

    Attributes:
        name: An ale-py ROM name, a Gymnasium id, or "custom" for an environment factory.
        kind: "atari" for the built-in emulator. Otherwise, the type of the observations:
            "image" for a camera image, "vector" for a 1-D `Box`, "discrete" for a `Discrete` that
            starts at 0, and "structured" for any other space or an environment with action masks.
        frame_shape: The shape of one frame: `(84, 84, channels)` for "atari" and "image",
            `(feature_count,)` for "vector" and `(1,)` for "discrete". A "structured" frame is
            one vector: the values of each of `parts`, and then the action mask if there is one.
        action_meanings: The name of each action, by action index. Except on Atari, it is the
            environment's own action as JSON.
        stacked_frames: The number of consecutive steps whose frames form one observation.
        frames_per_step: The number of emulator frames for which an Atari action is repeated.
        screen: The Atari preprocessing: "nature" (2015 paper) or "nips" (2013 paper).
        state_count: The number of states if a Q-table can index them, and otherwise 0.
        fingerprint: For an environment factory, 8 hex digits that identify the environment's
            classes, wrappers and arguments. Otherwise empty.
        parts: The arrays of a "structured" observation.
        skipped_parts: A description of each part of the observation that the network cannot use.
        has_action_mask: Whether the environment reports which actions are valid.
        action_mask_path: The keys of the mask in the observation. Empty if the mask is in `info`.
        observation_kind: The value of `env.observation_kind` that selected `parts`.
        single_instance: Whether at most one instance may be open at a time, as for hardware.
        kwargs: The keyword arguments for `gymnasium.make`.
        wrappers: The wrappers to apply, innermost first, each as "module:Class".
        mode: The Atari game mode. -1 is the game's default.
        difficulty: The Atari difficulty. -1 is the game's default.
        full_action_space: Whether an Atari game has all 18 actions, or its minimal set.

    Raises:
        ValueError: A field has an invalid type or value.
    """

    name: str
    kind: Literal["atari", "image", "vector", "discrete", "structured"]
    frame_shape: tuple[int, ...]
    action_meanings: tuple[str, ...]
    stacked_frames: int = 1
    frames_per_step: int = 1
    screen: str = "nature"
    state_count: int = 0
    fingerprint: str = ""
    parts: tuple[ObservationPart, ...] = ()
    skipped_parts: tuple[str, ...] = ()
    has_action_mask: bool = False
    action_mask_path: ObservationPath = ()
    observation_kind: str = "auto"
    single_instance: bool = False
    kwargs: Mapping[str, Any] = field(default_factory=dict, hash=False)
    wrappers: tuple[str, ...] = ()
    mode: int = -1
    difficulty: int = -1
    full_action_space: bool = False

    def __post_init__(self) -> None:
        def require(field_name: str, is_valid: object, expected: str) -> None:
            if not is_valid:
                # Not an InputError, so that `wrap_read_errors` adds the name of a stored file.
                value = getattr(self, field_name)
                raise ValueError(f"`{field_name}` must be {expected}, received {value!r}")

        require("name", isinstance(self.name, str) and self.name, "a non-empty string")
        require("kind", self.kind in _KINDS, f"one of {_KINDS}")
        shape, rank = self.frame_shape, 3 if self.has_pixels else 1
        is_shape = isinstance(shape, tuple) and all(map(_is_positive_integer, shape))
        require("frame_shape", is_shape and len(shape) == rank, f"a {rank}-tuple of sizes above 0")
        meanings = self.action_meanings
        require("action_meanings", isinstance(meanings, tuple) and meanings, "a non-empty tuple")
        require("stacked_frames", _is_positive_integer(self.stacked_frames), "an integer above 0")
        require("frames_per_step", _is_positive_integer(self.frames_per_step), "an integer above 0")
        require("screen", self.screen in SCREEN_MODES, f"one of {SCREEN_MODES}")
        is_structured = self.kind == "structured"
        require("parts", bool(self.parts) == is_structured, 'non-empty only for "structured"')
        require("has_action_mask", is_structured or not self.has_action_mask, "False for this kind")
        if is_structured:
            names = {part.name for part in self.parts}
            require("parts", len(names) == len(self.parts), "uniquely named")
            length = sum(part.size for part in self.parts) + self.has_action_mask * len(meanings)
            require("frame_shape", shape == (length,), f"({length},)")
            require("stacked_frames", self.stacked_frames == 1, '1 for the kind "structured"')
            state_count = count_states(self.parts)
            require("state_count", self.state_count == state_count, str(state_count))
        elif self.kind == "discrete":
            require("state_count", _is_positive_integer(self.state_count), "an integer above 0")
        else:
            require("state_count", self.state_count == 0, f"0 for the kind {self.kind!r}")
        is_fingerprint = re.fullmatch("([0-9a-f]{8})?", str(self.fingerprint))
        require("fingerprint", is_fingerprint, "8 hex digits or empty")

    @property
    def identity(self) -> str:
        """The name, followed by the fingerprint and a hash of `options` if there are any."""
        options = json.dumps(self.options, sort_keys=True).encode()
        options_hash = hashlib.sha256(options).hexdigest()[:8] if self.options else ""
        return "-".join(filter(None, [self.name, self.fingerprint, options_hash]))

    @property
    def options(self) -> dict[str, Any]:
        """The fields that select a variant of the environment, if they are not the default."""
        defaults = {
            "kwargs": {},
            "wrappers": (),
            "mode": -1,
            "difficulty": -1,
            "full_action_space": False,
        }
        values = {name: getattr(self, name) for name in defaults}
        return {name: value for name, value in values.items() if value != defaults[name]}

    @cached_property
    def action_values(self) -> NDArray[np.int32]:
        """The environment's own action for each index, [action_count, *action_shape]."""
        try:
            values = np.array(list(map(json.loads, self.action_meanings)), np.int32)
        except ValueError, TypeError, OverflowError:  # The meanings are names, as on Atari.
            values = np.arange(self.action_count, dtype=np.int32)
        values.flags.writeable = False
        return values

    @property
    def action_count(self) -> int:
        """The number of discrete actions."""
        return len(self.action_meanings)

    @property
    def has_pixels(self) -> bool:
        """Whether the observations are images."""
        return self.kind in _IMAGE_KINDS

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of `stacked_frames` frames, concatenated along the last axis."""
        *image_size, channel_count = self.frame_shape
        return (*image_size, channel_count * self.stacked_frames)

    @property
    def observation_dtype(self) -> str:
        """The dtype name: "uint8" for images, "int32" for "discrete", else "float32"."""
        return "uint8" if self.has_pixels else "int32" if self.kind == "discrete" else "float32"

    @property
    def observation_limit(self) -> int | None:
        """The exclusive upper bound of integer observations, or None for float32 ones."""
        return 256 if self.has_pixels else self.state_count if self.kind == "discrete" else None

    def draw_seed(self, rng: np.random.Generator) -> int:
        """Draws the seed of an episode.

        Args:
            rng: The source of randomness.

        Returns:
            A seed below 2**32, which `np.random.RandomState` requires. On Atari it has 63 bits.
        """
        seed = int(rng.integers(2**63))
        return seed if self.kind == "atari" else seed % 2**32

    def pack_observations(self, observations: Any, action_masks: Any = None) -> NDArray[Any]:
        """Validates observations, and converts them to the network's input.

        Args:
            observations: A sequence of observations as the environment returns them, or for
                images as `Preprocessor` does.
            action_masks: One mask for each observation, in which 1 marks a valid action. It is
                required if `has_action_mask`, unless the observations contain the masks or
                `state_count` is above 0.

        Returns:
            Shape [batch_size, *observation_shape], with dtype `observation_dtype`.

        Raises:
            InputError: An observation or mask is missing, or has an invalid shape or value.
        """
        if action_masks is not None and not self.has_action_mask:
            raise InputError(f"`action_masks` must be None: the {self.name} policy uses no masks.")
        if self.kind != "structured":
            return self._validate_array(observations)
        rows = _convert_to_list("observations", observations)
        batch = np.ones((len(rows), *self.frame_shape), np.float32)
        with np.errstate(over="ignore"):  # The next check reports it.
            for observation, out in zip(rows, batch, strict=True):
                pack_parts(self.parts, observation, out)
        check_packed_values(self.parts, batch)
        if action_masks is None and self.action_mask_path:
            action_masks = [get_nested_value(row, self.action_mask_path) for row in rows]
        if action_masks is not None:
            masks = _convert_to_list("action_masks", action_masks)
            if len(masks) != len(rows):
                raise InputError(
                    f"`action_masks` must have one mask for each of the {len(rows)} observations,"
                    f" received {len(masks)}."
                )
            for mask, out in zip(masks, batch, strict=True):
                out[-self.action_count :] = convert_action_mask(mask, self.action_values)
        elif self.has_action_mask and not self.state_count:
            raise InputError(
                f"`action_masks` is required, since {self.name} has action masks."
                " Pass info['action_mask'] for each observation."
            )
        return batch

    def unpack_observations(self, batch: NDArray[Any]) -> Arrays:
        """Splits the network's input into the named inputs of an exported model.

        Args:
            batch: A result of `pack_observations`.

        Returns:
            An array [batch_size, *part.shape] for each part, and a float32 "action_mask" if
            `has_action_mask`. If `kind` is not "structured", "observation" is `batch`.
        """
        if self.kind != "structured":
            return {OBSERVATION_NAME: batch}
        inputs, offset = {}, 0
        for part in self.parts:
            values = batch[:, offset : offset + part.size]
            inputs[part.name] = values.reshape(len(batch), *part.shape).astype(part.dtype)
            offset += part.size
        if self.has_action_mask:
            inputs[ACTION_MASK_NAME] = batch[:, offset:].astype(np.float32)
        return inputs

    def get_action_masks(self, batch: NDArray[Any]) -> NDArray[np.bool_] | None:
        """Reads the action masks from the network's input.

        Args:
            batch: A result of `pack_observations`, or `VectorEnv.observations`.

        Returns:
            Whether each action is valid, [batch_size, action_count], or None without masks.
        """
        return batch[:, -self.action_count :] > 0 if self.has_action_mask else None

    def _validate_array(self, observations: Any) -> NDArray[Any]:
        shape = self.observation_shape
        try:
            batch = np.asarray(observations)
        except ValueError:  # a ragged sequence
            batch = np.array(None)
        if batch.dtype.kind not in "biuf":
            raise InputError(
                f"`observations` must be numeric arrays of shape {shape},"
                f" received {observations!r:.80}."
            )
        if self.kind == "discrete" and batch.ndim == 1:
            batch = batch[:, None]
        if batch.shape[1:] != shape:
            raise InputError(
                f"`observations` must have the shape (batch, {', '.join(map(str, shape))}),"
                f" received {batch.shape}. For a single one, pass observation[None]."
            )
        limit = self.observation_limit
        if limit and batch.size and not (batch.dtype == np.uint8 and limit == 256):
            is_integer = batch.dtype.kind in "biu" or np.array_equal(batch, batch.round())
            if not (is_integer and 0 <= batch.min() <= batch.max() < limit):
                raise InputError(
                    f"`observations` must be integers from 0 to {limit - 1}, received"
                    f" {batch.dtype} from {batch.min()} to {batch.max()}."
                )
        return np.ascontiguousarray(batch, self.observation_dtype)


def _convert_to_list(name: str, batch: Any) -> list[Any]:
    if isinstance(batch, Mapping | str) or not isinstance(batch, Iterable):
        raise InputError(
            f"`{name}` must be a sequence, received {type(batch).__name__}."
            " Put a single one in a list."
        )
    return list(batch)
