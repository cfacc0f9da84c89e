"""The pretrained agents in savedmodels/ and in the package."""

import json
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner

import dqn_tf
from dqn_tf.evaluation.reference_scores import get_reference_scores
from dqn_tf.policies.backends.checksums import CHECKSUM_FILE, verify_checksums
from dqn_tf.policies.loading import PRETRAINED

ROOT = Path(__file__).parents[2]
MODELS_DIRECTORY = ROOT / "savedmodels"
AGENTS = json.loads((MODELS_DIRECTORY / "agents.json").read_bytes())
ATARI_NAMES = [name for name, agent in AGENTS.items() if "nature" in agent["scores"]]


def test_every_packaged_file_is_recorded():
    assert set(PRETRAINED) == set(AGENTS)


@pytest.mark.parametrize("name", AGENTS)
def test_packaged_file_was_converted_from_savedmodel(name):
    version_directory = MODELS_DIRECTORY / name / "1"
    assert (version_directory / CHECKSUM_FILE).exists()
    verify_checksums(version_directory)
    assert dqn_tf.info(version_directory).origin.items() < dqn_tf.info(name).origin.items()


def test_total_sizes_are_within_limits():
    paths = [path for name in AGENTS for path in (MODELS_DIRECTORY / name / "1").rglob("*")]
    assert sum(path.stat().st_size for path in paths) < 40e6
    assert sum(path.stat().st_size for path in PRETRAINED.values()) < 14e6


@pytest.mark.parametrize("name", ["cartpole", "CartPole-v1", " Cart Pole "])
def test_name_may_omit_version(name):
    assert dqn_tf.info(name).game == "CartPole-v1"


def test_other_version_is_rejected():
    with pytest.raises(dqn_tf.InputError, match=r"pretrained agent: .*cartpole-v1"):
        dqn_tf.load_policy("CartPole-v0")


@pytest.mark.parametrize("name", ATARI_NAMES)
def test_recorded_score_exceeds_human_score(name):
    human_score = get_reference_scores("nature_scores", name)["human"]
    assert AGENTS[name]["scores"]["nature"]["mean"] > human_score


@pytest.mark.slow
@pytest.mark.parametrize("name", ATARI_NAMES)
def test_packaged_file_exceeds_half_of_human_score(name):
    # Three episodes are too few to compare with its recorded mean. Random is 0, and human 100.
    assert dqn_tf.evaluate(name, protocol="nature", episodes=3).human_normalized > 50


@pytest.mark.slow
@pytest.mark.parametrize(("recorded_mean", "exit_code"), [(500, 0), (530, 1)])
def test_verification_compares_with_recorded_score(monkeypatch, recorded_mean, exit_code):
    main = runpy.run_path(ROOT / "benchmarks" / "pretrained_agents.py")["main"]
    scores = {"greedy": {"mean": recorded_mean, "standard_error": 0}}
    script_globals = main.commands["verify"].callback.__globals__
    monkeypatch.setitem(script_globals, "read_agents", lambda: {"cartpole-v1": {"scores": scores}})
    result = CliRunner().invoke(main, ["verify"])
    assert result.exit_code == exit_code
    assert result.stdout.count("FAILED" if exit_code else "passed") == 2
