"""A resumed run ends with the same weights and logs as an uninterrupted one."""

import json
import os
import random
import signal
import time
from pathlib import Path

import pytest

import dqn_tf

from .helpers import (
    CARTPOLE,
    STICKY_BREAKOUT,
    count_stored_transitions,
    format_set_flags,
    get_checkpoint_steps,
    linux_only,
    read_config,
    read_logs,
    train_run,
    wait_until,
)

pytestmark = pytest.mark.slow


def list_partial_files(run_path):
    return list(Path(run_path).glob("checkpoints/.partial-*"))


@linux_only
@pytest.mark.parametrize(
    ("env_id", "settings", "steps_between_kills", "kill_count"),
    [
        ("cartpole", CARTPOLE | {"compute.xla": "auto", "learner.steps_per_update": 2}, 1000, 3),
        ("breakout", STICKY_BREAKOUT, 300, 1),
    ],
    ids=["cartpole", "sticky breakout"],
)
def test_resume_is_deterministic_after_repeated_kills(
    start_cli_process, env_id, settings, steps_between_kills, kill_count
):
    """`DQN_TF_KILLS=20` tests more kills."""
    kill_count, rng = int(os.environ.get("DQN_TF_KILLS", kill_count)), random.Random(0)
    steps = 3 * steps_between_kills * (kill_count + 1)
    command = ["train", env_id, "--out", "run", "--steps", steps, *format_set_flags(settings)]
    for kill_index in range(kill_count):
        start_steps = get_checkpoint_steps("run")
        process = start_cli_process(*command)
        command = ["resume", "run"]
        min_steps = max(start_steps, 0) + steps_between_kills
        wait_until(lambda: get_checkpoint_steps("run") >= min_steps, process)  # noqa: B023
        if kill_index % 3 == 0:  # While a checkpoint is being written.
            wait_until(lambda: list_partial_files("run"), process)
        else:
            time.sleep(rng.uniform(0, 0.2))
        saved_steps = get_checkpoint_steps("run")
        signal_number = signal.SIGTERM if kill_index % 3 == 1 else signal.SIGKILL
        process.send_signal(signal_number)
        stderr = process.communicate()[1]
        assert start_steps < 0 or f"Resuming from step {start_steps:,}.\n" in stderr
        assert get_checkpoint_steps("run") >= saved_steps
        if signal_number == signal.SIGTERM:
            assert process.returncode == 143
            assert f"step {get_checkpoint_steps('run'):,}" in stderr.splitlines()[-2]
            assert stderr.endswith("To continue: dqn-tf resume run\n")
        else:
            assert process.returncode == -signal.SIGKILL

    resumed = dqn_tf.resume("run", progress=False)
    reference = train_run("reference", steps, env_id, settings)
    assert 0 < resumed.resumed_from_steps < resumed.steps == reference.steps
    assert resumed.weights_sha256 == reference.weights_sha256
    assert (resumed.best_score, resumed.best_steps) == (reference.best_score, reference.best_steps)
    assert read_logs("run") == read_logs("reference")
    assert not list_partial_files("run")


@pytest.mark.parametrize(
    ("env_id", "overrides"),
    [
        ("cartpole", {"replay.sampling": "prioritized", "replay.retention": "diverse"}),
        (
            "cartpole",
            {"replay.enabled": False, "learner.target_network": False, "learner.double_q": False},
        ),
        ("taxi", {"evaluation.episodes": 2}),
    ],
    ids=["prioritised and diverse", "no replay", "table"],
)
def test_resume_is_deterministic_for_each_agent_type(env_id, overrides):
    small_replay = {"replay.capacity": 500, "replay.warmup_steps": 256}
    settings = CARTPOLE | small_replay | {"checkpoint.every_steps": 300} | overrides
    train_run("run", 1600, env_id, settings)
    reference = train_run("reference", 2500, env_id, settings)
    assert dqn_tf.resume("run", steps=2500).weights_sha256 == reference.weights_sha256
    assert count_stored_transitions("run") < 3 * settings["replay.capacity"]


def test_finished_run_is_moved_and_extended(uninterrupted_run, run_cli):
    train_run("short", 2500)
    Path("short").rename("moved run")
    assert "finished" in run_cli("resume", "moved run").stderr
    result = json.loads(run_cli("resume", "moved run", "--steps", "6k", "--json").stdout)
    assert (result["resumed_from_steps"], result["steps"]) == (2560, 6144)
    assert result["weights_sha256"] == uninterrupted_run.weights_sha256
    assert read_config("moved run")["steps"] == 6000
    rejected = run_cli("resume", "moved run", "--steps", "1k")
    assert rejected.exit_code == 2
    assert "--steps" in rejected.stderr
    assert "6,144" in rejected.stderr
