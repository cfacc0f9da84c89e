"""Tabular Q-learning (Watkins 1989)."""

from itertools import compress, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..envs.spec import EnvironmentSpec
from ..envs.state_index import compute_state_indices
from ..replay.transitions import Batch
from ..types import Arrays
from .base import UpdateResult

_TABLE_KEY = "head.kernel"  # the table's name in the linear Keras network that exports it


class TabularLearner:
    """A Q-table. An entry's learning rate is `learning_rate / visit_count ** rate_decay`."""

    def __init__(self, spec: EnvironmentSpec, learning_rate: float, rate_decay: float) -> None:
        self.update_count = 0
        self._spec, self._learning_rate, self._rate_decay = spec, learning_rate, rate_decay
        self._table = np.zeros((spec.state_count, spec.action_count), np.float32)
        self._visit_counts = np.zeros(self._table.shape, np.int64)
        self._actor_table = self._table.copy()

    def adapt(self, observations: NDArray[Any]) -> None:
        """A table has no preprocessing."""

    def adapt_to_rewards(self, rewards: NDArray[np.float32]) -> None:
        """A table's updates do not depend on the reward scale."""

    def train_steps(self, batches: Batch, update_count: int) -> UpdateResult:
        """Learns from each transition in turn. The arrays start with [update_count, batch_size]."""
        spec, action_count, size = self._spec, self._spec.action_count, batches.action.size
        observations = batches.observation.reshape(size, -1)
        next_observations = batches.next_observation.reshape(size, -1)
        masks = spec.get_action_masks(next_observations)
        entries = action_count * compute_state_indices(spec, observations) + batches.action.ravel()
        next_starts = action_count * compute_state_indices(spec, next_observations)
        columns = entries, next_starts, batches.reward, batches.discount, batches.weight
        rows = zip(
            *(column.ravel().tolist() for column in columns),
            repeat(None) if masks is None else masks.tolist(),
            strict=False,
        )
        # Indexing a memoryview is several times faster than indexing an array.
        table: Any = self._table.ravel().data
        visit_counts: Any = self._visit_counts.ravel().data
        errors = []
        for entry, next_start, r_t, discount_t, weight, mask_t in rows:
            q_t = table[next_start : next_start + action_count]
            value_t = max(compress(q_t, mask_t) if mask_t else q_t, default=0.0)
            errors.append(error := r_t + discount_t * value_t - table[entry])
            visit_counts[entry] += 1
            rate = self._learning_rate / visit_counts[entry] ** self._rate_decay
            table[entry] += rate * weight * error
        self.update_count += update_count
        priorities = np.abs(np.array(errors, np.float32)).reshape(update_count, -1)
        loss_sum = float(0.5 * np.square(errors).mean() * update_count)
        return UpdateResult(priorities, {"loss": loss_sum})

    def sync_actor_and_ema(self, update_count: int) -> None:
        self._actor_table[:] = self._table

    def compute_actor_q_values(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        q_values = self._actor_table[compute_state_indices(self._spec, observations)]
        return _lower_invalid(q_values, self._spec.get_action_masks(observations))

    compute_actor_features = compute_actor_q_values

    def compute_ema_q_values(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        q_values = self._get_policy_rows(compute_state_indices(self._spec, observations))
        return _lower_invalid(q_values, self._spec.get_action_masks(observations))

    def set_weights(self, weights: Arrays) -> None:
        self._actor_table[:] = self._table[:] = weights[_TABLE_KEY]

    def get_state(self) -> Arrays:
        return {
            f"online/{_TABLE_KEY}": self._table,
            f"ema/{_TABLE_KEY}": self._get_policy_rows(slice(None)),
            "visits": self._visit_counts,
            "updates": np.array(self.update_count),
        }

    def set_state(self, state: Arrays) -> None:
        self.set_weights({_TABLE_KEY: state[f"online/{_TABLE_KEY}"]})
        self._visit_counts[:], self.update_count = state["visits"], int(state["updates"])

    def _get_policy_rows(self, states: Any) -> NDArray[np.float32]:
        """Masked actions keep their initial 0, which a policy used without masks would select."""
        if not self._spec.has_action_mask:
            return self._table[states]
        rows = self._table[states]
        return _lower_invalid(rows, (self._visit_counts[states] > 0) | (rows != 0))


def _lower_invalid(
    q_values: NDArray[np.float32], is_valid: NDArray[np.bool_] | None
) -> NDArray[np.float32]:
    """Gives invalid actions the same finite value as a network's mask does."""
    if is_valid is None:
        return q_values
    minimum = q_values.min(axis=1, keepdims=True)
    return np.where(is_valid, q_values, minimum - np.abs(minimum) - 1)
