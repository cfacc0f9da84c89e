from collections import Counter

import numpy as np
import pytest

from dqn_tf.exploration import RepeatingExplorer

Q_VALUES = np.float32([[1, 0, 0]])


def test_random_action_lasts_at_least_k_steps_with_probability_1_over_k():
    explorer, durations = RepeatingExplorer([np.random.default_rng(0)], max_duration=4), Counter()
    explorer.start_episode(0, seed=1)
    for _ in range(4000):
        actions = explorer.select_actions(Q_VALUES, 1.0, None)
        while explorer.repeats:
            actions += explorer.select_actions(Q_VALUES, 0.0, None)
        assert len(set(actions)) == 1
        durations[len(actions)] += 1 / 4000
    assert durations == pytest.approx({1: 1 / 2, 2: 1 / 6, 3: 1 / 12, 4: 1 / 4}, abs=0.02)


def test_episode_with_an_even_seed_has_no_repeats():
    explorer = RepeatingExplorer([np.random.default_rng(0)], max_duration=4)
    explorer.repeats = {0: (2, 3)}
    explorer.start_episode(0, seed=2)
    for _ in range(20):
        explorer.select_actions(Q_VALUES, 1.0, None)
        assert not explorer.repeats


@pytest.mark.parametrize(("mask", "expected_action"), [([1, 1, 1], 2), ([1, 1, 0], 0)])
def test_repeat_ends_when_its_action_is_masked(mask, expected_action):
    explorer = RepeatingExplorer([np.random.default_rng(0)], max_duration=4)
    explorer.repeats = {0: (2, 3)}
    assert explorer.select_actions(Q_VALUES, 0.0, np.array([mask], bool)) == [expected_action]
