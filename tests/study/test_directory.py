"""Resuming a study directory. `stored/` was written by release 0.1.0, and has no checkpoints."""

import shutil
from pathlib import Path

import pytest

import dqn_tf


@pytest.fixture(autouse=True)
def _copy_stored_study(tmp_path):
    shutil.copytree(Path(__file__).with_name("stored"), tmp_path, dirs_exist_ok=True)


def get_statuses(old_text="", new_text=""):
    path = Path("study.toml")
    path.write_text(path.read_text().replace(old_text, new_text))
    return [run.status for run in dqn_tf.run_study(path, out="output", dry_run=True).runs]


@pytest.mark.slow
def test_stored_runs_match_their_study_file():
    assert get_statuses() == ["finished"] * 3


@pytest.mark.slow
def test_increasing_steps_makes_runs_unfinished():
    assert get_statuses("steps = 256", "steps = 512") == ["waiting"] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("steps = 256", "steps = 128", "steps=256, but the study file gives 128"),
        ("[settings]", "[settings]\nlearner.discount = 0.5", "learner.discount=0.99, but"),
    ],
)
def test_changed_settings_are_rejected(old_text, new_text, message):
    with pytest.raises(dqn_tf.InputError, match=message):
        get_statuses(old_text, new_text)


@pytest.mark.parametrize("manifest", ["[]", "{}", '{"variants": 1}', '{"variants": {"a": []}}'])
def test_corrupt_manifest_is_named(manifest):
    Path("output/study.json").write_text(manifest)
    with pytest.raises(dqn_tf.InputError, match=r"study\.json is corrupt"):
        dqn_tf.report("output")


def test_directory_with_other_content_is_rejected():
    Path("study.toml").write_text('games = ["cartpole"]\nseeds = [1]')
    Path("output/study.json").unlink()
    with pytest.raises(dqn_tf.InputError, match="is not a study directory"):
        get_statuses()
