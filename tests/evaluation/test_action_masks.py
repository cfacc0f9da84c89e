from contextlib import closing

import numpy as np

from dqn_tf import make_env_spec, select_epsilon_greedy_actions
from dqn_tf.evaluation.evaluator import Evaluator


def test_exploration_is_uniform_over_valid_actions():
    masks = np.tile([False, True, False, True], (2000, 1))
    rngs = [np.random.default_rng(0)] * len(masks)
    actions = select_epsilon_greedy_actions(np.zeros(masks.shape), 1.0, rngs, masks)
    np.testing.assert_allclose(np.bincount(actions), [0, 1000, 0, 1000], rtol=0.1)


def test_evaluation_selects_no_masked_action():
    with closing(Evaluator(make_env_spec("user_cases:ActionMask-v0"), "greedy", 0.5)) as evaluator:
        rng = np.random.default_rng(0)
        evaluation = evaluator.run_episodes(lambda batch: np.zeros((len(batch), 9)), 20, rng)
    assert evaluation.scores == [9] * 20
