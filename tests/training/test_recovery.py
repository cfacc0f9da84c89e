"""`resume` reports each corrupt file, and deletes no readable weights or log records."""

import json
import re
import shutil
from pathlib import Path

import gymnasium
import pytest

import dqn_tf
from toy_envs import Constant

from .helpers import (
    CrashAfter,
    SimulatedCrash,
    delete_file,
    flip_bit,
    get_warnings,
    list_checkpoint_files,
    read_files,
    read_logs,
    read_records,
    train_run,
    train_table,
    truncate_file,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("corrupt", [flip_bit, truncate_file, delete_file])
def test_corrupt_newest_checkpoint_resumes_exactly_from_the_previous_one(
    run_cli, original_table_run, table_run, corrupt
):
    newest_path = list_checkpoint_files(table_run, "step")[-1]
    corrupt(newest_path)
    corrupt_content = newest_path.read_bytes() if newest_path.exists() else None
    log_lines = (table_run / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    later_lines = b"".join(line for line in log_lines if json.loads(line)["steps"] > 512)

    result = run_cli("resume", table_run, "--json")

    assert newest_path.name in result.stderr
    assert json.loads(result.stdout)["resumed_from_steps"] == 512
    assert json.loads(result.stdout)["weights_sha256"] == original_table_run.weights_sha256
    assert read_logs(table_run) == read_logs(original_table_run.run)
    superseded_contents = list(read_files(table_run / "superseded").values())
    assert any(content.endswith(later_lines) for content in superseded_contents)
    assert corrupt_content is None or corrupt_content in superseded_contents


def test_repeated_recovery_preserves_earlier_superseded_files(table_run):
    corrupt_contents = []
    for corrupt in (flip_bit, truncate_file):
        corrupt(newest_path := list_checkpoint_files(table_run, "step")[-1])
        corrupt_contents.append(newest_path.read_bytes())
        dqn_tf.resume(table_run, progress=False)
    assert set(corrupt_contents) <= set(read_files(table_run / "superseded").values())


@pytest.mark.parametrize("corrupt", [delete_file, flip_bit, truncate_file])
def test_lost_replay_preserves_weights_and_logs(run_cli, corrupt):
    """The only other checkpoint is that of step 0, which needs no replay file."""
    trained = train_table("run", 768, {"checkpoint.every_steps": 50_000})
    (replay_path,) = list_checkpoint_files("run", "replay")
    corrupt(replay_path)
    step_path = list_checkpoint_files("run", "step")[-1]
    step_content, log = step_path.read_bytes(), Path("run/metrics.jsonl").read_bytes()

    result = run_cli("resume", "run", "--steps", 1024, "--json")

    assert json.loads(result.stdout)["resumed_from_steps"] == trained.steps
    assert replay_path.name in result.stderr
    assert step_path.read_bytes() == step_content
    assert Path("run/metrics.jsonl").read_bytes().startswith(log)


@pytest.mark.parametrize("interrupted", [False, True])
def test_lost_replay_pauses_updates_until_warmup_size(original_table_run, table_run, interrupted):
    for path in list_checkpoint_files(table_run, "replay"):
        path.unlink()
    if interrupted:
        dqn_tf.resume(table_run, steps=832, progress=False)
    dqn_tf.resume(table_run, steps=1024, progress=False)
    # The warm-up is two iterations of 64 steps. The paused updates are not made up afterwards.
    update_counts = [record["updates"] for record in read_records(table_run, "training")[-4:]]
    assert [count - original_table_run.updates for count in update_counts] == [0, 0, 64, 128]


def test_partly_lost_replay_retains_the_readable_transitions(original_table_run, table_run, caplog):
    oldest_path, *_, newest_path = list_checkpoint_files(table_run, "replay")
    delete_file(oldest_path)
    flip_bit(newest_path)
    resumed = dqn_tf.resume(table_run, steps=832, progress=False)
    assert resumed.resumed_from_steps == 768
    assert resumed.updates == original_table_run.updates + 64
    assert oldest_path.name in get_warnings(caplog)
    assert newest_path.name in get_warnings(caplog)

    caplog.clear()
    dqn_tf.resume(table_run, steps=896, progress=False)
    assert get_warnings(caplog) == ""


@pytest.mark.parametrize("corrupt", [truncate_file, delete_file])
def test_resume_reports_corrupt_best_checkpoint(run_cli, table_run, corrupt):
    corrupt(best_path := table_run / "checkpoints" / "best.npz")
    corrupt_content = best_path.read_bytes() if best_path.exists() else None
    result = run_cli("resume", table_run, "--steps", 832)
    assert result.exit_code == 0
    assert "best.npz" in result.stderr
    assert corrupt_content in [None, *read_files(table_run / "superseded").values()]
    assert dqn_tf.info(table_run).steps == 832


def test_resume_without_readable_checkpoint_changes_nothing(run_cli, table_run):
    for path in list_checkpoint_files(table_run, "step"):
        flip_bit(path)
    files = read_files(table_run)
    result = run_cli("resume", table_run, "--steps", 1024)
    assert result.exit_code == 2
    assert "step-0000000000768.npz" in result.stderr
    assert read_files(table_run) == files


def test_crash_before_first_checkpoint_restarts_at_step_zero(original_table_run):
    ignore = shutil.ignore_patterns("*.npz", "latest.json")
    shutil.copytree(original_table_run.run, "run", ignore=ignore)
    assert dqn_tf.resume("run").weights_sha256 == original_table_run.weights_sha256
    assert read_logs("run") == read_logs(original_table_run.run)


def test_crash_before_updating_latest_json_resumes_from_the_newest_checkpoint(table_run):
    latest_path = table_run / "checkpoints" / "latest.json"
    stale_content = latest_path.read_bytes()
    dqn_tf.resume(table_run, steps=832, progress=False)
    latest_path.write_bytes(stale_content)
    assert dqn_tf.resume(table_run, steps=896, progress=False).resumed_from_steps == 832


def test_log_records_after_the_checkpoint_are_superseded_without_warning(caplog):
    with pytest.raises(SimulatedCrash):
        train_table("run", 768, callbacks=[CrashAfter(448)])
    crashed_log = Path("run/metrics.jsonl").read_bytes()
    assert dqn_tf.resume("run", progress=False).resumed_from_steps == 256
    (later_lines,) = read_files("run/superseded").values()
    assert later_lines
    assert crashed_log.endswith(later_lines)
    assert Path("run/metrics.jsonl").read_bytes().startswith(crashed_log[: -len(later_lines)])
    assert get_warnings(caplog) == ""


@pytest.mark.parametrize("error_type", [ValueError, KeyError, ConnectionError])
def test_environment_error_while_replaying_episodes_propagates(error_type):
    error = error_type("the simulator is unavailable")

    class FailingEnv(gymnasium.Wrapper):
        def step(self, action):
            # Only a replayed episode is this long: the resource estimate samples 200 steps.
            if self.unwrapped.step_count == 300:
                raise error
            return super().step(action)

    settings = {"env.count": 1, "evaluation.every_steps": 0}
    train_run("run", 384, lambda: Constant(length=None), settings)
    files = read_files("run")
    with pytest.raises(error_type) as raised:
        dqn_tf.resume("run", steps=512, env=lambda: FailingEnv(Constant(length=None)))
    assert raised.value is error
    assert read_files("run") == files


def test_nondeterministic_environment_restarts_episodes_with_warning(run_cli, caplog):
    train_run("run", 1500, "toy_envs:Unrepeatable-v0")
    assert "--allow-import toy_envs" in run_cli("resume", "run", "--steps", "2k").stderr
    resumed = dqn_tf.resume("run", steps="2k", allow_import=["toy_envs"], progress=False)
    assert re.search(r"\b16 episodes", get_warnings(caplog))
    assert resumed.updates == (2048 - 1000) // 8
