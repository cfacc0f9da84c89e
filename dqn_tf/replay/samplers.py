"""Samplers: each selects the transitions for all updates of one iteration."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, override

import numpy as np
from numpy.typing import NDArray

from ..types import Indices
from .buffer import ReplayBuffer

_MIN_PRIORITY = 1e-6  # so that no transition has probability 0


class Sample(NamedTuple):
    """Buffer indices and importance-sampling weights, both [update_count, batch_size]."""

    indices: Indices
    weights: NDArray[np.float32]


def make_unweighted_sample(indices: Indices) -> Sample:
    return Sample(indices, np.ones(indices.shape, np.float32))


class Sampler(ABC):
    def __init__(self, buffer: ReplayBuffer, batch_size: int) -> None:
        self._buffer, self._batch_size = buffer, batch_size

    @abstractmethod
    def sample(self, update_count: int, step_count: int, rng: np.random.Generator) -> Sample:
        """Returns `update_count` batches. `step_count` is the argument of any schedule."""

    def update_priorities(self, indices: Indices, priorities: NDArray[np.float32]) -> None:  # noqa: B027
        """Receives the loss function's priority for each sampled transition."""


class UniformSampler(Sampler):
    @override
    def sample(self, update_count: int, step_count: int, rng: np.random.Generator) -> Sample:
        shape = update_count, self._batch_size
        return make_unweighted_sample(rng.integers(len(self._buffer), size=shape))


class SequentialSampler(Sampler):
    """Learning without replay: a batch of consecutive transitions ends at every `stride`-th one.

    The number of batches follows from the newly added transitions, and not from `update_count`,
    so that none is repeated or skipped when n-step accumulation delays them.
    """

    def __init__(self, buffer: ReplayBuffer, batch_size: int, stride: int) -> None:
        super().__init__(buffer, batch_size)
        self._stride = stride

    @override
    def sample(self, update_count: int, step_count: int, rng: np.random.Generator) -> Sample:
        buffer = self._buffer
        end_ages = np.arange(buffer.latest_add_count)[::-1]
        is_due = (buffer.total_add_count - end_ages) % self._stride == 0
        end_ages = end_ages[is_due & (end_ages + self._batch_size <= len(buffer))]
        ages = end_ages[:, None] + np.arange(self._batch_size)[::-1]
        return make_unweighted_sample((buffer.cursor - 1 - ages) % buffer.capacity)


class PrioritizedSampler(Sampler):
    """Proportional prioritised replay (Schaul et al. 2016).

    Priorities change only between iterations, so one cumulative sum replaces a sum tree. The
    preference for recent transitions is intended, so importance weights do not correct it.
    """

    def __init__(
        self,
        buffer: ReplayBuffer,
        batch_size: int,
        priority_exponent: float,
        importance_exponent: Callable[[int], float],
        recency_exponent: float = 0.0,
    ) -> None:
        super().__init__(buffer, batch_size)
        self._priority_exponent, self._importance_exponent = priority_exponent, importance_exponent
        self._recency_exponent = recency_exponent

    @override
    def sample(self, update_count: int, step_count: int, rng: np.random.Generator) -> Sample:
        priorities, batch_size = self._buffer.priorities[: len(self._buffer)], self._batch_size
        cumulative = np.cumsum(priorities * self._compute_recency_weights(), dtype=np.float64)
        # Stratified: each batch has one transition from each of `batch_size` equal intervals.
        quantiles = (np.arange(batch_size) + rng.random((update_count, batch_size))) / batch_size
        indices = np.searchsorted(cumulative, quantiles * cumulative[-1])
        indices = indices.clip(max=len(priorities) - 1)
        weights = priorities[indices] ** -self._importance_exponent(step_count)
        return Sample(indices, weights / weights.max(axis=1, keepdims=True))

    @override
    def update_priorities(self, indices: Indices, priorities: NDArray[np.float32]) -> None:
        scaled = (priorities + _MIN_PRIORITY) ** self._priority_exponent
        self._buffer.set_priorities(indices, scaled)

    def _compute_recency_weights(self) -> NDArray[np.float32] | float:
        if not self._recency_exponent:
            return 1.0
        transition_ids = self._buffer.transition_ids[: len(self._buffer)]
        positions = (transition_ids.astype(np.float32) + 1) / self._buffer.total_add_count
        # NumPy vectorises these two on AVX2, but not `power`.
        return np.exp(self._recency_exponent * np.log(positions))
