import numpy as np
import pytest

import dqn_tf


@pytest.mark.slow
def test_policy_batches_and_validates_observations(pong_run):
    policy = dqn_tf.load_policy(pong_run)
    observations = np.random.default_rng(0).integers(256, size=(300, 84, 84, 4), dtype=np.uint8)
    q_values = policy.q_values(observations)
    last_q_values = policy.q_values(observations[-1:].tolist())
    np.testing.assert_allclose(last_q_values, q_values[-1:], atol=1e-4)
    np.testing.assert_array_equal(policy.act(observations), q_values.argmax(axis=1))
    with pytest.raises(dqn_tf.InputError, match=r"observation\[None\]"):
        policy.act(observations[0])
    with pytest.raises(dqn_tf.InputError, match="0 to 255"):
        policy.act(observations[:1] / 255)
