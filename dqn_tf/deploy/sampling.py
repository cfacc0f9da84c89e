"""Records the observations that a policy visits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..types import QFunction


@dataclass(slots=True)
class _Visits:
    key: float = 1.0  # the smallest of one uniform random number for each visit
    count: int = 0


class ObservationSampler:
    """A Q-function that samples distinct observations, weighted by their visit counts."""

    def __init__(self, q_function: QFunction, capacity: int) -> None:
        self._q_function, self._capacity = q_function, capacity
        self._rng = np.random.default_rng(0)
        self._visits: dict[bytes, _Visits] = {}
        self._empty_batch: NDArray[Any] = np.empty(0)

    def __call__(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        self._empty_batch = observations[:0]
        for observation, key in zip(observations, self._rng.random(len(observations)), strict=True):
            visits = self._visits.setdefault(observation.tobytes(), _Visits())
            visits.key, visits.count = min(visits.key, key), visits.count + 1
        if len(self._visits) > 1.25 * self._capacity:
            self._evict_largest_keys()
        return self._q_function(observations)

    def get_sample(self) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Returns at most `capacity` observations, and whether each was visited more than once."""
        self._evict_largest_keys()
        observations = np.frombuffer(bytearray().join(self._visits), self._empty_batch.dtype)
        is_recurring = np.array([visits.count > 1 for visits in self._visits.values()])
        return observations.reshape(-1, *self._empty_batch.shape[1:]), is_recurring

    def _evict_largest_keys(self) -> None:
        items = sorted(self._visits.items(), key=lambda item: item[1].key)
        self._visits = dict(items[: self._capacity])
