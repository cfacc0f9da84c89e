"""The reproducibility, update counts and metrics of `train`."""

from pathlib import Path

import numpy as np
import pytest

import dqn_tf

from .helpers import NO_XLA, edit_config, read_config, read_records, train_run

pytestmark = pytest.mark.slow


def train_quietly(env_id="CartPole-v1", steps=2000, **options):
    return dqn_tf.train(env_id, steps=steps, progress=False, **options)


def test_config_reproduces_weights_independently_of_evaluation(cartpole_run):
    expected_sha256 = dqn_tf.info(cartpole_run).weights_sha256
    options = {"config": cartpole_run / "config.toml", "steps": None}
    unevaluated = train_quietly(**options, settings={"evaluation.every_steps": 0})
    assert unevaluated.weights_sha256 == expected_sha256
    assert train_quietly(**options, seed=1).weights_sha256 != expected_sha256


def test_atari_weights_do_not_depend_on_worker_processes(pong_run):
    run = train_quietly(
        "pong", None, config=pong_run / "config.toml", settings={"compute.cores": 8}
    )
    assert run.updates > 0
    assert run.weights_sha256 == dqn_tf.info(pong_run).weights_sha256


@pytest.mark.parametrize("env_count", [1, 3, 32])
def test_update_count_does_not_depend_on_env_count(env_count):
    settings = {"env.count": env_count, "compute.round_steps": 96, "replay.warmup_steps": 200}
    run = train_quietly(steps=950, settings=settings | NO_XLA)
    assert (run.steps, run.updates) == (960, (960 - 200) // 2)


@pytest.mark.parametrize(
    ("overrides", "edits"),
    [
        ({}, {}),
        ({"learner.batch_size": 4, "learner.steps_per_update": 4}, {}),
        ({"learner.n_step": 3}, {}),
        ({}, {"compute.round_steps": 64}),
        ({}, {"compute.round_steps": 512}),
    ],
    ids=["default", "batches", "n-step", "shorter iterations", "longer iterations"],
)
def test_each_transition_is_learnt_once_without_replay(overrides, edits):
    """After k updates towards a reward of 1 at a learning rate of 0.5, an entry is 1 - 0.5 ** k."""
    settings = {
        "replay.enabled": False,
        "replay.warmup_steps": 0,
        "learner.batch_size": 1,
        "learner.steps_per_update": 1,
        "learner.learning_rate": 0.5,
        "learner.table_rate_decay": 0,
        "learner.discount": 0,
        "evaluation.every_steps": 0,
    }
    train_quietly("StepCounter-v0", 768, settings=settings | overrides, out="run")
    edit_config("run", edits)
    dqn_tf.resume("run", steps=1792, progress=False)
    row_sums = np.sum(dqn_tf.info("run").q_table, axis=1)
    # The transitions of the last iteration have not been learnt yet.
    assert row_sums[:1270].tolist() == [0.5] * 1270
    assert set(row_sums) == {0, 0.5}


def test_metrics_describe_episodes_updates_and_evaluations(cartpole_run):
    episodes = read_records(cartpole_run, "episode")
    assert all(episode["score"] == episode["game_steps"] for episode in episodes)
    assert 0.5 * 6000 < sum(episode["game_steps"] for episode in episodes) <= 6016

    intervals = read_records(cartpole_run, "training")
    assert intervals[-1]["average_max_q"] > intervals[1]["average_max_q"] > 0
    assert intervals[-1]["epsilon"] < intervals[0]["epsilon"]
    assert all(record["loss"] > 0 and record["steps_per_second"] > 0 for record in intervals[1:])

    best = max(read_records(cartpole_run, "evaluation"), key=lambda record: record["mean"])
    run = dqn_tf.info(cartpole_run)
    assert (run.best_score, run.best_steps) == (best["mean"], best["steps"])


def test_frame_count_is_steps_times_frame_skip(pong_run):
    run = dqn_tf.info(pong_run)
    steps_per_update = read_config(pong_run)["learner.steps_per_update"]
    assert (run.steps, run.frames, run.updates) == (768, 3072, (768 - 256) // steps_per_update)
    assert read_records(pong_run, "training")[-1]["frames"] == 3072


def test_default_run_directories_are_numbered():
    run_paths = [Path(train_quietly("FrozenLake-v1", steps=1).run) for _ in range(2)]
    assert run_paths == [Path("runs/frozenlake-v1-1"), Path("runs/frozenlake-v1-2")]


def test_atari_100k_preset_equals_double_q_with_a_target_copy_after_every_update():
    def train_weights(run_path, target_copy_updates=None):
        settings = {"replay.warmup_steps": 64, "learner.batch_size": 4, "evaluation.every_steps": 0}
        if target_copy_updates:
            settings |= {
                "learner.target_network": True,
                "learner.double_q": True,
                "learner.target_copy_updates": target_copy_updates,
            }
        settings |= NO_XLA | {"network.hidden_units": 16}
        return train_run(run_path, 96, "pong", settings, preset="atari-100k").weights_sha256

    assert train_weights("preset") == train_weights("published", 1) != train_weights("control", 2)
