"""Compares the replay buffer with a naive one, on frames that encode their episode and step."""

import tracemalloc
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

import dqn_tf
from dqn_tf import EnvironmentSpec, NStepAccumulator, ReplayBuffer, StepResult, Transition
from dqn_tf.learning.input_pipeline import BatchPrefetcher
from dqn_tf.replay.compression import compress_frame, decompress_observations
from dqn_tf.replay.samplers import UniformSampler

GAMMA = 0.9
STACKED_SPEC = EnvironmentSpec("test", "vector", (2,), tuple("abcde"), 3)


def make_frame(episode_id, step_index):
    return np.float32([episode_id, step_index + 1])


def make_random_episode(rng, episode_id):
    length, is_truncated = rng.integers(1, 14), rng.random() < 0.5
    return [
        StepResult(
            make_frame(episode_id, t),
            float(rng.integers(-3, 4)),
            life_lost=rng.random() < 0.15,
            terminated=t == length and not is_truncated,
            truncated=t == length and is_truncated,
        )
        for t in range(1, length + 1)
    ]


def compute_naive_transition(
    episode_id, results, start, stacked_frames, n_step, clip_rewards, life_loss_is_terminal
):
    """Looks ahead in a finished episode, and stores complete observations."""

    def make_observation(t):
        indices = range(t - stacked_frames + 1, t + 1)
        return np.concatenate([make_frame(episode_id, i) * (i >= 0) for i in indices])

    reward, discount, end = 0.0, 1.0, start
    for result in results[start : start + n_step]:
        reward += discount * (np.sign(result.reward) if clip_rewards else result.reward)
        discount *= GAMMA
        end += 1
        if result.terminated or (result.life_lost and life_loss_is_terminal):
            discount = 0
            break
    action = (episode_id + start) % 5
    return make_observation(start), action, reward, discount, make_observation(end)


