"""A reader returns the requested weights, or raises an error that names the faulty file."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import dqn_tf

from .helpers import (
    build_small_network,
    delete_file,
    edit_config,
    flip_bit,
    list_checkpoint_files,
    read_arrays,
    read_files,
    replace_text,
    train_run,
    train_table,
    truncate_file,
)

pytestmark = pytest.mark.slow

READERS = ["info", "evaluate", "export"]
STORED_BREAKOUT = Path(__file__).parent.parent / "stored" / "1" / "breakout"


def assert_readers_reject(run_cli, *expected_words):
    files = read_files(".")
    for command in READERS:
        result = run_cli(command, "run")
        assert result.exit_code == 2, command
        assert all(word in result.stderr for word in expected_words), result.stderr
    assert read_files(".") == files


def read_q_table(run_path, checkpoint):
    return dqn_tf.load_policy(run_path, checkpoint=checkpoint).q_values(np.arange(500))


@pytest.mark.parametrize("corrupt", [truncate_file, flip_bit, delete_file])
def test_corrupt_newest_checkpoint_is_reported_instead_of_replaced(run_cli, corrupt):
    train_table("run", 512, {"evaluation.every_steps": 0})
    older_path, newest_path = list_checkpoint_files("run", "step")
    corrupt(newest_path)

    for command in ("evaluate", "export"):
        result = run_cli(command, "run")
        assert result.exit_code == 2
        assert newest_path.name in result.stderr
        assert "--checkpoint 256" in result.stderr
    assert_readers_reject(run_cli, newest_path.name)
    assert run_cli("evaluate", "run", "--checkpoint", 256, "--episodes", 1).exit_code == 0
    (expected_table,) = read_arrays(older_path, "policy/").values()
    np.testing.assert_array_equal(read_q_table("run", 256), expected_table)


@pytest.mark.parametrize("corrupt", [truncate_file, flip_bit, delete_file])
def test_corrupt_best_checkpoint_is_reported(run_cli, cartpole_run, corrupt):
    corrupt(Path(shutil.copytree(cartpole_run, "run"), "checkpoints", "best.npz"))
    assert_readers_reject(run_cli, "best.npz")
    assert "--checkpoint last" in run_cli("evaluate", "run").stderr
    last_evaluation = dqn_tf.evaluate(cartpole_run, checkpoint="last", episodes=2)
    assert dqn_tf.evaluate("run", checkpoint="last", episodes=2) == last_evaluation


def test_best_checkpoint_is_readable_without_the_newest_one(table_run):
    expected_table = read_q_table(table_run, "best")
    truncate_file(list_checkpoint_files(table_run, "step")[-1])
    np.testing.assert_array_equal(read_q_table(table_run, "best"), expected_table)


def test_unknown_checkpoint_error_lists_the_available_steps(run_cli, table_run):
    result = run_cli("evaluate", table_run, "--checkpoint", 100)
    assert result.exit_code == 2
    assert "512" in result.stderr
    assert "768" in result.stderr


def test_edited_motion_gain_is_rejected(run_cli, pong_run):
    edit_config(shutil.copytree(pong_run, "run"), {"network.motion_gain": 1.0})
    assert run_cli("export", "run").exit_code == 2
    assert_readers_reject(run_cli, "config.toml", "network.motion_gain")


def test_fixed_setting_added_after_the_run_was_saved_is_checked(run_cli):
    assert "foreground_gain" not in (STORED_BREAKOUT / "config.toml").read_text()
    edit_config(shutil.copytree(STORED_BREAKOUT, "run"), {"network.foreground_gain": 4.0})
    assert_readers_reject(run_cli, "config.toml", "network.foreground_gain")
    assert run_cli("resume", "run", "--steps", 320).exit_code == 2


def test_key_missing_from_config_takes_the_checkpoint_value(pong_run):
    edit_config(shutil.copytree(pong_run, "run"), {"network.motion_gain": None})
    observations = np.random.default_rng(0).integers(256, size=(1, 84, 84, 4))
    np.testing.assert_array_equal(
        dqn_tf.load_policy("run").q_values(observations),
        dqn_tf.load_policy(pong_run).q_values(observations),
    )


def test_edited_environment_spec_is_rejected(run_cli, cartpole_run):
    shutil.copytree(cartpole_run, "run")
    replace_text("run/run.json", "CartPole-v1", "CartPole-v0")
    assert_readers_reject(run_cli, "run.json")
    assert run_cli("resume", "run", "--steps", "7k").exit_code == 2


def test_edited_architecture_is_rejected(run_cli):
    train_run("run", 1, network=build_small_network)
    replace_text("run/network.json", '"tanh"', '"relu"')
    assert_readers_reject(run_cli, "network.json")
    assert run_cli("resume", "run", "--steps", 256).exit_code == 2


def test_pickled_array_is_never_loaded(table_run):
    class PicklePayload:
        def __reduce__(self):
            return Path.mkdir, (Path("unpickled"),)

    best_path = table_run / "checkpoints" / "best.npz"
    arrays = read_arrays(best_path)
    record = arrays.pop("record.json")
    np.savez(best_path, **dict.fromkeys(arrays, np.array([PicklePayload()])))
    with zipfile.ZipFile(best_path, "a") as archive:
        archive.writestr("record.json", record)
    with pytest.raises(dqn_tf.InputError, match=r"best\.npz.*checkpoint.last"):
        dqn_tf.load_policy("run")
    assert not Path("unpickled").exists()


def test_newer_format_version_is_rejected(table_run):
    path = table_run / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(dqn_tf.InputError, match="Upgrade dqn-tf"):
        dqn_tf.info(table_run)


def test_run_directory_is_relocatable(cartpole_run):
    shutil.copytree(cartpole_run, "moved run")
    assert dqn_tf.evaluate("moved run") == dqn_tf.evaluate(cartpole_run)
    for content in read_files("moved run").values():
        assert str(cartpole_run.parent).encode() not in content
