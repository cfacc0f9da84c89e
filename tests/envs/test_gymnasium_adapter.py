from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from user_cases import BinaryLabelEnv, InventoryEnv, LegacyResetEnv, LegacyStepEnv

from dqn_tf import EnvironmentSpec, InputError, Preprocessor, RunError, VectorEnv, make_env_spec
from dqn_tf.envs.episode import EpisodeConfig
from dqn_tf.envs.factory import validate_env_spec
from dqn_tf.envs.gymnasium_adapter import GymnasiumAdapter
from toy_envs import Shaped

EPISODE_CONFIG = EpisodeConfig(max_game_frames=7)


def make_adapter(env, spec=None):
    factory = env if callable(env) else None
    return GymnasiumAdapter(spec or make_env_spec(env), EPISODE_CONFIG, factory=factory)


def make_env_class(base=BinaryLabelEnv, **members):
    return type("TestEnv", (base,), members)


@pytest.mark.parametrize(
    ("env_id", "length", "terminated"),
    [("Terminating-v0", 2, True), ("TimeLimited-v0", 2, False), ("Endless-v0", 7, False)],
)
def test_terminated_and_truncated_flags(env_id, length, terminated):
    env = make_adapter(env_id)
    env.reset(0)
    *earlier_results, last_result = (env.step(0) for _ in range(length))
    assert not any(result.is_done for result in earlier_results)
    assert (last_result.terminated, last_result.truncated) == (terminated, not terminated)


def test_format_1_specs_keep_their_conversion():
    actions = ("5", "6")
    specs = [
        EnvironmentSpec("ChannelsFirst-v0", "image", (84, 84, 3), actions),
        EnvironmentSpec("Pair-v0", "vector", (5,), actions),
        EnvironmentSpec("Blackjack-v1", "discrete", (1,), ("0", "1"), state_count=704),
    ]
    for spec in specs:
        validate_env_spec(spec, (), None)
    image, vector, state = (make_adapter(spec.name, spec).reset(0) for spec in specs)
    assert (image.dtype, image.mean()) == (np.uint8, pytest.approx(127.5, abs=6))
    assert sorted(vector[:3]) == [0, 0, 1]
    player_sum, dealer_card, has_ace = make_adapter("Blackjack-v1").reset(0)
    assert state == [(player_sum * 11 + dealer_card) * 2 + has_ace]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (100, 100, 6), np.uint8),
        spaces.Box(0, 255, (3, 40, 50), np.uint8),
        spaces.Box(0, 255, (40, 50), np.uint8),
        spaces.Box(0, 1, (10, 10), np.uint8),
        spaces.Box(-1, 1, (3,)),
        spaces.Discrete(4),
        spaces.Tuple([spaces.Discrete(4, start=-2), spaces.Dict(a=spaces.MultiBinary(3))]),
    ],
    ids=str,
)
def test_preprocessor_reproduces_training_observations(space):
    spec = make_env_spec(lambda: Shaped(space))
    if spec.kind != "structured":
        spec = replace(spec, stacked_frames=3)
    preprocessor = Preprocessor(spec)
    env = Shaped(space)
    preprocessor.observe(env.reset(seed=1)[0])
    observation = preprocessor.observe(env.step(5)[0])
    with VectorEnv(spec, 1, env_factory=lambda: Shaped(space)) as envs:
        envs.reset(0, 1)
        envs.step({0: 0})
        np.testing.assert_array_equal(spec.pack_observations([observation]), envs.observations)


@pytest.mark.parametrize(
    "space", [spaces.MultiDiscrete([2, 3], start=[4, -1]), spaces.MultiBinary(2)]
)
def test_every_vector_action_is_in_the_action_space(space):
    actions = []
    env_class = make_env_class(
        action_space=space, compute_reward=lambda _, action: actions.append(action) or 0
    )
    spec, env = make_env_spec(env_class), make_adapter(env_class)
    env.reset(0)
    for index in range(spec.action_count):
        env.step(index)
    assert all(action in space for action in actions)
    np.testing.assert_array_equal(actions, spec.action_values)
    assert len(np.unique(actions, axis=0)) == spec.action_count


@pytest.mark.parametrize("reward", [np.zeros(2), None])
def test_reward_must_be_one_number(reward):
    env = make_adapter(make_env_class(compute_reward=lambda *_: reward))
    env.reset(0)
    with pytest.raises(InputError, match="reward must be one number"):
        env.step(0)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (spaces.Box(0, 1, (40, 40)), np.full((40, 40), np.nan), "finite"),
        (spaces.Box(0, 1, (1,)), np.array([np.inf]), "finite"),
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2)), r"shape \(2, 3\)"),
        (spaces.Discrete(3, start=1), 0, "from 1 to 3"),
        (spaces.Discrete(3), 3, "not in the observation space"),
    ],
)
def test_invalid_observation_is_a_run_error(space, observation, message):
    env = make_adapter(make_env_class(observation_space=space, encode_label=lambda _: observation))
    with pytest.raises(RunError, match=message):
        env.reset(0)


def test_missing_action_mask_is_a_run_error():
    def step(self, action):
        return *InventoryEnv.step(self, action)[:4], {}

    env = make_adapter(make_env_class(InventoryEnv, step=step))
    env.reset(0)
    with pytest.raises(RunError, match=r"info\['action_mask'\] is required"):
        env.step(0)


@pytest.mark.parametrize(
    "env_class", [LegacyResetEnv, LegacyStepEnv, make_env_class(reset=lambda *_, **__: np.zeros(1))]
)
def test_old_gym_api_error_names_the_remedy(env_class):
    def run_step():
        env = make_adapter(env_class)
        env.reset(0)
        env.step(0)

    with pytest.raises(InputError, match=r"old Gym API .* shimmy"):
        run_step()


def test_replay_actions_stops_at_a_masked_action():
    with VectorEnv(make_env_spec("user_cases:ActionMask-v0"), 2) as envs:
        envs.reset(0, 0)
        envs.reset(1, 0)
        list(envs.replay_actions({0: [3, 3, 4], 1: [0, 1, 2]}))
        assert [list(episode.actions) for episode in envs.episodes.values()] == [[3], [0, 1, 2]]
