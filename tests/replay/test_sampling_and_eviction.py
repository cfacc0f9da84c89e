import numpy as np
import pytest
from scipy import stats

from dqn_tf import EnvironmentSpec, ReplayBuffer, Transition
from dqn_tf.replay.buffer import decode_rows
from dqn_tf.replay.compression import decompress_observations
from dqn_tf.replay.samplers import PrioritizedSampler, SequentialSampler
from dqn_tf.training.builders import build_agent
from dqn_tf.training.run_config import make_run_config

SPEC = EnvironmentSpec("test", "vector", (1,), ("a",), 1)


def make_transitions(start, stop):
    """Returns transitions whose action is their sequence number."""
    return [Transition(np.zeros(1), index, 0, 0, np.zeros(1)) for index in range(start, stop)]


def train_agent(step_count, game, settings):
    with build_agent(make_run_config(game, settings=settings)) as agent:
        while agent.step_count < step_count:
            agent.run_iteration()
    return agent


def test_prioritized_sampler_has_expected_distribution_and_importance_weights():
    rng, buffer = np.random.default_rng(0), ReplayBuffer(SPEC, 64)
    buffer.add(make_transitions(0, 40))
    errors = np.abs(rng.normal(size=40))
    probabilities = errors**0.6 / np.sum(errors**0.6)
    sampler = PrioritizedSampler(buffer, 1, 0.6, lambda step_count: 1)
    sampler.update_priorities(np.arange(40), errors)

    counts = np.bincount(sampler.sample(100_000, 0, rng).indices.ravel())
    assert stats.chisquare(counts, 100_000 * probabilities).pvalue > 0.01
    assert stats.chisquare(counts).pvalue < 1e-9  # The control: it is not uniform.

    sampler = PrioritizedSampler(buffer, 32, 0.6, lambda step_count: step_count / 100)
    indices, weights = sampler.sample(3000, 50, rng)
    assert stats.chisquare(np.bincount(indices.ravel()), indices.size * probabilities).pvalue > 0.01
    expected = (40 * probabilities[indices]) ** -0.5
    np.testing.assert_allclose(weights, expected / expected.max(axis=1, keepdims=True), rtol=1e-3)


def test_new_transition_gets_maximum_priority():
    buffer = ReplayBuffer(SPEC, 3)
    buffer.add(make_transitions(0, 3))
    buffer.set_priorities(np.arange(3), np.array([7.0, 2.0, 3.0]))
    buffer.add(make_transitions(3, 5))
    assert buffer.priorities.tolist() == [7, 7, 3]


@pytest.mark.slow
def test_agent_sets_priorities_from_td_errors():
    settings = {"replay.sampling": "prioritized", "replay.warmup_steps": 256}
    settings |= {"learner.learning_rate": 0, "replay.recency_exponent": 0}
    agent = train_agent(2000, "cartpole", settings | {"learner.averaging_updates": 0})
    buffer, compute_q_values = agent.replay_buffer, agent.learner.compute_ema_q_values
    batch = decode_rows(buffer.rows[:500], np.ones(500), buffer.spec)
    values = compute_q_values(batch.observation)[range(500), batch.action]
    next_values = compute_q_values(batch.next_observation).max(axis=1)
    errors = batch.reward + batch.discount * next_values - values
    np.testing.assert_allclose(buffer.priorities[:500], np.abs(errors) ** 0.6, atol=1e-2)


def test_sequential_sampler_ends_batch_at_every_stride():
    buffer = ReplayBuffer(SPEC, 11)
    buffer.add(make_transitions(0, 9))
    buffer.add(make_transitions(9, 14))
    buffer.add(make_transitions(14, 20))
    indices, _ = SequentialSampler(buffer, 4, stride=2).sample(3, 0, np.random.default_rng(0))
    expected = [[12, 13, 14, 15], [14, 15, 16, 17], [16, 17, 18, 19]]
    assert buffer.rows["action"][indices].tolist() == expected


@pytest.mark.parametrize("n_step", [1, 3, 20])
def test_sequential_sampler_uses_each_transition_once(monkeypatch, n_step):
    sampled_ids = []
    settings = {"replay.enabled": False, "learner.batch_size": 1, "learner.steps_per_update": 1}
    settings |= {"replay.warmup_steps": 0, "learner.n_step": n_step}
    config = make_run_config("frozenlake", preset="tabular", settings=settings)
    with build_agent(config) as agent:
        buffer, original_sample = agent.replay_buffer, agent.sampler.sample

        def record_sample(*args):
            sample = original_sample(*args)
            sampled_ids.extend(buffer.transition_ids[sample.indices].ravel().tolist())
            return sample

        monkeypatch.setattr(agent.sampler, "sample", record_sample)
        for _ in range(8):
            expected_count = buffer.total_add_count  # An iteration trains on the previous rollout.
            agent.run_iteration()
    assert expected_count > 1500
    assert sampled_ids == list(range(expected_count))


@pytest.mark.slow
@pytest.mark.parametrize(("retention", "minimum", "maximum"), [("fifo", 0, 0), ("diverse", 16, 20)])
def test_only_diversity_eviction_retains_rare_observations(retention, minimum, maximum):
    settings = {"env.count": 1, "replay.capacity": 600, "replay.retention": retention}
    settings |= {"learner.steps_per_update": 16, "compute.xla": "never"}
    settings["network.standardize"] = False  # It would amplify the noise to the same magnitude.
    buffer = train_agent(6000, "RareStates-v0", settings).replay_buffer
    observations = decompress_observations(buffer.rows["observation"], buffer.spec)
    assert minimum <= np.sum(observations.max(axis=1) > 3) <= maximum
    assert len(set(buffer.transition_ids)) == 600
