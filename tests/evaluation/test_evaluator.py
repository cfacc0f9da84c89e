from contextlib import closing

import numpy as np
import pytest

from dqn_tf.envs.episode import EpisodeConfig
from dqn_tf.envs.factory import make_env_spec
from dqn_tf.evaluation import evaluator as evaluator_module
from dqn_tf.evaluation.evaluator import Evaluator
from dqn_tf.evaluation.reference_scores import compute_human_normalized_score


def evaluate_constant_policy(env_name, protocol, episode_count, epsilon):
    """Evaluates a policy whose greedy action is always 0."""
    with closing(Evaluator(make_env_spec(env_name), protocol, epsilon)) as evaluator:
        return evaluator.run_episodes(
            lambda observations: np.zeros((len(observations), 2)),
            episode_count,
            np.random.default_rng(0),
        )


@pytest.mark.slow
def test_time_limit_counts_as_capped():
    result = evaluate_constant_policy("breakout", "nature", 1, epsilon=0)  # never serves
    assert (result.scores, result.capped) == ([0], 1)
    assert "1 truncated by the time limit" in str(result)


@pytest.mark.slow
def test_scores_are_unclipped_episode_returns():
    result = evaluate_constant_policy("space_invaders", "nature", 3, epsilon=1)
    assert all(score % 5 == 0 for score in result.scores)  # Rewards are 5 to 30.
    assert result.mean > 50
    assert result.human_normalized == pytest.approx(100 * (result.mean - 148) / (1652 - 148))


def test_results_do_not_depend_on_env_count(monkeypatch):
    expected = evaluate_constant_policy("CartPole-v1", "greedy", 9, epsilon=0.9)
    monkeypatch.setattr(evaluator_module, "_MAX_ENV_COUNT", 2)
    assert evaluate_constant_policy("CartPole-v1", "greedy", 9, epsilon=0.9) == expected
    assert len(set(expected.scores)) > 3


@pytest.mark.slow
@pytest.mark.parametrize("epsilon", [0, 0.2])  # At 0, all episodes end on the same step.
def test_results_do_not_depend_on_worker_count(monkeypatch, epsilon):
    def compute_q_values(observations):
        assert len(observations)
        return np.eye(4)[observations.sum(axis=(1, 2, 3)) % 3 + 1]

    monkeypatch.setattr(EpisodeConfig, "from_protocol", lambda _: EpisodeConfig(800))
    monkeypatch.setattr(evaluator_module, "_MAX_ENV_COUNT", 4)
    spec, results = make_env_spec("breakout"), []
    for worker_count in (0, 2):
        with closing(Evaluator(spec, "noop", epsilon, worker_count=worker_count)) as evaluator:
            results += [
                evaluator.run_episodes(compute_q_values, episode_count, np.random.default_rng(0))
                for episode_count in (4, 5)
            ]
    assert results[:2] == results[2:]
    assert not epsilon or len(set(results[1].scores)) > 1


def test_human_normalized_scores_match_nature_paper():
    assert compute_human_normalized_score("nature_scores", "breakout", 31.8) == pytest.approx(100)
    assert compute_human_normalized_score("nature_scores", "pong", 18.9) == pytest.approx(132)
    assert compute_human_normalized_score("nature_scores", "tetris", 1) is None
