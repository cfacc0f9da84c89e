import json
from pathlib import Path

import pytest

from dqn_tf.config.loading import read_toml
from dqn_tf.envs.registry import resolve_env_id
from dqn_tf.study.grid import load_jobs

STUDIES_DIRECTORY = Path(__file__).parents[2] / "studies"
MINIMAL_STUDY = 'games = ["cartpole"]\nseeds = [1, 2]\n'


def test_variants_override_shared_settings_in_file_with_bom_and_crlf():
    text = 'Steps = "5k"\n[settings]\nenv.count = 2\n[variants.a]\n[variants."B b"]\nenv.count = 3'
    Path("study.toml").write_text(MINIMAL_STUDY + text, encoding="utf-8-sig", newline="\r\n")
    jobs = load_jobs(Path("study.toml"), Path("out"), ())
    actual = [
        (job.run_path.name, job.config.settings.seed, job.config.settings.env.count) for job in jobs
    ]
    assert actual == [
        ("cartpole-v1_a_seed1", 1, 2),
        ("cartpole-v1_b-b_seed1", 1, 3),
        ("cartpole-v1_a_seed2", 2, 2),
        ("cartpole-v1_b-b_seed2", 2, 3),
    ]
    assert {job.config.settings.steps for job in jobs} == {5000}


@pytest.mark.parametrize("game", ["pong", "CartPole", "FrozenLake", "Taxi", "Blackjack"])
def test_dry_run_estimates_time_for_each_observation_kind(run_cli, game):
    Path("study.toml").write_text(f'games = ["{game}"]\nseeds = [1]')
    result = run_cli("study", "study.toml", "--dry-run", "--json")
    assert json.loads(result.stdout)["core_hours"] > 0


def test_runs_do_not_stop_early():
    Path("study.toml").write_text(MINIMAL_STUDY)
    jobs = load_jobs(Path("study.toml"), Path("out"), ())
    assert {job.config.settings.evaluation.convergence_steps for job in jobs} == {0}


INVALID_STUDIES = {
    "early stopping": (MINIMAL_STUDY + "settings.evaluation.convergence_steps = 5", "fixed length"),
    "missing games": ("seeds = [1]", "games: expected a non-empty list"),
    "unknown key": (MINIMAL_STUDY + "step = 5", "Did you mean steps"),
    "wrong type": (MINIMAL_STUDY + "variants = 3", "variants: expected a table, received 3"),
    "unknown setting": (
        MINIMAL_STUDY + "[variants.x]\nenv.cont = 1",
        "for cartpole and x: There is no setting",
    ),
    "no cores": (MINIMAL_STUDY + "[settings]\ncompute.cores = 0", "expected 1 or more"),
    "duplicate run": (MINIMAL_STUDY + "[variants.x]\n[variants.X]", "twice"),
    "import not allowed": ('games = ["os:Task-v0"]\nseeds = [1]', "--allow-import os"),
    "too many runs": (f'games = ["pong"]\nseeds = {list(range(10_001))}', "limit of 10,000"),
}


@pytest.mark.parametrize(("text", "message"), INVALID_STUDIES.values(), ids=INVALID_STUDIES)
def test_invalid_study_is_rejected_without_output(run_cli, text, message):
    Path("study.toml").write_text(text)
    result = run_cli("study", "study.toml")
    assert result.exit_code == 2
    assert message in result.stderr
    assert not Path("runs").exists()


@pytest.mark.slow
def test_bundled_studies_have_expected_run_counts(run_cli):
    for name, game_count in [("atari-49", 49), ("nature-2015", 49), ("nips-2013", 7)]:
        games = read_toml(STUDIES_DIRECTORY / f"{name}.toml")["games"]
        assert len({resolve_env_id(game) for game in games}) == game_count
    for name, run_count in [("fidelity", 2), ("ablation-small", 5), ("memories", 12)]:
        assert len(load_jobs(STUDIES_DIRECTORY / f"{name}.toml", Path("out"), ())) == run_count
    result = run_cli("study", STUDIES_DIRECTORY / "ablation.toml", "--dry-run", "--json")
    study = json.loads(result.stdout)
    assert [run["status"] for run in study["runs"]] == ["waiting"] * 25
    assert study["frames"] == 25 * 40_000_000
    assert not list(Path().iterdir())
