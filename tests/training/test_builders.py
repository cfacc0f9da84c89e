import pytest

from dqn_tf.config.loading import resolve_settings
from dqn_tf.training.builders import build_epsilon_schedule


def test_nature_epsilon_decays_over_a_million_steps_after_warmup():
    schedule = build_epsilon_schedule(resolve_settings("nature-2015"))
    epsilons = [schedule(step_count, 0) for step_count in (0, 50_000, 550_000, 1_050_000, 10**8)]
    assert epsilons == pytest.approx([1, 1, 0.55, 0.1, 0.1])


def test_control_epsilon_waits_for_non_zero_rewards():
    schedule = build_epsilon_schedule(resolve_settings("control"))
    epsilons = [schedule(10**6, reward_count) for reward_count in (0, 15, 30)]
    assert epsilons == pytest.approx([1, 0.5, 0.02])
