"""Gymnasium environments in worker processes."""

import json
import os
from pathlib import Path

import gymnasium
import pytest

import dqn_tf

pytestmark = pytest.mark.slow

SLOW_MODULE = """
import os, time
import gymnasium

class SlowEnv(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        time.sleep(0.003)
        return int(self.np_random.integers(2)), action, True, False, {"pid": os.getpid()}

gymnasium.register("Slow-v0", SlowEnv)
"""


def test_only_the_command_starts_workers_for_a_slow_environment(
    start_cli_process, read_metrics, monkeypatch
):
    Path("slow_env.py").write_text(SLOW_MODULE)
    options = "--steps=512", "--set=evaluation.episodes=2", "--out=cli", "--json"
    process = start_cli_process("train", "slow_env:Slow-v0", *options, "--set=compute.cores=2")
    monkeypatch.syspath_prepend(".")
    local_run = dqn_tf.train(
        "slow_env:Slow-v0", steps=512, settings={"evaluation.episodes": 2}, progress=False
    )
    stdout, stderr = process.communicate()
    assert "in 2 worker processes" in stderr
    assert json.loads(stdout)["weights_sha256"] == local_run.weights_sha256
    assert len({r["info/pid"] for r in read_metrics("cli", "episode")} - {process.pid}) == 2
    assert {r["info/pid"] for r in read_metrics(local_run.run, "episode")} == {os.getpid()}


def test_workers_create_an_id_registered_in_this_process_and_report_its_exception():
    with pytest.raises(dqn_tf.RunError, match=r"(?s)toy_envs.py.*the robot fell over"):
        dqn_tf.train(
            "Broken-v0",
            settings={"compute.workers": 2, "env.count": 2, "network.kind": "linear"},
            progress=False,
        )


def test_workers_close_each_instance_of_a_factory(tmp_path):
    class RecordClose(gymnasium.Wrapper):
        def close(self):
            with (tmp_path / "closed").open("a") as file:
                print(os.getpid(), file=file)

    def make_env():
        return RecordClose(gymnasium.make("CartPole-v1"))

    spec = dqn_tf.make_env_spec(make_env)
    (tmp_path / "closed").unlink()
    with dqn_tf.VectorEnv(spec, 3, env_factory=make_env, worker_count=2) as envs:
        envs.reset(0, seed=0)
        assert envs.step({0: 1})[0].reward == 1
    process_ids = (tmp_path / "closed").read_text().split()
    assert len(process_ids) == 3
    assert len(set(process_ids) - {str(os.getpid())}) == 2
