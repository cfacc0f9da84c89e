"""The parts of a structured observation, and their packing into one float32 vector."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError

ACTION_MASK_NAME = "action_mask"
OBSERVATION_NAME = "observation"
MAX_CATEGORY = 2**24  # float32 represents every integer up to this magnitude exactly.
_PART_KINDS = ("features", "categorical", "grid", "image")
_PART_DTYPES = ("float32", "int32", "uint8")

type ObservationPath = tuple[str | int, ...]
type PartKind = Literal["features", "categorical", "grid", "image"]


@dataclass(frozen=True)
class ObservationPart:
    """One array of a structured observation, and one input of the exported model.

    Attributes:
        name: The model input's name: "observation" if the observation is not nested, and
            otherwise `path` joined by "_".
        path: The keys and indices that lead to the part in the environment's observation.
        kind: The encoder: "features", "categorical", "grid" or "image".
        shape: The shape in the environment's observation, which is `()` for `Discrete`.
        dtype: The model input's dtype: "float32", "int32" or "uint8".
        starts: For a categorical part, the lowest value of each element.
        sizes: For a categorical part, the number of values of each element.

    Raises:
        ValueError: A field has an invalid value.
    """

    name: str
    path: ObservationPath
    kind: PartKind
    shape: tuple[int, ...]
    dtype: str
    starts: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        def require(field_name: str, is_valid: object, expected: str) -> None:
            if not is_valid:
                value = getattr(self, field_name)
                raise ValueError(f"a part's `{field_name}` must be {expected}, received {value!r}")

        is_identifier = re.fullmatch("[A-Za-z][A-Za-z0-9_]*", self.name)
        require("name", is_identifier and self.name != ACTION_MASK_NAME, "an unreserved identifier")
        require("kind", self.kind in _PART_KINDS, f"one of {_PART_KINDS}")
        require("dtype", self.dtype in _PART_DTYPES, f"one of {_PART_DTYPES}")
        require("shape", all(side > 0 for side in self.shape), "sizes above 0")
        if self.kind in ("grid", "image"):
            require("shape", len(self.shape) in (2, 3), "of rank 2 or 3")
        count = self.size if self.kind == "categorical" else 0
        require("starts", len(self.starts) == count, f"{count} integers")
        require("sizes", len(self.sizes) == count and min(self.sizes, default=1) > 0, "above 0")
        ends = map(sum, zip(self.starts, self.sizes, strict=True))
        is_exact = max(map(abs, [0, *self.starts, *ends])) <= MAX_CATEGORY
        require("starts", is_exact, f"such that all values are within ±{MAX_CATEGORY}")

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def label(self) -> str:
        """The expression that selects the part, such as `observation['goal'][0]`."""
        return format_path(self.path)

    @cached_property
    def bounds(self) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """The lowest and highest value of each element of an integer part, or None for floats."""
        if self.kind == "categorical":
            return np.array(self.starts), np.add(self.starts, self.sizes) - 1
        if self.dtype == "float32":
            return None
        limits = np.iinfo(self.dtype)
        return np.array([limits.min]), np.array([limits.max])


def format_path(path: ObservationPath) -> str:
    """Returns the Python expression that selects `path` from an observation."""
    return OBSERVATION_NAME + "".join(f"[{key!r}]" for key in path)


def get_nested_value(observation: Any, path: ObservationPath) -> Any:
    """Returns the value at `path`, or raises `InputError`."""
    value = observation
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError) as error:
        received = f"the keys {list(value)}" if isinstance(value, Mapping) else f"{value!r:.80}"
        raise InputError(f"{format_path(path)} is missing: received {received}.") from error
    return value


def pack_parts(parts: Sequence[ObservationPart], observation: Any, out: NDArray[Any]) -> None:
    """Writes the parts of one observation to the start of `out`, after checking their shapes."""
    offset = 0
    for part in parts:
        value = get_nested_value(observation, part.path)
        try:
            array = np.asarray(value)
        except ValueError:  # a ragged sequence
            array = np.array(None)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{part.label} must be numeric, received {value!r:.80}.")
        if array.shape != part.shape and not array.size == part.size == 1:
            raise InputError(f"{part.label} must have shape {part.shape}, received {array.shape}.")
        out[offset : offset + array.size] = array.ravel()
        offset += array.size


def check_packed_values(parts: Sequence[ObservationPart], batch: NDArray[Any]) -> None:
    """Raises `InputError` if a packed value is not finite, or is invalid for an integer part."""
    offset = 0
    for part in parts:
        values = batch[:, offset : offset + part.size]
        offset += part.size
        if part.bounds is None:
            is_valid, expected = np.isfinite(values), "finite in float32"
        else:
            low, high = part.bounds
            is_valid = (low <= values) & (values <= high) & (values == np.rint(values))
        if not is_valid.all():
            row, column = np.argwhere(~is_valid)[0]
            if part.bounds is not None:
                index = column % len(low)
                expected = f"an integer from {low[index]} to {high[index]}"
            raise InputError(f"{part.label} must be {expected}, received {values[row, column]:g}.")


def convert_action_mask(mask: Any, action_values: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Returns one flag per action index, from that or from one mask per action component."""
    try:
        is_vector_action = action_values.ndim == 2
        array = np.asarray(_combine_masks(mask, action_values) if is_vector_action else mask)
    except TypeError, ValueError:
        array = np.array(None)
    flags = array == 1
    if array.size != len(action_values) or np.count_nonzero(array) != np.count_nonzero(flags):
        raise InputError(
            f"An action mask must have {len(action_values)} values of 0 or 1, one for each action,"
            f" received {mask!r:.80}."
        )
    return flags.ravel()


def _combine_masks(mask: Any, action_values: NDArray[np.int32]) -> Any:
    """Converts masks per component, in a tuple or concatenated, to a mask of their product."""
    sizes = action_values[-1] - action_values[0] + 1
    if isinstance(mask, tuple) and list(map(np.size, mask)) == sizes.tolist():
        mask = np.concatenate(mask)
    elif np.size(mask) == len(action_values) or np.size(mask) != sizes.sum():
        return mask
    indices = action_values - action_values[0] + sizes.cumsum() - sizes
    return np.ravel(mask)[indices].prod(axis=1)
