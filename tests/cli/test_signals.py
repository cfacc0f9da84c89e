"""A command that receives a signal leaves no process, partial file or temporary directory."""

import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX signals")

TIMEOUT_SECONDS = 300


@pytest.fixture(autouse=True)
def _handle_signals():
    """Subprocesses would inherit an ignored signal, as when pytest runs under `nohup`."""
    numbers = (signal.SIGINT, signal.SIGHUP)
    handlers = [signal.signal(number, signal.default_int_handler) for number in numbers]
    yield
    for number, handler in zip(numbers, handlers, strict=True):
        signal.signal(number, handler)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def has_large_subprocess(process):
    """Whether a subprocess is importing TensorFlow, which takes it past 100 MB."""
    with suppress(psutil.NoSuchProcess):
        return any(
            child.memory_info().rss > 100e6 and child.cmdline() != process.cmdline()
            for child in process.children()
        )
    return False


def has_partial_video(_process):
    return any(path.stat().st_size for path in Path().rglob(".partial-*.mp4"))


@pytest.fixture
def interrupt_command(start_cli_process, tmp_path_factory):
    """Signals a command once `is_ready(process)`, checks its cleanup, and returns its stderr."""

    def interrupt(arguments, is_ready, signal_name):
        temporary_directory = tmp_path_factory.mktemp("tmpdir")
        command = start_cli_process(*arguments, TMPDIR=str(temporary_directory))
        process, deadline = psutil.Process(command.pid), time.monotonic() + TIMEOUT_SECONDS
        while not is_ready(process):
            assert command.poll() is None, command.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.02)
        subprocesses = process.children(recursive=True)
        command.send_signal(signal.Signals[signal_name])
        exit_status = command.wait(TIMEOUT_SECONDS)
        orphans = list(filter(is_running, subprocesses))
        for orphan in orphans:
            with suppress(psutil.NoSuchProcess):
                orphan.kill()
        assert not orphans
        assert not list(Path().rglob(".partial-*"))
        assert not list(temporary_directory.iterdir())
        assert exit_status == 128 + signal.Signals[signal_name]
        stderr = command.stderr.read()
        assert "Traceback" not in stderr
        return stderr

    return interrupt


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "out", "signal_name"),
    [
        ("export", "new/model", "SIGTERM"),
        ("export", "new/model", "SIGINT"),
        ("convert", "new/a.tflite", "SIGTERM"),
        ("convert", "new/a.tflite", "SIGHUP"),
    ],
)
def test_interrupted_export_or_convert_leaves_nothing(
    interrupt_command, cartpole_run, command, out, signal_name
):
    interrupt_command([command, cartpole_run, "--out", out], has_large_subprocess, signal_name)
    assert not list(Path().iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_interrupted_play_leaves_nothing(interrupt_command, signal_name):
    arguments = ["play", "pong", "--video", "a.mp4", "--episodes", 1000]
    interrupt_command(arguments, has_partial_video, signal_name)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_hangup_saves_training_and_suggests_resume(interrupt_command):
    def has_metrics(_process):
        return any(path.stat().st_size for path in Path().glob("run/metrics.jsonl"))

    settings = ["--set", "evaluation.every_steps=0", "--set", "checkpoint.every_steps=1e9"]
    arguments = ["train", "FrozenLake-v1", "--steps", "100M", "--out", "run", *settings]
    stderr = interrupt_command(arguments, has_metrics, "SIGHUP")
    assert max(int(path.stem[5:]) for path in Path("run/checkpoints").glob("step-*.npz")) > 0
    assert stderr.endswith("\nTo continue: dqn-tf resume run\n")


def test_repeated_sigterm_does_not_interrupt_cleanup(run_cli, monkeypatch):
    completed_steps = []

    def list_games():
        try:
            signal.raise_signal(signal.SIGTERM)
            completed_steps.append("work")
        finally:
            signal.raise_signal(signal.SIGTERM)
            completed_steps.append("cleanup")

    monkeypatch.setattr("dqn_tf.games", list_games)
    assert (run_cli("games").exit_code, completed_steps) == (143, ["cleanup"])


def test_ignored_sighup_stays_ignored(run_cli, monkeypatch):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    monkeypatch.setattr("dqn_tf.games", lambda: signal.raise_signal(signal.SIGHUP) or [])
    assert run_cli("games").exit_code == 0
