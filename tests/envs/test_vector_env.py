import multiprocessing
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from loky.backend.process import LokyProcess

from dqn_tf import InputError
from dqn_tf.envs.episode import EpisodeConfig
from dqn_tf.envs.factory import make_env_spec
from dqn_tf.envs.vector_env import VectorEnv
from toy_envs import Constant

UNGUARDED_SCRIPT = """
from dqn_tf.envs.factory import make_env_spec
from dqn_tf.envs.vector_env import VectorEnv

print("started", flush=True)
with VectorEnv(make_env_spec("pong"), 2, worker_count=2) as envs:
    print(envs.reset(0, 0).shape, envs.reset(1, 0).shape)
"""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"spec": "pong"}, "`spec` must be of type EnvironmentSpec, received str"),
        ({"env_count": 0}, "`env_count` .* received 0"),
        ({"worker_count": -1}, "`worker_count` .* received -1"),
        ({"episode_config": "noop"}, "`episode_config` .* received str"),
        ({"env_factory": None}, "`env_factory` .* received None"),
    ],
)
def test_constructor_rejects_invalid_arguments(arguments, message):
    defaults = {"spec": make_env_spec(Constant), "env_count": 1, "env_factory": Constant}
    with pytest.raises(InputError, match=message):
        VectorEnv(**defaults | arguments)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([0, 0], "`actions` must be of type Mapping, received list"),
        ({0: 0, 2: 0}, "`index` .* 0 to 1, received 2"),
        ({0: 0, 1: 0}, "Environment 1 has no active episode"),
        ({0: -1}, "`action` .* 0 to 1, received -1"),
    ],
)
def test_invalid_step_changes_no_episode(actions, message):
    envs = VectorEnv(make_env_spec("Terminating-v0"), 2)
    envs.reset(0, seed=0)
    with pytest.raises(InputError, match=message):
        envs.step(actions)
    assert [envs.step({0: 0})[0].is_done for _ in range(2)] == [False, True]


def test_step_after_episode_end_requires_reset():
    envs = VectorEnv(make_env_spec("Terminating-v0"), 1)
    envs.reset(np.int64(0), seed=np.int64(0))
    assert len(list(envs.replay_actions({0: np.ones(5, np.int32)}))) == 2
    assert envs.episodes[0].episode_return == 2
    with pytest.raises(InputError, match="Call reset"):
        envs.step({0: 0})


def test_reset_rejects_factory_that_does_not_match_spec():
    envs = VectorEnv(make_env_spec("CartPole-v1"), 1, env_factory=Constant)
    with pytest.raises(InputError, match=r"expected frame_shape=\(4,\), received \(1,\)"):
        envs.reset(0, seed=0)


def test_failed_constructor_closes_created_envs():
    created_envs = [Constant(), Constant()]
    for env in created_envs:
        env.close = Mock()
    env_factory = Mock(side_effect=[*created_envs, OSError("device busy")])
    with pytest.raises(OSError, match="device busy"):
        VectorEnv(make_env_spec(Constant), 3, env_factory=env_factory)
    assert [env.close.call_count for env in created_envs] == [1, 1]


@pytest.mark.slow
def test_failed_constructor_stops_started_workers(monkeypatch):
    started_processes = []

    def start_first_only(process):
        if started_processes:
            raise OSError("too many processes")
        multiprocessing.process.BaseProcess.start(process)
        started_processes.append(process)

    monkeypatch.setattr(LokyProcess, "start", start_first_only)
    with pytest.raises(OSError, match="too many processes"):
        VectorEnv(make_env_spec("pong"), 2, worker_count=2)
    assert [process.is_alive() for process in started_processes] == [False]


@pytest.mark.slow
def test_worker_processes_match_local_results():
    spec, episode_config = make_env_spec("pong"), EpisodeConfig(1000, 30, 0.25)
    observations = []
    for worker_count in (0, 2):
        with VectorEnv(spec, 3, episode_config, worker_count=worker_count) as envs:
            with pytest.raises(InputError, match="`emulator_state`"):
                envs.reset(0, 0, "text")
            for index in range(3):
                envs.reset(index, seed=index)
            for action in np.random.default_rng(0).integers(4, size=60):
                assert list(envs.step({2: action, 0: action, 1: 3 - action})) == [2, 0, 1]
            observations.append(envs.observations)
    np.testing.assert_array_equal(*observations)
    assert not np.array_equal(observations[0][0], observations[0][1])


@pytest.mark.slow
def test_workers_do_not_run_main_script():
    Path("script.py").write_text(UNGUARDED_SCRIPT)
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("started\n(84, 84, 1) (84, 84, 1)\n", "")


def test_daemonic_process_runs_envs_without_workers(monkeypatch):
    # The workers of multiprocessing.Pool are daemonic.
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    with VectorEnv(make_env_spec("CartPole-v1"), 2, worker_count=2) as envs:
        assert envs.reset(1, seed=0).shape == (4,)
