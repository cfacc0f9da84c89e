"""Numbering the joint states of categorical observations, for a Q-table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..types import Indices
from .spec import EnvironmentSpec


def get_index_coefficients(spec: EnvironmentSpec) -> tuple[Indices, Indices]:
    """Returns `starts` and `strides`. A state's index is `(values - starts) @ strides`."""
    starts = [start for part in spec.parts for start in part.starts]
    sizes = [size for part in spec.parts for size in part.sizes]
    return np.array(starts), np.cumprod([1, *sizes[:0:-1]])[::-1]


def compute_state_indices(spec: EnvironmentSpec, observations: NDArray[Any]) -> Indices:
    """Converts observations [batch_size, length] to indices [batch_size]."""
    if spec.kind == "discrete":
        return observations[:, 0]
    starts, strides = get_index_coefficients(spec)
    return (observations[:, : len(starts)].astype(np.int64) - starts) @ strides
