"""Searches on real Ray instances, which use only the loopback interface."""

import json
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import dqn_tf
from dqn_tf.study.search_file import SearchFile
from dqn_tf.study.trial_store import TrialRecord, TrialStore
from ray_helpers import TIMEOUT_SECONDS, find_active_runs, kill_processes, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Ray clusters need Linux"),
]

TESTS_DIRECTORY = Path(__file__).parents[1]
TUNE_COMMAND = [sys.executable, "-m", "dqn_tf.cli", "tune", "search.toml", "--json"]
# A table needs no TensorFlow. With a discount of 0, it learns no path to the goal.
LAKE_SEARCH = """
games = ["FrozenLake-v1"]
seeds = [1]
steps = 9_000
min_steps = 3_000
trials = 6

[settings]
env.kwargs.is_slippery = false
evaluation.episodes = 2
learner.discount = 0

[search]
learner.discount = [0, 0.9]
"""


def read_stored_trials():
    path = Path("runs/search/search.json")
    return json.loads(path.read_text())["trials"] if path.exists() else []


def count_complete_trials():
    return sum(trial["is_complete"] for trial in read_stored_trials())


def test_search_resumes_after_kill_and_finds_working_settings(processes):
    Path("search.toml").write_text(LAKE_SEARCH)
    child = processes.start(TUNE_COMMAND)
    wait_until(lambda: count_complete_trials() >= 2, child)
    processes.assert_listening_only_on_loopback()
    processes.kill_all()
    trials_at_kill = read_stored_trials()
    assert count_complete_trials() < 6

    # With one worker, the raised trial count takes a second batch.
    Path("search.toml").write_text(LAKE_SEARCH.replace("trials = 6", "trials = 12"))
    child = processes.start(TUNE_COMMAND, RAY_OVERRIDE_RESOURCES='{"CPU": 1}')
    assert child.wait(TIMEOUT_SECONDS) == 0, child.read_stderr()
    result = json.loads(child.read_stdout())
    for before, after in zip(trials_at_kill, read_stored_trials(), strict=False):
        assert after["samples"] == before["samples"]
        assert after["scores"][: len(before["scores"])] == before["scores"]
    assert len(result["trials"]) == count_complete_trials() == 12
    for trial in result["trials"]:
        assert (trial["scores"][-1] == 1) == (trial["settings"]["learner.discount"] == 0.9)
    assert result["confirmed_scores"] == {"1": 1}

    repeated = dqn_tf.train("FrozenLake-v1", config=result["config"], seed=1, progress=False)
    (confirmation_run,) = Path("runs/search/confirmation").glob("*_seed1")
    assert repeated.weights_sha256 == dqn_tf.info(confirmation_run).weights_sha256


def test_search_on_cluster_survives_loss_of_node(processes, cluster):
    address, (raylet_pid, _) = cluster
    Path("search.toml").write_text(LAKE_SEARCH.replace("trials = 6", "trials = 2"))
    child = processes.start([*TUNE_COMMAND, "--ray-address", address])
    wait_until(lambda: find_active_runs(raylet_pid), child)
    raylet = psutil.Process(raylet_pid)
    kill_processes([raylet, *raylet.children(recursive=True)])
    assert child.wait(TIMEOUT_SECONDS) == 0, child.read_stderr()
    assert [trial["error"] for trial in json.loads(child.read_stdout())["trials"]] == [None] * 2
    assert count_complete_trials() == 2


def test_interrupt_prints_one_message_and_stops_workers(processes):
    Path("search.toml").write_text(LAKE_SEARCH.replace("_000", "0_000_000"))
    child = processes.start(TUNE_COMMAND)
    wait_until(lambda: find_active_runs(child.pid), child)
    os.killpg(child.pid, signal.SIGINT)
    assert child.wait(TIMEOUT_SECONDS) == 130
    assert "Traceback" not in child.read_stderr()
    assert "Run it again to resume" in child.read_stderr()
    wait_until(lambda: not processes.list_processes())


def test_search_without_finished_trial_reports_cause(processes):
    Path("search.toml").write_text(
        'games = ["toy_envs:Broken-v0"]\nseeds = [1]\ntrials = 1\nsearch.learner.n_step = [1]'
    )
    command = [*TUNE_COMMAND, "--allow-import", "toy_envs"]
    child = processes.start(command, PYTHONPATH=TESTS_DIRECTORY)
    assert child.wait(TIMEOUT_SECONDS) == 1
    message = " ".join(child.read_stderr().split())
    assert "No trial finished. trial-001 failed" in message
    assert message.endswith("the robot fell over")


@pytest.mark.parametrize(("score", "expected"), [(1.5, "STOP"), (2.5, "CONTINUE")])
def test_stored_scores_set_early_stopping_cutoff(score, expected):
    from dqn_tf.study.tune_executor import _make_result, _make_scheduler

    Path("search.toml").write_text(LAKE_SEARCH)
    records = [TrialRecord(index, {}, [index], is_complete=True) for index in range(4)]
    search = SearchFile.load(Path("search.toml"), ())
    scheduler = _make_scheduler(search, TrialStore(Path(), {}, records))
    trial = SimpleNamespace(trial_id="new")
    scheduler.on_trial_add(None, trial)
    assert scheduler.on_trial_result(None, trial, _make_result(0, score)) == expected
