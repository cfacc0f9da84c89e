"""Signals, write failures and divergence leave a resumable run and no child process."""

import signal
import time

import numpy as np
import psutil
import pytest

import dqn_tf

from .helpers import (
    CARTPOLE,
    STICKY_BREAKOUT,
    format_set_flags,
    get_checkpoint_steps,
    linux_only,
    read_logs,
    train_run,
    wait_until,
)

pytestmark = pytest.mark.slow

RESUME_HINT = "To continue: dqn-tf resume run\n"


def is_alive(process):
    """An exited orphan remains a zombie in a container whose init process does not reap it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for_exit(processes, timeout_seconds=30):
    """Returns the processes that are still alive, in any state, after the timeout."""
    deadline = time.monotonic() + timeout_seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(is_alive, processes))


@linux_only
def test_write_failure_preserves_last_checkpoint(start_cli_process, uninterrupted_run):
    flags = format_set_flags(CARTPOLE)
    process = start_cli_process("train", "cartpole", "--out", "run", "--steps", "6k", *flags)
    wait_until(lambda: get_checkpoint_steps("run") > 0, process)
    psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (100_000, 100_000))
    stderr = process.communicate()[1]
    assert process.returncode == 1
    assert stderr.endswith(RESUME_HINT)
    assert dqn_tf.resume("run").weights_sha256 == uninterrupted_run.weights_sha256
    assert read_logs("run") == read_logs(uninterrupted_run.run)


@linux_only
@pytest.mark.parametrize(
    ("fault", "exit_status"), [("worker killed", 1), ("SIGINT", 130), ("SIGKILL", -9)]
)
def test_no_child_process_outlives_training(start_cli_process, run_cli, fault, exit_status):
    flags = format_set_flags(STICKY_BREAKOUT | {"compute.cores": 8})
    process = start_cli_process("train", "breakout", "--out", "run", *flags)
    wait_until(lambda: get_checkpoint_steps("run") > 0, process)
    assert "Another process is training run" in run_cli("resume", "run").stderr
    assert dqn_tf.load_policy("run").act(np.zeros((1, 84, 84, 4))).shape == (1,)
    children = psutil.Process(process.pid).children(recursive=True)
    workers = [child for child in children if "resource_tracker" not in str(child.cmdline())]
    assert len(workers) == 2

    if fault == "worker killed":
        workers[0].kill()
    elif fault == "SIGKILL":
        process.kill()
    else:
        for member in (process, *children):  # A terminal signals the whole process group.
            member.send_signal(signal.SIGINT)

    # Before `communicate`, which would block on the pipes that a leaked child has inherited.
    assert process.wait() == exit_status
    leaked_children = wait_for_exit(children)
    for child in leaked_children:
        child.kill()
    assert not leaked_children
    stderr = process.communicate()[1]
    assert "Traceback" not in stderr
    assert fault == "SIGKILL" or stderr.endswith(RESUME_HINT)
    steps = get_checkpoint_steps("run")
    assert dqn_tf.resume("run", steps=steps + 60, progress=False).resumed_from_steps == steps


@pytest.mark.parametrize("reward", ["nan", "inf", "1e38"])
def test_non_finite_weights_never_replace_a_checkpoint(run_cli, monkeypatch, reward):
    trained = train_run("run", 2000, "Poisonable-v0", {"checkpoint.every_steps": 100_000})
    monkeypatch.setenv("TASK_REWARD", reward)
    result = run_cli("resume", "run", "--steps", "5k")
    assert result.exit_code == 1
    assert "finite" in result.stderr
    assert dqn_tf.info("run") == trained
