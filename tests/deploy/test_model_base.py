"""Which directory a SavedModel goes to, and which versions may share one."""

import shutil
from pathlib import Path

import gymnasium
import pytest

import dqn_tf

pytestmark = pytest.mark.slow


def train_from_factory(tmp_path_factory, is_slippery):
    return dqn_tf.train(
        lambda: gymnasium.make("FrozenLake-v1", is_slippery=is_slippery),
        steps=100,
        settings={"evaluation.every_steps": 0},
        out=tmp_path_factory.mktemp("runs") / "run",
        progress=False,
    ).run


@pytest.fixture(scope="module")
def factory_runs(tmp_path_factory):
    """Runs of two different environments that have the same shapes."""
    return [train_from_factory(tmp_path_factory, is_slippery) for is_slippery in (False, True)]


@pytest.fixture(scope="module")
def run_without_fingerprint(tmp_path_factory):
    """A factory's run as version 0.1.0 stored it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dqn_tf.envs.factory.compute_fingerprint", lambda *_: "")
        return train_from_factory(tmp_path_factory, is_slippery=False)


@pytest.fixture
def _skip_verification(monkeypatch):
    """Saves starting a TensorFlow process for each export."""
    monkeypatch.setattr("dqn_tf.deploy.export.verify_savedmodel", lambda *_: None)


@pytest.mark.usefixtures("_skip_verification")
def test_versions_increment_and_share_one_environment(
    run_cli, cartpole_run, pong_run, cartpole_model
):
    model_base = Path("savedmodels/cartpole-v1")
    shutil.copytree(cartpole_model / "1", model_base / "9")
    (model_base / "notes").mkdir()
    assert dqn_tf.export(cartpole_run) == dqn_tf.Export(str(model_base / "10"), 10)
    result = run_cli("export", pong_run, "--out", model_base)
    assert "holds a model of CartPole-v1" in result.stderr
    result = run_cli("export", cartpole_run, "--out", model_base / "9")
    assert "one version of a model" in result.stderr
    assert sorted(path.name for path in model_base.iterdir()) == ["10", "9", "notes"]


def test_different_factory_environments_never_share_model_base(factory_runs):
    first_base, second_base = (Path(dqn_tf.export(run).path).parent for run in factory_runs)
    assert first_base != second_base
    with pytest.raises(dqn_tf.InputError, match="holds a model of custom-"):
        dqn_tf.export(factory_runs[1], out=first_base)


def test_run_without_fingerprint_has_no_default_model_base(run_cli, run_without_fingerprint):
    result = run_cli("export", run_without_fingerprint)
    assert result.exit_code == 2
    assert "Pass --out" in result.stderr
    assert not Path("savedmodels").exists()


@pytest.mark.usefixtures("_skip_verification")
def test_explicit_out_accepts_missing_fingerprint_with_warning(
    factory_runs, run_without_fingerprint, caplog
):
    warning_counts = []
    for run in [run_without_fingerprint, factory_runs[0], factory_runs[0], run_without_fingerprint]:
        caplog.clear()
        dqn_tf.export(run, out="model")
        warning_counts.append(caplog.text.count("Cannot verify"))
    assert warning_counts == [0, 1, 0, 1]
    assert sorted(path.name for path in Path("model").iterdir()) == ["1", "2", "3", "4"]
    # The newest version has no fingerprint, but an older one identifies the environment.
    with pytest.raises(dqn_tf.InputError, match="holds a model of custom-"):
        dqn_tf.export(factory_runs[1], out="model")
