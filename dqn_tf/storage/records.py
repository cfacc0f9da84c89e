"""The records that a run stores. `checkpoint_schema` defines their keys on disk."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..config.settings import Settings
from ..envs.spec import EnvironmentSpec
from ..replay.buffer import ReplayState
from ..types import Arrays


@dataclass(frozen=True)
class StopCriteria:
    """What ends a run. It is stored so that `resume` needs no arguments."""

    max_steps: int | None  # None if only time ends the run
    max_seconds: float | None = None  # over all invocations; set only if `max_steps` is None
    target_score: float | None = None


@dataclass(frozen=True)
class TrainingProgress:
    """The position of a run when some weights were saved."""

    step_count: int
    update_count: int
    seconds: float
    precision: str
    score: float | None = None  # the mean return of an evaluation of exactly these weights


@dataclass(frozen=True)
class Provenance:
    """What produced a checkpoint. A field is None if the checkpoint does not record it."""

    settings: Settings
    preset: str | None = None
    spec: EnvironmentSpec | None = None
    network_sha256: str | None = None  # of a user's architecture


@dataclass
class MetricsInterval:
    """The start of the interval that the next `training` record describes, and its sums."""

    step_count: int = 0
    update_count: int = 0
    seconds: float = 0.0
    loss_sum: float = 0.0
    metric_sums: dict[str, float] = field(default_factory=dict)


@dataclass
class EvaluationHistory:
    """The state of the evaluation schedule. Returns are under the run's current protocol."""

    last_step_count: int = 0
    last_duration_seconds: float = 0.0
    last_mean_return: float | None = None
    min_training_return: float | None = None
    confirmed_mean_return: float | None = None  # of the last evaluation with the full episode count
    total_evaluation_steps: int = 0
    last_evaluation_steps: int = 0
    # The latest evaluation that clearly improved on the one that these fields held before.
    plateau_step_count: int = 0
    plateau_mean_return: float | None = None
    has_converged: bool = False

    def has_confirmed(self, target_score: float | None) -> bool:
        mean_return = self.confirmed_mean_return
        return target_score is not None and mean_return is not None and mean_return >= target_score


@dataclass(frozen=True)
class SavedEpisode:
    """An episode in progress. Its initial state and actions are enough to reproduce it."""

    seed: int
    emulator_state: bytes
    actions: list[int]
    checksum: int
    repeat_count: int = 0  # how many more times exploration repeats the last action


@dataclass(frozen=True)
class AgentState:
    """The agent between two iterations, except for its replay buffer."""

    step_count: int
    reward_count: int
    rng_states: list[Any]
    episodes: list[SavedEpisode]
    learner: Arrays


@dataclass(frozen=True)
class MetricsState:
    """The state of the metrics recorder."""

    interval: MetricsInterval
    recent_returns: list[float]
    recent_lengths: list[int]
    probe_observations: NDArray[np.object_] | None  # compressed; for the average max-Q
    log_bytes: int  # the size of metrics.jsonl


@dataclass(frozen=True)
class Checkpoint:
    """The content of a step file. The transitions are in `replay_files`."""

    progress: TrainingProgress
    provenance: Provenance
    machine: dict[str, object]
    agent: AgentState
    metrics: MetricsState
    evaluations: EvaluationHistory
    replay: ReplayState
    replay_files: list[str] = field(default_factory=list)
