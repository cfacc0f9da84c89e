"""Transitions, batches of them, and n-step accumulation."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..envs.episode import StepResult
from ..envs.spec import EnvironmentSpec, Frame
from ..errors import InputError
from .compression import compress_frame

# Oldest frame first. Consecutive observations share the same `bytes` objects, so each frame is in
# memory once, and is freed with the last transition that refers to it.
type CompressedObservation = tuple[bytes, ...]


class Transition(NamedTuple):
    """One sample of experience. Its TD target is `reward + discount * max Q(next_observation)`.

    Attributes:
        observation: An array of shape `spec.observation_shape`, or compressed frames from
            `NStepAccumulator`, which stores each frame only once.
        action: The index of the action taken.
        reward: The discounted sum of the next n rewards.
        discount: Gamma to the power of n, or 0 if the episode terminated within those steps.
        next_observation: The observation n steps later, in the same form as `observation`.
    """

    observation: CompressedObservation | NDArray[Any]
    action: int
    reward: float
    discount: float
    next_observation: CompressedObservation | NDArray[Any]


class Batch(NamedTuple):
    """Transitions as NumPy arrays or tensors. See `Transition` for the meaning of each field.

    Attributes:
        observation: Shape [batch_size, *spec.observation_shape], of `spec.observation_dtype`.
        action: int32 [batch_size].
        reward: float32 [batch_size].
        discount: float32 [batch_size].
        next_observation: Like `observation`.
        weight: float32 [batch_size], the importance-sampling weight of each transition's loss.
    """

    observation: Any
    action: Any
    reward: Any
    discount: Any
    next_observation: Any
    weight: Any


class NStepAccumulator:
    """Converts the steps of one environment to n-step transitions with compressed frames.

    Args:
        spec: The environment's spec, which gives the number of stacked frames.
        n_step: The number of rewards summed before bootstrapping.
        discount: Gamma, per step.
        clip_rewards: Whether to clip each reward to [-1, 1].
        life_loss_is_terminal: Whether a lost life sets the transition's discount to 0.

    Attributes:
        discount: It may be changed between steps.
        observation: The compressed frames of the current observation.

    Raises:
        InputError: `n_step` is less than 1.
    """

    def __init__(
        self,
        spec: EnvironmentSpec,
        n_step: int = 1,
        discount: float = 0.99,
        *,
        clip_rewards: bool = False,
        life_loss_is_terminal: bool = False,
    ) -> None:
        if n_step < 1:
            raise InputError(f"`n_step` must be at least 1, received {n_step}.")
        self._stacked_frames, self._n_step, self.discount = spec.stacked_frames, n_step, discount
        self._clip_rewards, self._life_loss_is_terminal = clip_rewards, life_loss_is_terminal
        self.observation: CompressedObservation = ()
        self._pending: deque[tuple[CompressedObservation, int, float]] = deque()

    def reset(self, frame: Frame) -> None:
        """Starts an episode.

        Args:
            frame: Its first frame, from `VectorEnv.reset`. Earlier frames are zeros.
        """
        self._pending.clear()
        padding = (compress_frame(np.zeros_like(frame)),) * (self._stacked_frames - 1)
        self.observation = (*padding, compress_frame(frame))

    def add(self, action: int, result: StepResult) -> list[Transition]:
        """Records one step.

        Args:
            action: The index of the action taken.
            result: Its outcome, from `VectorEnv.step`.

        Returns:
            The transitions that this step completes: up to `n_step` at the end of an episode.
        """
        pending = self._pending
        reward = max(-1.0, min(result.reward, 1.0)) if self._clip_rewards else result.reward
        pending.append((self.observation, action, reward))
        self.observation = (*self.observation[1:], compress_frame(result.frame))
        is_terminal = result.terminated or (result.life_lost and self._life_loss_is_terminal)
        transitions = []
        # Truncation also flushes the pending steps, but they still bootstrap.
        while pending and (is_terminal or result.truncated or len(pending) == self._n_step):
            reward_sum = sum(self.discount**k * r for k, (_, _, r) in enumerate(pending))
            discount = 0.0 if is_terminal else self.discount ** len(pending)
            observation, first_action, _ = pending.popleft()
            transitions.append(
                Transition(observation, first_action, reward_sum, discount, self.observation)
            )
        return transitions
