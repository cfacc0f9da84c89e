"""Every file that a release wrote opens, and resumes, with the results that it had then."""

import json
import re
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import dqn_tf

pytestmark = pytest.mark.slow

STORED_DIRECTORY = Path(__file__).parent / "stored"


def read_expected_values(file_name):
    """Returns the entries of every `stored/*/FILE_NAME`, by path relative to `stored/`."""
    return {
        f"{path.parent.name}/{name}": values
        for path in sorted(STORED_DIRECTORY.glob(f"*/{file_name}"))
        for name, values in json.loads(path.read_text()).items()
    }


EXPECTED = read_expected_values("expected.json")
EXPECTED_AFTER_RESUME = read_expected_values("resumed.json")


@pytest.fixture(scope="module")
def stored_directory(tmp_path_factory):
    """A copy of `stored/` with its archives extracted."""
    directory = shutil.copytree(STORED_DIRECTORY, tmp_path_factory.mktemp("stored") / "stored")
    for path in list(directory.glob("*/*.tar.xz")):
        shutil.unpack_archive(path, path.parent)
    return directory


def compute_q_values(path, checkpoint=None):
    policy = dqn_tf.load_policy(path, checkpoint=checkpoint)
    return policy.q_values(np.ones((1, *policy.spec.observation_shape)))[0]


@pytest.mark.parametrize("name", EXPECTED)
def test_q_values_match_release(stored_directory, name):
    q_values = compute_q_values(stored_directory / name)
    assert q_values == pytest.approx(EXPECTED[name]["q_values"], abs=1e-4)


@pytest.mark.parametrize("name", [name for name in EXPECTED if "steps" in EXPECTED[name]])
def test_run_info_matches_release(stored_directory, name):
    run_info = dqn_tf.info(stored_directory / name)
    expected = {key: value for key, value in EXPECTED[name].items() if key != "q_values"}
    assert {key: getattr(run_info, key) for key in expected} == expected


@pytest.mark.parametrize("name", EXPECTED_AFTER_RESUME)
def test_resume_matches_release(stored_directory, read_metrics, name):
    """Lost replay or optimiser state changes the Q-values, and a restart changes episode ends."""
    expected, start_steps = EXPECTED_AFTER_RESUME[name], EXPECTED[name]["steps"]
    shutil.copytree(stored_directory / name, "run")
    config = Path("run/config.toml")  # "auto" is bfloat16 on some CPUs.
    config.write_text(config.read_text().replace('precision = "auto"', 'precision = "float32"'))
    # The final evaluation does not affect the weights, and is slow on Atari.
    config.write_text(re.sub(r"(?<=\[evaluation]\nevery_steps = )\d+", "0", config.read_text()))
    env = (lambda: gymnasium.make("CartPole-v1")) if name.endswith("factory") else None

    resumed = dqn_tf.resume("run", steps=expected["steps"], env=env, progress=False)

    assert (resumed.resumed_from_steps, resumed.steps) == (start_steps, expected["steps"])
    assert resumed.updates == expected["updates"]
    tolerance = 1e-3 * np.abs(expected["q_values"]).max()
    assert compute_q_values("run", "last") == pytest.approx(expected["q_values"], abs=tolerance)
    episode_end_steps = [record["steps"] for record in read_metrics("run", "episode")]
    assert [s for s in episode_end_steps if s > start_steps] == expected["episode_end_steps"]
    stored_log = (stored_directory / name / "metrics.jsonl").read_bytes()
    assert Path("run/metrics.jsonl").read_bytes().startswith(stored_log)
    assert not Path("run/superseded").exists()


def test_export_adds_a_version_to_a_stored_model(stored_directory):
    shutil.copytree(stored_directory / "1" / "cartpole-model", "model")
    assert dqn_tf.export(stored_directory / "1" / "cartpole", out="model").version == 2
    assert compute_q_values("model") == pytest.approx(EXPECTED["1/cartpole"]["q_values"], abs=1e-4)


def test_stored_study_is_recognised_as_finished(stored_directory):
    directory = stored_directory / "1-cd0294f"
    study = dqn_tf.run_study(directory / "study.toml", out=directory / "study", dry_run=True)
    assert [(run.seed, run.status) for run in study.runs] == [(1, "finished"), (2, "finished")]
