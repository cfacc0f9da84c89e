import numpy as np
import pytest

from dqn_tf.replay.buffer import decode_rows
from dqn_tf.training.builders import build_agent
from dqn_tf.training.run_config import make_run_config


@pytest.mark.slow
def test_new_transitions_are_prioritised_by_actor_td_error():
    settings = {
        "replay": {"sampling": "prioritized", "initial_priority": "td_error", "warmup_steps": 256},
        "exploration.start": 0.5,
        "compute.xla": "never",
    }
    with build_agent(make_run_config("CartPole-v1", settings=settings)) as agent:
        for _ in range(5):
            agent.run_iteration()
        buffer, learner = agent.replay_buffer, agent.learner
        start_index, weights = len(buffer), learner.get_state()
        agent.run_iteration()
        learner.set_state(weights)  # the actor network of that iteration
        batch = decode_rows(buffer.rows[start_index : len(buffer)], None, buffer.spec)
        q_values = learner.compute_actor_q_values(batch.observation)
        next_values = learner.compute_actor_q_values(batch.next_observation).max(axis=1)
    targets = batch.reward + batch.discount * next_values
    errors = targets - q_values[np.arange(len(q_values)), batch.action]
    priorities = buffer.priorities[start_index : len(buffer)]
    np.testing.assert_allclose(priorities, np.abs(errors) ** 0.6, atol=1e-2)
    assert priorities.std() > 0.1
