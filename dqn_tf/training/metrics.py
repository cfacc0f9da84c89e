"""Computing the training metrics."""

from collections import deque
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..replay.compression import decompress_observations
from ..schedules import get_next_multiple
from ..storage.metrics_log import MetricsWriter
from ..storage.records import MetricsInterval, MetricsState
from .agent import Agent, IterationResult

_RECENT_EPISODE_COUNT = 16
_PROBE_OBSERVATION_COUNT = 500


class MetricsRecorder:
    """Writes a record for each episode, and a `training` record every `period_steps`."""

    def __init__(
        self, agent: Agent, writer: MetricsWriter, period_steps: int, state: MetricsState | None
    ) -> None:
        self.writer = writer
        self._agent, self._period_steps = agent, period_steps
        self._interval = state.interval if state else MetricsInterval()
        self._recent_returns = deque(state.recent_returns if state else (), _RECENT_EPISODE_COUNT)
        self._priorities = np.empty(0, np.float32)  # of the latest iteration
        self._recent_lengths = deque(state.recent_lengths if state else (), _RECENT_EPISODE_COUNT)
        self._probe_observations: NDArray[Any] | None = state.probe_observations if state else None

    @property
    def mean_return(self) -> float | None:
        """The mean return of the latest training episodes."""
        return fmean(self._recent_returns) if self._recent_returns else None

    def estimate_return(self) -> float | None:
        """Returns `mean_return`, or what the episodes in progress extrapolate to if it is higher.

        With long episodes in many environments, `mean_return` lags far behind the policy.
        """
        reward_rate = self._agent.collector.compute_reward_rate()
        if reward_rate is None or not self._recent_lengths:
            return self.mean_return
        return max(fmean(self._recent_returns), reward_rate * fmean(self._recent_lengths))

    def record_iteration(self, result: IterationResult, seconds: float) -> None:
        agent, interval = self._agent, self._interval
        for episode, info_metrics in zip(result.episodes, result.info_metrics, strict=True):
            step_count, episode_return, length, truncated = episode
            self._recent_returns.append(episode_return)
            self._recent_lengths.append(length)
            self.writer.write_episode(
                step_count, seconds, episode_return, length, truncated, info_metrics
            )
        self._priorities, metric_sums = result.priorities, dict(result.metric_sums)
        interval.loss_sum += metric_sums.pop("loss")
        interval.metric_sums = interval.metric_sums | {
            name: interval.metric_sums.get(name, 0) + value for name, value in metric_sums.items()
        }
        if self._probe_observations is None and agent.is_warmup_complete:
            # As in the paper, the average max-Q is over observations from a random policy.
            buffer = agent.replay_buffer
            indices = np.linspace(0, len(buffer) - 1, _PROBE_OBSERVATION_COUNT, dtype=int)
            self._probe_observations = buffer.rows["observation"][indices]
        if agent.step_count >= get_next_multiple(interval.step_count, self._period_steps):
            self.end_interval(seconds)

    def end_interval(self, seconds: float) -> None:
        """Writes a `training` record, if there were steps since the previous one."""
        agent, start = self._agent, self._interval
        if agent.step_count <= start.step_count:
            return
        update_count = agent.learner.update_count - start.update_count
        average_max_q, tensorboard = None, self.writer.tensorboard
        tensorboard.write_histogram("training/td_error", agent.step_count, self._priorities)
        if self._probe_observations is not None:
            spec = agent.replay_buffer.spec
            observations = decompress_observations(self._probe_observations, spec)
            max_q_values = agent.learner.compute_ema_q_values(observations).max(axis=1)
            average_max_q = float(max_q_values.mean())
            tensorboard.write_histogram("training/max_q", agent.step_count, max_q_values)
        elapsed_seconds = max(seconds - start.seconds, 1e-6)
        self.writer.write_training(
            agent.step_count,
            seconds,
            update_count=agent.learner.update_count,
            loss=start.loss_sum / update_count if update_count else None,
            average_max_q=average_max_q,
            epsilon=agent.collector.epsilon,
            steps_per_second=(agent.step_count - start.step_count) / elapsed_seconds,
            loss_metrics={name: total / update_count for name, total in start.metric_sums.items()},
        )
        self._interval = MetricsInterval(agent.step_count, agent.learner.update_count, seconds)

    def get_state(self) -> MetricsState:
        """Also flushes the logs to disk."""
        returns, lengths = list(self._recent_returns), list(self._recent_lengths)
        return MetricsState(
            self._interval, returns, lengths, self._probe_observations, self.writer.sync()
        )
