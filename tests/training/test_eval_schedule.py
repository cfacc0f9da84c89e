from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from dqn_tf.evaluation.evaluator import Evaluation, Evaluator
from dqn_tf.training.eval_schedule import EvaluationScheduler
from dqn_tf.training.run_config import make_run_config


def make_scheduler(evaluator=None, budget_steps=0, target_score=None, convergence_steps=0):
    return EvaluationScheduler(
        evaluator,
        np.random.default_rng,
        period_steps=1000,
        episode_count=1,
        confirmation_episode_count=30,
        budget_steps=budget_steps,
        target_score=target_score,
        convergence_steps=convergence_steps,
    )


def test_eval_interval_shrinks_when_training_return_nears_target_score():
    scheduler, evaluation_steps = make_scheduler(target_score=100), []
    for step_count in range(0, 1900, 5):
        if scheduler.is_due(step_count, training_return=0 if step_count < 1490 else 75):
            evaluation_steps.append(step_count)
            scheduler.history.last_step_count = step_count
    assert evaluation_steps == [1000, 1490, 1615, 1740, 1865]


def test_eval_interval_shrinks_when_evaluation_nears_target_score():
    scheduler = make_scheduler(target_score=100)
    scheduler.history.last_step_count, scheduler.history.last_mean_return = 1000, 74
    assert not scheduler.is_due(1250, training_return=0)
    scheduler.history.last_mean_return = 75
    assert scheduler.is_due(1250, training_return=0)


@pytest.mark.parametrize(
    ("period_steps", "evaluation_steps", "expected_due_step"),
    [(1000, 400, 1400), (1000, 5000, 2000), (100_000, 70_000, 21_000)],
)
def test_long_evaluations_are_less_frequent_near_target_score(
    period_steps, evaluation_steps, expected_due_step
):
    scheduler = replace(make_scheduler(target_score=100), period_steps=period_steps)
    history = scheduler.history
    history.last_step_count, history.last_mean_return = 1000, 90
    history.last_evaluation_steps = evaluation_steps
    assert not scheduler.is_due(expected_due_step - 1, training_return=0)
    assert scheduler.is_due(expected_due_step, training_return=0)


@pytest.mark.parametrize(
    ("means", "is_better_than_random", "convergence_steps", "expected_period"),
    [
        ([0, 10, 10, 10, 10, 10], True, 3000, 5),
        ([0, 10, 12, 3, 11, 10], True, 3000, 5),  # 12 is within two standard errors of 10.
        ([0, 10, 11, 12, 13, 13, 13, 13, 13], True, 3000, 8),  # Small gains accumulate.
        ([*range(0, 100, 10), *[90] * 6], True, 3000, 15),  # The window is half of 10 periods.
        ([0] * 10, False, 3000, None),
        ([10] * 10, True, 0, None),
    ],
)
def test_convergence_requires_a_window_without_clear_improvement(
    means, is_better_than_random, convergence_steps, expected_period
):
    scheduler, converged_periods = make_scheduler(convergence_steps=convergence_steps), []
    for period, mean in enumerate(means, 1):
        scheduler.history.last_step_count = 1000 * period
        scores = [mean - 2, mean + 2] * 2  # The standard error is 1.
        result = Evaluation("game", "greedy", 0, scores, mean, 2, capped=0, human_normalized=None)
        scheduler.update_convergence(result, is_better_than_random)
        converged_periods += [period] * scheduler.has_converged
    assert next(iter(converged_periods), None) == expected_period


@pytest.mark.parametrize(
    ("budget_steps", "target_score", "expected_periods"),
    [
        (80, None, [1, 5, 8, 10]),
        (200, None, range(1, 11)),
        (0, None, range(1, 11)),
        (80, 0, [1, 5, 8, 10]),
    ],
)
def test_evaluations_over_budget_are_skipped(budget_steps, target_score, expected_periods):
    """With action 1, which does not accelerate, each MountainCar episode lasts 200 steps."""
    evaluator = Evaluator(make_run_config("MountainCar-v0").spec, "greedy")
    evaluated_periods = []
    with closing(make_scheduler(evaluator, budget_steps, target_score)) as scheduler:
        for step_count in range(0, 10_500, 100):
            if scheduler.is_due(step_count, training_return=None):
                scheduler.evaluate(lambda _: np.float32([[0, 1, 0]]), step_count, lambda: None)
                evaluated_periods.append(step_count / 1000)
    assert evaluated_periods == list(expected_periods)
