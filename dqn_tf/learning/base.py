"""The interface that the agent requires of a learner."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..types import Arrays


class UpdateResult(NamedTuple):
    """The outcome of consecutive updates."""

    priorities: NDArray[np.float32]  # [update_count, batch_size]
    metric_sums: dict[str, float]  # over the updates; always includes "loss"


class SupportsLearning(Protocol):
    """Implemented by `Learner`, which documents each method, and by `TabularLearner`."""

    update_count: int

    def adapt(self, observations: NDArray[Any]) -> None: ...

    def adapt_to_rewards(self, rewards: NDArray[np.float32]) -> None: ...

    def train_steps(self, batches: Any, update_count: int) -> UpdateResult: ...

    def sync_actor_and_ema(self, update_count: int) -> None: ...

    def compute_actor_q_values(self, observations: NDArray[Any]) -> NDArray[np.float32]: ...

    def compute_actor_features(self, observations: NDArray[Any]) -> NDArray[np.float32]: ...

    def compute_ema_q_values(self, observations: NDArray[Any]) -> NDArray[np.float32]: ...

    def set_weights(self, weights: Arrays) -> None: ...

    def get_state(self) -> Arrays: ...

    def set_state(self, state: Arrays) -> None: ...
