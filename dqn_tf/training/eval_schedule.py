"""Evaluations during training: when they are due, and whether they end the run."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..evaluation.evaluator import Evaluation, Evaluator
from ..schedules import get_next_multiple
from ..storage.records import EvaluationHistory
from ..types import QFunction

# Once the training return or the latest evaluation has covered this fraction of the distance to
# the target score, evaluations are up to this many times as frequent.
_NEAR_TARGET_FRACTION = 0.75
_NEAR_TARGET_FREQUENCY = 8
_MAX_COST_STEPS = 20_000  # A failed confirmation is long, but it means that the target is close.
_IMPROVEMENT_STANDARD_ERRORS = 2


@dataclass
class EvaluationScheduler:
    """It has its own environments and generators, so evaluating does not affect training."""

    evaluator: Evaluator
    make_rng: Callable[[int], np.random.Generator]  # from the step count
    period_steps: int  # 0 disables evaluation
    episode_count: int
    confirmation_episode_count: int
    budget_steps: int  # the mean evaluation steps allowed in each period; 0 is unlimited
    target_score: float | None
    convergence_steps: int = 0  # 0 disables early stopping
    history: EvaluationHistory = field(default_factory=EvaluationHistory)

    @property
    def is_target_confirmed(self) -> bool:
        return self.history.has_confirmed(self.target_score)

    @property
    def has_converged(self) -> bool:
        return bool(self.convergence_steps) and self.history.has_converged

    def is_due(self, step_count: int, training_return: float | None) -> bool:
        """`training_return` estimates the return of the exploring policy."""
        period, history = self.period_steps, self.history
        if not period:
            return False
        target_score = self.target_score
        if not (target_score is None or training_return is None) and self._is_near(
            target_score, training_return
        ):
            # An evaluation step costs about half as much as a training step.
            cost_steps = min(history.last_evaluation_steps, period, _MAX_COST_STEPS)
            wait_steps = max(period / _NEAR_TARGET_FREQUENCY, cost_steps)
            return step_count >= history.last_step_count + wait_steps
        expected_steps = history.total_evaluation_steps + history.last_evaluation_steps
        is_over_budget = expected_steps > self.budget_steps * (step_count // period)
        if self.budget_steps and is_over_budget:
            return False
        return step_count >= get_next_multiple(history.last_step_count, period)

    def is_final_due(self, step_count: int) -> bool:
        """Returns whether a run that ends at `step_count` has weights that were not evaluated."""
        return bool(self.period_steps) and self.history.last_step_count < step_count

    def evaluate(
        self, q_function: QFunction, step_count: int, check_interrupt: Callable[[], None]
    ) -> Evaluation:
        """Runs one evaluation. If `check_interrupt` raises, the history is unchanged."""
        evaluator, history, rng = self.evaluator, self.history, self.make_rng(step_count)
        start_time, start_steps = time.monotonic(), evaluator.total_step_count
        result = evaluator.run_episodes(q_function, self.episode_count, rng, check_interrupt)
        if self.target_score is not None and result.mean >= self.target_score:
            # Selecting on a small sample is biased, so new episodes must confirm it.
            count = self.confirmation_episode_count
            result = evaluator.run_episodes(q_function, count, rng, check_interrupt)
            history.confirmed_mean_return = result.mean
        history.last_step_count, history.last_mean_return = step_count, result.mean
        history.last_duration_seconds = time.monotonic() - start_time
        history.last_evaluation_steps = evaluator.total_step_count - start_steps
        history.total_evaluation_steps += history.last_evaluation_steps
        return result

    def update_convergence(self, result: Evaluation, is_better_than_random: bool) -> None:
        """Records `result`, the latest evaluation. A policy no better than random trains on."""
        history, step_count = self.history, self.history.last_step_count
        margin = _IMPROVEMENT_STANDARD_ERRORS * result.standard_error
        plateau = history.plateau_mean_return
        if plateau is None or result.mean - margin > plateau:
            history.plateau_step_count, history.plateau_mean_return = step_count, result.mean
        # A task that took long to learn also improves slowly.
        window_steps = max(self.convergence_steps, history.plateau_step_count / 2)
        is_window_over = step_count >= history.plateau_step_count + window_steps
        history.has_converged = (
            bool(self.convergence_steps) and is_window_over and is_better_than_random
        )

    def close(self) -> None:
        self.evaluator.close()

    def _is_near(self, target_score: float, training_return: float) -> bool:
        history = self.history
        if history.min_training_return is None or training_return < history.min_training_return:
            history.min_training_return = training_return
        baseline, evaluated = history.min_training_return, history.last_mean_return
        score = training_return if evaluated is None else max(training_return, evaluated)
        return score - baseline >= _NEAR_TARGET_FRACTION * (target_score - baseline)
