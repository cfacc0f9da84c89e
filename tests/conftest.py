import gc
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import dqn_tf
import toy_envs  # noqa: F401  (registers the test environments)
from dqn_tf.cli import main

# Thread counts affect floating-point rounding. Pinning them makes this process and its subprocesses
# compute identical results, whichever test imports TensorFlow first.
os.environ.update(LOKY_MAX_CPU_COUNT="2", TF_NUM_INTRAOP_THREADS="1")
# At their default niceness, Ray workers are starved by concurrently running tests.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
# As in the command's process. The collector would scan TensorFlow's objects after each few graphs.
gc.set_threshold(100_000)


@pytest.fixture(autouse=True)
def _use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_cli():
    """Returns a function that runs a CLI command in this process."""
    return lambda *args: CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


@pytest.fixture
def start_cli_process():
    """Returns a function that starts a CLI subprocess, which is killed at teardown."""
    processes = []

    def start_process(*args, **environment_variables):
        process = subprocess.Popen(
            [sys.executable, "-m", "dqn_tf.cli", *map(str, args)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | environment_variables,
        )
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def read_metrics():
    """Returns a function that reads the records of one `kind` from a run's metrics.jsonl."""

    def read_records(run, kind):
        lines = Path(run, "metrics.jsonl").read_text().splitlines()
        return [record for record in map(json.loads, lines) if record["kind"] == kind]

    return read_records


@pytest.fixture
def read_code_blocks():
    """Returns a function that reads the code blocks in one language from a Markdown page."""

    def read_blocks(page, language):
        return re.findall(f"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))

    return read_blocks


@pytest.fixture
def run_examples(read_code_blocks):
    """Returns a function that runs the Python blocks of a docs page in a subprocess."""

    def run_page(name):
        page = Path(__file__).parent.parent / "docs" / name
        Path("examples.py").write_text("\n".join(read_code_blocks(page, "python")), "utf-8")
        subprocess.run([sys.executable, "examples.py"], check=True)

    return run_page


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    run_path = tmp_path_factory.mktemp("runs") / "cartpole"
    settings = {"evaluation.every_steps": 2000, "metrics.every_steps": 1000}
    dqn_tf.train("CartPole-v1", steps=6000, settings=settings, out=run_path, progress=False)
    return run_path


@pytest.fixture(scope="session")
def pong_run(tmp_path_factory):
    """A run of 768 steps without evaluation. Its policy loses an episode in about 800 steps."""
    run_path = tmp_path_factory.mktemp("runs") / "pong"
    settings = {"env.count": 2, "replay.warmup_steps": 256, "evaluation.every_steps": 0}
    dqn_tf.train("pong", steps=768, settings=settings, out=run_path, progress=False)
    return run_path


@pytest.fixture(scope="session")
def pong_model():
    """The base directory of the pretrained Pong SavedModel."""
    return Path(__file__).parent.parent / "savedmodels" / "pong"


@pytest.fixture(scope="session")
def cartpole_model(cartpole_run, tmp_path_factory):
    base_directory = tmp_path_factory.mktemp("models") / "cartpole"
    dqn_tf.export(cartpole_run, out=base_directory)
    return base_directory
