import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.wrappers import ClipReward, TransformReward

from dqn_tf.envs.factory import make_env_spec, validate_env_spec
from toy_envs import Constant, Poisonable, Quadrants

SCRIPT = """
import gymnasium
from dqn_tf.envs.factory import make_env_spec

class Tagged(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("FrozenLake-v1"))
        self.tags, self.handle, self.path = {"a", "b", "c", "d"}, object(), __file__
        self.transform = lambda reward: reward in {"x", "y", "z"}

print(make_env_spec(Tagged).fingerprint)
"""


@dataclass
class Options:
    size: int


def get_fingerprint(env_factory):
    return make_env_spec(env_factory).fingerprint


def make_env_with(**attributes):
    env = Constant()
    vars(env).update(attributes)
    return env


def test_fingerprints_differ_between_environments():
    fingerprints = [
        get_fingerprint(env_factory)
        for env_factory in (
            Constant,
            Poisonable,
            lambda: Constant(length=3),
            lambda: ClipReward(Constant(), 0, 1),
            lambda: ClipReward(Constant(), 0, 2),
            lambda: TransformReward(Constant(), lambda reward: reward * 2),
            lambda: TransformReward(Constant(), lambda reward: reward * 3),
            lambda: make_env_with(options=Options(1)),
            lambda: make_env_with(options=Options(2)),
            lambda: make_env_with(grid=np.zeros(5000)),
            lambda: make_env_with(grid=np.eye(1, 5000, 2500)[0]),
            lambda: gymnasium.make("CartPole-v0"),
            lambda: gymnasium.make("CartPole-v1"),
            lambda: gymnasium.make("CartPole-v1", max_episode_steps=7),
            lambda: gymnasium.make("FrozenLake-v1"),
            lambda: gymnasium.make("FrozenLake-v1", is_slippery=False),
            FrozenLakeEnv,
            lambda: FrozenLakeEnv(is_slippery=False),
        )
    ]
    assert len(set(fingerprints)) == len(fingerprints)
    assert all(re.fullmatch("[0-9a-f]{8}", fingerprint) for fingerprint in fingerprints)


def test_fingerprint_ignores_render_mode():
    assert get_fingerprint(Quadrants) == get_fingerprint(lambda: Quadrants(render_mode="rgb_array"))
    assert get_fingerprint(lambda: gymnasium.make("CartPole-v1")) == get_fingerprint(
        lambda: gymnasium.make("CartPole-v1", render_mode="rgb_array")
    )


def test_fingerprint_ignores_attributes_that_vary_between_instances():
    def make_env():
        cycle = []
        cycle.append(cycle)
        return make_env_with(created=time.time_ns(), noise=os.urandom(8), cycle=cycle)

    assert get_fingerprint(make_env) == get_fingerprint(make_env)


@pytest.mark.slow
def test_fingerprint_is_equal_across_processes_and_directories():
    outputs = set()
    for hash_seed, arguments in [("1", ["tagged.py"]), ("2", ["-c", "import tagged"])]:
        Path(hash_seed).mkdir()
        Path(hash_seed, "tagged.py").write_text(SCRIPT)
        variables = os.environ | {"PYTHONHASHSEED": hash_seed}
        command = [sys.executable, *arguments]
        outputs.add(subprocess.check_output(command, cwd=hash_seed, env=variables))
    assert len(outputs) == 1


def test_named_environment_has_no_fingerprint():
    assert make_env_spec("CartPole-v1").identity == "CartPole-v1"


def test_validation_accepts_compatible_variant():
    validate_env_spec(make_env_spec(Constant), (), lambda: Constant(length=3))
