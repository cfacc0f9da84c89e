"""Deep Q-learning with experience replay: Algorithm 1 of Mnih et al. 2015, in iterations.

In an iteration, the actor network collects a rollout while a second thread updates the online
network from earlier transitions. Neither sees the other's results until the iteration ends, so a
run does not depend on timing, and all state is consistent between iterations.
"""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import RunError
from ..learning.base import SupportsLearning, UpdateResult
from ..replay.buffer import ReplayBuffer, Rows
from ..replay.compression import decompress_observations
from ..replay.eviction import EvictionPolicy
from ..replay.samplers import Sample, Sampler, make_unweighted_sample
from ..storage.records import AgentState
from ..types import Indices
from .callbacks import Episode
from .rollout import RolloutCollector

_ADAPTATION_SAMPLE_SIZE = 512


class IterationResult(NamedTuple):
    episodes: list[Episode]
    info_metrics: list[Mapping[str, float]]  # of each episode
    metric_sums: dict[str, float]  # over the iteration's updates
    priorities: NDArray[np.float32]  # of the sampled transitions


@dataclass(frozen=True)
class UpdateSchedule:
    """How steps and updates interleave."""

    rollout_steps: int  # in each iteration
    steps_per_update: int
    warmup_steps: int
    min_replay_size: int  # binding only after transitions have been lost
    update_multiplier: int = 1

    def count_updates(self, start_step: int, end_step: int) -> int:
        """Returns the number of updates that become due between two step counts."""
        start, end = (max(0, step - self.warmup_steps) for step in (start_step, end_step))
        due_count = end // self.steps_per_update - start // self.steps_per_update
        return self.update_multiplier * due_count


@dataclass(frozen=True)
class Agent:
    """Connects the components of DQN."""

    learner: SupportsLearning
    collector: RolloutCollector
    replay_buffer: ReplayBuffer
    sampler: Sampler
    eviction_policy: EvictionPolicy | None  # None evicts the oldest transitions
    # Converts sampled rows and their weights to the `batches` of `learner.train_steps`.
    load_batches: Callable[[Rows, NDArray[np.float32]], Any]
    schedule: UpdateSchedule
    replay_rng: np.random.Generator
    executor: Executor
    # False for a learner that holds the GIL, where two threads would only wait for each other.
    is_concurrent: bool = True

    def run_iteration(self) -> IterationResult:
        """Collects one rollout, and concurrently applies the updates that are due."""
        learner = self.learner
        sample = self._sample()
        update_future = self.executor.submit(self._update, sample)
        if not self.is_concurrent:
            wait([update_future])
        rollout = self.collector.collect_rollout(
            learner.compute_actor_q_values, self.schedule.rollout_steps
        )
        evicted_indices = self._select_eviction_indices(len(rollout.transitions))
        result = update_future.result()
        if not math.isfinite(result.metric_sums["loss"]):
            raise RunError(
                f"The loss is not finite at step {self.step_count:,}. Scale the rewards down, or"
                " lower learner.learning_rate. Saved checkpoints are unchanged."
            )
        self.sampler.update_priorities(sample.indices, result.priorities)
        indices = self.replay_buffer.add(rollout.transitions, evicted_indices)
        if rollout.td_errors is not None:
            self.sampler.update_priorities(indices, rollout.td_errors[-len(indices) :])
        learner.sync_actor_and_ema(len(sample.indices))
        return IterationResult(
            rollout.episodes, rollout.info_metrics, result.metric_sums, result.priorities
        )

    @property
    def step_count(self) -> int:
        return self.collector.step_count

    @property
    def is_warmup_complete(self) -> bool:
        return (
            self.step_count >= self.schedule.warmup_steps
            and len(self.replay_buffer) >= self.schedule.min_replay_size
        )

    def get_state(self) -> AgentState:
        rng_states = [rng.bit_generator.state for rng in self._rngs]
        episodes = self.collector.get_episodes()
        counts = self.step_count, self.collector.reward_count
        return AgentState(*counts, rng_states, episodes, self.learner.get_state())

    def set_state(self, state: AgentState) -> None:
        """Restores all but `state.episodes`, which `collector.restore_episodes` takes."""
        self.learner.set_state(state.learner)
        self.collector.step_count = state.step_count
        self.collector.reward_count = state.reward_count
        for rng, rng_state in zip(self._rngs, state.rng_states, strict=True):
            rng.bit_generator.state = rng_state

    @property
    def _rngs(self) -> list[np.random.Generator]:
        return [self.replay_rng, *self.collector.rngs]

    def _sample(self) -> Sample:
        if not self.is_warmup_complete:
            return make_unweighted_sample(np.empty((0, 0), np.int64))
        start_step, rollout_steps = self.step_count, self.schedule.rollout_steps
        end_step = start_step + rollout_steps
        has_warmup_just_ended = start_step - rollout_steps < self.schedule.warmup_steps
        if has_warmup_just_ended and not self.learner.update_count:
            start_step -= rollout_steps
        update_count = self.schedule.count_updates(start_step, end_step)
        return self.sampler.sample(update_count, self.step_count, self.replay_rng)

    def _update(self, sample: Sample) -> UpdateResult:
        if not len(sample.indices):
            return UpdateResult(np.empty(sample.indices.shape, np.float32), {"loss": 0.0})
        rows = self.replay_buffer.rows[sample.indices]
        if not self.learner.update_count:
            frames = rows.ravel()[:_ADAPTATION_SAMPLE_SIZE]["observation"]
            self.learner.adapt(decompress_observations(frames, self.replay_buffer.spec))
        self.learner.adapt_to_rewards(rows["reward"])
        return self.learner.train_steps(self.load_batches(rows, sample.weights), len(rows))

    def _select_eviction_indices(self, add_count: int) -> Indices | None:
        eviction_count = self.replay_buffer.count_evictions(add_count)
        if self.eviction_policy is None or not eviction_count:
            return None
        return self.eviction_policy(self.replay_buffer, eviction_count, self.replay_rng)