@pytest.mark.parametrize("seed", range(8))
def test_batches_match_naive_buffer(seed):
    rng = np.random.default_rng(seed)
    stacked_frames, n_step, capacity = (1, 4)[seed % 2], (1, 2, 3, 6)[seed // 2], 50
    options = {"clip_rewards": seed % 3 > 0, "life_loss_is_terminal": seed % 3 < 2}
    spec = EnvironmentSpec("test", "vector", (2,), tuple("abcde"), stacked_frames)
    buffer, episodes, added_keys = ReplayBuffer(spec, capacity), {}, []

    def generate_transitions(episode_ids):
        accumulator = NStepAccumulator(spec, n_step, GAMMA, **options)
        for episode_id in episode_ids:
            episodes[episode_id] = make_random_episode(rng, episode_id)
            accumulator.reset(make_frame(episode_id, 0))
            for t, result in enumerate(episodes[episode_id]):
                yield accumulator.add((episode_id + t) % 5, result)

    generators = [generate_transitions(range(first, 31, 3)) for first in (1, 2, 3)]
    while generators:
        generator = generators[rng.integers(len(generators))]
        if (transitions := next(generator, None)) is None:
            generators.remove(generator)
            continue
        buffer.add(transitions)
        added_keys += [
            tuple(decompress_observations(np.array(transition.observation, object), spec)[-2:])
            for transition in transitions
        ]

    # Every step of every episode became exactly one transition.
    expected_keys = [(i, t + 1) for i in sorted(episodes) for t in range(len(episodes[i]))]
    assert sorted(added_keys) == expected_keys
    indices, weights = UniformSampler(buffer, 100).sample(20, 0, rng)
    with closing(BatchPrefetcher(spec, 100)) as prefetcher:
        iterator = prefetcher.enqueue(buffer.rows[indices], weights)
        batches = [[field.numpy() for field in next(iterator)[:5]] for _ in range(20)]
    sample_counts = Counter()
    for row in (row for batch in batches for row in zip(*batch, strict=True)):
        episode_id, step_number = map(int, row[0][-2:])
        sample_counts[episode_id, step_number] += 1
        expected = compute_naive_transition(
            episode_id, episodes[episode_id], step_number - 1, stacked_frames, n_step, **options
        )
        assert np.hstack(row) == pytest.approx(np.hstack(expected), abs=1e-6)
    assert set(sample_counts) == set(added_keys[-capacity:])
    assert 15 < min(sample_counts.values()) <= max(sample_counts.values()) < 70  # The mean is 40.


def make_array_transition(index):
    return Transition(np.arange(6) + index, index, index / 2, index / 8, np.arange(6) - index)


@pytest.mark.parametrize("use_dataset", [False, True], ids=["sample", "as_dataset"])
def test_array_transitions_round_trip_and_oldest_are_evicted(use_dataset):
    buffer = ReplayBuffer(STACKED_SPEC, 3, seed=0)
    iterator = iter(buffer.as_dataset(64))  # It must include transitions that are added later.
    for index in range(5):
        buffer.add([make_array_transition(index)])
    batch = dqn_tf.Batch(*map(np.asarray, next(iterator) if use_dataset else buffer.sample(64)))

    assert len(buffer) == 3
    assert set(batch.action) == {2, 3, 4}
    assert [field.dtype for field in batch] == ["float32", "int32", *["float32"] * 4]
    for row in zip(*batch, strict=True):
        np.testing.assert_equal(row, (*make_array_transition(row[1]), 1))


def test_sample_depends_only_on_seed():
    def sample_actions(seed):
        buffer = ReplayBuffer(STACKED_SPEC, 5, seed)
        buffer.add([make_array_transition(index) for index in range(5)])
        return buffer.sample(32).action.tolist()

    assert sample_actions(0) == sample_actions(0) != sample_actions(1)


def test_wrong_observation_shape_is_rejected_and_buffer_stays_empty():
    buffer, valid = ReplayBuffer(STACKED_SPEC, 3), make_array_transition(0)
    with pytest.raises(dqn_tf.InputError, match=r"expected \(6,\), received \(2,\)"):
        buffer.add([valid, valid._replace(next_observation=np.zeros(2))])
    with pytest.raises(dqn_tf.InputError, match="empty replay buffer"):
        buffer.sample(1)


@pytest.mark.parametrize("channel_count", [1, 3, 12])  # 12 needs more than one LZ4 block.
def test_compression_is_lossless(channel_count):
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(2, 4, 84, 84, channel_count), dtype=np.uint8)
    frames[0] //= 128  # Only these are compressible.
    spec = EnvironmentSpec("test", "image", (84, 84, channel_count), ("a",), 4)
    compressed = np.array([[compress_frame(frame) for frame in stack] for stack in frames], object)
    expected = [np.concatenate(list(stack), axis=-1) for stack in frames]
    observations = decompress_observations(compressed, spec)
    np.testing.assert_array_equal(observations, expected)
    assert observations.ctypes.data % 64 == 0  # TensorFlow copies an unaligned array.


@pytest.mark.slow
def test_memory_is_under_2500_bytes_per_transition_and_constant_when_full():
    capacity, rng, spec = 2000, np.random.default_rng(0), dqn_tf.make_env_spec("ms_pacman")
    accumulator, used_bytes = NStepAccumulator(spec, n_step=3), []
    with dqn_tf.VectorEnv(spec, 1) as envs:
        accumulator.reset(envs.reset(0, seed=0))
        tracemalloc.start()
        buffer = ReplayBuffer(spec, capacity)
        for _ in range(3):
            for action in rng.integers(9, size=capacity).tolist():
                result = envs.step({0: action})[0]
                buffer.add(accumulator.add(action, result))
                if result.is_done:
                    accumulator.reset(envs.reset(0, seed=1))
            used_bytes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert 1000 < used_bytes[0] / capacity < 2500
    assert used_bytes[2] < 1.05 * used_bytes[0]
