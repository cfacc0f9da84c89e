"""Diversity eviction: a full buffer evicts the transitions that are most similar to others.

Stored features would become stale as the network learns, so each iteration computes the features
of a random sample with the current network. A common observation has close neighbours in that
sample, and a rare one does not.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..types import Indices
from .buffer import ReplayBuffer
from .compression import decompress_observations

_PROJECTION_SIZE = 16
_MIN_RETAINED_COUNT = 64
_MAX_GROUP_SIZE = 256  # evictions selected together, which bounds the distance matrix

# Returns the given number of distinct indices to overwrite.
type EvictionPolicy = Callable[[ReplayBuffer, int, np.random.Generator], Indices]


def select_redundant_indices(
    compute_features: Callable[[NDArray[Any]], NDArray[np.float32]],
    buffer: ReplayBuffer,
    eviction_count: int,
    rng: np.random.Generator,
) -> Indices:
    """Selects `eviction_count` indices from a random sample 1.5 times that size."""
    sample_size = min(len(buffer), eviction_count + max(eviction_count // 2, _MIN_RETAINED_COUNT))
    sample = rng.choice(len(buffer), sample_size, replace=False)
    group_count, evicted = -(-eviction_count // _MAX_GROUP_SIZE), []
    for offset in range(group_count):
        group = sample[offset::group_count]
        retained_count = len(range(offset, sample_size - eviction_count, group_count))
        observations = decompress_observations(buffer.rows["observation"][group], buffer.spec)
        features = compute_features(observations)
        # Unlike a matrix product, einsum starts no threads that compete with the learner's.
        points = np.einsum("ik,kj->ij", features, _get_projection(features.shape[1]))
        evicted.append(np.delete(group, _select_farthest_points(points, retained_count)))
    return np.concatenate(evicted)


@cache
def _get_projection(feature_count: int) -> NDArray[np.float32]:
    """A random projection approximately preserves distances."""
    return (
        np.random.default_rng(0).normal(size=(feature_count, _PROJECTION_SIZE)).astype(np.float32)
    )


def _select_farthest_points(points: NDArray[np.float32], count: int) -> list[int]:
    """Greedily selects the point that is farthest from those already selected, `count` times."""
    squared_norms = np.square(points).sum(axis=1)
    pairwise = squared_norms[:, None] + squared_norms - 2 * np.einsum("ik,jk->ij", points, points)
    np.fill_diagonal(pairwise, -np.inf)
    selected, distances = [], np.full(len(points), np.inf, np.float32)
    for _ in range(count):
        selected.append(farthest := int(distances.argmax()))
        np.minimum(distances, pairwise[farthest], out=distances)
    return selected
