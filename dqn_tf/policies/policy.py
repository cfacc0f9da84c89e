"""A trained policy, independent of the backend that runs its network."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..envs.spec import EnvironmentSpec
from ..errors import InputError
from ..types import QFunction
from .metadata import PolicyMetadata

# Larger batches are no faster, and would exceed a server's request limit.
MAX_BATCH_SIZE = 256
_MAX_BATCH_BYTES = 8_000_000


@dataclass(frozen=True)
class Policy:
    """A trained Q-function with its metadata. `load_policy` returns one.

    Attributes:
        kind: The backend: `run`, `savedmodel`, `tflite` or `served`.
        metadata: Its `spec`, its evaluation `protocol` and its `origin`.
    """

    kind: str
    metadata: PolicyMetadata
    _load_q_function: Callable[[], QFunction] = field(repr=False)
    _load_model: Callable[[], Any] | None = field(default=None, repr=False)

    @property
    def spec(self) -> EnvironmentSpec:
        """The environment, its preprocessing and its actions."""
        return self.metadata.spec

    @property
    def model(self) -> Any:
        """The Keras model of a run. It maps observations to a dict that includes `q_values`.

        Raises:
            InputError: The policy was not loaded from a run directory.
        """
        if self._load_model is None:
            raise InputError(
                f"Only a run has a Keras model, and this policy's kind is {self.kind}."
            )
        return self._load_model()

    def q_values(self, observations: Any, action_masks: Any = None) -> NDArray[np.float32]:
        """Computes the value of each action.

        Args:
            observations: A sequence of observations as the environment returns them. Camera
                images go through `Preprocessor` first.
            action_masks: One mask for each observation, in which 1 marks a valid action. It is
                required if `spec.has_action_mask`, unless the observations contain the masks or
                `spec.state_count` is above 0.

        Returns:
            Shape [batch_size, spec.action_count]. A masked action has a lower value than every
            valid one.

        Raises:
            InputError: An observation or mask is missing, or has an invalid shape or value.
        """
        return self.compute_packed_q_values(self.spec.pack_observations(observations, action_masks))

    def act(self, observations: Any, action_masks: Any = None) -> NDArray[np.int32]:
        """Selects the greedy actions.

        Args:
            observations: As for `q_values`.
            action_masks: As for `q_values`.

        Returns:
            Shape [batch_size, *action_shape]: the actions as the environment's `step` takes them.

        Raises:
            InputError: As for `q_values`.
        """
        return self.spec.action_values[self.q_values(observations, action_masks).argmax(axis=1)]

    def compute_packed_q_values(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        """Computes the value of each action from the network's input, without validating it.

        Args:
            batch: `VectorEnv.observations`, or a result of `spec.pack_observations`.

        Returns:
            Shape [batch_size, spec.action_count].
        """
        batch = np.ascontiguousarray(batch, self.spec.observation_dtype)
        q_values = np.empty((len(batch), self.spec.action_count), np.float32)
        observation_bytes = math.prod(batch.shape[1:]) * batch.itemsize
        size = min(MAX_BATCH_SIZE, math.ceil(_MAX_BATCH_BYTES / observation_bytes))
        for start in range(0, len(batch), size):
            q_values[start : start + size] = self._q_function(batch[start : start + size])
        return q_values

    @cached_property
    def _q_function(self) -> QFunction:
        # Loaded on first use, so that `info` and input errors do not wait for TensorFlow.
        return self._load_q_function()
