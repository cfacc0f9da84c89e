"""Replay rows as plain arrays that hold each frame once. The keys belong to format version 1."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..types import Arrays
from .buffer import Rows, make_row_dtype

_NUMERIC_FIELDS = ("action", "reward", "discount")


def serialize_frames(frames: NDArray[np.object_]) -> Arrays:
    """Returns the distinct compressed frames in `frames`, and indices of the same shape."""
    index_by_frame: dict[bytes, int] = {}
    indices = [index_by_frame.setdefault(f, len(index_by_frame)) for f in frames.ravel().tolist()]
    return {
        "frame_bytes": np.frombuffer(b"".join(index_by_frame), np.uint8),
        "frame_edges": np.cumsum([0, *map(len, index_by_frame)]),
        "frame_indices": np.array(indices, np.int32).reshape(frames.shape),
    }


def deserialize_frames(arrays: Arrays) -> NDArray[Any]:
    """The inverse of `serialize_frames`."""
    data, offsets = arrays["frame_bytes"].data, arrays["frame_edges"].tolist()
    if offsets != sorted(offsets):
        raise ValueError("frame_edges is not sorted")
    frames = np.array([bytes(data[start:end]) for start, end in pairwise(offsets)], object)
    return frames[arrays["frame_indices"]]


def serialize_rows(rows: Rows) -> Arrays:
    """Returns `rows` as arrays that need no pickle."""
    frames = np.stack([rows["observation"], rows["next_observation"]])
    return serialize_frames(frames) | {name: rows[name] for name in _NUMERIC_FIELDS}


def deserialize_rows(arrays: Arrays) -> Rows:
    """The inverse of `serialize_rows`."""
    observation, next_observation = deserialize_frames(arrays)
    rows = np.zeros(len(observation), make_row_dtype(observation.shape[-1]))
    rows["observation"], rows["next_observation"] = observation, next_observation
    for name in _NUMERIC_FIELDS:
        rows[name] = arrays[name]
    return rows
