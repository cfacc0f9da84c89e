import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from user_cases import BinaryLabelEnv

import dqn_tf
from dqn_tf import InputError
from dqn_tf.config.loading import format_config
from dqn_tf.envs.factory import validate_env_spec
from dqn_tf.storage.schema import decode_env_spec, encode_env_spec
from dqn_tf.training.run_config import make_run_config

WRAPPER = "gymnasium.wrappers:TimeAwareObservation"

gymnasium.register("AnyKwargs-v0", lambda **_: BinaryLabelEnv())


def test_kwargs_keep_case_and_types_through_every_layer(run_cli):
    Path("a.toml").write_text('[env.kwargs]\nMap-Name = "Big"\ncount = 1\nconfig = {lanes = 2}')
    assignments = [
        "count=2",
        "config.Speed=[1.0, 2]",
        "on=true",
        "off=False",
        "size=8x8",
        'tag="7"',
    ]
    flags = [f"--set=env.kwargs.{assignment}" for assignment in assignments]
    result = run_cli("train", "AnyKwargs-v0", "--config=a.toml", *flags, "--dry-run")
    Path("b.toml").write_text(result.stdout)
    config = make_run_config("AnyKwargs-v0", config="b.toml")
    expected = {
        "Map-Name": "Big",
        "count": 2,
        "config": {"lanes": 2, "Speed": [1.0, 2]},
        "on": True,
        "off": False,
        "size": "8x8",
        "tag": "7",
    }
    assert json.dumps(config.spec.kwargs) == json.dumps(expected)
    assert format_config(config.preset, config.settings) in result.stdout


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        ("FrozenLake-v1", {"env.kwargs.map_name": "8x8"}),
        ("CartPole-v1", {"env.wrappers": [WRAPPER]}),
        ("freeway", {"env.mode": 4}),
        ("breakout", {"env.difficulty": 1}),
        ("breakout", {"env.full_action_space": True}),
    ],
)
def test_option_is_applied_stored_and_part_of_identity(game, settings):
    def record_frames(spec):
        with dqn_tf.VectorEnv(spec, 1) as envs:
            frames = [envs.reset(0, 0), *(step.frame for *_, step in envs.replay_actions(scripts))]
        return spec.state_count, spec.action_count, np.array(frames).tobytes()

    scripts = {0: [1] * 5}
    spec, default_spec = (make_run_config(game, settings=s).spec for s in (settings, {}))
    assert record_frames(spec) != record_frames(default_spec)
    assert spec.identity != default_spec.identity == game
    assert decode_env_spec(json.loads(json.dumps(encode_env_spec(spec)))) == spec
    validate_env_spec(spec, ["gymnasium.wrappers"], None)


def test_stored_wrappers_require_allow_import():
    spec = make_run_config("CartPole-v1", settings={"env.wrappers": WRAPPER}).spec
    with pytest.raises(InputError, match=r"`allow_import=gymnasium\.wrappers`"):
        validate_env_spec(spec, (), None)


@pytest.mark.parametrize(
    ("game", "settings", "message"),
    [
        ("CartPole-v1", {"env.kwargs.mass": 1}, "unexpected keyword argument 'mass'"),
        ("FrozenLake-v1", {"env.kwargs.map_name": "9x9"}, "rejects env.kwargs"),
        ("FrozenLake-v1", {"env.kwargs.map_name": None}, "env.kwargs.map_name must be"),
        ("CartPole-v1", {"env.wrappers": "gymnasium.wrappers:TimeLimit"}, "with arguments"),
        ("CartPole-v1", {"env.wrappers": "json:loads"}, "gymnasium.Wrapper subclasses"),
        ("CartPole-v1", {"env.mode": 1}, "only to Atari"),
        ("pong", {"env.kwargs.mode": 1}, "only to Gymnasium"),
        ("pong", {"env.mode": 7}, r"mode must be one of \[0, 1\]"),
        (BinaryLabelEnv, {"env.kwargs.size": 1}, "only to a Gymnasium id"),
        ("Pair-v0", {"env.stacked_frames": 2}, "FrameStackObservation"),
        ("user_cases:SmallGrid-v0", {"preset": "fast"}, "`preset=control`"),
    ],
)
def test_invalid_option_is_rejected(game, settings, message):
    with pytest.raises(InputError, match=message):
        make_run_config(game, settings=settings)
