"""Hooks into the training loop."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..evaluation.evaluator import Evaluation


class Episode(NamedTuple):
    """A finished training episode. On Atari, it includes all lives.

    Attributes:
        ended_at_steps: The run's step count when the episode ended.
        score: The episode return, from unclipped rewards.
        game_steps: The episode length, in steps.
        capped: Whether a time limit truncated the episode.
    """

    ended_at_steps: int
    score: float
    game_steps: int
    capped: bool


class Callback:
    """The base class of training hooks. They run between iterations, and do nothing by default."""

    def on_train_begin(self, run: str, game: str) -> None:
        """Called before the first iteration of each `train` or `resume`.

        Args:
            run: The run directory.
            game: The ROM or Gymnasium id, or `custom` for an environment factory.
        """

    def on_episode(self, episode: Episode) -> None:
        """Called for each finished training episode.

        Args:
            episode: Its return and length.
        """

    def on_iteration(self, steps: int, updates: int, mean_return: float | None) -> None:
        """Called after each iteration.

        Args:
            steps: The run's step count.
            updates: The run's number of gradient updates.
            mean_return: The mean return of the latest 16 episodes, or None before the first.
        """

    def on_evaluation(self, steps: int, evaluation: Evaluation) -> None:
        """Called after each evaluation.

        Args:
            steps: The run's step count.
            evaluation: The result for the EMA weights.
        """

    def on_metrics(self, record: Mapping[str, Any]) -> None:
        """Called for each line that is appended to `metrics.jsonl`.

        Args:
            record: Its fields, which include `kind`, `steps`, `frames` and `seconds`.
        """

    def on_checkpoint(self, steps: int) -> None:
        """Called once a checkpoint is completely on disk.

        Args:
            steps: The checkpoint's step count.
        """

    def should_stop(self, steps: int) -> bool:
        """Called before each iteration.

        Args:
            steps: The run's step count.

        Returns:
            True to evaluate, save and end the run. `resume` can continue it.
        """
        return False
