"""When a run ends, and that it is evaluated when it does."""

import itertools
import time
from pathlib import Path

import pytest

import dqn_tf
from dqn_tf.config import loading

from .helpers import StopAfter, read_records, train_run, train_table

pytestmark = pytest.mark.slow


class AdvanceClock(dqn_tf.Callback):
    """Advances `time.monotonic` by an hour at `steps`, and ends the run at `max_steps`."""

    def __init__(self, monkeypatch, steps, max_steps):
        self.steps, self.max_steps, self.offset_seconds = steps, max_steps, 0
        monotonic = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + self.offset_seconds)

    def should_stop(self, steps):
        if steps >= self.steps:
            self.offset_seconds = 3600
        return steps >= self.max_steps


def test_minutes_end_the_run_before_its_steps(monkeypatch):
    clock = AdvanceClock(monkeypatch, steps=128, max_steps=1024)
    run = train_table("run", "1M", minutes=30, callbacks=[clock])
    assert run.steps in (128, 192)


def test_minutes_without_steps_override_the_preset_length(monkeypatch):
    preset_path = Path("tabular.toml")
    preset = loading._PRESET_FILES["tabular"].read_text()
    preset_path.write_text(preset.replace("steps = 500_000", "steps = 128"))
    monkeypatch.setitem(loading._PRESET_FILES, "tabular", preset_path)
    options = {"callbacks": [StopAfter(512)]}
    assert train_table("preset length", None, **options).steps == 128
    assert train_table("minutes", None, minutes=30, **options).steps == 512
    assert train_table("minutes and steps", 256, minutes=30, **options).steps == 256


def test_resume_with_minutes_trains_at_least_one_iteration(table_run, monkeypatch):
    clock = itertools.count(time.monotonic())  # Each reading exceeds the time limit.
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    resumed = dqn_tf.resume(table_run, minutes=0.001, progress=False)
    assert (resumed.resumed_from_steps, resumed.steps) == (768, 768 + 64)


@pytest.mark.parametrize(
    "options",
    [
        {"steps": 128},
        {"steps": None, "minutes": 0.001},
        {"steps": None, "callbacks": [StopAfter(64)]},
    ],
    ids=["steps", "minutes", "callback"],
)
def test_run_shorter_than_evaluation_interval_is_evaluated(options):
    run = train_table("run", settings={"evaluation.every_steps": 100_000}, **options)
    evaluations = read_records("run", "evaluation")
    assert [(r["steps"], r["mean"]) for r in evaluations] == [(run.steps, run.best_score)]
    assert run.best_steps == run.steps


def test_resume_of_finished_run_does_not_repeat_the_evaluation(table_run):
    records = read_records(table_run)
    dqn_tf.resume(table_run, progress=False)
    assert read_records(table_run) == records


def test_zero_evaluation_interval_disables_the_final_evaluation():
    assert train_table("run", 128, {"evaluation.every_steps": 0}).best_score is None
    assert read_records("run", "evaluation") == []


def test_reached_score_ends_resume_unless_steps_are_given():
    run = train_run("run", None, stop_at_score=5)
    assert dqn_tf.resume("run").steps == run.steps < 2000
    assert dqn_tf.resume("run", steps=4000).steps == 4096
