import ast
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def run_example(name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True)


def parse_last_report(output):
    *_, (step_count, mean_return) = re.findall(
        r"step (\d+): mean return (\S+), \d+ steps/s", output
    )
    return int(step_count), float(mean_return)


@pytest.mark.parametrize(("name", "line_limit"), [("algorithm_1.py", 80), ("custom_loss.py", 30)])
def test_example_is_short_and_imports_no_internal_module(name, line_limit):
    source = (EXAMPLES / name).read_text("utf-8")
    assert len(source.splitlines()) < line_limit
    imports = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert not [line for line in map(ast.unparse, imports) if "dqn_tf." in line]


@pytest.mark.slow
def test_algorithm_1_solves_cartpole():
    _, mean_return = parse_last_report(run_example("algorithm_1.py", "--steps", "300000"))
    assert mean_return >= 475


@pytest.mark.slow
def test_algorithm_1_runs_atari_game():
    output = run_example("algorithm_1.py", "pong", "--steps", "160", "--warmup-steps", "128")
    assert parse_last_report(output)[0] == 160


@pytest.mark.slow
def test_mlflow_example_logs_the_runs_loss(read_metrics, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    run_example("mlflow_tracking.py", "FrozenLake-v1")
    with closing(sqlite3.connect("mlflow.db")) as database:
        query = "SELECT step, value FROM metrics WHERE key = 'training/loss' ORDER BY step"
        logged = database.execute(query).fetchall()
    records = read_metrics("runs/frozenlake-v1-1", "training")
    assert len(logged) > 1
    assert logged == [(record["steps"], record["loss"]) for record in records]


@pytest.mark.slow
def test_custom_loss_learns_and_logs_its_metric(read_metrics):
    assert float(run_example("custom_loss.py").split()[-1]) > 100  # Random actions score about 22.
    records = read_metrics("runs/cartpole-v1-1", "training")
    targets = [record["loss/mean_target"] for record in records]
    assert 0 < targets[0] < targets[-1] < 100  # 100 is the return of an infinite episode.
