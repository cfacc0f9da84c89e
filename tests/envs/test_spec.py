from dataclasses import replace

import pytest

from dqn_tf import InputError
from dqn_tf.envs.episode import EpisodeConfig
from dqn_tf.envs.factory import make_env_spec, validate_env_spec
from dqn_tf.envs.spec import EnvironmentSpec
from toy_envs import Constant

SPEC = EnvironmentSpec("CartPole-v1", "vector", (4,), ("0", "1"))


def test_make_env_spec_applies_default_preprocessing():
    assert make_env_spec("cartpole") == SPEC
    spec = make_env_spec("Pong")
    assert (spec.name, spec.observation_shape, spec.frames_per_step) == ("pong", (84, 84, 4), 4)


@pytest.mark.parametrize("env", [None, Constant(), lambda: 3])
def test_make_env_spec_rejects_invalid_factory(env):
    with pytest.raises(InputError, match="function that returns a new Gymnasium environment"):
        make_env_spec(env)


def test_validate_env_spec_reports_mismatched_field():
    with pytest.raises(InputError, match=r"`env` .* expected frame_shape=\(4,\), received \(1,\)"):
        validate_env_spec(SPEC, (), Constant)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("name", ""),
        ("kind", "audio"),
        ("frame_shape", (4, 4)),
        ("frame_shape", (0,)),
        ("action_meanings", ()),
        ("stacked_frames", 0),
        ("frames_per_step", 1.5),
        ("screen", "full"),
        ("state_count", 3),
        ("fingerprint", "../other"),
    ],
)
def test_environment_spec_rejects_invalid_field(name, value):
    with pytest.raises(ValueError, match=f"`{name}` must be"):
        replace(SPEC, **{name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_game_frames", 0),
        ("noop_max_frames", -1),
        ("sticky_action_probability", 1.5),
        ("sticky_action_probability", "0.25"),
    ],
)
def test_episode_config_rejects_invalid_field(name, value):
    with pytest.raises(InputError, match=f"`{name}` must be .* received {value!r}"):
        replace(EpisodeConfig(100), **{name: value})


def test_from_protocol_rejects_unknown_name():
    with pytest.raises(InputError, match="nature, noop, sticky or greedy, received 'human'"):
        EpisodeConfig.from_protocol("human")
